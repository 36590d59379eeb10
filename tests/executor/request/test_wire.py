"""Checks the HTTP request and tool result of each case in wire.yaml, through an MCP client and a real socket."""

import base64
import email
import json
from pathlib import Path
from urllib.parse import parse_qsl

import pytest
import yaml

from openapi_mcp import Bridge
from tests.host_rules import find_host_rule_violations
from tests.support import connect_in_memory, get_result_text, write_file

pytestmark = pytest.mark.anyio
CASES = yaml.safe_load(Path(__file__).with_name("wire.yaml").read_bytes())


def parse_multipart(request):
    message = email.message_from_bytes(
        f"content-type: {request.headers['content-type']}\r\n\r\n".encode() + request.body
    )
    return message.get_payload()


def parse_form(request):
    if "urlencoded" in request.headers["content-type"]:
        return parse_qsl(request.body.decode(), keep_blank_values=True)
    return [
        (part.get_param("name", header="content-disposition"), part.get_payload()) for part in parse_multipart(request)
    ]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
async def test_request_and_result_match_case(case, api):
    expected, response = case["expect"], case.get("upstream", {})
    data = (
        base64.b64decode(response["body_base64"]) if "body_base64" in response else response.get("body", "{}").encode()
    )
    api.set_response(data, response.get("status", 200), content_type=response.get("headers", {}).get("content-type"))
    bridge = Bridge.from_spec(write_file("spec.yaml", case["spec"]), base_url=api.url, confirm="none")
    async with bridge, connect_in_memory(bridge) as client:
        tool = (await client.list_tools()).tools[0]
        result = await client.call_tool(tool.name, case["arguments"])

    assert find_host_rule_violations(tool.model_dump(by_alias=True)) == []
    names, required = set(tool.input_schema["properties"]), set(tool.input_schema.get("required", ()))
    assert names >= set(expected.get("properties", ()))
    assert names.isdisjoint(expected.get("not_properties", ()))
    assert required == set(expected.get("required", required))
    assert result.is_error == expected.get("is_error", False)
    assert all(part in get_result_text(result) for part in expected.get("text_contains", ()))
    assert result.content[0].type == expected.get("content_type", "text")
    assert len(api.requests) == (0 if expected.get("no_request") else 1)
    for request in api.requests:
        extractors = {
            "method": lambda request: request.method,
            "path": lambda request: request.path,
            "query": lambda request: sorted(map(list, parse_qsl(request.target.partition("?")[2]))),
            "form": lambda request: sorted(map(list, parse_form(request))),
            "json": lambda request: json.dumps(request.json, sort_keys=True),
            "body": lambda request: request.body.decode(),
        }
        for key in extractors.keys() & expected.keys():
            expected_value = json.dumps(expected[key], sort_keys=True) if key == "json" else expected[key]
            assert extractors[key](request) == (
                sorted(expected_value) if isinstance(expected_value, list) else expected_value
            )
        assert {name: request.headers[name] for name in expected.get("headers", ())} == expected.get("headers", {})
        assert request.headers.keys().isdisjoint(expected.get("absent_headers", ()))
