"""Parses JSON or YAML, detecting the format from the content rather than the file name."""

import gc
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from openapi_mcp.documents.limits import MAX_DOCUMENT_BYTES, MAX_DOCUMENT_DEPTH, TOO_DEEP_MESSAGE
from openapi_mcp.model.errors import SpecError
from openapi_mcp.model.problem import Problem, SourceLocation

# Suggested fixes for a YAML error, by a pattern to find in or just above the failing line.
_SYNTAX_FIXES = {
    r"\t": "Indent with spaces, not tabs.",
    r"\xa0": "Replace the no-break spaces with regular spaces.",
    r"^```": "Remove the Markdown fence around the document.",
    r"^\s*(//|/\*)": "JSON has no comments, and YAML comments start with #.",
}
_ERROR_CONTEXT_LINES = 3
_JSON_START = re.compile(r"\s*[{\[]")
TOO_LARGE_MESSAGE = f"The document is larger than {MAX_DOCUMENT_BYTES // 1_000_000} MB."


class ParsedDocument(Struct, frozen=True):
    value: Any
    problems: tuple[Problem, ...] = ()


@contextmanager
def pause_gc() -> Iterator[None]:
    """Disable the cyclic garbage collector, which would run repeatedly while millions of containers are allocated."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def format_path(path: Path) -> str:
    """Format `path` for display: relative to the working directory if it is inside it."""
    working_directory = Path.cwd()
    if path.is_relative_to(working_directory):
        return path.relative_to(working_directory).as_posix()
    return str(path)


def read_text(path: Path) -> str:
    return decode_document(read_bytes(path), format_path(path))


def read_bytes(path: Path) -> bytes:
    file = format_path(path)
    try:
        with path.open("rb") as stream:
            if path.stat().st_size > MAX_DOCUMENT_BYTES:
                raise SpecError("limit", SourceLocation(file), TOO_LARGE_MESSAGE)
            data = stream.read(MAX_DOCUMENT_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise SpecError("unreadable", SourceLocation(file), f"Cannot read the file: {reason}.") from None
    if len(data) > MAX_DOCUMENT_BYTES:  # the size of a pipe cannot be checked in advance
        raise SpecError("limit", SourceLocation(file), TOO_LARGE_MESSAGE)
    return data


def decode_document(data: bytes, file: str) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        source = SourceLocation(file, line=data.count(b"\n", 0, error.start) + 1)
        raise SpecError("syntax", source, "The file is not UTF-8 or UTF-16 text.", "Save it as UTF-8.") from None


def parse_strict_json(data: bytes) -> ParsedDocument | None:
    """Parse `data` if it is standard UTF-8 JSON within the depth limit, and return None otherwise.

    This is three times as fast as `decode_document` plus `parse_document`, which accept more input and report errors
    with a line number.
    """
    try:
        with pause_gc():
            value = msgspec.json.decode(data)
    except ValueError, RecursionError:
        return None
    return None if is_too_deep(value) else ParsedDocument(value)


def parse_document(text: str, file: str) -> ParsedDocument:
    with pause_gc():
        if not _JSON_START.match(text):
            return _parse_yaml(text, file)
        try:
            return _parse_json(text, file)
        except ValueError as error:
            source = SourceLocation(file, line=getattr(error, "lineno", 0))
            reason = getattr(error, "msg", error)
            json_error = SpecError("syntax", source, f"This is not valid JSON: {reason}.")
        try:
            return _parse_yaml(text, file)  # YAML flow style also starts with { or [
        except SpecError as error:
            if error.problem.code == "limit":
                raise error from None
            raise json_error from None


def _parse_json(text: str, file: str) -> ParsedDocument:
    """Parse `text`. Raises ValueError if it is not JSON."""
    try:
        value = json.loads(text, strict=False)
    except RecursionError:
        raise SpecError("limit", SourceLocation(file), TOO_DEEP_MESSAGE) from None
    if is_too_deep(value):
        raise SpecError("limit", SourceLocation(file), TOO_DEEP_MESSAGE)
    return ParsedDocument(value)


def _parse_yaml(text: str, file: str) -> ParsedDocument:
    import yaml

    from openapi_mcp.documents.yaml12 import YamlReader

    reader = YamlReader(text, file)
    try:
        return ParsedDocument(reader.read_document(), tuple(reader.problems))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        fix = _suggest_fix(text, line)
        raise SpecError(
            "syntax", SourceLocation(file, line=line), f"This is not valid YAML: {error.problem}.", fix
        ) from None
    except yaml.reader.ReaderError as error:
        source = SourceLocation(file, line=text.encode().count(b"\n", 0, error.position) + 1)
        raise SpecError("syntax", source, f"This is not valid YAML: {error.reason}.") from None


def _suggest_fix(text: str, error_line: int) -> str:
    lines = text.splitlines()[:error_line]
    for line in reversed(lines[-_ERROR_CONTEXT_LINES:]):
        for pattern, fix in _SYNTAX_FIXES.items():
            if re.search(pattern, line):
                return fix
    return ""


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DOCUMENT_DEPTH + 1):
        # `gc.get_referents` returns the children of a full level in one call, 50 times faster than a Python loop.
        # It also returns an instance's class, which the `callable` filter removes.
        level = gc.get_referents(*filterfalse(callable, level))
        if not level:
            return False
    return True
