"""The MCP server: stdio and HTTP transports, and authentication. No other package imports the MCP SDK."""
