"""Makes example calls to the demo API through a real MCP client, and prints each step."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from openapi_mcp.demo.server import CONFIG_FILE, run_demo_api
from openapi_mcp.model.errors import BridgeError
from openapi_mcp.model.json_values import Json, dumps
from openapi_mcp.server.client import spawn_bridge_client


class _TourStep(NamedTuple):
    heading: str
    tool: str
    arguments: Json
    expects_error: bool = False


_SCRIPT = """todos = await api.list_todos(done=False)
for todo in todos:
    await api.update_todo(id=todo["id"], done=True)
len(todos)"""
_STEPS = [
    _TourStep("A write", "add_todo", {"title": "Try openapi-mcp", "priority": "high"}),
    _TourStep("A read that selects only the titles", "list_todos", {"done": False, "_select": "[].title"}),
    _TourStep("A calendar event", "add_event", {"title": "Dentist", "day": "friday", "time": "09:30"}),
    _TourStep("The time in another zone", "get_time", {"zone": "Asia/Tokyo"}),
    _TourStep("Weather and air quality", "get_weather", {"city": "São Paulo"}),
    _TourStep("A number sent as a string is converted", "calculate", {"operation": "multiply", "a": "6", "b": 7}),
    _TourStep("An error from the API", "calculate", {"operation": "divide", "a": 1, "b": 0}, expects_error=True),
    _TourStep(
        "Invalid arguments are rejected before any request",
        "add_event",
        {"titel": "Lunch", "day": "Fri", "time": "12:00"},
        expects_error=True,
    ),
    _TourStep("A DELETE requires confirmation", "delete_todo", {"id": 2}),
    _TourStep("A script makes several requests in one call", "script_write", {"code": _SCRIPT}),
]


async def run_tour(print_step: Callable[[str, str], None]) -> None:
    """Run the example calls. `print_step` receives a label and a text; the label is empty for a heading."""

    def confirm_call(message: str) -> bool:
        print_step("confirm", f"{message.splitlines()[0]} (approved by the demo)")
        return True

    with run_demo_api(lambda request: print_step("http", request)) as environ:
        arguments = ["serve", "--config", str(CONFIG_FILE), "--log-level", "warning"]
        async with spawn_bridge_client(arguments, environ, sys.stderr, confirm_call) as client:
            print_step("", f"The demo API is at {environ['DEMO_URL']}. openapi-mcp adds the API key to each request.")
            listing = await client.list_tools()
            print_step("tools", ", ".join(tool.name for tool in listing.tools))

            failed_tools = []
            for step in _STEPS:
                # The script tool is not listed on platforms without the sandbox.
                if step.tool not in {tool.name for tool in listing.tools}:
                    continue
                print_step("", step.heading)
                print_step("call", f"{step.tool} {dumps(step.arguments)}" if step.tool != "script_write" else _SCRIPT)
                result = await client.call_tool(step.tool, step.arguments)
                print_step("error" if result.is_error else "result", _join_text_blocks(result.content))
                if result.is_error != step.expects_error:
                    failed_tools.append(step.tool)

            print_step("", "A resource: this week's focus")
            resource = await client.read_resource("openapi-mcp://demo/data/get_focus")
            print_step("result", _join_text_blocks(resource.contents))

            print_step("", "A prompt: plan my week")
            prompt = await client.get_prompt("plan_my_week", {})
            print_step("prompt", _join_text_blocks([message.content for message in prompt.messages]))
    if failed_tools:
        raise BridgeError(f"The demo got unexpected results from {', '.join(failed_tools)}.")


def _join_text_blocks(blocks: list[Any]) -> str:
    return "\n".join(block.text for block in blocks)
