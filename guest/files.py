"""Implements `open`, `os` and `pathlib` on the bridge's files directory."""

import base64
import builtins
import errno
import gc
import io
import json
import os
import stat
import weakref
from collections.abc import Buffer, Iterator
from typing import IO, Any, Never, Self, cast

from guest.channel import channel

type _PathLike = str | bytes | os.PathLike[str]
_CHUNK_BYTES = 1_000_000
_open_files: weakref.WeakSet[IO[Any]] = weakref.WeakSet()


def _request_file_action(action: str, path: _PathLike, **fields: Any) -> Any:
    name = os.fsdecode(path)
    response = json.loads(channel.send_request({"op": "file", "action": action, "name": name, **fields}))
    if "error" in response:  # errno values differ between WASI and the host, so the response has the symbol
        raise OSError(getattr(errno, response["error"], errno.EIO), response["message"], name)
    return response["value"]


class _RemoteFile(io.RawIOBase):
    def __init__(self, path: _PathLike, mode: str) -> None:
        self.name, self.mode = os.fsdecode(path), mode
        self._size: int = _request_file_action("open", path, mode=mode)
        self._position = self._size if "a" in mode else 0

    def readable(self) -> bool:
        return "r" in self.mode or "+" in self.mode

    def writable(self) -> bool:
        return "r" not in self.mode or "+" in self.mode

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "Invalid argument")
        self._position = position
        return position

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(_CHUNK_BYTES), b""))

    def readinto(self, buffer: Buffer, /) -> int:
        view = memoryview(buffer)
        size = min(len(view), _CHUNK_BYTES)
        data = base64.b64decode(_request_file_action("read", self.name, offset=self._position, size=size))
        view[: len(data)] = data
        self._position += len(data)
        return len(data)

    def write(self, buffer: Buffer, /) -> int:
        data = memoryview(buffer)[:_CHUNK_BYTES]
        offset = None if "a" in self.mode else self._position
        self._size = _request_file_action("write", self.name, offset=offset, data=base64.b64encode(data).decode())
        self._position = self._size if offset is None else offset + len(data)
        return len(data)

    def truncate(self, size: int | None = None, /) -> int:
        self._size = self._position if size is None else size
        _request_file_action("truncate", self.name, size=self._size)
        return self._size


def _open_file(
    file: _PathLike,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
) -> IO[Any]:
    if len(set(mode) & set("rwxa")) != 1 or not set(mode) <= set("rwxabt+"):
        raise ValueError(f"invalid mode: {mode!r}")
    raw = _RemoteFile(file, mode)
    if buffering == 0 and "b" in mode:
        return cast(IO[bytes], raw)
    buffer_class: Any = io.BufferedRandom if "+" in mode else io.BufferedReader if "r" in mode else io.BufferedWriter
    stream = buffer_class(raw, _CHUNK_BYTES)
    if "b" not in mode:
        if not raw.writable() and encoding in (None, "locale", "utf-8"):
            encoding = json.detect_encoding(stream.peek(4)[:4])  # spreadsheets save a BOM, or UTF-16
        stream = io.TextIOWrapper(stream, encoding or "utf-8", errors, newline, line_buffering=buffering == 1)
    _open_files.add(stream)
    opened: IO[Any] = stream
    return opened


def close_open_files(namespace: dict[str, Any]) -> None:
    """Flush the files that the script left open, as the interpreter would at exit."""
    if any(not file.closed for file in _open_files):
        namespace.clear()  # a wrapper, such as a ZipFile, writes its last bytes when it is finalized
        gc.collect()
    for file in list(_open_files):
        file.close()


def _get_file_status(path: _PathLike, **_: Any) -> os.stat_result:
    is_directory, size, modified_at = _request_file_action("stat", path)
    mode = stat.S_IFDIR | 0o755 if is_directory else stat.S_IFREG | 0o644
    return os.stat_result((mode, 0, 0, 1, 0, 0, size, *[int(modified_at)] * 3, *[modified_at] * 3))


class _DirectoryEntry:
    def __init__(self, directory: str, name: str, is_directory: bool) -> None:
        self.name, self.path = name, os.path.join(directory, name)  # noqa: PTH118
        self._is_directory = is_directory

    def __fspath__(self) -> str:
        return self.path

    def is_dir(self, **_: Any) -> bool:
        return self._is_directory

    def is_file(self, **_: Any) -> bool:
        return not self._is_directory

    def is_symlink(self) -> bool:
        return False

    is_junction = is_symlink

    def stat(self, **_: Any) -> os.stat_result:
        return _get_file_status(self.path)


class _DirectoryScan:
    """Replaces `os.scandir`."""

    def __init__(self, path: _PathLike = ".") -> None:
        entries = _request_file_action("list", path)
        self._entries: Iterator[_DirectoryEntry] = (_DirectoryEntry(os.fsdecode(path), *entry) for entry in entries)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _DirectoryEntry:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def _reject_change(path: _PathLike, *_: Any, **__: Any) -> Never:
    raise PermissionError(errno.EPERM, "A script cannot delete or rename files", os.fsdecode(path))


def install() -> None:
    for module in (builtins, io):
        vars(module).update(open=_open_file)
    vars(os).update(
        dict.fromkeys(("remove", "unlink", "rmdir", "rename", "replace"), _reject_change),
        stat=_get_file_status,
        lstat=_get_file_status,
        scandir=_DirectoryScan,
        listdir=lambda path=".": [entry.name for entry in _DirectoryScan(path)],
        mkdir=lambda path, *_, **__: _request_file_action("mkdir", path),
    )
    os.environ.clear()
