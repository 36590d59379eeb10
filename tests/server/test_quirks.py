"""Tests of host-specific behavior."""

import pytest
from mcp import types

from tests.server.test_transports import connect_client
from tests.support import make_spec, write_file

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize(("name", "is_gemini"), [("gemini-cli-mcp-client", True), ("other", False)])
async def test_only_gemini_gets_structured_object_and_may_inject_argument(api, transport, name, is_gemini):
    async def on_progress(*_):
        """A progress callback makes the server handle the call statelessly, without the session's client info."""

    api.set_response([{"id": 1}])
    arguments = ("serve", write_file("spec.yaml", make_spec({"GET /r": {}})), "--base-url", api.url)
    client_info = types.Implementation(name=name, version="1")
    async with connect_client(transport, *arguments, mode="legacy", client_info=client_info) as client:
        result = await client.call_tool("first_operation", {}, progress_callback=on_progress)
        injected_argument_result = await client.call_tool("first_operation", {"wait_for_previous": True})
    assert result.content[0].text == '[{"id":1}]'
    assert result.structured_content == ({"data": [{"id": 1}]} if is_gemini else None)
    assert injected_argument_result.is_error != is_gemini
