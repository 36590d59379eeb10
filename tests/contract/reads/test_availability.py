"""APIs that are unreachable, slow, rate-limited or that reject the credential."""

import time

import pytest

from openapi_mcp.model.errors import CredentialError, NetworkError
from tests.contract.reads.support import make_read
from tests.support import SECRET, add_security, find_free_port, make_spec

pytestmark = pytest.mark.anyio


def make_reads(count):
    reads = {f"GET /rows{number}": make_read(f"list_rows{number}") for number in range(count)}
    spec = make_spec(reads | {"GET /health": make_read("get_health") | {"security": []}})
    return add_security(spec, token={"type": "http", "scheme": "bearer"})


def make_routes(count, response):
    return {f"/rows{number}": response for number in range(count)} | {"/health": {}}


async def test_unreachable_api_is_one_error(run_reads):
    with pytest.raises(NetworkError, match="Cannot connect"):
        await run_reads(make_reads(50), {}, base_url=f"http://127.0.0.1:{find_free_port()}", auth=SECRET)


async def test_api_that_never_responds_is_one_error(api, run_reads):
    routes = make_routes(100, lambda exchange: exchange.wait_for_disconnect())
    with pytest.raises(NetworkError, match="is not available"):
        await run_reads(make_reads(100), routes, auth=SECRET, timeout=0.5, exclude=["get_health"])
    assert len(api.requests) < 30


@pytest.mark.parametrize(("count", "status"), [(2, 401), (200, 401), (3, 403)])
async def test_rejected_credential_is_one_error(api, run_reads, count, status):
    with pytest.raises(CredentialError, match=f"rejected the credential: .* HTTP {status}"):
        await run_reads(make_reads(count), make_routes(count, ({}, status)), auth=SECRET)
    assert len(api.requests) < 40


async def test_missing_credential_is_one_error(run_reads):
    with pytest.raises(CredentialError, match="requires a credential, and none is set"):
        await run_reads(make_reads(3), make_routes(3, ({}, 401)))


@pytest.mark.parametrize("security", [{"security": []}, {}])
async def test_public_reads_do_not_hide_a_missing_credential(run_reads, security):
    spec = make_reads(3)
    spec["paths"]["/rows0"]["get"] |= security
    with pytest.raises(CredentialError, match="none is set"):
        await run_reads(spec, make_routes(3, []) | {"/rows2": ({}, 401)})


async def test_public_reads_do_not_hide_a_forbidden_credential(run_reads):
    spec = make_reads(2)
    spec["paths"]["/rows0"]["get"]["security"] = []
    with pytest.raises(CredentialError, match="HTTP 403"):
        await run_reads(spec, make_routes(2, []) | {"/rows1": ({}, 403)}, auth=SECRET)


async def test_forbidden_read_is_skipped_if_the_spec_declares_no_security(run_reads):
    spec = make_spec({"GET /users": make_read("list_users"), "GET /admin": make_read("get_admin")})
    run = await run_reads(spec, {"/users": [], "/admin": ({}, 403)})
    assert run.skips == {"get_admin": "forbidden"}
    run = await run_reads(spec, {"/users": [], "/admin": ({}, 401)}, auth=SECRET)
    assert run.skips == {"get_admin": "unauthorized"}


async def test_reads_that_a_cooldown_blocks_are_rate_limited(run_reads):
    def redirect_after_cooldown_starts(exchange):
        time.sleep(1)
        exchange.respond(status=302, location="/moved")

    routes = make_routes(20, redirect_after_cooldown_starts)
    routes["/rows1"] = lambda exchange: exchange.respond({}, 429, retry_after="3600")
    run = await run_reads(make_reads(20), routes, auth=SECRET, exclude=["get_health"])
    assert (list(run.skips.values()), run.findings) == (["rate-limited"] * 20, set())


@pytest.mark.parametrize("status", [302, 304])
async def test_3xx_without_a_location_is_an_error(run_reads, status):
    routes = make_routes(2, []) | {"/rows1": lambda exchange: exchange.respond(b"", status)}
    run = await run_reads(make_reads(2), routes, auth=SECRET)
    assert (run.skips, run.findings) == ({}, {("list_rows1", "error-status", str(status))})


async def test_https_url_for_an_http_port_names_the_scheme(api, run_reads):
    with pytest.raises(NetworkError, match="may need http://"):
        await run_reads(make_reads(1), {}, base_url=api.url.replace("http:", "https:"), auth=SECRET)


def send_endless_stream(exchange):
    exchange.respond(b"data: 1\n\n", content_type="text/event-stream", content_length=None)
    exchange.wait_for_disconnect()


@pytest.mark.parametrize(
    ("response", "expected_code"),
    [
        (({}, 401), "unauthorized"),
        (({}, 403), "forbidden"),
        (({}, 429), "rate-limited"),
        (({"message": "Rate limit exceeded"}, 403), "rate-limited"),
        (["a" * 5000], "too-large"),
        (send_endless_stream, "stream"),
        (lambda exchange: exchange.wait_for_disconnect(), "timeout"),
        (lambda exchange: exchange.respond(status=302, location="http://127.0.0.1:9/file"), "redirect"),
    ],
)
async def test_read_without_a_usable_response_is_skipped(run_reads, response, expected_code):
    routes = make_routes(2, []) | {"/rows1": response}
    run = await run_reads(make_reads(2), routes, auth=SECRET, timeout=2, max_reply_bytes=1000)
    assert (run.skips, run.findings) == ({"list_rows1": expected_code}, set())


async def test_dropped_connection_is_an_error(run_reads):
    routes = make_routes(2, []) | {"/rows1": lambda exchange: exchange.drop_connection()}
    run = await run_reads(make_reads(2), routes, auth=SECRET)
    assert run.findings == {("list_rows1", "request-failed")}


@pytest.mark.parametrize("settings", [{"rate_limit": "5/second"}, {"root": {"server": {"rate_limit": "5/second"}}}])
async def test_configured_rate_limit_delays_reads_and_skips_none(api, run_reads, settings):
    run = await run_reads(make_reads(8), make_routes(8, []), auth=SECRET, **settings)
    assert (run.skips, len(api.requests)) == ({}, 9)
