"""The `doctor` command: checks the config, the spec, the API connection and the MCP handshake."""
