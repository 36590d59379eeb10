"""A large response is fetched once, stored, and read in parts with `read_result`."""

import asyncio
import json
import re

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from openapi_mcp.model.call import Caller
from tests.support import (
    SECRET,
    connect_in_memory,
    connect_over_http,
    get_result_text,
    make_offline_bridge,
    make_spec,
    run_server,
    write_file,
)

pytestmark = pytest.mark.anyio
DOCUMENT = make_spec({"GET /r": {}, "POST /r": {"operationId": "add"}})
ROWS = [{"id": index, "name": "é" * 60, "owner": {"email": "a@example.com"}} for index in range(900)]


def parse_continuations(notes):
    return [
        json.loads(match[1]) for note in notes if (match := re.search(r"For the rest: read_result (\{.*\})$", note))
    ]


async def read_all_parts(bridge, name, arguments=None):
    results = [await bridge.call(name, arguments)]
    for result in results:
        assert len("\n".join([result.text, *result.notes]).encode()) <= bridge.config.max_result_chars
        results += [await bridge.call("read_result", call) for call in parse_continuations(result.notes)]
        assert len(results) < 1000
    return results


def collect_rows(results):
    values = [json.loads(result.text) for result in results]
    return [row for value in values for row in (value["items"] if isinstance(value, dict) else value)]


def make_stub_bridge(value, **settings):
    """Return a bridge whose in-process API always responds with `value`, for tests that make thousands of calls."""
    content = json.dumps(value).encode()
    transport = httpx.MockTransport(
        lambda _: httpx.Response(200, stream=httpx.ByteStream(content), headers={"content-type": "application/json"})
    )
    return make_offline_bridge(DOCUMENT, http_transport=transport, **settings)


@pytest.mark.parametrize(("name", "status"), [("first_operation", 200), ("add", 201), ("add", 422)])
@pytest.mark.parametrize("selection", [None, "items[?id > `10`]"])
async def test_continuations_return_every_item_from_one_request(api, make_bridge, name, status, selection):
    api.set_response({"items": ROWS, "state": "done"}, status)
    results = await read_all_parts(make_bridge(DOCUMENT), name, {"_select": selection})
    assert collect_rows(results) == (ROWS[11:] if selection and status < 400 else ROWS)
    assert len(api.requests) == 1


async def test_continuations_return_all_of_a_long_text(api, make_bridge):
    text = "".join(f"line {index} 週次の定例会議\n" for index in range(9000))
    api.set_response(text.encode(), content_type="text/plain")
    assert "".join(result.text for result in await read_all_parts(make_bridge(DOCUMENT), "first_operation")) == text


async def test_ten_megabyte_response_is_read_with_one_request(api, make_bridge):
    rows = [{"id": index, "note": "x" * 2000} for index in range(5000)]
    api.set_response({"items": rows})
    assert (
        collect_rows(await read_all_parts(make_bridge(DOCUMENT), "first_operation")) == rows,
        len(api.requests),
    ) == (True, 1)


def concatenate_leaves(value):
    if isinstance(value, dict | list):
        return "".join(map(concatenate_leaves, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) else "#"


JSON_VALUES = st.recursive(
    st.integers()
    | st.builds(
        lambda text, repeat_count: text * repeat_count, st.text('a"é\n', max_size=4), st.sampled_from([1, 90, 900])
    ),
    lambda inner: st.lists(inner, max_size=9) | st.dictionaries(st.text('k ."0', max_size=4), inner, max_size=9),
    max_leaves=40,
)


@given(JSON_VALUES)
def test_continuations_return_each_leaf_exactly_once(value):
    results = asyncio.run(read_all_parts(make_stub_bridge(value, max_result_chars=2000), "add"))
    assert sorted("".join(concatenate_leaves(json.loads(result.text)) for result in results)) == sorted(
        concatenate_leaves(value)
    )


async def test_stored_result_is_redacted_and_supports_selection(api, make_bridge):
    api.set_response({"items": [*ROWS, {"id": -1, "key": SECRET}]})
    bridge = make_bridge(DOCUMENT, auth=SECRET, mode="search")
    first = await bridge.call("call_write", {"name": "add"})
    assert "{items: [901 x {id, name?, owner?: {email}, key?}]}" in str(first.notes)
    id_argument = {"id": parse_continuations(first.notes)[0]["id"]}
    assert (await bridge.call("read_result", id_argument | {"_select": "items[-1].key"})).json() == "[redacted]"
    relayed_call = {"name": "read_result", "arguments": id_argument | {"_select": "length(items)"}}
    assert (await bridge.call("call_read", relayed_call)).json() == 901
    assert (
        collect_rows(await read_all_parts(bridge, "read_result", id_argument | {"_select": "items[].name"}))
        == ["é" * 60] * 900
    )
    for invalid_arguments, expected_error in (
        ({"_offset": 5}, "past the end"),
        ({"_select": "itms"}, "'itms'"),
        ({"_select": "["}, "JMESPath"),
    ):
        result = await bridge.call("read_result", id_argument | invalid_arguments)
        assert expected_error in f"{result.text} {result.notes}"


async def test_large_custom_tool_result_is_stored(make_bridge):
    bridge = make_bridge(DOCUMENT)
    bridge.tool(name="rows")(lambda: ROWS)
    assert collect_rows(await read_all_parts(bridge, "rows")) == ROWS


async def test_offset_on_an_operation_refers_to_read_result(api, make_bridge):
    async with connect_in_memory(make_bridge(DOCUMENT)) as client:
        assert "belongs to read_result" in get_result_text(await client.call_tool("first_operation", {"_offset": 5}))
        assert not (await client.call_tool("first_operation", {"_offset": 0})).is_error


async def test_expired_result_id_warns_against_repeating_a_write():
    bridge = make_stub_bridge(ROWS, keep_seconds=1e-6)
    result = await bridge.call("read_result", parse_continuations((await bridge.call("add")).notes)[0])
    assert (result.is_error, "do not repeat the write" in result.text) == (True, True)


async def test_result_above_max_kept_bytes_is_reported_as_not_stored():
    result = await make_stub_bridge(ROWS, max_kept_bytes=50_000).call("first_operation")
    assert (result.is_error, "not stored: it is larger than `max_kept_bytes`" in result.notes[-1]) == (False, True)


@pytest.mark.parametrize("store", ["memory", "sqlite:results.db"])
async def test_store_evicts_old_results_to_stay_within_max_kept_bytes(store, tmp_path):
    bridge, idle_caller = (
        make_stub_bridge(["x" * 100] * 50, max_result_chars=2000, max_kept_bytes=500_000, store=store),
        Caller("quiet"),
    )
    first_call = parse_continuations((await bridge.call("first_operation", caller=idle_caller)).notes)[0]
    calls = [parse_continuations((await bridge.call("first_operation")).notes)[0] for _ in range(2000)]
    readable = [not (await bridge.call("read_result", call)).is_error for call in calls[-200:]]
    assert readable == [False] * 105 + [True] * 95  # 5,162 bytes each, plus one result of `idle_caller`
    assert not (await bridge.call("read_result", first_call, caller=idle_caller)).is_error
    assert sum(path.stat().st_size for path in tmp_path.glob("results.db*")) < 1_000_000


async def test_stored_result_requires_the_same_caller_and_tool_access(tmp_path):
    def make_caller(name, key="k"):
        return Caller(name, headers={"x-key": key}, asgi_scope={})

    settings = {"auth": {"caller_header": "X-Key"}, "store": "sqlite:results.db"}
    bridge = make_stub_bridge(ROWS, **settings)
    call = parse_continuations((await bridge.call("first_operation", caller=make_caller("ada"))).notes)[0]
    readers = (make_caller("ada"), make_caller("bob"), make_caller("ada", "another key"), Caller("ada"))
    assert [(await bridge.call("read_result", call, caller=reader)).is_error for reader in readers] == [
        False,
        True,
        True,
        True,
    ]
    ada, bob = (Caller("team", token="shared", headers={"x-key": key}, asgi_scope={}) for key in ("a's key", "b's key"))
    shared = parse_continuations((await bridge.call("first_operation", caller=ada)).notes)[0]
    assert [(await bridge.call("read_result", shared, caller=reader)).is_error for reader in (ada, bob)] == [
        False,
        True,
    ]
    for allowed_tools, is_rejected in ((["first_operation"], False), (["add"], True)):
        restricted_bridge = make_stub_bridge(ROWS, access=[{"callers": ["ada"], "include": allowed_tools}], **settings)
        assert (await restricted_bridge.call("read_result", call, caller=make_caller("ada"))).is_error == is_rejected


async def test_workers_share_stored_results_and_remove_temporary_files(api, tmp_path):
    api.set_response(ROWS)
    write_file("spec.yaml", DOCUMENT)
    (temp_directory := tmp_path / "tmp").mkdir()
    server = {"tokens": {"ada": "ta", "bob": "tb"}, "workers": 3}
    config = write_file(
        "c.yaml", {"version": 1, "apis": {"a": {"spec": "spec.yaml", "base_url": api.url}}, "server": server}
    )
    with run_server("--config", config, env={"TMPDIR": str(temp_directory)}) as bridge:
        async with (
            connect_over_http(bridge.url, "ta", {"connection": "close"}) as ada,
            connect_over_http(bridge.url, "tb") as bob,
        ):
            (call,) = parse_continuations(get_result_text(await ada.call_tool("first_operation", {})).splitlines())
            results = await asyncio.gather(*(ada.call_tool("read_result", call) for _ in range(30)))
            assert not any(result.is_error for result in results)
            assert (await bob.call_tool("read_result", call)).is_error
        assert list(temp_directory.iterdir())
    assert list(temp_directory.iterdir()) == []
