"""Parses YAML with version 1.2 scalars, directly from libyaml events.

PyYAML's loaders implement YAML 1.1, where `no` is false and `12:30` is 750, and take four times as long.
"""

import re
from typing import Any

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent, SequenceStartEvent

from openapi_mcp.documents.limits import MAX_ALIASED_NODES, MAX_DOCUMENT_DEPTH, TOO_DEEP_MESSAGE
from openapi_mcp.model.errors import SpecError
from openapi_mcp.model.json_values import IntLiteral, as_text, parse_float
from openapi_mcp.model.problem import Problem, Severity, SourceLocation

_SCALAR_CONSTANTS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL"), None),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
# A number with more digits than these patterns allow stays a string.
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]{1,400})"
    r"|(?P<hex_or_octal>0x[0-9a-fA-F]{1,99}|0o[0-7]{1,99})"
    r"|[-+]?(\.[0-9]+|[0-9]{1,300}(\.[0-9]*)?)([eE][-+]?[0-9]{1,3})?"
)
_TYPED_TAGS = frozenset(f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null"))


def _parse_scalar(text: str) -> Any:
    if text in _SCALAR_CONSTANTS:
        return _SCALAR_CONSTANTS[text]
    match = _NUMBER.fullmatch(text)
    if not match:
        return text
    if match["decimal"]:
        number = int(text)
    elif match["hex_or_octal"]:
        number = int(text, base=0)
    else:
        return parse_float(text)
    if str(number) == text:
        return number
    literal = IntLiteral(number)  # preserves the source text, such as 007 or 0x1F
    literal.text = text
    return literal


class YamlReader:
    """Reads one YAML document. Keys are always strings, and duplicate keys are reported in `problems`."""

    def __init__(self, text: str, file: str) -> None:
        self.problems: list[Problem] = []
        self._file = file
        self._next_event: Any = yaml.CSafeLoader(text).get_event
        self._anchors: dict[str, tuple[Any, int]] = {}  # (value, node count), by anchor name
        self._node_count = 0
        self._aliased_node_count = 0

    def read_document(self) -> Any:
        """Return the document's value. Empty documents, such as the one after a trailing `---`, are ignored."""
        document = None
        while event := self._next_event():
            if type(event) not in (ScalarEvent, MappingStartEvent, SequenceStartEvent):
                continue
            value = self._read_value(event, depth=1)
            if value is None:
                continue
            if document is not None:
                raise self._make_error("syntax", event, "The file contains a second YAML document.", "Keep only one.")
            document = value
        return document

    def _read_value(self, event: Any, depth: int) -> Any:
        event_type = type(event)
        initial_node_count = self._node_count
        self._node_count += 1
        value: Any
        if event_type is ScalarEvent:
            # `implicit[0]` is true for a scalar with no quotes and no tag.
            value = _parse_scalar(event.value) if event.implicit[0] or event.tag in _TYPED_TAGS else event.value
        elif event_type is AliasEvent:
            return self._resolve_alias(event)
        elif depth > MAX_DOCUMENT_DEPTH:
            raise self._make_error("limit", event, TOO_DEEP_MESSAGE)
        elif event_type is MappingStartEvent:
            value = self._read_mapping(depth + 1)
        else:
            value = []
            while type(item := self._next_event()) is not SequenceEndEvent:
                value.append(self._read_value(item, depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = (value, self._node_count - initial_node_count)
        return value

    def _read_mapping(self, depth: int) -> dict[str, Any]:
        members: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        while type(event := self._next_event()) is not MappingEndEvent:
            is_simple_key = type(event) is ScalarEvent and not event.anchor
            key = event.value if is_simple_key else as_text(self._read_value(event, depth))
            value = self._read_value(self._next_event(), depth)
            if key == "<<" and is_simple_key and event.implicit[0]:
                inherited = self._apply_merge_key(inherited, value, event)
                continue
            if key in members:
                self._report_duplicate_key(key, event)
            members[key] = value
        if inherited:
            return inherited | members
        return members

    def _apply_merge_key(self, inherited: dict[str, Any], value: Any, event: Any) -> dict[str, Any]:
        """Merge the mappings in the `<<` key's `value` into `inherited`. For a duplicate key, the earlier one wins."""
        mappings = value if isinstance(value, list) else [value]
        for mapping in mappings:
            if not isinstance(mapping, dict):
                raise self._make_error("syntax", event, "The merge key << takes a mapping or a list of mappings.")
            inherited = mapping | inherited
        return inherited

    def _resolve_alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            message = f"The alias *{event.anchor} refers to an undefined or enclosing anchor."
            raise self._make_error(
                "syntax", event, message, "Quote a value that starts with *; use $ref for recursion."
            )
        value, node_count = self._anchors[event.anchor]
        self._node_count += node_count
        self._aliased_node_count += node_count
        if self._aliased_node_count > MAX_ALIASED_NODES:
            message = f"YAML aliases expand to more than {MAX_ALIASED_NODES:,} values."
            raise self._make_error("limit", event, message, "Use $ref for shared parts.")
        return value

    def _report_duplicate_key(self, key: str, event: Any) -> None:
        message = f"The key {key!r} occurs twice, and the second value overrides the first."
        source = self._get_source(event)
        self.problems.append(Problem("duplicate-key", Severity.WARNING, source, message, "Keep one.", values=(key,)))

    def _get_source(self, event: Any) -> SourceLocation:
        return SourceLocation(self._file, line=event.start_mark.line + 1)

    def _make_error(self, code: str, event: Any, message: str, fix: str = "") -> SpecError:
        return SpecError(code, self._get_source(event), message, fix)
