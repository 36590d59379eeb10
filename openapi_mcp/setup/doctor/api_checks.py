"""The `doctor` checks for one API: credentials, DNS, connection and reads. No write operation is called."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

import httpx

from openapi_mcp.bridge.api import Bridge
from openapi_mcp.catalog.api import Api
from openapi_mcp.config.proxies import get_proxy_url
from openapi_mcp.config.tls import get_ssl_context
from openapi_mcp.config.variables import is_secret_name
from openapi_mcp.contract.cases import CaseResult
from openapi_mcp.contract.read_selection import ReadSelection
from openapi_mcp.contract.reads import run_read_cases
from openapi_mcp.contract.route_guard import RouteGuard
from openapi_mcp.executor.context import CallContext
from openapi_mcp.executor.http.transport import AiohttpTransport
from openapi_mcp.executor.redaction.redactor import REDACTED
from openapi_mcp.model.call import LOCAL_CALLER
from openapi_mcp.model.errors import ArgumentError, BridgeError, CallError, CredentialError, NetworkError
from openapi_mcp.model.problem import Severity
from openapi_mcp.model.response import ApiResponse
from openapi_mcp.model.result import Result
from openapi_mcp.model.text import format_count, truncate_text
from openapi_mcp.model.tool import Tool
from openapi_mcp.model.urls import get_origin

_TIMEOUT_SECONDS = 10
_MAX_READ_ATTEMPTS = 3
_REJECTION_STATUSES = (401, 403, 404)  # some APIs hide a private resource with a 404
_MAX_LISTED_MISMATCHES = 5
_MAX_EXCERPT_CHARS = 300


class DoctorResult(NamedTuple):
    name: str
    passed: bool
    detail: str
    is_warning: bool = False  # the check passed, but its result needs attention
    api_name: str = ""  # set if the config has several APIs

    @property
    def label(self) -> str:
        if not self.passed:
            return "FAIL"
        return "WARN" if self.is_warning else "ok"


class ApiChecker:
    def __init__(self, bridge: Bridge, api: Api) -> None:
        self._bridge = bridge
        self._api = api
        self._executor = bridge.executors[api.key]
        self._probe_responses: dict[str, ApiResponse] = {}  # by tool name
        self._url = url = httpx.URL(self._executor.target.origin)
        self._port = url.port or (443 if url.scheme == "https" else 80)
        self._uses_proxy = bool(get_proxy_url(url.scheme, url.host, self._port))
        credentials = self._executor.credentials
        self._has_credential = bool(credentials.sources or credentials.secret_headers or credentials.login)
        self._is_per_caller = any(source.per_caller for source in credentials.sources.values())

    @cached_property
    def _callable_tools(self) -> dict[str, Tool]:
        """The reads that `openapi-mcp test` would call. Raises ConfigError for an invalid `test` setting."""
        return ReadSelection(self._bridge.catalog).callable_tools

    @cached_property
    def _route_guard(self) -> RouteGuard:
        return RouteGuard(self._api, self._executor.target, self._callable_tools)

    async def run_checks(self) -> AsyncIterator[DoctorResult]:
        """Yield the result of each check, and stop after the first failure."""
        checks: dict[str, Callable[[], Awaitable[str]]] = {
            "credentials": self._check_credentials,
            "DNS": self._check_dns,
            "TLS" if self._url.scheme == "https" else "connection": self._check_connection,
            "read": self._check_first_read,
        }
        if self._may_have_partial_spec():
            detail = (
                "It was fetched from the API's origin without a credential, and some servers then omit operations. "
                "If tools are missing, pass the credential with --spec-header or `spec_headers`."
            )
            yield DoctorResult("spec", True, detail, is_warning=True)
        for name, check in checks.items():
            try:
                yield DoctorResult(name, True, await check())
            except BridgeError as error:
                yield DoctorResult(name, False, self._bridge.redact(str(error)))
                return
        if self._has_credential and not self._is_per_caller:
            yield await self._verify_credential()

    def _may_have_partial_spec(self) -> bool:
        """Return whether the spec was fetched anonymously from an API that authenticates its callers."""
        config, origin = self._api.config, self._executor.target.origin
        if get_origin(config.spec) != origin or not (self._has_credential or self._api.spec.overview.schemes):
            return False
        fetcher = self._api.spec.document_set.create_fetcher()
        spec_url = httpx.URL(config.spec)
        has_url_secret = spec_url.userinfo or any(map(is_secret_name, spec_url.params))
        return not (config.spec_headers or has_url_secret or fetcher.sends_credential)

    async def _verify_credential(self) -> DoctorResult:
        """Look for a read that succeeds with the credential and is rejected without it."""
        reason = "no GET without arguments succeeded"
        for tool in self._find_get_tools():
            response = self._probe_responses.get(tool.name) or (await self._probe_tool(tool))[0]
            route = f"GET {tool.request_template.path}"
            if response is None or response.failed or not response.is_trusted_url:
                continue
            status = await self._fetch_anonymous_status(response.url)
            if status in _REJECTION_STATUSES or httpx.codes.is_redirect(status):
                return DoctorResult("authentication", True, f"{route} returns HTTP {status} without the credential.")
            request = self._bridge.preview(tool.name)
            if REDACTED in unquote(" ".join([request.url, *request.headers.values()])):
                reason = f"{route} is not rejected without it"
            else:
                reason = f"it was not sent with {route}, whose `security` does not ask for it"
        detail = f"The credential is not verified: {reason}. Test it with `openapi-mcp call` on a private operation."
        return DoctorResult("authentication", True, detail, is_warning=True)

    async def _fetch_anonymous_status(self, url: str) -> int:
        """Return the status of a GET of the redacted `url` with no credential, or 0 if the request fails."""
        try:
            async with (
                asyncio.timeout(_TIMEOUT_SECONDS),
                httpx.AsyncClient(transport=AiohttpTransport(self._api.config.tls), trust_env=False) as client,
                client.stream("GET", url) as response,
            ):
                return response.status_code
        except httpx.HTTPError, httpx.InvalidURL, BridgeError, TimeoutError:
            return 0

    async def _check_credentials(self) -> str:
        credentials = self._executor.credentials
        unmet_requirements = [
            security
            for security in sorted(self._api.security_requirements)
            if credentials.select_bindings(security) is None
        ]
        if unmet_requirements and not credentials.sources and not credentials.headers:
            raise CredentialError(
                f"The API needs a credential, and none is set. {credentials.format_setup_hint(unmet_requirements[0])}"
            )
        for source in credentials.sources.values():
            if not source.per_caller:
                await source.get(LOCAL_CALLER)
        if credentials.login:
            session = await credentials.login.get_session()
            session_credentials = [*session.headers, *(f"the cookie {name}" for name in session.cookies)]
            return f"Signed in. Requests include {', '.join(session_credentials)}."
        if unmet_requirements:
            return f"Set, but not for every operation. {credentials.format_setup_hint(unmet_requirements[0])}"
        return "Set." if credentials.sources or credentials.headers else "The spec requires none."

    async def _check_dns(self) -> str:
        if self._uses_proxy:
            return "Skipped: the proxy resolves the host name."
        try:
            addresses = await asyncio.wait_for(
                asyncio.get_running_loop().getaddrinfo(self._url.host, self._port), _TIMEOUT_SECONDS
            )
        except OSError:
            raise NetworkError(f"{self._url.host} does not resolve. Check --base-url, and your VPN.") from None
        return f"{self._url.host} resolves to {addresses[0][4][0]}."

    async def _check_connection(self) -> str:
        if self._uses_proxy:
            return "Skipped: requests go through the proxy."
        ssl_context = get_ssl_context(self._api.config.tls) if self._url.scheme == "https" else None
        try:
            _, writer = await asyncio.wait_for(
                asyncio.open_connection(self._url.host, self._port, ssl=ssl_context), _TIMEOUT_SECONDS
            )
        except ssl.SSLCertVerificationError as error:
            hint = "If the API has a private CA, set `tls.ca` to its PEM file."
            raise NetworkError(f"The certificate is not trusted: {error.verify_message}. {hint}") from None
        except ssl.SSLError as error:
            raise NetworkError(
                f"The TLS handshake failed: {error.reason}. "
                "Check whether the API uses plain HTTP, or requires a client certificate (`tls.cert`)."
            ) from None
        except OSError:
            hint = "Start the API, or correct --base-url."
            raise NetworkError(f"Cannot connect to {self._url.host}:{self._port}. {hint}") from None
        writer.close()
        return f"Connected to {self._executor.target.origin}."

    def _find_probe_tools(self) -> list[Tool]:
        """Return the read tools that can be called without arguments. Those that test the credential come first."""
        reads = [tool for entry in self._api.entries if (tool := self._callable_tools.get(entry.name))]
        probe_tools = [tool for tool in reads if self._can_probe(tool)]
        return sorted(probe_tools, key=lambda tool: (_is_public(tool), len(tool.request_template.path), tool.name))

    def _find_get_tools(self) -> list[Tool]:
        return [tool for tool in self._find_probe_tools() if tool.request_template.method == "GET"][:_MAX_READ_ATTEMPTS]

    def _can_probe(self, tool: Tool) -> bool:
        if tool.schema.get("required"):
            return False
        try:
            self._bridge.preview(tool.name)  # a union schema can require an argument that `required` does not list
        except CallError as error:
            return not isinstance(error, ArgumentError)  # the real call reports other errors
        return True

    async def _check_first_read(self) -> str:
        if self._is_per_caller:
            return "Skipped: each caller provides their own credential."
        failures = []
        for tool in self._find_get_tools():
            response, error_message = await self._probe_tool(tool)
            if response and not error_message:
                return f"GET {tool.request_template.path} returned HTTP {response.status}."
            failures.append(f"GET {tool.request_template.path}: {error_message}")
            if response is None or response.status == 401:
                break
        if failures:
            raise BridgeError(failures[0])
        return "Skipped: every GET needs an argument or may have a side effect. `openapi-mcp test` says which."

    async def check_all_reads(self) -> AsyncIterator[DoctorResult]:
        """Run the read cases of `openapi-mcp test`. Yield a result for each one that ran, and the number skipped."""
        if self._is_per_caller:
            yield DoctorResult("reads", True, "Skipped: each caller provides their own credential.", is_warning=True)
            return
        try:
            cases = await run_read_cases(self._bridge, lambda *_: None, [self._api.key])
        except BridgeError as error:
            yield DoctorResult("reads", False, self._bridge.redact(str(error)))
            return
        for case in cases:
            if case.skip is None:
                yield _summarize_case(case)
        if skipped_count := sum(case.skip is not None for case in cases):
            detail = f"Skipped {skipped_count:,} of {format_count(len(cases), 'read')}. `openapi-mcp test` lists them."
            yield DoctorResult("reads", True, detail, is_warning=True)

    async def _probe_tool(self, tool: Tool) -> tuple[ApiResponse | None, str]:
        """Call `tool`. Return the response, if any, and the error message that a model would get, or "" on success."""
        context = CallContext(read_only=True, is_request_allowed=self._route_guard.is_request_allowed)
        response = None
        try:
            response = self._probe_responses[tool.name] = await self._bridge.reply_in_context(tool.name, {}, context)
            result = await self._bridge.format_response(response)
        except CallError as error:
            return response, _format_excerpt(Result.from_error(error))
        if result.is_error:
            return response, _format_excerpt(result)
        if response.status == 200 and response.media_type == "text/html" and "html" not in tool.request_template.accept:
            return response, "The response is an HTML page. The base URL or the login may be wrong."
        return response, ""


def _is_public(tool: Tool) -> bool:
    return not tool.request_template.security or () in tool.request_template.security


def _summarize_case(case: CaseResult) -> DoctorResult:
    messages = [problem.message for problem in case.problems]
    if len(messages) > _MAX_LISTED_MISMATCHES:
        messages[_MAX_LISTED_MISMATCHES:] = [f"And {len(messages) - _MAX_LISTED_MISMATCHES} more."]
    passed = all(problem.severity is not Severity.ERROR for problem in case.problems)
    return DoctorResult(case.name, passed, " ".join(messages) or "Matches the spec.", is_warning=bool(messages))


def _format_excerpt(result: Result) -> str:
    return " ".join([*result.notes, truncate_text(" ".join(result.text.split()), _MAX_EXCERPT_CHARS)])
