"""Tracks a record through the operations of a JSON Patch, each of whose paths refers to the previous one's result."""

from contextlib import suppress
from copy import deepcopy
from typing import Any

from openapi_mcp.executor.redaction.redactor import REDACTED
from openapi_mcp.executor.writes.masking import get_member
from openapi_mcp.model.json_values import Json


class PatchedRecord:
    def __init__(self, record: Json, redacted_record: Any) -> None:
        self._current: Any = deepcopy(record)
        self._redacted = deepcopy(redacted_record)

    def get_values(self, tokens: list[str]) -> tuple[Any, Any]:
        """Return the value at the JSON Pointer `tokens` and its redacted form, or None for each if there is none."""
        current, redacted = self._current, self._redacted
        for token in tokens:
            current, redacted = _get_child(current, token), _get_child(redacted, token)
        return current, redacted

    def apply_operation(self, operation: Json, sent_value: Any) -> None:
        """Apply `operation`, whose value is sent as `sent_value`. An invalid one is left for the API to reject."""
        if operation.get("op") == "copy":  # only its index shift matters, and each real copy could double the record
            operation = {"op": "add", "path": operation.get("path")}
        self._current = _apply_operation(self._current, operation | {"value": deepcopy(sent_value)})
        redacted_value = _redact_carried_fields(sent_value, operation.get("value"))
        self._redacted = _apply_operation(self._redacted, operation | {"value": redacted_value})


def _apply_operation(document: Any, operation: Json) -> Any:
    from jsonpath import JSONPatch, JSONPatchError  # slow to import

    with suppress(JSONPatchError, LookupError, TypeError, ValueError):
        return JSONPatch([operation], unicode_escape=False).apply(document)
    return document


def _get_child(value: Any, token: str) -> Any:
    if isinstance(value, list):
        with suppress(IndexError, ValueError):
            return value[int(token)] if token.isdecimal() else None
        return None
    return get_member(value, token)


def _redact_carried_fields(sent: Any, given: Any) -> Any:
    """Return a copy of `sent` with a redaction marker for each field that `given` does not have."""
    if isinstance(sent, dict):
        return {name: _redact_carried_fields(sent[name], given[name]) if name in given else REDACTED for name in sent}
    return list(map(_redact_carried_fields, sent, given, strict=True)) if isinstance(sent, list) else sent
