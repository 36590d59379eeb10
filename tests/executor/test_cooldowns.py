"""429 responses with Retry-After: resent requests, and the cooldown that other calls observe."""

import asyncio
import re
import threading
import time

import pytest

from openapi_mcp.executor.context import CallContext, DeliveryState
from openapi_mcp.model.call import Caller
from tests.support import MockServer, connect_in_memory, make_operation, make_parameter, make_spec, wait_until

pytestmark = pytest.mark.anyio
DOCUMENT = make_spec(
    {f"{method} /r": make_operation(make_parameter("tag"), operationId=method.lower()) for method in ("GET", "POST")},
    components={"securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}},
    security=[{"bearer": []}],
)


def reject_first_requests(api, rejection_count, retry_after, status=429):
    api.handler = lambda exchange: (
        exchange.respond(status=status, retry_after=retry_after)
        if len(api.requests) <= rejection_count
        else exchange.respond()
    )


async def test_concurrent_writes_are_each_applied_once(api, make_bridge):
    lock, accepted_tags, accepted_times = threading.Lock(), [], []

    def handle_request(exchange):
        with lock:
            if len(accepted_times) >= 10 and time.monotonic() - accepted_times[-10] < 0.3:
                return exchange.respond(status=429, retry_after=0.3)
            accepted_times.append(time.monotonic())
            accepted_tags.append(int(exchange.recorded_request.query["tag"]))
        return exchange.respond()

    api.handler = handle_request
    async with connect_in_memory(make_bridge(DOCUMENT, auth="token")) as client:
        results = await asyncio.gather(*(client.call_tool("post", {"tag": str(tag)}) for tag in range(50)))
    assert not any(result.is_error for result in results)
    assert sorted(accepted_tags) == list(range(50))


@pytest.mark.parametrize("retry_after", [0, "Sun, 06 Nov 1994 08:49:37 GMT", "Sun Nov  6 08:49:37 1994"])
@pytest.mark.parametrize("tool_name", ["get", "post"])
async def test_resends_do_not_count_as_retries(api, make_bridge, tool_name, retry_after):
    reject_first_requests(api, 2, retry_after)
    assert not (await make_bridge(DOCUMENT, auth="token", retries=1).call(tool_name)).is_error
    assert len(api.requests) == 3


@pytest.mark.parametrize(
    ("status", "retry_after", "retries"),
    [(429, value, 2) for value in (None, "", "soon", "-1", "nan", "9" * 400, 3600)] + [(503, 0, 2), (429, 0, 0)],
)
async def test_write_is_not_resent(api, make_bridge, status, retry_after, retries):
    reject_first_requests(api, 1, retry_after, status)
    assert (await make_bridge(DOCUMENT, auth="token", retries=retries).call("post")).status == status
    assert len(api.requests) == 1


async def test_other_call_waits_for_cooldown(api, make_bridge):
    bridge = make_bridge(DOCUMENT, auth="token", retries=0)
    reject_first_requests(api, 1, 0.5)
    started_at = time.monotonic()
    assert (await bridge.call("post")).status == 429
    assert not (await bridge.call("get")).is_error
    assert time.monotonic() - started_at >= 0.5


async def test_cooldown_is_bounded_and_rejects_call_that_cannot_wait(api, make_bridge):
    bridge = make_bridge(DOCUMENT, auth="token", timeout=5)
    reject_first_requests(api, 1, 86400)
    assert "Retry-After: 86400" in (await bridge.call("post")).notes
    result = await bridge.call("post")
    assert result.text.startswith("Rejected, nothing was sent")
    assert 5 < int(re.search(r"Try again in (\d+) s", result.text)[1]) <= 60
    assert len(api.requests) == 1


@pytest.mark.parametrize(("auth", "is_shared"), [("token", True), ({"caller_header": "X-Key"}, False)])
async def test_cooldown_applies_to_credential_owner(api, make_bridge, auth, is_shared):
    bridge = make_bridge(DOCUMENT, auth=auth, timeout=5)
    reject_first_requests(api, 1, 60)
    results = [
        await bridge.call_in_context("get", {}, CallContext(Caller(name, headers={"x-key": f"key-of-{name}"})))
        for name in ("alice", "bob", "alice")
    ]
    assert [result.is_error for result in results] == [True, is_shared, True]
    assert len(api.requests) == (1 if is_shared else 2)


async def test_429_from_redirect_origin_does_not_block_api(api, make_bridge):
    with MockServer(lambda exchange: exchange.respond(status=429, retry_after=60)) as storage:
        bridge = make_bridge(DOCUMENT, auth="token", redirect_origins=[storage.url])
        api.set_response(status=302, location=storage.url)
        assert (await bridge.call("get")).status == 429
        api.set_response()
        assert not (await bridge.call("get")).is_error


@pytest.mark.parametrize(("first_status", "may_be_applied"), [(307, False), (503, True)])
async def test_delivery_state_of_write_that_awaits_resend(api, make_bridge, first_status, may_be_applied):
    api.handler = lambda exchange: (
        exchange.respond(status=429, retry_after=20)
        if api.requests[1:]
        else exchange.respond(status=first_status, location="/r")
    )
    bridge, delivery = make_bridge(DOCUMENT, auth="token", idempotency_header="Idempotency-Key"), DeliveryState()
    call = asyncio.create_task(bridge.call_in_context("post", {}, CallContext(delivery=delivery)))
    await asyncio.to_thread(wait_until, lambda: api.requests[1:])
    await asyncio.sleep(0.2)
    await asyncio.to_thread(wait_until, lambda: delivery.request_sent == may_be_applied, 10)
    assert not call.done()
    call.cancel()
    await asyncio.wait([call])
    assert (delivery.request_sent, len(api.requests)) == (may_be_applied, 2)
