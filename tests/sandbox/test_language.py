"""The Python that scripts can use, and the errors that they get. The cases of a table share one worker."""

import pytest

from openapi_mcp import Bridge
from tests.sandbox.support import (
    SHOP_SPEC,
    assert_script_errors,
    assert_script_values,
    get_text_with_notes,
    make_shop_handler,
    parse_suggested_arguments,
)
from tests.support import SECRET, make_spec, write_file

pytestmark = pytest.mark.anyio
SYNTAX_CASES = [
    ("x = 1\nx + 1  # two", 2),
    ("x = 1; x, 'a'", [1, "a"]),
    ("    x = 1\n    x\n", 1),
    ("\ufeffx = [\r\n1]\r\nx", [1]),
    ("for n in range(9):\n    if n == 3: return n\n0", 3),
    ("def f(): return 1\ndef g():\n    if True:\n        return 2\nreturn f() + g()", 3),
    ("return", None),
    ("from __future__ import annotations\nhasattr({}, 'get'), hasattr([], 'get')", [True, False]),
    ("any(row['id'] == 7 for row in await list_all('list_orders'))", True),
    ("case = {'f': {}}\ncase['f']['x'] = 2\nmatch = re.match('(a)', 'a')\nmatch.groups()[0]", "a"),
    ('x = ["a", "b"]\nf"{"; ".join(x)}{" # ".join(x)}{"(s" if x else ""}{1:\'>3}"', "a; ba # b(s''1"),
    ('x = {"return": 1}\nf"{": ".join(x)} {x["return"]}"', "return 1"),
    ('"""a\n  \nb"""', "a\n  \nb"),
    ("_seen = set()\nasync def _fetch(n): return await api.get_order(id=n)\n(await _fetch(1))['id']", 1),
    ("g = (n for n in [1, 2, 3])\nnext(g), next(g), next(zip('a', 'b'))", [1, 2, ["a", "b"]]),
    ("next(k for k, v in {'a': 1}.items())", "a"),
    ("d = {'a': 1}\ndel d[\n'a']; d", {}),
    ("x: int = 1", None),
    ("x = 1\nx == 1", True),
    ("async def main():\n    return (await api.get_order(id=1))['id']\nasyncio.run(main())", 1),
    ("async def main():\n    return 5\nmain()", 5),
    ("api.get_order({'id': 1})", {"id": 1}),
    ("await getattr(api, 'get_' + 'order')(id=3)", {"id": 3}),
    ("len(await list_all(api.list_orders))", 120),
    ("await api.list_orders(from_='a', _select='total')", 120),
    ("(await api.get_order(id=1, _full=True))['status']", 200),
    ("next(n for n in range(9) if n > 2), next((n for n in []), None)", [3, None]),
    ("d = {'a': 1, 'b': [1, 2, 3], 'c': 2}\ndel d['a'], d['b'][0]\nif d: del d['b'][1:]\nd", {"b": [2], "c": 2}),
    (
        "r = await asyncio.gather(*[api.get_order(id=n) for n in (1, 2)], return_exceptions=True)\n"
        "r[0], 'HTTP 409' in str(r[1])",
        [{"id": 1}, True],
    ),
    ("from asyncio import gather\nawait gather(api.get_order(id=1), return_exceptions=True)", [{"id": 1}]),
    (
        "from urllib.parse import quote, urlparse, parse_qs\nquote('a b'), parse_qs(urlparse('/?a=1').query)",
        ["a%20b", {"a": ["1"]}],
    ),
    ('row = {"a": {"b": 1}}\nf"{row["a"]["b"]} {row[\'a\']!r:>9} {{row[\'a\']}}"', "1  {'b': 1} {row['a']}"),
    ("type, list, json, str = 1, 2, 3, 4\nawait api.get_order(id=type)", {"id": 1}),
    ("for api in ['a']:\n    x = api.upper()\nx", "A"),
    ("x = [[1]]\nmatch x:\n    case [['a']] | [[1]]:\n        y = 1 in [1] and 'ab'[0]\ny", "a"),
    (
        "import datetime as d\n{1: d.date(2027, 1, 2), 's': {1}, 'k': {'a': 1}.keys()}",
        {"1": "2027-01-02", "s": [1], "k": ["a"]},
    ),
    ("from dataclasses import dataclass\n@dataclass\nclass P:\n    x: int\n[P(1)]", [{"x": 1}]),
    ("import time\ntime.sleep(0.01)\nawait asyncio.sleep(0.01, 2**70)", 2**70),
]
SEMANTICS_CASES = [
    (r're.sub(r"(\w+)\.csv", r"\1_old.csv", "a.csv"), re.sub(r"(?P<x>a)", r"\g<x>!", "a")', ["a_old.csv", "a!"]),
    (
        "seen, ids = set(), []\nfor n in (n for n in [1, 1, 2] if n not in seen):\n    seen.add(n)\n"
        "    ids.append(n)\nids",
        [1, 2],
    ),
    ("def count():\n    yield 1\n    yield from (2, 3)\nlist(count())", [1, 2, 3]),
    (
        "async def get_orders():\n    for n in (1, 3): yield await api.get_order(id=n)\n"
        "[row['id'] async for row in get_orders()]",
        [1, 3],
    ),
    ("pairs = enumerate('ab')\nnext(pairs), next(pairs)", [[0, "a"], [1, "b"]]),
    ("counts = {'a': 1, 'b': 2}\nmax(counts, key=counts.get)", "b"),
    ("total = 0\ndef add(n):\n    global total\n    total += n\nadd(2)\nreturn total", 2),
    (
        "total: int = 0\nasync def add():\n    global total\n    total += (await api.get_order(id=3))['id']\n"
        "await add()\nreturn total",
        3,
    ),
    ("try:\n    await api.get_order(id=2)\nexcept Exception as error:\n    return error.status", 409),
    ("try:\n    await api.get_order(id='x')\nexcept Exception as error:\n    return error.status", 0),
]
ASYNCIO_CASES = [
    ("async with asyncio.Lock():\n    order = await api.get_order(id=1)\norder", {"id": 1}),
    (
        """
semaphore, active, counts = asyncio.Semaphore(2), set(), []
async def fetch(n):
    async with semaphore:
        active.add(n)
        counts.append(len(active))
        await api.get_order(id=n)
        active.remove(n)
await asyncio.gather(*map(fetch, range(3, 9)))
max(counts), len(counts)""",
        [2, 6],
    ),
    (
        "async with asyncio.TaskGroup() as group:\n"
        "    tasks = [group.create_task(api.get_order(id=n)) for n in (1, 3)]\n[task.result()['id'] for task in tasks]",
        [1, 3],
    ),
    (
        "try:\n    async with asyncio.TaskGroup() as group: group.create_task(api.get_order(id=2))\n"
        "except* Exception as errors:\n    status = errors.exceptions[0].status\nstatus",
        409,
    ),
    (
        "try:\n    async with asyncio.timeout(0.01): await asyncio.sleep(99)\nexcept TimeoutError:\n"
        "    return 'timeout'",
        "timeout",
    ),
    ("await asyncio.wait_for(api.get_order(id=1), 99)", {"id": 1}),
    ("[await task for task in asyncio.as_completed([asyncio.sleep(0.02, 'b'), asyncio.sleep(0, 'a')])]", ["a", "b"]),
    ("queue = asyncio.Queue()\nasyncio.create_task(queue.put(1))\nawait queue.get()", 1),
    ("await asyncio.to_thread(len, 'ab')", 2),
    ("async def main(n): return (await api.get_order(id=n))['id']\nasyncio.run(main(1)), asyncio.run(main(3))", [1, 3]),
    (
        "async def main(n): return (await api.get_order(id=n))['id']\n"
        "await main(1), asyncio.run(main(3)), await main(4)",
        [1, 3, 4],
    ),
    (
        "async def main(): await api.get_order(id=1); ids.append(1)\nids = []\nif __name__ == '__main__':\n"
        "    asyncio.run(main())\nids",
        [1],
    ),
]
MODULE_CASES = [
    ("import csv, io\nlist(csv.DictReader(io.StringIO('a,b\\n1,\"x,y\"')))", [{"a": "1", "b": "x,y"}]),
    ("import json\njson.dumps({'b': 1, 'a': 'é'}, sort_keys=True)", '{"a": "\\u00e9", "b": 1}'),
    ("from datetime import datetime\ndatetime.strptime('2 Jan 2027', '%d %b %Y').strftime('%A')", "Saturday"),
    (
        "import datetime, zoneinfo\ndatetime.datetime(2027, 7, 1, tzinfo=zoneinfo.ZoneInfo('Europe/Paris'))",
        "2027-07-01T00:00:00+02:00",
    ),
    ("import decimal\nstr(decimal.Decimal('2.665').quantize(decimal.Decimal('.01'), decimal.ROUND_HALF_UP))", "2.67"),
    ("import statistics\nstatistics.median([1, 2, 4, 9]), statistics.stdev([1, 3, 5])", [3, 2]),
    ("import collections\ncollections.Counter('abb').most_common(1)", [["b", 2]]),
    ("import itertools\nitertools.batched(range(3), 2)", [[0, 1], [2]]),
    (
        "import functools\n@functools.cache\ndef fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)\nfib(50)",
        12586269025,
    ),
    ("import dataclasses\n@dataclasses.dataclass(order=True)\nclass Row:\n    id: int\nmax(Row(1), Row(2))", {"id": 2}),
    ("import enum\nclass Status(enum.Enum):\n    PAID = 'paid'\nStatus['PAID']", "paid"),
    ("import xml.etree.ElementTree as ET\nET.fromstring('<a><b id=\"1\"/></a>').find('b').get('id')", "1"),
    ("import html\nhtml.unescape('&eacute;'), html.escape('<')", ["é", "&lt;"]),
    ("import base64\nbase64.b64encode(b'abc').decode()", "YWJj"),
    (
        "import hashlib\nhashlib.sha256(b'abc').hexdigest()[:8], hashlib.md5(b'abc').hexdigest()[:8]",
        ["ba7816bf", "90015098"],
    ),
    ("import uuid\nuuid.uuid4().version, len({uuid.uuid4() for _ in range(9)})", [4, 9]),
    ("import urllib.parse\nurllib.parse.urlencode({'a': [1, 'b c']}, True)", "a=1&a=b+c"),
    ("import difflib\ndifflib.get_close_matches('ordr', ['order', 'user'])", ["order"]),
    ("import gzip\ngzip.decompress(gzip.compress(b'abc')).decode()", "abc"),
    (
        "import io, zipfile\n"
        "with zipfile.ZipFile(data := io.BytesIO(), 'w', zipfile.ZIP_DEFLATED) as file: file.writestr('a', 'b')\n"
        "zipfile.ZipFile(data).read('a').decode()",
        "b",
    ),
]
ERROR_CASES = [
    (
        "rows = await list_all('list_orders')\n[row['price'] for row in rows]",
        ["line 2: [row['price']", "keys ['id', 'cents']"],
    ),
    ("rows = [{'a': 1}]\n[f\"{row['b']}\" for row in rows]", ["line 2", "keys ['a']"]),
    ("(await api.list_orders())[0]", ["KeyError", "keys ['total', 'data']"]),
    (
        "(await api.list_orders())['data']['id']",
        ["a list of 50, whose first is a dict with the keys ['id', 'cents']"],
    ),
    ("[it['id'] for it in await api.list_orders()]", ["gives its keys"]),
    ("x = api.get_order(id=1)\nx['id']", ["line 2", "`await`"]),
    ("(await api.get_order(id=1)).id", ['row["name"]']),
    (
        "x = 1\nawait asyncio.gather(api.get_order(id=1), api.get_order(id=2))",
        ["line 2", "get_order: HTTP 409", "locked"],
    ),
    ("await api.get_order(id='x')", ["nothing was sent", "id: must be integer"]),
    ("await api.get_order(1)", ["by name"]),
    ("await api.get_ordr(id=1)", ["Did you mean get_order"]),
    ("x = 1\nx = (", ["line 2", "SyntaxError"]),
    ("any(await api.get_order(id=n) for n in (1, 2))", ["line 1", "list comprehension"]),
    ("from decimal import Decimal\nDecimal('NaN')", ["not a JSON number"]),
    ("import requests", ["no network"]),
    ("open('x')", ["--files"]),
    ("float('nan')", ["not JSON compliant"]),
    ("list_all(1)", ["must be a string"]),
    ("", ["Give code"]),
    ("import numpy", ["No module named 'numpy'", "The available modules are abc, ", "urllib.parse", "zoneinfo"]),
    ("import urllib.request", ["no network", "The available modules are"]),
    ("csv.reader([])", ["import csv"]),
    ("from urllib.parse import urlencode\nurlencode({'k': [10**4000] * 10000}, True)", ["output_bytes"]),
    ("async with asyncio.TaskGroup() as group:\n    group.create_task(api.get_order(id=2))", ["get_order: HTTP 409"]),
    ("async def main():\n    1 / 0\nasyncio.run(main())", ["line 2", "ZeroDivisionError"]),
    ("await asyncio.Event().wait()", ["deadlocked"]),
]


@pytest.fixture
def bridge(api, make_bridge):
    api.handler = make_shop_handler(locked_ids=[2])
    return make_bridge(SHOP_SPEC, scripts="on")


async def test_scripts_return_the_expected_values(bridge):
    await assert_script_values(bridge, SYNTAX_CASES + SEMANTICS_CASES + ASYNCIO_CASES + MODULE_CASES)


async def test_errors_give_the_line_and_a_hint(bridge):
    await assert_script_errors(bridge, ERROR_CASES)


async def test_unawaited_call_in_the_value_gives_its_line(bridge):
    await assert_script_errors(bridge, [("[api.get_order(id=1)]", ["line 1", "`await`"])])


async def test_every_module_that_the_import_error_lists_can_be_imported(bridge):
    names = (await bridge.script("import numpy")).text.partition("modules are ")[2].rstrip(".").split(", ")
    assert len(names) > 50
    await assert_script_values(bridge, [(f"import {name}\n{name}.__name__", name) for name in names])


async def test_operation_named_as_a_keyword_takes_a_trailing_underscore(api, make_bridge):
    bridge = make_bridge(make_spec({"GET /import": {"operationId": "import"}}))
    api.set_response([1])
    await assert_script_values(bridge, [("await api.import_()", [1]), ("await list_all('import')", [1])])
    assert [request.path for request in api.requests] == ["/import"] * 2


async def test_unchanged_numbers_are_written_back_exactly(api, bridge):
    numbers = (
        "[1.10,1e400,1E3,123456789012345678901,-0.0,0.0000001,"
        "0.1,0.10000000000000001,0.1234567890123456789,0.1234567890123456788,0.12345678901234568]"
    )
    api.set_response(f'{{"n":1,"x":{numbers},"c":0.30000000000000004}}'.encode())
    code = "order = await api.get_order(id=1)\norder['n'] += order['x'][0] // 1\n"
    code += "await api.add_order(body=order)\norder['x']"
    assert (await bridge.call("script_write", {"code": code})).text == numbers
    assert api.requests[1].body.decode() == f'{{"n":2.0,"x":{numbers},"c":0.30000000000000004}}'


async def test_non_json_response_is_text_bytes_or_none(api, bridge):
    for data, media_type, expected in (
        (b"a,b", "text/csv", "'a,b'"),
        (b"\xff", "image/png", "b'\\xff'"),
        (b"", None, "None"),
    ):
        api.set_response(data, content_type=media_type)
        assert (await bridge.script("repr(await api.get_order(id=1))")).json() == expected


async def test_script_receives_redacted_values(api, make_bridge):
    api.set_response({"key": SECRET, "email": "a@example.com"})
    bridge = make_bridge(SHOP_SPEC, auth=SECRET, tools={"get_order": {"redact": ["email"]}})
    result = await bridge.script("[value[::-1] for value in (await api.get_order(id=1)).values()]")
    assert result.json() == ["]detcader["] * 2
    assert "Do not write it back" in get_text_with_notes(result)


async def test_partial_list_is_reported_as_incomplete(api, bridge):
    assert 'list_all("list_orders")' in get_text_with_notes(
        await bridge.script("len((await api.list_orders())['data'])")
    )
    api.handler = make_shop_handler(5000)
    assert (await bridge.script("len(await list_all('list_orders'))")).json() == 5000
    api.set_response({"total": 9, "data": [{"id": 1}]})
    assert "list may be incomplete" in (await bridge.script("await list_all('list_orders')")).text


async def test_list_all_rejects_an_errors_list(api, bridge):
    api.handler = lambda exchange: exchange.respond(
        {"data": None, "errors": [] if exchange.recorded_request.query else [{"message": "slow down"}]}
    )
    result = await bridge.script("await list_all('list_orders')")
    assert result.is_error


async def test_large_value_is_stored_and_readable_by_a_script(bridge):
    result = await bridge.call("script_read", {"code": "list(range(20000))"})
    result_id = get_text_with_notes(result).rpartition('"id":"')[2].partition('"')[0]
    assert (await bridge.script(f"sum(await read_result({result_id!r}))")).json() == sum(range(20000))


async def test_stored_value_is_refused_after_its_source_operation_is_excluded(api):
    def write_config(**settings):
        api_config = {"spec": str(write_file("spec.yaml", SHOP_SPEC)), "base_url": api.url, **settings}
        return write_file("config.yaml", {"version": 1, "scripts": "on", "apis": {"a": api_config}})

    async def store_value(code):
        return parse_suggested_arguments(get_text_with_notes(await bridge.script(code)), "read_result")

    api.set_response(["confidential"] * 9000)
    async with Bridge.from_config(write_config()) as bridge:
        direct = await store_value("await api.get_order(id=1)")
        derived = await store_value(f"await read_result({direct['id']!r})")
        unrelated = await store_value("list(range(20000))")
        for arguments in (direct, derived):
            assert "confidential" in (await bridge.call("read_result", arguments)).text
        write_config(exclude=["get_order"])
        await bridge.reload()
        for arguments in (direct, derived):
            assert "no stored result" in (await bridge.call("read_result", arguments)).text
            assert "no stored result" in (await bridge.script(f"await read_result({arguments['id']!r})")).text
        assert not (await bridge.call("read_result", unrelated)).is_error
