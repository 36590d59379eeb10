"""The `install` command: manages the server's entry in an MCP host's config file."""
