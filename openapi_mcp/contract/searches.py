"""Runs the queries in `test.searches` through the search that a model gets."""

import asyncio
import re
import time

from msgspec.structs import replace

from openapi_mcp.bridge.api import Bridge
from openapi_mcp.config.settings.contract import SearchCase
from openapi_mcp.contract.cases import CaseKind, CaseResult
from openapi_mcp.contract.config_source import locate_setting
from openapi_mcp.contract.rules import CONTRACT_RULES
from openapi_mcp.mapper.overrides import CatalogEntry
from openapi_mcp.model.errors import ConfigError, format_suggestion
from openapi_mcp.model.problem import Problem

SEARCH_CODE = "search-miss"
_PATH_VARIABLE = re.compile(r"\{[^{}]*\}")
_MAX_LISTED_ROUTES = 10
_NEAR_HIT_COUNT = 100  # tried before a search with no limit, which compiles every matching tool


class SearchTest:
    """The query at `index` in `test.searches`. Raises ConfigError if its route is malformed or is in several APIs."""

    def __init__(self, bridge: Bridge, index: int, settings: SearchCase) -> None:
        self._bridge = bridge
        self._settings = settings
        source = locate_setting(bridge.sources, ("test", "searches", index))
        self._location = replace(source, pointer="/test/searches")  # a baseline's key must not depend on `index`
        method, _, path = " ".join(settings.route.split()).partition(" ")
        if not path:
            raise ConfigError(
                f"{source}: test.searches[{index}].route must be a method and a path, such as `GET /orders/{{id}}`; "
                f"got {settings.route!r}."
            )
        self._route = f"{method.upper()} {path}"
        apis = bridge.catalog.apis
        if settings.api and settings.api not in apis:
            raise ConfigError(
                f"{source}: test.searches[{index}].api: there is no API {settings.api!r}."
                f"{format_suggestion(settings.api, apis)}"
            )
        entries = [(key, entry) for key, api in apis.items() if settings.api in ("", key) for entry in api.all_entries]
        self._known_routes = {entry.operation.route for _, entry in entries}
        template = _remove_variable_names(self._route)
        matches = [(key, entry) for key, entry in entries if _remove_variable_names(entry.operation.route) == template]
        if len(api_keys := dict(matches)) > 1:
            raise ConfigError(
                f"{source}: test.searches[{index}]: several APIs have {self._route}. "
                f"Set `api` to {' or '.join(api_keys)}."
            )
        # Two paths of one spec can differ only in the names of their variables.
        self._entry = min(
            (entry for _, entry in matches), key=lambda entry: entry.operation.route != self._route, default=None
        )

    async def run(self) -> CaseResult:
        await asyncio.to_thread(self._bridge.build_search_index, wait_for_embeddings=True)
        started_at = time.perf_counter()
        problem = await asyncio.to_thread(self._find_problem)
        return CaseResult(
            kind=CaseKind.SEARCH,
            name=self._settings.query,
            route=self._route,
            problems=(problem,) if problem else (),
            duration_seconds=time.perf_counter() - started_at,
        )

    def _find_problem(self) -> Problem | None:
        entry, within = self._entry, self._settings.within
        if entry is None:
            suggestion = format_suggestion(self._route, self._known_routes)
            fix = "Set `route` to an operation's method and path, such as `GET /orders/{id}`."
            return self._build_problem("unknown-route", f"no operation has that route.{suggestion}", fix)
        if self._bridge.catalog.entries.get(entry.name) is not entry:
            fix = "Check `include`, `exclude`, `read_only` and the tool's `hide`."
            return self._build_problem("not-served", "that operation is not served.", fix)
        routes_above, is_hit = self._rank_entry(entry)
        if is_hit and len(routes_above) < within:
            return None
        listed_routes = ", ".join(routes_above[:_MAX_LISTED_ROUTES])
        if len(routes_above) > _MAX_LISTED_ROUTES:
            listed_routes += f" and {len(routes_above) - _MAX_LISTED_ROUTES:,} more"
        if is_hit:
            detail = f"its rank is {len(routes_above) + 1:,} and `within` is {within:,}. Above it: {listed_routes}."
        else:
            detail = f"the only hits are {listed_routes}." if routes_above else "the query has no hits."
        return self._build_problem("rank", detail, CONTRACT_RULES[SEARCH_CODE].fix)

    def _rank_entry(self, entry: CatalogEntry) -> tuple[list[str], bool]:
        """Return the routes that rank above `entry`, and whether `entry` is a hit at all."""
        catalog = self._bridge.catalog
        for limit in (self._settings.within, _NEAR_HIT_COUNT, len(catalog.entries)):
            routes: list[str] = []
            for hit in self._bridge.search(self._settings.query, min(limit, len(catalog.entries))):
                if hit.entry.name == entry.name:
                    return routes, True
                api_suffix = f" ({catalog.get_api_for_tool(hit.entry.name).key})" if len(catalog.apis) > 1 else ""
                routes.append(hit.entry.operation.route + api_suffix)
        return routes, False

    def _build_problem(self, reason: str, detail: str, fix: str) -> Problem:
        settings, entry = self._settings, self._entry
        return Problem(
            SEARCH_CODE,
            CONTRACT_RULES[SEARCH_CODE].severity,
            self._location,
            f'"{settings.query}" must find {self._route}, but {detail}',
            fix,
            route=entry.operation.route if entry else "",
            tool=entry.name if entry else "",
            reason=reason,
            values=(settings.query,) if entry else (settings.query, self._route),
        )


def _remove_variable_names(route: str) -> str:
    return _PATH_VARIABLE.sub("{}", route)
