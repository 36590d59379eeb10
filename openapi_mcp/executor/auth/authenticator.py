"""Adds credentials to requests, and registers each one with a Redactor. No other module adds credentials."""

from contextlib import aclosing
from functools import lru_cache
from typing import NamedTuple, Protocol

import httpx
from msgspec.structs import replace

from openapi_mcp.config.variables import is_secret_header
from openapi_mcp.executor.auth.credentials import CredentialBinding, Credentials
from openapi_mcp.executor.auth.csrf import is_csrf_failure
from openapi_mcp.executor.auth.digest import DigestFlow
from openapi_mcp.executor.auth.session import LoginSession
from openapi_mcp.executor.auth.sigv4 import SigV4Source
from openapi_mcp.executor.http.messages import OutgoingRequest, PreparedRequest, Request, Response, set_query_parameter
from openapi_mcp.executor.http.options import HttpOptions
from openapi_mcp.executor.redaction.redactor import REDACTED, Redactor
from openapi_mcp.executor.request.styles import percent_encode
from openapi_mcp.model.call import Caller
from openapi_mcp.model.errors import CredentialError
from openapi_mcp.model.operation import (
    BASIC_SCHEME,
    READ_METHODS,
    ParameterLocation,
    SecurityRequirements,
    SecurityScheme,
    build_basic_auth_header,
)
from openapi_mcp.model.urls import get_origin

# httpx adds these headers to a token request that an auth flow builds.
_NON_SECRET_HEADERS = frozenset({"host", "content-type", "content-length", "accept"})
_MAX_DIGEST_FLOWS = 16


class TransmitFunction(Protocol):
    async def __call__(self, request: OutgoingRequest, *, is_token_request: bool = False) -> Response: ...


class _ResolvedCredential(NamedTuple):
    binding: CredentialBinding
    value: str


class _RequestCredentials(NamedTuple):
    """The credentials for one attempt to send a request."""

    resolved: list[_ResolvedCredential]
    session: LoginSession | None


class Authenticator:
    """Authenticates the requests to one API.

    In increasing precedence: security scheme credentials, `headers`, `auth.login`, forwarded headers and `http_auth`.
    """

    def __init__(self, credentials: Credentials, options: HttpOptions, http_auth: httpx.Auth | None) -> None:
        self.http_auth = http_auth
        self._credentials = credentials
        self._options = options
        self._get_shared_digest_flow = lru_cache(_MAX_DIGEST_FLOWS)(lambda _origin, value: DigestFlow(value))

    async def send(
        self,
        request: Request,
        security: SecurityRequirements,
        caller: Caller,
        redactor: Redactor,
        transmit: TransmitFunction,
    ) -> Response:
        """Send `request` with credentials. If the API rejects them and they can be renewed, send it once more.

        A 401 or a CSRF failure means that the request was not applied, so even a write is resent.
        """
        if caller.user_token_source:  # a script or a confirmation can outlast the sign-in
            await caller.user_token_source.verify_sign_in()
        bindings = self._credentials.select_bindings(security) or ()
        login = self._credentials.login
        credentials = await self._resolve_credentials(bindings, caller, redactor)
        response = await self._send_with_credentials(credentials, request, caller, redactor, transmit)
        is_resendable = response.status == 401 or (login is not None and is_csrf_failure(response))
        was_rejected = is_resendable or (login is not None and login.is_auth_failure(response))
        if was_rejected:
            for binding, value in credentials.resolved:
                binding.source.reject(caller, value)
            if login and credentials.session:
                login.reject(credentials.session)
            if not is_resendable and request.method not in READ_METHODS:
                return response  # a redirect does not prove that the write was not applied
            renewed = await self._resolve_credentials(bindings, caller, redactor)
            if renewed != credentials:
                response = await self._send_with_credentials(renewed, request, caller, redactor, transmit)
        if login and response.status != 401 and login.is_auth_failure(response) and request.method in READ_METHODS:
            raise CredentialError("The API redirects to its sign-in page. The operator must correct `auth.login`.")
        if login and response.status < 300 and (was_rejected or any(security)):
            login.mark_accepted()
        return response

    def preview(self, request: Request, security: SecurityRequirements, *, trusted: bool) -> Request:
        """Return `request` with a redaction marker in place of each credential. No token is fetched."""
        bindings = self._credentials.select_bindings(security) or ()
        if trusted:
            request = self._apply_credentials(
                request, [_ResolvedCredential(binding, binding.scheme.prefix + REDACTED) for binding in bindings]
            )
        headers = {}
        for name, value in request.headers.items():
            headers[name] = self._credentials.redactor.redact_text(value, is_error=True)
            if name in self._credentials.secret_headers and REDACTED not in headers[name]:
                headers[name] = REDACTED
        if trusted and self._credentials.login:
            headers |= dict.fromkeys(self._credentials.login.get_header_names(), REDACTED)
        return replace(request, url=self._credentials.redactor.redact_text(request.url), headers=headers)

    async def _resolve_credentials(
        self, bindings: tuple[CredentialBinding, ...], caller: Caller, redactor: Redactor
    ) -> _RequestCredentials:
        resolved = []
        for binding in bindings:
            value = await binding.source.get(caller)
            owning_redactor = redactor if binding.source.per_caller else self._credentials.redactor
            owning_redactor.register_secrets(value, format_credential(binding.scheme, value))
            resolved.append(_ResolvedCredential(binding, value))
        login = self._credentials.login
        return _RequestCredentials(resolved, await login.get_session() if login else None)

    async def _send_with_credentials(
        self,
        credentials: _RequestCredentials,
        request: Request,
        caller: Caller,
        redactor: Redactor,
        transmit: TransmitFunction,
    ) -> Response:
        # A Digest response and a signature depend on the final request, so they are added last.
        static_credentials = [
            credential
            for credential in credentials.resolved
            if not credential.binding.scheme.is_digest and not isinstance(credential.binding.source, SigV4Source)
        ]
        request = self._apply_credentials(request, static_credentials)
        if credentials.session:
            request = replace(request, headers=credentials.session.merge_headers(request.headers))
        if self._options.forward:
            request = replace(request, headers=request.headers | self._get_forwarded_headers(caller, redactor))
        prepared = request.prepare()
        hooked = None  # the httpx request is sent itself, because a hook can set its `extensions`
        if hooks := self._options.hooks:
            hooked = prepared.to_httpx()
            for hook in hooks:
                hook(hooked, caller)
            prepared = PreparedRequest(hooked.method, str(hooked.url), dict(hooked.headers), hooked.content)
        if auth := self.http_auth or self._select_digest_flow(prepared, credentials.resolved):
            return await _run_auth_flow(auth, hooked or prepared.to_httpx(), redactor, transmit)
        for (_, source), _ in credentials.resolved:
            if isinstance(source, SigV4Source) and "authorization" not in prepared.headers:
                return await transmit(await source.sign_request(prepared, redactor))
        return await transmit(hooked or prepared)

    def _select_digest_flow(self, request: PreparedRequest, resolved: list[_ResolvedCredential]) -> DigestFlow | None:
        """Return the flow that answers a Digest challenge, if `request` is authenticated with a `user:password`.

        A basic auth request gets one too, unless a credential of higher precedence has replaced its header.
        """
        for (scheme, source), value in resolved:
            if not scheme.takes_password or value.startswith(BASIC_SCHEME.prefix):
                continue
            if request.headers.get("authorization") in (None, format_credential(scheme, value)):
                if source.per_caller:
                    return DigestFlow(value)
                return self._get_shared_digest_flow(get_origin(request.url), value)
        return None

    def _apply_credentials(self, request: Request, resolved: list[_ResolvedCredential]) -> Request:
        """Return `request` with the configured headers, and each credential in its scheme's location."""
        configured_headers = self._credentials.headers
        if not resolved and not configured_headers:
            return request
        url = request.url
        headers = request.headers | configured_headers
        cookies = [source["cookie"] for source in (request.headers, configured_headers) if source.get("cookie")]
        for (scheme, _), value in resolved:
            text = format_credential(scheme, value)
            if not text.isprintable():
                raise CredentialError("The credential contains a line break or a control character.")
            if scheme.location is ParameterLocation.QUERY:
                url = set_query_parameter(url, percent_encode(scheme.name), percent_encode(text))
            elif scheme.location is ParameterLocation.COOKIE:
                cookies.append(f"{scheme.name}={text}")
            elif scheme.name.lower() not in configured_headers:
                headers[scheme.name.lower()] = text
        if cookies:
            headers["cookie"] = "; ".join(cookies)
        return Request(request.method, url, headers, request.content)

    def _get_forwarded_headers(self, caller: Caller, redactor: Redactor) -> dict[str, str]:
        headers = {name: caller.headers[name] for name in self._options.forward if name in caller.headers}
        if caller.token:  # that header authenticates the caller to the bridge, and must not reach the API
            headers.pop("authorization", None)
        redactor.register_secrets(*(value for name, value in headers.items() if is_secret_header(name, value)))
        return headers


def format_credential(scheme: SecurityScheme, value: str) -> str:
    """Return `value` as `scheme` sends it. For Digest, the result is basic auth, which must not be sent."""
    if value.lower().startswith(scheme.prefix.lower()) or value.startswith(BASIC_SCHEME.prefix):
        return value
    if scheme.takes_password:
        return build_basic_auth_header(value if ":" in value else f"{value}:")  # a key with no ":" is the user name
    return scheme.prefix + value


async def _run_auth_flow(
    auth: httpx.Auth, request: httpx.Request, redactor: Redactor, transmit: TransmitFunction
) -> Response:
    """Send each request that the `auth` flow yields, and return the last response.

    Every header and query value that the flow adds is registered as a secret.
    """
    original_fields = {*request.headers.items(), *request.url.params.multi_items()}
    route = (request.method, request.url.netloc, request.url.path)
    async with aclosing(auth.async_auth_flow(request)) as flow:
        request = await anext(flow)
        while True:
            for name, value in (*request.headers.items(), *request.url.params.multi_items()):
                if (name, value) not in original_fields and name not in _NON_SECRET_HEADERS:
                    redactor.register_secrets(value)
            await request.aread()
            is_token_request = (request.method, request.url.netloc, request.url.path) != route
            response = await transmit(request, is_token_request=is_token_request)
            try:
                request = await flow.asend(response.to_httpx(request))
            except StopAsyncIteration:
                return response
