"""Compiles a config's tools on demand, and builds the MCP tool list."""
