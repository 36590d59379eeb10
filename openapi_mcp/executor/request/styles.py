"""Serializes values according to OpenAPI's parameter styles."""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any
from urllib.parse import quote

from openapi_mcp.model.json_values import FloatLiteral, dumps
from openapi_mcp.model.media import MediaKind, get_media_kind
from openapi_mcp.model.operation import Encoding, ParameterStyle

type EscapeFunction = Callable[[str], str]
type NameValuePair = tuple[str, str]
_DELIMITERS = {ParameterStyle.SPACE: " ", ParameterStyle.PIPE: "|", ParameterStyle.TAB: "\t"}
_MAX_FIXED_POINT_DIGITS = 400  # larger than the decimal exponent of any double
_UNESCAPED_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")


def percent_encode(text: str) -> str:
    return text if text.isascii() and text.isalnum() else quote(text, safe="")


def _make_percent_encoder(safe_chars: str) -> EscapeFunction:
    """Return a function that percent-encodes everything except `safe_chars` and existing `%XX` escapes."""
    return lambda text: quote(_UNESCAPED_PERCENT.sub("%25", text), safe=f"{safe_chars}%")


# Even with `allowReserved`, these are escaped because they would end or alter the value: & + # in a query,
# and ? # in a path.
encode_reserved_query = _make_percent_encoder(":/?@!$'()*,;=")
encode_reserved_path = _make_percent_encoder(":/@!$&'()*+,;=")


def get_query_escape(encoding: Encoding) -> EscapeFunction:
    return encode_reserved_query if encoding.allow_reserved else percent_encode


def serialize_scalar(value: Any) -> str:
    if isinstance(value, str):
        return value
    if type(value) is int:
        return str(value)
    if isinstance(value, float):
        number = Decimal(value.text if isinstance(value, FloatLiteral) else repr(value))
        if abs(number.adjusted()) > _MAX_FIXED_POINT_DIGITS:
            return str(number)
        return format(number, "f").removesuffix(".0")  # 1e-07 becomes 0.0000001, and 3.0 becomes 3
    return dumps(value)


def serialize_content(value: Any, media_type: str) -> str:
    """Serialize `value` as `media_type`, which comes from a parameter's `content` or a field's `contentType`."""
    kind = get_media_kind(media_type)
    if kind is MediaKind.FORM and isinstance(value, dict):
        fields = serialize_pairs("", value, Encoding(ParameterStyle.FORM, explode=True), percent_encode)
        return "&".join(f"{name}={text}" for name, text in fields)
    return dumps(value) if kind is MediaKind.JSON else serialize_scalar(value)


def _get_non_null_items(value: dict[str, Any]) -> list[tuple[str, Any]]:
    return [(key, member) for key, member in value.items() if member is not None]


def serialize_delimited(value: Any, encoding: Encoding, escape: EscapeFunction, separator: str = ",") -> str:
    """Serialize `value` as one delimited string, without the parameter's name."""
    if encoding.style in _DELIMITERS:
        separator = escape(_DELIMITERS[encoding.style])
    if isinstance(value, dict):
        key_separator = "=" if encoding.explode else separator
        return separator.join(
            f"{escape(key)}{key_separator}{escape(serialize_scalar(member))}"
            for key, member in _get_non_null_items(value)
        )
    if isinstance(value, list):
        return separator.join(escape(serialize_scalar(item)) for item in value if item is not None)
    return escape(serialize_scalar(value))


def serialize_pairs(
    name: str, value: Any, encoding: Encoding, escape: EscapeFunction, escape_name: EscapeFunction = percent_encode
) -> Iterator[NameValuePair]:
    """Yield the escaped name-value pairs of `value`, for a query string, a form or cookies."""
    if encoding.style is None:
        yield escape_name(name), escape(serialize_content(value, encoding.media_type))
    elif encoding.style is ParameterStyle.DEEP:
        yield from ((escape_name(key), escape(text)) for key, text in _serialize_deep_object(name, value))
    elif isinstance(value, list) and encoding.explode:
        yield from ((escape_name(name), escape(serialize_scalar(item))) for item in value if item is not None)
    elif isinstance(value, dict) and encoding.explode:
        for key, member in _get_non_null_items(value):
            member_encoding = Encoding(ParameterStyle.DEEP) if isinstance(member, dict) else encoding
            yield from serialize_pairs(key, member, member_encoding, escape, escape_name)
    elif value != [] and value != {}:
        yield escape_name(name), serialize_delimited(value, encoding, escape)


def _serialize_deep_object(name: str, value: Any) -> Iterator[NameValuePair]:
    """Yield `name[key]` pairs. OpenAPI defines only one level, so deeper levels follow Rails, PHP and Stripe."""
    if isinstance(value, list) and not any(isinstance(item, (dict, list)) for item in value):
        # Use `name[]`, because Rails parses `name[0]` as a map.
        yield from ((f"{name.removesuffix('[]')}[]", serialize_scalar(item)) for item in value if item is not None)
    elif isinstance(value, (dict, list)):
        members = value.items() if isinstance(value, dict) else enumerate(value)
        for key, member in members:
            yield from _serialize_deep_object(f"{name.removesuffix('[]')}[{key}]", member)
    elif value is not None:
        yield name, serialize_scalar(value)


def serialize_path_parameter(name: str, value: Any, encoding: Encoding, escape: EscapeFunction) -> str:
    if encoding.style is None:
        return escape(serialize_content(value, encoding.media_type))
    if encoding.style is ParameterStyle.LABEL:
        separator = "." if encoding.explode else ","
        return "." + serialize_delimited(value, encoding, escape, separator)
    if encoding.style is ParameterStyle.MATRIX:
        return "".join(
            f";{key}={text}" if text else f";{key}" for key, text in serialize_pairs(name, value, encoding, escape)
        )
    return serialize_delimited(value, encoding, escape)
