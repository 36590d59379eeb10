"""Restricts the files and URLs that a `$ref` can read."""

import posixpath
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from openapi_mcp.model.urls import get_origin, is_url


def to_file_path(uri: str) -> Path:
    from urllib.request import url2pathname

    parts = urlsplit(uri)
    unc_host = f"//{parts.netloc}" if parts.netloc else ""  # on Windows, the host of a UNC path (\\server\share)
    return Path(url2pathname(unc_host + parts.path))


def to_uri(location: str) -> str:
    return location.partition("#")[0] if is_url(location) else Path(location).absolute().as_uri()


class RefPolicy:
    """Allows refs under `extra_roots` and under the root of the spec at `uri`.

    For a local spec, that root is its git work tree, or its directory if it has none. For a URL, it is the origin.
    """

    def __init__(self, uri: str, extra_roots: Iterable[str]) -> None:
        self._url_prefixes = [_to_url_prefix(root) for root in extra_roots if is_url(root)]
        self._directories = [Path(root).resolve() for root in extra_roots if not is_url(root)]
        self._drives = {directory.anchor for directory in self._directories}
        if is_url(uri):
            self._url_prefixes.append(f"{get_origin(uri)}/")
        elif uri.startswith("file:"):
            directory = to_file_path(uri).resolve().parent
            self._directories.append(_find_work_tree(directory) or directory)
            self._drives |= {to_file_path(uri).anchor, directory.anchor}

    def is_allowed(self, uri: str) -> bool:
        if is_url(uri):
            return bool(get_origin(uri)) and _to_url_prefix(uri).startswith(tuple(self._url_prefixes))
        if not uri.startswith("file://") or "%00" in uri:
            return False
        try:
            path = to_file_path(uri)
        except OSError, ValueError:
            return False
        # Check the drive first: on Windows, resolving a path on an untrusted share authenticates to its host.
        if path.anchor not in self._drives:
            return False
        path = path.resolve()
        return any(path.is_relative_to(directory) for directory in self._directories)


def _find_work_tree(directory: Path) -> Path | None:
    for ancestor in (directory, *directory.parents):
        if (ancestor / ".git").exists():
            return ancestor
    return None


def _to_url_prefix(url: str) -> str:
    """Normalize escapes and `..` in `url`, and append a slash so that prefixes match only complete segments."""
    path = posixpath.normpath(unquote(urlsplit(url).path) or "/")
    return f"{get_origin(url)}{path.rstrip('/')}/"
