"""Maps a request body to tool arguments: one for each field, or a single `body` argument."""

import re
from typing import NamedTuple

from openapi_mcp.mapper.descriptions import build_description, get_description_parts
from openapi_mcp.model.errors import SpecError
from openapi_mcp.model.json_values import Schema
from openapi_mcp.model.media import MediaKind, get_base_media_type, get_media_kind, is_stream
from openapi_mcp.model.operation import RequestBodySpec
from openapi_mcp.model.problem import SourceLocation
from openapi_mcp.model.text import clean_text
from openapi_mcp.schema.flatten import FlatSchema, ObjectFields, SchemaFlattener
from openapi_mcp.schema.normal_form import get_schema_types

BODY_ARGUMENT = "body"
_DEFAULT_FILE_PART_NAME = "file"  # the conventional name, used if the spec does not name the part
_MAX_LISTED_FIELDS = 30
_MEDIA_TYPE = re.compile(r"(application|audio|font|image|text|video)/[\w.+*-]+")
FILE_REFERENCE_SCHEMA: Schema = {
    "type": "object",
    "properties": {"path": {"type": "string", **build_description({"code": "text_file_path"})}},
    "required": ["path"],
    "additionalProperties": False,
}
_DEFAULT_MEDIA_TYPES = {
    MediaKind.JSON: "application/json",
    MediaKind.TEXT: "text/plain",
    MediaKind.BYTES: "application/octet-stream",
    MediaKind.MULTIPART: "multipart/form-data",
}


class BodyPlan(NamedTuple):
    """The arguments that represent a request body, and the format in which it is sent."""

    media_type: str
    kind: MediaKind
    arguments: dict[str, Schema]  # by wire name
    fields: ObjectFields | None = None  # None if the body is a single argument
    files: tuple[str, ...] = ()  # the keys of `arguments` that are file uploads


def build_body_plan(
    body: RequestBodySpec, flattener: SchemaFlattener, source: SourceLocation, *, allow_file_paths: bool
) -> BodyPlan:
    """Return the plan for `body`. Raises SpecError for a form or multipart body that has no named fields."""
    flat_schema = flattener.flatten(body.schema)
    kind = MediaKind.XML if body.xml else _infer_body_kind(body.media_type, flat_schema)
    media_type = _DEFAULT_MEDIA_TYPES[kind] if _needs_default_media_type(body.media_type) else body.media_type
    if kind is MediaKind.BYTES:
        return BodyPlan(
            media_type,
            kind,
            {BODY_ARGUMENT: _build_file_schema(flat_schema.description, allow_file_paths)},
            files=(BODY_ARGUMENT,),
        )
    if kind in (MediaKind.TEXT, MediaKind.LINES):
        schema = (
            _build_text_schema(body.schema, flat_schema, media_type)
            if kind is MediaKind.TEXT
            else _build_lines_schema(body.schema, flat_schema)
        )
        return BodyPlan(
            media_type, kind, {BODY_ARGUMENT: _add_file_alternative(schema) if allow_file_paths else schema}
        )
    if (
        kind is MediaKind.MULTIPART
        and not flat_schema.fields
        and any(map(get_schema_types, flat_schema.non_object_schemas))
    ):
        return _build_unnamed_file_plan(body, flattener, source, allow_file_paths)
    fields = flat_schema.fields
    has_other_types = any(map(get_schema_types, flat_schema.non_object_schemas))
    if kind in (MediaKind.JSON, MediaKind.XML) and (has_other_types or not fields or not fields.properties):
        return BodyPlan(media_type, kind, {BODY_ARGUMENT: body.schema})
    if fields and fields.properties:
        uploads = (
            _build_upload_schemas(fields, body, flattener, allow_file_paths) if kind is MediaKind.MULTIPART else {}
        )
        return BodyPlan(media_type, kind, fields.properties | uploads, fields, files=tuple(sorted(uploads)))
    if fields:
        return BodyPlan(media_type, kind, {BODY_ARGUMENT: body.schema})
    if has_other_types:
        raise _build_no_fields_error(media_type, source)
    return BodyPlan(media_type, kind, {BODY_ARGUMENT: body.schema | {"type": "object"}})


def _build_no_fields_error(media_type: str, source: SourceLocation) -> SpecError:
    message = f"The {get_base_media_type(media_type)} body has no named fields, which this media type requires."
    return SpecError(
        "unsupported-body",
        source,
        message,
        "Describe the body as an object with properties.",
        values=(get_base_media_type(media_type),),
    )


def _build_unnamed_file_plan(
    body: RequestBodySpec, flattener: SchemaFlattener, source: SourceLocation, allow_file_paths: bool
) -> BodyPlan:
    """Return the plan for a multipart body whose schema is a file or a list of files instead of an object."""
    upload = _build_upload_schema(flattener.flatten(body.schema), "", flattener, allow_file_paths)
    if upload is None:
        raise _build_no_fields_error(body.media_type, source)
    form = flattener.flatten(
        {"type": "object", "properties": {_DEFAULT_FILE_PART_NAME: upload}, "required": [_DEFAULT_FILE_PART_NAME]}
    )
    media_type = (
        _DEFAULT_MEDIA_TYPES[MediaKind.MULTIPART] if _needs_default_media_type(body.media_type) else body.media_type
    )
    return BodyPlan(
        media_type,
        MediaKind.MULTIPART,
        {_DEFAULT_FILE_PART_NAME: upload},
        form.fields,
        files=(_DEFAULT_FILE_PART_NAME,),
    )


def _needs_default_media_type(media_type: str) -> bool:
    """Return whether `media_type` cannot be sent: it is a wildcard, or a common misspelling of multipart."""
    name = get_base_media_type(media_type)
    return "*" in name or name == "application/form-data"


def _infer_body_kind(media_type: str, flat_schema: FlatSchema) -> MediaKind:
    """Return the kind that `media_type` implies, unless `flat_schema` indicates a different one."""
    kind = get_media_kind(media_type)
    name = get_base_media_type(media_type)
    types = {type_name for schema in flat_schema.non_object_schemas for type_name in get_schema_types(schema)}
    if flat_schema.fields:
        types.add("object")
    only_string = types == {"string"}
    if only_string and any(map(_is_binary, flat_schema.non_object_schemas)) and kind is not MediaKind.MULTIPART:
        return MediaKind.BYTES
    if name in ("*/*", "application/*") and types:
        return MediaKind.TEXT if only_string else MediaKind.JSON
    if name.endswith(("yaml", "yml")) and types and "string" not in types:
        return MediaKind.JSON  # JSON is valid YAML
    if is_stream(name) and "json" in name and not only_string:
        return MediaKind.LINES
    if kind is MediaKind.FORM and only_string:
        return MediaKind.TEXT
    return kind


def _is_binary(schema: Schema) -> bool:
    is_raw_bytes = (
        get_media_kind(schema.get("contentMediaType", "text/plain")) is MediaKind.BYTES
        and "contentEncoding" not in schema
    )
    return is_raw_bytes or schema.get("format") in ("binary", "file")


def _build_text_schema(schema: Schema, flat_schema: FlatSchema, media_type: str) -> Schema:
    """Return `schema` if it is a scalar. Otherwise return a string schema for the serialized document."""
    if not flat_schema.fields and all(
        set(get_schema_types(alternative)) - {"array"} for alternative in flat_schema.non_object_schemas
    ):
        return schema
    note = {"code": "text_body", "media_type": get_base_media_type(media_type)}
    if flat_schema.fields and (names := ", ".join(sorted(flat_schema.fields.properties)[:_MAX_LISTED_FIELDS])):
        note |= {"code": "text_body_with_fields", "fields": names}
    return {"type": "string", **build_description(note, clean_text(flat_schema.description))}


def _build_lines_schema(schema: Schema, flat_schema: FlatSchema) -> Schema:
    """Return an array schema for a JSON Lines body. `schema` can describe either the array or one line."""
    if any("array" in get_schema_types(alternative) for alternative in flat_schema.non_object_schemas):
        return schema
    description = build_description({"code": "lines_body"}, clean_text(flat_schema.description))
    return {"type": "array", **description, "items": schema}


def _add_file_alternative(schema: Schema) -> Schema:
    """Return a union of `schema` and a reference to a file that has the content."""
    description = build_description(*get_description_parts(schema)) if "description" in schema else {}
    return {"anyOf": [schema, FILE_REFERENCE_SCHEMA], **description}


def _build_upload_schemas(
    fields: ObjectFields, body: RequestBodySpec, flattener: SchemaFlattener, allow_file_paths: bool
) -> dict[str, Schema]:
    """Return the argument schema of each multipart field that is a file or a list of files."""
    uploads = {}
    for name, schema in fields.properties.items():
        media_type = body.encodings[name].media_type if name in body.encodings else ""
        if upload := _build_upload_schema(flattener.flatten(schema), media_type, flattener, allow_file_paths):
            uploads[name] = upload
    return uploads


def _build_upload_schema(
    flat_schema: FlatSchema, media_type: str, flattener: SchemaFlattener, allow_file_paths: bool
) -> Schema | None:
    """Return the argument schema for a file or a list of files, or None if `flat_schema` is neither."""
    for alternative in flat_schema.non_object_schemas:
        if "items" in alternative and any(
            _is_file(item, media_type) for item in flattener.flatten(alternative["items"]).non_object_schemas
        ):
            description = build_description(flat_schema.description or {"code": "files"})
            return {"type": "array", **description, "items": _build_file_schema("", allow_file_paths)}
        if _is_file(alternative, media_type) and (get_schema_types(alternative) or not flat_schema.fields):
            return _build_file_schema(flat_schema.description, allow_file_paths)
    return None


def _is_file(schema: Schema, media_type: str) -> bool:
    """Return whether a multipart field is a file. `media_type` is from the body's `encoding`, or empty."""
    types = get_schema_types(schema)
    if not types:
        return get_media_kind(media_type) is not MediaKind.JSON
    if types != ["string"]:
        return False
    if _is_binary(schema) or _MEDIA_TYPE.fullmatch(schema.get("format", "")):
        return True
    is_encoded = schema.get("format") in ("byte", "base64") or "contentEncoding" in schema
    return bool(media_type) and get_media_kind(media_type) is MediaKind.BYTES and not is_encoded


def _build_file_schema(description: str, allow_file_paths: bool) -> Schema:
    sources = {"text": {"type": "string"}, "base64": {"type": "string"}}
    if allow_file_paths:
        sources["path"] = {"type": "string", **build_description({"code": "file_path"})}
    return {
        "type": "object",
        **build_description({"code": "file", "sources": ", ".join(sources)}, clean_text(description)),
        "properties": sources | {"filename": {"type": "string"}, "media_type": {"type": "string"}},
        "additionalProperties": False,
    }
