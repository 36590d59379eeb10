"""Runs `auth.login` to fetch a spec that requires authentication. Spec loading is synchronous, so it starts a loop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx

from openapi_mcp.config.settings import ApiConfig, Credential
from openapi_mcp.config.variables import VARIABLE_PATTERN
from openapi_mcp.executor.auth.session import LoginFlow, LoginSession
from openapi_mcp.executor.redaction.redactor import Redactor
from openapi_mcp.model.errors import CredentialError
from openapi_mcp.model.json_values import dumps
from openapi_mcp.model.urls import get_origin


class SpecLogin:
    def __init__(self, api: ApiConfig, credential: Credential, *, offline: bool) -> None:
        self.headers: dict[str, str] = {}
        self._api = api
        self._session: LoginSession | None = None
        self._unset_variable = VARIABLE_PATTERN.search(dumps(credential.login)) if offline else None
        self._transport: httpx.AsyncBaseTransport
        self._configured_headers = {name.lower(): value.strip() for name, value in api.headers.items()}
        self._login = LoginFlow(
            credential, get_origin(api.base_url), self._configured_headers, Redactor(), lambda: self._transport
        )

    def renew(self) -> None:
        if self._unset_variable:  # the literal `${NAME}` would be sent as the password
            raise CredentialError(f"`auth.login` needs the variable {self._unset_variable['name']}, which is not set.")
        with ThreadPoolExecutor(1) as thread_pool:  # the caller may be inside a running loop
            thread_pool.submit(asyncio.run, self._sign_in()).result()

    def mark_accepted(self) -> None:
        self._login.mark_accepted()

    async def _sign_in(self) -> None:
        from openapi_mcp.executor.http.transport import AiohttpTransport

        if self._session:
            self._login.reject(self._session)
        async with AiohttpTransport(self._api.tls) as self._transport:
            self._session = await self._login.get_session()
        self.headers = self._session.merge_headers(self._configured_headers)


def create_spec_login(api: ApiConfig, *, offline: bool) -> SpecLogin | None:
    """Return a login for the spec's URL, or None unless `auth.login` is set and the URL has `base_url`'s origin.

    Before the spec is loaded, only `base_url` can show that the spec's origin is also the API's.
    """
    if isinstance(api.auth, Credential) and api.auth.login and get_origin(api.base_url) == get_origin(api.spec) != "":
        return SpecLogin(api, api.auth, offline=offline)
    return None
