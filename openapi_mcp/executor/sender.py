"""Sends a call's requests, and handles redirects, retries and the API's rate limit."""

import asyncio
import math
import random
from functools import partial
from http import HTTPStatus

import httpx

from openapi_mcp.executor.client import ApiClient
from openapi_mcp.executor.context import CallContext, DeliveryState
from openapi_mcp.executor.http.body_reader import ReadLimits, read_response
from openapi_mcp.executor.http.cooldowns import get_cooldown_seconds, is_rate_limited, parse_retry_after
from openapi_mcp.executor.http.dispatch import dispatch_request
from openapi_mcp.executor.http.messages import ConnectionConfigError, OutgoingRequest, Request, Response
from openapi_mcp.executor.http.redirects import build_redirect_request
from openapi_mcp.executor.redaction.redactor import Redactor
from openapi_mcp.model.errors import CallError, CallRejectedError, NetworkError
from openapi_mcp.model.response import IncompleteReason
from openapi_mcp.model.tool import Tool
from openapi_mcp.model.urls import get_origin, strip_url_secrets

_TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504})
_IDEMPOTENCY_HEADERS = ("idempotency-key", "x-idempotency-key")
_MAX_REDIRECTS = 5
_INITIAL_BACKOFF_SECONDS = 0.2
_MAX_BACKOFF_EXPONENT = 10
_MAX_RESEND_BACKOFF_SECONDS = 1.0  # the backoff keeps `Retry-After: 0` from causing a busy loop
_DEADLINE_MARGIN_SECONDS = 0.25  # subtracted from the deadline, to leave time to return a partial result


class RequestSender:
    """Sends the requests of one call. Its `redactor` also holds the caller's secrets, and is discarded with the call.

    `timeout` limits the entire call. If `context.max_pages` is set, it restarts after each page.
    """

    def __init__(
        self,
        client: ApiClient,
        tool: Tool,
        context: CallContext,
        timeout: asyncio.Timeout,
        soft_max_stream_bytes: int | None,
    ) -> None:
        self._delivery = context.delivery or DeliveryState()
        self._delivery.is_write = not tool.read
        self.outcome_unknown = False  # whether the API may have applied a request without a conclusive response
        self.redactor = Redactor(client.credentials.redactor)
        if context.caller.token:
            self.redactor.register_secrets(context.caller.token)
        self._client = client
        self._tool = tool
        self._caller = context.caller
        self._is_request_allowed = context.is_request_allowed
        self._timeout = timeout
        self._has_timeout_per_page = bool(context.max_pages)
        self._soft_max_stream_bytes = soft_max_stream_bytes

    @property
    def request_sent(self) -> bool:
        return self._delivery.request_sent

    @property
    def _deadline(self) -> float:
        return (self._timeout.when() or math.inf) - _DEADLINE_MARGIN_SECONDS

    @property
    def _remaining_seconds(self) -> float:
        return self._deadline - asyncio.get_running_loop().time()

    def is_trusted_url(self, url: str) -> bool:
        return self._client.is_trusted_url(url)

    def is_login_redirect(self, response: Response) -> bool:
        login = self._client.credentials.login
        return login is not None and response.status < 400 and login.is_auth_failure(response)

    async def send(self, request: Request) -> Response:
        if self._is_blocked(request):
            raise CallRejectedError("The request matches the route of an operation that must not be called.")
        response = await self._send_with_redirects(request)
        if self._has_timeout_per_page:
            self._timeout.reschedule(asyncio.get_running_loop().time() + self._client.config.timeout)
        return response

    def _is_blocked(self, request: Request) -> bool:
        return self._is_request_allowed is not None and not self._is_request_allowed(request.method, request.url)

    async def _send_with_redirects(self, request: Request) -> Response:
        """Return the final response. Raises CallError if it takes more than `_MAX_REDIRECTS` redirects."""
        trusted = self._client.is_trusted_url(request.url)
        for _ in range(_MAX_REDIRECTS + 1):
            response = await self._send_with_retries(request, trusted=trusted)
            next_request = build_redirect_request(
                request, response, self._client.redirect_origins, is_read=self._tool.read
            )
            if next_request is None or self._is_blocked(next_request):
                return response
            if get_origin(next_request.url) != get_origin(request.url):
                trusted = False  # for all later redirects too, since another origin now chooses the URLs
            request = next_request
        reason = (
            f"The API exceeded the limit of {_MAX_REDIRECTS} redirects. "
            f"The redirect to {strip_url_secrets(request.url)} was not followed."
        )
        raise CallError(
            reason if self._tool.read or self.outcome_unknown else f"{reason} The write was not carried out."
        )

    async def _send_with_retries(self, request: Request, *, trusted: bool) -> Response:
        """Retry up to `retries` times. A resend after a cooldown is limited only by the deadline."""
        attempt = resend_count = 0
        while True:
            delay_seconds = _compute_backoff(attempt)
            may_retry = attempt < self._client.config.retries
            try:
                response = await self._send_once(request, trusted=trusted)
            except ConnectionConfigError as error:
                raise CallRejectedError(str(error)) from None
            except httpx.TransportError as error:
                self.outcome_unknown = self.outcome_unknown or (self.request_sent and not _is_connect_error(error))
                is_safe_to_retry = _is_connect_error(error) or self._is_idempotent(request)
                if not (may_retry and is_safe_to_retry and delay_seconds < self._remaining_seconds):
                    raise self._build_network_error(request, error) from None
                attempt += 1
            else:
                self.outcome_unknown = _is_outcome_unknown(response) or (
                    self.outcome_unknown and response.status >= 300
                )
                if (cooldown_seconds := get_cooldown_seconds(response.status, response.headers)) is not None:
                    is_safe_to_resend = not self.request_sent or self._is_idempotent(request)
                    may_retry = (
                        self._client.config.retries > 0 and is_safe_to_resend and not self._delivery.is_abandoned
                    )
                    backoff_seconds = min(_compute_backoff(resend_count), _MAX_RESEND_BACKOFF_SECONDS)
                    delay_seconds = max(cooldown_seconds, backoff_seconds)
                    resend_count += 1
                elif _is_transient(response) and self._is_idempotent(request):
                    delay_seconds += parse_retry_after(response.headers) or 0
                    attempt += 1
                else:
                    return response
                if not may_retry or delay_seconds >= self._remaining_seconds:
                    return response
            await asyncio.sleep(delay_seconds)

    def _is_idempotent(self, request: Request) -> bool:
        names = (*_IDEMPOTENCY_HEADERS, self._client.config.idempotency_header.lower())
        is_trusted_read = self._tool.read and (self._client.config.post_reads or not self._tool.is_inferred_read)
        return is_trusted_read or any(request.headers.get(name) for name in names)

    async def _send_once(self, request: Request, *, trusted: bool) -> Response:
        transmit = partial(self._transmit, request.url)
        if not trusted:
            return await transmit(request.prepare())
        security = self._tool.request_template.security
        return await self._client.authenticator.send(request, security, self._caller, self.redactor, transmit)

    async def _transmit(self, url: str, request: OutgoingRequest, *, is_token_request: bool = False) -> Response:
        """Send `request` once and read the response. `url` is the request's URL without credentials."""
        was_already_sent = self.request_sent
        if not is_token_request:
            await self._wait_for_limits(url)
            self._delivery.request_sent = True
        try:
            response = await dispatch_request(self._client.transport, request)
        except httpx.TransportError as error:
            if _is_connect_error(error):
                self._delivery.request_sent = was_already_sent
            raise
        limits = ReadLimits(
            self._client.config.max_reply_bytes, self._soft_max_stream_bytes, self._deadline, drain=not self._tool.read
        )
        complete_response = await read_response(response, url, limits)
        cooldown_seconds = get_cooldown_seconds(complete_response.status, complete_response.headers)
        if not is_token_request and cooldown_seconds is not None:
            self._client.cooldowns.start_cooldown(self._client.build_cooldown_key(url, self._caller), cooldown_seconds)
            if self._delivery.is_write:  # the API rejected this attempt, so only an earlier one can have been applied
                self._delivery.request_sent = self.outcome_unknown
        return complete_response

    async def _wait_for_limits(self, url: str) -> None:
        if self._client.cooldowns:
            await self._wait_for_cooldown(url)
        if self._client.config.rate_limit:
            await self._wait_for_rate_limit()
            if self._client.cooldowns:  # one may have started during that wait
                await self._wait_for_cooldown(url)

    async def _wait_for_cooldown(self, url: str) -> None:
        """Wait until the cooldown ends, which other calls can postpone. Raises CallRejectedError if it is too late."""
        key = self._client.build_cooldown_key(url, self._caller)
        while wait_seconds := self._client.cooldowns.get_remaining_seconds(key):
            if wait_seconds >= self._remaining_seconds:
                raise self._build_rate_limit_error(
                    "The API is limiting requests, and the delay that it requires does not fit in this call's "
                    f"`timeout` ({self._client.config.timeout:g} s). Try again in {math.ceil(wait_seconds)} s."
                )
            await asyncio.sleep(wait_seconds)

    async def _wait_for_rate_limit(self) -> None:
        max_wait_seconds = self._remaining_seconds
        wait_seconds = await self._client.reserve_token(max_wait_seconds)
        if wait_seconds > max_wait_seconds:
            raise self._build_rate_limit_error(
                f"This API's rate limit (`rate_limit: {self._client.config.rate_limit}`) is reached. "
                f"Try again in {wait_seconds:.0f} s."
            )
        await asyncio.sleep(wait_seconds)

    def _build_rate_limit_error(self, reason: str) -> CallError:
        """A read that has sent a request, as before a redirect, is not a rejected call."""
        error_type = CallError if self.request_sent and self._tool.read else CallRejectedError
        return error_type(reason, is_rate_limited=True)

    def _build_network_error(self, request: Request, error: httpx.TransportError) -> NetworkError:
        origin = get_origin(request.url)
        reason = str(error).rstrip(".") or type(error).__name__
        if self.request_sent:
            message = f"The connection to {origin} failed: {reason}."
            if self._tool.read:
                return NetworkError(f"{message} It is safe to try again.")
            return NetworkError(message, outcome_unknown=True)
        message = f"Cannot connect to {origin}: {reason}. Nothing was sent. Check the base URL."
        if "certificate" in reason.lower():
            message += " If the API uses a private CA, set `tls.ca`."
        return NetworkError(message)


def _is_outcome_unknown(response: Response) -> bool:
    is_server_error = response.status >= 500 and response.status != HTTPStatus.NOT_IMPLEMENTED
    return is_server_error or (response.status < 300 and response.incomplete is IncompleteReason.OPEN_STREAM)


def _is_transient(response: Response) -> bool:
    return response.status in _TRANSIENT_STATUSES or is_rate_limited(response.status, response.headers, response.body)


def _is_connect_error(error: httpx.TransportError) -> bool:
    return isinstance(error, (httpx.ConnectError, httpx.ConnectTimeout))


def _compute_backoff(retry_count: int) -> float:
    """Return the jittered delay in seconds after `retry_count` earlier retries."""
    return math.ldexp(_INITIAL_BACKOFF_SECONDS, min(retry_count, _MAX_BACKOFF_EXPONENT)) * random.uniform(0.5, 1)
