"""Detects drift: differences between a catalog and its lock file."""

from collections import Counter
from pathlib import Path

from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.ci.changes import Change, ChangeImpact
from openapi_mcp.ci.diff import diff_locks
from openapi_mcp.ci.lock import FORMAT_VERSION, Lock, build_lock, read_lock, redact_lock
from openapi_mcp.ci.lock_normalization import normalize_lock, strip_former_names, strip_responses, strip_write_guards
from openapi_mcp.documents.parse import format_path
from openapi_mcp.model.errors import ConfigError
from openapi_mcp.model.json_values import to_canonical_bytes
from openapi_mcp.model.problem import Problem, Severity, SourceLocation
from openapi_mcp.model.text import format_count

DRIFT_CODE = "lock-drift"
DRIFT_FIX = "Review the change with `openapi-mcp diff`, then run `openapi-mcp lock`."
_UPGRADE_NOTE = (
    "An earlier release wrote this lock file, and an upgrade can change tool names, reads and credentials "
    "for the same spec. Also update any host's list of allowed or denied tools for each renamed tool."
)
_MAX_SHOWN_CHANGES = 10


def detect_drift(catalog: Catalog) -> list[Change]:
    return diff_against_lock(read_catalog_lock(catalog), build_lock(catalog))


def read_catalog_lock(catalog: Catalog) -> Lock:
    """Return the lock file of `catalog`, redacted as `build_lock` does. An earlier release did not redact it."""
    return redact_lock(read_lock(Path(catalog.config.lock)), catalog)


def diff_against_lock(locked: Lock, current: Lock) -> list[Change]:
    """Return the changes from `locked` to `current` that count as drift."""
    if locked.version < 3:  # an upgrade causes no drift
        current = strip_write_guards(current)
    if _is_equivalent(locked, current):
        return []
    if changes := diff_locks(locked, current):
        return changes
    if _is_equivalent(strip_responses(locked), strip_responses(current)):  # a new response field is not drift
        return []
    message = "The lock file differs in a detail that `diff` does not classify, such as an example."
    return [Change(ChangeImpact.COMPATIBLE, "lock-changed", message)]


def _is_equivalent(lock: Lock, other: Lock) -> bool:
    lock, other = strip_former_names(lock), strip_former_names(other)
    return to_canonical_bytes(normalize_lock(lock, other)) == to_canonical_bytes(normalize_lock(other, lock))


def summarize_drift(lock_path: Path, changes: list[Change], severity: Severity, *, is_listed: bool) -> Problem:
    """Return one finding for all of `changes`. `is_listed` is whether the report lists them elsewhere."""
    counts = ", ".join(f"{count:,} {impact}" for impact, count in Counter(change.impact for change in changes).items())
    message = f"The tools differ from the lock file by {format_count(len(changes), 'change')} ({counts})."
    message += " See Changes." if is_listed else " A report without --diff lists the differences."
    fix = "After the changes are approved, run `openapi-mcp lock`."
    return Problem(DRIFT_CODE, severity, SourceLocation(format_path(lock_path)), message, fix)


def require_no_drift(catalog: Catalog) -> None:
    changes = detect_drift(catalog)
    if not changes:
        return
    lines = [f"The catalog differs from {format_path(Path(catalog.config.lock))}:"]
    lines += [f"  {change.impact}: {change}" for change in changes[:_MAX_SHOWN_CHANGES]]
    if len(changes) > _MAX_SHOWN_CHANGES:
        lines.append(f"  and {len(changes) - _MAX_SHOWN_CHANGES} more")
    if read_lock(Path(catalog.config.lock)).version < FORMAT_VERSION:
        lines.append(_UPGRADE_NOTE)
    lines.append(DRIFT_FIX)
    raise ConfigError("\n".join(lines))
