"""Sending requests: retries, timeouts, redirects, streams, limits and malformed responses."""

import asyncio
import gzip
import socket
import time
import zlib

import pytest

from openapi_mcp.model.errors import CallError
from tests.support import SECRET, MockExchange, MockServer, make_operation, make_parameter, make_spec

pytestmark = pytest.mark.anyio
IDEMPOTENCY_KEY_OPERATION = make_operation(make_parameter("Idempotency-Key", "header"))
DOCUMENT = make_spec(
    {"GET /r": make_operation(make_parameter("tag"), operationId="get")}
    | {
        f"{method} /r": IDEMPOTENCY_KEY_OPERATION | {"operationId": method.lower()}
        for method in ("POST", "PUT", "DELETE")
    }
)
WRITE_TOOLS = ["post", "put", "delete"]


def fail_first_requests(api, failure_count, failure_handler):
    api.handler = lambda exchange: (
        failure_handler(exchange) if len(api.requests) <= failure_count else exchange.respond("fine")
    )


@pytest.mark.parametrize(
    "failure_handler",
    [
        lambda exchange: exchange.respond(status=503),
        lambda exchange: exchange.drop_connection(),
        lambda exchange: exchange.respond(status=429),
    ],
)
async def test_read_is_retried_after_transient_failure(api, make_bridge, failure_handler):
    fail_first_requests(api, 2, failure_handler)
    assert (await make_bridge(DOCUMENT).call("get")).json() == "fine"
    assert len(api.requests) == 3


async def test_retry_after_is_awaited_or_reported_if_beyond_timeout(api, make_bridge):
    request_times = []
    api.handler = lambda exchange: (
        request_times.append(time.monotonic()),
        exchange.respond(status=200 if request_times[1:] else 503, retry_after=1),
    )
    assert not (await make_bridge(DOCUMENT).call("get")).is_error
    assert request_times[1] - request_times[0] >= 1
    api.set_response(status=429, retry_after=3600)
    result = await make_bridge(DOCUMENT).call("get")
    assert result.is_error
    assert "Retry-After: 3600" in result.notes
    assert len(api.requests) == 3


@pytest.mark.parametrize("tool_name", WRITE_TOOLS)
@pytest.mark.parametrize(
    "failure_handler", [lambda exchange: exchange.respond(status=502), lambda exchange: exchange.drop_connection()]
)
async def test_failed_write_is_not_retried_and_has_unknown_outcome(api, make_bridge, tool_name, failure_handler):
    bridge = make_bridge(DOCUMENT)
    await bridge.call("get")  # leaves a pooled connection, on which aiohttp would retry by default
    api.handler = failure_handler
    result = await bridge.call(tool_name, confirm=True)
    assert result.is_error
    assert "outcome is unknown" in f"{result.text} {result.notes}"
    assert len(api.requests) == 2


@pytest.mark.parametrize(
    ("settings", "arguments"), [({}, {"Idempotency-Key": "k"}), ({"idempotency_header": "Idempotency-Key"}, {})]
)
async def test_write_with_idempotency_key_is_retried_with_same_key(api, make_bridge, settings, arguments):
    fail_first_requests(api, 1, lambda exchange: exchange.drop_connection())
    assert not (await make_bridge(DOCUMENT, **settings).call("post", arguments)).is_error
    first_key, second_key = (request.headers["idempotency-key"] for request in api.requests)
    assert first_key == second_key


async def test_connection_refused_reports_that_nothing_was_sent(make_bridge):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        result = await make_bridge(
            DOCUMENT, base_url=f"http://127.0.0.1:{bound_socket.getsockname()[1]}", retries=0
        ).call("post")
    assert result.text.startswith("Network failure: Cannot connect")
    assert "Nothing was sent" in result.text


def send_body_slowly(exchange):
    exchange.respond(b"", content_length=1000)
    for _ in range(100):
        exchange.wfile.write(b"x")
        time.sleep(0.05)


@pytest.mark.parametrize("failure_handler", [lambda exchange: exchange.wait_for_disconnect(), send_body_slowly])
async def test_timeout_applies_to_entire_call(api, make_bridge, failure_handler):
    api.handler = failure_handler
    result = await make_bridge(DOCUMENT, timeout=0.5).call("post")
    assert "`timeout` (0.5 s) with no complete response from the API. The outcome is unknown" in result.text


async def test_cancellation_closes_connection_without_affecting_other_calls(api, make_bridge):
    api.handler = lambda exchange: (
        exchange.wait_for_disconnect() if exchange.recorded_request.query else exchange.respond("fine")
    )
    bridge = make_bridge(DOCUMENT)
    stalled_call = asyncio.create_task(bridge.call("get", {"tag": "stall"}))
    assert (await bridge.call("get")).json() == "fine"
    while len(api.requests) < 2:
        await asyncio.sleep(0.01)
    stalled_call.cancel()
    assert await asyncio.to_thread(api.client_disconnected.wait, 10)


@pytest.mark.parametrize(
    "failure_handler",
    [
        lambda exchange: (exchange.respond({"looks": "whole"}, content_length=1000), exchange.drop_connection()),
        lambda exchange: exchange.respond(gzip.compress(b'{"a": 1}')[:-6], content_encoding="gzip"),
        lambda exchange: exchange.respond(b"not gzip", content_encoding="gzip"),
        lambda exchange: (exchange.wfile.write(b"not http\r\n\r\n"), exchange.drop_connection()),
    ],
)
async def test_malformed_response_is_network_error_and_next_call_succeeds(api, make_bridge, failure_handler):
    bridge = make_bridge(DOCUMENT, retries=0)
    fail_first_requests(api, 1, failure_handler)
    assert (await bridge.call("get")).text.startswith("Network failure")
    assert (await bridge.call("get")).json() == "fine"


async def test_max_reply_bytes_applies_to_decompressed_size(api, make_bridge):
    bridge = make_bridge(DOCUMENT, max_reply_bytes=100_000)
    api.set_response(zlib.compress(b'"small"', wbits=31), content_encoding="gzip")
    assert (await bridge.call("get")).json() == "small"
    api.set_response(zlib.compress(b"0" * 50_000_000, wbits=31), content_encoding="gzip")
    assert "larger than `max_reply_bytes` (100,000 bytes)" in (read_result := await bridge.call("get")).text
    assert read_result.is_error
    write_result = await bridge.call("post")
    assert not write_result.is_error
    assert "do not repeat it" in write_result.text


@pytest.mark.parametrize("media_type", ["text/event-stream", "application/x-ndjson"])
@pytest.mark.parametrize("event_count", [3, 5000])
async def test_unterminated_stream_returns_received_records(api, make_bridge, media_type, event_count):
    def send_open_stream(exchange):
        lines = b"".join(b'data: {"n": %d}\n\n' % number for number in range(event_count))
        exchange.respond(lines, content_type=media_type, content_length=None)
        exchange.wait_for_disconnect()

    api.handler = send_open_stream
    result = await make_bridge(DOCUMENT, timeout=1).call("get")
    assert not result.is_error
    assert result.text.startswith('data: {"n": 0}\n\n')
    assert result.text.endswith("\n")
    assert "had not ended" in result.notes[0]


@pytest.mark.parametrize(
    ("tool_name", "status", "is_followed", "is_error"),
    [("get", 302, True, False), ("post", 307, True, False), ("post", 303, False, False), ("post", 301, False, True)],
)
async def test_same_origin_redirect_is_followed_by_method_and_status(
    api, make_bridge, tool_name, status, is_followed, is_error
):
    api.handler = lambda exchange: (
        exchange.respond(status=status, location="/new")
        if exchange.recorded_request.path == "/r"
        else exchange.respond("there")
    )
    result = await make_bridge(DOCUMENT, auth=SECRET).call(tool_name)
    assert [(request.method, request.path) for request in api.requests] == [
        (tool_name.upper(), "/r"),
        *[(tool_name.upper(), "/new")] * is_followed,
    ]
    assert all(SECRET in request.headers["authorization"] for request in api.requests)
    assert ("Location: /new" in result.notes) != is_followed
    assert result.is_error == is_error


async def test_cross_origin_redirect_requires_redirect_origins_and_drops_credentials(api, make_bridge):
    with MockServer(lambda exchange: exchange.respond(status=302, location=f"{api.url}/back")) as other_server:
        api.handler = lambda exchange: (
            exchange.respond()
            if exchange.recorded_request.path == "/back"
            else exchange.respond(status=307, location=f"{other_server.url}/x")
        )
        settings = {"auth": SECRET, "headers": {"X-Team": "a"}}
        assert f"Location: {other_server.url}/x" in (await make_bridge(DOCUMENT, **settings).call("get")).notes
        allowing_bridge = make_bridge(DOCUMENT, redirect_origins=[other_server.url], **settings)
        assert (await allowing_bridge.call("post")).is_error
        assert other_server.requests == []
        await allowing_bridge.call("get")
        assert other_server.requests[0].headers.keys() == {"host", "user-agent", "accept", "accept-encoding"}


async def test_read_follows_five_redirects(api, make_bridge):
    fail_first_requests(api, 5, lambda exchange: exchange.respond(status=302, location="/r"))
    assert (await make_bridge(DOCUMENT).call("get")).json() == "fine"
    assert len(api.requests) == 6


@pytest.mark.parametrize(("tool_name", "status"), [("get", 302), ("post", 307)])
async def test_redirect_loop_is_reported_as_error(api, make_bridge, tool_name, status):
    api.set_response(status=status, location="/r?signature=abc")
    result = await make_bridge(DOCUMENT).call(tool_name)
    assert result.is_error
    assert f"limit of 5 redirects. The redirect to {api.url}/r was not followed." in result.text
    assert ("The write was not carried out." in result.text) == (tool_name == "post")
    assert len(api.requests) == 6


@pytest.mark.parametrize("tool_name", ["get", "post"])
@pytest.mark.parametrize("handler", [MockExchange.drop_connection, MockExchange.wait_for_disconnect])
async def test_error_has_outcome_unknown_only_for_write(api, make_bridge, tool_name, handler):
    api.handler = handler
    with pytest.raises(CallError) as caught:
        await make_bridge(DOCUMENT, timeout=1, retries=0).reply(tool_name)
    assert caught.value.outcome_unknown == (tool_name == "post")
    assert str(caught.value).count("outcome is unknown") == (tool_name == "post")
    assert "outcome is unknown" not in caught.value.reason


async def test_unsent_write_has_known_outcome(make_bridge):
    with socket.socket() as bound_socket:  # it does not listen, so connecting fails
        bound_socket.bind(("127.0.0.1", 0))
        bridge = make_bridge(DOCUMENT, base_url=f"http://127.0.0.1:{bound_socket.getsockname()[1]}", retries=0)
        with pytest.raises(CallError, match="Nothing was sent") as caught:
            await bridge.reply("post")
    assert not caught.value.outcome_unknown


async def test_cookies_are_not_stored_between_calls(api, make_bridge):
    api.set_response(set_cookie="id=1")
    bridge = make_bridge(DOCUMENT, base_url=api.url.replace("127.0.0.1", "localhost"))
    assert [(await bridge.call("get")).status for _ in range(2)] == [200, 200]
    assert "cookie" not in api.requests[1].headers


async def test_concurrent_calls_receive_their_own_responses(api, make_bridge):
    api.handler = lambda exchange: exchange.respond(exchange.recorded_request.query["tag"])
    bridge = make_bridge(DOCUMENT)
    results = await asyncio.gather(*(bridge.call("get", {"tag": str(number)}) for number in range(200)))
    assert [result.json() for result in results] == list(map(str, range(200)))


async def test_calls_beyond_max_queued_are_rejected(api, make_bridge):
    bridge = make_bridge(DOCUMENT, max_concurrent=2, max_queued=3)
    results = await asyncio.gather(*(bridge.call("post") for _ in range(9)))
    assert sum("Too many calls to this API are waiting (`max_queued` is 3)" in result.text for result in results) == 4
    assert len(api.requests) == 5


async def test_call_is_rejected_if_rate_limit_delay_exceeds_timeout(api, make_bridge):
    bridge = make_bridge(DOCUMENT, rate_limit="2/hour")
    assert [(await bridge.call("post")).text.startswith("Rejected") for _ in range(3)] == [False, False, True]
    assert len(api.requests) == 2


async def test_proxy_environment_variables_are_applied(api, make_bridge, monkeypatch):
    with MockServer(lambda exchange: exchange.respond("proxied")) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert (await make_bridge(DOCUMENT).call("get")).json() == "proxied"
        assert proxy.requests[0].target == f"{api.url}/r"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert (await make_bridge(DOCUMENT).call("get")).json() == {}


async def test_404_note_reports_server_path_missing_from_base_url(api, make_bridge):
    api.set_response(status=404)
    bridge = make_bridge(DOCUMENT | {"servers": [{"url": "https://example.com/v2"}]})
    assert "ends in /v2" in (await bridge.call("get")).notes[0]
    assert "ends in /v2" in next(bridge.get_warnings())


async def test_preview_headers_match_sent_headers(api, make_bridge):
    bridge = make_bridge(DOCUMENT, idempotency_header="X-Once", headers={"X-Team": "a"}, auth=SECRET)
    await bridge.call("post")
    assert bridge.preview("post").headers.keys() == api.requests[0].headers.keys() - {"host", "content-length"}
    assert "x-once" in api.requests[0].headers
    assert "x-once" not in bridge.preview("get").headers


def stream_records(exchange, record_count, sent_indexes, delay_seconds=0.0):
    exchange.respond(b"", content_type="application/x-ndjson", content_length=None, connection="close")
    for number in range(record_count):
        exchange.wfile.write(b'{"row": %d, "note": "%s"}\n' % (number, b"x" * 60))
        sent_indexes.append(number)
        time.sleep(delay_seconds)
    exchange.drop_connection()


@pytest.mark.parametrize("settings", [{}, {"max_reply_bytes": 1000}])
async def test_streaming_write_response_is_read_to_end(api, make_bridge, settings):
    sent_indexes = []
    api.handler = lambda exchange: stream_records(exchange, 600, sent_indexes, 0.0005)
    result = await make_bridge(DOCUMENT, **settings).call("post")
    assert (result.is_error, len(sent_indexes)) == (False, 600)


async def test_write_still_streaming_at_timeout_has_unknown_outcome(api, make_bridge):
    api.handler = lambda exchange: stream_records(exchange, 1000, [], 0.05)
    result = await make_bridge(DOCUMENT, timeout=0.6).call("post")
    assert (result.is_error, result.text[:9]) == (True, '{"row": 0')
    assert "outcome is unknown" in result.notes[0]


async def test_finite_stream_is_read_in_full(api, make_bridge, tmp_path):
    api.handler = lambda exchange: stream_records(exchange, 2000, [])
    bridge = make_bridge(DOCUMENT, files=str(tmp_path))
    assert (await bridge.reply("get")).content.value.count("\n") == 2000
    assert (await bridge.call("get", {"_save_as": "all.ndjson"})).notes == ()
    assert len((tmp_path / "all.ndjson").read_text().splitlines()) == 2000


@pytest.mark.parametrize(
    "first_handler", [lambda exchange: exchange.drop_connection(), lambda exchange: exchange.respond(status=504)]
)
@pytest.mark.parametrize(
    ("status", "is_outcome_unknown"), [(429, True), (409, True), (401, True), (503, True), (200, False)]
)
async def test_write_outcome_remains_unknown_until_retry_succeeds(
    api, make_bridge, first_handler, status, is_outcome_unknown
):
    api.handler = lambda exchange: exchange.respond(status=status) if api.requests[1:] else first_handler(exchange)
    result = await make_bridge(DOCUMENT, retries=1).call("post", {"Idempotency-Key": "k"})
    assert (result.is_error, "outcome is unknown" in str(result.notes)) == (is_outcome_unknown, is_outcome_unknown)
