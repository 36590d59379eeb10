"""`auth.login`, the OAuth password flow, and saved logins that multiple processes share."""

import asyncio
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from openapi_mcp import Bridge, ConfigError
from openapi_mcp.config.saved_secrets import save_secret
from tests.support import (
    COMMAND,
    STRING,
    MockServer,
    add_security,
    make_object,
    make_request_body,
    make_responses,
    make_spec,
    run_cli,
    write_file,
)

pytestmark = pytest.mark.anyio
PASSWORD = "made-up-{{pass}}-4711"
UNSECURED_SPEC = make_spec(
    {"GET /r": {}, "POST /r": {"operationId": "add"}, "GET /open": {"operationId": "open", "security": []}}
)
DOCUMENT = add_security(UNSECURED_SPEC, jwt={"type": "http", "scheme": "bearer"})
LOGIN_STEPS = [
    {
        "request": "POST /login",
        "json": {"username": "ada", "password": PASSWORD},
        "set": {"Authorization": "Bearer {{ data.access_token }}"},
    },
    {"request": "GET /csrf", "set": {"X-CSRFToken": "{{ data.result }}"}},
]


class SessionApi:
    """A mock API that issues a new token at each login, accepts only the latest, and echoes secrets in responses."""

    def __init__(self):
        self.token_version = 0

    def __call__(self, exchange):
        request = exchange.recorded_request
        if request.path == "/login":
            self.token_version += 1
            return exchange.respond(
                {"access_token": f"made-up-access-{self.token_version}", "refresh_token": "made-up-refresh-77"}
            )
        if request.headers.get("authorization") != f"Bearer made-up-access-{self.token_version}":
            return exchange.respond(status=401)
        if request.path == "/csrf":
            return exchange.respond(
                {"result": "made-up-csrf-token"}, set_cookie="session=made-up-session; Path=/; HttpOnly"
            )
        echoed_values = [*request.headers.values(), PASSWORD, "made-up-refresh-77"]
        return exchange.respond(echoed_values, set_cookie="tracker=1")


def count_logins(api):
    return sum(request.path == "/login" for request in api.requests)


async def test_calls_share_one_login_until_401(api, make_bridge):
    api.handler = session_api = SessionApi()
    bridge = make_bridge(DOCUMENT, auth={"login": LOGIN_STEPS}, base_url=f"{api.url}/v1", headers={"Cookie": "lang=en"})
    results = await asyncio.gather(*(bridge.call("add") for _ in range(30)))
    assert not any(result.is_error or "made-up" in result.text for result in results)
    assert count_logins(api) == 1
    assert api.requests[0].json == {"username": "ada", "password": PASSWORD}

    for _ in range(3):
        session_api.token_version += 1
        assert not any(result.is_error for result in await asyncio.gather(*(bridge.call("open") for _ in range(9))))
    assert count_logins(api) == 4
    last_request = api.requests[-1]
    assert (last_request.path, last_request.headers["x-csrftoken"]) == ("/v1/open", "made-up-csrf-token")
    assert last_request.headers["cookie"] == "lang=en; session=made-up-session"
    assert list(bridge.get_warnings()) == []
    assert bridge.preview("add").headers["x-csrftoken"] == "[redacted]"


async def test_form_login_accepts_redirect_and_csrf_cookie(api, make_bridge):
    def handle_request(exchange):
        if exchange.recorded_request.method == "GET":
            return exchange.respond(b"<form>", content_type="text/html", set_cookie="csrftoken=made-up-token-1")
        return exchange.respond(b"", 302, location="/home", set_cookie="sessionid=made-up-sid-2", x_user="7")

    api.handler = handle_request
    steps = [
        {"request": "GET /in", "set": {"X-CSRFToken": "{{ cookies.csrftoken }}"}},
        {
            "request": "post /in",
            "form": {"pin": 1234},
            "headers": {"X-Once": "1"},
            "set": {"X-U": "{{ headers['X-User'] }}"},
        },
    ]
    await make_bridge(DOCUMENT, auth={"login": steps}).call("first_operation")
    _, form_request, api_request = api.requests
    assert (form_request.form, form_request.headers["x-csrftoken"]) == ({"pin": "1234"}, "made-up-token-1")
    assert api_request.headers["cookie"] == "csrftoken=made-up-token-1; sessionid=made-up-sid-2"
    assert (api_request.headers["x-u"], "x-once" in api_request.headers) == ("7", False)


@pytest.mark.parametrize(
    ("response_body", "status", "expected_error"),
    [
        ({"message": f"Wrong: {PASSWORD}"}, 401, "HTTP 401"),
        ({"error": "no", "tok": "made-up-stray"}, 200, "has the fields error, tok"),
        ({"access_token": None}, 200, "null"),
        ({"access_token": ""}, 200, "empty"),
    ],
)
async def test_rejected_password_is_not_retried(api, make_bridge, response_body, status, expected_error):
    api.set_response(response_body, status)
    bridge = make_bridge(DOCUMENT, auth={"login": LOGIN_STEPS})
    for _ in range(5):
        result = await bridge.call("add")
        assert result.is_error
        assert "POST /login" in result.text and expected_error in result.text and "made-up" not in result.text
    assert len(api.requests) == 1
    assert "15 min" in result.text


async def test_login_is_retried_immediately_after_503(api, make_bridge):
    api.set_response(status=503)
    bridge = make_bridge(DOCUMENT, auth={"login": LOGIN_STEPS})
    assert (await bridge.call("add")).is_error
    api.handler = SessionApi()
    assert not (await bridge.call("add")).is_error


async def test_login_is_throttled_after_two_server_errors(api, make_bridge):
    api.set_response(status=500)
    bridge = make_bridge(DOCUMENT, auth={"login": LOGIN_STEPS})
    for _ in range(6):
        await bridge.call("first_operation")
    assert count_logins(api) == 2


async def test_redirect_to_sign_in_page_renews_session(api, make_bridge):
    session = {"sid": 0}

    def handle_request(exchange):
        if exchange.recorded_request.method == "GET" and exchange.recorded_request.path == "/login":
            return exchange.respond(b'<input type=hidden name="csrf" value="made-up&amp;1">', content_type="text/html")
        if exchange.recorded_request.path == "/login" and exchange.recorded_request.form == {
            "csrf": "made-up&1",
            "user[password]": "right-4711",
        }:
            return exchange.respond(b"", 302, location="/home", set_cookie=f"sid={session['sid']}")
        if exchange.recorded_request.headers.get("cookie") == f"sid={session['sid']}":
            return exchange.respond()
        return exchange.respond(b"", 302, location="/login?next=/")

    def make_login_bridge(password):
        form = {"csrf": "{{ inputs.csrf }}", "user[password]": password}
        return make_bridge(
            DOCUMENT, auth={"login": [{"request": "GET /login"}, {"request": "POST /login", "form": form}]}
        )

    api.handler = handle_request
    bridge = make_login_bridge("right-4711")
    for session_id in range(3):
        session["sid"] = session_id
        assert (await bridge.call("first_operation")).text == "{}"
    session["sid"] += 1
    api.requests.clear()
    assert (await bridge.call("add")).status == 302
    assert len(api.requests) == 1
    assert (await bridge.call("add")).status == 200
    assert "back to the sign-in page" in (await make_login_bridge("wrong").call("first_operation")).text


@pytest.mark.parametrize(
    "step",
    [{"request": "POST /in", "form": {"user[password]": "made-up-4711"}}, {"request": "GET /in?passwd=made-up-4711"}],
)
async def test_password_from_form_or_query_is_redacted_in_error(api, make_bridge, step):
    api.set_response({"got": "made-up-4711"}, 400)
    assert '{"got":"[redacted]"}' in (await make_bridge(DOCUMENT, auth={"login": [step]}).call("first_operation")).text


@pytest.mark.parametrize("ttl", [None, 0])
async def test_login_is_throttled_if_api_rejects_every_session(api, make_bridge, ttl):
    api.handler = lambda exchange: exchange.respond(
        status=401 if exchange.recorded_request.path == "/r" else 200, set_cookie="sid=made-up"
    )
    bridge = make_bridge(DOCUMENT, auth={"login": [{"request": "POST /login"}], "ttl": ttl})
    for _ in range(10):
        assert "rejected the credentials" in (await bridge.call("first_operation")).notes[0]
        await bridge.call("open")
    assert count_logins(api) == 2


async def test_session_is_not_sent_to_another_origin(api, make_bridge):
    with MockServer() as other_server:
        session_api = SessionApi()
        api.handler = lambda exchange: (
            exchange.respond(b"", 302, location=other_server.url)
            if exchange.recorded_request.path == "/r"
            else session_api(exchange)
        )
        await make_bridge(DOCUMENT, auth={"login": LOGIN_STEPS}, redirect_origins=[other_server.url]).call(
            "first_operation"
        )
    assert other_server.requests[0].headers.keys().isdisjoint({"cookie", "authorization", "x-csrftoken"})


async def test_session_is_renewed_after_ttl(api, make_bridge):
    api.handler = SessionApi()
    bridge = make_bridge(DOCUMENT, auth={"login": LOGIN_STEPS, "ttl": 0})
    await bridge.call("first_operation")
    await bridge.call("first_operation")
    assert count_logins(api) == 2


@pytest.mark.parametrize(
    ("auth", "expected_error"),
    [
        ({"login": [{"request": "POST https://example.com/login"}]}, "request"),
        ({"login": [{"request": "POST /a", "json": {}, "form": {"a": "b"}}]}, "not both"),
        ({"login": [{"request": "POST /a", "set": {"A": "{{ data"}}]}, r"login\[0\].set.A"),
        ({"login": [{"request": "POST /a", "set": {"A": "${HOME}"}}]}, "takes no variable"),
        ({"login": [{"request": "POST /a", "set": {"A B": "x"}}]}, "not a valid header"),
        ({"login": LOGIN_STEPS, "token": "t"}, "exactly one"),
        ({"oauth": {"flow": "password"}}, "needs `username`"),
        ({"oauth": {"client_secret": "s"}}, "client_id: is required"),
    ],
)
def test_invalid_auth_config_raises_config_error(auth, expected_error):
    config = write_file(
        "c.yaml", {"version": 1, "apis": {"a": {"spec": str(write_file("s.yaml", DOCUMENT)), "auth": auth}}}
    )
    with pytest.raises(ConfigError, match=expected_error):
        Bridge.from_config(config)


def test_doctor_runs_login_that_init_suggests(api):
    api.handler = SessionApi()
    credentials = make_object(
        username=STRING, password=STRING, provider={"enum": ["db", "ldap"]}, refresh={"type": "boolean"}
    )
    login_operations = {
        "POST /login": make_request_body(credentials) | make_responses(make_object(access_token=STRING)),
        "GET /csrf": make_responses(make_object(result=STRING)),
    }
    document = add_security(make_spec({"GET /r": {}} | login_operations), jwt={"type": "http", "scheme": "bearer"})
    run_cli("init", write_file("s.yaml", document), "--base-url", api.url)
    config = Path("openapi-mcp.yaml")
    before, _, after = config.read_text().partition("own endpoint:\n")
    suggestion, _, rest = after.partition("\n\n")
    config.write_text(f"{before}\n{suggestion.replace('    # ', '    ')}\n{rest}")
    assert len(yaml.safe_load(config.read_text())["apis"]["shop"]["auth"]["login"]) == 2

    variables = {"API_USER": "ada", "API_PASSWORD": PASSWORD}
    result = run_cli("doctor", env=variables)
    assert result.exit_code == 0 and "the cookie session" in result.output
    assert api.requests[0].json == {"username": "ada", "password": PASSWORD, "provider": "db"}
    api.set_response(status=401)
    assert "The login failed at POST /login" in run_cli("doctor", env=variables).output


async def test_spec_url_is_fetched_with_login_session(api):
    session_api = SessionApi()
    api.handler = lambda exchange: (
        exchange.respond(DOCUMENT)
        if exchange.recorded_request.path == "/spec" and "cookie" in exchange.recorded_request.headers
        else session_api(exchange)
    )
    async with Bridge.from_spec(f"{api.url}/spec", base_url=api.url, auth={"login": LOGIN_STEPS}) as bridge:
        assert not (await bridge.call("first_operation")).is_error

    api.requests.clear()
    steps = [{"request": "POST /login", "json": {"password": "${UNSET}"}}]
    for base_url, expected_error in ((api.url, "variable UNSET"), ("http://127.0.0.1:9", "HTTP 401")):
        settings = {"spec": f"{api.url}/spec", "base_url": base_url, "auth": {"login": steps}}
        assert (
            expected_error
            in run_cli("tools", "-c", write_file("c.yaml", {"version": 1, "apis": {"a": settings}})).output
        )
    assert count_logins(api) == 0


def make_oauth_scheme(**flows):
    return {"type": "oauth2", "flows": {name: {"tokenUrl": url, "scopes": {}} for name, url in flows.items()}}


@pytest.mark.parametrize("is_flow_configured", [True, False])
async def test_oauth_password_flow_sends_fetched_token(api, make_bridge, is_flow_configured):
    api.set_response({"access_token": "made-up-token-9"}, 201)
    user_credentials = {"username": "ada", "password": PASSWORD}
    document = add_security(
        UNSECURED_SPEC,
        a=make_oauth_scheme(clientCredentials="/machines"),
        b=make_oauth_scheme(password="/people", implicit="/x"),
    )
    result = await make_bridge(
        document, auth={"oauth": {"flow": "password", **user_credentials}} if is_flow_configured else user_credentials
    ).call("first_operation")
    token_request, api_request = api.requests
    assert (token_request.path, token_request.form) == ("/people", {"grant_type": "password", **user_credentials})
    assert api_request.headers["authorization"] == "Bearer made-up-token-9"
    assert "made-up" not in result.text


async def test_password_is_not_sent_to_token_url_at_another_origin(api, make_bridge):
    with MockServer() as other_server:
        document = add_security(UNSECURED_SPEC, b=make_oauth_scheme(password=f"{other_server.url}/token"))
        await make_bridge(document, auth={"username": "u", "password": "p"}).call("first_operation")
    assert (other_server.requests, api.requests[0].headers["authorization"]) == ([], "Basic dTpw")


async def test_oauth_password_flow_does_not_retry_rejected_password(api, make_bridge):
    api.set_response({"detail": f"Wrong: {PASSWORD}"}, 401)
    bridge = make_bridge(
        add_security(UNSECURED_SPEC, b=make_oauth_scheme(password="/token")),
        auth={"username": "u", "password": PASSWORD},
    )
    results = [await bridge.call("first_operation") for _ in range(4)]
    assert all("Wrong: [redacted]" in result.text for result in results)
    assert [request.path for request in api.requests] == ["/token", "/r"]


async def test_basic_auth_is_fallback_if_password_grant_fails(api, make_bridge):
    api.handler = lambda exchange: (
        exchange.respond({"error": "invalid_client"}, 401)
        if exchange.recorded_request.path == "/token"
        else exchange.respond()
    )
    bridge = make_bridge(
        add_security(UNSECURED_SPEC, b=make_oauth_scheme(password="/token")), auth={"username": "u", "password": "p"}
    )
    assert [(await bridge.call("first_operation")).status for _ in range(2)] == [200, 200]
    assert [request.headers.get("authorization") for request in api.requests] == [None, "Basic dTpw", "Basic dTpw"]


async def test_saved_login_without_refresh_url_uses_first_scheme_token_url(api, make_bridge):
    api.set_response({"access_token": "t"})
    saved_login = {"access_token": "old", "expires": 0, "refresh_token": "r", "began_with": ""}
    save_secret(f"login {api.url}/machines c  []", saved_login)
    user_scheme = make_oauth_scheme(authorizationCode="/code")
    user_scheme["flows"]["authorizationCode"]["refreshUrl"] = "http://127.0.0.1:9/renew"
    document = add_security(UNSECURED_SPEC, a=make_oauth_scheme(clientCredentials="/machines"), b=user_scheme)
    await make_bridge(document, auth={"oauth": {"client_id": "c", "flow": "authorization_code"}}).call(
        "first_operation"
    )
    assert [request.path for request in api.requests] == ["/machines", "/r"]


@pytest.mark.parametrize(("oauth_settings", "expected_path"), [({}, "/machines"), ({"refresh_token": "r"}, "/renew")])
async def test_each_oauth_flow_uses_its_own_token_url(api, make_bridge, oauth_settings, expected_path):
    api.set_response({"access_token": "t"})
    scheme = make_oauth_scheme(authorizationCode="/code", clientCredentials="/machines", password="/people")
    scheme["flows"]["authorizationCode"]["refreshUrl"] = "/renew"
    await make_bridge(
        add_security(UNSECURED_SPEC, o=scheme), auth={"oauth": {"client_id": "c", **oauth_settings}}
    ).call("first_operation")
    assert api.requests[0].path == expected_path


def test_concurrent_processes_use_refresh_token_once(api):
    def handle_request(exchange):
        if exchange.recorded_request.path == "/token":
            time.sleep(1)  # so that the other processes need a token during this refresh
        exchange.respond({"access_token": "made-up-access", "refresh_token": "second", "expires_in": 3600})

    api.handler = handle_request
    auth = {"oauth": {"client_id": "c", "token_url": f"{api.url}/token", "refresh_token": "first"}}
    settings = {"spec": str(write_file("s.yaml", DOCUMENT)), "base_url": api.url, "auth": auth}
    write_file("openapi-mcp.yaml", {"version": 1, "apis": {"a": settings}})
    processes = [
        subprocess.Popen([*COMMAND, "call", "--tool", "first_operation"], stdout=subprocess.DEVNULL) for _ in range(4)
    ]
    assert [process.wait(60) for process in processes] == [0] * 4
    assert [request.path for request in api.requests] == ["/token", *["/r"] * 4]


async def test_authenticate_setting_overrides_empty_security(api, make_bridge):
    await make_bridge(DOCUMENT, auth="t").call("open")
    await make_bridge(DOCUMENT, auth="t", tools={"open": {"authenticate": True}}).call("open")
    assert [request.headers.get("authorization") for request in api.requests] == [None, "Bearer t"]
