"""Immutable HTTP request and response types. Header names are lowercase."""

import re
from collections.abc import Sequence

import httpx
from msgspec import Struct

from openapi_mcp.executor.http.url_normalization import normalize_url
from openapi_mcp.model.errors import ArgumentError
from openapi_mcp.model.response import IncompleteReason
from openapi_mcp.model.version import VERSION

COMMON_HEADERS = {"user-agent": f"openapi-mcp/{VERSION}", "accept-encoding": "gzip"}
_METHODS_WITH_BODY = ("POST", "PUT", "PATCH", "QUERY")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


class ConnectionConfigError(httpx.ConnectError):
    """A proxy or CA environment variable is invalid, so a retry cannot succeed."""


class Request(Struct, frozen=True):
    method: str
    url: str
    headers: dict[str, str]
    content: bytes = b""

    def __str__(self) -> str:
        lines = [f"{self.method} {self.url}"]
        lines += [f"{name}: {value}" for name, value in self.headers.items()]
        if self.content:
            lines += ["", self.content.decode(errors="replace")]
        return "\n".join(lines)

    def prepare(self) -> PreparedRequest:
        """Return the request as it will be sent. Raises ArgumentError if `url` or a header is invalid."""
        try:
            url, host = normalize_url(self.url)
        except httpx.InvalidURL as error:
            raise ArgumentError(f"The request URL is invalid: {error}") from None
        if _SURROGATE.search("".join(self.headers.values())):  # aiohttp would silently drop the character
            raise ArgumentError("A header value contains a lone surrogate, which UTF-8 cannot encode.")
        headers = {"host": host, **self.headers}
        if self.content or self.method in _METHODS_WITH_BODY:
            headers["content-length"] = str(len(self.content))
        return PreparedRequest(self.method, url, headers, self.content)


class PreparedRequest(Struct, frozen=True):
    """A request with a normalized `url`, and with its `host` and `content-length` headers."""

    method: str
    url: str
    headers: dict[str, str]
    content: bytes

    def to_httpx(self) -> httpx.Request:
        encoded_headers = [(name.encode(), value.encode()) for name, value in self.headers.items()]
        # With `stream=`, httpx adds no default headers, and builds the request in a third of the time.
        request = httpx.Request(self.method, self.url, headers=encoded_headers, stream=httpx.ByteStream(self.content))
        request.read()
        return request


# A request becomes an httpx object only if a hook or `http_auth` has to see it.
type OutgoingRequest = PreparedRequest | httpx.Request


class StreamingResponse(Struct, frozen=True):
    """A response whose body has not been read. The reader must close `stream`."""

    status: int
    raw_headers: Sequence[tuple[bytes, bytes]]
    stream: httpx.AsyncByteStream


class Response(Struct, frozen=True):
    """A response whose body has been read and decompressed, but not redacted."""

    status: int
    headers: dict[str, str]  # a repeated header's values are joined
    raw_headers: Sequence[tuple[bytes, bytes]]
    body: bytes
    url: str
    incomplete: IncompleteReason | None = None

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "")

    def to_httpx(self, request: httpx.Request) -> httpx.Response:
        headers = [(name, value) for name, value in self.raw_headers if name.lower() != b"content-encoding"]
        return httpx.Response(self.status, headers=headers, content=self.body, request=request)


def set_query_parameter(url: str, name: str, value: str) -> str:
    """Return `url` with `name` set to `value`, replacing any existing value. Both must already be percent-encoded."""
    path, _, query = url.partition("?")
    pairs = [pair for pair in query.split("&") if pair and pair.partition("=")[0] != name]
    pairs.append(f"{name}={value}")
    return f"{path}?{'&'.join(pairs)}"
