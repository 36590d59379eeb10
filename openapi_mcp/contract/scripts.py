"""Runs the scripts in `test.scripts`, and describes a failure without any response data."""

import logging
import re
import time

from msgspec.structs import replace

from openapi_mcp.bridge.api import Bridge
from openapi_mcp.catalog.saved_scripts import NO_SANDBOX_MESSAGE, has_sandbox
from openapi_mcp.config.settings.contract import ScriptCase
from openapi_mcp.contract.cases import CaseKind, CaseResult, Skip
from openapi_mcp.contract.config_source import locate_setting
from openapi_mcp.contract.rules import CONTRACT_RULES
from openapi_mcp.contract.script_source import ScriptSource
from openapi_mcp.executor.confirmation import approve_automatically
from openapi_mcp.executor.context import CallContext
from openapi_mcp.model.errors import ConfigError
from openapi_mcp.model.problem import Problem
from openapi_mcp.model.result import Result, ScriptException
from openapi_mcp.model.text import format_count

SCRIPT_CODE = "script-failed"
_MAX_STATEMENT_CHARS = 300
_QUOTED_TEXT = re.compile(r"""['"](.*?)['"]""")
_NEEDS_WRITES = Skip("needs-writes", "The script calls a write.", "Pass --allow-writes.")
_READ_ONLY = Skip(
    "read-only", "The script calls a write, and the API is read-only.", "Unset `read_only`, and pass --allow-writes."
)
_WITHHELD_MESSAGE_FIX = "The error's message can contain response data. To see it, run the script with `script --file`."

log = logging.getLogger("openapi_mcp")


class ScriptTest:
    """One test script. Raises ConfigError if its source is unreadable or invalid."""

    def __init__(self, bridge: Bridge, name: str, settings: ScriptCase, *, allow_writes: bool) -> None:
        if not has_sandbox():
            raise ConfigError(f"test.scripts: {NO_SANDBOX_MESSAGE}")
        self._bridge = bridge
        self._name = name
        self._allow_writes = allow_writes
        self._location = locate_setting(bridge.sources, ("test", "scripts", name))
        self._source = ScriptSource(settings, f"{self._location}: test.scripts.{name}")

    async def run(self) -> CaseResult:
        case = CaseResult(kind=CaseKind.SCRIPT, name=self._name)
        if any(map(self._is_removed_by_read_only, self._source.called_operations)):
            return replace(case, skip=_READ_ONLY)
        rejected_writes: list[str] = []
        context = CallContext(confirmation_handler=approve_automatically, report_rejected_write=rejected_writes.append)
        started_at = time.perf_counter()
        log.addFilter(_has_no_response_values)
        try:
            result = await self._bridge.run_script_in_context(
                self._source.code, {}, context, read_only=not self._allow_writes
            )
        finally:
            log.removeFilter(_has_no_response_values)
        case = replace(case, duration_seconds=time.perf_counter() - started_at)
        if rejected_writes and not self._allow_writes:  # even if the script caught the rejection
            return replace(case, skip=_NEEDS_WRITES)
        if result.is_error or result.unawaited_call_count:
            return replace(case, problems=(self._build_problem(result),))
        return replace(case, skip=_READ_ONLY) if rejected_writes else case

    def _is_removed_by_read_only(self, operation_name: str) -> bool:
        catalog = self._bridge.catalog
        name = catalog.resolve_script_name(operation_name, catalog.entries)
        return any(
            entry.name == name and not entry.is_trusted_read
            for api in catalog.apis.values()
            if api.config.read_only
            for entry in api.all_entries
        )

    def _build_problem(self, result: Result) -> Problem:
        problem = Problem(SCRIPT_CODE, CONTRACT_RULES[SCRIPT_CODE].severity, self._location, "")
        if result.script_exception:
            return self._describe_exception(problem, result.script_exception)
        if result.is_error:  # the bridge stopped the script, and its reason quotes no response
            return replace(problem, message=f"{self._name}: {result.text}", reason="stopped")
        call_count = format_count(result.unawaited_call_count, "call")
        message = f"{self._name} did not await {call_count}, which the API therefore did not receive."
        return replace(problem, message=message, fix="Put `await` before each call.", reason="unawaited")

    def _describe_exception(self, problem: Problem, exception: ScriptException) -> Problem:
        source = self._source
        statement = source.get_statement(exception.line)[:_MAX_STATEMENT_CHARS]
        is_assertion = exception.name == AssertionError.__name__
        # A NameError or an ImportError quotes response data if the script computed the name.
        quotes_only_source = all(text in source.code for text in _QUOTED_TEXT.findall(exception.summary))
        summary = exception.summary if is_assertion or quotes_only_source else exception.name
        fix = _WITHHELD_MESSAGE_FIX if summary == exception.name and not is_assertion else ""
        if exception.status is not None:
            summary += f" (HTTP {exception.status})" if exception.status else " (no HTTP response)"
        location = f", line {exception.line}: `{statement}`" if statement else ""
        if source.file:
            problem = replace(problem, source=replace(self._location, file=source.file, line=exception.line or 1))
        return replace(
            problem,
            message=f"{self._name}{location} raised {summary.removesuffix('.')}.",
            fix=fix,
            reason=exception.name,
            values=(statement, str(exception.status)) if exception.status else (statement,),
        )


def _has_no_response_values(record: logging.LogRecord) -> bool:
    return not getattr(record, "has_response_values", False)
