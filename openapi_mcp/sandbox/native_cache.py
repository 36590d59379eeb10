"""Compiles the guest to native code, once for each user and version, and caches the result.

`python -m openapi_mcp.sandbox.native_cache [DIRECTORY...]` fills the cache.
"""

import os
import stat
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wasmtime import Engine
    from wasmtime.component import Component

GUEST_PATH = Path(__file__).with_name("build") / "guest.wasm"
WASM_STACK_BYTES = 1_900_000  # wasmtime allows less than 2 MiB
_UNUSED_TTL_SECONDS = 30 * 24 * 3600
_CHECKSUM_CHUNK_BYTES = 1 << 20
_COMPILER_NICENESS = 5


@cache
def get_guest_digest() -> str:
    return GUEST_PATH.with_suffix(".sha256").read_text()


def list_cache_directories() -> list[Path]:
    """Return the user's cache directory, and a temporary one for a user who has no writable home."""
    import tempfile

    import platformdirs

    directories = [platformdirs.user_cache_path("openapi-mcp") / "sandbox"]
    with suppress(OSError):
        user_id = "" if sys.platform == "win32" else os.getuid()
        directories.append(Path(tempfile.gettempdir(), f"openapi-mcp-sandbox-{user_id}"))
    return directories


def build_module_command(module: str, directories: list[Path]) -> tuple[list[str], dict[str, str]]:
    """Return the arguments and environment that run `module` of this package. No credential is in the environment."""
    environ = {name: os.environ[name] for name in ("SYSTEMROOT", "LD_LIBRARY_PATH") if name in os.environ}
    environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parents[2]), *filter(None, sys.path)])
    return [sys.executable, "-P", "-m", f"openapi_mcp.sandbox.{module}", *map(str, directories)], environ


def create_engine() -> Engine:
    import wasmtime

    config = wasmtime.Config()
    config.max_wasm_stack = WASM_STACK_BYTES
    return wasmtime.Engine(config)


def iter_cached_files(directories: list[Path]) -> Iterator[Path]:
    """Yield this guest's files, which are named DIGEST-CHECKSUM.cwasm, from the directories that are private."""
    for directory in filter(_is_private, directories):
        yield from directory.glob(f"{get_guest_digest()}-*.cwasm")


def has_cached_file() -> bool:
    """Return whether this user's cache has a file for the guest. The file is not verified."""
    return any(iter_cached_files(list_cache_directories()))


def load_cached_component(engine: Engine, directories: list[Path]) -> Component | None:
    """Return the cached component, or None if no file is intact and compatible with this wasmtime and CPU."""
    from wasmtime import WasmtimeError
    from wasmtime.component import Component

    for path in iter_cached_files(directories):
        with suppress(OSError, WasmtimeError):
            # wasmtime runs the file's code unverified.
            if path.stem.rpartition("-")[2] == _compute_checksum(path):
                component = Component.deserialize_file(engine, str(path))
                with suppress(OSError):
                    path.touch()  # `_delete_unused_files` goes by the modification time
                return component
    return None


def compile_into_cache(directories: list[Path]) -> None:
    """Compile the guest into the first usable directory, unless it is cached. Concurrent processes compile once."""
    from filelock import FileLock
    from wasmtime.component import Component

    engine = create_engine()
    for directory in directories:
        with suppress(OSError):
            directory.mkdir(0o700, parents=True, exist_ok=True)
            if not _is_private(directory):
                continue
            with FileLock(directory / "compile.lock"):
                if load_cached_component(engine, directories) is None:
                    _delete_unused_files(directory)
                    _write_component(directory, Component.from_file(engine, GUEST_PATH).serialize())
            return


def _write_component(directory: Path, code: bytearray) -> None:
    partial_path = directory / "partial"  # the lock guards it
    try:
        partial_path.write_bytes(code)
        partial_path.replace(directory / f"{get_guest_digest()}-{zlib.crc32(code):08x}.cwasm")
    finally:
        partial_path.unlink(missing_ok=True)


def _compute_checksum(path: Path) -> str:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHECKSUM_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return f"{checksum:08x}"


def _is_private(directory: Path) -> bool:
    """Return whether only this user or root can write to `directory`. Whoever can, can run code as this user."""
    try:
        status = directory.lstat()  # a symbolic link could be retargeted after this check
    except OSError:
        return False
    return sys.platform == "win32" or (
        stat.S_ISDIR(status.st_mode) and status.st_uid in (0, os.getuid()) and not status.st_mode & 0o022
    )


def _delete_unused_files(directory: Path) -> None:
    for path in directory.glob("*.cwasm"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _UNUSED_TTL_SECONDS:
                path.unlink()


if __name__ == "__main__":
    if sys.platform != "win32":
        os.nice(_COMPILER_NICENESS)
    compile_into_cache(list(map(Path, sys.argv[1:])) or list_cache_directories())
