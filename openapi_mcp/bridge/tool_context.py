"""Makes the calls inside a custom tool run as that tool's caller, until the tool returns."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from msgspec.structs import replace

from openapi_mcp.executor.confirmation import approve_automatically, reject_confirmation
from openapi_mcp.executor.context import CallContext


@dataclass
class RunningTool:
    context: CallContext | None  # None after the tool returns, since tasks that it started inherit the variable
    loop: asyncio.AbstractEventLoop


_running_tool: ContextVar[RunningTool | None] = ContextVar("running_tool", default=None)


def get_running_tool() -> RunningTool | None:
    tool = _running_tool.get()
    return tool if tool and tool.context else None


@contextmanager
def enter_tool_context(context: CallContext) -> Iterator[None]:
    """Set the running tool for the block. Advance approval covers only the tool itself, not its nested calls."""
    handler = (
        reject_confirmation if context.confirmation_handler is approve_automatically else context.confirmation_handler
    )
    tool = RunningTool(
        replace(context, confirmation_handler=handler, nested=True, resumed=False, confirmation_nonce=""),
        asyncio.get_running_loop(),
    )
    token = _running_tool.set(tool)
    try:
        yield
    finally:
        tool.context = None
        _running_tool.reset(token)
