"""Serves a script's file requests from the files directory. A script can change only the files that it created."""

import errno
import os
import posixpath
from pathlib import Path
from typing import Any

import msgspec

from openapi_mcp.executor.files import MAX_UPLOAD_BYTES, FilesDirectory
from openapi_mcp.model.errors import BridgeError
from openapi_mcp.sandbox.protocol import FileRequest

_MAX_FILES = 1000
_MAX_READ_BYTES = 1_000_000


class ScriptFiles:
    """`written_files` has the size of each file that the run created. With `dry_run`, only that record changes."""

    def __init__(self, directory: FilesDirectory | None, written_files: dict[str, int], *, dry_run: bool) -> None:
        self._directory = directory
        self._written_files = written_files
        self._dry_run = dry_run

    def handle_request(self, request: FileRequest) -> bytes:
        """Return the JSON response to `request`. An error never has a path of this machine."""
        try:
            return msgspec.json.encode({"value": self._run_action(request)})
        except BridgeError as error:
            return msgspec.json.encode({"error": "EACCES", "message": str(error)})
        except OSError as error:
            return msgspec.json.encode({"error": errno.errorcode.get(error.errno or 0, ""), "message": error.strerror})

    def _run_action(self, request: FileRequest) -> Any:
        if self._directory is None:
            raise OSError(errno.EACCES, "The bridge has no files directory. Its operator can set one with --files")
        name = posixpath.normpath(request.name.lstrip("/"))
        path = self._directory.resolve_path("" if name == "." else name)
        match request.action:
            case "open":
                return self._open_file(name, path, request.mode)
            case "read":
                return self._read_file(name, path, request.offset or 0, request.size)
            case "write":
                offset = self._written_files.get(name, 0) if request.offset is None else request.offset
                size = max(self._written_files.get(name, 0), offset + len(request.data))
                return self._write_file(name, path, size, offset, request.data)
            case "truncate":
                return self._write_file(name, path, request.size)
            case "stat" if self._dry_run and name in self._written_files:
                return False, self._written_files[name], 0
            case "stat" if self._dry_run and f"{name}/" in self._written_files:
                return True, 0, 0
            case "stat":
                status = path.stat()
                return path.is_dir(), status.st_size, status.st_mtime
            case "list":
                # A name that is not valid UTF-8 has no JSON form.
                children = [(os.fsencode(child.name), child.is_dir()) for child in sorted(path.iterdir())]
                return [(child_name.decode(errors="replace"), is_directory) for child_name, is_directory in children]
            case "mkdir":
                return self._create_directory(name, path)

    def _create_directory(self, name: str, path: Path) -> None:
        if path.exists():
            raise OSError(errno.EEXIST, "File exists")
        self._check_quota(f"{name}/", 0)
        if not self._dry_run:
            path.mkdir(parents=True)
        self._written_files[f"{name}/"] = 0

    def _check_quota(self, name: str, size: int) -> None:
        sizes = self._written_files | {name: size}
        if sum(sizes.values()) > MAX_UPLOAD_BYTES or len(sizes) > _MAX_FILES:
            raise OSError(errno.ENOSPC, f"A script may write {_MAX_FILES:,} files of {MAX_UPLOAD_BYTES:,} bytes in all")

    def _open_file(self, name: str, path: Path, mode: str) -> int:
        """Create, truncate or check the file as `mode` requires, and return its size."""
        if "r" in mode:
            size = self._get_readable_size(name, path)
            return self._write_file(name, path, size) if "+" in mode else size
        if "x" in mode and name in self._written_files:
            raise OSError(errno.EEXIST, "File exists")
        return self._write_file(name, path, self._written_files.get(name, 0) if "a" in mode else 0)

    def _get_readable_size(self, name: str, path: Path) -> int:
        if self._dry_run and name in self._written_files:
            raise OSError(errno.ENOENT, "A dry run does not save files, so this one cannot be read")
        size = path.stat().st_size
        if not path.is_file():  # reading a FIFO would block
            raise OSError(errno.EISDIR, "It is not a regular file")
        return size

    def _read_file(self, name: str, path: Path, offset: int, size: int) -> bytes:
        self._get_readable_size(name, path)
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(min(size, _MAX_READ_BYTES))

    def _write_file(self, name: str, path: Path, size: int, offset: int = 0, data: bytes = b"") -> int:
        """Write `data` at `offset`, set the file's length to `size` and return it."""
        self._check_quota(name, size)
        is_new = name not in self._written_files
        if is_new and path.exists():
            raise OSError(errno.EEXIST, "A script cannot change a file that it did not create. Choose another name")
        if not self._dry_run:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb" if is_new else "r+b") as file:
                file.seek(offset)
                file.write(data)
                file.truncate(size)
        self._written_files[name] = size
        return size
