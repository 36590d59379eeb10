"""Fetches the pages of one call. This is the only module in the package that does I/O."""

from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import urlsplit

from msgspec.structs import replace

from openapi_mcp.config.settings import ApiConfig
from openapi_mcp.executor.http.body_decoder import decode_content
from openapi_mcp.executor.http.messages import Request, Response, set_query_parameter
from openapi_mcp.executor.paging.completeness import Completeness, classify_completeness
from openapi_mcp.executor.paging.errors import PageMergeError, StopReason
from openapi_mcp.executor.paging.links import find_omitted_arguments
from openapi_mcp.executor.paging.page import Step
from openapi_mcp.executor.paging.plan import PagingPlan, with_value
from openapi_mcp.executor.paging.report import build_report
from openapi_mcp.executor.paging.state import PaginationState, scan_page
from openapi_mcp.executor.request.styles import percent_encode, serialize_scalar
from openapi_mcp.executor.sender import RequestSender
from openapi_mcp.model.call import ToolCall
from openapi_mcp.model.errors import CallError
from openapi_mcp.model.json_values import Json
from openapi_mcp.model.media import MediaKind, get_base_media_type
from openapi_mcp.model.response import Content, FetchedPage, PaginationInfo
from openapi_mcp.model.threads import run_in_thread_if_large
from openapi_mcp.model.tool import PAGES_ARGUMENT
from openapi_mcp.model.urls import get_origin, has_userinfo

_MAX_STEPS_PER_PAGE = 6
_STOP_REASONS_BY_STATUS = {
    **dict.fromkeys((404, 416), StopReason.PAGE_NOT_FOUND),
    **dict.fromkeys((400, 410, 422), StopReason.REQUEST_REJECTED),
}


class Paginator:
    """Sends a call's request, and then fetches further pages up to the call's `_pages`.

    `encode` converts a call with changed arguments into a request. `observe_page` receives each page's response.
    """

    _first_response: Response  # both are set by `fetch_pages`
    _first_content: Content

    def __init__(
        self,
        call: ToolCall,
        plan: PagingPlan,
        sender: RequestSender,
        encode: Callable[[ToolCall], Request],
        api: ApiConfig,
        observe_page: Callable[[FetchedPage], None] | None = None,
    ) -> None:
        self.total_bytes = 0  # the bytes in all response bodies so far
        self._call = call
        self._plan = plan.with_free_form_inputs(call.arguments)
        self._sender = sender
        self._encode = encode
        self._api = api
        self._observe_page = observe_page
        self._requested_pages = call.arguments.get(PAGES_ARGUMENT) or 1
        self._state: PaginationState | None = None  # stays None if nothing suggests a paged list
        self._error: PageMergeError | None = None
        self._page_requests: dict[int, Request] = {}  # by the index of the page

    async def fetch_pages(self, request: Request) -> None:
        """Send `request`, and then fetch further pages.

        Only a failure of `request` itself is raised. A later failure ends pagination and goes into the report.
        """
        response, content = self._first_response, self._first_content = await self._send_request(request)
        self._report_page(response, content)
        can_have_rows = content.kind is not MediaKind.BYTES and not content.is_empty
        if response.status >= 300 or not can_have_rows or self._plan.config.style == "none":
            return
        scan = scan_page(response, content)
        may_be_partial = scan.has_paging_fields or self._plan.row_caps or response.status == HTTPStatus.PARTIAL_CONTENT
        if not (self._requested_pages > 1 or self._plan.has_paging_inputs or may_be_partial):
            return
        self._page_requests[0] = request
        try:
            state = self._state = PaginationState(self._plan, self._call.arguments, response, content, scan)
            while (
                state.needs_another_page(self._requested_pages)
                and state.snapshot.next_steps
                and not _is_complete(state)
            ):
                await self._fetch_next_page(state, request)
        except PageMergeError as error:
            self._error = error
        except CallError as error:
            self._error = PageMergeError(StopReason.ABORTED, f"of an error: {error}".removesuffix("."))
        if self._state and (self._error is None or self._error.reason.suggests_end):
            await self._verify_pages(self._state)

    async def _verify_pages(self, state: PaginationState) -> None:
        """Fetch some pages again to detect a deletion. A request that fails says nothing about the list."""
        with suppress(CallError):
            for page_index in state.select_pages_to_refetch():
                response, content = await self._send_request(self._page_requests[page_index])
                if response.status >= 300 or content.kind is not MediaKind.JSON:
                    return
                state.verify_page(page_index, content)

    async def _fetch_next_page(self, state: PaginationState, first_request: Request) -> None:
        """Try each candidate step until one returns a page that continues the list.

        If none does, raise the PageMergeError of the most reliable step.
        """
        if self._first_content.kind is not MediaKind.JSON:
            raise PageMergeError(StopReason.ABORTED, "only JSON pages can be merged")
        if self.total_bytes > (max_bytes := self._api.max_reply_bytes):
            raise PageMergeError(StopReason.ABORTED, f"the pages together exceed `max_reply_bytes` ({max_bytes})")
        errors: list[PageMergeError] = []
        response_cache: dict[str, tuple[Response, Content]] = {}  # two steps can produce the same request
        pending_steps = state.snapshot.next_steps[:_MAX_STEPS_PER_PAGE]
        while pending_steps:
            step = pending_steps.pop(0)
            try:
                request = self._build_request(step, first_request)
                if str(request) not in response_cache:
                    response_cache[str(request)] = await self._send_request(request)
                self._add_page(state, step, *response_cache[str(request)])
                self._page_requests.setdefault(len(state.pages) - 1, request)
                return
            except PageMergeError as error:
                if error.reason is StopReason.ABORTED:
                    raise
                is_overlap_rejected = step.requests_overlap and error.reason.is_rejection
                needs_fallback = error.reason is StopReason.SAME_PAGE or is_overlap_rejected
                if needs_fallback and step.fallback and state.strategy_key is None:
                    pending_steps.insert(0, step.fallback)
                else:
                    errors.append(error)
        raise errors[0]

    def _add_page(self, state: PaginationState, step: Step, response: Response, content: Content) -> None:
        try:
            _add_response(state, step, response, content)
        except PageMergeError as error:
            self._report_page(response, content, step, error.reason)
            raise
        self._report_page(response, content, step)

    def _report_page(
        self, response: Response, content: Content, step: Step | None = None, stop_reason: StopReason | None = None
    ) -> None:
        if self._observe_page is None:
            return
        page = FetchedPage(
            url=response.url,
            status=response.status,
            media_type=get_base_media_type(response.content_type),
            content=content,
            argument=", ".join(".".join(target.path) for target in step.position) if step and not step.url else "",
            is_from_pointer=step is not None and step.is_from_pointer,
            is_guess=step is not None and not step.is_trusted,
            is_merged=stop_reason is None,
            has_no_new_rows=stop_reason in (StopReason.SAME_PAGE, StopReason.NO_NEW_ROWS),
        )
        self._observe_page(page)

    def _build_request(self, step: Step, first_request: Request) -> Request:
        """Return the request for `step`. Raises PageMergeError if it would be unsafe to send."""
        if step.url:
            return _build_link_request(step.url, first_request)
        arguments = self._call.arguments | self._get_changed_arguments(step)
        request = self._encode(replace(self._call, arguments=arguments))
        for target, value in step.position.items():
            if target.undeclared_location == "query":
                request = replace(
                    request,
                    url=set_query_parameter(
                        request.url, percent_encode(target.name), percent_encode(serialize_scalar(value))
                    ),
                )
            elif target.undeclared_location == "header":
                if not serialize_scalar(value).isprintable():
                    raise PageMergeError(
                        StopReason.UNSAFE_REQUEST,
                        f"the next page's cursor has a character that the header {target.name} cannot contain",
                    )
                request = replace(request, headers=request.headers | {target.name.lower(): serialize_scalar(value)})
        return request

    def _get_changed_arguments(self, step: Step) -> Json:
        """Return the top-level arguments that `step` changes, each with its full new value, or None to omit it."""
        arguments = self._call.arguments
        declared = {target: value for target, value in step.position.items() if not target.undeclared_location}
        for target, value in declared.items():
            arguments = with_value(arguments, target.path, value)
        changed = {target.path[0]: arguments[target.path[0]] for target in declared}
        # An API can reject the filters beside a cursor that already encodes them.
        omitted = find_omitted_arguments(step.url, arguments, self._plan) if step.url and changed else []
        required = self._plan.tool.schema.get("required", ())
        return changed | {name: None for name in omitted if name not in required}

    async def _send_request(self, request: Request) -> tuple[Response, Content]:
        """Send `request`, and return the response with its parsed body."""
        response = await self._sender.send(request)
        self.total_bytes += len(response.body)
        return response, await run_in_thread_if_large(len(response.body), decode_content, response)

    def record_interruption(self, reason: str) -> bool:
        """Record that `fetch_pages` was cancelled, and return whether it had already fetched a page of a list.

        `reason` is a clause that completes "Stopped because".
        """
        self._error = PageMergeError(StopReason.ABORTED, reason)
        return self._state is not None

    @property
    def last_response(self) -> Response:
        """The response of the last page that is part of the result."""
        return self._state.pages[-1].response if self._state else self._first_response

    def merge_pages(self) -> Content:
        """Return the bodies of all pages, merged into one."""
        return self._state.merge_pages() if self._state else self._first_content

    def build_report(self) -> PaginationInfo | None:
        """Return the paging report, or None if there is nothing to report."""
        if self._state is None:
            return PaginationInfo(count=1, more=None, stop_reason=str(self._error)) if self._error else None
        return build_report(
            self._state, self._error, self._requested_pages, self._api.max_pages, self._get_changed_arguments
        )


def _is_complete(state: PaginationState) -> bool:
    return classify_completeness(state.snapshot) is Completeness.COMPLETE


def _add_response(state: PaginationState, step: Step, response: Response, content: Content) -> None:
    """Add the response to `state` as the next page, or raise PageMergeError."""
    status_message = f"the next page gave HTTP {response.status}"
    if reason := _STOP_REASONS_BY_STATUS.get(response.status):
        raise PageMergeError(reason, status_message)
    if response.status >= 300:  # the failure is not about the requested position, so no other step would help
        raise PageMergeError(StopReason.ABORTED, status_message)
    if response.incomplete or (content.kind is not MediaKind.JSON and response.status != HTTPStatus.NO_CONTENT):
        raise PageMergeError(StopReason.INVALID_RESPONSE, f"{status_message} without a complete JSON body")
    previous_page_count = len(state.pages)
    state.add_page(step, response, content)
    if len(state.pages) == previous_page_count and not _is_complete(state):
        raise PageMergeError(StopReason.ABORTED, "the next page is empty")


def _build_link_request(url: str, first_request: Request) -> Request:
    """Return the request for a next-page link. Raises PageMergeError if `url` has another origin or has userinfo."""
    if get_origin(url) != get_origin(first_request.url) or has_userinfo(url):
        raise PageMergeError(StopReason.UNSAFE_REQUEST, "the next page is on another origin")
    if urlsplit(url).path == urlsplit(first_request.url).path:
        return replace(first_request, url=url)
    # The method and body go only to the tool's own route, because on another route they could be a write.
    return Request("GET", url, {name: value for name, value in first_request.headers.items() if name != "content-type"})
