"""Encodes arguments as a request body: JSON, XML, JSON Lines, text, bytes, a form or multipart."""

import re
from collections.abc import Iterator
from secrets import token_hex
from typing import Any, NamedTuple

import httpx

from openapi_mcp.executor.files import FilesDirectory
from openapi_mcp.executor.request.styles import (
    NameValuePair,
    get_query_escape,
    serialize_content,
    serialize_pairs,
    serialize_scalar,
)
from openapi_mcp.executor.request.uploads import read_upload
from openapi_mcp.executor.request.xml import to_xml
from openapi_mcp.model.errors import ArgumentError
from openapi_mcp.model.json_values import Json, to_bytes
from openapi_mcp.model.media import MediaKind, get_base_media_type, get_media_kind
from openapi_mcp.model.operation import Encoding, ParameterStyle
from openapi_mcp.model.tool import BodyBinding

_DEFAULT_ENCODING = Encoding()
_CHARSET = re.compile(r"charset=\"?([\w-]+)", re.I)


class EncodedBody(NamedTuple):
    content: bytes
    media_type: str


class _FormPart(NamedTuple):
    name: str
    content: bytes
    media_type: str = ""
    filename: str | None = None


def encode_body(body: BodyBinding, arguments: Json, files_directory: FilesDirectory | None) -> EncodedBody | None:
    """Return the encoded body, or None if the request has none. `arguments` must exclude the parameters."""
    if body.body_argument:
        if body.body_argument not in arguments:
            return None
        value = arguments[body.body_argument]
    elif arguments or body.required:
        # A declared field overrides an additional property that has the same wire name.
        value = {name: member for name, member in arguments.items() if name not in body.renamed}
        value |= {wire_name: arguments[name] for name, wire_name in body.renamed.items() if name in arguments}
    else:
        return None
    if body.kind is MediaKind.JSON:
        return EncodedBody(to_bytes(value), body.media_type)
    if body.kind is MediaKind.XML:
        return _encode_xml(value, body)
    if body.kind is MediaKind.LINES and not isinstance(value, str):
        return _encode_json_lines(body.body_argument, value, body.media_type)
    if body.kind in (MediaKind.TEXT, MediaKind.LINES):
        return _encode_text(serialize_scalar(value), body.media_type)
    if body.kind is MediaKind.BYTES:
        upload = read_upload(body.body_argument, value, files_directory)
        return EncodedBody(upload.data, upload.media_type or body.media_type)
    if not isinstance(value, dict):
        raise ArgumentError(f"{body.body_argument}: must be an object.")
    fields = {
        name: _replace_empty_containers(member, body.encodings.get(name, _DEFAULT_ENCODING))
        for name, member in value.items()
        if member is not None
    }
    if body.kind is MediaKind.FORM:
        text = "&".join(f"{name}={text}" for name, text in _iter_form_pairs(body, fields))
        return EncodedBody(text.encode(), body.media_type)
    return _encode_multipart(list(_iter_form_parts(body, fields, files_directory)), body.media_type)


def _encode_text(text: str, media_type: str) -> EncodedBody:
    charset = _CHARSET.search(media_type)
    if not charset and not text.isascii() and media_type.startswith("text/"):
        media_type += "; charset=utf-8"
    try:
        return EncodedBody(text.encode(charset[1] if charset else "utf-8"), media_type)
    except UnicodeError, LookupError:
        raise ArgumentError(f"body: cannot be encoded as {media_type}.") from None


def _encode_xml(value: Any, body: BodyBinding) -> EncodedBody:
    charset = _CHARSET.search(body.media_type)
    try:
        return EncodedBody(to_xml(value, body.xml, charset[1] if charset else "utf-8"), body.media_type)
    except LookupError:
        raise ArgumentError(f"The body cannot be encoded as {body.media_type}.") from None


def _encode_json_lines(name: str, records: Any, media_type: str) -> EncodedBody:
    if not isinstance(records, list):
        raise ArgumentError(f"{name}: must be a list, with one record per line.")
    record_prefix = b"\x1e" if "json-seq" in media_type else b""
    return EncodedBody(b"".join(record_prefix + to_bytes(record) + b"\n" for record in records), media_type)


def find_unencodable_empty_lists(body: BodyBinding, arguments: Json) -> tuple[str, ...]:
    """Return the names of the empty lists that a form body cannot represent.

    Where a form repeats the field for each item, an empty field would mean a list of one empty item.
    """
    if body.kind not in (MediaKind.FORM, MediaKind.MULTIPART):
        return ()
    return tuple(name for name, value in arguments.items() if value == [] and not _can_encode_empty_list(body, name))


def _can_encode_empty_list(body: BodyBinding, name: str) -> bool:
    encoding = body.encodings.get(body.renamed.get(name, name), _DEFAULT_ENCODING)
    if encoding.style is None:
        return get_media_kind(encoding.media_type) is MediaKind.JSON
    return encoding.style is ParameterStyle.DEEP or not encoding.explode


def _replace_empty_containers(value: Any, encoding: Encoding) -> Any:
    """Replace empty lists and objects with "" if the style allows, since an omitted field keeps its old value."""
    if encoding.style is ParameterStyle.DEEP and value and isinstance(value, dict):
        return {key: _replace_empty_containers(member, encoding) for key, member in value.items()}
    if encoding.style is ParameterStyle.DEEP and value and isinstance(value, list):
        return [_replace_empty_containers(item, encoding) for item in value]
    supports_empty_value = encoding.style is ParameterStyle.DEEP or (encoding.style and not encoding.explode)
    return "" if supports_empty_value and value in ([], {}) else value


def _split_field_values(value: Any, encoding: Encoding) -> list[Any]:
    """Return one value for each form field to send, for a field that has no `style`.

    An array repeats the field for each item, unless it contains no object and `encoding` declares JSON.
    """
    if not isinstance(value, list):
        return [value]
    if get_media_kind(encoding.media_type) is MediaKind.JSON and not any(isinstance(item, dict) for item in value):
        return [value]
    return [item for item in value if item is not None]


def _iter_form_pairs(body: BodyBinding, fields: Json) -> Iterator[NameValuePair]:
    for name, value in fields.items():
        encoding = body.encodings.get(name, _DEFAULT_ENCODING)
        items = [value] if encoding.style else _split_field_values(value, encoding)
        for item in items:
            yield from serialize_pairs(name, item, encoding, get_query_escape(encoding))


def _iter_form_parts(body: BodyBinding, fields: Json, files_directory: FilesDirectory | None) -> Iterator[_FormPart]:
    for name, value in fields.items():
        encoding = body.encodings.get(name, _DEFAULT_ENCODING)
        declared_media_type = "" if "*" in encoding.media_type else encoding.media_type
        if name in body.files:
            files = value if isinstance(value, list) else [value]
            for file in files:
                upload = read_upload(name, file, files_directory)
                yield _FormPart(
                    name, upload.data, upload.resolve_media_type(declared_media_type), upload.filename or name
                )
        elif encoding.style and (encoding.style is not ParameterStyle.FORM or isinstance(value, (list, dict))):
            for key, text in serialize_pairs(name, value, encoding, escape=str, escape_name=str):
                yield _FormPart(key, text.encode())
        else:
            for item in _split_field_values(value, encoding):
                media_type = declared_media_type
                if not declared_media_type and isinstance(item, (dict, list)):
                    media_type = "application/json"
                yield _FormPart(name, serialize_content(item, media_type).encode(), media_type)


def _encode_multipart(parts: list[_FormPart], media_type: str) -> EncodedBody:
    boundary = token_hex(16)
    content_type = f"{get_base_media_type(media_type)}; boundary={boundary}"
    if not parts:
        return EncodedBody(f"--{boundary}--\r\n".encode(), content_type)
    # httpx encodes the parts, and reads the boundary from this header.
    headers = {"content-type": f"multipart/form-data; boundary={boundary}"}
    files = [(part.name, (part.filename, part.content, part.media_type or None)) for part in parts]
    return EncodedBody(httpx.Request("POST", "/", files=files, headers=headers).read(), content_type)
