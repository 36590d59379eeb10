"""Adds settings to the text of a config file, and changes none of its existing bytes."""

import json
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import yaml

from openapi_mcp.documents.parse import parse_document
from openapi_mcp.model.errors import ConfigError, SpecError


def append_settings(text: str, path: Sequence[str], settings_text: str) -> str:
    """Return `text` with the YAML mapping `settings_text` appended to the mapping at `path`. Raises ConfigError."""
    with suppress(yaml.YAMLError, SpecError, LookupError, TypeError):
        # PyYAML rejects the tabs that can indent JSON. A space in place of each keeps every index.
        mapping: Any = next(yaml.compose_all(text.replace("\t", " "), yaml.SafeLoader))
        expected = section = _parse_settings(text)
        for key in path:
            mapping = {name.value: value for name, value in mapping.value}[key]
            section = section[key]
        section |= _parse_settings(settings_text)
        append = _append_in_flow_style if mapping.flow_style else _append_in_block_style
        edited = append(text, mapping, settings_text)
        if _parse_settings(edited) == expected:
            return edited
        if _parse_settings(f"{text}\n") != _parse_settings(text) and not text.endswith("\n"):
            raise ConfigError(
                "The config ends in a `|` or `>` block with no final newline, so appending to it would change that "
                "value. Add a newline at the end of the file, then run the command again."
            )
    raise ConfigError(
        f"Cannot extend `{'.'.join(path)}` without changing other settings, as happens with YAML anchors. "
        "Write the API to another file with --output, and copy its section."
    )


def _parse_settings(text: str) -> Any:
    """Parse `text` as the config loader does, and return a copy in which no aliased value is shared."""
    return json.loads(json.dumps(parse_document(text.removeprefix("\ufeff"), "config").value))


def _append_in_flow_style(text: str, mapping: yaml.MappingNode, settings_text: str) -> str:
    index = mapping.value[-1][1].end_mark.index
    members = json.dumps(_parse_settings(settings_text), ensure_ascii=False)[1:-1]
    return f"{text[:index]}, {members}{text[index:]}"


def _append_in_block_style(text: str, mapping: yaml.MappingNode, settings_text: str) -> str:
    indent = " " * mapping.value[0][0].start_mark.column
    newline = "\r\n" if "\r\n" in text else "\n"
    lines = text[: mapping.end_mark.index].splitlines(keepends=True)
    # The mapping ends at the next token. Blank lines and outdented comments before that token belong to it.
    while not lines[-1].strip() or (lines[-1].lstrip().startswith("#") and not lines[-1].startswith(indent)):
        lines.pop()
    head = "".join(lines)
    separator = "" if head.endswith("\n") else newline
    return head + separator + textwrap.indent(settings_text, indent).replace("\n", newline) + text[len(head) :]
