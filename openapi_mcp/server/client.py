"""Connects an MCP client to a bridge in a child process, for the demo and for `doctor`."""

import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, TextIO

from mcp import Client, StdioServerParameters, stdio_client, types


@asynccontextmanager
async def spawn_bridge_client(
    arguments: Sequence[str],
    environ: Mapping[str, str],
    stderr: TextIO,
    should_confirm: Callable[[str], bool] | None = None,
) -> AsyncIterator[Client]:
    """Yield a connected client. `should_confirm` decides each confirmation prompt; by default all are declined."""

    async def handle_elicitation(context: Any, params: types.ElicitRequestParams) -> types.ElicitResult:
        if should_confirm and should_confirm(params.message):
            return types.ElicitResult(action="accept", content={"confirm": True})
        return types.ElicitResult(action="decline")

    command = StdioServerParameters(
        command=sys.executable, args=["-P", "-m", "openapi_mcp", *arguments], env=dict(environ)
    )
    async with Client(stdio_client(command, stderr), elicitation_callback=handle_elicitation) as client:
        yield client
