"""The bridge as an OAuth client and as a resource server, against a real provider (oidc-provider)."""

import html
import re
import subprocess
import time

import httpx
import jwt
import pytest

from openapi_mcp import Bridge
from tests.integration.conftest import run_identity_provider
from tests.server.test_team import PUBLIC_URL, get_http_status, run_team_server
from tests.support import COMMAND, find_free_port, make_spec, write_file

pytestmark = pytest.mark.anyio
CLIENT_CREDENTIALS, RESOURCE = ("machine", "made-up: secret+1"), "https://api.example.com"


def write_config(api, provider, **oauth):
    client = {"issuer": provider, "scopes": ["mcp"], "params": {"resource": RESOURCE}} | oauth
    write_file("spec.yaml", make_spec({"GET /r": {}}))
    return write_file(
        "openapi-mcp.yaml",
        {"version": 1, "apis": {"a": {"spec": "spec.yaml", "base_url": api.url, "auth": {"oauth": client}}}},
    )


def decode_claims(provider, request):
    token = request.headers["authorization"].removeprefix("Bearer ")
    return jwt.decode(
        token, jwt.PyJWKClient(f"{provider}/jwks").get_signing_key_from_jwt(token), ["RS256"], audience=RESOURCE
    )


async def test_client_credentials_flow_sends_scoped_token(api, provider):
    async with Bridge.from_config(
        write_config(api, provider, client_id=CLIENT_CREDENTIALS[0], client_secret=CLIENT_CREDENTIALS[1])
    ) as bridge:
        assert (await bridge.call("first_operation")).status == 200
    assert decode_claims(provider, api.requests[0])["scope"] == "mcp"


def sign_in(url):
    """Sign in as a user would, by submitting each form until a page has none."""
    with httpx.Client(follow_redirects=True) as browser:
        page = browser.get(url)
        while form := re.search(r'<form[^>]*action="([^"]+)"(.*?)</form>', page.text, re.S):
            fields = dict(re.findall(r'name="(\w+)" value="([^"]*)"', form[2]))
            page = browser.post(
                html.unescape(form[1]), data=fields | {"login": "ada", "password": "any"}
            ).raise_for_status()


@pytest.mark.parametrize("flow", ["authorization_code", "device"])
async def test_login_then_refresh_then_logout(api, provider, flow):
    config = write_config(api, provider, client_id="cli", flow=flow)
    assert "openapi-mcp login" in run_cli_subprocess("call", "--tool", "first_operation")
    with subprocess.Popen([*COMMAND, "login", "--no-browser"], stderr=subprocess.PIPE, text=True) as login:
        sign_in(login.stderr.readline().removeprefix("Open ").strip())
        assert "Signed in" in login.communicate(timeout=60)[1]
    for _ in range(2):  # refresh tokens are single-use, so the second bridge needs the one that the first saved
        api.requests.clear()
        api.handler = lambda exchange: exchange.respond(status=200 if api.requests[1:] else 401)
        async with Bridge.from_config(config) as bridge:
            assert (await bridge.call("first_operation")).status == 200
        first, second = (decode_claims(provider, request) for request in api.requests)
        assert (second["sub"], first["jti"] != second["jti"]) == ("ada", True)
    run_cli_subprocess("login", "--logout")
    assert "No login is saved" in run_cli_subprocess("call", "--tool", "first_operation")


def run_cli_subprocess(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=60).stdout


def fetch_token(provider, scope="mcp", resource=PUBLIC_URL):
    form = {
        "grant_type": "client_credentials",
        "scope": scope,
        "resource": resource,
        "client_id": CLIENT_CREDENTIALS[0],
        "client_secret": CLIENT_CREDENTIALS[1],
    }
    return httpx.post(f"{provider}/token", data=form).raise_for_status().json()["access_token"]


@pytest.mark.parametrize(("transport", "paths"), [("http", ["/mcp"]), ("sse", ["/sse", "/messages/"])])
def test_invalid_tokens_are_rejected_on_every_route(api, provider, transport, paths):
    # The second provider signs with the same development key, so only `iss` differs.
    with run_identity_provider(find_free_port()) as other_provider:
        wrong_issuer = fetch_token(other_provider)
    valid_token, expired = fetch_token(provider), fetch_token(provider, "mcp short-lived")
    unsigned = jwt.encode(jwt.decode(valid_token, options={"verify_signature": False}), None, "none")
    expected_statuses = {
        expired: 401,
        fetch_token(provider, resource=RESOURCE): 401,
        wrong_issuer: 401,
        unsigned: 401,
        fetch_token(provider, "other"): 403,
    }
    with run_team_server(
        api, {"public_url": PUBLIC_URL, "oauth": {"issuer": provider, "required_scopes": ["mcp"]}}, transport=transport
    ) as bridge:
        time.sleep(1.1)
        for path in (*paths, "/metrics"):
            assert {token: get_http_status(bridge, token, path) for token in expected_statuses} == expected_statuses
            for method in ("GET", "DELETE"):
                responses = {
                    token: httpx.request(method, bridge.origin + path, headers={"authorization": f"Bearer {token}"})
                    for token in expected_statuses
                }
                assert {token: response.status_code for token, response in responses.items()} == expected_statuses
        assert get_http_status(bridge, valid_token, "/metrics" if transport == "sse" else "/mcp") == 200
