"""Tests of a shared HTTP server: authentication, access rules, rate limits, audit, metrics and tracing."""

import asyncio
import json
import time
from contextlib import nullcontext

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from mcp import MCPError

from tests.support import (
    SECRET,
    MockServer,
    connect_over_http,
    get_result_text,
    make_mcp_request,
    make_operation,
    make_parameter,
    make_spec,
    run_cli,
    run_server,
    wait_until,
    write_file,
)

pytestmark = pytest.mark.anyio
PUBLIC_URL = "https://mcp.example.com/mcp"
DOCUMENT = make_spec(
    {
        "GET /r": make_operation(make_parameter("tag"), tags=["open"], summary="Read rows"),
        "POST /r": {"operationId": "add", "tags": ["open"], "summary": "Add rows"},
        "GET /pay": {"operationId": "payroll", "tags": ["money"], "summary": "Read payroll rows"},
    }
)


def run_team_server(api, server, root_settings=None, transport="http", env=None, **settings):
    write_file("spec.yaml", DOCUMENT)
    config = {"version": 1, "apis": {"a": {"spec": "spec.yaml", "base_url": api.url, **settings}}, "server": server}
    return run_server("--config", write_file("c.yaml", config | (root_settings or {})), transport=transport, env=env)


def get_http_status(bridge, token=None, path=None, **headers):
    request = make_mcp_request("tools/list", token)
    request["headers"] |= {name.replace("_", "-"): value for name, value in headers.items()}
    return httpx.post(bridge.origin + path if path else bridge.url, **request).status_code


@pytest.mark.parametrize("flags", [("--host", "0.0.0.0"), ("--public-url", PUBLIC_URL)])
def test_network_exposure_without_auth_is_rejected_at_startup(flags):
    result = run_cli("serve", write_file("spec.yaml", DOCUMENT), "--transport", "http", *flags)
    assert (result.exit_code, "--no-auth" in result.stderr) == (2, True)


@pytest.mark.parametrize(("transport", "paths"), [("http", ["/mcp"]), ("sse", ["/sse", "/messages/"])])
def test_token_host_and_origin_are_checked_on_both_http_transports(api, transport, paths):
    server = {"public_url": PUBLIC_URL, "allowed_origins": ["https://app.example.com"]}
    with run_team_server(api, server, transport=transport, env={"OPENAPI_MCP_ACCESS_TOKEN": "good"}) as bridge:
        for path in (*paths, "/metrics", "/other"):
            assert [get_http_status(bridge, token, path) for token in (None, "bad", "goo")] == [401] * 3
            assert get_http_status(bridge, "good", path, host="rebound.example") == 421
            for origin in ("https://evil.example", "null", "http://localhost.evil.example", "http://mcp.example.com"):
                assert get_http_status(bridge, "good", path, origin=origin) == 403
        assert (
            get_http_status(bridge, "good", "/metrics", host="MCP.example.com:443", origin="https://app.example.com")
            == 200
        )
        assert [get_http_status(bridge, None, path, host="pod") for path in ("/healthz", "/readyz")] == [200, 200]


@pytest.mark.parametrize(
    ("proxies", "expected_statuses"),
    [([], [403, 403, 403, 403]), (["127.0.0.1", "192.0.2.0/24"], [403, 200, 403, 200])],
)
def test_forwarded_addresses_are_accepted_only_from_trusted_proxies(api, proxies, expected_statuses):
    with run_team_server(api, {"allowed_ips": ["198.51.100.0/24"], "trusted_proxies": proxies}) as bridge:
        chains = ["junk", "198.51.100.7", "198.51.100.7, 203.0.113.9", "203.0.113.9, 198.51.100.7, 192.0.2.1"]
        assert [get_http_status(bridge, x_forwarded_for=chain) for chain in chains] == expected_statuses


def test_oversized_request_and_other_callers_session_are_rejected(api):
    with run_team_server(api, {"max_request_bytes": 2000, "tokens": {"a": "ta", "b": "tb"}}) as bridge:
        assert httpx.post(bridge.url, **make_mcp_request("tools/list", "ta", cursor="x" * 3000)).status_code == 413

        def post_legacy_request(token, method, session_id=None, **params):
            headers = {"accept": "application/json, text/event-stream", "authorization": f"Bearer {token}"}
            headers |= {"mcp-session-id": session_id} if session_id else {}
            return httpx.post(
                bridge.url, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers=headers
            )

        initialize_response = post_legacy_request(
            "ta", "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo={"name": "t", "version": "1"}
        )
        session_id = initialize_response.headers["mcp-session-id"]
        assert [
            post_legacy_request(*arguments).status_code
            for arguments in (("ta", "ping", session_id), ("tb", "ping", session_id), ("ta", "ping", "junk"))
        ] == [200, 404, 404]


@pytest.mark.parametrize("protocol_mode", ["auto", "legacy"])
async def test_access_rules_apply_to_tools_resources_prompts_and_search(api, protocol_mode):
    server = {
        "tokens": {"intern": "ti", "boss": "tb", "unmatched_caller": "tn"},
        "access": [{"callers": ["intern"], "include": ["tag:open"], "read_only": True}, {"callers": ["boss"]}],
    }
    root_settings = {"mode": "search", "prompts": {"pay": {"template": "Use payroll."}}}
    with run_team_server(api, server, root_settings, tools={"payroll": {"resource": True, "listed": True}}) as bridge:
        for token, has_access in (("tb", True), ("ti", False), ("tn", False)):
            async with connect_over_http(bridge.url, token, mode=protocol_mode) as client:
                responses = [await client.list_tools(), await client.list_resources(), await client.list_prompts()]
                responses += [await client.call_tool("search_operations", {"query": "rows"})]
                assert ["pay" in str(response) for response in responses] == [has_access] * 4
                assert "money" not in client.instructions
                for tool, name in (("describe_operation", "payroll"), ("call_read", "payroll")):
                    assert (await client.call_tool(tool, {"name": name})).is_error != has_access
                with nullcontext() if has_access else pytest.raises(MCPError, match="no tool 'call_write'"):
                    assert not (await client.call_tool("call_write", {"name": "add"})).is_error
                assert (
                    "payroll" in get_result_text(await client.call_tool("call_read", {"name": "payrol"}))
                ) == has_access
                for uri in () if has_access else ("data/payroll", "tags/money"):
                    with pytest.raises(MCPError, match="no resource"):
                        await client.read_resource(f"openapi-mcp://a/{uri}")
    assert len(api.requests) == 2


async def test_each_caller_has_a_rate_limit(api):
    with run_team_server(api, {"tokens": {"a": "ta", "b": "tb"}, "rate_limit": "2/hour"}) as bridge:
        for token in ("ta", "tb"):
            async with connect_over_http(bridge.url, token) as client:
                results = [await client.call_tool("first_operation", {}) for _ in range(3)]
                assert ["rate limit" in get_result_text(result) for result in results] == [False, False, True]


@pytest.mark.parametrize("protocol_mode", ["auto", "legacy"])
async def test_each_caller_uses_their_own_api_key(api, protocol_mode):
    api.handler = lambda exchange: exchange.respond(
        [exchange.recorded_request.query["tag"], exchange.recorded_request.headers["authorization"]]
    )

    async def call_as_user(user_index):
        async with connect_over_http(
            bridge.url, f"mcp-token-{user_index}", {"x-my-key": f"own-key-{user_index}"}, mode=protocol_mode
        ) as client:
            for _ in range(5):
                result = await client.call_tool("first_operation", {"tag": str(user_index)})
                assert result.content[0].text == f'["{user_index}","Bearer [redacted]"]'

    tokens = {f"user{user_index}": f"mcp-token-{user_index}" for user_index in range(8)}
    with run_team_server(
        api, {"tokens": tokens}, auth={"caller_header": "X-My-Key"}, env={"OPENAPI_MCP_TOKEN": "shared"}
    ) as bridge:
        await asyncio.gather(*map(call_as_user, range(8)))
        for headers in ({}, {"x-my-key": "Bearer mcp-token-0"}):
            async with connect_over_http(bridge.url, "mcp-token-0", headers, mode=protocol_mode) as client:
                assert "Credential problem" in get_result_text(await client.call_tool("first_operation", {"tag": "0"}))
    assert {
        request.headers["authorization"] == f"Bearer own-key-{request.query['tag']}" for request in api.requests
    } == {True}
    assert "mcp-token" not in str(api.requests) + bridge.log.read_text()


class MockIssuer(MockServer):
    def __init__(self):
        super().__init__(self.handle_request)
        self.rotate_key()

    def rotate_key(self):
        self.key, self.kid = ec.generate_private_key(ec.SECP256R1()), str(time.monotonic())

    def handle_request(self, exchange):
        if exchange.recorded_request.path == "/token":
            subject = jwt.decode(exchange.recorded_request.form["subject_token"], options={"verify_signature": False})[
                "sub"
            ]
            return exchange.respond({"access_token": f"upstream-{subject}", "expires_in": 300})
        key = json.loads(jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key())) | {"kid": self.kid}
        return exchange.respond({"jwks_uri": f"{self.url}/keys", "token_endpoint": f"{self.url}/token", "keys": [key]})

    def issue_token(self, algorithm="ES256", key=None, **overrides):
        claims = {
            "iss": self.url,
            "aud": PUBLIC_URL,
            "sub": "ada",
            "exp": time.time() + 300,
            "scope": "mcp",
        } | overrides
        signing_key = None if algorithm == "none" else jwt.Key.load(key or self.key, algorithm)
        return jwt.encode(
            {name: value for name, value in claims.items() if value}, signing_key, algorithm, {"kid": self.kid}
        )

    def make_server_config(self):
        return {"public_url": PUBLIC_URL, "oauth": {"issuer": self.url, "required_scopes": ["mcp"]}}


def test_jwt_signature_claims_and_scopes_are_verified_and_keys_can_rotate(api):
    with MockIssuer() as issuer, run_team_server(api, issuer.make_server_config()) as bridge:
        invalid_overrides = [
            {"exp": time.time() - 1},
            {"exp": None},
            {"aud": "other"},
            {"aud": None},
            {"iss": "https://other.example"},
        ]
        invalid_overrides += [
            {"algorithm": "none"},
            {"algorithm": "HS256", "key": "k" * 32},
            {"key": ec.generate_private_key(ec.SECP256R1())},
        ]
        assert [get_http_status(bridge, issuer.issue_token(**overrides)) for overrides in invalid_overrides] == [
            401
        ] * len(invalid_overrides)
        assert get_http_status(bridge, issuer.issue_token()) == 200
        rejection = httpx.post(bridge.url, **make_mcp_request("tools/list", issuer.issue_token(scope="other")))
        metadata_path = "/.well-known/oauth-protected-resource/mcp"
        challenge = (
            f'error="insufficient_scope", resource_metadata="https://mcp.example.com{metadata_path}", scope="mcp"'
        )
        assert (rejection.status_code, rejection.headers["www-authenticate"]) == (
            403,
            f'Bearer realm="mcp", {challenge}',
        )
        assert httpx.get(bridge.origin + metadata_path).json()["authorization_servers"] == [issuer.url]
        issuer.rotate_key()
        wait_until(lambda: get_http_status(bridge, issuer.issue_token()) == 200)


async def test_token_exchange_is_cached_for_each_caller(api):
    with MockIssuer() as issuer:
        auth = {"oauth": {"client_id": "bridge", "flow": "token_exchange", "issuer": issuer.url}}
        with run_team_server(api, issuer.make_server_config() | {"tokens": {"robot": "static"}}, auth=auth) as bridge:
            for token in (issuer.issue_token(sub="ada"), issuer.issue_token(sub="bob"), "static"):
                async with connect_over_http(bridge.url, token) as client:
                    assert [(await client.call_tool("first_operation", {})).is_error for _ in range(2)] == [
                        token == "static"
                    ] * 2
        assert sum(request.path == "/token" for request in issuer.requests) == 2
    assert [request.headers["authorization"][-3:] for request in api.requests] == ["ada", "ada", "bob", "bob"]


async def test_call_is_audited_measured_and_traced_without_its_arguments(api):
    traceparent = f"00-{'a' * 32}-{'b' * 16}-01"
    with MockServer() as collector:
        with run_team_server(
            api, {"tokens": {"ada": "ta"}}, auth=SECRET, env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        ) as bridge:
            async with connect_over_http(bridge.url, "ta", {"traceparent": traceparent, "baggage": "a=1"}) as client:
                await client.call_tool("first_operation", {"tag": "private"})
            metrics = httpx.get(f"{bridge.origin}/metrics", headers={"authorization": "Bearer ta"}).text
        spans = b"".join(request.body for request in collector.requests)
    (audit_line,) = (line for line in bridge.read_log_lines() if line["message"] == "call")
    assert (
        audit_line.items()
        >= {"caller": "ada", "tool": "first_operation", "status": 200, "size": 2, "outcome": "ok"}.items()
    )
    assert 'openapi_mcp_calls_total{outcome="ok",tool="first_operation"} 1.0' in metrics
    upstream_headers = api.requests[0].headers
    assert (
        upstream_headers["traceparent"][:36],
        upstream_headers["traceparent"] != traceparent,
        "baggage" in upstream_headers,
    ) == (traceparent[:36], True, False)
    assert b"tools/call first_operation" in spans
    assert "private" not in bridge.log.read_text() + metrics + str(spans)


def test_metrics_hide_names_of_tools_that_the_caller_cannot_access(api):
    rules = [{"callers": ["boss"]}, {"callers": ["intern"], "include": ["first_operation"]}]
    with run_team_server(api, {"tokens": {"intern": "ti", "boss": "tb"}, "access": rules}) as bridge:
        for token, name in (("tb", "first_operation"), ("tb", "add"), ("tb", "payroll"), ("ti", "payroll")):
            httpx.post(bridge.url, **make_mcp_request("tools/call", token, name=name))
        boss_page, intern_page = (
            httpx.get(f"{bridge.origin}/metrics", headers={"authorization": f"Bearer {token}"}).text
            for token in ("tb", "ti")
        )
    assert 'openapi_mcp_calls_total{outcome="ok",tool="payroll"} 1.0' in boss_page
    assert "payroll" not in intern_page
    assert sorted(line for line in intern_page.splitlines() if line.startswith("openapi_mcp_calls_total")) == [
        'openapi_mcp_calls_total{outcome="error",tool="(other)"} 1.0',
        'openapi_mcp_calls_total{outcome="ok",tool="(other)"} 2.0',
        'openapi_mcp_calls_total{outcome="ok",tool="first_operation"} 1.0',
    ]


def test_traceparent_reaches_the_api_without_an_exporter(api):
    traceparent = f"00-{'a' * 32}-{'b' * 16}-01"
    with run_team_server(api, {}) as bridge:
        for headers in ({}, {"traceparent": traceparent}, {}):
            request = make_mcp_request("tools/call", name="first_operation")
            httpx.post(bridge.url, json=request["json"], headers=request["headers"] | headers)
    assert [request.headers.get("traceparent") for request in api.requests] == [None, traceparent, None]
