"""Adds glibc's `strftime` directives. WASI's C library returns "" for a whole format that has one it does not know."""

import re
import time
from collections.abc import Callable
from typing import Any

_DIRECTIVE = re.compile(r"%(?P<flags>[-_0^#]*)(?P<width>\d*)[EO]?(?P<letter>.?)", re.DOTALL)
_SPACE_PADDED_HOURS = {"k": "H", "l": "I"}
_CASE_SWAPS: dict[str, Callable[[str], str]] = {"p": str.lower, "Z": str.lower} | dict.fromkeys("aAbBh", str.upper)
_native_strftime = time.strftime


def _format_time(format: str, /, *time_tuple: Any) -> str:
    def format_directive(match: re.Match[str]) -> str:
        flags, letter = match["flags"], match["letter"]
        padding = "".join(flag for flag in flags if flag in "-_0")[-1:]
        if letter in _SPACE_PADDED_HOURS:
            letter, padding = _SPACE_PADDED_HOURS[letter], padding or "_"
        if letter == "P":
            return _native_strftime("%p", *time_tuple).lower()
        text = _native_strftime(f"%{padding}{letter}", *time_tuple)
        if not text and letter not in ("z", "Z"):
            return match[0]
        if "#" in flags and letter in _CASE_SWAPS:
            text = _CASE_SWAPS[letter](text)
        elif "^" in flags:
            text = text.upper()
        return text.rjust(int(match["width"] or 0), "0" if text.isdigit() and padding != "_" else " ")

    return _native_strftime(format, *time_tuple) or _DIRECTIVE.sub(format_directive, format)


def install() -> None:
    """Replace `time.strftime`, which `datetime` also calls."""
    vars(time).update(strftime=_format_time)
