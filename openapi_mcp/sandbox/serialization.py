"""Serializes the values that enter and leave the sandbox, and keeps every number exact. guest/values.py is its peer.

A number that a float would round enters as a Decimal. One that a float would only format differently, such as 1.10,
enters as a float and regains its literal when it leaves, as does any other float of the same value.
"""

import base64
import re
from decimal import Decimal
from typing import Any

import msgspec

from openapi_mcp.model.errors import CallError
from openapi_mcp.model.json_values import FloatLiteral
from openapi_mcp.sandbox.state import JobResult

_DECIMAL_MARKER = "\\u0000decimal "
_FLOAT = r"-?[0-9]++(?:\.[0-9]++(?:[eE][+-]?[0-9]++)?|[eE][+-]?[0-9]++)"
_DECIMAL = rf"(?:{_FLOAT}|-?[0-9]++)"
_DECIMAL_START = rf'"{re.escape(_DECIMAL_MARKER)}'
_OTHER_TOKEN = rf"""(?!{_FLOAT}|{_DECIMAL_START}\w++ {_DECIMAL}")(?:"(?:[^"\\]++|\\.)*+"|[0-9]++|[^"0-9-]++|.)"""
# Each match is a run of other JSON text, followed by one float or Decimal. Strings and integers are skipped whole.
_NEXT_NUMBER = re.compile(
    rf"(?P<skipped>(?:{_OTHER_TOKEN})*+)"
    rf'(?:(?P<float>{_FLOAT})|{_DECIMAL_START}(?P<token>\w++) (?P<decimal>{_DECIMAL})"|\Z)',
    re.DOTALL,
)
_MAX_NUMBER_LITERALS = 100_000


def serialize_value(value: Any, number_literals: dict[str, str]) -> JobResult:
    """Serialize bytes or a JSON value for the guest, and add its numbers' literals to `number_literals`."""
    if isinstance(value, bytes):
        return JobResult("bytes", base64.b64encode(value))
    decimals: set[str] = set()

    def encode_number(number: object) -> msgspec.Raw:
        if not isinstance(number, FloatLiteral):
            raise TypeError(f"{type(number).__name__} is not a JSON value")
        literal = number.text
        try:
            exact = Decimal(literal)
        except ArithmeticError:
            raise CallError(f"The response has the number {literal[:40]}, which is too large for a script.") from None
        guest_literal = repr(float(number))
        if exact != Decimal(guest_literal):
            guest_literal = str(exact)
            decimals.add(literal)
        if guest_literal != literal and len(number_literals) < _MAX_NUMBER_LITERALS:
            number_literals[guest_literal] = literal
        return msgspec.Raw(literal)

    return JobResult("json", msgspec.json.encode(value, enc_hook=encode_number), list(decimals))


def serialize_error(message: str, status: int) -> JobResult:
    return JobResult("error", msgspec.json.encode([message.encode(errors="replace").decode(), status]))


def restore_number_literals(text: str, number_literals: dict[str, str], decimal_token: str) -> bytes:
    """Return the guest's JSON `text` with each number as the API wrote it, without building the value.

    The guest writes a Decimal as a marked string. Its `decimal_token` is random, so no API can send such a string.
    """

    def restore_literal(match: re.Match[str]) -> str:
        if match["token"] not in (None, decimal_token):
            return match[0]
        literal = match["float"] or match["decimal"] or ""
        return match["skipped"] + number_literals.get(literal, literal)

    if number_literals or _DECIMAL_MARKER in text:
        text = _NEXT_NUMBER.sub(restore_literal, text)
    return text.encode()
