"""Runs a script's calls while the script is suspended. No new call starts while the script is executing."""

import asyncio
import math
import time
from collections import Counter
from functools import partial
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from openapi_mcp.config.settings import ScriptLimits
from openapi_mcp.executor.confirmation import (
    ConfirmationDecision,
    ConfirmationPending,
    ConfirmationRequest,
    approve_automatically,
)
from openapi_mcp.executor.context import CallContext, DeliveryState
from openapi_mcp.model.errors import ArgumentError, CallError, CallRejectedError
from openapi_mcp.model.text import format_count
from openapi_mcp.sandbox.approvals import ApprovalPolicy
from openapi_mcp.sandbox.job_executor import JobExecutor, ScriptGateway, StatusError
from openapi_mcp.sandbox.serialization import serialize_error
from openapi_mcp.sandbox.state import Job, JobResult, RunState, ScriptAbortedError


class _JobDeferred(ConfirmationPending):
    def __init__(self, confirmation: ConfirmationRequest) -> None:
        self.confirmation = confirmation


class _RunningJob(NamedTuple):
    job: Job
    task: asyncio.Task[None]
    delivery: DeliveryState


class JobScheduler:
    """A job stays in `run.pending_jobs` until it starts, and is put back there if it needs confirmation."""

    def __init__(
        self, run: RunState, gateway: ScriptGateway, context: CallContext, limits: ScriptLimits, policy: ApprovalPolicy
    ) -> None:
        self.soft_deadline = math.inf  # Unix time. A call is not started if it is likely to finish later
        self.hard_deadline = math.inf  # Unix time. Waiting for calls stops here
        self.pending_confirmations: dict[int, ConfirmationRequest] = {}
        self._run = run
        self._gateway = gateway
        self._job_executor = JobExecutor(run, gateway, limits.pages)
        self._policy = policy
        self._context = context
        self._limits = limits
        self._ready_jobs = dict(sorted(run.pending_jobs.items()))  # pending jobs that do not await confirmation
        self._running_jobs: dict[int, _RunningJob] = {}
        self._pending_argument_bytes = sum(len(job.arguments) for job in run.pending_jobs.values())
        self._progress_event = asyncio.Event()
        self._fatal_error: Exception | None = None
        self._cancelled_tasks: set[asyncio.Task[None]] = set()
        self._has_writes = any(self._job_executor.is_write(job.name) for job in run.pending_jobs.values())
        self._slowest_call_seconds = 0.0
        self._has_deferred_update = False

    @property
    def is_idle(self) -> bool:
        """Whether no call is pending or running, and the script has received every result."""
        return not (self._run.pending_jobs or self._running_jobs or self._run.job_results)

    def add_job(self, call_id: int, job: Job) -> None:
        if call_id <= self._run.latest_call_id:
            raise ScriptAbortedError("It sent the bridge an invalid request: a call ID is repeated.")
        self._run.latest_call_id = call_id
        self._run.call_count += 1
        self._pending_argument_bytes += len(job.arguments)
        if self._run.call_count > self._limits.calls:
            raise ScriptAbortedError(f"It exceeded `script_limits.calls` ({format_count(self._limits.calls, 'call')}).")
        if self._pending_argument_bytes > self._limits.memory_bytes:
            raise ScriptAbortedError(
                f"Its pending arguments exceeded `script_limits.memory_bytes` ({self._limits.memory_bytes:,} bytes)."
            )
        self._run.pending_jobs[call_id] = self._ready_jobs[call_id] = job
        self._has_writes = self._has_writes or self._job_executor.is_write(job.name)

    def cancel_job(self, call_id: int) -> None:
        """Drop a call that the script no longer awaits. A write that was already sent continues, and is logged."""
        self.pending_confirmations.pop(call_id, None)
        self._has_deferred_update &= bool(self.pending_confirmations)
        self._ready_jobs.pop(call_id, None)
        if call_id in self._running_jobs:
            self._withdraw_job(call_id)
        if job := self._run.pending_jobs.pop(call_id, None):
            self._pending_argument_bytes -= len(job.arguments)
            self.count_unsent_call(job.name)

    def count_unsent_call(self, name: str) -> None:
        if self._job_executor.is_write(name):
            counts = self._run.cancelled_write_counts
            counts[name] = counts.get(name, 0) + 1

    def count_unsent_writes(self) -> Counter[str]:
        """Return, by operation, the writes that are still pending or that the script dropped."""
        names = (job.name for job in self._run.pending_jobs.values())
        return Counter(filter(self._job_executor.is_write, names)) + Counter(self._run.cancelled_write_counts)

    async def wait_for_results(self, wake_at: float, *, blocking: bool) -> dict[int, JobResult] | None:
        """Wait for a result or until the Unix time `wake_at`, and return the available results.

        Returns None if progress needs a confirmation or more time than the deadlines allow. A `blocking` wait suspends
        every task of the script, so it starts no call and returns no result.
        """
        run = self._run
        while True:
            if self._fatal_error:
                raise self._fatal_error
            now = time.time()
            has_time = now + self._slowest_call_seconds < self.soft_deadline
            if not blocking:
                # A script that writes gets each failure first, so that no further call starts if it is fatal.
                has_failure = self._has_writes and any(result.kind == "error" for result in run.job_results.values())
                if has_time and not has_failure:
                    self._start_ready_jobs()
                if run.job_results:
                    results, run.job_results = run.job_results, {}
                    return results
            is_idle = not self._running_jobs
            if now >= self.hard_deadline or (is_idle and self.pending_confirmations and not blocking):
                return None
            if wake_at <= now and (has_time or not is_idle):
                return {}
            if is_idle and not has_time:
                return None
            if is_idle and wake_at == math.inf:
                raise ScriptAbortedError("It is deadlocked: it awaits something that cannot complete.")
            wakeup_times = (wake_at, self.soft_deadline - self._slowest_call_seconds, self.hard_deadline)
            await self._wait_for_progress(min((at for at in wakeup_times if at > now), default=math.inf) - now)

    async def _wait_for_progress(self, timeout_seconds: float) -> None:
        self._progress_event.clear()
        timer = (
            asyncio.get_running_loop().call_later(timeout_seconds, self._progress_event.set)
            if timeout_seconds < math.inf
            else None
        )
        try:
            await self._progress_event.wait()
        finally:
            if timer:
                timer.cancel()

    def _start_ready_jobs(self) -> None:
        if self._has_deferred_update:  # the lookahead finds the other updates, so they need not be deferred one by one
            return
        for call_id in list(islice(self._ready_jobs, self._limits.concurrent_calls - len(self._running_jobs))):
            job = self._ready_jobs.pop(call_id)
            del self._run.pending_jobs[call_id]
            delivery = DeliveryState()
            task = asyncio.create_task(self._run_job(call_id, job, delivery))
            self._running_jobs[call_id] = _RunningJob(job, task, delivery)

    async def _run_job(self, call_id: int, job: Job, delivery: DeliveryState) -> None:
        context = replace(
            self._context,
            confirmation_handler=partial(self._approve_or_defer, job),
            confirm_write=self._is_limited_update(job),
            resumed=job.was_deferred,
            delivery=delivery,
        )
        started_at = time.time()
        try:
            self._record_result(call_id, job, await self._job_executor.execute_job(job, context, delivery))
        except _JobDeferred as deferred:
            job.was_deferred = True
            self._run.pending_jobs[call_id] = job
            self.pending_confirmations[call_id] = deferred.confirmation
            self._has_deferred_update |= not deferred.confirmation.call.tool.confirm
        except CallError as error:
            message = error.format_with_heading() if isinstance(error, (ArgumentError, CallRejectedError)) else error
            status = error.status if isinstance(error, StatusError) else 0
            self._record_result(call_id, job, serialize_error(f"{job.name}: {message}", status))
        except Exception as error:  # fatal for the script, so `wait_for_results` raises it again
            self._fatal_error = error
        finally:
            self._slowest_call_seconds = max(
                self._slowest_call_seconds, min(time.time() - started_at, self._limits.pause_seconds / 2)
            )
            self._running_jobs.pop(call_id, None)
            self._progress_event.set()

    def _is_limited_update(self, job: Job) -> bool:
        try:
            return job.kind == "call" and self._policy.is_limited_update(self._gateway.resolve_operation(job.name))
        except CallError:  # the job executor reports it
            return False

    def _record_result(self, call_id: int, job: Job, result: JobResult) -> None:
        self._pending_argument_bytes -= len(job.arguments)
        self._run.job_results[call_id] = result

    async def _approve_or_defer(self, job: Job, confirmation: ConfirmationRequest) -> ConfirmationDecision:
        if self._context.confirmation_handler is approve_automatically or self._policy.admit_write(job, confirmation):
            return ConfirmationDecision.YES
        raise _JobDeferred(confirmation)

    def request_pause(self) -> None:
        self.soft_deadline = 0
        self._progress_event.set()

    def restart_deferred_jobs(self) -> None:
        """Make the deferred jobs ready again, in the script's order. One that is not approved is deferred again."""
        deferred_jobs = {call_id: self._run.pending_jobs[call_id] for call_id in sorted(self.pending_confirmations)}
        self._ready_jobs = deferred_jobs | self._ready_jobs
        self.pending_confirmations.clear()
        self._has_deferred_update = False

    async def stop(self) -> None:
        """Wait for in-flight writes, so that their outcomes are known, and cancel every other call."""
        for call_id in list(self._running_jobs):
            self._withdraw_job(call_id)
        if tasks := [*self._cancelled_tasks, *(running.task for running in self._running_jobs.values())]:
            await asyncio.wait(tasks)

    def _withdraw_job(self, call_id: int) -> None:
        """Cancel a running job and make it pending again, unless it is a write that the API may have received."""
        job, task, delivery = self._running_jobs[call_id]
        delivery.is_abandoned = True
        if not (delivery.is_write and delivery.request_sent):
            task.cancel()
            self._cancelled_tasks.add(task)
            task.add_done_callback(self._cancelled_tasks.discard)
            del self._running_jobs[call_id]
            self._run.pending_jobs[call_id] = job
