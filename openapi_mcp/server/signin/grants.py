"""The lifecycle of a grant: token rotation, rechecks with the identity provider, maximum age and revocation."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from msgspec.structs import replace

from openapi_mcp.config.settings import ServerConfig
from openapi_mcp.executor.auth.token_cache import AsyncTtlCache
from openapi_mcp.model.errors import CredentialError
from openapi_mcp.server.logs import log
from openapi_mcp.server.signin.cipher import SignInCipher
from openapi_mcp.server.signin.grant_records import Grant, GrantRecords, build_grant_key
from openapi_mcp.server.signin.identity_provider import (
    IdentityProviderClient,
    ProviderTokens,
    SignedInUser,
    SignedOutError,
)
from openapi_mcp.server.signin.rotation import consume_token, migrate_grant
from openapi_mcp.store.base import Store, StoreError
from openapi_mcp.store.locks import hold_lock

_MIN_PROVIDER_INTERVAL_SECONDS = 60  # between optional provider requests of one kind, unless `recheck_seconds` is lower
_RECHECK_WAIT_SECONDS = 5  # after this, a call proceeds as in an outage, and the recheck continues in the background
_INTERRUPTED_RENEWAL_SECONDS = 30  # how long another process may still be saving the result of its refresh request
_SAVE_TIMEOUT_SECONDS = 20
_LOCK_TTL_SECONDS = 5.0
_SAVE_RETRY_SECONDS = 0.2
_MAX_CACHED_TOKENS = 1000


class GrantStore:
    """Updates each grant only under its lock, so that no process restores a used token.

    `apis_use_tokens` is whether any API receives the provider's access tokens. If none does, an expired one does not
    fail calls during a provider outage.
    """

    def __init__(
        self,
        store: Store,
        cipher: SignInCipher,
        identity_provider: IdentityProviderClient,
        server: ServerConfig,
        *,
        apis_use_tokens: bool,
    ) -> None:
        assert server.sign_in is not None
        self.records = GrantRecords(store, cipher, server)
        self._store = store
        self._identity_provider = identity_provider
        self._settings = server.sign_in
        self._apis_use_tokens = apis_use_tokens
        self._audit_claim = server.audit_claim
        self._provider_interval_seconds = min(_MIN_PROVIDER_INTERVAL_SECONDS, server.sign_in.recheck_seconds)
        self._renewals = AsyncTtlCache[Grant]()
        # By grant ID. A provider's refresh token may be single-use, so its successor must survive a lost store write.
        self._refreshed_tokens: dict[str, ProviderTokens] = {}

    async def create_grant(self, client_digest: str, scopes: list[str], user: SignedInUser) -> Grant:
        grant = Grant(
            id=secrets.token_urlsafe(16),
            client_digest=client_digest,
            scopes=scopes,
            user=user,
            signed_in_at=time.time(),
        )
        await self.records.save_grant(grant)
        return grant

    async def revoke_grant(self, grant: Grant, reason: str) -> None:
        await self.records.revoke_grant(grant)
        self._refreshed_tokens.pop(grant.id, None)
        log.info("Revoked a sign-in of %s. %s", grant.format_user(self._audit_claim), reason)

    async def rotate_grant(self, grant_id: str, token_id: int, client_name: str = "") -> Grant:
        """Consume the authorization code or refresh token `token_id`, and return the updated grant.

        Reuse outside the grace period suggests theft, so it revokes the grant and raises SignedOutError.
        """
        async with self._lock_grant(grant_id) as grant:
            now = time.time()

            def rotate(current: Grant) -> Grant:
                rotated = consume_token(
                    migrate_grant(current, now), token_id, now, self._settings.refresh_grace_seconds
                )
                return replace(rotated, client_name=client_name)

            # A retry may find its own write applied, or the write of a process that took over an expired lock.
            successor_id = rotate(grant).last_token_id
            return await self._update_grant(
                grant_id, lambda current: current if current.last_token_id == successor_id else rotate(current)
            )

    async def merge_provider_tokens(self, grant_id: str, user: SignedInUser) -> None:
        """Keep the grant working after its user signed in again for a page. Another `user` changes nothing."""
        with suppress(SignedOutError):
            async with self._lock_grant(grant_id) as grant:
                if grant.user.subject == user.subject:
                    tokens = grant.user.tokens.merge_later_tokens(user.tokens)
                    await self._save_user(grant_id, replace(grant.user, tokens=tokens))

    async def get_fresh_grant(self, grant_id: str, rejected_token: str = "") -> Grant:
        """Return the grant, renewed if its provider token is expired or `rejected_token`, or a recheck is due.

        Raises SignedOutError, CredentialError or StoreError.
        """
        grant = await self.records.require_grant(grant_id)
        if grant.signed_in_at and not self._needs_renewal(grant, rejected_token):
            return grant
        renew = partial(self._renew_under_lock, grant_id, rejected_token)
        with suppress(TimeoutError):
            async with asyncio.timeout(_RECHECK_WAIT_SECONDS if self._can_defer(grant, rejected_token) else None):
                return await self._renewals.get_or_fetch(renew, f"{grant_id} {rejected_token}".encode())
        return await self.records.require_grant(grant_id)

    def _can_defer(self, grant: Grant, rejected_token: str) -> bool:
        """Return whether `grant` may be used while the provider is unavailable."""
        deadline = grant.user.checked_at + self._settings.recheck_seconds + self._settings.outage_seconds
        return (
            time.time() < deadline
            and self.records.get_remaining_seconds(grant) > 0
            and (not self._apis_use_tokens or _has_usable_token(grant.user.tokens, rejected_token))
        )

    def _needs_renewal(self, grant: Grant, rejected_token: str) -> bool:
        if not self._can_defer(grant, rejected_token):
            return True
        now = time.time()
        is_due = now >= min(grant.user.checked_at + self._settings.recheck_seconds, grant.user.tokens.expires_at)
        is_rejected = grant.user.tokens.access_token == rejected_token
        return (is_due or is_rejected) and now >= grant.recheck_failed_at + self._provider_interval_seconds

    async def _renew_under_lock(self, grant_id: str, rejected_token: str) -> tuple[Grant, float]:
        """Return the renewed grant with expiry time 0, so that `_renewals` shares it only among concurrent calls."""
        async with self._lock_grant(grant_id) as grant:
            if not self._needs_renewal(grant, rejected_token):
                return grant, 0
            try:
                return await self._renew_grant(grant, rejected_token), 0
            except SignedOutError:
                raise
            except CredentialError as error:
                user_label = grant.format_user(self._audit_claim)
                log.warning("Cannot recheck %s with the identity provider: %s", user_label, error)
                grant = await self._update_grant(grant_id, partial(replace, recheck_failed_at=time.time()))
                if not self._can_defer(grant, rejected_token):
                    raise
                return grant, 0

    async def _renew_grant(self, grant: Grant, rejected_token: str) -> Grant:
        tokens = grant.user.tokens
        can_refresh_claims = tokens.refresh_token and time.time() > tokens.obtained_at + self._provider_interval_seconds
        if can_refresh_claims or not _has_usable_token(tokens, rejected_token):
            grant = await self._refresh_provider_tokens(grant)
        # If a rejected token cannot be replaced, only the provider can tell whether it caused the API's 401.
        is_rejected = grant.user.tokens.access_token == rejected_token
        if is_rejected or time.time() >= grant.user.checked_at + self._provider_interval_seconds:
            user = await self._identity_provider.fetch_user(grant.user.tokens)
            if user.subject != grant.user.subject:
                raise SignedOutError("the identity provider returned a different subject")
            grant = await self._save_user(grant.id, user)
        return grant

    async def _refresh_provider_tokens(self, grant: Grant) -> Grant:
        """Refresh and save the provider's tokens.

        A process that lost the lock in a store outage may have consumed the refresh token and not yet saved its
        successor. `renewal_started_at` shows this, and the provider's refusal is then not final.
        """
        is_interrupted = time.time() < grant.renewal_started_at + _INTERRUPTED_RENEWAL_SECONDS
        if not is_interrupted:
            await self._update_grant(grant.id, partial(replace, renewal_started_at=time.time()))
        try:
            tokens = await self._identity_provider.refresh_tokens(grant.user.tokens)
        except SignedOutError:
            if is_interrupted:
                raise CredentialError("Another process is renewing this sign-in. Try again shortly.") from None
            raise
        except CredentialError:
            if not is_interrupted:
                await self._update_grant(grant.id, partial(replace, renewal_started_at=0))
            raise
        self._refreshed_tokens.pop(grant.id, None)
        self._refreshed_tokens[grant.id] = tokens
        if len(self._refreshed_tokens) > _MAX_CACHED_TOKENS:
            del self._refreshed_tokens[next(iter(self._refreshed_tokens))]
        return await self._save_user(grant.id, replace(grant.user, tokens=tokens))

    async def _save_user(self, grant_id: str, user: SignedInUser) -> Grant:
        return await self._update_grant(grant_id, partial(replace, user=user, renewal_started_at=0))

    async def _update_grant(self, grant_id: str, update: Callable[[Grant], Grant]) -> Grant:
        """Apply the idempotent `update` to the stored grant, retrying on StoreError to outlast a failover."""
        deadline = time.monotonic() + _SAVE_TIMEOUT_SECONDS
        while True:
            try:
                grant = update(await self.records.require_grant(grant_id))
                await self.records.save_grant(grant)
                return grant
            except StoreError:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(_SAVE_RETRY_SECONDS)

    @asynccontextmanager
    async def _lock_grant(self, grant_id: str) -> AsyncIterator[Grant]:
        """Yield the current grant under its lock. A SignedOutError in the block revokes the grant."""
        async with hold_lock(self._store, build_grant_key(grant_id), _LOCK_TTL_SECONDS, auto_renew=True):
            grant = await self.records.require_grant(grant_id)
            try:
                if self.records.get_remaining_seconds(grant) <= 0:
                    raise SignedOutError("it is older than `sign_in.max_age_seconds`")
                if not grant.signed_in_at:
                    grant = await self._update_grant(grant_id, partial(migrate_grant, now=time.time()))
                tokens = self._refreshed_tokens.get(grant_id)
                if tokens and tokens.obtained_at > grant.user.tokens.obtained_at:
                    grant = await self._save_user(grant_id, replace(grant.user, tokens=tokens))
                yield grant
            except SignedOutError as error:
                await self.revoke_grant(grant, str(error))
                raise


class ProviderTokenSource:
    """Connects one MCP request to its grant, which can be renewed or revoked while a long script runs."""

    def __init__(self, grants: GrantStore, grant: Grant) -> None:
        self.sign_in_id = grant.id
        self._grants = grants
        self._tokens = grant.user.tokens
        self._rejected_token = ""

    async def verify_sign_in(self) -> None:
        rejected_token = self._rejected_token
        self._tokens = (await self._grants.get_fresh_grant(self.sign_in_id, rejected_token)).user.tokens
        if self._rejected_token == rejected_token:
            self._rejected_token = ""

    async def get_token(self) -> str:
        if self._tokens.access_token == self._rejected_token or time.time() >= self._tokens.expires_at:
            await self.verify_sign_in()
        return self._tokens.access_token

    def invalidate_token(self, value: str) -> None:
        self._rejected_token = value


def _has_usable_token(tokens: ProviderTokens, rejected_token: str) -> bool:
    """Return whether the provider token is unexpired and is not `rejected_token`.

    A rejected token still counts if it cannot be refreshed, because a 401 may have another cause.
    """
    return time.time() < tokens.expires_at and (tokens.access_token != rejected_token or not tokens.refresh_token)
