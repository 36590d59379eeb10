"""Redacts the response fields that the `redact` setting lists."""

import re
from collections.abc import Iterable
from typing import Any

from openapi_mcp.executor.redaction.redactor import REDACTED

_WILDCARD = "*"


def parse_field_path(field: str) -> tuple[str, ...]:
    """Return the lowercase keys of a JMESPath- or JSONPath-style `field`: `[].owner.email`, `$..email` or `owner.*`."""
    dotted_path = re.sub(r"""\[(\*|\d*)\]|[]"']""", "", field).replace("[", ".").lower()
    names = [name for name in dotted_path.split(".") if name not in ("", "$", "@")]
    while len(names) > 1 and names[0] == _WILDCARD:
        del names[0]
    return tuple(names) or (_WILDCARD,)


def redact_fields(value: Any, fields: Iterable[str]) -> Any:
    """Return a copy of `value` in which every path that ends with one of `fields` is redacted, at any depth."""
    suffixes = [parse_field_path(field) for field in fields]

    def redact_node(node: Any, path: tuple[str, ...]) -> Any:
        if any(_matches_suffix(path, suffix) for suffix in suffixes):
            return REDACTED
        if isinstance(node, dict):
            return {key: redact_node(member, (*path, *key.lower().split("."))) for key, member in node.items()}
        if isinstance(node, list):
            return [redact_node(item, path) for item in node]
        if isinstance(node, str) and node.startswith(("{", "[")) and contains_field_name(node, fields, quoted=True):
            return REDACTED  # JSON inside a string
        return node

    return redact_node(value, ())


def _matches_suffix(path: tuple[str, ...], suffix: tuple[str, ...]) -> bool:
    tail = path[-len(suffix) :]
    if _WILDCARD not in suffix:
        return tail == suffix
    return len(tail) == len(suffix) and all(
        expected in (name, _WILDCARD) for name, expected in zip(tail, suffix, strict=True)
    )


def contains_field_name(text: str, fields: Iterable[str], *, quoted: bool = False) -> bool:
    """Return whether unparsed `text` contains the last key of any of `fields`, in double quotes if `quoted`."""
    lowered = text.lower()
    for field in fields:
        name = next((name for name in reversed(parse_field_path(field)) if name != _WILDCARD), "")
        if (f'"{name}"' if quoted else name) in lowered:
            return True
    return False
