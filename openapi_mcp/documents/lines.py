"""Maps JSON pointers to line numbers in JSON or YAML text."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from openapi_mcp.model.json_values import escape_pointer_token

# Valid in JSON, but rejected by libyaml.
_INVALID_YAML_CHARS = re.compile(r"\\u[dD][89a-fA-F]|[\x7f-\x9f\u2028\u2029\ufffe\uffff]")


def find_lines(text: str, pointers: Iterable[str]) -> dict[str, int]:
    """Return the line of each pointer, in one pass. A missing pointer gets the line of its nearest ancestor."""
    ancestors_by_pointer = {pointer: _list_ancestors(pointer) for pointer in pointers}
    all_pointers = {ancestor for ancestors in ancestors_by_pointer.values() for ancestor in ancestors}
    lines = _LineScanner(text, all_pointers).scan()
    return {pointer: _find_first_line(ancestors, lines) for pointer, ancestors in ancestors_by_pointer.items()}


def _list_ancestors(pointer: str) -> list[str]:
    """Return `pointer` and its ancestors, nearest first, excluding the root."""
    tokens = pointer.split("/")
    return ["/".join(tokens[:end]) for end in range(len(tokens), 1, -1)]


def _find_first_line(pointers: list[str], lines: dict[str, int]) -> int:
    for pointer in pointers:
        if pointer in lines:
            return lines[pointer]
    return 1


class _LineScanner:
    """Reads libyaml events, descends only into the nodes in `pointers`, and stops when all are found."""

    def __init__(self, text: str, pointers: set[str]) -> None:
        import yaml

        self._pointers = pointers
        self._lines: dict[str, int] = {}
        self._next_event: Any = yaml.CSafeLoader(_INVALID_YAML_CHARS.sub("_", text)).get_event
        self._syntax_error = yaml.YAMLError
        self._mapping_start = yaml.MappingStartEvent
        self._start_events = (yaml.MappingStartEvent, yaml.SequenceStartEvent)
        self._end_events = (yaml.MappingEndEvent, yaml.SequenceEndEvent)

    def scan(self) -> dict[str, int]:
        """Return the line of each pointer that occurs before the first syntax error."""
        with suppress(self._syntax_error):
            while event := self._next_event():
                if type(event) in self._start_events:
                    self._visit_node(event, "")
                    break
        return self._lines

    def _visit_node(self, start_event: Any, pointer: str) -> None:
        if type(start_event) not in self._start_events:
            return
        index = 0
        while len(self._lines) < len(self._pointers):
            event = self._next_event()
            if type(event) in self._end_events:
                return
            line = event.start_mark.line + 1
            if type(start_event) is self._mapping_start:
                key = getattr(event, "value", "")  # only scalar events have `value`
                child = f"{pointer}/{escape_pointer_token(key)}"
                self._skip_node(event)
                event = self._next_event()
            else:
                child = f"{pointer}/{index}"
                index += 1
            if child in self._pointers:
                self._lines[child] = line
                self._visit_node(event, child)
            else:
                self._skip_node(event)

    def _skip_node(self, start_event: Any) -> None:
        """Consume events up to the end of the node that begins with `start_event`."""
        if type(start_event) not in self._start_events:
            return
        depth = 1
        while depth:
            event_type = type(self._next_event())
            if event_type in self._start_events:
                depth += 1
            elif event_type in self._end_events:
                depth -= 1
