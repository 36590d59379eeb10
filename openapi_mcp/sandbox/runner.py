"""Handles one call to a script tool: starts or resumes the run, and returns a Result with the run report."""

import asyncio
import logging
import math
import re
import secrets
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import anyio
import msgspec
from msgspec.structs import replace

from openapi_mcp.config.settings import Config
from openapi_mcp.executor.context import CallContext
from openapi_mcp.model.errors import ArgumentError, CallError
from openapi_mcp.model.json_values import Json, count_utf8_bytes, dumps, loads, truncate_utf8
from openapi_mcp.model.media import MediaKind
from openapi_mcp.model.response import Content
from openapi_mcp.model.result import Result
from openapi_mcp.model.text import format_count
from openapi_mcp.model.threads import run_in_thread_if_large
from openapi_mcp.model.tool import READ_RESULT, RESUME, Tool
from openapi_mcp.results.formatter import ResultFormatter
from openapi_mcp.sandbox.confirmer import ScriptConfirmer
from openapi_mcp.sandbox.job_executor import ScriptGateway
from openapi_mcp.sandbox.run_report import (
    format_printed_output,
    format_write_counts,
    format_write_lines,
    iter_run_notes,
)
from openapi_mcp.sandbox.run_store import RunStore
from openapi_mcp.sandbox.segment import Failed, Finished, Paused, RunSegment, SegmentResult
from openapi_mcp.sandbox.serialization import restore_number_literals, serialize_value
from openapi_mcp.sandbox.state import RunState
from openapi_mcp.sandbox.workers import WorkerPool
from openapi_mcp.sandbox.write_log import WriteOutcome
from openapi_mcp.store.base import StoreError

log = logging.getLogger("openapi_mcp")
_MAX_CODE_CHARS = 200_000
_MAX_PARSED_VALUE_BYTES = 2_000_000
_MAX_VALUE_ITEMS = 2_000_000  # truncating a result takes about 70 bytes for each
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')


class Script(NamedTuple):
    tool: Tool
    code: str
    variables: Json
    resume_arguments: Json  # the arguments that a resuming call must repeat
    may_pause: bool  # whether to pause after `pause_seconds`, so that a host's call does not time out
    dry_run: bool
    declared_operations: Collection[str]  # of a saved script, whose own access check covers them
    is_from_model: bool


class ScriptRunner:
    """Runs one segment of a script, for one tool call."""

    def __init__(
        self,
        script: Script,
        gateway: ScriptGateway,
        config: Config,
        worker_pool: WorkerPool,
        run_store: RunStore,
        formatter: ResultFormatter,
    ) -> None:
        self._script = script
        self._gateway = gateway
        self._limits = config.script_limits
        limits_updates = script.is_from_model and config.confirm != "none"
        self._max_updates = self._limits.unconfirmed_updates if limits_updates else None
        self._worker_pool = worker_pool
        self._run_store = run_store
        self._formatter = formatter
        self._pause_id = run_store.generate_id()
        self._pending_reports: dict[str, str] = {}  # popped for this result, and restored on cancellation

    async def run_script(self, resume_id: str, context: CallContext) -> Result:
        """Start the script, or resume the run `resume_id`.

        Raises CallError if the script cannot start, and ConfirmationPending if the host must request confirmation.
        """
        run = await self._resume_run(resume_id) if resume_id else self._create_run()
        pause_seconds = self._limits.pause_seconds if self._script.may_pause else math.inf
        context = replace(context, dry_run=run.dry_run)
        confirmer = ScriptConfirmer(
            run, self._gateway, context, self._limits, self._worker_pool, self._pause_id, self._max_updates
        )
        segment = RunSegment(run, self._gateway, context, self._limits, pause_seconds, confirmer)
        # A separate task lets a cancelled call still wait for in-flight writes.
        segment_task = asyncio.create_task(self._run_segment(segment))
        self._worker_pool.pause_callbacks.add(segment.request_pause)
        try:
            segment_result = await asyncio.shield(segment_task)
            await segment.scheduler.stop()
            segment_result = await self._save_if_paused(run, segment_result)
            return await self._build_result(run, segment_result, segment.scheduler.count_unsent_writes())
        except asyncio.CancelledError:
            segment_task.cancel()
            with anyio.CancelScope(shield=True):
                await segment.scheduler.stop()
                await asyncio.wait([segment_task])
                await self._save_cancellation_report(run)
            raise
        finally:
            self._worker_pool.pause_callbacks.discard(segment.request_pause)

    def _create_run(self) -> RunState:
        script = self._script
        if not script.code.strip():
            raise ArgumentError(f"Give code, or {RESUME} as a paused script's note says.")
        if len(script.code) > _MAX_CODE_CHARS:
            raise ArgumentError(f"code: may have at most {_MAX_CODE_CHARS:,} characters.")
        for name, value in script.variables.items():
            try:
                serialize_value([value], {})
            except (TypeError, ValueError, OverflowError, RecursionError) as error:
                raise ArgumentError(f"The variable {name} must be a JSON value: {error}.") from None
        try:
            script.code.encode()
        except UnicodeEncodeError:
            raise ArgumentError("code: is not valid UTF-8, because it has a lone surrogate.") from None
        number_literals: dict[str, str] = {}
        return RunState(
            id=self._run_store.generate_id(),
            tool_name=script.tool.name,
            dry_run=script.dry_run,
            code=script.code,
            variables=serialize_value(script.variables, number_literals),
            seed=secrets.token_hex(),
            decimal_token=secrets.token_hex(8),
            memory_bytes=self._limits.memory_bytes,
            output_bytes=self._limits.output_bytes,
            number_literals=number_literals,
        )

    async def _resume_run(self, resume_id: str) -> RunState:
        pop_task = asyncio.create_task(self._run_store.pop(self._script.tool.name, resume_id))
        try:
            return await asyncio.shield(pop_task)
        except asyncio.CancelledError:  # the paused run is consumed, but its writes must still be reported
            with anyio.CancelScope(shield=True), suppress(CallError):
                await self._save_cancellation_report(await pop_task)
            raise

    async def _run_segment(self, segment: RunSegment) -> SegmentResult:
        try:
            return await segment.drive_script(self._worker_pool)
        except Exception as error:  # the run report must be returned after any error
            log.exception("A script failed in the bridge")
            return Failed(f"The script failed with an internal {type(error).__name__}. See the bridge's log.")

    async def _save_if_paused(self, run: RunState, segment_result: SegmentResult) -> SegmentResult:
        if not isinstance(segment_result, Paused):
            return segment_result
        try:
            # A result delivers the output printed so far. A confirmation request does not, so the output is stored.
            await self._run_store.put(
                self._pause_id,
                run if segment_result.pending else replace(run, printed_output="", omitted_output_chars=0),
            )
        except StoreError as error:
            return Failed(f"The script had to pause, and its state could not be stored: {error}")
        if segment_result.pending:
            if run.writes:  # the host may never send a decision
                report = "\n".join(await self._format_write_log(run, include_successful=True))
                with suppress(StoreError):
                    await self._run_store.save_pending_report(
                        run.id, f"An earlier script of yours is unconfirmed. {report}"
                    )
            raise segment_result.pending
        return segment_result

    async def _save_cancellation_report(self, run: RunState) -> None:
        with suppress(StoreError):
            for run_id, report in self._pending_reports.items():
                await self._run_store.save_pending_report(run_id, report)
        if run.writes and not run.dry_run:
            report = "\n".join(await self._format_write_log(run, include_successful=True))
            # Without a host there is no next result, so the full report is logged.
            log.warning(
                "A script was cancelled. %s",
                format_write_counts(run.writes) if self._script.may_pause else report,
                extra={"has_response_values": not self._script.may_pause},
            )
            with suppress(StoreError):
                await self._run_store.save_pending_report(run.id, f"An earlier script of yours was cancelled. {report}")

    async def _build_result(self, run: RunState, segment_result: SegmentResult, unsent_counts: Counter[str]) -> Result:
        max_bytes = self._formatter.max_bytes
        content = None
        if isinstance(segment_result, Finished):
            try:
                value_json = segment_result.value_json
                content = await run_in_thread_if_large(len(value_json), _decode_return_value, value_json, run)
            except (ValueError, RecursionError) as error:
                segment_result = Failed(f"The script finished, but its value cannot be returned: {error}")
        notes = await self._format_write_log(run, include_successful=isinstance(segment_result, Failed))
        if run.dry_run:
            notes.insert(0, "This is a dry run: no write was sent, and no file was saved.")
        if isinstance(segment_result, Paused):
            resume_call = dumps(self._script.resume_arguments | {RESUME: self._pause_id})
            notes.insert(0, f"Nothing runs until you resume it: {run.tool_name} {resume_call}")
        else:
            notes += self._build_completion_notes(run, segment_result, unsent_counts)
        notes += [
            truncate_utf8("\n".join(iter_run_notes(run)), max_bytes // 8),
            format_printed_output(run, max_bytes // 4),
        ]
        with suppress(StoreError):
            notes.append(await self._collect_pending_reports(max_bytes // 4))
        notes = [note for note in notes if note]
        if isinstance(segment_result, Finished) and content is not None:
            try:
                result = await self._formatter.format_value(self._get_source_names(run), content, notes)
                return replace(result, unawaited_call_count=max(segment_result.unawaited_count, 0))
            except RecursionError:
                segment_result = Failed("The script finished, but its return value is nested too deeply.")
        assert not isinstance(segment_result, Finished)
        text = truncate_utf8(segment_result.reason, max_bytes - sum(count_utf8_bytes(note) + 1 for note in notes))
        if isinstance(segment_result, Failed):
            return Result(text, tuple(notes), is_error=True, script_exception=segment_result.exception)
        return Result(text, tuple(notes))

    def _get_source_names(self, run: RunState) -> tuple[str, ...]:
        """Return the tools that a caller needs to read the run's stored value."""
        return (run.tool_name, *sorted(run.source_tool_names - set(self._script.declared_operations)))

    def _build_completion_notes(
        self, run: RunState, segment_result: Finished | Failed, unsent_counts: Counter[str]
    ) -> list[str]:
        notes = []
        if not run.writes and not self._script.tool.read and not run.dry_run:
            notes.append("No write was sent.")
        if unsent_counts:
            counts = ", ".join(f"{name} {count:,}" for name, count in unsent_counts.items())
            notes.append(f"Not sent, as they were still waiting: {counts}.")
        if isinstance(segment_result, Finished) and segment_result.unawaited_count > 0:
            notes.append(f"Calls that were never awaited, and so not made: {segment_result.unawaited_count:,}.")
        if (
            isinstance(segment_result, Finished)
            and not segment_result.value_json
            and not run.printed_output
            and not run.writes
        ):
            notes.append("For a value, end with an expression that is not indented, or use `return`.")
        return notes

    async def _collect_pending_reports(self, max_bytes: int) -> str:
        """Return the pending reports. Above `max_bytes`, return their first lines and a `read_result` call."""
        self._pending_reports = await self._run_store.pop_pending_reports()
        reports = list(self._pending_reports.values())
        full_text = "\n".join(reports)
        if count_utf8_bytes(full_text) <= max_bytes:
            return full_text
        result_id = await self._formatter.save_result(
            (self._script.tool.name,), Content(MediaKind.JSON, full_text.splitlines())
        )
        read_hint = (
            f"Write log of {format_count(len(reports), 'earlier script')}: {READ_RESULT} {dumps({'id': result_id})}"
        )
        return truncate_utf8("\n".join([read_hint, *(report.partition("\n")[0] for report in reports)]), max_bytes)

    async def _format_write_log(self, run: RunState, *, include_successful: bool) -> list[str]:
        """Return the write counts and one line for each write. Successful writes need `include_successful`."""
        lines = format_write_lines(
            [write for write in run.writes if include_successful or write.outcome is not WriteOutcome.DONE]
        )
        remaining_bytes = self._formatter.max_bytes // 6
        included_lines = []
        for line in lines:
            remaining_bytes -= count_utf8_bytes(line) + 1
            if remaining_bytes < 0:
                break
            included_lines.append(line)
        if len(included_lines) < len(lines):
            try:
                result_id = await self._formatter.save_result((run.tool_name,), Content(MediaKind.JSON, lines))
                continuation = f"{READ_RESULT} {dumps({'id': result_id, '_offset': len(included_lines)})}"
            except StoreError as error:
                continuation = f"they are in the audit log, and are not stored: {error}"
            included_lines.append(f"The other {len(lines) - len(included_lines):,}: {continuation}")
        return [format_write_counts(run.writes), *included_lines]


def _decode_return_value(value_json: str, run: RunState) -> Content:
    """A large value is only validated, because its objects could take 20 times the memory of its text."""
    data = restore_number_literals(value_json or "null", run.number_literals, run.decimal_token)
    is_large = len(data) > _MAX_PARSED_VALUE_BYTES
    if is_large and _JSON_STRING.sub(b"", data).count(b",") >= _MAX_VALUE_ITEMS:
        raise ValueError(f"it has more than {_MAX_VALUE_ITEMS:,} items and fields. Write it to a file instead.")
    return Content(MediaKind.JSON, msgspec.json.decode(data, type=msgspec.Raw) if is_large else loads(data))
