"""Extracts the part of some content that fits in a result, with a note for each truncation."""

import re
from collections.abc import Callable
from typing import NamedTuple

from openapi_mcp.model.errors import ArgumentError
from openapi_mcp.model.json_values import Json, count_utf8_bytes, dumps, truncate_utf8
from openapi_mcp.model.media import MediaKind
from openapi_mcp.model.tool import OFFSET_ARGUMENT, READ_RESULT, SELECT_ARGUMENT
from openapi_mcp.results.truncation import Truncation, truncate_json
from openapi_mcp.schema.lookup import ValuePath

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# The size of the notes is known only after truncation, so the data's share of the limit shrinks until both fit.
_DATA_SIZE_RATIOS = (0.97, 0.9, 0.75, 0.5, 0.2)

# Returns the instruction for reading the data after a truncation.
type ContinuationFormatter = Callable[[Truncation], str]


class ResultPart(NamedTuple):
    text: str
    notes: list[str]  # one for each truncation


def extract_part(
    kind: MediaKind, data: bytes, max_bytes: int, format_continuation: ContinuationFormatter, offset: int = 0
) -> ResultPart:
    """Return the part of `data` that starts at `offset`. `max_bytes` limits the text and its notes together."""
    if kind is MediaKind.TEXT:
        return _extract_text_part(data.decode(), max_bytes, format_continuation, offset)
    for ratio in _DATA_SIZE_RATIOS:
        truncated = truncate_json(data, int(max_bytes * ratio), offset)
        notes = [_format_truncation_note(truncation, format_continuation) for truncation in truncated.truncations]
        if len(truncated.data) + sum(count_utf8_bytes(note) + 1 for note in notes) <= max_bytes:
            break
    if offset and truncated.data in (b"[]", b"{}", b'""'):
        raise ArgumentError(f"{OFFSET_ARGUMENT}: is past the end.")
    return ResultPart(truncated.data.decode(), notes)


def _extract_text_part(
    text: str, max_bytes: int, format_continuation: ContinuationFormatter, offset: int
) -> ResultPart:
    if offset and offset >= len(text):
        raise ArgumentError(f"{OFFSET_ARGUMENT}: is past the end.")
    max_length_note = _format_truncation_note(Truncation((), len(text), len(text), "characters"), format_continuation)
    chunk = truncate_utf8(text[offset : offset + max_bytes], max_bytes)
    if offset + len(chunk) == len(text):
        return ResultPart(chunk, [])
    chunk = truncate_utf8(chunk, max_bytes - count_utf8_bytes(max_length_note) - 1)
    line_end = chunk.rfind("\n")
    if line_end > len(chunk) // 2:
        chunk = chunk[: line_end + 1]
    return ResultPart(
        chunk,
        [_format_truncation_note(Truncation((), offset + len(chunk), len(text), "characters"), format_continuation)],
    )


def _format_truncation_note(truncation: Truncation, format_continuation: ContinuationFormatter) -> str:
    path, offset, total, unit = truncation
    subject = to_jmespath(path) or "The result"
    return f"{subject} is truncated after {offset} of {total} {unit}. {format_continuation(truncation)}"


def make_continuation_formatter(result_id: str, base_path: ValuePath = ()) -> ContinuationFormatter:
    """Return a formatter of `read_result` calls. `base_path` locates the truncated value in the stored result."""

    def format_continuation(truncation: Truncation) -> str:
        arguments: Json = {"id": result_id}
        if base_path or truncation.path:
            arguments[SELECT_ARGUMENT] = to_jmespath((*base_path, *truncation.path))
        if truncation.offset:
            arguments[OFFSET_ARGUMENT] = truncation.offset
        return f"For the rest: {READ_RESULT} {dumps(arguments)}"

    return format_continuation


def to_jmespath(path: ValuePath) -> str:
    segments = []
    for key in path:
        if isinstance(key, int):
            segments.append(f"[{key}]")
        else:
            segments.append(f".{key}" if _IDENTIFIER.fullmatch(key) else f".{dumps(key)}")
    return "".join(segments).removeprefix(".")
