"""`_select` reports probable mistakes, and has time and memory limits."""

import asyncio
import tracemalloc

import pytest

from openapi_mcp.results import bounded_jmespath
from tests.results.test_result_store import make_stub_bridge

pytestmark = pytest.mark.anyio
RESPONSE = {"data": [{"status": "open", "total": 3, "done": True}, {"status": "paid", "total": 4, "late": True}]}


@pytest.mark.parametrize(
    ("expression", "expected_hint"),
    [
        ("sum(data[].amount)", "the field 'amount'"),
        ("data[].{total: total, who: owner.name}", "the field 'owner'"),
        ('length(data[?status=="open"])', "written 'open'"),
        ("length(data[?status==open])", "written 'open'"),
        ("length(data[?done==true])", "`true`, with backticks"),
        ("length(data[?total=='3'])", "compares number with string"),
        ("length(data[?total>3])", "`10`"),
        ("length(data.total || `[]`)", "the field 'total'"),
    ],
)
async def test_probable_mistake_is_reported(expression, expected_hint):
    result = await make_stub_bridge(RESPONSE).call("first_operation", {"_select": expression})
    assert expected_hint in " ".join([result.text, *result.notes])


@pytest.mark.parametrize(
    ("expression", "value"),
    [("length(data[?late])", 1), ("length(data[?status=='void'])", 0), ("sum(data[?total > `3.5`].total)", 4)],
)
async def test_valid_expression_has_no_note(expression, value):
    result = await make_stub_bridge(RESPONSE).call("first_operation", {"_select": expression})
    assert (result.json(), result.notes) == (value, ())


async def test_mistake_on_a_write_returns_the_full_response():
    assert (await make_stub_bridge(RESPONSE).call("add", {"_select": "sum(data[].amount)"})).json() == RESPONSE


@pytest.mark.parametrize(
    "expression",
    [
        "length(" + "to_string([" * 40 + "@" + "])" * 40 + ")",
        "[@,@,@,@,@,@,@,@,@] | [@,@,@,@,@,@,@,@,@] | [@,@,@,@,@,@,@,@,@]",
        f"[*].[to_string('{'x' * 1900}')]",
        "join(to_string(@), @)",
    ],
    ids=["escapes", "copies", "literal", "join"],
)
async def test_memory_is_bounded(expression):
    bridge = make_stub_bridge(["some words"] * 20_000)
    tracemalloc.start()
    try:
        result = await bridge.call("first_operation", {"_select": expression})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert ("MB. Use a simpler one" in result.text, peak < 150_000_000) == (True, True)


async def test_slow_expression_times_out_without_blocking_other_calls(monkeypatch):
    monkeypatch.setattr(bounded_jmespath, "TIMEOUT_SECONDS", 0.5)
    bridge = make_stub_bridge(list(range(50_000)))
    slow_call = asyncio.create_task(
        bridge.call("first_operation", {"_select": "[?" + " && ".join(["@ >= `0`"] * 100) + "]"})
    )
    await asyncio.sleep(0)
    assert (await bridge.call("first_operation", {"_select": "[7]"})).json() == 7
    assert not slow_call.done()
    assert "takes more than 0.5 s" in (await slow_call).text
