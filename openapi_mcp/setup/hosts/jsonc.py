"""Edits one member of a JSONC (JSON with comments) document, and preserves every other character.

Comments and trailing commas are replaced by spaces. That preserves offsets, so the `json` module can locate members.
"""

import json
import re
from typing import Any, NamedTuple

# Each pattern first matches a full string literal, so that its content is never mistaken for a comment or a comma.
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_COMMENT = re.compile(rf"(?P<string>{_STRING})|//[^\r\n]*|/\*.*?\*/", re.S)
_TRAILING_COMMA = re.compile(rf"(?P<string>{_STRING})|,(?=\s*[}}\]])")
_SEPARATORS = re.compile(r"[\s,:]*")
_COMMA = re.compile(r"\s*,")
_FIRST_INDENT = re.compile(r'\n([ \t]+)"')
_FINAL_LINE_BREAK_AND_INDENT = re.compile(r"\r?\n[ \t]*\Z")
_DEFAULT_INDENT = "  "
_DECODER = json.JSONDecoder()


class _Member(NamedTuple):
    """A key and its value, with their offsets in the text."""

    key: str
    start: int
    value_start: int
    end: int


class _Object(NamedTuple):
    """An object's members, with the offsets of its braces."""

    open_brace_offset: int
    members: list[_Member]
    close_brace_offset: int

    def find_member(self, key: str) -> _Member | None:
        """Return the last member named `key`, because parsers use the last of duplicate keys."""
        for member in reversed(self.members):
            if member.key == key:
                return member
        return None


class _Layout(NamedTuple):
    """The whitespace style of the edited object, whose members are indented `depth` levels."""

    newline: str
    indent: str
    depth: int

    @property
    def before_member(self) -> str:
        return self.newline + self.indent * self.depth

    @property
    def before_closing_brace(self) -> str:
        return self.newline + self.indent * (self.depth - 1)

    def dumps(self, value: Any) -> str:
        return json.dumps(value, indent=self.indent, ensure_ascii=False).replace("\n", self.before_member)


def loads(text: str) -> Any:
    """Parse JSONC `text`, or raise json.JSONDecodeError. An empty document is parsed as {}."""
    strict_json = _to_strict_json(text)
    return json.loads(strict_json) if strict_json.strip() else {}


def set_member(text: str, section: str, name: str, value: Any | None) -> str:
    """Return `text` with the member `section.name` set to `value`, or removed if `value` is None."""
    newline = "\r\n" if "\r\n" in text else "\n"
    text = _ensure_root_object(text, newline)
    strict_json = _to_strict_json(text)
    first_indent = _FIRST_INDENT.search(strict_json)
    indent = first_indent[1] if first_indent else _DEFAULT_INDENT

    root = _read_object(strict_json, strict_json.index("{"))
    section_member = root.find_member(section)
    if section_member is None or strict_json[section_member.value_start] != "{":
        return _edit_member(text, root, section, {name: value}, _Layout(newline, indent, depth=1))
    section_object = _read_object(strict_json, section_member.value_start)
    return _edit_member(text, section_object, name, value, _Layout(newline, indent, depth=2))


def _blank_matches(text: str, pattern: re.Pattern[str]) -> str:
    """Replace each match of `pattern` outside string literals with spaces, keeping line breaks."""

    def blank_match(match: re.Match[str]) -> str:
        return match["string"] or re.sub(r"[^\r\n]", " ", match[0])

    return pattern.sub(blank_match, text)


def _blank_comments(text: str) -> str:
    return _blank_matches(text, _COMMENT)


def _to_strict_json(text: str) -> str:
    return _blank_matches(_blank_comments(text), _TRAILING_COMMA)


def _ensure_root_object(text: str, newline: str) -> str:
    """Append `{}` if `text` is empty or has only comments."""
    if _to_strict_json(text).strip():
        return text
    if text.strip():
        text += newline
    return text + "{}" + newline


def _read_object(strict_json: str, open_brace_offset: int) -> _Object:
    members = []
    position = _skip_separators(strict_json, open_brace_offset + 1)
    while strict_json[position] != "}":
        key, key_end = _DECODER.raw_decode(strict_json, position)
        value_start = _skip_separators(strict_json, key_end)
        _, end = _DECODER.raw_decode(strict_json, value_start)
        members.append(_Member(key, start=position, value_start=value_start, end=end))
        position = _skip_separators(strict_json, end)
    return _Object(open_brace_offset, members, close_brace_offset=position)


def _skip_separators(strict_json: str, position: int) -> int:
    separators = _SEPARATORS.match(strict_json, position)
    return separators.end() if separators else position


def _edit_member(text: str, parent: _Object, key: str, value: Any | None, layout: _Layout) -> str:
    member = parent.find_member(key)
    if member is None:
        return _append_member(text, parent, key, value, layout)
    if value is None:
        return _remove_member(text, parent, member)
    return text[: member.value_start] + layout.dumps(value) + text[member.end :]


def _append_member(text: str, parent: _Object, key: str, value: Any, layout: _Layout) -> str:
    """Add a last member to `parent`, after any trailing comments. The separating comma goes before those comments."""
    end = parent.members[-1].end if parent.members else parent.open_brace_offset + 1
    has_trailing_comma = "," in _blank_comments(text)[end : parent.close_brace_offset]
    comma = "," if parent.members and not has_trailing_comma else ""
    comments = text[end : parent.close_brace_offset].rstrip()
    whitespace = text[end + len(comments) : parent.close_brace_offset]
    if "\n" not in whitespace:
        whitespace = layout.before_closing_brace
    member = f"{layout.before_member}{layout.dumps(key)}: {layout.dumps(value)}"
    return text[:end] + comma + comments + member + whitespace + text[parent.close_brace_offset :]


def _remove_member(text: str, parent: _Object, member: _Member) -> str:
    """Remove `member`, the line break before it, and the following comma (or else the preceding one)."""
    before = _FINAL_LINE_BREAK_AND_INDENT.sub("", text[: member.start])
    after = text[member.end :]
    uncommented = _blank_comments(text)
    if comma_after := _COMMA.match(uncommented[member.end :]):
        after = _remove_character(after, comma_after.end() - 1)
    elif len(parent.members) > 1:
        before = _remove_character(before, uncommented.rindex(",", 0, member.start))
    if _has_trailing_line_comment(before) and not after.startswith(("\n", "\r")):
        before += "\n"
    return before + after


def _remove_character(text: str, index: int) -> str:
    return text[:index] + text[index + 1 :]


def _has_trailing_line_comment(text: str) -> bool:
    """Return whether `text` ends inside a `//` comment, in which case an appended character is blanked too."""
    return _blank_comments(text + "x").endswith(" ")
