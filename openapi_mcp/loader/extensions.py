"""Reads the extensions, such as `x-mcp`, with which a spec customizes its tools."""

from openapi_mcp.loader.node import Node
from openapi_mcp.model.json_values import to_builtin_types
from openapi_mcp.model.operation import ToolHints

_EXTENSION_KEYS = frozenset({"x-mcp", "x-internal", "x-speakeasy-mcp", "x-speakeasy-ignore"})
_NO_HINTS = ToolHints()


def read_hints(*owners: Node) -> ToolHints:
    """Read the tool hints. `owners` are ordered from the operation to the root, and the first to set a flag wins."""
    if all(_EXTENSION_KEYS.isdisjoint(owner.value) for owner in owners):
        return _NO_HINTS
    x_mcp = owners[0].get_child("x-mcp")
    speakeasy = owners[0].get_child("x-speakeasy-mcp")
    extensions = (x_mcp, speakeasy)
    hide = (
        _find_first_flag(owners, "x-mcp") is False
        or _find_first_flag(owners, "x-internal")
        or _find_first_flag(owners, "x-speakeasy-ignore")
        or _find_first_flag(extensions, "hide", "disabled")
    )
    pin = x_mcp.get("pin")
    return ToolHints(
        hide=bool(hide),
        name=x_mcp.get_string("name") or speakeasy.get_string("name"),
        title=x_mcp.get_string("title") or speakeasy.get_string("title"),
        description=x_mcp.get_string("description") or speakeasy.get_string("description"),
        read=_find_first_flag(extensions, "read", "readOnlyHint"),
        destructive=_find_first_flag(extensions, "destructive", "destructiveHint"),
        idempotent=_find_first_flag(extensions, "idempotent", "idempotentHint"),
        listed=bool(_find_first_flag(extensions, "listed")),
        pin=to_builtin_types(pin) if isinstance(pin, dict) else {},
    )


def _find_first_flag(nodes: tuple[Node, ...], *keys: str) -> bool | None:
    for node in nodes:
        for key in keys:
            if (flag := node.get_bool(key)) is not None:
                return flag
    return None
