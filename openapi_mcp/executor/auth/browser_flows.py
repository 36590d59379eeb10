"""The interactive OAuth flows: authorization code with PKCE, and device authorization."""

import asyncio
import secrets
from collections.abc import Callable
from urllib.parse import urlencode

from aiohttp import web

from openapi_mcp.executor.auth.oauth import GrantError, ProviderClient, build_pkce_params
from openapi_mcp.executor.auth.sources import save_login
from openapi_mcp.model.errors import CredentialError
from openapi_mcp.model.json_values import Json
from openapi_mcp.model.urls import is_url

# Shows the user a URL to open, and the user code to enter there, which may be empty.
type LoginPromptCallback = Callable[[str, str], None]
_LOGIN_TIMEOUT_SECONDS = 600
_VERIFICATION_URL_FIELDS = ("verification_uri_complete", "verification_uri", "verification_url")
_POLL_INTERVAL_SECONDS = 5  # RFC 8628's default interval, and its increment after `slow_down`


async def log_in(provider: ProviderClient, show_prompt: LoginPromptCallback, *, use_device_flow: bool) -> str:
    """Run an interactive flow, save the login, and return a description of where it was saved."""
    try:
        async with asyncio.timeout(_LOGIN_TIMEOUT_SECONDS):
            grant = (
                await _run_device_flow(provider, show_prompt)
                if use_device_flow
                else await _run_authorization_code_flow(provider, show_prompt)
            )
    except TimeoutError:
        raise CredentialError(f"The sign-in was not completed within {_LOGIN_TIMEOUT_SECONDS // 60} minutes.") from None
    return save_login(provider, grant)


async def _run_authorization_code_flow(provider: ProviderClient, show_prompt: LoginPromptCallback) -> Json:
    state = secrets.token_urlsafe(24)
    verifier = secrets.token_urlsafe(48)
    redirect_received: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()

    async def handle_redirect(request: web.BaseRequest) -> web.Response:
        if redirect_received.done() or not secrets.compare_digest(
            request.query.get("state", "").encode(), state.encode()
        ):
            return web.Response(status=400, text="This redirect does not match a pending openapi-mcp sign-in.")
        redirect_received.set_result(dict(request.query))
        return web.Response(text="You can close this page and go back to the terminal.")

    runner = web.ServerRunner(web.Server(handle_redirect, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", provider.config.redirect_port).start()
        except OSError as error:
            raise CredentialError(f"Cannot listen for the redirect: {error.strerror}.") from None
        redirect_params = {"redirect_uri": f"http://127.0.0.1:{runner.addresses[0][1]}/callback"}
        query = (
            provider.get_scope_params()
            | redirect_params
            | {"response_type": "code", "client_id": provider.config.client_id}
        )
        query |= {"state": state} | build_pkce_params(verifier)
        url = await provider.resolve_endpoint("authorization_endpoint")
        separator = "&" if "?" in url else "?"
        show_prompt(f"{url}{separator}{urlencode(query)}", "")
        redirect_query = await redirect_received
    finally:
        await runner.cleanup()
    await provider.check_response_issuer(redirect_query)
    if "code" not in redirect_query:
        raise GrantError(redirect_query.get("error", "no code"), redirect_query.get("error_description", ""))
    form = {"grant_type": "authorization_code", "code": redirect_query["code"], "code_verifier": verifier}
    return await provider.request_grant(form | redirect_params | provider.get_audience_params())


async def _run_device_flow(provider: ProviderClient, show_prompt: LoginPromptCallback) -> Json:
    authorization = await provider.request_grant(provider.get_scope_params(), "device_authorization_endpoint")
    url = next((str(authorization[key]) for key in _VERIFICATION_URL_FIELDS if authorization.get(key)), "")
    if not is_url(url):
        raise CredentialError("The provider's response has no valid `verification_uri`.")
    show_prompt(url, str(authorization.get("user_code", "")))
    interval = authorization.get("interval")
    if not isinstance(interval, (int, float)):
        interval = _POLL_INTERVAL_SECONDS
    form = {"grant_type": "urn:ietf:params:oauth:grant-type:device_code", "device_code": authorization["device_code"]}
    while True:
        await asyncio.sleep(interval)
        try:
            return await provider.request_grant(form | provider.get_audience_params())
        except GrantError as error:
            if error.code == "slow_down":
                interval += _POLL_INTERVAL_SECONDS
            elif error.code != "authorization_pending":
                raise
