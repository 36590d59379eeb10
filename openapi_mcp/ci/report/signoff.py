"""Identifies what a reviewer signs: the report's date and the catalog's digest."""

import os
from datetime import UTC, date, datetime
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.ci.lock import build_lock, render_lock
from openapi_mcp.model.errors import ConfigError


class SignOff(NamedTuple):
    report_date: date
    digest: str  # the SHA-256 of the file that `lock` writes for the catalog
    lock_name: str
    lock_digest: str  # the SHA-256 of the existing lock file; empty if there is none


def build_sign_off(catalog: Catalog) -> SignOff:
    lock_path = Path(catalog.config.lock)
    return SignOff(
        report_date=_get_report_date(),
        digest=sha256(render_lock(build_lock(catalog))).hexdigest(),
        lock_name=lock_path.name,
        lock_digest=sha256(lock_path.read_bytes()).hexdigest() if lock_path.is_file() else "",
    )


def _get_report_date() -> date:
    """Return the UTC date of SOURCE_DATE_EPOCH, or the current one if that variable is not set."""
    epoch = os.environ.get("SOURCE_DATE_EPOCH")
    try:
        return (datetime.fromtimestamp(int(epoch), UTC) if epoch else datetime.now(UTC)).date()
    except ValueError, OverflowError, OSError:
        raise ConfigError(f"SOURCE_DATE_EPOCH must be a Unix time in whole seconds, but is {epoch!r}.") from None
