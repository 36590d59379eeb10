"""Runs one test case for each read: calls it with several sets of arguments, and reports what differs from the spec."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Callable, Collection
from http import HTTPStatus
from typing import NamedTuple

from openapi_mcp.bridge.api import Bridge
from openapi_mcp.catalog.api import Api
from openapi_mcp.contract.arguments import ArgumentResolver, ArgumentSet
from openapi_mcp.contract.availability import AvailabilityMonitor
from openapi_mcp.contract.cases import CaseKind, CaseResult, Skip
from openapi_mcp.contract.issues import Issue, build_problems
from openapi_mcp.contract.read_client import Observation, ReadClient
from openapi_mcp.contract.read_selection import ReadSelection
from openapi_mcp.contract.route_guard import RouteGuard
from openapi_mcp.contract.transform_checks import RedactAudit, check_select
from openapi_mcp.executor.paging.plan import with_value
from openapi_mcp.mapper.overrides import CatalogEntry
from openapi_mcp.model.tool import PAGES_ARGUMENT, Tool
from openapi_mcp.search.paths import has_trailing_variable

_MAX_CONCURRENT_CASES = 8
_MAX_FILTER_CALLS = 30
_NOT_FOUND_STATUSES = (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)


class _Sample(NamedTuple):
    arguments: ArgumentSet
    observation: Observation


class _CaseRun(NamedTuple):
    issues: Counter[Issue]
    skip: Skip | None = None
    matched_redactions: frozenset[str] | None = None  # None if no response had data
    is_empty: bool = False
    duration_seconds: float = 0


async def run_read_cases(
    bridge: Bridge, on_progress: Callable[[int, int], None], api_keys: Collection[str] | None = None
) -> list[CaseResult]:
    """Return one result for each read of the APIs `api_keys` (default: all), sorted by tool name.

    `on_progress` gets the completed and total counts, at the start and as each case ends. Raises ConfigError for an
    invalid `test` setting, and CallError if an API is unreachable or rejects the credential.
    """
    catalog = bridge.catalog
    selection = ReadSelection(catalog)
    testers = {
        key: _ApiTester(bridge, api, selection) for key, api in catalog.apis.items() if not api_keys or key in api_keys
    }
    cases = [
        (entry, tester)
        for entry in selection.entries
        if (tester := testers.get(catalog.get_api_for_tool(entry.name).key))
    ]
    completed_counts = itertools.count(1)

    async def run_case(entry: CatalogEntry, tester: _ApiTester) -> _CaseRun:
        run = await tester.run_case(entry)
        on_progress(next(completed_counts), len(cases))
        return run

    on_progress(0, len(cases))
    try:
        async with asyncio.TaskGroup() as task_group:
            tasks = [task_group.create_task(run_case(entry, tester)) for entry, tester in cases]
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    for tester in testers.values():
        tester.monitor.verify_credential()
    runs = {entry.name: task.result() for (entry, _), task in zip(cases, tasks, strict=True)}
    audited_cases = [  # a `redact` finding depends on every case, so all are recorded first
        (entry.name, tester.redact_audit)
        for entry, tester in cases
        if (matched := runs[entry.name].matched_redactions) is not None
        and tester.redact_audit.record_tool(entry.name, matched)
    ]
    for name, audit in audited_cases:
        runs[name].issues.update(audit.iter_issues(name))
    return [_build_result(entry, selection.callable_tools.get(entry.name), runs[entry.name]) for entry, _ in cases]


def _build_result(entry: CatalogEntry, tool: Tool | None, run: _CaseRun) -> CaseResult:
    return CaseResult(
        kind=CaseKind.READ,
        name=entry.name,
        route=entry.operation.route,
        problems=build_problems(run.issues, tool, entry.operation.route) if tool else (),
        skip=run.skip,
        is_empty=run.is_empty,
        duration_seconds=run.duration_seconds,
    )


class _ApiTester:
    def __init__(self, bridge: Bridge, api: Api, selection: ReadSelection) -> None:
        executor = bridge.executors[api.key]
        credentials = executor.credentials
        self.monitor = AvailabilityMonitor(
            executor.target.origin,
            declares_security=any(security and () not in security for security in api.security_requirements),
            has_credential=bool(credentials.sources or credentials.secret_headers or credentials.login),
        )
        self.redact_audit = RedactAudit(api)
        self._flattener = api.mapper.output_flattener
        self._selection = selection
        read_count = sum(entry.name in selection.callable_tools for entry in api.entries)
        guard = RouteGuard(api, executor.target, selection.callable_tools)
        self._client = ReadClient(bridge, api, guard, read_count, self.monitor.record_observation)
        self._resolver = ArgumentResolver(api, selection.callable_tools, selection.configured_arguments, self._client)
        # Under a rate limit, concurrent calls would only use up their timeouts while they wait for each other.
        self._semaphore = asyncio.Semaphore(
            1 if self._client.is_rate_limited else min(_MAX_CONCURRENT_CASES, api.config.max_concurrent)
        )

    async def run_case(self, entry: CatalogEntry) -> _CaseRun:
        if skip := self._selection.skips.get(entry.name):
            return _CaseRun(Counter(), skip)
        async with self._semaphore:
            started = time.monotonic()
            run = await self._test_tool(self._selection.callable_tools[entry.name], entry)
            return run._replace(duration_seconds=time.monotonic() - started)

    async def _test_tool(self, tool: Tool, entry: CatalogEntry) -> _CaseRun:
        argument_sets = await self._resolver.resolve_arguments(tool)
        if isinstance(argument_sets, Skip):
            return _CaseRun(Counter(), argument_sets)
        samples = await self._collect_samples(tool, argument_sets)
        successes = [sample for sample in samples if sample.observation.is_success]
        issues: Counter[Issue] = Counter()
        for arguments, observation in samples:
            issues += observation.issues
            if observation.error and self._is_error_a_finding(
                tool, entry, _Sample(arguments, observation), len(successes) / len(samples)
            ):
                issues[_describe_error(observation.error, arguments, observation)] += 1
        if not successes:
            return _CaseRun(issues, None if issues else _build_skip(samples[0]))
        issues |= await self._probe_paging(tool, successes)
        filtered = await self._call_with_filters(tool, successes)
        issues |= _collect_filter_issues(filtered, issues)
        observations = [sample.observation for sample in successes if sample.observation.has_data]
        is_empty = all(
            found.rows == [] and not found.has_data for _, found in (*successes, *filtered) if found.is_success
        )
        issues.update(
            check_select(tool, [found.select_result for found in observations if found.select_result], self._flattener)
        )
        matched = frozenset(name for sample in successes for name in sample.observation.matched_redactions)
        return _CaseRun(issues, matched_redactions=matched if observations else None, is_empty=is_empty)

    async def _collect_samples(self, tool: Tool, argument_sets: list[ArgumentSet]) -> list[_Sample]:
        samples: list[_Sample] = []
        for arguments in argument_sets:
            samples.append(_Sample(arguments, await self._client.observe_call(tool, arguments.values)))
            if self._client.is_sample_complete([sample.observation for sample in samples]):
                break
        return samples

    async def _probe_paging(self, tool: Tool, successes: list[_Sample]) -> Counter[Issue]:
        """Return the issues of the longest list, when it is fetched with other page sizes."""
        arguments, longest = max(
            successes, key=lambda sample: sum(probe.known_row_count for probe in sample.observation.paging_probes[:1])
        )
        issues: Counter[Issue] = Counter()
        for probe in longest.paging_probes:
            values = with_value(arguments.values, probe.size_path, probe.page_size)
            observation = await self._client.observe_call(tool, values, probe)
            issues |= observation.issues
            if observation.error and not observation.may_blame_arguments:
                issues[observation.error] += 1
        return issues

    async def _call_with_filters(self, tool: Tool, successes: list[_Sample]) -> list[tuple[str, Observation]]:
        """Repeat calls with one optional filter each, and return each filter's name with its observation."""
        samples = sorted(successes, key=lambda sample: not sample.observation.has_data)
        calls = list(itertools.product(samples, self._resolver.list_filter_values(tool)))
        return [
            (name, await self._client.observe_call(tool, sample.arguments.values | {name: value}))
            for sample, (name, value) in calls[: min(_MAX_FILTER_CALLS, self._client.sample_size)]
        ]

    def _is_error_a_finding(self, tool: Tool, entry: CatalogEntry, sample: _Sample, success_rate: float) -> bool:
        """Return whether the error of `sample` is a finding, and not the correct answer to a wrong argument."""
        arguments, observation = sample
        if not observation.may_blame_arguments:
            return True
        if arguments.guessed or (arguments.inexact and success_rate <= 0.5):
            return False
        if not arguments.listed or has_trailing_variable(tool.request_template.path):
            return True
        # A record can lack a part, such as an avatar, or be in the wrong state for it. It cannot lack a list of
        # children, unless the spec declares that status.
        is_declared = str(observation.status) in self._client.declarations.read_responses(entry.operation)
        is_list = PAGES_ARGUMENT in tool.input_schema["properties"]
        return observation.status in _NOT_FOUND_STATUSES and is_list and not is_declared and not success_rate


def _collect_filter_issues(filtered: list[tuple[str, Observation]], known: Counter[Issue]) -> Counter[Issue]:
    """Return the issues that only a filter shows. The API may reject a filter, or use it to select another format."""
    identities = {issue.identity for issue in known}
    issues: Counter[Issue] = Counter()
    for name, observation in filtered:
        found = observation.issues.copy()
        if observation.error and observation.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            found[observation.error] += 1
        for issue, count in found.items():
            if issue.identity not in identities and issue.code != "wrong-media-type":
                issues[issue._replace(message=f"{issue.message} when `{name}` is set")] = count
        identities.update(issue.identity for issue in found)
    return issues


def _describe_error(error: Issue, arguments: ArgumentSet, observation: Observation) -> Issue:
    if arguments.listed and observation.may_blame_arguments and error.code == "error-status":
        return error._replace(message=f"{error.message} for the {' and '.join(arguments.listed)} of a listed record")
    return error


def _build_skip(sample: _Sample) -> Skip:
    arguments, observation = sample
    if observation.skip:
        return observation.skip
    names = " and ".join(arguments.guessed or arguments.inexact or arguments.listed)
    response = f"HTTP {observation.status}" if observation.status >= 400 else "an error"
    fix = f"Set {names} in `test.arguments`."
    if arguments.guessed or arguments.inexact:
        return Skip("guessed-argument", f"The API returned {response} for a guessed value of {names}.", fix)
    return Skip("not-applicable", f"The API returned {response} for each listed {names} that was tried.", fix)
