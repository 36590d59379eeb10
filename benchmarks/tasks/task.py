"""Types that define the benchmark's tasks. All solutions are model-written."""

from collections.abc import Callable
from typing import Any, NamedTuple

import httpx


class RequiredOperation(NamedTuple):
    """An operation that a solution calls: a search query that finds it, and its tool name in each bridge."""

    query: str
    our_name: str
    fastmcp_name: str


class Task(NamedTuple):
    """A task with a solution for each bridge.

    `fastmcp_script` is written for FastMCP's CodeMode. When run outside CodeMode, its calls serve as the solution with
    plain tools. CodeMode allows 50 calls per script, so a longer script makes `MAX_WRITES` writes, returns the
    remaining count, and is run again.
    """

    name: str
    operations: list[RequiredOperation]
    our_script: str
    fastmcp_script: str
    check: Callable[[httpx.Client, Any], bool]  # receives the API client and the solution's return value


class TaskServer(NamedTuple):
    """A running API server and its tasks."""

    name: str
    spec: dict
    base_url: str
    api_client: httpx.Client  # authenticated; both bridges get its credential headers
    seed: Callable[[httpx.Client], None]  # resets the data to the tasks' initial state
    tasks: list[Task]


def create_api_client(base_url, headers):
    """Return a client that raises on any error response with a body, except a 404."""
    hooks = {
        "response": [lambda response: response.status_code == 404 or (response.read() and response.raise_for_status())]
    }
    return httpx.Client(base_url=base_url, headers=headers, timeout=60, event_hooks=hooks)
