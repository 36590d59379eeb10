"""Runtime options, which the command or server that hosts a bridge sets. They are not part of the user's config."""

from collections.abc import Callable
from typing import TypedDict

from msgspec import Struct

from openapi_mcp.bridge.audit import AuditLine
from openapi_mcp.executor.http.options import HttpOptions
from openapi_mcp.store.base import Store

type AuditObserver = Callable[[AuditLine], None]


class RuntimeOptions(Struct, frozen=True, kw_only=True):
    http: HttpOptions = HttpOptions()
    # Adds the headers of the spec's security schemes to `http.forward`.
    forwards_scheme_headers: bool = False
    # If false, `max_result_chars` is ignored and a response body is returned as an attachment.
    truncates_results: bool = True
    # False in a command that exits before a stored result could be read or a paused script resumed.
    stores_results: bool = True
    # Callers arrive over HTTP, so a call with no known caller must not run as the local user.
    is_shared: bool = False
    # Only this machine can reach the HTTP server, so a confirmation page may open in its browser.
    is_loopback_only: bool = False
    # Used instead of the store that `server.store` configures.
    store: Store | None = None
    # Each observer receives every audit line, after it is logged.
    audit_observers: tuple[AuditObserver, ...] = ()


class ServerOverrides(TypedDict, total=False):
    """The fields of `RuntimeOptions` that a server can override on a bridge that a program has already built."""

    is_shared: bool
    is_loopback_only: bool
    store: Store | None
    audit_observers: tuple[AuditObserver, ...]
