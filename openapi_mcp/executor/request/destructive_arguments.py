"""Detects arguments that make a call destructive although its tool is not, such as `action: delete`."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from openapi_mcp.executor.request.destructive_flags import find_destructive_flags
from openapi_mcp.executor.request.pin_checks import METHOD_OVERRIDE, walk_members
from openapi_mcp.executor.request.query_text import find_writing_queries, is_text_storage
from openapi_mcp.executor.request.sql_effects import QueryEffect
from openapi_mcp.mapper.destructive_verbs import is_destructive_action, is_destructive_route
from openapi_mcp.mapper.paging import to_spaced_words
from openapi_mcp.model.call import ToolCall
from openapi_mcp.model.json_values import Json, dumps
from openapi_mcp.model.operation import READ_METHODS
from openapi_mcp.model.tool import RESERVED_ARGUMENTS, Tool
from openapi_mcp.schema.error_messages import format_value_path
from openapi_mcp.schema.flatten import SchemaFlattener
from openapi_mcp.schema.lookup import ValuePath

_ACTION_KEY = re.compile(
    r"(.* )?(action|oper(ation)?|op|command|cmd|method|verb|task)s?( (type|name|id))?|act|do|\w*func(tion)?"
    r"|change ?type|x amz target"
)
_ROUTE_KEY = re.compile(r"(relative )?(url|uri|path)")
_DELETE_FLAG_KEYS = ("delete", "_delete", "_deleted", "_destroy")
_ACTION_VALUE = re.compile(r"[\w.:/-]+")
_MAX_ACTION_VALUE_CHARS = 200
# A call about these topics only refers to deletion: it grants, schedules, subscribes to or searches for one.
_RULE_WORDS = (
    "permission|privilege|polic(y|ie)|rule|role|acl|grant|scope|authori[sz]e|(web)?hook|trigger|monitor|audit|log|track"
)
_RULE_PATTERN = re.compile(rf"\b({_RULE_WORDS})s?\b")
_EVENT_PATTERN = re.compile(r"\b(event|activit(y|ie)|histor(y|ie)|filter|on|when|default|behaviou?r|allowed)s?\b")
_BATCH_PATTERN = re.compile(r"\b(batch|bulk)\b")
# Matches a deletion in a plain-text batch: an embedded DELETE request, or an NDJSON `delete` action.
_BATCH_DELETE_LINE = re.compile(r'^(DELETE (/|http|\S+ HTTP/).*|[ \t]*\{[ \t]*"delete"[ \t]*:[ \t]*\{.*)', re.M)


class _KeyRoles(NamedTuple):
    """The ways in which a field's name lets its value request a deletion."""

    is_delete_entry: bool
    is_delete_flag: bool
    is_route: bool
    is_action: bool
    is_type: bool


@lru_cache(8192)
def _get_key_roles(key: str) -> _KeyRoles:
    words = to_spaced_words(key)
    return _KeyRoles(
        is_delete_entry=words.partition(" ")[0] in ("delete", "deletes", "destroy"),
        is_delete_flag=key in _DELETE_FLAG_KEYS,
        is_route=bool(_ROUTE_KEY.fullmatch(words)),
        is_action=bool(_ACTION_KEY.fullmatch(words)),
        is_type=key == "type",
    )


def get_method_override(call: ToolCall) -> str:
    """Return the HTTP method in a method-override argument such as `_method`, or "" if there is none."""
    for name, value in (call.arguments | call.tool.pinned).items():
        binding = call.tool.request_template.parameters.get(name)
        if isinstance(value, str) and METHOD_OVERRIDE.fullmatch(binding.name if binding else name):
            return value.strip().upper()
    return ""


def has_write_arguments(call: ToolCall, flattener: SchemaFlattener) -> bool:
    """Return whether the arguments of `call` make it change data, even if its tool is a read."""
    return get_method_override(call) not in ("", *READ_METHODS) or any(
        find_writing_queries(call.tool, _get_sent_arguments(call), flattener)
    )


def find_destructive_arguments(call: ToolCall, flattener: SchemaFlattener) -> list[str]:
    """Return a "path: value" line for each argument or nested field that makes `call` destructive.

    The confirmation request shows these lines, because the user could miss the values in a long batch.
    """
    tool = call.tool
    if get_method_override(call) == "DELETE":
        return ["The method is overridden: DELETE"]
    arguments = _get_sent_arguments(call)
    descriptions = [
        f"{format_value_path(query.path)}: {query.description}"
        for query in find_writing_queries(tool, arguments, flattener)
        if query.effect is QueryEffect.DESTRUCTIVE
    ]
    if tool.read_is_explicit:
        return descriptions
    descriptions += [
        f"{format_value_path(flag.path)}: {dumps(flag.value)}{' (the default)' if flag.is_default else ''}"
        for flag in find_destructive_flags(tool, arguments, flattener)
        if flag.is_described or not _is_rule_or_event_field(flag.path[:-1], tool)
    ]
    for path, value in walk_members(arguments):
        if isinstance(value, str) and "delete" in value.lower() and _could_be_text_batch(path, tool):
            descriptions += [
                f"{format_value_path(path)}: {dumps(match[0])}" for match in _BATCH_DELETE_LINE.finditer(value)
            ]
        if _is_destructive_value(path, value, tool, flattener) and not _is_rule_or_event_field(path, tool):
            descriptions.append(f"{format_value_path(path)}: {dumps(value)}")
    return list(dict.fromkeys(descriptions))


def _get_sent_arguments(call: ToolCall) -> Json:
    return {
        name: value for name, value in (call.arguments | call.tool.pinned).items() if name not in RESERVED_ARGUMENTS
    }


def _could_be_text_batch(path: ValuePath, tool: Tool) -> bool:
    """Return False for a read, and for a field that is only stored, such as an issue that quotes `DELETE /users/1`."""
    if tool.read:
        return False
    template = tool.request_template
    is_whole_body = template.body is not None and path == (template.body.body_argument,)
    is_batch_tool = _BATCH_PATTERN.search(to_spaced_words(f"{tool.name} {template.path}"))
    return is_whole_body or bool(is_batch_tool) or not is_text_storage(tool)


def _is_destructive_value(path: ValuePath, value: Any, tool: Tool, flattener: SchemaFlattener) -> bool:
    key = path[-1] if isinstance(path[-1], str) else next(part for part in reversed(path) if isinstance(part, str))
    roles = _get_key_roles(key)
    if len(path) > 1 and not any(roles):
        return False
    if isinstance(value, (dict, list)):  # a batch entry, such as `{delete: [1, 2]}` or `{deleteSheet: {id: 1}}`
        return roles.is_delete_entry and key == path[-1] and bool(value) and not tool.read
    is_in_batch = any(isinstance(segment, int) for segment in path)
    if value is True:
        return not tool.read and roles.is_delete_flag
    if not isinstance(value, str) or len(value) > _MAX_ACTION_VALUE_CHARS:
        return False
    if is_in_batch and not tool.read and value.startswith("/") and roles.is_route:
        return is_destructive_route(value.partition("?")[0], is_write=False)
    is_action = _ACTION_VALUE.fullmatch(value) and (roles.is_action or (is_in_batch and roles.is_type))
    schema = tool.schema["properties"].get(key) if len(path) == 1 and not tool.read else None
    if not is_action and schema is None:  # checked first, because classifying `value` is slow
        return False
    if not is_destructive_action(value, is_write=not tool.read and key.lower() in ("action", "command")):
        return False
    if value == "remove" and key == "op" and tool.request_template.method == "PATCH":  # a JSON Patch edits one record
        return False
    if tool.request_template.method in READ_METHODS and not _can_have_side_effects(tool):
        return False
    if is_action:
        return True
    return schema is not None and any(
        value in option.get("enum", ()) for option in flattener.flatten(schema).non_object_schemas
    )


def _can_have_side_effects(tool: Tool) -> bool:
    """Return False if the name or title of a read suggests a list or search, where `action` is only a filter."""
    tool_words = to_spaced_words(f"{tool.name} {tool.title}")
    return not re.search(r"\b(list|search|find|count|check|all|change)s?\b", tool_words) and not _EVENT_PATTERN.search(
        tool_words
    )


def _is_rule_or_event_field(path: ValuePath, tool: Tool) -> bool:
    """Return whether the field at `path` describes a rule or an event, and so only refers to a deletion."""
    path_words = to_spaced_words(" ".join(key for key in path if isinstance(key, str)))
    if _RULE_PATTERN.search(path_words) or _EVENT_PATTERN.search(path_words):
        return True
    tool_words = to_spaced_words(tool.name)
    return bool(_RULE_PATTERN.search(tool_words)) and not re.search(
        r"\b(batch|bulk|manage|perform|actions?)\b", tool_words
    )
