"""Cases in which the sandbox's platform or event loop could make a script differ from CPython without an error."""

import asyncio
import time
import zipfile
from pathlib import Path

import pytest

from tests.sandbox.support import (
    SHOP_SPEC,
    get_text_with_notes,
    get_written_ids,
    make_shop_handler,
    parse_suggested_arguments,
)

pytestmark = pytest.mark.anyio

EXPECTED_VALUES = {
    "from datetime import datetime\n"
    "f'{datetime(2026, 1, 5, 9, 3):%^b %#d|%l:%M%P|%k|%-l|%Q|100%}'": "JAN 05| 9:03am| 9|9|%Q|100%",
    "import collections, datetime\n[iter([1]), collections.Counter(datetime.date(2026, 1, day) for day in (1, 1))]": [
        [1],
        {"2026-01-01": 2},
    ],
    "import csv, sys\ncsv.field_size_limit(sys.maxsize)\nmin(sys.maxsize, 1767571200000)": 1767571200000,
    "total = 2\nreturn '{total}'.format(**locals())": "2",
    "import os\nos.makedirs('a/b')\nos.makedirs('a/b', exist_ok=True)\nos.path.isdir('a/b')": True,
    "file = open('raw', 'wb', buffering=0)\nfile.write(b'x')\nopen('raw').read()": "x",
    "from http import HTTPStatus\nHTTPStatus(404).phrase": "Not Found",
}


async def test_values_match_cpython(make_bridge):
    Path("files").mkdir()
    bridge = make_bridge(SHOP_SPEC, files="files")
    assert {code: (await bridge.script(code)).json() for code in EXPECTED_VALUES} == EXPECTED_VALUES


async def test_file_object_is_rejected_as_an_argument(api, make_bridge):
    result = await make_bridge(SHOP_SPEC).script("import io\nawait api.add_order(body={'text': io.StringIO()})")
    assert "getvalue" in result.text
    assert api.requests == []


async def test_unclosed_archive_is_completed(make_bridge):
    Path("files").mkdir()
    code = "import zipfile\narchive = zipfile.ZipFile('a.zip', 'w')\narchive.writestr('row', 'text')"
    await make_bridge(SHOP_SPEC, files="files").script(code)
    with zipfile.ZipFile("files/a.zip") as archive:
        assert archive.read("row") == b"text"


async def test_call_cancelled_before_the_loop_is_idle_is_not_sent(api, make_bridge):
    code = """
task = asyncio.create_task(api.edit_order(id=1, status="void"))
await asyncio.sleep(0)
task.cancel()
asyncio.run(asyncio.sleep(0.1))
"""
    assert not (await make_bridge(SHOP_SPEC).script(code)).is_error
    assert api.requests == []


async def test_script_cannot_fake_its_end_to_take_over_the_next_run(api, make_bridge):
    bridge = make_bridge(SHOP_SPEC)
    code = """
import sys
sys.modules["wit"].exchange('{"op":"finish","value":"1","unawaited_count":0,"unsent":[]}')
await api.edit_order(id=1, status="void")
"""
    assert "invalid request" in (await bridge.script(code)).text
    assert (await bridge.script("2")).json() == 2
    assert api.requests == []


async def test_pause_does_not_expire_the_timeout_of_an_unstarted_call(api, make_bridge):
    shop_handler = make_shop_handler()

    def handle_request(exchange):
        if exchange.recorded_request.method == "GET":
            time.sleep(0.8)  # outlasts the segment, so the script pauses with its write still queued
        shop_handler(exchange)

    api.handler = handle_request
    bridge = make_bridge(SHOP_SPEC, scripts="on", script_limits={"pause_seconds": 0.7})
    code = """
await api.get_order(id=1)
while True:
    try:
        return await asyncio.wait_for(api.edit_order(id=1, status="void"), 2)
    except TimeoutError:
        pass
"""
    arguments, segment_count = {"code": code}, 0
    while arguments:
        await asyncio.sleep(2.1 if segment_count else 0)
        result = await bridge.call("script_write", arguments)
        arguments = parse_suggested_arguments(get_text_with_notes(result), "script_write")
        segment_count += 1
    assert segment_count > 1
    assert get_written_ids(api) == [1]
