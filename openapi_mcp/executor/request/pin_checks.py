"""Rejects arguments that would override a pinned value, or overwrite a secret with `[redacted]`."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from openapi_mcp.config.variables import is_secret_header
from openapi_mcp.executor.http.messages import Request
from openapi_mcp.executor.redaction.redactor import REDACTED
from openapi_mcp.executor.request.styles import percent_encode
from openapi_mcp.model.call import ToolCall
from openapi_mcp.model.errors import ArgumentError
from openapi_mcp.model.json_values import Json, as_text, loads
from openapi_mcp.model.operation import ParameterLocation, SecurityScheme
from openapi_mcp.model.tool import RESERVED_ARGUMENTS, Tool
from openapi_mcp.schema.error_messages import format_value_path
from openapi_mcp.schema.lookup import ValuePath

# A nested field with one of these names belongs to its own object, and is unrelated to a pin of the same name.
_GENERIC_FIELD_NAMES = frozenset(
    "id name type kind key value version status state format path url limit page size".split()
)
METHOD_OVERRIDE = re.compile(r"_method|(x-)?(http-)?method-override|x-http-method", re.I)
_METHOD_OVERRIDE_VARIANTS = re.compile(
    r"([\W_]+|(x[\W_]*)?(http[\W_]*))method\b|.*method[\W_]*override|_+httpmethod", re.I
)
# Servers accept a credential or a user to impersonate under these names, even if their spec omits them.
_CREDENTIAL_NAMES = ("access_token", "api_key", "auth_token", "private_token", "jwt", "sudo")
REDACTED_VALUE_MESSAGE = (
    f"has {REDACTED}, a placeholder for a secret. "
    "Sending it would overwrite the real value. Omit the field, or ask the user to make this change."
)


def reject_pin_overrides(tool: Tool, arguments: Json) -> None:
    """Raise ArgumentError if an argument or a nested field would override a pin.

    Nested fields are checked because many servers would read a body field instead of the pinned parameter of the same
    name.
    """
    renamed = tool.request_template.body.renamed if tool.request_template.body else {}
    sent_pins: Json = {}  # the pins that this tool sends, by argument name and by wire name
    for name, value in tool.pinned.items():
        binding = tool.request_template.parameters.get(name)
        sent_pins |= dict.fromkeys(
            (name.lower(), (binding.name if binding else renamed.get(name, name)).lower()), value
        )
    pins = {name.lower(): value for name, value in tool.configured_pins.items()} | sent_pins
    for path, value in walk_members(arguments):
        name = str(path[-1]).lower()
        if name not in pins or path[0] in RESERVED_ARGUMENTS:
            continue
        if len(path) == 1:
            if path[0] not in tool.schema["properties"]:
                raise ArgumentError(f"{format_value_path(path)}: is fixed by the bridge, and cannot be set.")
            continue
        is_pinned_field = _is_top_level_body_field(tool, path) or (
            name in sent_pins and name not in _GENERIC_FIELD_NAMES
        )
        if is_pinned_field and as_text(value) != as_text(pins[name]):
            raise ArgumentError(f"{format_value_path(path)}: is fixed by the bridge. Omit it.")


def _is_top_level_body_field(tool: Tool, path: ValuePath) -> bool:
    """Return whether `path` is a direct field of the body, or of one of its items if the body is a list."""
    body = tool.request_template.body
    return body is not None and path[0] == body.body_argument and all(isinstance(key, int) for key in path[1:-1])


def validate_extra_query(tool: Tool, query: Any, schemes: Collection[SecurityScheme]) -> None:
    """Raise ArgumentError if a key of `query` could be read as a pin, a credential or a declared parameter.

    `query` contains the parameters that the spec omits, so no schema validates its values.
    """
    if not isinstance(query, dict):
        raise ArgumentError(f"{tool.request_template.extra_query}: must be an object.")
    parameters = tool.request_template.parameters
    fixed_names = [*tool.configured_pins, *(parameters[name].name for name in tool.pinned if name in parameters)]
    fixed_names += [part.partition("=")[0] for part in tool.request_template.fixed_query.split("&") if part]
    fixed_names += [*_CREDENTIAL_NAMES, *(scheme.name for scheme in schemes)]
    declared_arguments = {
        _normalize_query_name(binding.name): name
        for name, binding in parameters.items()
        if binding.location is ParameterLocation.QUERY
    }
    for name in query:
        location = format_value_path((tool.request_template.extra_query, name))
        # Check each part of the name too, since `tenant__in` or `where[tenant]` can override `tenant`.
        name_parts = {_to_alphanumeric_name(part) for part in (name, *re.split(r"__|[][.:]", name))}
        if _METHOD_OVERRIDE_VARIANTS.match(name) or not name_parts.isdisjoint(map(_to_alphanumeric_name, fixed_names)):
            raise ArgumentError(f"{location}: is fixed by the bridge, and cannot be set.")
        if _normalize_query_name(name) in declared_arguments:
            raise ArgumentError(
                f"{location}: is a declared parameter. Pass it as {declared_arguments[_normalize_query_name(name)]}."
            )


def _normalize_query_name(name: str) -> str:
    return name.strip().removesuffix("[]").casefold()


def _to_alphanumeric_name(name: str) -> str:
    """Lowercase `name` and strip its spaces and punctuation, since servers differ in which of these they ignore."""
    return re.sub(r"[\W_]", "", name).casefold()


def is_private_pin(tool: Tool, name: str, variable_pin_names: Collection[str]) -> bool:
    """Return whether the pinned value of `name` comes from a variable or looks like a credential."""
    binding = tool.request_template.parameters.get(name)
    renamed = tool.request_template.body.renamed if tool.request_template.body else {}
    wire_name = binding.name if binding else renamed.get(name, name)
    is_from_variable = name.lower() in variable_pin_names or wire_name.lower() in variable_pin_names
    return is_from_variable or is_secret_header(name, as_text(tool.pinned[name]))


def reject_redacted_values(call: ToolCall, request: Request) -> None:
    """Raise ArgumentError if `request` contains `[redacted]`.

    The encoded request is searched instead of the arguments, because an uploaded file can contain the marker too.
    """
    markers = (REDACTED, percent_encode(REDACTED))
    texts = (request.url, *request.headers.values())
    if not any(marker.encode() in request.content or any(marker in text for text in texts) for marker in markers):
        return
    locations = [
        format_value_path(path)
        for path, value in walk_members(call.arguments)
        if isinstance(value, str) and REDACTED in value
    ]
    raise ArgumentError(f"{locations[0] if locations else 'The request'}: {REDACTED_VALUE_MESSAGE}")


def walk_members(value: Any, path: ValuePath = ()) -> Iterator[tuple[ValuePath, Any]]:
    """Yield the path and value of each field and item at any depth. An argument that is JSON text is parsed first."""
    if isinstance(value, str) and len(path) == 1 and value.startswith(("{", "[")):
        try:
            value = loads(value)
        except ValueError, RecursionError:
            return
    if isinstance(value, (dict, list)):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            member_path = (*path, key)
            yield member_path, member
            if not path or isinstance(member, (dict, list)):
                yield from walk_members(member, member_path)
