"""The guest's requests, and the encoding of the bridge's messages. A script can forge any request."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from openapi_mcp.config.settings import ScriptLimits
from openapi_mcp.model.result import ScriptException
from openapi_mcp.sandbox.state import JobKind, JobResult, RunState

type _Name = Annotated[str, Meta(max_length=4096)]
type _Size = Annotated[int, Meta(ge=0, le=2**40)]


class _Request(Struct, tag_field="op", kw_only=True):
    printed: str = ""  # the output since the previous request
    omitted_chars: _Size = 0
    operation_names: Annotated[list[str], Meta(max_length=1000)] = []  # those in the source; sent once


class PrintRequest(_Request, tag="print"):
    pass


class ClockRequest(_Request, tag="clock"):
    pass


class WaitRequest(_Request, tag="wait"):
    """Submits calls, and waits for any result or for `timeout` seconds."""

    timeout: float | None
    line: _Size
    blocking: bool  # true for `time.sleep`, which suspends all of the script's tasks
    calls: list[tuple[_Size, JobKind, str, str]] = []  # the id, kind, name and JSON arguments of each
    cancelled_ids: list[int] = []


class FileRequest(_Request, tag="file"):
    action: Literal["open", "read", "write", "truncate", "stat", "list", "mkdir"]
    name: _Name
    mode: str = "r"
    offset: _Size | None = None  # for a write, None appends
    size: _Size = 0
    data: bytes = b""


class FinishRequest(_Request, tag="finish"):
    value: str  # JSON, or empty for None
    unawaited_count: int
    unsent: list[str]  # the operation of each call that was awaited but never submitted


class FailRequest(_Request, tag="fail"):
    reason: str
    unsent: list[str]
    exception: ScriptException | None = None


class TrapRequest(_Request, tag="trap"):
    """Sent by the worker if WebAssembly execution aborts."""

    is_stack_overflow: bool


FinalRequest = FinishRequest | FailRequest | TrapRequest  # not a `type` statement, which `isinstance` rejects
type GuestRequest = PrintRequest | ClockRequest | WaitRequest | FileRequest | FinalRequest
_decoder: msgspec.json.Decoder[GuestRequest] = msgspec.json.Decoder(GuestRequest)
decode_request = _decoder.decode


def encode_start(run: RunState, limits: ScriptLimits) -> bytes:
    """Return three lines: the worker's settings, the guest's settings and the script's variables."""
    guest_settings = {
        "code": run.code,
        "seed": run.seed,
        "decimal_token": run.decimal_token,
        "decimals": run.variables.decimals,
        "output_bytes": run.output_bytes,
        "memory_bytes": run.memory_bytes,
    }
    lines = map(msgspec.json.encode, ([run.seed, limits.cpu_seconds, run.memory_bytes], guest_settings))
    return b"\n".join([*lines, run.variables.payload])


def encode_results(waited_seconds: float, results: dict[int, JobResult]) -> bytes:
    """Return the response to a WaitRequest: a header line, then one line for each result."""
    header = [waited_seconds, [(call_id, result.kind, result.decimals) for call_id, result in results.items()]]
    return b"\n".join([msgspec.json.encode(header), *(result.payload for result in results.values())])
