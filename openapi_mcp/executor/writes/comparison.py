"""Compares a remembered value with the current one. A null field equals an absent one."""

import re
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from typing import Any

from openapi_mcp.executor.writes.envelopes import has_id
from openapi_mcp.executor.writes.masking import CHANGED, is_redacted
from openapi_mcp.model.json_values import as_text

_FORMATTING = re.compile(r"<[^<>]*>|&\w+;|[\W_]")
_MIN_PHONE_DIGITS = 7


def is_equal(seen: Any, current: Any) -> bool:
    """Return whether the values are equal. A redacted value in `seen` equals any value, unless it is CHANGED."""
    if is_redacted(seen):
        return bool(seen != CHANGED)
    if isinstance(seen, dict) and isinstance(current, dict):
        return all(is_equal(seen.get(name), current.get(name)) for name in seen.keys() | current.keys())
    if isinstance(seen, list) and isinstance(current, list):
        return len(seen) == len(current) and all(map(is_equal, seen, current, strict=True))
    if _get_kind(seen) is float and _get_kind(current) is float:
        return _parse_number(seen) == _parse_number(current)
    return _get_kind(seen) is _get_kind(current) and bool(seen == current)


def is_summary_of(seen: Any, current: Any) -> bool:
    """Return whether `seen`, from a list row or another view of a record, can stand for `current`."""
    if is_redacted(seen) or seen is None or current is None:
        return is_equal(seen, current)
    if _get_kind(seen) is not _get_kind(current):
        return True  # such as an ID in place of an object
    if isinstance(seen, dict):
        names = seen.keys() & current.keys() if has_id(seen) else seen.keys() | current.keys()
        return all(is_summary_of(seen.get(name), current.get(name)) for name in names)
    if isinstance(seen, list):
        return len(seen) == len(current) and all(map(is_summary_of, seen, current, strict=True))
    if isinstance(seen, str) and seen.endswith(("...", "…")):
        return bool(current.startswith(seen.rstrip(".… ")))
    return is_equal(seen, current)


def is_normalized_to(sent: Any, current: Any) -> bool:
    """Return whether a server that received `sent` may have stored it as `current`."""
    if is_equal(sent, current) or (not sent and not current):
        return True
    if isinstance(sent, dict) and isinstance(current, dict):
        return all(is_normalized_to(value, current[name]) for name, value in sent.items() if name in current)
    if isinstance(sent, list) and isinstance(current, list):
        return _has_same_items(sent, current)
    if sent is None or current is None:
        return False
    if isinstance(sent, (dict, list)) or isinstance(current, (dict, list)):
        return True  # such as an ID that the server expands to an object
    return _is_same_scalar(sent, current)


def _has_same_items(sent: list[Any], current: list[Any]) -> bool:
    """Return whether the lists match, ignoring order and duplicates."""
    if any(isinstance(item, (dict, list)) for item in (*sent, *current)):
        return len(sent) == len(current) and all(
            is_normalized_to(item, current[index]) or any(is_normalized_to(item, other) for other in current)
            for index, item in enumerate(sent)
        )
    return set(map(_strip_formatting, sent)) == set(map(_strip_formatting, current))


def _is_same_scalar(sent: Any, current: Any) -> bool:
    sent_number, current_number = _parse_number(sent), _parse_number(current)
    if sent_number is not None and current_number is not None and float in (_get_kind(sent), _get_kind(current)):
        last_digit = Decimal(1).scaleb(int(current_number.as_tuple().exponent))
        return abs(sent_number - current_number) < last_digit  # the server may round
    sent_time, current_time = _parse_time(sent), _parse_time(current)
    if sent_time and current_time:
        return abs((sent_time - current_time).total_seconds()) < 1
    sent_text, current_text = _strip_formatting(sent), _strip_formatting(current)
    if sent_text.isdigit() and len(sent_text) >= _MIN_PHONE_DIGITS:
        return current_text.endswith(sent_text.lstrip("0"))  # the server may add a country code
    return sent_text == current_text


def _strip_formatting(value: Any) -> str:
    return _FORMATTING.sub("", as_text(value)).casefold()


def _get_kind(value: Any) -> type:
    return float if isinstance(value, (int, float)) and not isinstance(value, bool) else type(value)


def _parse_number(value: Any) -> Decimal | None:
    try:
        number = Decimal(as_text(value))
    except InvalidOperation:
        return None
    return number if number.is_finite() and abs(number.adjusted()) < 10_000 else None


def _parse_time(value: Any) -> datetime | None:
    try:
        time = datetime.fromisoformat(value)
    except TypeError, ValueError:
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)
