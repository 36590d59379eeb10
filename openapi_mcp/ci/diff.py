"""Compares two locks, and classifies each change as breaking, risky or compatible for an agent."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from difflib import unified_diff
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from openapi_mcp.ci.argument_diff import ArgumentDiff
from openapi_mcp.ci.changes import BREAKING, COMPATIBLE, RISKY, Change, diff_text
from openapi_mcp.ci.lock import Lock, LockedApi, LockedTool
from openapi_mcp.ci.lock_normalization import normalize_lock, strip_write_guards
from openapi_mcp.ci.policy_diff import MatchedTool, diff_policies
from openapi_mcp.ci.response_diff import ResponseDiff
from openapi_mcp.ci.write_guards import diff_write_guards
from openapi_mcp.model.json_values import dumps
from openapi_mcp.model.media import get_base_media_type
from openapi_mcp.model.operation import ParameterLocation, ParameterStyle, SecurityRequirements
from openapi_mcp.model.text import truncate_text
from openapi_mcp.model.tool import BodyBinding, ParameterBinding, RequestTemplate
from openapi_mcp.schema.flatten import FlatSchema, SchemaFlattener

_RECURSION_LIMIT = 200_000  # a chain of refs can pass through every schema in the spec
_MAX_SETTING_CHARS = 200
_MAX_CODE_DIFF_CHARS = 1000
_SCRIPT_MODES = ("off", "auto", "on")  # least permissive first
# Attribute paths of LockedTool whose changes are compatible, with their names in messages.
_SETTING_LABELS = {
    "annotations": "The tool's `annotations`",
    "output_schema": "The tool's `outputSchema`",
    "paging": "The setting `paging`",
    "response_transform.select": "The setting `select`",
    "response_transform.template": "The setting `template`",
    "listed": "The setting `listed`",
}


class _ApiTool(NamedTuple):
    api_key: str
    tool: LockedTool


def diff_locks(old: Lock, new: Lock) -> list[Change]:
    """Return the changes from `old` to `new`, most severe first."""
    if new.version < 3:  # the format omits write guards, which does not mean that they were dropped
        old = strip_write_guards(old)
    previous_limit = sys.getrecursionlimit()
    sys.setrecursionlimit(_RECURSION_LIMIT)
    try:
        changes = dict.fromkeys(
            _iter_changes(_add_scripts_as_api(normalize_lock(old, new)), _add_scripts_as_api(normalize_lock(new, old)))
        )
    finally:
        sys.setrecursionlimit(previous_limit)
    return sort_by_impact(changes)


def sort_by_impact(changes: Iterable[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: (change.impact.order, change.tool))


def _add_scripts_as_api(lock: Lock) -> Lock:
    """Return `lock` with its saved scripts as the tools of an extra API, so that they are compared too."""
    return replace(lock, apis=lock.apis | {"(saved scripts)": LockedApi(tools=lock.saved_scripts)})


def _iter_changes(old: Lock, new: Lock) -> Iterator[Change]:
    old_tools, new_tools = _index_tools_by_name(old), _index_tools_by_name(new)
    new_names = _map_old_to_new_names(old_tools, new_tools)
    api_diffs: dict[tuple[str, str], _ApiDiff] = {}  # by the old and the new key, since a tool can move between APIs
    for name in sorted(old_tools):
        old_key, old_tool = old_tools[name]
        new_name = new_names.get(name)
        if not new_name:
            yield Change(BREAKING, "tool-removed", f"The tool for {_format_route(old_tool)} is removed.", name)
            continue
        new_key, new_tool = new_tools[new_name]
        yield from _diff_names(name, old_tool, new_name, new_tool)
        old_tool = replace(old_tool, operations=tuple(new_names.get(other, other) for other in old_tool.operations))
        if (old_key, new_key) not in api_diffs:
            api_diffs[old_key, new_key] = _ApiDiff(old.apis[old_key], new.apis[new_key])
        for change in api_diffs[old_key, new_key].diff_tool(old_tool, new_tool):
            yield replace(change, tool=new_name)

    known_servers = _collect_server_urls(old)
    for name in sorted(new_tools.keys() - new_names.values()):
        key, tool = new_tools[name]
        yield _build_tool_added_change(name, tool, new.apis[key], known_servers)
    for api_diff in api_diffs.values():
        yield from api_diff.diff_api()
    yield from _diff_listing(old, new)
    if old.policy and new.policy:
        matched_tools = [
            _match_tool(old_name, old_tools[old_name].tool, name, new_tools[name].tool)
            for old_name, name in new_names.items()
        ]
        yield from diff_policies(old.policy, new.policy, matched_tools, api_diffs.keys())


def _diff_names(old_name: str, old: LockedTool, name: str, new: LockedTool) -> Iterator[Change]:
    callable_names = {name, *new.aliases, *new.former_names}
    if old_name not in callable_names:
        yield Change(BREAKING, "tool-renamed", f"The tool is renamed to {name}.", old_name)
    elif old_name != name:
        message = f"The tool is renamed to {name}. The old name stays callable, but hosts list only the new one."
        yield Change(COMPATIBLE, "tool-renamed", message, old_name)
    for alias in sorted(set(old.aliases) - callable_names):
        yield Change(BREAKING, "alias-removed", f"The alias {alias} is removed.", name)
    for alias in sorted(set(new.aliases) - {old_name, *old.aliases}):
        yield Change(COMPATIBLE, "alias-added", f"The tool can now also be called as {alias}.", name)


def _match_tool(old_name: str, old: LockedTool, name: str, new: LockedTool) -> MatchedTool:
    # Only a change that involves inference counts for access. Any other has its own risky change.
    was_read = old.read if old.inferred_read or new.inferred_read else new.read
    return MatchedTool(old_name, name, was_read, new.read)


def _index_tools_by_name(lock: Lock) -> dict[str, _ApiTool]:
    return {name: _ApiTool(key, tool) for key, api in lock.apis.items() for name, tool in api.tools.items()}


def _map_old_to_new_names(old_tools: dict[str, _ApiTool], new_tools: dict[str, _ApiTool]) -> dict[str, str]:
    """Map the name of each old tool that still exists to its new name.

    A removed tool counts as renamed if an added tool has its name as a former name or alias, or else has its route.
    """
    new_names = {name: name for name in old_tools.keys() & new_tools.keys()}
    added_by_route: dict[str, list[str]] = defaultdict(list)
    for name in sorted(new_tools.keys() - old_tools.keys()):
        tool = new_tools[name].tool
        old_names = (other for other in (*tool.former_names, *tool.aliases) if other in old_tools)
        if old_name := next((other for other in old_names if other not in new_names), None):
            new_names[old_name] = name
        else:
            added_by_route[_format_route(tool)].append(name)
    for name in sorted(old_tools.keys() - new_names.keys()):
        if candidates := added_by_route[_format_route(old_tools[name].tool)]:
            new_names[name] = candidates.pop(0)
    return dict(sorted(new_names.items()))


def _format_route(tool: LockedTool) -> str:
    template = tool.request_template
    route = f"{template.method} {template.path}"
    return f"{route}?{template.fixed_query}" if template.fixed_query else route


def _collect_server_urls(lock: Lock) -> set[str]:
    servers = set()
    for api in lock.apis.values():
        servers.add(api.server)
        servers.update(tool.request_template.server for tool in api.tools.values())
    return servers


def _build_tool_added_change(name: str, tool: LockedTool, api: LockedApi, known_servers: set[str]) -> Change:
    kind = "read" if tool.read else "write"
    impact = COMPATIBLE if tool.read and not tool.inferred_read else RISKY
    message = f"A new {'inferred read' if tool.inferred_read else kind}: {_format_route(tool)}"
    if tool.code:
        message = f"A new saved script that {kind}s and may call {', '.join(tool.operations) or 'no operation'}"
    elif tool.hidden:
        message += ", for saved scripts only"
    server = tool.request_template.server or api.server
    if server and server not in known_servers:
        impact = RISKY
        message += f", on the new server {server}"
    return Change(impact, f"{kind}-added", f"{message}.", name)


def _diff_listing(old: Lock, new: Lock) -> Iterator[Change]:
    if old.mode != new.mode:
        impact = BREAKING if new.mode == "search" else COMPATIBLE
        message = f"`mode` changes from {old.mode} to {new.mode}, which changes the listed tools."
        yield Change(impact, "mode-changed", message)
    if old.scripts != new.scripts:
        is_more_permissive = _SCRIPT_MODES.index(new.scripts) > _SCRIPT_MODES.index(old.scripts)
        message = f"`scripts` changes from {old.scripts} to {new.scripts}."
        yield Change(RISKY if is_more_permissive else BREAKING, "scripts-changed", message)
    old_limit, new_limit = old.unconfirmed_updates, new.unconfirmed_updates
    if old_limit is not None and new_limit is not None and old_limit != new_limit:
        message = f"`script_limits.unconfirmed_updates` changes from {old_limit:,} to {new_limit:,}."
        yield Change(RISKY if new_limit > old_limit else COMPATIBLE, "consent-changed", message)
    yield from diff_text("`instructions`", old.instructions, new.instructions)


class _ApiDiff:
    """Compares the old and new versions of one API."""

    def __init__(self, old: LockedApi, new: LockedApi) -> None:
        self._old, self._new = old, new
        self._argument_diff = ArgumentDiff(old.definitions, new.definitions)
        self._response_diff = ResponseDiff(old.shared_response_trees, new.shared_response_trees)

    def diff_api(self) -> Iterator[Change]:
        """Yield the API-level changes: server, security schemes and descriptions."""
        old, new = self._old, self._new
        if old.server != new.server:
            old_url, new_url = old.server or "none", new.server or "none"
            yield Change(RISKY, "server-changed", f"The server changes from {old_url} to {new_url}.")
        if new.post_reads and not old.post_reads:
            yield Change(RISKY, "post-reads-changed", "`post_reads` is on: read-only access includes inferred reads.")
        if old.post_reads and not new.post_reads:
            message = "`post_reads` is off: read-only access excludes inferred reads."
            yield Change(COMPATIBLE, "post-reads-changed", message)
        for name in sorted(old.schemes.keys() & new.schemes.keys()):
            old_scheme = replace(old.schemes[name], description="")
            new_scheme = replace(new.schemes[name], description="")
            if old_scheme != new_scheme:
                message = f"The security scheme {name} changes, and is now {dumps(new_scheme)}."
                yield Change(RISKY, "auth-changed", message)
        old_description, new_description = f"{old.title} {old.description}", f"{new.title} {new.description}"
        yield from diff_text("The API's description", old_description, new_description)
        for tag in sorted(old.tags.keys() & new.tags.keys()):
            yield from diff_text(f"The description of the tag {tag}", old.tags[tag], new.tags[tag])

    def diff_tool(self, old: LockedTool, new: LockedTool) -> Iterator[Change]:
        yield from _diff_confirmation(old, new)
        yield from _diff_server_and_auth(old.request_template, new.request_template)
        yield from _diff_pins_and_redaction(old, new)
        yield from _diff_guards(old, new)
        yield from _diff_script(old, new)
        yield from _diff_request(old, new, self._argument_diff.old_flattener)
        yield from self._argument_diff.compare(old, new)
        yield from self._response_diff.compare(old.response_tree, new.response_tree)
        yield from _diff_descriptions(old, new)
        yield from _diff_settings(old, new)


def _diff_confirmation(old: LockedTool, new: LockedTool) -> Iterator[Change]:
    if old.read and not new.read:
        yield Change(RISKY, "read-became-write", f"The tool changes from a read to a write: {_format_route(new)}.")
    if new.read and not old.read and old.request_template.method == new.request_template.method:
        message = "This write is now marked as a read, so hosts run it without confirmation."
        if new.inferred_read:
            message = f"{_format_route(new)} is now inferred to be a read. If it writes, set `read: false`."
        yield Change(RISKY, "write-marked-read", message)
    if old.inferred_read and new.read and not new.inferred_read:
        message = "This inferred read is now marked as a read, so read-only access includes it without `post_reads`."
        yield Change(RISKY, "write-marked-read", message)
    if old.read and new.inferred_read and not old.inferred_read:
        yield Change(COMPATIBLE, "behaviour-changed", "The tool is now a read only by inference.")
    if old.confirm and not new.confirm:
        yield Change(RISKY, "confirmation-dropped", "The tool no longer needs confirmation.")
    if new.confirm and not old.confirm:
        yield Change(COMPATIBLE, "confirmation-added", "The tool now needs confirmation.")


def _diff_server_and_auth(old: RequestTemplate, new: RequestTemplate) -> Iterator[Change]:
    if old.server != new.server:
        server = new.server or "the API's default"
        yield Change(RISKY, "server-changed", f"The tool's server is now {server}.")
    if old.security != new.security:
        old_security, new_security = _describe_security(old.security), _describe_security(new.security)
        yield Change(RISKY, "auth-changed", f"The security requirement changes from {old_security} to {new_security}.")


def _describe_security(security: SecurityRequirements) -> str:
    alternatives = [" and ".join(schemes) or "none" for schemes in security]
    return " or ".join(alternatives) or "none"


def _diff_pins_and_redaction(old: LockedTool, new: LockedTool) -> Iterator[Change]:
    for name, value in sorted(old.pinned.items()):
        if name not in new.pinned:
            yield Change(RISKY, "guard-dropped", f"{name} is no longer pinned.")
        elif value != new.pinned[name]:
            message = f"The pinned value of {name} changes from {dumps(value)} to {dumps(new.pinned[name])}."
            yield Change(RISKY, "pin-changed", message)
    for name in sorted(set(old.response_transform.redact) - set(new.response_transform.redact)):
        yield Change(RISKY, "guard-dropped", f"{name} is no longer redacted in the response.")
    for name in sorted(set(new.response_transform.redact) - set(old.response_transform.redact)):
        yield Change(COMPATIBLE, "behaviour-changed", f"{name} is now redacted in the response.")


def _diff_guards(old: LockedTool, new: LockedTool) -> Iterator[Change]:
    if old.error_when != new.error_when:  # risky, because another expression can report a failed write as done
        expression = truncate_text(dumps(new.error_when), _MAX_SETTING_CHARS) if new.error_when else "unset"
        yield Change(RISKY, "guard-changed", f"The setting `error_when` is now {expression}.")
    if new.request_template.extra_query and not old.request_template.extra_query:
        yield Change(RISKY, "guard-dropped", "The tool can now send query parameters that the spec does not declare.")
    if old.read == new.read:
        yield from diff_write_guards(old.write_guards, new.write_guards, confirm=new.confirm)


def _diff_script(old: LockedTool, new: LockedTool) -> Iterator[Change]:
    if old.code != new.code:
        lines = [line for line in unified_diff(old.code, new.code, n=0, lineterm="") if line[0] in "+-"][2:]
        yield Change(
            RISKY, "script-changed", f"The code changes: {truncate_text(' '.join(lines), _MAX_CODE_DIFF_CHARS)}"
        )
    if added := sorted(set(new.operations) - set(old.operations)):
        yield Change(RISKY, "script-changed", f"The script may now call {', '.join(added)}.")
    if removed := sorted(set(old.operations) - set(new.operations)):
        yield Change(COMPATIBLE, "script-changed", f"The script may no longer call {', '.join(removed)}.")
    if new.hidden and not old.hidden:
        yield Change(BREAKING, "tool-removed", "The tool is now hidden: only saved scripts can call it.")
    if old.hidden and not new.hidden:
        kind = "read" if new.read else "write"
        yield Change(
            COMPATIBLE if new.read and not new.inferred_read else RISKY,
            f"{kind}-added",
            "The tool is no longer restricted to saved scripts.",
        )


def _diff_descriptions(old: LockedTool, new: LockedTool) -> Iterator[Change]:
    yield from diff_text("The title", old.title, new.title)
    yield from diff_text("The description", old.description, new.description)
    if old.description == new.description:
        yield from diff_text("The full description", old.details or old.description, new.details or new.description)


def _diff_settings(old: LockedTool, new: LockedTool) -> Iterator[Change]:
    if old.read != new.read:  # these settings change as a side effect, which is not reported separately
        return
    for attribute_path, label in _SETTING_LABELS.items():
        old_value, new_value = map(attrgetter(attribute_path), (old, new))
        if old_value != new_value:
            state = "unset" if new_value in (None, "") else truncate_text(dumps(new_value), _MAX_SETTING_CHARS)
            yield Change(COMPATIBLE, "behaviour-changed", f"{label} is now {state}.")


def _diff_request(old: LockedTool, new: LockedTool, old_flattener: SchemaFlattener) -> Iterator[Change]:
    became_write = old.read and not new.read  # the read-became-write change already reports the new route
    if _format_route(old) != _format_route(new) and not became_write:
        yield Change(
            BREAKING, "request-changed", f"The request changes from {_format_route(old)} to {_format_route(new)}."
        )
    for name in sorted(old.schema["properties"].keys() & new.schema["properties"].keys()):
        scalar = _is_scalar(old_flattener.flatten(old.parameters.get(name, {})))
        old_binding = _describe_argument(old.request_template, name, scalar=scalar)
        new_binding = _describe_argument(new.request_template, name, scalar=scalar)
        if old_binding != new_binding:
            yield Change(BREAKING, "request-changed", f"{name} is now sent as {new_binding} instead of {old_binding}.")
    if old.request_template.accept != new.request_template.accept:
        message = f"The Accept header changes from {old.request_template.accept} to {new.request_template.accept}."
        yield Change(COMPATIBLE, "behaviour-changed", message)


def _is_scalar(flat_schema: FlatSchema) -> bool:
    return not flat_schema.fields and all(
        schema.get("type") not in ("array", None) for schema in flat_schema.non_object_schemas
    )


def _describe_argument(request_template: RequestTemplate, name: str, *, scalar: bool) -> str:
    """Return the location and encoding of the argument `name` in the request."""
    if name in request_template.parameters:
        return _describe_parameter(request_template.parameters[name], scalar=scalar)
    return _describe_body_argument(request_template.body, name)


def _describe_parameter(binding: ParameterBinding, *, scalar: bool) -> str:
    """Return the location, name and encoding of `binding`.

    Most styles encode a scalar identically, so with `scalar` the style is included only if it affects the request.
    """
    encoding = binding.encoding
    name = binding.name.lower() if binding.location == ParameterLocation.HEADER else binding.name
    parts = [f"the {binding.location} parameter {name}"]
    if encoding.style and (not scalar or encoding.style in (ParameterStyle.LABEL, ParameterStyle.MATRIX)):
        parts.append(encoding.style)
    if encoding.explode and not scalar:
        parts.append("exploded")
    if encoding.media_type:
        parts.append(encoding.media_type)
    if encoding.allow_reserved or binding.spans_segments:
        parts.append("with reserved characters")
    return " ".join(parts)


def _describe_body_argument(body: BodyBinding | None, name: str) -> str:
    if body is None:  # only a manually edited lock file has an argument that is neither parameter nor body
        return "an unbound argument"
    text = f"a body of {get_base_media_type(body.media_type)}"
    field = "" if body.body_argument else body.renamed.get(name, name)
    if field:
        text = f"the field {field} of {text}"
    if field in body.encodings:
        text += f" {dumps(body.encodings[field])}"
    return text
