"""Describes a write before it is sent: its record for a confirmation, and its checks for a dry run."""

from typing import Any

from msgspec import UNSET

from openapi_mcp.executor.writes.conflicts import would_change
from openapi_mcp.executor.writes.envelopes import find_record_path, get_field
from openapi_mcp.executor.writes.masking import is_redacted
from openapi_mcp.executor.writes.record_read import CurrentRecord
from openapi_mcp.executor.writes.update import Update
from openapi_mcp.model.json_values import Json, as_text
from openapi_mcp.model.record import FieldChange, RecordPreview
from openapi_mcp.model.tool import Tool

# In order of preference, in lowercase and without underscores.
_NAME_FIELDS = (
    *("title", "displayname", "fullname", "name", "subject", "summary", "label", "filename", "username", "login"),
    *("email", "slug", "reference", "number", "code", "key", "description", "text", "message", "body"),
)
_NAME_CONTAINERS = ("attributes", "fields", "properties", "metadata", "profile")


def build_record_preview(record: CurrentRecord, update: Update) -> RecordPreview:
    shape = update.shape
    changes = tuple(
        FieldChange(
            ".".join(path[1:] if path[0] == shape.envelope_key and path[1:] else path),
            "(computed by the API)" if value is UNSET else value,
            get_field(record.redacted, path, UNSET),
        )
        for path, value in update.values.items()
        if would_change(record, path, value)
    )
    fields = shape.get_fields(record.redacted)
    inner_fields = get_field(fields, find_record_path(fields, frozenset()))
    candidates = (inner_fields, fields, *(inner_fields.get(key) for key in _NAME_CONTAINERS))
    names = (_find_name(candidate) for candidate in candidates if isinstance(candidate, dict))
    return RecordPreview(next(filter(None, names), ""), changes)


def _find_name(fields: Json) -> str:
    texts = {name.replace("_", "").lower(): as_text(value) for name, value in fields.items() if _is_label(value)}
    if "firstname" in texts or "lastname" in texts:
        texts.setdefault("fullname", f"{texts.get('firstname', '')} {texts.get('lastname', '')}".strip())
    suffixed_names = [name for name in texts if name.endswith(("name", "title", "number"))]
    return next((texts[name] for name in (*_NAME_FIELDS, *suffixed_names) if name in texts), "")


def _is_label(value: Any) -> bool:
    return isinstance(value, (str, int)) and not isinstance(value, bool) and value != "" and not is_redacted(value)


def describe_record_checks(tool: Tool) -> str:
    """Return what a real call to `tool` does beyond the request that a dry run shows, or ""."""
    policy, steps = tool.record_policy, []
    if policy.checks_conflicts:
        steps += ["conflicts are checked", "If-Match may be sent"]
    if policy.keeps_omitted_fields:
        steps.append("omitted fields are carried over")
    condition = "" if policy.keeps_omitted_fields else " if the caller has seen the record"
    return f"a record read comes first{condition}: {', '.join(steps)}" if steps else ""
