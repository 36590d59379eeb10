"""`api`, `list_all` and `read_result`: a script's calls, which wait in an outbox until the script is idle."""

import asyncio
import base64
import json
import sys
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import Any

from guest.channel import channel
from guest.compiler import SCRIPT_FILENAME
from guest.values import decode_value, encode_value

_MAX_BATCH_CHARS = 4_000_000  # further calls go with the next request


class ApiError(Exception):
    """A failed call. `status` is the HTTP status, or 0 if there was no response."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = self.status_code = status


class _CallFuture(asyncio.Future[tuple[str, str, list[str]]]):
    """Calls `on_cancel` at once. A done callback would run only after the outbox might have sent the call."""

    def __init__(self, on_cancel: Callable[[], None]) -> None:
        super().__init__()
        self._on_cancel = on_cancel

    def cancel(self, msg: Any = None) -> bool:
        self._on_cancel()
        return super().cancel(msg)


class _Outbox:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.unawaited_count = 0
        self.latest_value: Any = None  # for the description of a failed subscript
        self._latest_line = 0
        self._next_id = 0
        self._unsent_calls: dict[int, tuple[int, str, str, str]] = {}
        self._cancelled_ids: list[int] = []
        self._futures: dict[int, _CallFuture] = {}

    def create_call(self, kind: str, name: str, arguments: Mapping[str, Any]) -> Coroutine[Any, Any, Any]:
        """Return a coroutine that makes the call. `arguments` are serialized now, so later changes are not sent."""
        if not isinstance(name, str):
            raise TypeError(f"an operation's name or a result's id must be a string, not {type(name).__name__}")
        arguments_json = encode_value(arguments)
        self.record_script_line()
        self.unawaited_count += 1
        return self._await_result(kind, name, arguments_json)

    def record_script_line(self) -> None:
        """Remember the script's current line, which the bridge reports if it stops the script."""
        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_filename != SCRIPT_FILENAME:
            frame = frame.f_back
        if frame.f_code.co_filename == SCRIPT_FILENAME:
            self._latest_line = frame.f_lineno

    async def _await_result(self, kind: str, name: str, arguments_json: str) -> Any:
        self.unawaited_count -= 1
        call_id = self._next_id = self._next_id + 1
        self._unsent_calls[call_id] = (call_id, kind, name, arguments_json)
        future = self._futures[call_id] = _CallFuture(partial(self._drop_call, call_id))
        result_kind, payload, decimals = await future
        if result_kind == "error":
            raise ApiError(*json.loads(payload))
        self.latest_value = base64.b64decode(payload) if result_kind == "bytes" else decode_value(payload, decimals)
        return self.latest_value

    def _drop_call(self, call_id: int) -> None:
        if self._futures.pop(call_id, None) and not self._unsent_calls.pop(call_id, None):
            self._cancelled_ids.append(call_id)

    def wait_for_results(self, timeout: float | None, *, blocking: bool = False) -> float:
        """Send the new calls, wait for a result or for `timeout` seconds, and return the seconds waited.

        A `blocking` wait is `time.sleep`: it starts no call and receives no result.
        """
        request: dict[str, Any] = {"op": "wait", "timeout": timeout, "line": self._latest_line, "blocking": blocking}
        if not blocking:
            request |= {"calls": self._pop_batch(), "cancelled_ids": self._cancelled_ids}
            self._cancelled_ids = []
        header, *payloads = channel.send_request(request).split("\n")
        waited_seconds, results = json.loads(header)
        for (call_id, kind, decimals), payload in zip(results, payloads, strict=True):
            future = self._futures.pop(call_id, None)
            if future and not future.done():
                future.set_result((kind, payload, decimals))
        return float(waited_seconds)

    def _pop_batch(self) -> list[tuple[int, str, str, str]]:
        batch, char_count = [], 0
        for call in self._unsent_calls.values():
            batch.append(call)
            char_count += len(call[-1])
            if char_count > _MAX_BATCH_CHARS:
                break
        for call_id, *_ in batch:
            del self._unsent_calls[call_id]
        return batch

    def list_unsent_names(self) -> list[str]:
        return [name for _, kind, name, _ in self._unsent_calls.values() if kind == "call"]


outbox = _Outbox()


class _Operation:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, /, *positional: Any, **arguments: Any) -> Coroutine[Any, Any, Any]:
        return outbox.create_call("call", self.__name__, _merge_arguments(self.__name__, positional, arguments))


class Api:
    """Has one attribute for each operation."""

    def __getattr__(self, name: str) -> _Operation:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Operation(name)


def list_all(*positional: Any, **arguments: Any) -> Coroutine[Any, Any, Any]:
    if not positional:
        raise TypeError('list_all takes an operation\'s name first, as in list_all("list_orders")')
    name = positional[0].__name__ if isinstance(positional[0], _Operation) else positional[0]
    return outbox.create_call("list", name, _merge_arguments(name, positional[1:], arguments))


def read_result(id: str) -> Coroutine[Any, Any, Any]:
    return outbox.create_call("stored", id, {})


def _merge_arguments(name: str, positional: tuple[Any, ...], arguments: dict[str, Any]) -> dict[str, Any]:
    """Return `arguments` merged over any dicts in `positional`."""
    for mapping in positional:
        if not isinstance(mapping, dict):
            raise TypeError(f"{name} takes its arguments by name")
        arguments = mapping | arguments
    return arguments
