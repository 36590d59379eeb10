"""An asyncio event loop that waits on the bridge instead of on sockets."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from guest.calls import outbox

_MAX_BUSY_ITERATIONS = 100  # after these, a task that polls with `sleep(0)` lets calls and timers advance
_run_in_new_loop = asyncio.run


class _Selector:
    """Is shared by all loops. Its clock advances only while waiting, so computing cannot expire a timeout."""

    def __init__(self) -> None:
        self.now = 0.0
        self._busy_iterations = 0

    def select(self, timeout: float | None) -> list[object]:
        self._busy_iterations += 1
        if timeout != 0 or self._busy_iterations > _MAX_BUSY_ITERATIONS:
            self._busy_iterations = 0
            self.now += outbox.wait_for_results(timeout)
        return []


_selector = _Selector()


class _ScriptLoop(asyncio.BaseEventLoop):
    _selector = _selector

    def time(self) -> float:
        return _selector.now

    def run_in_executor[*Args, T](self, executor: Any, func: Callable[[*Args], T], *args: *Args) -> asyncio.Future[T]:
        """Run `func` at once, because the sandbox has no threads."""
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def _process_events(self, events: list[object]) -> None:
        """Do nothing: the selector has already completed the futures."""

    def _write_to_self(self) -> None:
        """Do nothing: no other thread can need to wake the loop."""


main_loop = _ScriptLoop()


def _run_coroutine(main: Awaitable[Any], **_: Any) -> Any:
    """Replace `asyncio.run`, so that it also works in a script that has a top-level `await`."""
    outer_loop: Any = asyncio._get_running_loop()
    outer_task: Any = outer_loop and asyncio.current_task()
    if outer_task:
        asyncio._leave_task(outer_loop, outer_task)
    asyncio._set_running_loop(None)
    try:
        if asyncio.isfuture(main):
            return main.get_loop().run_until_complete(main)
        return _run_in_new_loop(main, loop_factory=_ScriptLoop)
    finally:
        asyncio._set_running_loop(outer_loop)
        if outer_task:
            asyncio._enter_task(outer_loop, outer_task)


def _sleep_blocking(seconds: float, /) -> None:
    if not seconds >= 0:
        raise ValueError("sleep length must be non-negative")
    outbox.record_script_line()
    _selector.now += outbox.wait_for_results(float(seconds), blocking=True)


def install() -> None:
    """Make asyncio and `time.sleep` wait on the bridge."""
    asyncio.set_event_loop(main_loop)
    vars(asyncio).update(run=_run_coroutine, new_event_loop=_ScriptLoop)
    vars(asyncio.events).update(new_event_loop=_ScriptLoop)
    vars(time).update(sleep=_sleep_blocking)
