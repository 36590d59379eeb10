"""An OAuth authorization server for MCP hosts, which delegates authentication to an identity provider."""
