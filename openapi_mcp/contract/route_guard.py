"""Keeps a request from reaching a skipped operation through a redirect, a next-page link or a path value."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from openapi_mcp.catalog.api import Api
from openapi_mcp.contract.side_effects import is_action_value
from openapi_mcp.executor.base_url import ApiTarget
from openapi_mcp.model.operation import OperationSummary
from openapi_mcp.search.paths import PATH_VARIABLE


class _Route(NamedTuple):
    method: str
    literals: list[str]  # the lowercase parts of the path around its variables
    query: frozenset[tuple[str, str]]
    is_callable: bool

    @property
    def specificity(self) -> tuple[int, int]:
        return sum(map(len, self.literals)), len(self.query)

    def matches_path(self, path: str) -> bool:
        return all(literal in path for literal in self.literals) and bool(
            re.fullmatch("[^/]+".join(map(re.escape, self.literals)), path)
        )

    @property
    def last_literal_segment(self) -> str:
        """A segment that every matching path has. It is "", as before a leading slash, if all have variables."""
        return next(segment for segment in reversed("{}".join(self.literals).split("/")) if "{}" not in segment)


class RouteGuard:
    """Matches requests against all operations of `api`, including hidden and filtered-out ones."""

    def __init__(self, api: Api, target: ApiTarget, callable_names: Collection[str]) -> None:
        self._routes_by_segment: dict[str, list[_Route]] = defaultdict(list)
        for entry in api.all_entries:
            route = _build_route(entry.operation, entry.name in callable_names)
            self._routes_by_segment[route.last_literal_segment].append(route)
        self._base_path = _normalize_path(urlsplit(target.base_url).path)

    def is_request_allowed(self, method: str, url: str) -> bool:
        """Return whether the most specific routes that match are all callable, so `/pages/reset` beats `/pages/{slug}`.

        A URL that matches no route is allowed unless its last segment names an action.
        """
        parts = urlsplit(url)
        query = set(parse_qsl(parts.query, keep_blank_values=True))
        # A server can route an encoded slash either as part of a value or as a separator.
        paths = {_normalize_path(parts.path), _normalize_path(re.sub("(?i)%2f", "%252f", parts.path))}
        is_declared = False
        for path in paths:
            matches = [
                route
                for segment in set(path.split("/"))
                for route in self._routes_by_segment.get(segment, ())
                if route.method == _normalize_method(method)
                and route.query <= query
                and route.matches_path(path.removeprefix(self._base_path))
            ]
            specificity = max((route.specificity for route in matches), default=None)
            if any(route.specificity == specificity and not route.is_callable for route in matches):
                return False
            is_declared = is_declared or bool(matches)
        return is_declared or not is_action_value("", unquote(posixpath.basename(parts.path.rstrip("/"))))


def _build_route(operation: OperationSummary, is_callable: bool) -> _Route:
    parts = urlsplit(operation.path)
    pairs = [*parse_qsl(parts.query, keep_blank_values=True), *parse_qsl(parts.fragment)]
    return _Route(
        _normalize_method(operation.method),
        PATH_VARIABLE.split(_normalize_path(parts.path)),
        frozenset(pair for pair in pairs if "{" not in "".join(pair)),
        is_callable,
    )


def _normalize_method(method: str) -> str:
    """Return GET for HEAD, since most servers run the same handler for both."""
    return "GET" if method == "HEAD" else method


def _normalize_path(path: str) -> str:
    """Remove the differences that routers often ignore: case, percent-encoding, dot segments and extra slashes."""
    return posixpath.normpath("/" + unquote(path).lstrip("/")).lower().rstrip("/")
