"""A worker process: runs one script at a time, each in a new instance of the guest, and relays its requests.

`python -m openapi_mcp.sandbox.worker CACHE_DIRECTORY...` exchanges frames on stdin and stdout, and exits at EOF.
"""

import hashlib
import json
import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import wasmtime
from wasmtime.component import Component, Linker, Record

from openapi_mcp.sandbox import native_cache
from openapi_mcp.sandbox.framing import (
    COMPILING_STATUS,
    CPU_LIMIT_EXIT_CODE,
    FINAL_PREFIX,
    FRAME_HEADER,
    READY_STATUS,
    REQUEST_PREFIX,
    encode_frame,
)

_INTERPRETER_MEMORY_BYTES = 40_000_000  # the guest's memory before a script starts
_WATCHDOG_INTERVAL_SECONDS = 0.1
_CLOCK_REQUEST = b'{"op":"clock"}'
# A script that reads the clock often gets the bridge's time for only some reads, and estimates for the rest.
_EXACT_CLOCK_READS = 1000
_CLOCK_SAMPLING_INTERVAL = 100
_ESTIMATED_CLOCK_STEP_NS = 1000
_NS_PER_SECOND = 10**9


def _send_frame(payload: bytes) -> None:
    try:
        sys.stdout.buffer.write(encode_frame(payload))
        sys.stdout.buffer.flush()
    except OSError:
        os._exit(0)


def _receive_frame() -> bytes:
    header = sys.stdin.buffer.read(FRAME_HEADER.size)
    if len(header) < FRAME_HEADER.size:
        os._exit(0)
    return sys.stdin.buffer.read(*FRAME_HEADER.unpack(header))


def _exchange_frames(request: bytes) -> bytes:
    _send_frame(REQUEST_PREFIX + request)
    return _receive_frame()


class _ReplayableInputs:
    """The guest's clocks and random bytes. Both depend only on what the bridge sends, so a replay gets the same."""

    def __init__(self, seed: str = "") -> None:
        self._seed = seed
        self._random_read_count = 0
        self._clock_read_count = 0
        self._now_ns = 0

    def read_clock(self) -> int:
        self._clock_read_count += 1
        self._now_ns += _ESTIMATED_CLOCK_STEP_NS
        if self._clock_read_count <= _EXACT_CLOCK_READS or self._clock_read_count % _CLOCK_SAMPLING_INTERVAL == 0:
            self._now_ns = max(self._now_ns, int(_exchange_frames(_CLOCK_REQUEST)))
        return self._now_ns

    def expire_estimate(self) -> None:
        """Make the next read exact, because the script has waited for an unknown time."""
        if self._clock_read_count >= _EXACT_CLOCK_READS:
            self._clock_read_count = _EXACT_CLOCK_READS - 1

    def read_random_bytes(self, count: int) -> bytes:
        self._random_read_count += 1
        return hashlib.shake_256(f"{self._seed} {self._random_read_count}".encode()).digest(count)


class _Sandbox:
    def __init__(self) -> None:
        self.cpu_deadline = math.inf  # in terms of `time.process_time`
        self._inputs = _ReplayableInputs()
        self._engine = native_cache.create_engine()
        self._component = _load_component(self._engine, list(map(Path, sys.argv[1:])))
        self._linker = self._create_linker()

    def _create_linker(self) -> Linker:
        """Link WASI, which grants no file, variable or socket by default, and replace its clocks and randomness."""

        def exchange(_: object, request: str) -> str:
            self._inputs.expire_estimate()
            return _exchange_frames(request.encode()).decode()

        def read_random_bytes(_: object, count: int) -> bytes:
            return self._inputs.read_random_bytes(count)

        replacements: dict[str, dict[str, Callable[..., Any]]] = {
            "wasi:clocks/wall-clock": {"now": lambda _: _to_datetime_record(self._inputs.read_clock())},
            "wasi:clocks/monotonic-clock": {"now": lambda _: self._inputs.read_clock()},
            "wasi:random/random": {
                "get-random-bytes": read_random_bytes,
                "get-random-u64": lambda store: int.from_bytes(read_random_bytes(store, 8)),
            },
        }
        linker = Linker(self._engine)
        linker.add_wasip2()
        linker.allow_shadowing = True
        with linker.root() as root:
            root.add_func("exchange", exchange)
            for import_name in self._component.type.imports(self._engine):
                if functions := replacements.get(import_name.partition("@")[0]):
                    with root.add_instance(import_name) as interface:
                        for name, function in functions.items():
                            interface.add_func(name, function)
        return linker

    def serve_scripts(self) -> None:
        _send_frame(READY_STATUS)
        while True:
            with wasmtime.Store(self._engine) as store:
                store.set_wasi(wasmtime.WasiConfig())
                # The instance is prepared before its script arrives.
                self._inputs = _ReplayableInputs()
                instance = self._linker.instantiate(store, self._component)
                warm_up, run = instance.get_func(store, "warm-up"), instance.get_func(store, "run")
                assert warm_up and run
                warm_up(store)
                limits_json, _, start = _receive_frame().partition(b"\n")
                seed, cpu_seconds, memory_bytes = json.loads(limits_json)
                store.set_limits(memory_size=_INTERPRETER_MEMORY_BYTES + memory_bytes)
                self._inputs = _ReplayableInputs(seed)
                self.cpu_deadline = time.process_time() + cpu_seconds
                try:
                    final_request: str = run(store, start.decode())
                except (wasmtime.WasmtimeError, wasmtime.Trap) as error:
                    final_request = json.dumps({"op": "trap", "is_stack_overflow": "stack exhausted" in str(error)})
                self.cpu_deadline = math.inf
                _send_frame(FINAL_PREFIX + final_request.encode())


def _to_datetime_record(time_ns: int) -> Record:
    record = Record()
    vars(record).update(seconds=time_ns // _NS_PER_SECOND, nanoseconds=time_ns % _NS_PER_SECOND)
    return record


def _load_component(engine: wasmtime.Engine, directories: list[Path]) -> Component:
    """Load the guest from the cache. On a miss, a child compiles it, so that this process stays small."""
    component = native_cache.load_cached_component(engine, directories)
    if component is None:
        _send_frame(COMPILING_STATUS)
        arguments, environ = native_cache.build_module_command("native_cache", directories)
        subprocess.run(arguments, env=environ, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=False)
        component = native_cache.load_cached_component(engine, directories)
    return component or Component.from_file(engine, native_cache.GUEST_PATH)


def main() -> None:
    """Run scripts in a thread with a large stack. This thread enforces the CPU limit, and exits if orphaned."""
    parent_id = os.getppid()
    sandbox = _Sandbox()
    threading.stack_size(8 << 20)
    thread = threading.Thread(target=sandbox.serve_scripts, daemon=True)
    thread.start()
    while thread.is_alive() and os.getppid() == parent_id:
        thread.join(_WATCHDOG_INTERVAL_SECONDS)
        if time.process_time() > sandbox.cpu_deadline:
            os._exit(CPU_LIMIT_EXIT_CODE)
    os._exit(1)


if __name__ == "__main__":
    main()
