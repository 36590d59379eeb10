"""JSON encoding and decoding that preserves the exact text of numbers, and JSON Pointer helpers."""

from collections.abc import Iterable
from hashlib import sha256
from math import isfinite
from typing import Any, Self

import msgspec

type Json = dict[str, Any]
type Schema = dict[str, Any]  # in the form that schema/normal_form.py describes

MAX_SAFE_INTEGER = 2**53 - 1  # above this, several integers map to the same double


class FloatLiteral(float):
    """A float that retains its source text, for numbers that `float` would reformat or round, such as 1.10."""

    __slots__ = ("_precision_or_text",)
    # The count of decimal digits if that reproduces the text, or else the text. A count takes half the memory.
    _precision_or_text: int | str

    def __new__(cls, text: str) -> Self:
        number = float.__new__(cls, text)
        digit_count = len(text.partition(".")[2])
        number._precision_or_text = digit_count if digit_count and f"{number:.{digit_count}f}" == text else text
        return number

    def __getnewargs__(self) -> tuple[str]:  # type: ignore[override]  # `copy` passes these to `__new__`
        return (self.text,)

    @property
    def text(self) -> str:
        return (
            self._precision_or_text
            if isinstance(self._precision_or_text, str)
            else f"{self:.{self._precision_or_text}f}"
        )


# JMESPath functions recognise a number by the name of its class.
FloatLiteral.__name__ = "float"


class IntLiteral(int):
    """A YAML integer that retains its source text, such as 007. `text` is used where a string is expected."""

    text: str


def parse_float(text: str) -> float:
    number = float(text)
    return number if repr(number) == text else FloatLiteral(text)


def _encode_number(value: object) -> object:
    if isinstance(value, IntLiteral):
        return int(value)
    if not isinstance(value, FloatLiteral):
        raise TypeError(f"{type(value).__name__} is not a JSON value")
    try:
        return _decode_raw(value.text)
    except msgspec.DecodeError:  # YAML also allows .5 and +1.0
        return float(value)


def _parse_builtin_float(text: str) -> float | str:
    number = float(text)
    return number if isfinite(number) else text


_decode_raw = msgspec.json.Decoder(msgspec.Raw).decode
loads = msgspec.json.Decoder(float_hook=parse_float).decode
_decode_to_builtins = msgspec.json.Decoder(float_hook=_parse_builtin_float).decode
to_bytes = msgspec.json.Encoder(enc_hook=_encode_number, decimal_format="number").encode
to_canonical_bytes = msgspec.json.Encoder(enc_hook=_encode_number, order="sorted").encode


def dumps(value: object) -> str:
    """Return `value` as compact JSON."""
    return to_bytes(value).decode()


def to_pretty_json(value: object) -> str:
    return msgspec.json.format(to_bytes(value), indent=2).decode()


def count_utf8_bytes(text: str) -> int:
    """Return the UTF-8 size of `text`, which is how hosts measure a result."""
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def truncate_utf8(text: str, max_bytes: int) -> str:
    return text[: max(max_bytes, 0)].encode(errors="replace")[:max_bytes].decode(errors="ignore")


def to_builtin_types(value: Any) -> Any:
    """Return a deep copy of `value` that has only built-in types."""
    return _decode_to_builtins(to_bytes(value))


def as_text(value: object) -> str:
    """Return a string unchanged, a number literal as its source text, and any other value as JSON."""
    if isinstance(value, str):
        return value
    return value.text if isinstance(value, (FloatLiteral, IntLiteral)) else dumps(value)


def compute_digest(value: object, length: int) -> str:
    """Return the first `length` hex digits of the SHA-256 of `value`. Key order does not affect it."""
    return sha256(to_canonical_bytes(value)).hexdigest()[:length]


def escape_pointer_token(key: object) -> str:
    return str(key).replace("~", "~0").replace("/", "~1")


def to_pointer(path: Iterable[object]) -> str:
    return "".join(f"/{escape_pointer_token(key)}" for key in path)


def from_pointer(pointer: str) -> list[str]:
    return [token.replace("~1", "/").replace("~0", "~") for token in pointer.split("/")[1:]]
