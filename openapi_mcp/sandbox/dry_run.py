"""Builds the value that a script receives for a write that a dry run does not send."""

from typing import Any

from openapi_mcp.model.call import ToolCall
from openapi_mcp.model.tool import RESERVED_ARGUMENTS


def build_placeholder(call: ToolCall, write_number: int, *, has_string_id: bool) -> Any:
    """Return the call's arguments as a record. A POST also gets an `id` that no real record is likely to have."""
    fields = {name: value for name, value in call.arguments.items() if name not in RESERVED_ARGUMENTS}
    body_binding = call.tool.request_template.body
    if body_binding and body_binding.body_argument in fields:
        body = fields.pop(body_binding.body_argument)
        if not isinstance(body, dict):
            return body
        fields |= body
    if call.tool.request_template.method == "POST":
        fields.setdefault("id", f"dry-run-{write_number}" if has_string_id else -write_number)
    return fields
