"""Serves a `tools/call` request with a JSON response in the HTTP request's own task.

The SDK's transport for revisions before 2026-07-28 passes each call through three tasks and four queues, and a
stateless request first builds all of them. Such a call needs none, because its response is its only message.
"""

from mcp import types
from mcp.server import Server
from mcp.server.streamable_http import CONTENT_TYPE_JSON, MCP_SESSION_ID_HEADER
from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from openapi_mcp.server.internals import check_request_id, serve_single_request


def parse_tool_call(scope: Scope, headers: dict[str, str], body: bytes) -> types.JSONRPCRequest | None:
    """Return the `tools/call` request in `body`. Return None for anything else, which the SDK serves or rejects."""
    is_json_exchange = (
        scope["method"] == "POST"
        and headers.get("content-type") == CONTENT_TYPE_JSON
        and CONTENT_TYPE_JSON in headers.get("accept", "").replace(" ", "").split(",")
    )
    if not is_json_exchange or b'"tools/call"' not in body:
        return None
    try:
        message = types.jsonrpc_message_adapter.validate_json(body, by_name=False)
        check_request_id(message, body)
    except ValidationError:
        return None
    return message if isinstance(message, types.JSONRPCRequest) and message.method == "tools/call" else None


async def serve_tool_call(
    server: Server[object],
    call: types.JSONRPCRequest,
    protocol_version: str,
    scope: Scope,
    receive: Receive,
    send: Send,
) -> None:
    request = Request(scope, receive)
    await receive()  # discard the replayed body, so that the next message is a disconnect
    message = await serve_single_request(server, call, protocol_version, request)
    body = message.model_dump_json(by_alias=True, exclude_unset=True)
    headers = {MCP_SESSION_ID_HEADER: request.headers[MCP_SESSION_ID_HEADER]}
    await Response(body, headers=headers, media_type=CONTENT_TYPE_JSON)(scope, receive, send)
