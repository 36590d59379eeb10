"""Maps an operation to a tool: its name, description, flat input schema and request template. Does no I/O."""
