"""Runs the read cases against a mock API whose routes are a dict."""

import pytest

from openapi_mcp import Bridge
from openapi_mcp.contract.reads import run_read_cases
from tests.support import write_file


class ReadRun:
    """The results of a run, by tool name."""

    def __init__(self, cases):
        self.cases = {case.name: case for case in cases}
        self.skips = {case.name: case.skip.code for case in cases if case.skip}
        self.problems = [problem for case in cases for problem in case.problems]
        self.findings = {(problem.tool, problem.code, *problem.values) for problem in self.problems}


@pytest.fixture
def run_reads(api):
    """Return a function that runs the reads of a spec.

    `routes` maps a path to a body, to a tuple of a body and a status, or to a function of the exchange.
    """

    async def run_spec(spec, routes, test=None, root=None, **api_settings):
        def handle_request(exchange):
            route = routes.get(exchange.recorded_request.path, ({"detail": "Not found"}, 404))
            if callable(route):
                route(exchange)
            else:
                exchange.respond(*route) if isinstance(route, tuple) else exchange.respond(route)

        api.handler = handle_request
        settings = {"spec": str(write_file("spec.yaml", spec)), "base_url": api.url, "retries": 0} | api_settings
        config = {"version": 1, "apis": {"shop": settings}, "test": test or {}} | (root or {})
        reported = []
        async with Bridge.from_config(write_file("config.yaml", config)) as bridge:
            cases = await run_read_cases(bridge, lambda *counts: reported.append(counts))
        assert reported == [(count, len(cases)) for count in range(len(cases) + 1)]
        return ReadRun(cases)

    return run_spec
