"""The rules that compare a catalog with its lock file."""

from collections.abc import Iterator
from pathlib import Path

from openapi_mcp.ci.drift import detect_drift
from openapi_mcp.ci.lock import read_lock
from openapi_mcp.ci.policy import build_policy, list_configured_settings
from openapi_mcp.ci.rules.context import CheckContext, Finding
from openapi_mcp.documents.parse import format_path
from openapi_mcp.model.problem import SourceLocation


def check_lock_drift(context: CheckContext) -> Iterator[Finding]:
    catalog = context.catalog
    path = Path(catalog.config.lock)
    if not path.exists():
        return
    for change in detect_drift(catalog):
        tool = catalog.get_tool(change.tool) if change.tool in catalog.entries else None
        message = f"{change.impact.capitalize()}: {change.message if tool else change}"
        yield Finding(tool or SourceLocation(format_path(path), line=1), message)


def check_policy_is_compared(context: CheckContext) -> Iterator[Finding]:
    catalog = context.catalog
    path = Path(catalog.config.lock)
    if not path.exists():
        return
    lock = read_lock(path)
    if lock.version == 1:  # format 1 has no policy, even if it was written from a config
        return
    if catalog.raw_config and not lock.policy:
        settings = list_configured_settings(build_policy(catalog))
        message = "The lock file was written without a config, so it does not cover the config's"
    elif lock.policy and not catalog.raw_config:
        settings = list_configured_settings(lock.policy)
        message = "`check` was run without a config, so it does not compare the lock file's"
    else:
        return
    if settings:
        source = SourceLocation(format_path(path), line=1)
        yield Finding(source, f"{message} {', '.join(settings)}.", values=tuple(settings))
