"""Lists the fields that a PUT or PATCH sets."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import UNSET

from openapi_mcp.executor.writes.body_arguments import extract_body
from openapi_mcp.executor.writes.body_schema import BodySchema
from openapi_mcp.executor.writes.envelopes import BodyShape, FieldPath, build_object, find_envelope_key
from openapi_mcp.model.call import ToolCall
from openapi_mcp.model.json_values import Json, from_pointer


class Update(NamedTuple):
    body: Any  # with wire names, and with the nulls that validation removed from a PUT
    shape: BodyShape
    values: dict[FieldPath, Any]  # None clears a field; UNSET stands for a value that only the server can compute
    appended_paths: frozenset[FieldPath] = frozenset()  # arrays that only gain items, which cannot conflict

    def list_nested_paths(self) -> list[FieldPath]:
        """Return the paths whose new values have, or may have, fields of their own."""
        return [
            path
            for path, value in self.values.items()
            if path not in self.appended_paths and (value is UNSET or _contains_object(value))
        ]


def _contains_object(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_contains_object, value)))


def parse_update(call: ToolCall, schema: BodySchema) -> Update:
    tool = call.tool
    body = extract_body(tool, call.arguments)
    if isinstance(body, list):
        return _parse_json_patch(body)
    if not isinstance(body, dict):
        return Update(body, BodyShape(), {})
    for path in call.cleared_paths:
        body = _insert_null(body, _to_body_path(call, path))
    envelope_key = find_envelope_key(schema.properties, body)
    if envelope_key:
        shape = BodyShape(
            frozenset({*schema.get_child(envelope_key).properties, *body.get(envelope_key, ())}), envelope_key
        )
    else:
        shape = BodyShape(frozenset({*schema.properties, *schema.read_only_names, *body}))
    binding = tool.request_template.body
    is_merge_patch = binding is not None and "merge-patch" in binding.media_type

    def iter_values(fields: Json, parent: BodySchema, prefix: FieldPath) -> Iterator[tuple[FieldPath, Any]]:
        for name, value in fields.items():
            path, child = (*prefix, name), parent.get_child(name)
            is_merged = is_merge_patch or (tool.record_policy.keeps_omitted_fields and child.properties)
            if isinstance(value, dict) and (is_merged or shape.is_envelope(path, fields)):
                yield from iter_values(value, child, path)
            else:
                yield path, value

    return Update(body, shape, dict(iter_values(body, schema, ())))


def _to_body_path(call: ToolCall, argument_path: tuple[str | int, ...]) -> tuple[str | int, ...]:
    body = call.tool.request_template.body
    if body is None or body.body_argument:
        return argument_path[1:]
    return (body.renamed.get(str(argument_path[0]), argument_path[0]), *argument_path[1:])


def _insert_null(value: Any, path: tuple[str | int, ...]) -> Any:
    if not path:
        return None
    copy = value.copy()
    copy[path[0]] = _insert_null(value[path[0]], path[1:]) if path[1:] else None
    return copy


def _parse_json_patch(operations: list[Any]) -> Update:
    """Return the update for RFC 6902 `operations`. A change inside an array counts as a change of the whole array."""
    values: dict[FieldPath, Any] = {}
    overwritten_paths = set()
    for operation in operations:
        if not isinstance(operation, dict) or operation.get("op") == "test":
            continue
        for key in ("path", "from") if operation.get("op") == "move" else ("path",):
            tokens = from_pointer(str(operation.get(key, "")))
            depth = next((index for index, token in enumerate(tokens) if token == "-" or token.isdigit()), len(tokens))
            if path := tuple(tokens[:depth]):
                is_known = depth == len(tokens) and operation.get("op") in ("add", "replace", "remove")
                values[path] = operation.get("value") if is_known else UNSET
                if tokens[depth:] != ["-"]:
                    overwritten_paths.add(path)
    shape = BodyShape(frozenset(build_object(values)))
    return Update(operations, shape, values, frozenset(values.keys() - overwritten_paths))
