"""An error or warning about a spec or config, with its code and source location."""

from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

# The sort order within one severity: security risks, then changes to the tools, then quality problems.
_CODES_BY_PRIORITY = (
    "literal-secret",
    "unconfirmed-destruction",
    "hidden-characters",
    "asks-for-secret",
    "lock-drift",
    "any other",
    "spec-invalid",
    "tool-undescribed",
    "tools-alike",
)


class Severity(StrEnum):
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


class SourceLocation(Struct, frozen=True):
    """A location in a file. Finding `line` requires a second parse, so it is set only for displayed problems."""

    file: str
    pointer: str = ""
    line: int = 0

    def __str__(self) -> str:
        # Everything in a minified file is on line 1, so only the pointer locates a nested value there.
        if self.line > 1 or (self.line and self.pointer.count("/") < 2):
            return f"{self.file}:{self.line}"
        return f"{self.file}#{self.pointer}" if self.pointer else self.file


class Problem(Struct, frozen=True):
    code: str
    severity: Severity
    source: SourceLocation
    message: str
    fix: str = ""
    route: str = ""  # the affected operation, if any
    tool: str = ""
    # Baselines store the next two, so they must not change when `message` is reworded.
    reason: str = ""  # a code that separates the kinds of finding which share `code` and a location
    # What the finding is about, such as a parameter's name. Each value also occurs in the message that a format 1
    # baseline has for the finding, which is how such a file is matched.
    values: tuple[str, ...] = ()

    @property
    def sort_key(self) -> tuple[int, int, str]:
        """A key that sorts the most severe problem first."""
        priority = _CODES_BY_PRIORITY.index(self.code if self.code in _CODES_BY_PRIORITY else "any other")
        return -self.severity.rank, priority, self.code

    @property
    def needs_attention(self) -> bool:
        """Whether the problem affects the served tools. If so, `serve` and `tools` print it, as well as `check`."""
        return self.severity is Severity.ERROR or self.code in ("overlay-no-match", "duplicate-key")

    def as_warning(self) -> Problem:
        return replace(self, severity=Severity.WARNING)

    def with_skipped_route(self, route: str) -> Problem:
        return replace(self, message=f"{route} is skipped. {self.message}", route=route)

    def __str__(self) -> str:
        return f"{self.source}: {self.message} {self.fix}".rstrip()
