"""Stores grants, encrypted. A grant is one user's authorization of one host, with the identity provider's tokens."""

import time
from typing import NamedTuple

from msgspec import Struct, field

from openapi_mcp.config.settings import ServerConfig
from openapi_mcp.model.call import Caller
from openapi_mcp.server.signin.cipher import SignInCipher
from openapi_mcp.server.signin.identity_provider import SignedInUser, SignedOutError
from openapi_mcp.server.user_labels import format_user_label
from openapi_mcp.store.base import Quota, Store

CODE_TTL_SECONDS = 300
_IDLE_TTL_SECONDS = 30 * 24 * 3600
_EXPIRED_TTL_SECONDS = 3600  # a grant outlives its maximum age by this, so that the refusal can name the cause
_TOMBSTONE_TTL_SECONDS = _IDLE_TTL_SECONDS + 3600  # outlives a record that a concurrent write restored
_POOL = "sign-ins"
_QUOTA_BYTES = 500_000_000
_TOMBSTONE_POOL = "revoked sign-ins"
_TOMBSTONE_QUOTA_BYTES = 1_000_000


class Grant(Struct, frozen=True, kw_only=True):
    id: str
    client_digest: str = field(name="client")  # a digest of the client ID
    client_name: str = ""
    scopes: list[str]  # as requested by the host; they do not affect access
    user: SignedInUser = field(name="person")
    signed_in_at: float = 0  # 0 in a record from a release without a maximum age
    min_token_id: int = field(default=0, name="generation")  # lower IDs count as used; 0 is the authorization code
    last_token_id: int = 0
    used_tokens: dict[int, float] = {}  # the time of each refresh token's first use, by token ID
    rotated_at: float = field(default=0, name="rotated")
    renewal_started_at: float = 0  # nonzero from a refresh request to the provider until its result is saved
    recheck_failed_at: float = 0

    @property
    def is_redeemed(self) -> bool:
        return self.min_token_id > 0

    def get_audit_values(self, audit_claim: str) -> list[str]:
        return Caller(claims=self.user.claims).get_claim_values(audit_claim) if audit_claim else []

    def format_user(self, audit_claim: str) -> str:
        return format_user_label(Caller(self.user.subject, claims=self.user.claims), audit_claim)


class GrantListing(NamedTuple):
    grants: list[Grant]
    unreadable_count: int  # records that were encrypted with another key


class GrantRecords:
    """Reads, writes and deletes grants. It needs no identity provider, so the `sessions` commands use it too."""

    def __init__(self, store: Store, cipher: SignInCipher, server: ServerConfig) -> None:
        assert server.sign_in is not None
        self._store = store
        self._cipher = cipher
        self._audit_claim = server.audit_claim
        self._max_age_seconds = server.sign_in.max_age_seconds

    def get_remaining_seconds(self, grant: Grant) -> float:
        """Return the time until `grant` reaches `max_age_seconds`, which is negative afterwards."""
        return self._max_age_seconds - (time.time() - grant.signed_in_at if grant.signed_in_at else 0)

    async def find_grant(self, grant_id: str) -> Grant | None:
        """Return the grant unless it is revoked. A write that failed midway can leave a revoked grant's record."""
        key = build_grant_key(grant_id)
        grant = self._cipher.decrypt(key, await self._store.get(key), Grant)
        return None if grant is None or await self._purge_if_revoked(grant_id) else grant

    async def require_grant(self, grant_id: str) -> Grant:
        grant = await self.find_grant(grant_id)
        if grant is None:
            raise await self.build_missing_grant_error(grant_id)
        return grant

    async def build_missing_grant_error(self, grant_id: str) -> SignedOutError:
        """Return the error for a grant that `find_grant` does not find. Only a revocation leaves a tombstone."""
        if await self._purge_if_revoked(grant_id):
            return SignedOutError("the grant was revoked")
        return SignedOutError("the grant has expired, or the store no longer has it")

    async def find_user_label(self, grant_id: str) -> str:
        """Return the user of a current or recently revoked grant, for a log line."""
        if grant := await self.find_grant(grant_id):
            return grant.format_user(self._audit_claim)
        key = _build_tombstone_key(grant_id)
        return self._cipher.decrypt(key, await self._store.get(key), str) or "an unknown user"

    async def list_grants(self) -> GrantListing:
        records = {key: await self._store.get(key) for key in await self._store.list_keys(_POOL)}
        decrypted = [self._cipher.decrypt(key, record, Grant) for key, record in records.items() if record]
        grants = [grant for grant in decrypted if grant and not await self._purge_if_revoked(grant.id)]
        return GrantListing(grants, decrypted.count(None))

    async def save_grant(self, grant: Grant) -> None:
        """Store `grant`. Raises SignedOutError if it was revoked since it was read."""
        key = build_grant_key(grant.id)
        ttl_seconds = min(
            _IDLE_TTL_SECONDS if grant.is_redeemed else CODE_TTL_SECONDS,
            max(self.get_remaining_seconds(grant), 0) + _EXPIRED_TTL_SECONDS,
        )
        quota = Quota(_POOL, grant.user.subject, _QUOTA_BYTES)
        await self._store.put(key, self._cipher.encrypt(key, grant), ttl_seconds, quota)
        if await self._purge_if_revoked(grant.id):
            raise SignedOutError("the grant was revoked")

    async def revoke_grant(self, grant: Grant) -> None:
        """Delete the grant without waiting for its lock. A tombstone keeps the lock's holder from restoring it."""
        key = _build_tombstone_key(grant.id)
        tombstone = self._cipher.encrypt(key, grant.format_user(self._audit_claim))
        quota = Quota(_TOMBSTONE_POOL, grant.user.subject, _TOMBSTONE_QUOTA_BYTES)
        await self._store.put(key, tombstone, _TOMBSTONE_TTL_SECONDS, quota)
        await self._store.pop(build_grant_key(grant.id))

    async def _purge_if_revoked(self, grant_id: str) -> bool:
        """Return whether the grant has a tombstone, and if so delete its record."""
        is_revoked = await self._store.get(_build_tombstone_key(grant_id)) is not None
        if is_revoked:
            await self._store.pop(build_grant_key(grant_id))
        return is_revoked


def build_grant_key(grant_id: str) -> str:
    return f"sign-in {grant_id}"


def _build_tombstone_key(grant_id: str) -> str:
    return f"revoked sign-in {grant_id}"
