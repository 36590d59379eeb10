"""Sends the reads of one API through the call pipeline, checks each response, and keeps only what later reads need."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import urljoin, urlsplit

from msgspec import Struct, field

from openapi_mcp.bridge.api import Bridge
from openapi_mcp.catalog.api import Api
from openapi_mcp.contract.cases import Skip
from openapi_mcp.contract.issues import Issue
from openapi_mcp.contract.paging_checks import PagingChecker, PagingProbe
from openapi_mcp.contract.response_checks import check_page, is_declared_result
from openapi_mcp.contract.route_guard import RouteGuard
from openapi_mcp.contract.rows import MAX_SAMPLE_ROWS, extract_rows, sample_rows
from openapi_mcp.contract.transform_checks import SelectResult, evaluate_select, find_matched_redactions
from openapi_mcp.executor.context import CallContext, DeliveryState
from openapi_mcp.executor.http.cooldowns import is_rate_limited
from openapi_mcp.loader.declarations import DeclarationReader, DeclaredContent
from openapi_mcp.model.errors import ArgumentError, CallError, CallRejectedError, CredentialError, NetworkError
from openapi_mcp.model.json_values import Json, to_canonical_bytes
from openapi_mcp.model.response import ApiResponse, FetchedPage, IncompleteReason
from openapi_mcp.model.threads import LARGE_BYTES
from openapi_mcp.model.tool import PAGES_ARGUMENT, Tool
from openapi_mcp.model.urls import get_origin
from openapi_mcp.search.paths import has_trailing_variable

UNAUTHORIZED = Skip("unauthorized", "The API returned HTTP 401.", "Set a credential that it accepts in `auth`.")
FORBIDDEN = Skip("forbidden", "The API returned HTTP 403.", "Set a credential with the required role in `auth`.")
NO_CREDENTIAL = Skip("no-credential", "Its credential is not available.", "Set it in `auth` or `schemes`.")
TIMEOUT = Skip(
    "timeout", "No complete response arrived within `timeout`.", "Raise `timeout`, or add it to `test.skip`."
)
UNREACHABLE = Skip("unreachable", "Its server does not accept connections.", "Correct the operation's `servers`.")
_SKIPPED_ROUTE = Skip(
    "skipped-route",
    "Its URL or a redirect leads to a route that this run must not call.",
    "Set other values in `test.arguments`, or make that operation callable.",
)
RATE_LIMITED = Skip(
    "rate-limited",
    "A rate limit blocked the read.",
    "Run again later, set `rate_limit` just below the API's limit, or raise `timeout`.",
)
_CROSS_ORIGIN_REDIRECT = Skip(
    "redirect", "The API redirected to another origin.", "Add that origin to `redirect_origins`."
)
_UNSAFE_REDIRECT = Skip("redirect", "The API's redirect is not safe to follow.", "Add the read to `test.skip`.")
_SKIPS_BY_INCOMPLETE_REASON = {
    IncompleteReason.TOO_LARGE: Skip(
        "too-large", "The response exceeds `max_reply_bytes`.", "Raise `max_reply_bytes`."
    ),
    IncompleteReason.OPEN_STREAM: Skip(
        "stream", "Its response is a stream that did not end.", "Add it to `test.skip`."
    ),
}
_RUN_CALL_BUDGET = 3000  # divided among the reads of an API, to give the sample size of each
_MIN_SAMPLE_SIZE = 10
_MIN_ATTEMPTS = 30  # calls for one read while its lists are empty
_MAX_SERVER_ERRORS = 3
_SECONDS_BY_UNIT = {"second": 1, "minute": 60}


class Observation(Struct, frozen=True, kw_only=True):
    """What one call showed. At most one of `skip` and `error` is set, and the call succeeded if neither is."""

    status: int = 0
    skip: Skip | None = None
    error: Issue | None = None  # whether it is a finding can depend on where the arguments came from
    exception: CallError | None = None
    is_sign_in_page: bool = False
    issues: Counter[Issue] = field(default_factory=Counter)
    rows: list[Any] | None = None  # a sample, or None if the response is not a list
    record: Json | None = None  # the body, if it is a small object
    has_data: bool = False
    select_result: SelectResult | None = None
    matched_redactions: frozenset[str] = frozenset()
    paging_probes: tuple[PagingProbe, ...] = ()

    @property
    def is_success(self) -> bool:
        return self.skip is None and self.error is None

    @property
    def may_blame_arguments(self) -> bool:
        """Whether the call failed in a way that a wrong argument explains."""
        if self.error is not None:
            return 0 < self.status < HTTPStatus.INTERNAL_SERVER_ERROR and not self.is_sign_in_page
        return isinstance(self.exception, ArgumentError)


class ReadClient:
    """Calls each tool at most once with the same arguments. `on_observation` can raise to end the run."""

    def __init__(
        self,
        bridge: Bridge,
        api: Api,
        guard: RouteGuard,
        read_count: int,
        on_observation: Callable[[Tool, Observation], None],
    ) -> None:
        self.is_rate_limited = bool(api.config.rate_limit or bridge.config.server.rate_limit)
        share = 0 if self.is_rate_limited else _RUN_CALL_BUDGET // max(read_count, 1)
        self.sample_size = max(_MIN_SAMPLE_SIZE, min(MAX_SAMPLE_ROWS, share))
        self.declarations = DeclarationReader(api.spec)
        self._bridge = bridge
        self._api = api
        self._guard = guard
        self._on_observation = on_observation
        self._max_pages = min(bridge.config.test.pages, api.config.max_pages)
        self._paging_checker = PagingChecker(api, self._max_pages)
        self._later_page_counts: Counter[str] = Counter()  # by tool name
        self._observations: dict[tuple[str, bytes], Observation] = {}
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._slow_tools: dict[str, Observation] = {}  # those that are not called again, with the reason

    def is_sample_complete(self, observations: Sequence[Observation]) -> bool:
        """Return whether a read with `observations` has had its share of calls. An empty list counts for less."""
        return (
            len(observations) >= max(self.sample_size, _MIN_ATTEMPTS)
            or sum(found.has_data or not found.is_success for found in observations) >= self.sample_size
            or sum(bool(found.error) and not found.may_blame_arguments for found in observations) >= _MAX_SERVER_ERRORS
        )

    async def observe_call(self, tool: Tool, arguments: Json, probe: PagingProbe | None = None) -> Observation:
        key = tool.name, to_canonical_bytes(arguments)
        async with self._locks[tool.name]:
            if key not in self._observations:
                if tool.name in self._slow_tools:
                    return self._slow_tools[tool.name]
                observation = self._observations[key] = await self._call_tool(tool, arguments, probe)
                if observation.skip in (TIMEOUT, UNREACHABLE, RATE_LIMITED, *_SKIPS_BY_INCOMPLETE_REASON.values()):
                    self._slow_tools[tool.name] = observation
                self._on_observation(tool, observation)
        return self._observations[key]

    async def _call_tool(self, tool: Tool, arguments: Json, probe: PagingProbe | None) -> Observation:
        pages: list[FetchedPage] = []
        delivery = DeliveryState()
        is_record = has_trailing_variable(tool.request_template.path) and not (
            tool.paging or PAGES_ARGUMENT in tool.input_schema["properties"]
        )
        is_budget_spent = probe is None and self._later_page_counts[tool.name] >= self.sample_size
        max_pages = 0 if is_record else 1 if is_budget_spent else self._max_pages
        blocked_urls: list[str] = []

        def check_request(method: str, url: str) -> bool:
            if not (is_allowed := self._guard.is_request_allowed(method, url)):
                blocked_urls.append(url)
            return is_allowed

        # `read_only` rejects a call that its arguments make a write, even where writes need no confirmation.
        context = CallContext(
            read_only=True,
            max_pages=max_pages,
            observe_page=pages.append,
            delivery=delivery,
            is_request_allowed=check_request,
        )
        started = time.monotonic()
        try:
            response = await self._fetch_response(tool, arguments, context)
        except CallError as error:
            if blocked_urls:
                return Observation(skip=_SKIPPED_ROUTE)
            is_timeout = time.monotonic() - started >= self._api.config.timeout
            return _classify_exception(error, is_sent=delivery.request_sent, is_timeout=is_timeout)
        self._later_page_counts[tool.name] += len(pages[1:])
        responses = self.declarations.read_responses(self._bridge.catalog.get_entry(tool.name).operation)
        if (
            response.failed
            and not tool.error_when
            and is_declared_result(pages[0], tool, responses, self.declarations.definitions)
        ):
            return Observation(status=response.status, issues=self._check_pages(response, responses, pages, probe))
        if failure := _classify_failure(response, responses):
            return Observation(skip=_SKIPPED_ROUTE) if blocked_urls and not failure.is_sign_in_page else failure
        rows = extract_rows(response)
        body = response.content.value
        has_data = bool(body) and (is_record or rows != [])
        return Observation(
            status=response.status,
            issues=self._check_pages(response, responses, pages, probe),
            rows=rows and sample_rows(rows),
            record=body if isinstance(body, dict) and response.size_bytes <= LARGE_BYTES else None,
            has_data=has_data,
            select_result=await evaluate_select(response) if has_data else None,
            matched_redactions=find_matched_redactions(tool, pages),
            paging_probes=self._paging_checker.build_probes(response, pages, len(rows or ())),
        )

    async def _fetch_response(self, tool: Tool, arguments: Json, context: CallContext) -> ApiResponse:
        """Call `tool`. `server.rate_limit` rejects a call instead of delaying it, so wait for its next token once."""
        try:
            return await self._bridge.reply_in_context(tool.name, arguments, context)
        except CallRejectedError:
            count, _, unit = self._bridge.config.server.rate_limit.partition("/")
            if unit.strip() not in _SECONDS_BY_UNIT:
                raise
        await asyncio.sleep(_SECONDS_BY_UNIT[unit.strip()] / int(count))
        return await self._bridge.reply_in_context(tool.name, arguments, context)

    def _check_pages(
        self,
        response: ApiResponse,
        responses: dict[str, DeclaredContent],
        pages: list[FetchedPage],
        probe: PagingProbe | None,
    ) -> Counter[Issue]:
        tool = response.call.tool
        issues = Counter(self._paging_checker.iter_issues(response, pages, probe))
        route = urlsplit(pages[0].url).path.rstrip("/")
        for page in pages:
            if page.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                message = f"The API returned HTTP {page.status} for a page after the first"
                issues[Issue("error-status", message, str(page.status))] += 1
            elif page.status < 300 and (page.argument or urlsplit(page.url).path.rstrip("/") == route):
                page_issues = check_page(page, tool, responses, self.declarations.definitions)
                issues = issues + page_issues if page.is_merged else issues | page_issues
        return issues


def _classify_exception(error: CallError, *, is_sent: bool, is_timeout: bool) -> Observation:
    """Return the observation of a call with no response. Only fixed text is used, since `error` can quote a value."""
    if isinstance(error, ArgumentError):
        reason = f"The tool rejected the value for {', '.join(error.paths) or 'its arguments'}."
        skip = Skip("invalid-argument", reason, "Set valid values in `test.arguments`.")
    elif error.is_rate_limited:
        skip = RATE_LIMITED
    elif isinstance(error, CredentialError):
        skip = NO_CREDENTIAL
    elif isinstance(error, CallRejectedError):
        skip = Skip("rejected", error.reason, "Change that limit, or set other values in `test.arguments`.")
    elif isinstance(error, NetworkError) and (is_timeout or not is_sent):
        skip = TIMEOUT if is_timeout else UNREACHABLE
    else:
        cause = "its redirects could not be followed"
        if isinstance(error, NetworkError):
            cause = "the connection closed early, or the HTTP message or its compressed body is corrupt"
        return Observation(error=Issue("request-failed", f"The call has no usable response: {cause}"), exception=error)
    return Observation(skip=skip, exception=error)


def _classify_failure(response: ApiResponse, responses: dict[str, DeclaredContent]) -> Observation | None:
    """Return the observation of a response that cannot be validated, or None if it can."""
    status = response.status
    if is_rate_limited(status, response.headers, response.content.data if status >= 400 else b""):
        return Observation(status=status, skip=RATE_LIMITED)
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return Observation(status=status, skip=UNAUTHORIZED if status == HTTPStatus.UNAUTHORIZED else FORBIDDEN)
    if status >= 400:
        return Observation(status=status, error=Issue("error-status", f"The API returned HTTP {status}", str(status)))
    if response.failed:
        is_page = status >= 300 or response.media_type == "text/html"
        explanation = response.classification.explanation.removesuffix(".")
        error = Issue(
            "error-body", f"The call failed with HTTP {status}. {explanation}", reason="page" if is_page else ""
        )
        return Observation(status=status, error=error, is_sign_in_page=is_page)
    if status >= 300:
        return _classify_redirect(response, is_declared=str(status) in responses)
    skip = _SKIPS_BY_INCOMPLETE_REASON.get(response.incomplete) if response.incomplete else None
    return Observation(status=status, skip=skip) if skip else None


def _classify_redirect(response: ApiResponse, *, is_declared: bool) -> Observation:
    """Return the observation of a 3xx response that was not followed."""
    status, location = response.status, response.headers.get("location")
    if status == HTTPStatus.NOT_MODIFIED or not location:
        detail = "to an unconditional request" if status == HTTPStatus.NOT_MODIFIED else "with no Location header"
        if is_declared and status == HTTPStatus.MULTIPLE_CHOICES:  # its Location header is optional
            return Observation(status=status)
        return Observation(
            status=status, error=Issue("error-status", f"The API returned HTTP {status} {detail}", str(status))
        )
    with suppress(ValueError):
        if get_origin(urljoin(response.url, location)) not in ("", get_origin(response.url)):
            return Observation(status=status, skip=_CROSS_ORIGIN_REDIRECT)
    return Observation(status=status, skip=_UNSAFE_REDIRECT)
