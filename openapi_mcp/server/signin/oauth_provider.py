"""Implements the SDK's OAuth provider interface. Each code and token is an encrypted reference to a grant."""

import math
import time
from typing import NoReturn
from urllib.parse import urlsplit

from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    AuthorizeError,
    RefreshToken,
    TokenError,
)
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from msgspec import Struct, field
from pydantic import AnyUrl

from openapi_mcp.model.json_values import compute_digest
from openapi_mcp.model.urls import get_origin, has_userinfo
from openapi_mcp.server.logs import log
from openapi_mcp.server.signin.cipher import SignInCipher
from openapi_mcp.server.signin.clients import ClientRegistry
from openapi_mcp.server.signin.grant_records import CODE_TTL_SECONDS, Grant
from openapi_mcp.server.signin.grants import GrantStore
from openapi_mcp.server.signin.identity_provider import SignedInUser, SignedOutError
from openapi_mcp.server.signin.rotation import CODE_TOKEN_ID
from openapi_mcp.server.tokens import BRIDGE_TOKEN_PREFIX

AUTHORIZATION_TTL_SECONDS = 600
AUTHORIZATION_REQUEST_PARAM = "asking"  # the query parameter and cipher purpose of an encrypted AuthorizationRequest
_MAX_ENCRYPTED_REQUEST_CHARS = 3500  # the encrypted request must fit in a cookie


class AuthorizationRequest(Struct, frozen=True, kw_only=True):
    """A host's validated OAuth authorization request."""

    client_digest: str = field(name="client")  # a digest of the client ID
    client_name: str = field(name="name")
    publisher: str  # the host name of the client's metadata document, if any
    redirect_uri: str = field(name="redirect")
    is_redirect_uri_explicit: bool = field(name="names_its_redirect")
    code_challenge: str = field(name="challenge")
    state: str | None
    scopes: list[str]
    expires_at: float = field(name="expires")


class GrantReference(Struct, frozen=True, array_like=True):
    grant_id: str
    token_id: int = CODE_TOKEN_ID
    expires_at: float = 0


class _CodePayload(Struct, frozen=True, array_like=True):
    reference: GrantReference
    redirect_uri: str
    is_redirect_uri_explicit: bool
    code_challenge: str


class OAuthProvider:
    def __init__(
        self, public_url: str, token_ttl_seconds: int, cipher: SignInCipher, clients: ClientRegistry, grants: GrantStore
    ) -> None:
        self._public_url = public_url.rstrip("/")
        self._token_ttl_seconds = token_ttl_seconds
        self._cipher = cipher
        self._clients = clients
        self._grants = grants

    async def get_client(self, client_id: str) -> OAuthClientInformationFull | None:
        return self._clients.get_client(client_id)

    async def register_client(self, client_info: OAuthClientInformationFull) -> None:
        self._clients.register_client(client_info)

    async def authorize(self, client: OAuthClientInformationFull, params: AuthorizationParams) -> str:
        """Return the URL of the consent page."""
        if params.resource and not matches_resource(params.resource, self._public_url):
            raise AuthorizeError("invalid_target", f"This server issues tokens only for {self._public_url}.")
        authorization_request = AuthorizationRequest(
            client_digest=_hash_client_id(client),
            client_name=client.client_name or "",
            publisher=AnyUrl(client.client_id).host or ""
            if self._clients.has_metadata_document(client.client_id)
            else "",
            redirect_uri=str(params.redirect_uri),
            is_redirect_uri_explicit=params.redirect_uri_provided_explicitly,
            code_challenge=params.code_challenge,
            state=params.state,
            scopes=params.scopes or [],
            expires_at=time.time() + AUTHORIZATION_TTL_SECONDS,
        )
        encrypted_request = self._cipher.encrypt_to_text(AUTHORIZATION_REQUEST_PARAM, authorization_request)
        if len(encrypted_request) > _MAX_ENCRYPTED_REQUEST_CHARS:
            raise AuthorizeError("invalid_request", "`state`, `scope` and `redirect_uri` are too long.")
        return f"{self._public_url}/oauth/consent?{AUTHORIZATION_REQUEST_PARAM}={encrypted_request}"

    async def issue_code(self, authorization_request: AuthorizationRequest, user: SignedInUser) -> str:
        grant = await self._grants.create_grant(authorization_request.client_digest, authorization_request.scopes, user)
        reference = GrantReference(grant.id, CODE_TOKEN_ID, time.time() + CODE_TTL_SECONDS)
        return self._encrypt_token(
            "code",
            _CodePayload(
                reference,
                authorization_request.redirect_uri,
                authorization_request.is_redirect_uri_explicit,
                authorization_request.code_challenge,
            ),
        )

    async def load_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: str
    ) -> AuthorizationCode | None:
        code = self._decrypt_token("code", authorization_code, _CodePayload)
        grant = await self._find_client_grant(code.reference, client) if code else None
        if code is None or grant is None:
            return None
        return AuthorizationCode(
            code=grant.id,
            scopes=grant.scopes,
            expires_at=code.reference.expires_at,
            client_id=client.client_id,
            code_challenge=code.code_challenge,
            redirect_uri=AnyUrl(code.redirect_uri),
            redirect_uri_provided_explicitly=code.is_redirect_uri_explicit,
        )

    async def exchange_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: AuthorizationCode
    ) -> OAuthToken:
        return await self._rotate_tokens(GrantReference(authorization_code.code), client)

    async def load_refresh_token(self, client: OAuthClientInformationFull, refresh_token: str) -> RefreshToken | None:
        reference = self._decode_grant_reference(refresh_token)
        grant = await self._find_client_grant(reference, client) if reference else None
        return RefreshToken(token=refresh_token, client_id=client.client_id, scopes=grant.scopes) if grant else None

    async def exchange_refresh_token(
        self, client: OAuthClientInformationFull, refresh_token: RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        reference = self._decode_grant_reference(refresh_token.token)
        assert reference is not None
        return await self._rotate_tokens(reference, client)

    async def load_access_token(self, token: str) -> AccessToken | None:
        """Return None. Requests use `resolve_access_token`, and revocation loads any token as a refresh token."""
        return None

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        reference = self._decode_grant_reference(token.token)
        if reference and (grant := await self._grants.records.find_grant(reference.grant_id)):
            await self._grants.revoke_grant(grant, "The host requested it.")

    def _decode_grant_reference(self, refresh_token: str) -> GrantReference | None:
        return self._decrypt_token("refresh", refresh_token, GrantReference)

    async def exchange_identity_assertion(self, client: OAuthClientInformationFull, params: object) -> NoReturn:
        raise TokenError("unsupported_grant_type")

    async def resolve_access_token(self, access_token: str) -> Grant:
        """Return the token's grant.

        Raises SignedOutError for an invalid token, and CredentialError or StoreError during an outage.
        """
        reference = self._decrypt_token("access", access_token, GrantReference)
        if reference is None:
            raise SignedOutError("the token is not from a bridge with this `state_key`, `public_url` and provider")
        try:
            if reference.expires_at < time.time():
                raise SignedOutError("the token has expired")
            return await self._grants.get_fresh_grant(reference.grant_id)
        except SignedOutError as error:
            await self._log_rejection(reference, str(error))
            raise

    async def _find_client_grant(self, reference: GrantReference, client: OAuthClientInformationFull) -> Grant | None:
        grant = await self._grants.records.find_grant(reference.grant_id)
        if grant and grant.client_digest == _hash_client_id(client):
            return grant
        if grant:
            reason = "It was issued to another client."
        else:
            reason = str(await self._grants.records.build_missing_grant_error(reference.grant_id))
        await self._log_rejection(reference, reason)
        return None

    async def _log_rejection(self, reference: GrantReference, reason: str) -> None:
        log.info("Rejected a token of %s. %s", await self._grants.records.find_user_label(reference.grant_id), reason)

    async def _rotate_tokens(self, reference: GrantReference, client: OAuthClientInformationFull) -> OAuthToken:
        try:
            await self._grants.get_fresh_grant(reference.grant_id)
            grant = await self._grants.rotate_grant(reference.grant_id, reference.token_id, client.client_name or "")
        except SignedOutError as error:
            await self._log_rejection(reference, str(error))
            raise TokenError("invalid_grant", str(error)) from None
        ttl_seconds = min(self._token_ttl_seconds, math.ceil(self._grants.records.get_remaining_seconds(grant)))
        return OAuthToken(
            access_token=self._encrypt_token("access", GrantReference(grant.id, expires_at=time.time() + ttl_seconds)),
            expires_in=ttl_seconds,
            refresh_token=self._encrypt_token("refresh", GrantReference(grant.id, grant.last_token_id)),
            scope=" ".join(grant.scopes) or None,
        )

    def _encrypt_token(self, purpose: str, value: object) -> str:
        return BRIDGE_TOKEN_PREFIX + self._cipher.encrypt_to_text(purpose, value)

    def _decrypt_token[Value](self, purpose: str, token: str, value_type: type[Value]) -> Value | None:
        return self._cipher.decrypt_text(purpose, token.removeprefix(BRIDGE_TOKEN_PREFIX), value_type)


class AuthorizeEndpointProvider(OAuthProvider):
    """The provider for the authorization endpoint, the only endpoint that fetches client metadata documents."""

    async def get_client(self, client_id: str) -> OAuthClientInformationFull | None:
        return await self._clients.fetch_client(client_id)


class RevocationEndpointProvider(OAuthProvider):
    """The provider for the revocation endpoint, which accepts both access tokens and refresh tokens."""

    def _decode_grant_reference(self, refresh_token: str) -> GrantReference | None:
        return super()._decode_grant_reference(refresh_token) or self._decrypt_token(
            "access", refresh_token, GrantReference
        )


def matches_resource(resource: str, public_url: str) -> bool:
    """Return whether `resource` (RFC 8707) is `public_url` or its origin, ignoring the case of scheme and host."""
    origin = get_origin(resource)
    if not origin or origin != get_origin(public_url) or has_userinfo(resource):
        return False
    return _strip_origin(resource) in ("", _strip_origin(public_url))


def _strip_origin(url: str) -> str:
    return urlsplit(url)._replace(scheme="", netloc="").geturl().rstrip("/")


def _hash_client_id(client: OAuthClientInformationFull) -> str:
    return compute_digest(client.client_id, 32)
