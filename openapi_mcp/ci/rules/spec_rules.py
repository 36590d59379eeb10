"""The rules about a spec's validity and text."""

import re
from collections.abc import Iterator

from openapi_mcp.ci.rules.context import CheckContext, Finding
from openapi_mcp.ci.spec_validation import iter_violations
from openapi_mcp.loader.document_set import DocumentSet
from openapi_mcp.loader.node import Node
from openapi_mcp.model.text import HIDDEN_CHARS

# Matches a non-ASCII character, a backslash or a numeric HTML entity in a file's raw text.
_MAY_HIDE_CHARACTERS = re.compile(r"[^\x00-\x5b\x5d-\x7e]|\\[uUx]|&#")
_MAX_SHOWN_CODE_POINTS = 5


def check_spec_validity(context: CheckContext) -> Iterator[Finding]:
    for api in context.catalog.apis.values():
        for violation in iter_violations(api.spec):
            code = "validator-stopped" if violation.is_validator_crash else ""
            yield Finding(violation.source, violation.message, code, violation.reason, violation.values)


def check_hidden_characters(context: CheckContext) -> Iterator[Finding]:
    for api in context.catalog.apis.values():
        for node in _iter_nodes_to_scan(api.spec.document_set):
            for key in ("summary", "description", "title"):
                text = node.get(key)
                if isinstance(text, str) and (hidden := HIDDEN_CHARS.findall(text)):
                    shown = sorted(set(hidden))[:_MAX_SHOWN_CODE_POINTS]
                    code_points = ", ".join(f"U+{ord(character):04X}" for character in shown)
                    count_suffix = f" ({len(hidden):,} in all)" if len(hidden) > len(shown) else ""
                    message = f"The {key} has hidden characters: {code_points}{count_suffix}."
                    values = (code_points, f"{len(hidden):,}") if count_suffix else (code_points,)
                    yield Finding(node.get_child(key).source, message, values=values)


def _iter_nodes_to_scan(document_set: DocumentSet) -> Iterator[Node]:
    """Yield every object and list in the documents that may contain hidden characters.

    A document is skipped if there are no overlays and its text does not match `_MAY_HIDE_CHARACTERS`.
    """
    pending = [
        Node(document.value, document)
        for document in document_set.documents.values()
        if document_set.overlays or _MAY_HIDE_CHARACTERS.search(document.text)
    ]
    while pending:
        node = pending.pop()
        yield node
        children = node.list_items() or [member for _, member in node.iter_members()]
        pending += [child for child in children if isinstance(child.value, (dict, list))]
