"""Defines the labels that the report puts on a tool, and the filter that selects each of them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.ci.tool_overrides import is_destructive_by_default
from openapi_mcp.mapper.destructive_verbs import get_last_literal_segment
from openapi_mcp.mapper.names import split_words
from openapi_mcp.model.operation import READ_METHODS
from openapi_mcp.model.tool import Tool

_ACCESS_NOUN = re.compile(
    r"(key|apikey|token|credential|password|secret|oauth2?|member(ship)?|collaborator|invit(e|ation)|role|permission"
    r"|grant|acl|share|(web)?hook|mirror|transfer)s?"
)


class Label(NamedTuple):
    text: str
    filter_name: str  # the URL parameter whose value is the label's key
    css_class: str
    definition: str


# Users' links to a report contain these keys.
LABELS = {
    "read": Label("read", "access", "read", "Returns data, and is not expected to change any."),
    "write": Label("write", "access", "write", "Can create, change or delete data, or start an action."),
    "destructive": Label(
        "destructive",
        "access",
        "error",
        "May be impossible to undo: for example, it deletes or revokes something, or moves money. This is "
        "inferred from the tool's HTTP method, name and description, or set in the spec or the config. An ordinary "
        "edit does not get this label, although it overwrites data.",
    ),
    "required": Label(
        "needs confirmation", "confirmation", "info", "The bridge sends the request only after the user approves it."
    ),
    "none": Label(
        "no confirmation",
        "confirmation",
        "warning",
        "The bridge sends the write without asking the user, unless an argument requests a deletion, as "
        "`action: delete` does. The host may still ask, depending on its settings.",
    ),
    "exempt": Label(
        "exempt from confirmation",
        "confirmation",
        "error",
        "An override in the spec or the config lets the tool delete data without confirmation. An exemption in the "
        "config applies to any arguments, even query text that deletes data.",
    ),
    "grants-access": Label(
        "may grant access",
        "label",
        "warning",
        "A write whose name or path suggests that it grants access or sends data elsewhere, such as by adding a key, "
        "a member or a webhook. Tools with other names can do so too.",
    ),
    "marked-as-read": Label(
        "marked as read-only",
        "label",
        "warning",
        "The HTTP method normally changes data, but the spec or the config states that this tool does not. It runs "
        "without confirmation, even for callers who may only read.",
    ),
    "inferred-read": Label(
        "inferred read",
        "label",
        "warning",
        "The HTTP method normally changes data, but the tool's name and response indicate a read, such as a search. "
        "If it does change data, the config must set `read: false`.",
    ),
    "relaxed": Label(
        "relaxed validation",
        "label",
        "warning",
        "The bridge rejects only unknown arguments and invalid path values. Other values that the spec forbids are "
        "sent to the API.",
    ),
    "scripts-only": Label(
        "for saved scripts only", "label", "info", "An agent cannot call this tool, but a saved script can."
    ),
}


def get_label_keys(catalog: Catalog, tool: Tool) -> list[str]:
    """Return the keys in `LABELS` that apply to `tool`."""
    entry = catalog.get_entry(tool.name)
    # An override must not hide from the reviewer that the operation deletes data.
    is_destructive = is_destructive_by_default(entry)
    is_write = is_destructive or not tool.read
    api_config = catalog.get_api_for_tool(tool.name).config
    # A read-only API rejects a call whose arguments write, so an exemption has no effect there.
    is_overridden = (tool.skips_confirmation and not api_config.read_only) or (is_destructive and not tool.destructive)
    conditions = {
        "read": not is_write,
        "write": is_write,
        "destructive": is_destructive,
        "required": tool.confirm,
        "none": is_write and not tool.confirm,
        "exempt": is_overridden and not tool.confirm,
        "grants-access": is_write and not is_destructive and _has_access_noun(tool),
        "marked-as-read": tool.read and not entry.is_inferred_read and tool.request_template.method not in READ_METHODS,
        "inferred-read": entry.is_inferred_read,
        "relaxed": api_config.validation == "relaxed",
        "scripts-only": tool.name in catalog.hidden_entries,
    }
    return [key for key in LABELS if conditions[key]]


def merge_label_keys(key_lists: Iterable[list[str]]) -> list[str]:
    """Return the label keys of a saved script, given those of each operation that it can call."""
    keys = {key for key_list in key_lists for key in key_list} - {"read", "scripts-only"}
    return [key for key in LABELS if key in keys or (key == "read" and "write" not in keys)]


def _has_access_noun(tool: Tool) -> bool:
    words = split_words(f"{tool.name} {get_last_literal_segment(tool.request_template.path)}")
    return any(map(_ACCESS_NOUN.fullmatch, words))
