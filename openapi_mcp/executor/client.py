"""The state that all calls to one API share: the connection pool, credentials and limits."""

from collections.abc import Hashable, Mapping
from hashlib import sha256

import httpx

from openapi_mcp.config.settings import ApiConfig, Credential
from openapi_mcp.config.tls import get_ssl_context
from openapi_mcp.executor.auth.authenticator import Authenticator
from openapi_mcp.executor.auth.credentials import Credentials
from openapi_mcp.executor.base_url import ApiTarget
from openapi_mcp.executor.http.limits import ConcurrencyLimiter, LimiterRegistry
from openapi_mcp.executor.http.options import HttpOptions
from openapi_mcp.model.call import Caller
from openapi_mcp.model.urls import get_origin
from openapi_mcp.store.loop_resources import LoopResources


class ApiClient:
    def __init__(
        self,
        config: ApiConfig,
        target: ApiTarget,
        environ: Mapping[str, str],
        options: HttpOptions,
        http_auth: httpx.Auth | None,
        limiters: LimiterRegistry,
        loop_resources: LoopResources,
    ) -> None:
        if config.tls.ca or config.tls.cert:
            get_ssl_context(config.tls)  # so that an invalid file fails at startup, and not on the first call
        self.config = config
        self.target = target
        self.options = options
        self.credentials = Credentials(config, target, environ, self._get_default_transport, lambda: self.transport)
        self.authenticator = Authenticator(self.credentials, options, http_auth)
        self.redirect_origins = frozenset(map(get_origin, config.redirect_origins))
        self.cooldowns = limiters.cooldowns
        self._trusted_origins = frozenset({target.origin, *map(get_origin, config.credential_origins)})
        self._limiters = limiters
        self._loop_resources = loop_resources

    def is_trusted_url(self, url: str) -> bool:
        """Return whether credentials may be sent to `url`."""
        return get_origin(url) in self._trusted_origins

    async def reserve_token(self, max_wait_seconds: float) -> float:
        """Return the seconds until `rate_limit` has a token, which is reserved only if within `max_wait_seconds`."""
        owner = f"api {self.target.name} {self.target.base_url}"
        return await self._limiters.reserve_token(owner, self.config.rate_limit, max_wait_seconds)

    def build_cooldown_key(self, url: str, caller: Caller) -> Hashable:
        """Return the key that the requests to the origin of `url` share, if their credentials have the same owner."""
        owner = [caller.headers.get(name, "") for name in sorted(self.options.forward)]
        for credential in (self.config.auth, *self.config.schemes.values()):
            if isinstance(credential, Credential) and credential.per_caller:
                header = credential.caller_header
                owner.append(caller.headers.get(header.lower(), "") if header else caller.name)
        return self.target.name, get_origin(url), sha256(ascii(owner).encode()).digest()

    @property
    def concurrency_limiter(self) -> ConcurrencyLimiter:
        return self._limiters.get_concurrency_limiter(
            self.target.name, self.config.max_concurrent, self.config.max_queued
        )

    @property
    def transport(self) -> httpx.AsyncBaseTransport:
        return self.options.transport or self._get_default_transport()

    def _get_default_transport(self) -> httpx.AsyncBaseTransport:
        """Return the built-in transport. OAuth always uses it, because a custom transport may reach only the API."""
        return self._loop_resources.get_or_create(self, self._create_transport, _close_transport)

    def _create_transport(self) -> httpx.AsyncBaseTransport:
        # aiohttp is slow to import, and listing tools needs none of it.
        from openapi_mcp.executor.http.transport import AiohttpTransport

        return AiohttpTransport(self.config.tls)

    async def aclose(self) -> None:
        await self._loop_resources.release(self)


async def _close_transport(transport: httpx.AsyncBaseTransport) -> None:
    await transport.aclose()
