"""The identity of a caller, and the tool call that they request."""

from collections.abc import Mapping
from typing import Any, Protocol

from msgspec import Struct

from openapi_mcp.model.json_values import Json, as_text
from openapi_mcp.model.tool import Tool


class UserTokenSource(Protocol):
    """Supplies a user's access token from the identity provider at which they signed in."""

    sign_in_id: str

    async def verify_sign_in(self) -> None:
        """Raise CredentialError if the sign-in has ended since the caller was authenticated."""

    async def get_token(self) -> str: ...

    def invalidate_token(self, value: str) -> None: ...


class Caller(Struct, frozen=True):
    """The user or program that makes a call."""

    name: str = "local"
    token: str = ""
    headers: Mapping[str, str] = {}
    scopes: frozenset[str] = frozenset()
    # The ASGI scope of the caller's HTTP request. Access rules apply only to callers that have one.
    asgi_scope: Mapping[str, Any] | None = None
    is_provider_verified: bool = False  # authenticated by an identity provider, not by `server.tokens`
    claims: Mapping[str, Any] = {}
    user_token_source: UserTokenSource | None = None

    @property
    def sign_in_id(self) -> str:
        """The ID of the caller's browser sign-in, if any. Approvals and paused scripts end with it."""
        return self.user_token_source.sign_in_id if self.user_token_source else ""

    def get_claim_values(self, name: str) -> list[str]:
        """Return the values of the claim `name` as strings. An unverified `email` has none.

        A dotted `name` is a path into nested objects, unless a claim has exactly that name.
        """
        if name == "email" and self.claims.get("email_verified") in (False, "false"):
            return []
        value: Any = self.claims
        for key in [name] if name in self.claims else name.split("."):
            value = value.get(key) if isinstance(value, Mapping) else None
        members = value if isinstance(value, list) else [value]
        return [as_text(member) for member in members if isinstance(member, (str, int))]

    def __repr__(self) -> str:
        return f"Caller({self.name!r})"


LOCAL_CALLER = Caller()


class ToolCall(Struct, frozen=True):
    """A tool and its arguments, including reserved arguments such as `_select`."""

    tool: Tool
    arguments: Json
    via_search: bool = False  # whether the call was made through `call_read` or `call_write`
    may_be_rounded: bool = False  # whether `arguments` come from a host that may parse numbers as doubles
    dropped_nulls: tuple[str, ...] = ()  # the null fields of an update, which were not sent
    cleared_paths: tuple[tuple[str | int, ...], ...] = ()  # the null arguments that a replacing PUT clears by omission
    dropped_lists: tuple[str, ...] = ()  # the empty list fields of a form, which were not sent
    notes: tuple[str, ...] = ()  # other differences between the arguments and the request, and checks that were skipped
