"""Executes a ToolCall and returns an ApiResponse: validation, encoding, confirmation, authentication and paging."""
