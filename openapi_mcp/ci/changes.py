"""Defines a change between two catalogs, and formats the names and text differences in its message."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from enum import StrEnum

from msgspec import Struct, field

from openapi_mcp.model.text import truncate_text

_MAX_LISTED_NAMES = 8
_CONTEXT_WORDS = 3
_MAX_WORD_DIFF_CHARS = 1000


class ChangeImpact(StrEnum):
    BREAKING = "breaking"
    RISKY = "risky"
    COMPATIBLE = "compatible"

    @property
    def order(self) -> int:
        """The sort key, lowest for the most severe impact."""
        return list(ChangeImpact).index(self)


BREAKING = ChangeImpact.BREAKING
RISKY = ChangeImpact.RISKY
COMPATIBLE = ChangeImpact.COMPATIBLE


class Change(Struct, frozen=True):
    impact: ChangeImpact = field(name="verdict")
    code: str
    message: str
    tool: str = ""

    def __str__(self) -> str:
        return f"{self.tool}: {self.message}" if self.tool else self.message


def format_names(names: list[str]) -> str:
    shown = ", ".join(names[:_MAX_LISTED_NAMES])
    return f"{shown} and {len(names) - _MAX_LISTED_NAMES:,} more" if len(names) > _MAX_LISTED_NAMES else shown


def diff_text(subject: str, old: str, new: str) -> Iterator[Change]:
    if old != new:
        word_diff = truncate_text(_format_word_diff(old, new), _MAX_WORD_DIFF_CHARS)
        yield Change(COMPATIBLE, "description-changed", f"{subject} changes: {word_diff}")


def _format_word_diff(old: str, new: str) -> str:
    """Return the changed words as [-removed-][+added+], with `_CONTEXT_WORDS` words of context."""
    old_words, new_words = old.split(), new.split()
    matcher = SequenceMatcher(None, old_words, new_words, autojunk=False)
    hunks = []
    for opcodes in matcher.get_grouped_opcodes(_CONTEXT_WORDS):
        parts = []
        for tag, old_start, old_end, new_start, new_end in opcodes:
            before = " ".join(old_words[old_start:old_end])
            after = " ".join(new_words[new_start:new_end])
            parts.append(before if tag == "equal" else f"[-{before}-][+{after}+]")
        hunks.append(" ".join(parts))
    return " … ".join(hunks).replace("[--]", "").replace("[++]", "")
