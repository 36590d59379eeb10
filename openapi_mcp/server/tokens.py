"""Verifies bearer tokens: named static tokens, and JWTs or opaque tokens from the configured issuer."""

import asyncio
import hashlib
import math
import time
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

import jwt

from openapi_mcp.config.settings import Issuer, ServerConfig
from openapi_mcp.executor.auth.oauth import (
    GetTransport,
    ProviderClient,
    build_metadata_urls,
    discover_metadata,
    fetch_json,
)
from openapi_mcp.executor.http.messages import Request
from openapi_mcp.executor.redaction.redactor import Redactor
from openapi_mcp.model.call import UserTokenSource
from openapi_mcp.model.errors import CallError, CredentialError
from openapi_mcp.model.json_values import Json
from openapi_mcp.server.logs import log
from openapi_mcp.server.token_types import find_declared_type_error, find_jwt_type_error
from openapi_mcp.store.base import StoreError

BRIDGE_TOKEN_PREFIX = "omcp_"  # marks the tokens that the bridge issues after a sign-in
# Excludes `none`, and HMAC algorithms, with which a public key could be used as the signing secret.
PUBLIC_KEY_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
CLOCK_SKEW_SECONDS = 60
_JWKS_TTL_SECONDS = 300
_FETCH_TIMEOUT_SECONDS = 10
# Minimum intervals between JWKS fetches: when the cache is stale, and when a token has an unknown key ID.
_STALE_KEYS_RETRY_SECONDS = 30
_UNKNOWN_KEY_RETRY_SECONDS = 1
_TOKEN_CACHE_TTL_SECONDS = 30  # how long a verified token is accepted without another check
_MAX_CACHED_TOKENS = 10_000
_MAX_CONCURRENT_INTROSPECTIONS = 8  # bounded because unauthenticated clients can trigger introspection


class InvalidTokenError(Exception):
    """A bearer token was rejected. The message is for the log and must not be sent to the client."""


class _UnverifiableTokenError(InvalidTokenError):
    """None of the issuer's public keys applies to a token, so only introspection can verify it."""


def format_outage_message(error: CallError) -> str:
    """Return a description of `error` that has no internal details, for an unauthenticated client."""
    component = "store" if isinstance(error, StoreError) else "identity provider"
    return f"The bridge's {component} is temporarily unavailable. Try again shortly."


class Identity(NamedTuple):
    name: str
    scopes: frozenset[str] = frozenset()
    is_provider_verified: bool = False
    claims: Mapping[str, Any] = {}
    user_token_source: UserTokenSource | None = None


class _CachedIdentity(NamedTuple):
    identity: Identity
    expires_at: float


def _hash_token(token: str) -> bytes:
    """Return the SHA-256 of `token`. A lookup by hash does not reveal through timing how much of a token matches."""
    return hashlib.sha256(token.encode()).digest()


class TokenVerifier:
    def __init__(self, server: ServerConfig, get_transport: GetTransport) -> None:
        self._static_identities = {_hash_token(token.strip()): Identity(name) for name, token in server.tokens.items()}
        self._server = server
        self._identity_cache: OrderedDict[bytes, _CachedIdentity] = OrderedDict()
        self._introspection_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_INTROSPECTIONS)
        if issuer := server.oauth:
            self._jwks_cache = _JwksCache(issuer, get_transport)
            self._provider = ProviderClient(issuer.client, [], "", get_transport, Redactor())

    async def verify_token(self, token: str) -> Identity:
        """Return the token's identity. Raises InvalidTokenError, or CredentialError if the issuer is unavailable."""
        token_hash = _hash_token(token)
        if token_hash in self._static_identities:
            return self._static_identities[token_hash]
        issuer = self._server.oauth
        if issuer is None:
            raise InvalidTokenError("the token is not in `server.tokens`")
        cached = self._identity_cache.get(token_hash)
        if cached and cached.expires_at > time.time():
            return cached.identity

        claims = await self._get_verified_claims(token, issuer)
        identity = _build_identity(claims)
        expires_at = min(float(claims.get("exp") or math.inf), time.time() + _TOKEN_CACHE_TTL_SECONDS)
        self._identity_cache[token_hash] = _CachedIdentity(identity, expires_at)
        if len(self._identity_cache) > _MAX_CACHED_TOKENS:
            self._identity_cache.popitem(last=False)
        return identity

    async def _get_verified_claims(self, token: str, issuer: Issuer) -> Json:
        audience = issuer.audience or self._server.public_url
        try:
            unverified = jwt.decode_complete(token, options={"verify_signature": False})
        except jwt.PyJWTError:
            if not issuer.client_id:
                raise InvalidTokenError("the token is not a JWT. For opaque tokens, set `oauth.client_id`") from None
            return await self._introspect_token(token, issuer, audience)
        header, payload = unverified["header"], unverified["payload"]
        try:
            claims = await self._decode_jwt(token, header)
            _check_claims(claims, issuer, audience)
        except _UnverifiableTokenError, CredentialError:
            if not issuer.client_id or not await self._find_introspection_url(issuer):
                raise
            claims = await self._introspect_token(token, issuer, audience)
        if error_message := find_jwt_type_error(header, claims | payload, audience):
            raise InvalidTokenError(error_message)
        return claims

    async def _decode_jwt(self, token: str, header: Json) -> Json:
        """Verify the signature and `nbf` of `token` with the issuer's public keys, and return its claims."""
        algorithm = header.get("alg")
        if str(algorithm).lower() == "none":
            raise InvalidTokenError("the token is unsigned")
        if algorithm not in PUBLIC_KEY_ALGORITHMS:
            raise _UnverifiableTokenError(
                "the token's `alg` is not a supported public-key algorithm. To introspect it, set `oauth.client_id`"
            )
        rejection: InvalidTokenError = _UnverifiableTokenError("the token's `kid` matches none of the issuer's keys")
        options: jwt.types.Options = {"require": ["exp", "iss"], "verify_iat": False, "verify_aud": False}
        for key in await self._jwks_cache.get_signing_keys(header.get("kid")):
            try:
                return jwt.decode(
                    token, jwt.Key.load(key.key, algorithm), [algorithm], options, leeway=CLOCK_SKEW_SECONDS
                )
            except (jwt.PyJWTError, TypeError, ValueError) as error:
                rejection = InvalidTokenError(str(error))
        raise rejection

    async def _find_introspection_url(self, issuer: Issuer) -> str:
        try:
            async with asyncio.timeout(_FETCH_TIMEOUT_SECONDS), self._introspection_semaphore:
                url = issuer.introspection_url or (await self._provider.get_metadata()).get("introspection_endpoint")
        except TimeoutError:
            raise CredentialError(f"Issuer discovery timed out after {_FETCH_TIMEOUT_SECONDS} s.") from None
        return str(url or "")

    async def _introspect_token(self, token: str, issuer: Issuer, audience: str) -> Json:
        """Return the claims of `token` from the issuer's introspection endpoint (RFC 7662)."""
        url = await self._find_introspection_url(issuer)
        if not url:
            raise CredentialError("The issuer has no introspection endpoint. Set `oauth.introspection_url`.")
        try:
            async with asyncio.timeout(_FETCH_TIMEOUT_SECONDS), self._introspection_semaphore:
                status, claims = await self._provider.post_form(
                    url, {"token": token, "token_type_hint": "access_token"}
                )
        except TimeoutError:
            raise CredentialError(f"Token introspection timed out after {_FETCH_TIMEOUT_SECONDS} s.") from None
        if status != 200:
            raise CredentialError(f"The issuer's introspection endpoint returned HTTP {status}.")
        if claims.get("active") is not True:
            raise InvalidTokenError("the token is inactive")
        if error_message := find_declared_type_error({}, claims):
            raise InvalidTokenError(error_message)
        _check_claims(claims, issuer, audience)
        return claims


def _check_claims(claims: Json, issuer: Issuer, audience: str) -> None:
    """Check `exp`, `aud` and `iss`. `exp` has no leeway, because a host recovers from an early 401 by a refresh."""
    expires_at = claims.get("exp") or math.inf
    if not isinstance(expires_at, (int, float)) or expires_at <= time.time():
        raise InvalidTokenError("the token has expired")
    # Cognito's access tokens have `client_id` instead of `aud`.
    token_audience = claims.get("aud", claims.get("client_id") if claims.get("token_use") == "access" else None)
    audiences = token_audience if isinstance(token_audience, list) else [token_audience]
    if audience not in audiences or claims.get("iss", issuer.issuer) != issuer.issuer:
        raise InvalidTokenError(_format_claims_mismatch(claims, issuer, audience))


def _format_claims_mismatch(claims: Json, issuer: Issuer, audience: str) -> str:
    return (
        f"the token was issued by {claims.get('iss')!r} for {claims.get('aud')!r}; "
        f"expected issuer {issuer.issuer!r} and audience {audience!r}"
    )


def _build_identity(claims: Json) -> Identity:
    name = str(claims.get("sub") or claims.get("client_id") or claims.get("azp") or "")
    if not name:
        raise InvalidTokenError("the token has no `sub`, `client_id` or `azp` claim")
    scopes = claims.get("scope") or claims.get("scp") or ()
    if not isinstance(scopes, (list, tuple)):
        scopes = str(scopes).split()
    return Identity(name, frozenset(str(scope) for scope in scopes), True, claims)


class _JwksCache:
    """Caches the issuer's signing keys, and refetches them when they are stale or a token has an unknown key ID."""

    def __init__(self, issuer: Issuer, get_transport: GetTransport) -> None:
        self.issuer = issuer
        self._get_transport = get_transport
        self._keys: list[jwt.PyJWK] = []
        self._fetched_at = -math.inf
        self._attempted_at = -math.inf
        self._fetch_lock = asyncio.Lock()

    async def get_signing_keys(self, key_id: object) -> list[jwt.PyJWK]:
        """Return the signing keys with `key_id`, or all signing keys if `key_id` is None."""
        is_stale = time.monotonic() - self._fetched_at > _JWKS_TTL_SECONDS
        # While one request refreshes stale keys, other requests keep using them.
        if not self._find_keys(key_id) or (is_stale and not self._fetch_lock.locked()):
            async with self._fetch_lock:
                retry_seconds = _STALE_KEYS_RETRY_SECONDS if self._find_keys(key_id) else _UNKNOWN_KEY_RETRY_SECONDS
                if time.monotonic() - self._attempted_at > retry_seconds:
                    await self._refresh_keys()
        if not self._keys:
            raise CredentialError("The issuer's keys cannot be fetched.")
        return self._find_keys(key_id)

    def _find_keys(self, key_id: object) -> list[jwt.PyJWK]:
        return [key for key in self._keys if key_id in (None, key.key_id) and key.public_key_use in (None, "sig")]

    async def _refresh_keys(self) -> None:
        """Refetch the keys. On failure, log a warning and keep the cached keys."""
        try:
            self._keys = await self._fetch_keys()
            self._fetched_at = time.monotonic()
        except (CredentialError, jwt.PyJWTError, TimeoutError) as error:
            log.warning("Cannot fetch the keys of %s: %s", self.issuer.issuer, str(error) or "timed out")
        self._attempted_at = time.monotonic()

    async def _fetch_keys(self) -> list[jwt.PyJWK]:
        transport = self._get_transport()
        async with asyncio.timeout(_FETCH_TIMEOUT_SECONDS):
            url = self.issuer.jwks_url
            if not url:
                metadata = await discover_metadata(transport, build_metadata_urls(self.issuer.issuer))
                # If `jwks_uri` is missing, the field name is used as the URL, so that the resulting error mentions it.
                url = str(metadata.get("jwks_uri") or "jwks_uri")
            _, key_set = await fetch_json(transport, Request("GET", url, headers={}))
        return jwt.PyJWKSet.from_dict(key_set).keys
