"""Credential placement, credential sources, custom `httpx.Auth` flows, TLS, and redaction of echoed credentials."""

import asyncio
import base64
import gc
import json
import secrets
import socket
import ssl
import stat
import sys
from urllib.parse import quote

import httpx
import pytest
import trustme

from openapi_mcp import Bridge, ConfigError
from openapi_mcp.model.call import Caller
from tests.support import SECRET, MockServer, add_security, make_operation, make_parameter, make_spec, write_file

pytestmark = pytest.mark.anyio
UNSECURED_SPEC = make_spec(
    {"GET /r": {}, "POST /r": {"operationId": "add"}, "GET /open": {"operationId": "open", "security": []}}
)
BEARER, BASIC = {"type": "http", "scheme": "bearer"}, {"type": "http", "scheme": "basic"}


def make_api_key_scheme(location, name="k"):
    return {"type": "apiKey", "in": location, "name": name}


def get_sent_credentials(request):
    return request.query | {
        name: value for name, value in request.headers.items() if name in ("authorization", "k", "j", "cookie")
    }


@pytest.mark.parametrize(
    ("schemes", "token", "expected_credentials"),
    [
        ({}, "t", {"authorization": "Bearer t"}),
        ({"s": BEARER}, "Bearer t", {"authorization": "Bearer t"}),
        ({"s": BASIC}, "u:p", {"authorization": "Basic dTpw"}),
        ({"s": make_api_key_scheme("header")}, "t\n", {"k": "t"}),
        ({"s": make_api_key_scheme("query")}, "a&b", {"k": "a&b"}),
        ({"s": make_api_key_scheme("cookie")}, "t", {"cookie": "k=t"}),
        (
            {
                "a": BASIC,
                "b": make_api_key_scheme("query"),
                "c": make_api_key_scheme("header", "Sudo"),
                "d": make_api_key_scheme("header", "Authorization"),
            },
            "token t",
            {"authorization": "token t"},
        ),
        ({"s": {"type": "http", "scheme": "digest"}}, "u:p", {}),
    ],
)
async def test_token_is_sent_in_location_that_scheme_specifies(
    api, make_bridge, monkeypatch, schemes, token, expected_credentials
):
    monkeypatch.setenv("OPENAPI_MCP_TOKEN", token)
    bridge = make_bridge(add_security(UNSECURED_SPEC, **schemes))
    await bridge.call("first_operation")
    await bridge.call("open")
    assert list(map(get_sent_credentials, api.requests)) == [expected_credentials, {}]


@pytest.mark.parametrize("variable", ["OPENAPI_MCP_TOKEN", "OPENAPI_MCP_AUTH_S"])
async def test_lone_surrogate_in_credential_variable_raises_config_error(api, make_bridge, monkeypatch, variable):
    monkeypatch.setenv(variable, f"{SECRET}\udc80")
    with pytest.raises(ConfigError, match=f"{variable} is not valid UTF-8") as caught:
        await make_bridge(add_security(UNSECURED_SPEC, s=BEARER)).call("first_operation")
    assert SECRET not in str(caught.value)
    assert api.requests == []


async def test_combined_and_optional_schemes_send_their_credentials(api, make_bridge, monkeypatch):
    schemes = {"app-id": make_api_key_scheme("header"), "appKey": make_api_key_scheme("query", "j")}
    document = add_security(UNSECURED_SPEC, [{"app-id": [], "appKey": []}], **schemes)
    assert "Set OPENAPI_MCP_AUTH_APP_ID and OPENAPI_MCP_AUTH_APPKEY." in next(make_bridge(document).get_warnings())
    monkeypatch.setenv("OPENAPI_MCP_AUTH_APP_ID", "1")
    await make_bridge(document, schemes={"appKey": "2"}).call("first_operation")
    await make_bridge(add_security(UNSECURED_SPEC, [{}, {"app-id": []}], **schemes)).call("first_operation")
    assert list(map(get_sent_credentials, api.requests)) == [{"k": "1", "j": "2"}, {"k": "1"}]


async def test_api_key_parameter_is_omitted_from_input_schema(api, make_bridge):
    bridge = make_bridge(
        add_security(
            make_spec({"GET /r": make_operation(make_parameter("k", required=True))}), s=make_api_key_scheme("query")
        ),
        auth="t",
    )
    assert "k" not in bridge.tools()[0].input_schema["properties"]
    await bridge.call("first_operation")
    assert api.requests[0].query == {"k": "t"}


async def test_401_note_names_the_token_variable(api, make_bridge):
    api.set_response(status=401)
    assert (
        "Set OPENAPI_MCP_TOKEN."
        in (await make_bridge(add_security(UNSECURED_SPEC, s=BEARER)).call("first_operation")).notes[0]
    )


async def test_operation_server_receives_credentials_only_if_in_credential_origins(api, make_bridge):
    with MockServer() as other_server:
        document = make_spec({"GET /r": {"servers": [{"url": other_server.url}]}}, servers=[{"url": api.url}])
        for credential_origins in ([], [other_server.url]):
            await make_bridge(
                document, base_url="", auth="t", headers={"J": "1"}, credential_origins=credential_origins
            ).call("first_operation")
        assert list(map(get_sent_credentials, other_server.requests)) == [{}, {"authorization": "Bearer t", "j": "1"}]
        await make_bridge(document).call("first_operation")
        assert len(api.requests) == 1


@pytest.mark.parametrize(
    "encoded_secret",
    [
        SECRET,
        quote(SECRET, safe=""),
        quote(SECRET, safe="").replace("%2F", "%2f").replace("%2B", "%2b"),
        SECRET.replace("/", "\\/"),
        "".join(f"\\u{ord(character):04x}" for character in SECRET),
        *(base64.b64encode(f"{prefix}{SECRET}".encode()).decode() for prefix in ("", "u:", "Bearer ")),
    ],
)
@pytest.mark.parametrize("status", [200, 401])
async def test_echoed_credential_is_redacted(api, make_bridge, encoded_secret, status):
    api.set_response(f'{{"echo": "{encoded_secret}"}}'.encode(), status, location=f"/x?k={quote(SECRET, safe='')}")
    result = await make_bridge(UNSECURED_SPEC, auth=SECRET).call("first_operation")
    assert "[redacted]" in result.json()["echo"]
    assert "0123456789" not in repr(result)


async def test_select_cannot_reveal_credential(api, make_bridge):
    api.set_response({"echo": SECRET})
    assert (
        await make_bridge(UNSECURED_SPEC, auth=SECRET).call("first_operation", {"_select": "reverse(echo)"})
    ).json() == "]detcader["


async def test_non_secret_values_are_not_redacted(api, make_bridge):
    data = {"v": 2, "user": "admin", "tenant": "0f8fad5b-d9cb-469f-a165-70867728950e", "team": "platform-team"}
    api.set_response(data)
    headers = {"X-Version": "2", "X-Tenant-Id": data["tenant"], "X-Team": data["team"]}
    bridge = make_bridge(UNSECURED_SPEC, headers=headers, auth={"username": "admin", "password": "admin"})
    assert (await bridge.call("first_operation")).json() == data


async def test_preview_redacts_credentials(make_bridge):
    preview = str(
        make_bridge(
            add_security(UNSECURED_SPEC, s=make_api_key_scheme("query")), auth="abc", headers={"X-Api-Key": "xy"}
        ).preview("first_operation")
    )
    assert "abc" not in preview
    assert "x-api-key: [redacted]" in preview


class MockOAuthProvider(MockServer):
    def __init__(self, lifetime=3600):
        def issue_token(exchange):
            request_count = len(self.requests)
            exchange.respond(
                {
                    "access_token": f"access-token-{request_count}",
                    "refresh_token": f"r{request_count}",
                    "expires_in": lifetime,
                }
            )

        super().__init__(issue_token)

    def make_auth_config(self, **overrides):
        return {"oauth": {"client_id": "me", "client_secret": SECRET, "token_url": self.url, **overrides}}


async def test_concurrent_calls_share_one_token_and_one_renewal(api, make_bridge):
    with MockOAuthProvider() as provider:
        bridge = make_bridge(UNSECURED_SPEC, auth=provider.make_auth_config(scopes=["a", "b"]))
        await asyncio.gather(*(bridge.call("first_operation") for _ in range(20)))
        assert [request.form for request in provider.requests] == [{"grant_type": "client_credentials", "scope": "a b"}]
        api.handler = lambda exchange: exchange.respond(
            exchange.recorded_request.headers,
            200 if exchange.recorded_request.headers["authorization"].endswith("2") else 401,
        )
        results = await asyncio.gather(*(bridge.call("add") for _ in range(20)))
        assert len(provider.requests) == 2
        assert {result.json()["authorization"] for result in results} == {"Bearer [redacted]"}
        api.requests.clear()
        api.set_response(status=401)
        assert "rejected the credentials" in (await bridge.call("first_operation")).notes[0]
        assert len(api.requests) == 2


async def test_rotated_refresh_token_is_saved_with_owner_only_permissions(make_bridge, home):
    with MockOAuthProvider(lifetime=0.001) as provider:
        for _ in range(2):
            await make_bridge(UNSECURED_SPEC, auth=provider.make_auth_config(refresh_token="first")).call(
                "first_operation"
            )
        assert [request.form["refresh_token"] for request in provider.requests] == ["first", "r1"]
    (login_file,) = home.rglob("*.json")
    assert stat.S_IMODE(login_file.stat().st_mode) == 0o600
    assert json.loads(login_file.read_text())["version"] == 1


async def test_rejected_grant_sends_no_api_request_and_redacts_secret(api, make_bridge):
    with MockOAuthProvider() as provider:
        provider.set_response({"error": "invalid_client", "error_description": f"bad {SECRET}"}, 401)
        result = await make_bridge(UNSECURED_SPEC, auth=provider.make_auth_config()).call("add")
    assert (
        result.text == "Credential problem: The OAuth provider rejected the request: invalid_client (bad [redacted])."
    )
    assert api.requests == []


async def test_token_file_is_reread_after_401(api, make_bridge):
    bridge = make_bridge(UNSECURED_SPEC, auth={"file": str(write_file("token", "old\n"))})
    await bridge.call("first_operation")
    write_file("token", "\ufeffnew\r\n")
    api.handler = lambda exchange: exchange.respond(
        status=200 if exchange.recorded_request.headers["authorization"] == "Bearer new" else 401
    )
    assert (await bridge.call("first_operation")).status == 200


async def test_command_supplies_token_and_its_output_is_hidden_on_failure(api, make_bridge):
    await make_bridge(UNSECURED_SPEC, auth={"command": [sys.executable, "-c", "print('a;b')"]}).call("first_operation")
    assert get_sent_credentials(api.requests[0]) == {"authorization": "Bearer a;b"}
    result = await make_bridge(
        UNSECURED_SPEC, auth={"command": [sys.executable, "-c", f"print({SECRET!r}); exit(3)"]}
    ).call("first_operation")
    assert "exited with 3" in result.text
    assert SECRET not in result.text


async def test_httpx_auth_is_applied_and_redacted(api, make_bridge):
    api.handler = lambda exchange: exchange.respond(exchange.recorded_request.headers["authorization"])
    result = await make_bridge(UNSECURED_SPEC, http_auth=httpx.BasicAuth("user", SECRET)).call("first_operation")
    assert api.requests[0].headers["authorization"].startswith("Basic dXNlcj")
    assert result.json() == "Basic [redacted]"


async def test_mutual_tls_requires_ca_and_client_certificate(make_bridge, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("me@example.com").private_key_and_cert_chain_pem.write_to_path(tmp_path / "me.pem")
    with MockServer(tls=context) as tls_server:

        async def call_with_tls(**tls):
            return await make_bridge(UNSECURED_SPEC, base_url=tls_server.url, tls=tls, retries=0).call(
                "first_operation"
            )

        assert "set `tls.ca`" in (await call_with_tls()).text
        assert (await call_with_tls(ca="ca.pem")).is_error
        assert tls_server.requests == []
        assert (await call_with_tls(ca="ca.pem", cert="me.pem")).status == 200
        with pytest.raises(ConfigError, match=r"missing\.pem"):
            await call_with_tls(ca="missing.pem")


async def test_secret_with_html_entities_is_redacted(api, make_bridge):
    api.set_response(f"<p>Bad key {SECRET.replace('/', '&#x2F;')}</p>".encode(), 403, content_type="text/html")
    assert (await make_bridge(UNSECURED_SPEC, auth=SECRET).call("first_operation")).text == "Bad key [redacted]"


async def test_response_headers_are_redacted(api, make_bridge):
    api.set_response(x_echo=f"Bearer {SECRET}", set_cookie="sid=1", etag="v1")
    headers = (await make_bridge(UNSECURED_SPEC, auth=SECRET).reply("first_operation")).headers
    assert [headers[name] for name in ("x-echo", "set-cookie", "etag")] == ["Bearer [redacted]", "[redacted]", "v1"]


async def test_httpx_auth_can_send_multiple_requests_and_read_bodies(api, make_bridge):
    class TicketAuth(httpx.Auth):
        requires_response_body = True

        def auth_flow(self, request):
            response = yield request
            request.headers["x-ticket"] = response.json()["ticket"]
            yield request

    api.handler = lambda exchange: exchange.respond(
        {"ticket": SECRET}, 200 if "x-ticket" in exchange.recorded_request.headers else 401
    )
    result = await make_bridge(UNSECURED_SPEC, http_auth=TicketAuth()).call("first_operation")
    assert (result.status, result.json()) == (200, {"ticket": "[redacted]"})


async def test_http_auth_requires_api_name_with_multiple_apis(api):
    write_file("spec.yaml", UNSECURED_SPEC)
    apis = {name: {"spec": "spec.yaml", "base_url": f"{api.url}/{name}"} for name in ("east", "west")}
    config, auth = write_file("c.yaml", {"version": 1, "apis": apis}), httpx.BasicAuth("u", "p")
    async with Bridge.from_config(config, http_auth={"west": auth}) as bridge:
        await bridge.call("east_first_operation")
        await bridge.call("west_first_operation")
    assert list(map(get_sent_credentials, api.requests)) == [{}, {"authorization": "Basic dTpw"}]
    for http_auth, expected_error in (
        (auth, "several APIs"),
        ({"wset": auth}, "Did you mean west"),
        ({"west": "t"}, "httpx.Auth"),
    ):
        with pytest.raises(ConfigError, match=expected_error):
            Bridge.from_config(config, http_auth=http_auth)


def find_strings_containing(text):
    """Yield every live string in the process that contains `text`, other than `text` itself."""
    gc.collect()
    pending, visited_ids = gc.get_objects(), set()
    while pending:
        for member in gc.get_referents(pending.pop()):
            if isinstance(member, str) and member is not text and text in member:
                yield member
            elif isinstance(member, tuple | dict) and not gc.is_tracked(member) and id(member) not in visited_ids:
                visited_ids.add(id(member))
                pending.append(member)


@pytest.mark.parametrize("status", [200, 401])
async def test_caller_secrets_are_not_retained_after_call(make_bridge, status):
    def echo_authorization(request):
        return httpx.Response(status, stream=httpx.ByteStream(request.headers["authorization"].encode()))

    marker = secrets.token_hex(8)
    bridge = make_bridge(
        UNSECURED_SPEC, auth={"caller_header": "X-Key"}, http_transport=httpx.MockTransport(echo_authorization)
    )
    caller = Caller("ada", f"token-{marker}", {"x-key": f"key/{marker}"})
    assert (await bridge.call("first_operation", caller=caller)).text == "Bearer [redacted]"
    assert list(find_strings_containing(marker))
    del caller
    assert list(find_strings_containing(marker)) == []


API_KEY = "live0AbCdEf0123456789XyZ"


@pytest.mark.parametrize("separator", ["<wbr>", "</b>", "&shy;", "\u200b"])
async def test_secret_split_by_html_markup_is_redacted(api, make_bridge, separator):
    api.set_response(f"<p>Bad key <b>{API_KEY[:9]}{separator}{API_KEY[9:]}</p>".encode(), 403, content_type="text/html")
    assert (await make_bridge(UNSECURED_SPEC, auth=API_KEY).call("first_operation")).text == "Bad key [redacted]"


async def test_secret_concatenated_by_template_or_filename_is_redacted(api, make_bridge):
    api.set_response({"a": API_KEY[:9], "b": API_KEY[9:]})
    tool_settings = {"*": {"template": "{{ data.a }}{{ data.b }}"}}
    assert (
        await make_bridge(UNSECURED_SPEC, auth=API_KEY, tools=tool_settings).call("first_operation")
    ).text == "[redacted]"
    disposition = f"attachment; filename*0={API_KEY[:9]}; filename*1={API_KEY[9:]}"
    api.set_response(b"\0", content_type="application/zip", content_disposition=disposition)
    assert API_KEY not in repr(await make_bridge(UNSECURED_SPEC, auth=API_KEY).call("first_operation"))


@pytest.mark.parametrize(
    ("secret", "response_body", "secret_fragment"),
    [
        ("hunter2", b'{"token hunter2 is bad": 1}', "hunter2"),
        ("123456789012", b'{"pin": 123456789012.0}', "123456789012"),
        ("abcd%2Fefgh1234", b'"abcd%2fefgh1234"', "efgh1234"),
        (f'{{"key":"{API_KEY}"}}', f'{{"got": {{"key": "{API_KEY}"}}}}'.encode(), API_KEY),
    ],
)
async def test_secret_is_redacted_in_keys_numbers_escapes_and_nested_json(
    api, make_bridge, secret, response_body, secret_fragment
):
    api.set_response(response_body, 401)
    assert (
        secret_fragment
        not in (await make_bridge(UNSECURED_SPEC, headers={"X-Api-Key": secret}).call("first_operation")).text
    )


async def test_saved_file_omits_secret_in_duplicate_json_key(api, make_bridge, tmp_path):
    api.set_response(f'{{"t": "{API_KEY}", "t": "x"}}'.encode())
    await make_bridge(UNSECURED_SPEC, auth=API_KEY, files=str(tmp_path)).call("first_operation", {"_save_as": "a.json"})
    assert (tmp_path / "a.json").read_text() == '{"t":"x"}'


async def test_per_call_secrets_are_never_evicted(api, make_bridge):
    class ManyHeadersAuth(httpx.Auth):
        def auth_flow(self, request):
            request.headers.update(
                {"x-key": API_KEY} | {f"x-nonce-{index}": secrets.token_hex() for index in range(80)}
            )
            yield request

    api.set_response([API_KEY])
    assert (await make_bridge(UNSECURED_SPEC, http_auth=ManyHeadersAuth()).call("first_operation")).json() == [
        "[redacted]"
    ]


async def test_preview_for_untrusted_origin_is_redacted(api, make_bridge):
    operation = make_operation(make_parameter("X-Key", "header"), servers=[{"url": "http://127.0.0.1:9"}])
    document = make_spec({"GET /r": operation}, servers=[{"url": api.url}])
    bridge = make_bridge(document, base_url="", auth=API_KEY, tools={"*": {"pin": {"X-Key": API_KEY}}})
    assert bridge.preview("first_operation").headers["x-key"] == "[redacted]"


async def test_auth_flow_token_request_does_not_count_as_api_request(api, make_bridge):
    class TokenRequestAuth(httpx.Auth):
        def auth_flow(self, request):
            yield httpx.Request("POST", f"{api.url}/token")
            yield request

    assert (
        await make_bridge(UNSECURED_SPEC, http_auth=TokenRequestAuth(), rate_limit="1/hour").call("add")
    ).status == 200
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound_socket.getsockname()[1]}"
        assert (
            "Nothing was sent"
            in (await make_bridge(UNSECURED_SPEC, http_auth=TokenRequestAuth(), base_url=url).call("add")).text
        )
