"""Exposes a Bridge as the SDK's low-level server. calls.py handles `tools/call`."""

import asyncio
import base64
import os
import re
from collections import deque
from contextlib import suppress
from threading import Thread
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import InitializationOptions, NotificationOptions, Server
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.server.session import ServerSession
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    PromptsListChanged,
    ResourcesListChanged,
    ToolsListChanged,
)

from openapi_mcp.bridge.api import Bridge
from openapi_mcp.bridge.prompts import render_prompt
from openapi_mcp.bridge.resources import MARKDOWN_MEDIA_TYPE, ResourceProvider
from openapi_mcp.catalog.listing import build_instructions
from openapi_mcp.config.settings import Prompt
from openapi_mcp.executor.context import CallContext
from openapi_mcp.model.errors import CallError, NotFoundError, format_suggestion
from openapi_mcp.model.json_values import Json
from openapi_mcp.model.result import Result
from openapi_mcp.model.version import VERSION
from openapi_mcp.results.result_store import FILE_URI_PATTERN
from openapi_mcp.server.approval.service import ApprovalService
from openapi_mcp.server.approval.store import CONFIRMATION_TTL_SECONDS
from openapi_mcp.server.calls import CallDispatcher, RequestContext, get_caller
from openapi_mcp.server.internals import get_tracing_middleware
from openapi_mcp.server.missing_access import EXPLANATION_TOOL, MissingAccessReporter, build_explanation_tool
from openapi_mcp.server.tracing import ConditionalTracingMiddleware
from openapi_mcp.store.base import StoreError

# Lists can differ by caller and change on a reload, so clients must not share or cache them.
_NO_CACHE_FIELDS = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
_MAX_LEGACY_SESSIONS = 10_000
_MAX_COMPLETIONS = 100
_NOTIFICATION_TIMEOUT_SECONDS = 2
_INDEXING_DELAY_SECONDS = 0.1  # so that the tool list is sent first


class BridgeServer(Server[Any]):
    def __init__(self, bridge: Bridge) -> None:
        config = bridge.config
        self.bridge = bridge
        self.approvals = ApprovalService(bridge)
        self.call_dispatcher = CallDispatcher(bridge, self.approvals)
        self._missing_access = MissingAccessReporter(bridge)
        self._is_watch_enabled = config.server.watch
        self._bus = InMemorySubscriptionBus()
        self.listen_handler = ListenHandler(self._bus)
        self._legacy_sessions: deque[ServerSession] = deque(maxlen=_MAX_LEGACY_SESSIONS)
        super().__init__(
            bridge.catalog.title,
            version=VERSION,
            instructions=build_instructions(bridge.catalog),
            get_tool_input_schema=lambda _: None,  # no tool argument is mirrored in an HTTP header
            on_subscriptions_listen=self.listen_handler if self._is_watch_enabled else None,
        )
        list_params = types.PaginatedRequestParams
        handlers: list[tuple[str, Any, Any]] = [
            ("tools/list", list_params, self._list_tools),
            ("tools/call", types.CallToolRequestParams, self._call_tool),
            ("resources/list", list_params, self._list_resources),
            ("resources/templates/list", list_params, self._list_templates),
            ("resources/read", types.ReadResourceRequestParams, self._read_resource),
            ("prompts/list", list_params, self._list_prompts),
            ("prompts/get", types.GetPromptRequestParams, self._get_prompt),
            ("completion/complete", types.CompleteRequestParams, self._complete_argument),
        ]
        for handler in handlers:
            self.add_request_handler(*handler)
        self.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._register_legacy_session
        )
        self.add_notification_handler(
            "notifications/cancelled", types.CancelledNotificationParams, self.call_dispatcher.handle_cancellation
        )
        state_security = RequestStateSecurity(
            keys=[config.server.state_key or os.urandom(32)],
            ttl=CONFIRMATION_TTL_SECONDS,
            bind_principal=lambda ctx: get_caller(ctx).name,
        )
        tracing = ConditionalTracingMiddleware(get_tracing_middleware(self))
        self.middleware = [
            tracing,
            self._missing_access,
            RequestStateBoundary(state_security, default_audience=self.name),
        ]

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        """Advertise list-changed notifications if `server.watch` is on.

        The SDK's HTTP transport calls this without arguments, which by default tells older clients that lists never
        change.
        """
        can_change = self._is_watch_enabled
        options = NotificationOptions(
            prompts_changed=can_change, resources_changed=can_change, tools_changed=can_change
        )
        return super().create_initialization_options(options)

    def get_capabilities(self, *args: Any, **kwargs: Any) -> types.ServerCapabilities:
        """Turn off `resources.subscribe`, which the SDK infers from `subscriptions/listen`. Only lists are watched."""
        capabilities = super().get_capabilities(*args, **kwargs)
        if capabilities.resources:
            capabilities.resources.subscribe = False
        return capabilities

    async def notify_lists_changed(self) -> None:
        self.instructions = build_instructions(self.bridge.catalog)
        for event in (ToolsListChanged(), ResourcesListChanged(), PromptsListChanged()):
            await self._bus.publish(event)
        await asyncio.gather(*map(_send_lists_changed, self._legacy_sessions))

    async def _register_legacy_session(self, ctx: RequestContext, _: types.NotificationParams) -> None:
        """Track a session from before MCP revision 2026-07-28, which gets list-changed notifications directly."""
        if self._is_watch_enabled:
            self._legacy_sessions.append(ctx.session)

    async def _list_tools(self, ctx: RequestContext, _: object) -> Json:
        tools = [tool.to_mcp_definition() for tool in self.bridge.tools(get_caller(ctx))]
        if message := self._missing_access.report_caller(get_caller(ctx)):
            tools = [build_explanation_tool(message)]
        if self.bridge.catalog.is_search_mode:  # a search is likely to follow
            index_thread = Thread(target=self.bridge.build_search_index, daemon=True)
            asyncio.get_running_loop().call_later(_INDEXING_DELAY_SECONDS, index_thread.start)
        return {"tools": tools, **_NO_CACHE_FIELDS}

    async def _call_tool(self, ctx: RequestContext, params: types.CallToolRequestParams) -> Any:
        message = self._missing_access.report_caller(get_caller(ctx))
        if message and params.name == EXPLANATION_TOOL:
            return types.CallToolResult(content=[types.TextContent(text=message)])
        return await self.call_dispatcher.handle_call(ctx, params)

    def _get_caller_resources(self, ctx: RequestContext) -> ResourceProvider:
        return self.bridge.get_resources(get_caller(ctx))

    def _serialize_resources(self, ctx: RequestContext, *, templates: bool) -> list[Json]:
        key = "uriTemplate" if templates else "uri"
        return [
            {
                key: resource.uri,
                "name": resource.name,
                "description": resource.description,
                "mimeType": resource.media_type,
            }
            for resource in self._get_caller_resources(ctx).iter_resources()
            if ("{" in resource.uri) == templates
        ]

    async def _list_resources(self, ctx: RequestContext, _: object) -> Json:
        return {"resources": self._serialize_resources(ctx, templates=False), **_NO_CACHE_FIELDS}

    async def _list_templates(self, ctx: RequestContext, _: object) -> Json:
        return {"resourceTemplates": self._serialize_resources(ctx, templates=True), **_NO_CACHE_FIELDS}

    async def _read_linked_file(self, ctx: RequestContext, uri_match: re.Match[str]) -> Json:
        uri = uri_match[0]
        try:
            file = await self.bridge.open_result_store(get_caller(ctx)).get_file(uri_match)
        except (CallError, StoreError) as error:
            raise MCPError(types.INVALID_PARAMS, str(error), {"uri": uri}) from None
        (content,) = _to_resource_contents(Result(attachment=file))
        return {"contents": [{"uri": uri, **content}], **_NO_CACHE_FIELDS}

    async def _read_resource(self, ctx: RequestContext, params: types.ReadResourceRequestParams) -> Json:
        if uri_match := FILE_URI_PATTERN.fullmatch(params.uri):
            return await self._read_linked_file(ctx, uri_match)
        try:
            resolved = self._get_caller_resources(ctx).resolve_uri(params.uri)
        except NotFoundError as error:
            raise MCPError(types.INVALID_PARAMS, str(error), {"uri": params.uri}) from None
        if isinstance(resolved, str):
            return {
                "contents": [{"uri": params.uri, "mimeType": MARKDOWN_MEDIA_TYPE, "text": resolved}],
                **_NO_CACHE_FIELDS,
            }
        result = await self.call_dispatcher.call_tool(resolved.tool, resolved.arguments, CallContext(get_caller(ctx)))
        if result.is_error:
            code = types.INVALID_PARAMS if result.status in (0, 400, 404, 422) else types.INTERNAL_ERROR
            raise MCPError(code, "\n".join((result.text, *result.notes)))
        return {
            "contents": [{"uri": params.uri, **content} for content in _to_resource_contents(result)],
            **_NO_CACHE_FIELDS,
        }

    def _get_caller_prompts(self, ctx: RequestContext) -> dict[str, Prompt]:
        return self.bridge.get_prompts(get_caller(ctx))

    async def _list_prompts(self, ctx: RequestContext, _: object) -> Json:
        prompts = [
            {
                "name": name,
                "description": prompt.description,
                "arguments": [
                    {"name": key, "description": argument.description, "required": argument.default is None}
                    for key, argument in prompt.arguments.items()
                ],
            }
            for name, prompt in self._get_caller_prompts(ctx).items()
        ]
        return {"prompts": prompts, **_NO_CACHE_FIELDS}

    async def _get_prompt(self, ctx: RequestContext, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        prompts = self._get_caller_prompts(ctx)
        if params.name not in prompts:
            raise MCPError(
                types.INVALID_PARAMS, f"There is no prompt {params.name!r}.{format_suggestion(params.name, prompts)}"
            )
        try:
            text = render_prompt(prompts[params.name], params.arguments or {})
        except CallError as error:
            raise MCPError(types.INVALID_PARAMS, f"Cannot render prompt {params.name!r}: {error}") from None
        message = types.PromptMessage(role="user", content=types.TextContent(text=text))
        return types.GetPromptResult(description=prompts[params.name].description, messages=[message])

    async def _complete_argument(
        self, ctx: RequestContext, params: types.CompleteRequestParams
    ) -> types.CompleteResult:
        if isinstance(params.ref, types.PromptReference):
            prompt = self._get_caller_prompts(ctx).get(params.ref.name)
            argument = prompt.arguments.get(params.argument.name) if prompt else None
            choices = list(argument.enum) if argument else []
        else:
            choices = self._get_caller_resources(ctx).get_completions(params.ref.uri, params.argument.name)
        matches = [choice for choice in choices if choice.casefold().startswith(params.argument.value.casefold())]
        values = matches[:_MAX_COMPLETIONS]
        return types.CompleteResult(
            completion=types.Completion(values=values, total=len(matches), has_more=values != matches)
        )


def _to_resource_contents(result: Result) -> list[Json]:
    if attachment := result.attachment:
        contents = [{"blob": base64.b64encode(attachment.data).decode(), "mimeType": attachment.media_type}]
    elif result.text.startswith(("{", "[")):
        contents = [{"text": result.text, "mimeType": "application/json"}]
    else:
        contents = [{"text": result.text, "mimeType": "text/plain"}]
    if result.notes:
        contents.append({"text": "\n".join(result.notes), "mimeType": "text/plain"})
    return contents


async def _send_lists_changed(session: ServerSession) -> None:
    with (
        anyio.move_on_after(_NOTIFICATION_TIMEOUT_SECONDS),
        suppress(MCPError, anyio.ClosedResourceError, anyio.BrokenResourceError),
    ):
        await session.send_tool_list_changed()
        await session.send_resource_list_changed()
        await session.send_prompt_list_changed()
