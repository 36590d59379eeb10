"""Drives a script from its start, or from a pause, to its end or its next pause."""

import asyncio
import math
import time
from contextlib import AsyncExitStack
from typing import NamedTuple, Protocol

import msgspec

from openapi_mcp.config.settings import ScriptLimits
from openapi_mcp.executor.confirmation import ApprovalPendingError, ConfirmationPending, ConfirmationRequest
from openapi_mcp.executor.context import CallContext
from openapi_mcp.model.errors import CallError
from openapi_mcp.model.result import ScriptException
from openapi_mcp.sandbox.approvals import ApprovalPolicy
from openapi_mcp.sandbox.confirmation import ScriptConfirmationRequest
from openapi_mcp.sandbox.files import ScriptFiles
from openapi_mcp.sandbox.framing import CPU_LIMIT_EXIT_CODE, FINAL_PREFIX
from openapi_mcp.sandbox.job_executor import ScriptGateway
from openapi_mcp.sandbox.protocol import (
    ClockRequest,
    FailRequest,
    FileRequest,
    FinalRequest,
    GuestRequest,
    TrapRequest,
    WaitRequest,
    decode_request,
    encode_results,
    encode_start,
)
from openapi_mcp.sandbox.replay_log import MAX_LOG_BYTES, compute_request_digest
from openapi_mcp.sandbox.scheduler import JobScheduler
from openapi_mcp.sandbox.state import Job, RunState, ScriptAbortedError
from openapi_mcp.sandbox.workers import COMPILING_MESSAGE, FrameTooLargeError, Worker, WorkerExitedError, WorkerPool

_MAX_PRINTED_CHARS = 8000
_MAX_NAME_CHARS = 200
_MAX_REASON_CHARS = 6000
_MAX_REQUEST_BYTES = 100_000_000
# Confirmation is requested only in this share of a segment, which leaves the approval page time to wait for the user.
_CONFIRMATION_WINDOW_SHARE = 1 / 3
_MAX_UNPAUSED_LOOKAHEAD_SECONDS = 3  # a lookahead this short may end after that share
_MIN_SECONDS_AFTER_CONFIRMATION = 10
_MIN_SHARE_AFTER_REPLAY = 1 / 4  # of `pause_seconds`, so that a long replay cannot prevent progress
_WORKER_TIMEOUT_SECONDS = 45  # a host waits about 60 s for a call
_TIMEOUT_PAUSE_REASON = "The script is not finished. It paused so that this call could end in time."
_DIVERGENCE_REASON = "Its replay after the pause differed from its first run, so no further call was sent."


class Finished(NamedTuple):
    value_json: str  # empty if the script has no value
    unawaited_count: int = 0


class Failed(NamedTuple):
    reason: str
    exception: ScriptException | None = None  # None unless the script itself raised one


class Paused(NamedTuple):
    reason: str
    pending: ConfirmationPending | None = None  # a request for the host to confirm, which replaces the call's result


type SegmentResult = Finished | Failed | Paused


class Confirmer(Protocol):
    policy: ApprovalPolicy

    async def build_request(self, deferred: list[ConfirmationRequest]) -> ScriptConfirmationRequest: ...


class _PauseRequested(Exception):
    def __init__(self, paused: Paused) -> None:
        self.paused = paused


class RunSegment:
    """With infinite `pause_seconds`, only confirmation pauses the run. A dry run needs no `confirmer`."""

    def __init__(
        self,
        run: RunState,
        gateway: ScriptGateway,
        context: CallContext,
        limits: ScriptLimits,
        pause_seconds: float,
        confirmer: Confirmer | None,
    ) -> None:
        policy = confirmer.policy if confirmer else ApprovalPolicy(run.approvals, None)
        self.scheduler = JobScheduler(run, gateway, context, limits, policy)
        self._run = run
        self._gateway = gateway
        self._context = context
        self._limits = limits
        self._confirmer = confirmer
        self._pause_seconds = pause_seconds
        self._files = ScriptFiles(gateway.files_directory, run.written_files, dry_run=run.dry_run)
        self._line = 0
        self._is_pause_requested = False
        # Unix times.
        self._pause_at = time.time() + pause_seconds
        self._confirm_until = 0.0
        self._end_at = math.inf

    def request_pause(self) -> None:
        """Pause at the script's next request."""
        self._is_pause_requested = True
        self.scheduler.request_pause()

    async def drive_script(self, pool: WorkerPool) -> SegmentResult:
        async with AsyncExitStack() as stack:
            try:
                worker = await self._acquire_worker(pool, stack)
            except CallError as error:  # a paused run stays paused
                is_resumed = bool(self._run.pending_request_digest)
                return Paused(f"The script is not finished. {error}") if is_resumed else Failed(str(error))
            return await self.drive_worker(worker)

    async def drive_worker(self, worker: Worker) -> SegmentResult:
        try:
            return await self._serve_requests(worker)
        except _PauseRequested as pause:
            self._run.elapsed_seconds = self._limits.seconds - (self._end_at - time.time())
            return pause.paused
        except ScriptAbortedError as error:
            return Failed(f"The script was stopped{f' at line {self._line}' if self._line else ''}. {error}")
        except CallError as error:
            return Failed(error.format_with_heading())

    async def _acquire_worker(self, pool: WorkerPool, stack: AsyncExitStack) -> Worker:
        def report_compilation() -> None:
            self._context.report_status(COMPILING_MESSAGE)
            self._run.notes.append("This call waited for the script sandbox to compile, which happens only once.")

        try:
            async with asyncio.timeout(None if self._pause_seconds == math.inf else _WORKER_TIMEOUT_SECONDS):
                return await stack.enter_async_context(pool.acquire_worker(report_compilation))
        except TimeoutError:
            raise CallError(f"{COMPILING_MESSAGE} Try again shortly.") from None
        finally:
            self._context.report_status("")

    async def _serve_requests(self, worker: Worker) -> SegmentResult:
        run = self._run
        self._end_at = time.time() + self._limits.seconds - run.elapsed_seconds
        worker.send_frame(encode_start(run, self._limits))
        frame = await self._receive_frame(worker)
        for request_digest, response in run.replay_log.iter_entries():
            if compute_request_digest(frame) != request_digest:
                raise ScriptAbortedError(_DIVERGENCE_REASON)
            worker.send_frame(response)
            frame = await self._receive_frame(worker)
        # The request at which the run paused has been recorded, but not answered.
        is_recorded = bool(run.pending_request_digest)
        if is_recorded and compute_request_digest(frame) != run.pending_request_digest:
            raise ScriptAbortedError(_DIVERGENCE_REASON)
        self._pause_at = max(self._pause_at, time.time() + self._pause_seconds * _MIN_SHARE_AFTER_REPLAY)
        self._confirm_until = time.time() + self._pause_seconds * _CONFIRMATION_WINDOW_SHARE
        while True:
            request = _decode_frame(frame)
            if not is_recorded:
                self._record_request(request)
            if isinstance(request, FinalRequest):
                worker.is_reusable = not isinstance(request, TrapRequest)
                return self._to_segment_result(request)
            run.pending_request_digest, is_recorded = compute_request_digest(frame), False
            response = await self._answer_request(request)
            worker.send_frame(response)
            await run.replay_log.append_entry(run.pending_request_digest, response)
            frame = await self._receive_frame(worker)

    async def _receive_frame(self, worker: Worker) -> bytes:
        max_bytes = max(_MAX_REQUEST_BYTES, 3 * self._run.output_bytes)  # a value is escaped a second time
        try:
            async with asyncio.timeout(self._end_at - time.time()):
                return await worker.receive_frame(max_bytes)
        except TimeoutError:
            raise self._build_time_limit_error() from None
        except FrameTooLargeError:
            raise ScriptAbortedError(f"A call's arguments exceeded {max_bytes:,} bytes.") from None
        except WorkerExitedError as error:
            self._line = 0
            if error.exit_code == CPU_LIMIT_EXIT_CODE:
                limit = f"`script_limits.cpu_seconds` ({self._limits.cpu_seconds:g} s)"
                raise ScriptAbortedError(f"It computed for more than {limit}.") from None
            raise ScriptAbortedError(f"Its worker process died with exit code {error.exit_code}.") from None

    def _record_request(self, request: GuestRequest) -> None:
        """Apply the parts of `request` that must take effect only once, however often the run pauses at it."""
        run = self._run
        first_request_names = () if run.has_checked_names else request.operation_names
        run.has_checked_names = run.has_checked_names or bool(first_request_names)
        for name in first_request_names:  # a misspelled name fails the script before any call is made
            self._gateway.resolve_operation(name[:_MAX_NAME_CHARS])
        if request.printed:
            output = run.printed_output + request.printed
            excess = max(len(output) - _MAX_PRINTED_CHARS, 0)
            half = _MAX_PRINTED_CHARS // 2
            run.printed_output = output[:half] + output[-half:] if excess else output
            run.omitted_output_chars += excess + request.omitted_chars
        if isinstance(request, WaitRequest):
            run.wait_started_at = None
            for call_id in request.cancelled_ids:
                self.scheduler.cancel_job(call_id)
            for call_id, kind, name, arguments in request.calls:
                self.scheduler.add_job(call_id, Job(kind, name[:_MAX_NAME_CHARS], arguments))

    def _to_segment_result(self, request: FinalRequest) -> SegmentResult:
        if isinstance(request, TrapRequest):
            limit = f"`script_limits.memory_bytes` ({self._run.memory_bytes:,} bytes)"
            cause = "its calls or data are nested too deeply" if request.is_stack_overflow else f"check {limit}"
            return Failed(f"The script crashed the interpreter: {cause}.")
        for name in request.unsent[: self._limits.calls]:
            self.scheduler.count_unsent_call(name[:_MAX_NAME_CHARS])
        if isinstance(request, FailRequest):
            return Failed(request.reason[:_MAX_REASON_CHARS], request.exception)
        return Finished(request.value, request.unawaited_count)

    @property
    def _pause_deadline(self) -> float:
        if self._run.replay_log.is_discarded:
            return math.inf
        return 0 if self._is_pause_requested else self._pause_at

    async def _answer_request(self, request: GuestRequest) -> bytes:
        if isinstance(request, WaitRequest):
            self._line = request.line
            return await self._wait_for_results(request)
        if time.time() > self._pause_deadline:
            raise self._build_pause(_TIMEOUT_PAUSE_REASON)
        if isinstance(request, FileRequest):
            return await asyncio.to_thread(self._files.handle_request, request)
        return b"%d" % time.time_ns() if isinstance(request, ClockRequest) else b""

    async def _wait_for_results(self, request: WaitRequest) -> bytes:
        run, scheduler = self._run, self.scheduler
        timeout = math.inf if request.timeout is None else request.timeout
        while True:
            run.wait_started_at = run.wait_started_at or time.time()
            scheduler.soft_deadline = min(self._pause_deadline, self._end_at)
            scheduler.hard_deadline = self._end_at
            results = await scheduler.wait_for_results(run.wait_started_at + timeout, blocking=request.blocking)
            if results is not None:
                waited_seconds = max(time.time() - run.wait_started_at, 0)
                # A sleep that a pause has prolonged must not also expire later timers.
                return encode_results(min(waited_seconds, timeout or math.inf), results)
            now = time.time()
            needs_confirmation = bool(scheduler.pending_confirmations) and not request.blocking
            if now >= self._end_at or (self._end_at <= self._pause_deadline and not needs_confirmation):
                raise self._build_time_limit_error()
            if not needs_confirmation or self._is_too_late_to_confirm:
                if run.pending_jobs and not request.blocking:
                    run.wait_started_at = None  # the pause must not expire the timeout of a call that has not started
                raise self._build_pause(_TIMEOUT_PAUSE_REASON)
            await self._request_confirmation()

    @property
    def _is_too_late_to_confirm(self) -> bool:
        is_too_late = self._is_pause_requested or time.time() > self._confirm_until
        return is_too_late and not self._run.replay_log.is_discarded

    def _build_time_limit_error(self) -> ScriptAbortedError:
        return ScriptAbortedError(f"It exceeded `script_limits.seconds` ({self._limits.seconds:,g} s).")

    def _build_pause(self, reason: str, pending: ConfirmationPending | None = None) -> Exception:
        if self._run.replay_log.is_discarded:
            return ScriptAbortedError(
                f"It had to pause for confirmation, but it has read more than {MAX_LOG_BYTES:,} compressed bytes, "
                "which is too much to replay. Read less with _select, or split the task."
            )
        return _PauseRequested(Paused(reason, pending))

    async def _request_confirmation(self) -> None:
        """Ask the user about all deferred calls, and those that follow, at once. Raises unless they allow them."""
        assert self._confirmer
        run = self._run
        deferred = [confirmation for _, confirmation in sorted(self.scheduler.pending_confirmations.items())]
        started_at = time.time()
        run.wait_started_at = None  # the time that the user takes must not expire the script's own timeouts
        try:
            request = await self._confirmer.build_request(deferred)
            if self._is_too_late_to_confirm and time.time() - started_at > _MAX_UNPAUSED_LOOKAHEAD_SECONDS:
                raise self._build_pause(_TIMEOUT_PAUSE_REASON)
            decision = await self._context.confirmation_handler(request)
        except ConfirmationPending as pending:
            raise self._build_pause("The script waits for the user's confirmation.", pending) from None
        except CallError as error:
            if isinstance(error, ApprovalPendingError) and not self._context.nested:
                raise self._build_pause(f"The script is not finished. {error}") from None
            raise ScriptAbortedError(str(error)) from None
        finally:
            self._end_at += time.time() - started_at
        if not decision:
            raise ScriptAbortedError(f"The user did not allow {request.subject}. Do not try again unless they ask.")
        self._confirmer.policy.record_approval(request, decision)
        run.open_confirmation = None
        self.scheduler.restart_deferred_jobs()
        self._pause_at = max(self._pause_at, time.time() + _MIN_SECONDS_AFTER_CONFIRMATION)


def _decode_frame(frame: bytes) -> GuestRequest:
    try:
        request = decode_request(memoryview(frame)[len(FINAL_PREFIX) :])
    except (msgspec.DecodeError, RecursionError) as error:
        raise ScriptAbortedError(f"It sent the bridge an invalid request: {str(error)[:_MAX_NAME_CHARS]}") from None
    if frame.startswith(FINAL_PREFIX) != isinstance(request, FinalRequest):
        raise ScriptAbortedError("It sent the bridge an invalid request: its `op` does not match the script's state.")
    return request
