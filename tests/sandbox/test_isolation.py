"""A script reaches only the bridge, even if it bypasses the import check or forges the guest's requests."""

import asyncio
import json
import socket
import threading
from pathlib import Path

import pytest

from tests.sandbox.support import SHOP_SPEC, assert_script_errors, assert_script_values
from tests.support import SECRET

pytestmark = pytest.mark.anyio
# `load` is the interpreter's own `__import__`, which has no list of allowed modules.
PRELUDE = "import os, sys\nload = sys.modules['builtins'].__import__\n"
WAIT_REQUEST = {"op": "wait", "timeout": None, "line": 1, "blocking": False}


def build_denied_case(statement):
    """Return a case that passes only if `statement` raises OSError, so that a misspelled name fails it."""
    return f"{PRELUDE}try:\n    {statement}\nexcept OSError:\n    return 'denied'", "denied"


def build_forging_script(request):
    text = request if isinstance(request, str) else json.dumps(request)
    return f"import sys\nsys.modules['wit'].exchange({text!r})"


@pytest.mark.parametrize("settings", [{}, {"files": "files"}], ids=["no_files_directory", "files_directory"])
async def test_script_reaches_no_host_file(make_bridge, tmp_path, settings):
    Path("files").mkdir()
    (secret_path := tmp_path / "secret").write_text(SECRET)
    statements = [
        statement
        for path in (str(secret_path), "secret", "../secret")
        for statement in (
            f"open({path!r}).read()",
            f"os.open({path!r}, os.O_RDONLY)",
            f"load('_io').open({path!r}).read()",
            f"load('_io').FileIO({path!r}, 'w')",
            f"load('posix').stat({path!r})",
            f"sys.modules['posix'].unlink({path!r})",
        )
    ]
    statements += [f"load('posix').listdir({path!r})" for path in (str(tmp_path), ".", "/")]
    statements.append(f"load('posix').mkdir({str(tmp_path / 'created')!r})")
    await assert_script_values(make_bridge(SHOP_SPEC, **settings), map(build_denied_case, statements))
    assert secret_path.read_text() == SECRET and not Path("created").exists()


async def test_script_reaches_no_host_variable(make_bridge, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", SECRET)
    cases = [(f"{PRELUDE}dict(os.environ)", {}), (f"{PRELUDE}load('posix').environ.get(b'SHOP_TOKEN')", None)]
    await assert_script_values(make_bridge(SHOP_SPEC), cases)


async def test_script_reaches_no_socket(make_bridge):
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket(type=socket.SOCK_DGRAM) as udp_listener:
        udp_listener.bind(("127.0.0.1", 0))
        address = listener.getsockname()
        statements = [
            f"load('_socket').socket().connect({address})",
            f"load('socket').create_connection({address})",
            f"load('socket').socket(type=load('socket').SOCK_DGRAM).sendto(b'x', {udp_listener.getsockname()})",
            "load('_socket').socket().bind(('127.0.0.1', 0))",
            f"await asyncio.open_connection(*{address})",
        ]
        await assert_script_values(make_bridge(SHOP_SPEC), map(build_denied_case, statements))
        listener.setblocking(False)
        udp_listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
        with pytest.raises(BlockingIOError):
            udp_listener.recv(1)


async def test_script_shares_no_state_or_pipe_with_the_next_script(make_bridge):
    cases = [
        ("json.marker = marker = 1", None),
        ("hasattr(json, 'marker'), 'marker' in globals()", [False, False]),
        ("import os\nos.write(1, b'not a frame'), len(os.read(0, 9))", [11, 0]),
        ("1", 1),
    ]
    await assert_script_values(make_bridge(SHOP_SPEC), cases)


async def test_malformed_request_fails_the_script(api, make_bridge):
    requests = [
        "not JSON",
        {"op": "unknown"},
        {"op": "file", "action": "read", "name": "a", "offset": -1},
        WAIT_REQUEST | {"calls": [[1, "unknown", "get_order", "{}"]]},
        WAIT_REQUEST | {"calls": [[1, "call", "edit_order", '{"id":1}']] * 2},
    ]
    cases = [(build_forging_script(request), ["invalid request"]) for request in requests]
    await assert_script_errors(make_bridge(SHOP_SPEC), cases)
    assert api.requests == []


async def test_forged_call_is_checked_like_any_other(api, make_bridge):
    bridge = make_bridge(SHOP_SPEC)
    for name, arguments, expected_error in [
        ("edit_order", '{"id":1}', "not a read"),
        ("get_order", '{"id":"x"}', "must be integer"),
        ("get_order", "[1", "not plain JSON"),
    ]:
        code = build_forging_script(WAIT_REQUEST | {"calls": [[1, "call", name, arguments]]})
        assert expected_error in (await bridge.script(code, read_only=True)).text
    assert api.requests == []


async def test_forged_final_request_does_not_affect_the_next_script(make_bridge):
    """The forging script is still running when the bridge sees its final request, so its worker is not reusable."""
    bridge = make_bridge(SHOP_SPEC)
    forgery = build_forging_script({"op": "finish", "value": "1", "unawaited_count": 0, "unsent": []})
    await bridge.script(f"{forgery}\n'value of the forging script'")
    assert (await bridge.script("'own value'")).text == '"own value"'


async def test_forged_final_request_does_not_let_a_read_only_script_write(api, make_bridge):
    bridge = make_bridge(SHOP_SPEC)
    forgery = build_forging_script({"op": "finish", "value": "1", "unawaited_count": 0, "unsent": []})
    await bridge.script(f"{forgery}\nawait getattr(api, 'edit_order')(id=1, status='void')", read_only=True)
    await bridge.script("1")
    assert api.requests == []


async def test_forged_value_is_validated(make_bridge):
    forgery = build_forging_script({"op": "finish", "value": "{", "unawaited_count": 0, "unsent": []})
    result = await make_bridge(SHOP_SPEC).script(forgery)
    assert result.is_error and "internal" not in result.text


async def test_crash_does_not_affect_a_concurrent_script(api, make_bridge):
    request_received, may_respond = threading.Event(), threading.Event()
    api.handler = lambda exchange: (request_received.set(), may_respond.wait(60), exchange.respond({"id": 1}))
    bridge = make_bridge(SHOP_SPEC)
    concurrent_script = asyncio.create_task(bridge.script("await api.get_order(id=1)"))
    assert await asyncio.to_thread(request_received.wait, 60)
    crashed = await bridge.script("import os\nos.abort()")
    may_respond.set()
    assert crashed.is_error and "crashed the interpreter" in crashed.text
    assert (await concurrent_script).json() == (await bridge.call("get_order", {"id": 1})).json() == {"id": 1}
    assert (await bridge.script("1")).json() == 1


async def test_cpu_seconds_excludes_waiting(api, make_bridge):
    api.handler = lambda exchange: (threading.Event().wait(0.5), exchange.respond())
    code = "import time\ntime.sleep(0.5)\nawait asyncio.sleep(0.5)\nawait api.get_order(id=1)"
    result = await make_bridge(SHOP_SPEC, script_limits={"cpu_seconds": 0.3}).script(code)
    assert (result.is_error, result.text) == (False, "{}")
