"""Tests of externally issued tokens, claim rules, CORS, forwarded addresses and session eviction."""

import time

import httpx
import pytest

from openapi_mcp.model.call import Caller
from openapi_mcp.server import sessions
from openapi_mcp.server.asgi_app import HttpApp
from openapi_mcp.server.mcp_server import BridgeServer
from tests.server.test_team import DOCUMENT, PUBLIC_URL, MockIssuer, get_http_status, run_team_server
from tests.server.test_transports import make_handshake_lines
from tests.support import make_mcp_request


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("rule", "claims", "applies"),
    [
        ({"groups": "finance"}, {"groups": ["it", "finance"]}, True),
        ({"groups": "finance"}, {"groups": "finance"}, True),
        ({"groups": "finance"}, {"groups": "finance-guests"}, False),
        ({"groups": "finance"}, {"groups": {"finance": False}}, False),
        ({"groups": "*"}, {}, False),
        ({"groups": []}, {"groups": ["a"]}, False),
        ({"groups": "[ab]"}, {"groups": ["a"]}, False),
        ({"groups": ["a", 7]}, {"groups": [7]}, True),
        ({"groups": "a", "staff": True}, {"groups": ["a"], "staff": False}, False),
        ({"realm_access.roles": "admin"}, {"realm_access": {"roles": ["admin"]}}, True),
        ({"https://a.example/roles": "admin"}, {"https://a.example/roles": ["admin"]}, True),
        ({"email": "*@a.example"}, {"email": "ada@a.example"}, True),
        ({"email": "*@a.example"}, {"email": "ada@a.example", "email_verified": False}, False),
    ],
)
async def test_access_rule_matches_claims(make_bridge, rule, claims, applies):
    bridge = make_bridge(DOCUMENT, access=[{"claims": rule}])
    assert bool(bridge.tools(Caller("ada", asgi_scope={}, claims=claims))) == applies


def test_scopes_are_advertised_and_audit_claim_and_rejection_reason_are_logged(api):
    with MockIssuer() as issuer:
        server = issuer.make_server_config() | {"audit_claim": "upn"}
        server["oauth"]["scopes"] = ["api://app/mcp"]
        with run_team_server(api, server) as bridge:
            assert 'scope="api://app/mcp"' in httpx.post(bridge.url, json={}).headers["www-authenticate"]
            token = issuer.issue_token(scope=None, scp="mcp", upn="ada@example.com")
            httpx.post(bridge.url, **make_mcp_request("tools/call", token, name="read_result", arguments={"id": "a"}))
            rejection = httpx.post(bridge.url, **make_mcp_request("tools/list", issuer.issue_token(aud="api://other")))
    assert [line["user"] for line in bridge.read_log_lines() if "tool" in line] == ["ada@example.com"]
    assert "for 'api://other'" in bridge.log.read_text() and "api://other" not in rejection.text


def test_opaque_token_is_introspected(api):
    valid_claims = {"active": True, "sub": "ada", "aud": [PUBLIC_URL], "scope": "mcp", "exp": time.time() + 99}
    invalid_overrides = [
        {"active": False},
        {"aud": "other"},
        {"aud": None},
        {"exp": 1},
        {"iss": "x"},
        {"token_type": "Refresh"},
    ]
    claims_by_token = {
        str(index): valid_claims | overrides for index, overrides in enumerate([{}, {"scope": ""}, *invalid_overrides])
    }
    with MockIssuer() as issuer:
        discovery = {"introspection_endpoint": f"{issuer.url}/introspect"}
        issuer.handler = lambda exchange: exchange.respond(
            claims_by_token[exchange.recorded_request.form["token"]]
            if exchange.recorded_request.path == "/introspect"
            else discovery
        )
        server = issuer.make_server_config()
        server["oauth"] |= {"client_id": "bridge", "client_secret": "made-up"}
        with run_team_server(api, server) as bridge:
            assert [get_http_status(bridge, token) for token in claims_by_token] == [200, 403] + [401] * len(
                invalid_overrides
            )
            issuer.set_response(status=500)
            assert (get_http_status(bridge, "0"), get_http_status(bridge, "new")) == (200, 503)
    assert issuer.requests[-1].headers["authorization"].startswith("Basic ")


def test_cors_applies_only_to_allowed_origins(api):
    with run_team_server(api, {"tokens": {"ada": "ta"}, "allowed_origins": ["https://app.example"]}) as bridge:
        for origin, expected_origin in (
            ("https://app.example", "https://app.example"),
            ("https://other.example", None),
        ):
            preflight_headers = {"origin": origin, "access-control-request-method": "POST"}
            preflight = httpx.options(
                bridge.url, headers=preflight_headers | {"access-control-request-headers": "authorization"}
            )
            rejection = httpx.post(bridge.url, headers={"origin": origin})
            assert [response.headers.get("access-control-allow-origin") for response in (preflight, rejection)] == [
                expected_origin
            ] * 2
        page = httpx.get(f"{bridge.url}/approve/a", headers={"origin": "https://app.example"})
        assert "access-control-allow-origin" not in page.headers


def test_forwarded_address_may_include_a_port(api):
    with run_team_server(
        api, {"allowed_ips": ["192.0.2.7", "2001:db8::7"], "trusted_proxies": ["127.0.0.1"]}
    ) as bridge:
        hops = ["192.0.2.7:5123", "[2001:db8::7]:5123", "2001:db8::7", "192.0.2.7:1, 127.0.0.1:2", "192.0.2.8:7"]
        assert [get_http_status(bridge, x_forwarded_for=hop) for hop in hops] == [200, 200, 200, 200, 403]


@pytest.mark.anyio
async def test_least_recently_used_session_is_evicted_at_the_limit(make_bridge, monkeypatch):
    monkeypatch.setattr(sessions, "_MAX_SESSIONS", 3)
    app = HttpApp(BridgeServer(make_bridge(DOCUMENT)))
    headers = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
    async with app.run(), httpx.AsyncClient(transport=httpx.ASGITransport(app), headers=headers) as http:

        async def send_ping(session_id):
            message = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
            return (
                await http.post("http://localhost/mcp", json=message, headers={"mcp-session-id": session_id})
            ).status_code

        session_ids = []
        for _ in range(5):
            session_ids.append(
                (await http.post("http://localhost/mcp", content=make_handshake_lines().splitlines()[0])).headers[
                    "mcp-session-id"
                ]
            )
            await send_ping(session_ids[0])
        assert [await send_ping(session_id) for session_id in session_ids] == [200, 404, 404, 200, 200]
        for _ in range(5):  # deleted sessions do not count towards the limit
            await http.delete("http://localhost/mcp", headers={"mcp-session-id": session_ids.pop()})
            session_ids.append(
                (await http.post("http://localhost/mcp", content=make_handshake_lines().splitlines()[0])).headers[
                    "mcp-session-id"
                ]
            )
        assert await send_ping(session_ids[0]) == 200
