"""Writes files atomically, so that a reader never sees partial content."""

import glob
import os
import stat
from pathlib import Path
from uuid import uuid4

from openapi_mcp.model.errors import ConfigError

_DEFAULT_MODE = 0o666  # as for open(), before the umask


def write_atomically(path: Path, data: bytes, *, mode: int | None = None) -> None:
    """Replace the content of `path`. Preserves a symlink and, unless `mode` is set, the file's permissions."""
    target = path.resolve()
    temp_file = target.with_name(f".{target.name}.{uuid4().hex}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if mode is None and target.exists():
            mode = stat.S_IMODE(target.stat().st_mode)
        try:
            _write_new_file(temp_file, data, mode)
            temp_file.replace(target)
        finally:
            temp_file.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None


def remove_with_temp_files(path: Path) -> None:
    """Remove `path` and any temporary copy left by a process that was killed during `write_atomically`."""
    for file in (path, *path.parent.glob(f".{glob.escape(path.name)}.*")):
        file.unlink(missing_ok=True)


def _write_new_file(path: Path, data: bytes, mode: int | None) -> None:
    """Create `path` with `mode` already set, so that a secret is never readable by other users."""

    def open_with_mode(name: str, flags: int) -> int:
        return os.open(name, flags, mode or _DEFAULT_MODE)

    with open(path, "xb", opener=open_with_mode) as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())
    if mode is not None:
        path.chmod(mode)  # the umask may have cleared some of its bits
