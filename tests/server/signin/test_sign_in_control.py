"""Tests of rotation, revocation and the `sessions` commands, against running bridges."""

import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from openapi_mcp.server.signin.oauth_provider import matches_resource
from tests.sandbox.support import parse_suggested_arguments
from tests.server.signin.support import MockHost, MockIdentityProvider, run_sign_in_server, write_sign_in_config
from tests.support import run_cli, run_server

URL = "http://127.0.0.1:7/mcp"  # never requested


@pytest.fixture
def provider():
    with MockIdentityProvider() as provider:
        yield provider


def run_sessions(*arguments):
    return run_cli("sessions", *arguments, "-c", "c.yaml")


def test_parallel_refreshes_work_and_late_reuse_revokes(provider):
    with run_sign_in_server(provider, sign_in={"refresh_grace_seconds": 4}, audit_claim="email") as bridge:
        host = MockHost(bridge.url).sign_in()
        first_token = host.tokens["refresh_token"]
        assert MockHost(bridge.url).refresh_access_token(first_token).status_code == 400
        with ThreadPoolExecutor(5) as pool:
            siblings = [response.json() for response in pool.map(host.refresh_access_token, [first_token] * 5)]
        time.sleep(4.1)
        for tokens in siblings:
            tokens = host.refresh_access_token(tokens["refresh_token"]).json()
            assert '"who":"ada"' in host.call_tool_for_text(token=tokens["access_token"])
        assert host.refresh_access_token(first_token).status_code == 400
        assert host.call_tool(token=tokens["access_token"]).status_code == 401
        assert host.refresh_access_token(tokens["refresh_token"]).status_code == 400
        log_text = bridge.log.read_text()
        assert "Revoked a sign-in of 'ada' ('ada@example.com')" in log_text
        assert log_text.count("Rejected a token of 'ada' ('ada@example.com')") == 4
        assert log_text.count("example.com'). The sign-in has ended: the grant was revoked. ") == 2

        code = host.get_authorization_code()
        assert host.redeem_code(code, resource="http://127.0.0.1:7/mcp").json()["error"] == "invalid_target"
        assert host.redeem_code(code, resource=bridge.url.replace("http", "HTTP")).is_success


def test_revoke_ends_every_sign_in_of_one_user_on_every_replica(provider):
    with (
        run_sign_in_server(provider, audit_claim="email") as bridge,
        run_server("-c", "c.yaml") as replica,
    ):
        assert "No user is signed in" in run_sessions("list").stderr
        hosts = [MockHost(bridge.url, client_name=name).sign_in() for name in ("Editor", "A\x1b[2J\u202e\nB")]
        bob = MockHost(bridge.url, "bob").sign_in()
        unredeemed_code = hosts[0].get_authorization_code()
        link = re.search(r"http://\S+", hosts[0].call_tool_for_text("delete", tag="pending"))[0]
        page = hosts[0].open_link(link)
        approved_link = re.search(r"http://\S+", hosts[0].call_tool_for_text("delete"))[0]
        assert "Allowed" in hosts[0].submit_consent(hosts[0].open_link(approved_link), follow_redirects=True).text
        Path("spec.yaml").unlink()

        rows = json.loads(run_sessions("list", "--format", "json").stdout)
        assert [(row["user"], row["subject"]) for row in rows] == [
            (f"{name}@example.com", name) for name in ("ada", "ada", "bob")
        ]
        assert rows[0]["client"] == "Editor" and rows[0]["signed_in_at"] <= rows[0]["last_refresh_at"]
        table = run_sessions("list").stdout
        assert len(table.splitlines()) == 4 and not {"\x1b", "\u202e"} & set(table)
        unknown = run_sessions("revoke", "eve")
        assert unknown.exit_code == 2 and "No sign-in has the subject or the `email` 'eve'" in unknown.stderr

        assert "Revoked 3 sign-ins of 'ada'" in run_sessions("revoke", "Ada@example.com").stdout
        for url in (bridge.url, replica.url):
            assert [host.call_tool(url=url).status_code for host in (*hosts, bob)] == [401, 401, 200]
        assert hosts[0].refresh_access_token(hosts[0].tokens["refresh_token"]).status_code == 400
        assert hosts[0].redeem_code(unredeemed_code).status_code == 400
        assert hosts[0].submit_consent(page).status_code == 404
        assert "needs the user's confirmation" in hosts[0].sign_in().call_tool_for_text("delete")
        assert "DELETE" not in [request.method for request in provider.get_api_requests()]


def test_revoke_stops_running_script_that_uses_shared_credential(provider):
    provider.access_tokens["shared-token"] = ("service", time.time() + 600)
    has_request, is_revoked = threading.Event(), threading.Event()

    def handle_request(exchange):
        if exchange.recorded_request.path == "/me":
            has_request.set()
            is_revoked.wait(30)
        return provider.handle_request(exchange)

    provider.handler = handle_request
    settings = {"auth": "shared-token", "access": [{"callers": ["*"]}], "root_settings": {"scripts": "on"}}
    with run_sign_in_server(provider, **settings) as bridge, ThreadPoolExecutor(1) as pool:
        host = MockHost(bridge.url).sign_in()
        result = pool.submit(host.call_tool_for_text, "script_read", code="await api.get()\nawait api.get(tag='b')")
        assert has_request.wait(60), result.result()
        assert run_sessions("revoke", "ada").exit_code == 0
        is_revoked.set()
        assert "The sign-in has ended" in result.result()
    assert len(provider.get_api_requests()) == 1


def test_paused_script_resumes_only_with_the_sign_in_that_started_it(provider):
    root_settings = {"scripts": "on", "script_limits": {"pause_seconds": 0.1}}
    with run_sign_in_server(provider, root_settings=root_settings) as bridge:
        host, second_host = (MockHost(bridge.url).sign_in() for _ in range(2))
        code = "await api.get()\nawait asyncio.sleep(0.3)\nawait api.get(tag='b')"
        arguments = parse_suggested_arguments(host.call_tool_for_text("script_read", code=code), "script_read")
        assert "no paused" in second_host.call_tool_for_text("script_read", **arguments)
        host.tokens = host.refresh_access_token(host.tokens["refresh_token"]).json()
        while arguments:
            text = host.call_tool_for_text("script_read", **arguments)
            arguments = parse_suggested_arguments(text, "script_read")
        assert '"tag":"b"' in text


def test_ambiguous_user_and_wrong_key_revoke_nothing(provider):
    provider.groups = {"ada": ["bob"], "bob": []}
    with run_sign_in_server(provider, audit_claim="groups") as bridge:
        hosts = [MockHost(bridge.url, name).sign_in() for name in ("ada", "bob")]
        result = run_sessions("revoke", "bob")
        assert result.exit_code == 2 and "'subject:ada', 'subject:bob'" in result.stderr
        assert run_sessions("revoke", "subject:bob").exit_code == 0
        write_sign_in_config(provider, bridge.url, state_key="made-up-" + "x" * 32)
        result = run_sessions("revoke", "ada")
        assert result.exit_code == 2 and "Cannot decrypt 1 sign-in" in result.stderr
        assert [host.call_tool().status_code for host in hosts] == [200, 401]


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"store": "memory"}, "in memory or in a temporary file"),
        ({"store": "", "workers": 2}, "in memory or in a temporary file"),
        ({"store": "sqlite:missing.db"}, "missing.db does not exist"),
        ({"state_key": "${UNSET_STATE_KEY}"}, "UNSET_STATE_KEY is not set"),
        ({"store": "${UNSET_STORE}"}, "UNSET_STORE is not set"),
    ],
)
def test_unusable_store_is_reported(provider, settings, expected_message):
    write_sign_in_config(provider, URL, **settings)
    result = run_sessions("list")
    assert result.exit_code == 2 and expected_message in result.stderr


@pytest.mark.parametrize(
    ("resource", "is_match"),
    [
        ("HTTPS://MCP.Example.com/team/mcp/", True),
        ("https://mcp.example.com:443", True),
        ("https://mcp.example.com/Team/mcp", False),
        ("https://mcp.example.com/team/mcp?a=b", False),
        ("https://user@mcp.example.com/team/mcp", False),
        ("http://mcp.example.com/team/mcp", False),
        ("https://[", False),
    ],
)
def test_resource_ignores_case_of_scheme_and_host_only(resource, is_match):
    assert matches_resource(resource, "https://mcp.example.com/team/mcp") is is_match
