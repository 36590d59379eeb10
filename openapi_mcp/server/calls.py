"""Handles `tools/call`: progress, cancellation, and conversion of a Result to an MCP result."""

import asyncio
import base64
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from typing import Any, NamedTuple
from urllib.parse import quote

import anyio
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from msgspec.structs import replace

from openapi_mcp.bridge.api import Bridge
from openapi_mcp.executor.confirmation import ConfirmationPending
from openapi_mcp.executor.context import CallContext
from openapi_mcp.model.call import LOCAL_CALLER, Caller
from openapi_mcp.model.errors import NotFoundError
from openapi_mcp.model.json_values import Json, loads, to_builtin_types
from openapi_mcp.model.result import Attachment, Result
from openapi_mcp.results.downloads import is_image_or_audio
from openapi_mcp.server.approval.service import ApprovalService
from openapi_mcp.server.disconnects import DISCONNECT_MONITOR_SCOPE_KEY, DisconnectMonitor
from openapi_mcp.server.elicitation import ConfirmationElicitor, InputRequired
from openapi_mcp.server.logs import log
from openapi_mcp.server.quirks import NO_QUIRKS, QUIRKS_BY_HOST, HostQuirks, get_host_key, get_session_host_key

type RequestContext = ServerRequestContext[Any, Any]
type _CallFunction = Callable[[CallContext], Awaitable[Result]]
CALLER_SCOPE_KEY = "openapi_mcp.caller"  # the ASGI scope key of the authenticated Caller
_PROGRESS_INTERVAL_SECONDS = 1.0
_DEFAULT_PROGRESS_MESSAGE = "Waiting for the API"
_CANCELLED_RESULT = Result("The call was cancelled. A write may have been sent.", is_error=True)
_DRAIN_POLL_SECONDS = 0.02
_REVISION_WITHOUT_AUDIO = "2024-11-05"
_FIRST_REVISION_WITH_LINKS = "2025-06-18"


class _RequestKey(NamedTuple):
    caller: str
    session: str
    request_id: str


def get_caller(ctx: RequestContext) -> Caller:
    return LOCAL_CALLER if ctx.request is None else ctx.request.scope[CALLER_SCOPE_KEY]


class CallDispatcher:
    """Runs tool calls on the bridge, and tracks the in-flight ones for cancellation and graceful shutdown."""

    def __init__(self, bridge: Bridge, approvals: ApprovalService) -> None:
        self.in_flight_count = 0
        self._bridge = bridge
        self._approvals = approvals
        self._elicitor = ConfirmationElicitor(approvals)
        self._cancel_scopes: dict[_RequestKey, anyio.CancelScope] = {}

    async def drain(self, timeout_seconds: float) -> None:
        """Wait up to `timeout_seconds` for in-flight calls, then briefly for their results to be written."""
        self._approvals.is_stopping = True
        self._bridge.pause_scripts()
        with anyio.move_on_after(timeout_seconds):
            await asyncio.sleep(_DRAIN_POLL_SECONDS)
            while self.in_flight_count:
                await asyncio.sleep(_DRAIN_POLL_SECONDS)
        await asyncio.sleep(_DRAIN_POLL_SECONDS)

    async def handle_call(self, ctx: RequestContext, params: types.CallToolRequestParams) -> Any:
        caller, quirks = get_caller(ctx), _get_quirks(ctx)
        request_confirmation = partial(self._elicitor.request_decision, ctx, params, caller, quirks)
        resumed = await self._elicitor.has_unconsumed_decision(params)
        context = CallContext(
            caller,
            request_confirmation,
            host_rounds_numbers=not quirks.keeps_exact_integers,
            resumed=resumed,
            confirmation_nonce=(params.request_state or "").partition(" ")[0],
        )
        arguments = params.arguments or {}
        if quirks.injected_arguments:
            arguments = {name: value for name, value in arguments.items() if name not in quirks.injected_arguments}
        call_tool = partial(self.call_tool, params.name, arguments)
        if ctx.meta and "progress_token" in ctx.meta:
            call_tool = partial(self._run_with_progress, ctx, call_tool)
        if ctx.request is not None and (monitor := ctx.request.scope.get(DISCONNECT_MONITOR_SCOPE_KEY)):
            call_tool = partial(self._run_until_cancelled, _build_request_key(ctx, ctx.request_id), monitor, call_tool)
        try:
            result = await call_tool(context)
        except NotFoundError as error:
            raise MCPError(types.INVALID_PARAMS, str(error)) from None
        except InputRequired as input_required:
            return input_required.result
        if quirks.requires_structured_object:
            result = _ensure_structured_object(result)
        return _to_mcp_result(result, ctx.protocol_version)

    async def call_tool(self, name: str, arguments: Json, context: CallContext) -> Result:
        self.in_flight_count += 1
        try:
            return await self._bridge.call_in_context(name, arguments, context)
        except ConfirmationPending, NotFoundError:
            raise
        except Exception as error:  # the outermost handler: a failing call must not affect other calls
            log.exception("The tool %s failed", name)
            message = f"The tool failed with {type(error).__name__}; see the bridge's log."
            return Result(f"{message} A write may have been sent.", is_error=True)
        finally:
            self.in_flight_count -= 1

    async def _run_with_progress(self, ctx: RequestContext, call_tool: _CallFunction, context: CallContext) -> Result:
        latest_status = ""

        def set_status(status: str) -> None:
            nonlocal latest_status
            latest_status = status

        async def report_progress() -> None:
            for progress in count(1):
                await asyncio.sleep(_PROGRESS_INTERVAL_SECONDS)
                await ctx.session.report_progress(progress, message=latest_status or _DEFAULT_PROGRESS_MESSAGE)

        progress_task = asyncio.create_task(report_progress())
        try:
            return await call_tool(replace(context, report_status=set_status))
        finally:
            progress_task.cancel()

    async def _run_until_cancelled(
        self, key: _RequestKey, monitor: DisconnectMonitor, call_tool: _CallFunction, context: CallContext
    ) -> Result:
        """Run an HTTP call until it ends, its client disconnects, or `handle_cancellation` receives its `key`."""
        try:
            with anyio.CancelScope() as scope:
                self._cancel_scopes[key] = scope
                monitor.attach_call(scope)
                return await call_tool(context)
            return _CANCELLED_RESULT
        finally:
            monitor.detach_call()
            self._cancel_scopes.pop(key, None)

    async def handle_cancellation(self, ctx: RequestContext, params: types.CancelledNotificationParams) -> None:
        """Cancel an HTTP call, which the SDK cannot do if the call is served outside its session (sessions.py)."""
        key = _build_request_key(ctx, params.request_id)
        if key.session and key in self._cancel_scopes:
            self._cancel_scopes[key].cancel()


def _get_quirks(ctx: RequestContext) -> HostQuirks:
    """Return the host's quirks. A stateless request has no client info, so its session ID supplies the host key."""
    client_params = ctx.session.client_params
    host_key = (
        get_host_key(client_params.client_info.name) if client_params else get_session_host_key(get_caller(ctx).headers)
    )
    return QUIRKS_BY_HOST.get(host_key, NO_QUIRKS)


def _ensure_structured_object(result: Result) -> Result:
    """Return `result` with structured content `{"data": ...}` if its text is a JSON value other than an object."""
    if result.structured is not None or result.text.startswith("{"):
        return result
    try:
        data = to_builtin_types(loads(result.text))
    except ValueError, RecursionError:
        return result
    return replace(result, structured={"data": data, "notes": list(result.notes)} if result.notes else {"data": data})


def _build_request_key(ctx: RequestContext, request_id: object) -> _RequestKey:
    caller = get_caller(ctx)
    return _RequestKey(caller.name, caller.headers.get("mcp-session-id", ""), str(request_id))


def _to_mcp_result(result: Result, protocol_version: str) -> Json:
    blocks = [{"type": "text", "text": result.text}]
    if result.notes:
        blocks.append({"type": "text", "text": "\n".join(result.notes)})
    if result.attachment:
        blocks.insert(0, _to_content_block(result.attachment, protocol_version))
    message = {"resultType": "complete", "content": blocks, "isError": result.is_error}
    if result.structured is not None:
        message["structuredContent"] = result.structured
    return message


def _to_content_block(attachment: Attachment, protocol_version: str) -> Json:
    if attachment.uri and protocol_version >= _FIRST_REVISION_WITH_LINKS:
        link = {"uri": attachment.uri, "name": attachment.name, "size": len(attachment.data)}
        return {"type": "resource_link", "mimeType": attachment.media_type, **link}
    data = base64.b64encode(attachment.data).decode()
    main_type = attachment.media_type.partition("/")[0]
    if is_image_or_audio(attachment.media_type) and not (
        main_type == "audio" and protocol_version == _REVISION_WITHOUT_AUDIO
    ):
        return {"type": main_type, "data": data, "mimeType": attachment.media_type}
    uri = attachment.uri or f"openapi-mcp://download/{quote(attachment.name)}"
    return {"type": "resource", "resource": {"uri": uri, "mimeType": attachment.media_type, "blob": data}}
