"""The default httpx transport. It uses aiohttp's connection pool, which takes half the CPU time of httpx's.

Writes depend on two guarantees that the httpx-aiohttp package does not give: a request is never resent
automatically, and `httpx.ConnectError` always means that nothing was sent.
"""

import re
from functools import cache
from typing import Self

import aiohttp
import httpx
from aiohttp.abc import AbstractResolver
from yarl import URL

from openapi_mcp.config.proxies import get_proxy_url
from openapi_mcp.config.settings import Tls
from openapi_mcp.config.tls import get_ssl_context
from openapi_mcp.executor.http.dispatch import DirectTransport
from openapi_mcp.executor.http.messages import (
    ConnectionConfigError,
    OutgoingRequest,
    PreparedRequest,
    StreamingResponse,
)
from openapi_mcp.model.errors import ConfigError

# Below the 5 s idle timeout of Node, uvicorn and Apache, so that a write is not sent on a closing connection.
_KEEP_ALIVE_SECONDS = 4
_CONNECT_ERRORS = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
_SSL_ARGUMENT = re.compile(r" ssl:(<[^>]*>|\w+)")  # aiohttp's messages include the repr of its `ssl` argument
_NOT_TLS_REASONS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")


async def _send_without_retry(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Send `request`, and convert errors to httpx's, which prevents aiohttp's automatic retry of idempotent methods."""
    try:
        return await send(request)
    except _CONNECT_ERRORS as error:
        raise httpx.ConnectError(_describe_error(error)) from None
    except (aiohttp.ClientError, OSError) as error:
        raise httpx.ReadError(_describe_error(error)) from None


def _describe_error(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientResponseError):  # str(error) has the URL, including any proxy password
        return f"{error.status} {error.message}"[:200]
    if isinstance(error, aiohttp.ClientConnectorSSLError) and getattr(error.os_error, "reason", "") in _NOT_TLS_REASONS:
        return "the server did not respond with TLS, so the URL may need http:// instead of https://"
    return _SSL_ARGUMENT.sub("", str(error)) or type(error).__name__


def _get_headers(request: OutgoingRequest) -> dict[str, str] | list[tuple[str, str]]:
    if isinstance(request, PreparedRequest):
        return request.headers
    return [(name.decode(), value.decode()) for name, value in request.headers.raw]


class _AiohttpByteStream(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        try:
            if chunk := await self._response.content.readany():
                return chunk
        except (aiohttp.ClientError, OSError) as error:
            raise httpx.ReadError(_describe_error(error)) from None
        raise StopAsyncIteration

    async def aclose(self) -> None:
        self._response.release()  # this closes the connection if the body was not read to its end


class AiohttpTransport(DirectTransport):
    def __init__(self, tls: Tls, resolver: AbstractResolver | None = None) -> None:
        self._get_proxy = cache(get_proxy_url)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS, resolver=resolver),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
            auto_decompress=False,
            skip_auto_headers=["content-type"],
            middlewares=(_send_without_retry,),
            max_field_size=65536,
        )
        self._get_ssl_context = cache(lambda: get_ssl_context(tls))

    async def send(self, request: OutgoingRequest) -> StreamingResponse:
        url = URL(str(request.url), encoded=True)
        try:
            proxy = self._get_proxy(url.scheme, url.host or "", url.port)
            ssl_context = self._get_ssl_context() if "https" in (url.scheme, (proxy or "").partition(":")[0]) else True
        except ConfigError as error:
            raise ConnectionConfigError(str(error)) from None
        try:
            response = await self._session.request(
                request.method,
                url,
                headers=_get_headers(request),
                data=request.content or None,
                allow_redirects=False,
                ssl=ssl_context,
                proxy=proxy,
            )
        except (aiohttp.InvalidURL, ValueError) as error:
            raise httpx.ConnectError(f"the request is malformed ({type(error).__name__})") from None
        except aiohttp.ClientError as error:
            raise httpx.ReadError(_describe_error(error)) from None
        return StreamingResponse(response.status, response.raw_headers, _AiohttpByteStream(response))

    async def aclose(self) -> None:
        await self._session.close()
