"""Proxy and CA environment variables apply equally to spec, token and API requests."""

import pytest

from openapi_mcp.config.proxies import get_proxy_url
from openapi_mcp.config.tls import _get_shared_context
from tests.support import MockServer, make_spec, run_cli, write_file

PROXY = "http://127.0.0.1:9"


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_bypassed"),
    [
        ("10.0.0.0/8", "10.2.3.4", True),
        ("10.0.0.0/8", "11.2.3.4", False),
        ("10.1.2.3/8", "10.2.3.4", True),
        ("10.*", "10.2.3.4", True),
        ("2.3.4", "10.2.3.4", False),
        ("fd00::/8", "fd12::1", True),
        ("fd00::/8", "10.2.3.4", False),
        ("[::1]", "::1", True),
        ("0:0::1", "::1", True),
        ("[::1]:443", "::1", True),
        ("[::1]:80", "::1", False),
        ("a, .corp.test b", "api.corp.test", True),
        ("*.corp.test;b", "API.corp.test.", True),
        ("corp.test", "corp.test", True),
        ("corp.test", "notcorp.test", False),
        ("corp.test:8443", "corp.test", False),
        ("https://corp.test/", "corp.test", True),
        ("x,*", "corp.test", True),
        ("/,::::,[,.,*.", "corp.test", False),
    ],
)
def test_no_proxy_matches_domains_addresses_ranges_and_ports(monkeypatch, no_proxy, host, is_bypassed):
    monkeypatch.setenv("HTTPS_PROXY", PROXY)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert get_proxy_url("https", host, None) == (None if is_bypassed else PROXY)


def call_with_oauth(api, **variables):
    auth = {"oauth": {"client_id": "c", "token_url": f"{api.url}/token"}}
    write_file("openapi-mcp.yaml", {"version": 1, "apis": {"a": {"spec": f"{api.url}/spec", "auth": auth}}})
    return run_cli("call", "--tool", "first_operation", env=variables)


def respond_with_spec_and_token(request):
    request.respond(make_spec({"GET /r": {}}) | {"access_token": "t"})


@pytest.mark.parametrize(("no_proxy", "proxied_count"), [("127.0.0.0/8,fd00::/8,[::1]", 0), ("10.0.0.0/8,fd00::/8", 3)])
def test_spec_token_and_api_requests_use_same_proxy_settings(api, no_proxy, proxied_count):
    api.handler = respond_with_spec_and_token
    with MockServer(respond_with_spec_and_token) as proxy:
        result = call_with_oauth(api, HTTP_PROXY=proxy.url, ALL_PROXY="socks5://127.0.0.1:9", NO_PROXY=no_proxy)
    assert (result.exit_code, len(proxy.requests), len(api.requests)) == (0, proxied_count, 3 - proxied_count)


@pytest.mark.parametrize("proxy", ["socks5h://ada:made-up@127.0.0.1:9", "http://ada:made-up@127.0.0.1:port"])
@pytest.mark.parametrize("command", ["call", "doctor", "fetch"])
def test_invalid_proxy_error_names_variable_and_omits_password(api, proxy, command):
    spec_arguments = [write_file("s.yaml", make_spec({"POST /r": {}})), "--base-url", api.url]
    arguments = {
        "call": ["call", *spec_arguments, "--tool", "first_operation"],
        "doctor": ["doctor", *spec_arguments],
        "fetch": ["tools", api.url],
    }
    result = run_cli(*arguments[command], env={"ALL_PROXY": proxy})
    assert result.exit_code and "ALL_PROXY" in result.output and "made-up" not in result.output
    assert api.requests == []


def test_missing_ssl_cert_file_fails_only_https_requests(api):
    _get_shared_context.cache_clear()
    api.handler = respond_with_spec_and_token
    environment = {"SSL_CERT_FILE": "gone.pem"}
    assert call_with_oauth(api, **environment).exit_code == 0
    https_url = api.url.replace("http", "https")
    spec_arguments = [write_file("s.yaml", make_spec({"GET /r": {}})), "--base-url", https_url]
    for arguments in (
        ["tools", https_url],
        ["call", *spec_arguments, "--tool", "first_operation"],
        ["doctor", *spec_arguments],
    ):
        assert "SSL_CERT_FILE names gone.pem" in run_cli(*arguments, env=environment).output
