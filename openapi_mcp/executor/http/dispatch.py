"""Passes a request to the built-in transport or to a custom httpx transport."""

from abc import ABC, abstractmethod
from typing import cast

import httpx

from openapi_mcp.executor.http.messages import OutgoingRequest, PreparedRequest, StreamingResponse


class DirectTransport(httpx.AsyncBaseTransport, ABC):
    """An httpx transport that can also send a request without the cost of building httpx objects."""

    @abstractmethod
    async def send(self, request: OutgoingRequest) -> StreamingResponse:
        """Return the response once its headers have arrived. Raises httpx.TransportError."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        response = await self.send(request)
        return httpx.Response(response.status, headers=response.raw_headers, stream=response.stream)


async def dispatch_request(transport: httpx.AsyncBaseTransport, request: OutgoingRequest) -> StreamingResponse:
    """Send `request` once through `transport`, and return the response with its body unread."""
    if isinstance(transport, DirectTransport):
        return await transport.send(request)
    if isinstance(request, PreparedRequest):
        request = request.to_httpx()
    response = await transport.handle_async_request(request)
    return StreamingResponse(response.status_code, response.headers.raw, cast(httpx.AsyncByteStream, response.stream))
