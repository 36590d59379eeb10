"""HTTP options that a Python program can set: a transport, authentication, forwarded headers and request hooks."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import httpx

from openapi_mcp.model.call import Caller
from openapi_mcp.model.errors import ConfigError, format_suggestion

type HttpAuth = httpx.Auth | Mapping[str, httpx.Auth] | None
# Adds non-credential data, such as the trace context, to an outgoing request.
type RequestHook = Callable[[httpx.Request, Caller], None]

_scoped_hooks: ContextVar[tuple[RequestHook, ...]] = ContextVar("scoped_hooks", default=())


@contextmanager
def use_request_hook(hook: RequestHook) -> Iterator[None]:
    """Apply `hook` to the API requests of the current context, and of tasks started from it."""
    token = _scoped_hooks.set((*_scoped_hooks.get(), hook))
    try:
        yield
    finally:
        _scoped_hooks.reset(token)


@dataclass(frozen=True)
class HttpOptions:
    """Options for API requests. All except `transport` apply only to origins that may receive credentials."""

    transport: httpx.AsyncBaseTransport | None = None
    auth: HttpAuth = None  # one httpx.Auth if there is one API, or a mapping by API name
    # Lowercase names of the headers to forward from the caller's request, as their credential for the API.
    forward: frozenset[str] = frozenset()
    bridge_hooks: tuple[RequestHook, ...] = ()  # applied in every call, unlike those of `use_request_hook`

    @property
    def hooks(self) -> tuple[RequestHook, ...]:
        """The hooks of the current call. Read this for each request, since `use_request_hook` changes it."""
        return self.bridge_hooks + _scoped_hooks.get()

    def resolve_auth_by_api(self, api_names: Collection[str]) -> Mapping[str, httpx.Auth]:
        """Return `auth` as a mapping by API name. Raises ConfigError if it is ambiguous or invalid."""
        if self.auth is None:
            return {}
        if isinstance(self.auth, Mapping):
            auth_by_api = self.auth
        elif len(api_names) == 1:
            auth_by_api = dict.fromkeys(api_names, self.auth)
        else:
            raise ConfigError(
                f"http_auth: the config has several APIs ({', '.join(api_names)}), so specify one, as in "
                f"http_auth={{{next(iter(api_names))!r}: auth}}."
            )
        for api_name, auth in auth_by_api.items():
            if api_name not in api_names:
                hint = format_suggestion(str(api_name), api_names) or f" Its APIs are: {', '.join(api_names)}."
                raise ConfigError(f"http_auth: the config has no API {api_name!r}.{hint}")
            if not isinstance(auth, httpx.Auth):
                raise ConfigError(f"http_auth: must be an httpx.Auth; got {type(auth).__name__}.")
        return auth_by_api
