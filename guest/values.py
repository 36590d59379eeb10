"""Converts values to and from JSON. openapi_mcp/sandbox/serialization.py is the other half."""

import dataclasses
import datetime
import enum
import inspect
import io
import json
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath
from typing import Any
from uuid import UUID

_JSON_SCALARS = (str, int, float, type(None))
_decimal_token = ""


def set_decimal_token(token: str) -> None:
    global _decimal_token
    _decimal_token = token


def decode_value(text: str, decimals: list[str]) -> Any:
    """Parse `text`. The number literals in `decimals`, which a float would round, become Decimals."""
    if not decimals:
        return json.loads(text)
    exact_literals = set(decimals)
    return json.loads(text, parse_float=lambda literal: (Decimal if literal in exact_literals else float)(literal))


def encode_value(value: Any) -> str:
    """Return `value` as JSON. Raises TypeError or ValueError if it has no JSON form."""
    converted: dict[int, tuple[Any, Any]] = {}  # by id, since an iterator can be read only once

    def convert_value(item: Any) -> Any:
        if id(item) not in converted:
            converted[id(item)] = item, _to_json_type(item)
        return converted[id(item)][1]

    encoder = json.JSONEncoder(default=convert_value, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    try:
        text = encoder.encode(value)
    except TypeError:  # the encoder does not pass keys to `default`
        text = encoder.encode(_convert_keys(value, convert_value))
    if not text.isascii():
        text.encode()  # raises for a lone surrogate
    return text


def _convert_keys(value: Any, convert_value: Callable[[Any], Any]) -> Any:
    """Return a copy of `value` in which dates, enums, UUIDs and Decimals that are dict keys are JSON scalars."""
    if isinstance(value, _JSON_SCALARS):
        return value
    if isinstance(value, list | tuple):
        return [_convert_keys(item, convert_value) for item in value]
    if isinstance(value, dict):
        return {_convert_key(key): _convert_keys(item, convert_value) for key, item in value.items()}
    return _convert_keys(convert_value(value), convert_value)


def _convert_key(key: Any) -> Any:
    if isinstance(key, _JSON_SCALARS):
        return key
    converted_key = str(key) if isinstance(key, Decimal) else _to_json_type(key)
    if not isinstance(converted_key, _JSON_SCALARS):
        raise TypeError(f"a {type(key).__name__} cannot be a key in JSON: convert it to a string")
    return converted_key


def _to_json_type(value: Any) -> Any:
    if isinstance(value, Decimal):
        if not value.is_finite():
            raise ValueError(f"{value} is not a JSON number")
        return f"\0decimal {_decimal_token} {value}"  # the bridge replaces this string with the number
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Fraction):
        return float(value)
    if isinstance(value, BaseException | datetime.timedelta | UUID | PurePath):
        return str(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if inspect.isawaitable(value):
        raise TypeError("a call's value is needed here: put `await` before the call")
    if isinstance(value, bytes | bytearray):
        raise TypeError("bytes are not JSON: decode them, or use base64.b64encode(data).decode()")
    if isinstance(value, io.IOBase):
        raise TypeError("a file is not JSON: use its .getvalue() or .read()")
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"{type(value).__name__} is not a JSON type")
