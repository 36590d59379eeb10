"""Records, compares and describes how a write uses its record read."""

from collections.abc import Iterator

from msgspec import Struct

from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.ci.changes import COMPATIBLE, RISKY, Change
from openapi_mcp.model.operation import SecurityRequirements
from openapi_mcp.model.tool import Tool

# The message for each flag of `WriteGuards` when it is turned on, and when it is turned off.
_FLAG_MESSAGES = {
    "checks_conflicts": (
        "The write is now rejected if it would overwrite a change made since the caller read the record.",
        "The write is no longer checked for conflicts, so it can overwrite a concurrent change.",
    ),
    "keeps_omitted_fields": (
        "Fields that a call omits are now sent with their current values.",
        "Fields that a call omits are no longer sent with their current values, so the API may clear them.",
    ),
}


class LockedRecordRead(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The request of a record read. The lock file has no other entry for a read that is not served."""

    tool: str
    route: str
    server: str = ""
    security: SecurityRequirements = ()
    is_served: bool = True

    def __str__(self) -> str:
        return f"{self.tool} ({self.route}{'' if self.is_served else ', hidden or filtered out'})"


class WriteGuards(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The record policy of a write, and the settings that override its inference."""

    record_read: LockedRecordRead | None = None
    checks_conflicts: bool = False
    keeps_omitted_fields: bool = False
    read_with: str = ""
    put: str = ""


_NO_GUARDS = WriteGuards()


def build_write_guards(catalog: Catalog, tool: Tool) -> WriteGuards | None:
    """Return the guards of `tool`, or None if it has none."""
    if tool.read:
        return None
    config = catalog.get_entry(tool.name).config
    read = catalog.get_record_read(tool)
    guards = WriteGuards(
        record_read=_build_locked_read(catalog, read) if read else None,
        checks_conflicts=tool.record_policy.checks_conflicts,
        keeps_omitted_fields=tool.record_policy.keeps_omitted_fields,
        read_with=config.read_with,
        put=(config.put or "") if tool.request_template.method == "PUT" else "",
    )
    return None if guards == _NO_GUARDS else guards


def _build_locked_read(catalog: Catalog, read: Tool) -> LockedRecordRead:
    template = read.request_template
    return LockedRecordRead(
        tool=read.name,
        route=f"{template.method} {template.path}?{template.fixed_query}".removesuffix("?"),
        server=template.server,
        security=template.security,
        is_served=read.name in catalog.entries,
    )


def diff_write_guards(old: WriteGuards | None, new: WriteGuards | None, *, confirm: bool) -> Iterator[Change]:
    """Yield the changes from `old` to `new`. `confirm` is whether the new tool needs confirmation."""
    old, new = old or _NO_GUARDS, new or _NO_GUARDS
    old_read, new_read = old.record_read, new.record_read
    is_guarded = new.checks_conflicts or new.keeps_omitted_fields
    if new_read and not old_read and (is_guarded or confirm):
        yield Change(COMPATIBLE, "record-read-added", f"The write now sends the record read {new_read} first.")
    elif old_read and not new_read:
        yield Change(COMPATIBLE, "record-read-removed", f"The write no longer sends the record read {old_read}.")
    elif old_read and new_read:
        yield from _diff_record_reads(old_read, new_read)
    for flag, (added_message, dropped_message) in _FLAG_MESSAGES.items():
        if getattr(new, flag) and not getattr(old, flag):
            yield Change(COMPATIBLE, "guard-added", added_message)
        elif getattr(old, flag) and not getattr(new, flag):
            yield Change(RISKY, "guard-dropped", dropped_message)
    for name in ("read_with", "put"):
        if getattr(old, name) != getattr(new, name):
            value = getattr(new, name) or "unset"
            yield Change(COMPATIBLE, "behaviour-changed", f"The setting `{name}` is now {value}.")


def _diff_record_reads(old: LockedRecordRead, new: LockedRecordRead) -> Iterator[Change]:
    is_served = old.is_served and new.is_served  # the changes of a served read are reported under its own name
    if old.route != new.route and not (is_served and old.tool == new.tool):
        yield Change(RISKY, "record-read-changed", f"The record read changes from {old} to {new}.")
    if not is_served:
        if old.server != new.server:
            server = new.server or "the API's default"
            yield Change(RISKY, "server-changed", f"The server of the record read {new} is now {server}.")
        if old.security != new.security:
            yield Change(RISKY, "auth-changed", f"The security requirement of the record read {new} changes.")


def describe_write_guards(guards: WriteGuards | None, tool: Tool) -> str:
    """Return the report's sentences about `guards`, which are those of the write `tool`."""
    method = tool.request_template.method
    guards = guards or _NO_GUARDS
    read = guards.record_read
    if read is None or guards.put == "raw":
        sentences = ["The bridge does not read the record before it sends this request."]
    elif guards.keeps_omitted_fields:
        sentences = [f"The bridge first reads the record, with {read}."]
    elif guards.checks_conflicts:
        sentences = [f"If the agent fetched the record earlier, the bridge first reads it again, with {read}."]
    else:
        sentences = [f"The bridge sends {read} only to name the record, if a call needs confirmation."]
    if read and not read.is_served:
        sentences.append("That read is still sent, although the model cannot call it or see its response.")
    if guards.checks_conflicts:
        sentences.append("It rejects a write that would overwrite a change made since the agent fetched the record.")
    elif method in ("PUT", "PATCH"):
        sentences.append("The write can overwrite a change that someone else just made.")
    if guards.keeps_omitted_fields:
        sentences.append("Omitted fields keep their current values.")
    elif method == "PUT" and tool.request_template.body:
        effect = "keeps them (put: partial)" if guards.put == "partial" else "may clear them"
        sentences.append(f"Omitted fields are not sent, and the API {effect}.")
    return " ".join(sentences)
