"""Compares a write's request body with the response of its record read."""

from collections.abc import Iterator

from openapi_mcp.mapper.names import split_words
from openapi_mcp.model.json_values import Schema
from openapi_mcp.model.media import MediaKind, get_media_kind
from openapi_mcp.model.tool import Tool
from openapi_mcp.schema.flatten import FlatSchema, SchemaFlattener

type Flatteners = tuple[SchemaFlattener, SchemaFlattener]  # for requests and for responses

_FIELD_BODY_KINDS = (MediaKind.JSON, MediaKind.FORM, MediaKind.MULTIPART)
ENVELOPE_KEYS = frozenset({"data", "result", "item", "record", "resource", "attributes", "properties", "fields"})
_ITEM_LIST_KEYS = frozenset({"data", "result", "results", "items", "value", "values", "records", "entries", "content"})
_PAGING_WORDS = frozenset({"total", "count", "next", "page", "pagination", "cursor", "more", "meta", "links"})
_IDENTITY_KEYS = frozenset({"id", "_id", "uuid", "name", "title"})
_MAX_ENVELOPE_DEPTH = 2
_MAX_ENVELOPE_FIELDS = 3  # for an envelope whose key is not in `ENVELOPE_KEYS`
_MIN_SHARED_FIELDS = 2
_MIN_SHARED_BODY_RATIO = 0.75
_MIN_SHARED_RECORD_RATIO = 1 / 3  # a record also has the fields that the server sets


def has_field_body(write: Tool, flattener: SchemaFlattener) -> bool:
    """Return whether the body of `write` is an object, as opposed to a file, a list, a scalar or a text document."""
    body = write.request_template.body
    if body is None or body.kind not in _FIELD_BODY_KINDS or body.files:
        return False
    if not body.body_argument:
        return True
    flat_schema = flattener.flatten(write.schema["properties"].get(body.body_argument, {}))
    return not any("type" in schema for schema in flat_schema.non_object_schemas)


def has_json_patch_body(write: Tool, flattener: SchemaFlattener) -> bool:
    """Return whether `write` is a PATCH with a list of RFC 6902 operations, by its media type or its item schema."""
    template = write.request_template
    body = template.body
    if template.method != "PATCH" or body is None or body.kind is not MediaKind.JSON or not body.body_argument:
        return False
    if "json-patch" in body.media_type:
        return True
    item_schema = _get_item_schema(flattener.flatten(write.schema["properties"].get(body.body_argument, {})))
    return item_schema is not None and _get_field_names(flattener.flatten(item_schema)) >= {"op", "path"}


def can_return_json(read: Tool) -> bool:
    media_types = read.response.media_types
    return not media_types or any("*" in name or get_media_kind(name) is MediaKind.JSON for name in media_types)


def returns_list(read: Tool, flattener: SchemaFlattener) -> bool:
    """Return whether the response of `read` is an array, or an envelope around an array of objects."""
    flat_schema = flattener.flatten(read.response.schema)
    if not flat_schema.fields:
        return _get_item_schema(flat_schema) is not None
    properties = flat_schema.fields.properties
    last_segment = read.request_template.path.rstrip("/").rpartition("/")[2]
    if "{" in last_segment or not _IDENTITY_KEYS.isdisjoint(properties):
        return False  # a record can have a list, such as the `items` of an order
    is_page = any(not _PAGING_WORDS.isdisjoint(split_words(name)) for name in properties)
    for name, schema in properties.items():
        is_named_after_path = split_words(name)[-1:] == split_words(last_segment)[-1:]
        if name.lower() in _ITEM_LIST_KEYS or len(properties) == 1 or (is_page and is_named_after_path):
            item_schema = _get_item_schema(flattener.flatten(schema))
            if item_schema is not None and flattener.flatten(item_schema).fields:
                return True
    return False


def _get_item_schema(flat_schema: FlatSchema) -> Schema | None:
    arrays = (schema for schema in flat_schema.non_object_schemas if schema.get("type") == "array")
    return next((schema.get("items", {}) for schema in arrays), None)


def replaces_record(body: FlatSchema, record: FlatSchema, flatteners: Flatteners, *, has_patch: bool) -> bool:
    """Return whether a PUT with `body` replaces `record`. `has_patch` is whether the path also has a PATCH."""
    bodies = list(_iter_unwrapped(body, flatteners[0]))
    records = list(_iter_unwrapped(record, flatteners[1]))
    if len(bodies) == 1 and len(_get_field_names(body)) == 1:
        return False  # the PUT sets one value or list, so a call has nothing to omit
    for inner_body in bodies:
        for inner_record in records:
            body_names, record_names = _get_field_names(inner_body), _get_field_names(inner_record)
            shared_count = len(body_names & record_names)
            if has_patch and (shared_count or not body_names or not record_names):
                return True
            if inner_body.definition_names and inner_body.definition_names == inner_record.definition_names:
                return True
            if shared_count >= max(
                _MIN_SHARED_FIELDS,
                _MIN_SHARED_BODY_RATIO * len(body_names),
                _MIN_SHARED_RECORD_RATIO * len(record_names),
            ):
                return True
    return False


def _get_field_names(flat_schema: FlatSchema) -> set[str]:
    return set(flat_schema.fields.properties) if flat_schema.fields else set()


def _iter_unwrapped(flat_schema: FlatSchema, flattener: SchemaFlattener, depth: int = 0) -> Iterator[FlatSchema]:
    """Yield `flat_schema`, and each object that it wraps if it is an envelope."""
    yield flat_schema
    if not flat_schema.fields or depth == _MAX_ENVELOPE_DEPTH:
        return
    properties = flat_schema.fields.properties
    is_envelope = len(properties) <= _MAX_ENVELOPE_FIELDS and _IDENTITY_KEYS.isdisjoint(properties)
    for name, schema in properties.items():
        if is_envelope or name.lower() in ENVELOPE_KEYS:
            wrapped = flattener.flatten(schema)
            if wrapped.fields:
                yield from _iter_unwrapped(wrapped, flattener, depth + 1)
