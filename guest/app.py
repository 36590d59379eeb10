"""The component's entry point, which runs one script."""

import asyncio
import builtins
import gc
import inspect
import json
import random
import re
import sys
import warnings
from contextlib import suppress
from typing import Any

import wit

from guest import calls, errors, event_loop, files, imports, strftime, values
from guest.channel import channel
from guest.compiler import VALUE_VARIABLE, CompiledScript, compile_script

_WARM_UP_CODE = 'rows = await api.list_rows(limit=1)\nreturn [row["id"] for row in rows]'
_WARM_UP_SETTINGS = {
    "code": _WARM_UP_CODE,
    "seed": "",
    "decimal_token": "",
    "decimals": [],
    "output_bytes": 1000,
    "memory_bytes": 0,
}
_WARM_UP_RESPONSE = '[0,[[1,"json",[]]]]\n[{"id":1}]'
_BUILD_WARM_UP_COUNT = 50  # enough for the interpreter to specialize the bytecode before the snapshot


@wit.guest
class Script(wit.WorldExports):  # type: ignore[misc]
    def warm_up(self) -> None:
        _run_sample_script()

    def run(self, start: str) -> str:
        return _run_script(start)


def _run_script(start: str) -> str:
    """Return the final request. `start` is a line of JSON with the settings, then a line with the variables."""
    header, _, variables_json = start.partition("\n")
    settings = json.loads(header)
    random.seed(settings["seed"])
    values.set_decimal_token(settings["decimal_token"])
    namespace = _create_namespace()
    try:
        namespace |= values.decode_value(variables_json, settings["decimals"])
        script = compile_script(settings["code"])
        outcome = _build_outcome(_run_code(script, namespace), script.value_line, settings["output_bytes"])
        files.close_open_files(namespace)
    except BaseException as error:
        reporter = errors.ErrorReporter(settings["code"], settings["memory_bytes"])
        outcome = {"op": "fail", "reason": reporter.format_error(error, namespace)}
        outcome["exception"] = errors.summarize_exception(error)
        with suppress(Exception):
            files.close_open_files(namespace)
    return channel.encode_request(outcome | {"unsent": calls.outbox.list_unsent_names()})


def _run_sample_script() -> None:
    exchange, channel.exchange = channel.exchange, lambda _: _WARM_UP_RESPONSE
    _run_script(json.dumps(_WARM_UP_SETTINGS) + "\n{}")
    channel.exchange = exchange
    calls.outbox.reset()


def _create_namespace() -> dict[str, Any]:
    module = sys.modules["__main__"] = type(sys)("__main__")  # dataclasses and enum look up a class's module
    vars(module).update(__builtins__=_SCRIPT_BUILTINS, asyncio=asyncio, json=json, re=re)
    vars(module).update(api=calls.Api(), list_all=calls.list_all, read_result=calls.read_result)
    return vars(module)


def _run_code(script: CompiledScript, namespace: dict[str, Any]) -> Any:
    """Run `script` and return its value. A value that is awaitable, such as a bare `main()`, is awaited."""
    channel.operation_names = script.operation_names
    try:
        coroutine = eval(script.code, namespace)
        if coroutine is not None:
            event_loop.main_loop.run_until_complete(coroutine)
        value = namespace.get(VALUE_VARIABLE)
        return event_loop.main_loop.run_until_complete(value) if inspect.isawaitable(value) else value
    except SystemExit as error:
        if error.code:
            raise
        return None


def _build_outcome(value: Any, line: int, max_bytes: int) -> dict[str, Any]:
    try:
        text = "" if value is None else values.encode_value(value)
    except (TypeError, ValueError) as error:
        location = f" at line {line}" if line else ""
        return {"op": "fail", "reason": f"The script finished, but its value{location} cannot be returned: {error}"}
    if len(text) > max_bytes or len(text.encode()) > max_bytes:
        reason = f"The script finished, but its value exceeds `script_limits.output_bytes` ({max_bytes:,} bytes)."
        return {"op": "fail", "reason": reason}
    return {"op": "finish", "value": text, "unawaited_count": calls.outbox.unawaited_count}


# This runs at build time, and its effects are part of the snapshot.
imports.install()
files.install()
event_loop.install()
errors.install()
strftime.install()
warnings.simplefilter("ignore")
sys.stdout = sys.stderr = channel.output
_SCRIPT_BUILTINS = vars(builtins) | {"__import__": imports.import_allowed_module, "exit": sys.exit, "quit": sys.exit}
for _ in range(_BUILD_WARM_UP_COUNT):
    _run_sample_script()
gc.collect()
gc.freeze()  # a collection would otherwise write to, and so copy, every page of the snapshot
