"""The `demo` command's bundled REST API and example MCP calls."""
