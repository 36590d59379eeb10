"""Routes each Streamable HTTP request to one of four SDK session managers.

A manager has one response format (JSON or SSE) and is either stateful or stateless. No combination suits all clients:

- A request of MCP revision 2026-07-28 needs no session.
- An older client that supports elicitation gets a session with SSE responses, which elicitation requires.
- Any other older client gets a session with JSON responses, at half the CPU cost. A JSON response cannot carry
  progress notifications, so a call with a progress token is served statelessly.
- A session ID identifies the process that owns the session. Other processes serve its requests statelessly, so
  replicas need sticky routing only for elicitation.
- A tool call with a JSON response skips the manager (json_calls.py), if it is stateless or its session is verified.
- Clients seldom terminate their sessions. At `_MAX_SESSIONS`, the least recently used idle session is evicted.
"""

import re
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from secrets import token_hex
from typing import NamedTuple

import msgspec
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.types import Message, Receive, Scope, Send

from openapi_mcp.server.disconnects import DISCONNECT_MONITOR_SCOPE_KEY, DisconnectMonitor
from openapi_mcp.server.internals import SDK_SESSION_ID_PATTERN
from openapi_mcp.server.json_calls import parse_tool_call, serve_tool_call
from openapi_mcp.server.mcp_server import BridgeServer
from openapi_mcp.server.quirks import get_host_key

_MAX_SESSIONS = 5000  # below the SDK's limit of 10,000, at which it rejects new clients
# How long calls can skip the manager. The next one then reaches it, which restarts its 30-minute idle timer.
_VERIFICATION_TTL_SECONDS = 60
_SESSION_HEADER = b"mcp-session-id"
# The session ID that clients see: process tag, response format, the SDK's ID, and the host key if the host has quirks.
_SESSION_ID = re.compile(
    rf"(?P<process>[0-9a-f]{{8}})-(?P<format>json|sse)-(?P<sdk_id>{SDK_SESSION_ID_PATTERN})(\.(?P<host>.+))?"
)


@dataclass
class _Session:
    manager: StreamableHTTPSessionManager
    user: AuthenticatedUser | None = None  # the only user whose requests `manager` accepts
    verified_until: float = 0  # in terms of `time.monotonic`
    monitors: set[DisconnectMonitor] = field(default_factory=set)  # one for each active request

    def is_verified_for(self, user: AuthenticatedUser) -> bool:
        """Return whether `manager` accepted a request of `user` within `_VERIFICATION_TTL_SECONDS`."""
        return self.user is not None and self.user.username == user.username and time.monotonic() < self.verified_until


class _Route(NamedTuple):
    session: _Session  # a new object unless the request names an open session of this process
    response_format: str
    host_key: str | None
    sdk_id: str | None = None  # the session header that the manager receives
    may_skip_manager: bool = False


class SessionRouter:
    def __init__(self, mcp_server: BridgeServer, max_request_bytes: int) -> None:
        self._mcp_server = mcp_server
        self._process_tag = token_hex(4)
        self._open_sessions: dict[str, _Session] = {}  # by SDK session ID, least recently used first
        self._is_running = False
        self._monitors: set[DisconnectMonitor] = set()  # one for each active request

        def create_manager(response_format: str, *, stateless: bool) -> StreamableHTTPSessionManager:
            return StreamableHTTPSessionManager(
                mcp_server,
                json_response=response_format == "json",
                stateless=stateless,
                max_request_body_size=max_request_bytes,
            )

        self._stateful_managers = {
            "json": create_manager("json", stateless=False),
            "sse": create_manager("sse", stateless=False),
        }
        self._stateless_managers = {
            "json": create_manager("json", stateless=True),
            "sse": create_manager("sse", stateless=True),
        }

    @asynccontextmanager
    async def run(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for manager in (*self._stateful_managers.values(), *self._stateless_managers.values()):
                await stack.enter_async_context(manager.run())
            self._is_running = True
            try:
                yield
            finally:  # the managers cancel only the calls that they serve
                self._is_running = False
                for monitor in self._monitors:
                    monitor.close()

    async def handle_request(
        self, scope: Scope, headers: dict[str, str], body: bytes, receive: Receive, send: Send
    ) -> None:
        protocol_version = headers.get("mcp-protocol-version")
        if protocol_version is not None and protocol_version not in HANDSHAKE_PROTOCOL_VERSIONS:
            await self._stateless_managers["sse"].handle_request(scope, receive, send)
            return

        route = await self._select_route(scope, headers.get(_SESSION_HEADER.decode()), body)
        session = route.session
        monitor = DisconnectMonitor(receive if route.response_format == "json" else None)
        scope = {**scope, DISCONNECT_MONITOR_SCOPE_KEY: monitor}
        session.monitors.add(monitor)
        self._monitors.add(monitor)
        may_skip_manager = route.may_skip_manager and self._is_running
        try:
            if may_skip_manager and protocol_version and (call := parse_tool_call(scope, headers, body)):
                await serve_tool_call(self._mcp_server, call, protocol_version, scope, receive, send)
            else:
                send = partial(self._send_with_prefixed_id, scope, route, send)
                await session.manager.handle_request(_replace_session_id(scope, route.sdk_id), receive, send)
        finally:
            monitor.close()
            session.monitors.discard(monitor)
            self._monitors.discard(monitor)

    async def _select_route(self, scope: Scope, session_id: str | None, body: bytes) -> _Route:
        session_match = _SESSION_ID.fullmatch(session_id or "")
        if session_match is None:
            if b'"initialize"' in body:
                await self._evict_idle_session(scope)
            can_elicit, host_key = _parse_initialize_request(body)
            response_format = "sse" if can_elicit else "json"
            return _Route(_Session(self._stateful_managers[response_format]), response_format, host_key, session_id)

        response_format, sdk_id, host_key = session_match.group("format", "sdk_id", "host")
        has_progress_token = b'"progressToken"' in body and b'"tools/call"' in body
        if session_match["process"] != self._process_tag or (response_format == "json" and has_progress_token):
            response_format = "sse" if has_progress_token else "json"
            session = _Session(self._stateless_managers[response_format])
            return _Route(session, response_format, host_key, may_skip_manager=not has_progress_token)

        if sdk_id not in self._open_sessions:
            return _Route(_Session(self._stateful_managers[response_format]), response_format, host_key, sdk_id)
        session = self._open_sessions[sdk_id] = self._open_sessions.pop(sdk_id)
        may_skip_manager = response_format == "json" and session.is_verified_for(scope["user"])
        return _Route(session, response_format, host_key, sdk_id, may_skip_manager)

    async def _send_with_prefixed_id(self, scope: Scope, route: _Route, send: Send, message: Message) -> None:
        """Send a manager's `message`, and record what its status says about the session."""
        if message["type"] == "http.response.start":
            sdk_id = dict(message["headers"]).get(_SESSION_HEADER, b"").decode()
            if sdk_id and message["status"] == HTTPStatus.OK:
                self._record_success(scope, route, sdk_id)
            prefix = f"{self._process_tag}-{route.response_format}-".encode()
            suffix = f".{route.host_key}".encode() if route.host_key else b""
            message["headers"] = [
                (name, prefix + value + suffix if name == _SESSION_HEADER else value)
                for name, value in message["headers"]
            ]
        await send(message)

    def _record_success(self, scope: Scope, route: _Route, sdk_id: str) -> None:
        session = route.session
        if scope["method"] == "DELETE":
            self._open_sessions.pop(sdk_id, None)
            for monitor in session.monitors:
                monitor.close()
            return
        session.user, session.verified_until = scope["user"], time.monotonic() + _VERIFICATION_TTL_SECONDS
        if route.sdk_id is None:
            self._open_sessions[sdk_id] = session

    async def _evict_idle_session(self, scope: Scope) -> None:
        """Terminate the least recently used idle session if `_MAX_SESSIONS` are open."""
        if len(self._open_sessions) < _MAX_SESSIONS:
            return
        sdk_id = next((sdk_id for sdk_id, session in self._open_sessions.items() if not session.monitors), None)
        if sdk_id:
            session = self._open_sessions.pop(sdk_id)
            delete_scope = {**scope, "method": "DELETE", "headers": [], "user": session.user}
            await session.manager.handle_request(
                _replace_session_id(delete_scope, sdk_id), _receive_empty_body, _discard_message
            )


async def _receive_empty_body() -> Message:
    return {"type": "http.request"}


async def _discard_message(_: Message) -> None:
    pass


def _replace_session_id(scope: Scope, session_id: str | None) -> Scope:
    """Return a copy of `scope` with the session header set to `session_id`, or removed if that is None."""
    headers = [(name, value) for name, value in scope["headers"] if name != _SESSION_HEADER]
    if session_id is not None:
        headers.append((_SESSION_HEADER, session_id.encode()))
    return {**scope, "headers": headers}


def _parse_initialize_request(body: bytes) -> tuple[bool, str]:
    """Return whether the client supports elicitation, and its host key. Any other `body` gives (False, "")."""
    try:
        params = msgspec.json.decode(body)["params"]
        return params["capabilities"].get("elicitation") is not None, get_host_key(params["clientInfo"]["name"])
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        return False, ""
