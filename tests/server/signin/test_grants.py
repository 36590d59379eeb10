"""Tests of grant renewal over several hours, with a mocked clock."""

import asyncio
import time

import pytest

from openapi_mcp import Bridge
from openapi_mcp.config.settings import ServerConfig, SignIn, Tls
from openapi_mcp.executor.http.transport import AiohttpTransport
from openapi_mcp.model.call import Caller
from openapi_mcp.model.errors import CredentialError
from openapi_mcp.server.signin import grants, rotation
from openapi_mcp.server.signin.cipher import SignInCipher
from openapi_mcp.server.signin.grants import GrantStore, ProviderTokenSource
from openapi_mcp.server.signin.identity_provider import IdentityProviderClient, SignedOutError
from openapi_mcp.store.base import StoreError
from openapi_mcp.store.locks import hold_lock
from openapi_mcp.store.memory import MemoryStore
from tests.server.signin.support import CODE_VERIFIER, STATE_KEY, MockIdentityProvider, compute_code_challenge
from tests.support import MockExchange, add_security, make_spec, write_file

pytestmark = pytest.mark.anyio
OVER_AN_HOUR_SECONDS = 3601


class FaultyStore(MemoryStore):
    """Applies the next entry of `faults` to each write of a grant: "ok", "error", "lost reply" or "lost write"."""

    def __init__(self):
        super().__init__(lambda: time.time())
        self.faults = []

    async def put(self, key, value, ttl_seconds, quota):
        fault = self.faults.pop(0) if self.faults and quota.pool == "sign-ins" else "ok"
        if fault in ("ok", "lost reply"):
            await super().put(key, value, ttl_seconds, quota)
        if fault in ("error", "lost reply"):
            raise StoreError(fault)


class RenewalHarness:
    """One user's grant, with control over the clock and the identity provider's responses."""

    def __init__(self, provider, transport, monkeypatch):
        self.provider, self.clock_offset_seconds, self.omitted_fields, self.user_info_status = provider, 0, (), 200
        monkeypatch.setattr(time, "time", lambda real=time.time: real() + self.clock_offset_seconds)
        self._server = ServerConfig(sign_in=SignIn(client_id="bridge", issuer=provider.url))
        self.identity_provider = IdentityProviderClient(self._server.sign_in, "", lambda: transport)
        self.store = FaultyStore()
        self.grants = self.create_replica()
        provider.handler = self._handle_request

    def create_replica(self, apis_use_tokens=True):
        cipher = SignInCipher(STATE_KEY, "")
        return GrantStore(self.store, cipher, self.identity_provider, self._server, apis_use_tokens=apis_use_tokens)

    def _handle_request(self, exchange):
        if exchange.recorded_request.path == "/userinfo" and self.user_info_status != 200:
            return MockExchange.respond(exchange, status=self.user_info_status)
        exchange.respond = lambda value={}, status=200: MockExchange.respond(
            exchange, {name: item for name, item in value.items() if name not in self.omitted_fields}, status
        )
        return self.provider.handle_request(exchange)

    async def sign_in(self):
        self.provider.codes["code"] = "ada", compute_code_challenge(CODE_VERIFIER)
        self.grant_id = (
            await self.grants.create_grant("", [], await self.identity_provider.exchange_code("code", CODE_VERIFIER))
        ).id
        return await self.rotate_after(0, rotation.CODE_TOKEN_ID)

    async def rotate_after(self, seconds, token_id):
        self.clock_offset_seconds += seconds
        return (await self.grants.rotate_grant(self.grant_id, token_id)).last_token_id

    async def get_claims_after(self, seconds):
        self.clock_offset_seconds += seconds
        return (await self.grants.get_fresh_grant(self.grant_id)).user.claims


@pytest.fixture
async def harness(monkeypatch):
    with MockIdentityProvider(lifetime=10**7) as provider:
        async with AiohttpTransport(Tls()) as transport:
            yield RenewalHarness(provider, transport, monkeypatch)


async def test_claims_are_refetched_and_stale_id_token_signs_user_out(harness):
    harness.provider.groups["ada"] = ["finance"]
    await harness.sign_in()
    harness.provider.groups["ada"], harness.omitted_fields = [], ["id_token"]
    assert [(await harness.get_claims_after(seconds))["groups"] for seconds in (60, OVER_AN_HOUR_SECONDS)] == [
        ["finance"],
        [],
    ]
    with pytest.raises(SignedOutError, match="for a day"):
        await harness.get_claims_after(24 * OVER_AN_HOUR_SECONDS)


async def test_user_info_401_signs_out_user_without_refresh_token(harness):
    harness.omitted_fields = ["refresh_token"]
    await harness.sign_in()
    assert await harness.get_claims_after(OVER_AN_HOUR_SECONDS)
    harness.user_info_status = 401
    with pytest.raises(SignedOutError):
        await harness.get_claims_after(OVER_AN_HOUR_SECONDS)


async def test_user_info_outage_causes_only_one_token_refresh(harness):
    await harness.sign_in()
    harness.user_info_status = 429
    for seconds in (OVER_AN_HOUR_SECONDS, 0, 0):
        with pytest.raises(CredentialError, match="429"):
            await harness.get_claims_after(seconds)
    harness.user_info_status = 200
    assert await harness.get_claims_after(0) and len(harness.provider.used_refresh_tokens) == 1


async def test_grace_period_spans_rotations_and_is_not_extended_by_reuse(harness):
    first_id = token_id = await harness.sign_in()
    for _ in range(3):
        token_id = await harness.rotate_after(0, token_id)
    assert await harness.rotate_after(550, first_id) > token_id
    with pytest.raises(SignedOutError, match="already used"):
        await harness.rotate_after(51, first_id)
    with pytest.raises(SignedOutError, match="revoked"):
        await harness.rotate_after(0, token_id)


async def test_siblings_continue_with_their_own_tokens(harness):
    first_id = await harness.sign_in()
    active_id, idle_id = [await harness.rotate_after(0, first_id) for _ in range(2)]
    for _ in range(24):
        active_id = await harness.rotate_after(3600, active_id)
    assert await harness.rotate_after(0, idle_id) > active_id


async def test_used_tokens_are_bounded_and_evicted_token_still_revokes(harness):
    first_id = token_id = await harness.sign_in()
    for _ in range(rotation.MAX_USED_TOKENS + 2):
        token_id = await harness.rotate_after(0, token_id)
    assert len((await harness.grants.get_fresh_grant(harness.grant_id)).used_tokens) == rotation.MAX_USED_TOKENS
    with pytest.raises(SignedOutError, match="already used"):
        await harness.rotate_after(0, first_id)


async def test_active_sign_in_ends_at_max_age(harness):
    token_id = await harness.sign_in()
    for _ in range(6):
        token_id = await harness.rotate_after(86_400, token_id)
    assert await harness.get_claims_after(86_300)
    with pytest.raises(SignedOutError, match="max_age_seconds"):
        await harness.get_claims_after(101)


@pytest.mark.parametrize("fault", ["error", "lost reply", "lost write"])
async def test_store_fault_during_refresh_keeps_sign_in(harness, fault):
    token_id = await harness.sign_in()
    harness.store.faults = [fault]
    token_id = await harness.rotate_after(0, token_id)
    harness.store.faults = ["ok", fault, fault]  # the writes that follow the provider's single-use refresh
    assert await harness.get_claims_after(301) and await harness.get_claims_after(601)
    assert await harness.rotate_after(0, token_id) > token_id


async def test_refusal_during_interrupted_renewal_on_another_replica_is_not_final(harness):
    await harness.sign_in()
    harness.store.faults = ["ok", "lost write", "lost write"]
    await harness.get_claims_after(301)
    assert await harness.create_replica().get_fresh_grant(harness.grant_id)
    assert await harness.get_claims_after(301)


async def test_revocation_is_not_undone_by_concurrent_write(harness):
    await harness.sign_in()
    records = harness.grants.records
    grant = await records.require_grant(harness.grant_id)
    await records.revoke_grant(grant)
    with pytest.raises(SignedOutError):
        await records.save_grant(grant)
    assert await records.find_grant(grant.id) is None


@pytest.mark.parametrize("seconds", [0, 2 * 86_400])
async def test_revocation_is_not_undone_by_write_whose_reply_is_lost(harness, seconds):
    await harness.sign_in()
    records = harness.grants.records
    grant = await records.require_grant(harness.grant_id)
    await harness.create_replica().revoke_grant(grant, "")
    harness.store.faults = ["lost reply"]
    with pytest.raises(StoreError):
        await records.save_grant(grant)
    harness.clock_offset_seconds += seconds
    assert (await records.list_grants()).grants == []
    with pytest.raises(SignedOutError, match="revoked"):
        await harness.get_claims_after(0)


async def test_retried_rotation_keeps_token_that_another_replica_consumed(harness):
    first_id = await harness.sign_in()
    own_id, sibling_id = [await harness.rotate_after(0, first_id) for _ in range(2)]
    harness.store.faults = ["error"]
    retried_rotation = asyncio.create_task(harness.rotate_after(0, own_id))
    while harness.store.faults:
        await asyncio.sleep(0)
    await harness.store.pop(f"lock sign-in {harness.grant_id}")  # the lease expires during the outage
    await harness.create_replica().rotate_grant(harness.grant_id, sibling_id)
    await retried_rotation
    with pytest.raises(SignedOutError, match="already used"):
        await harness.rotate_after(601, sibling_id)


async def test_provider_outage_is_tolerated_for_bounded_time(harness):
    await harness.sign_in()
    harness.provider.is_down = True
    assert await harness.get_claims_after(301)
    request_count = len(harness.provider.requests)
    assert await harness.get_claims_after(1) and len(harness.provider.requests) == request_count
    assert await harness.get_claims_after(1700)
    with pytest.raises(CredentialError, match="503"):
        await harness.get_claims_after(100)
    harness.provider.is_down = False
    assert await harness.get_claims_after(0)


async def test_expired_provider_token_fails_in_outage_only_if_api_needs_it(harness):
    harness.provider.lifetime = 300
    await harness.sign_in()
    harness.provider.is_down = True
    with pytest.raises(CredentialError, match="503"):
        await harness.get_claims_after(301)
    assert await harness.create_replica(apis_use_tokens=False).get_fresh_grant(harness.grant_id)


async def test_slow_recheck_continues_after_call_proceeds(harness, monkeypatch):
    await harness.sign_in()
    can_respond = asyncio.Event()

    async def refuse_user(tokens):
        await can_respond.wait()
        raise SignedOutError("disabled")

    monkeypatch.setattr(grants, "_RECHECK_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(harness.identity_provider, "fetch_user", refuse_user)
    assert await harness.get_claims_after(301)
    can_respond.set()
    monkeypatch.setattr(grants, "_RECHECK_WAIT_SECONDS", 30)
    with pytest.raises(SignedOutError):
        await harness.get_claims_after(0)


async def test_api_401_without_refresh_token_signs_out_only_if_provider_rejects_token(harness):
    harness.omitted_fields = ["refresh_token"]
    await harness.sign_in()
    source = ProviderTokenSource(harness.grants, await harness.grants.get_fresh_grant(harness.grant_id))
    token, request_count = await source.get_token(), len(harness.provider.requests)
    source.invalidate_token(token)
    assert [await source.get_token() for _ in range(3)] == [token] * 3
    assert len(harness.provider.requests) == request_count + 1
    harness.provider.access_tokens.clear()
    source.invalidate_token(token)
    with pytest.raises(SignedOutError):
        await source.get_token()


async def test_missing_grant_without_tombstone_is_reported_as_expired(harness):
    with pytest.raises(SignedOutError, match="has expired"):
        await harness.grants.records.require_grant("missing")


async def test_lease_is_renewed_while_held_and_expires_if_abandoned():
    store = MemoryStore()
    await store.try_claim("lock a", 0.1)
    async with hold_lock(store, "a", 1, auto_renew=True):
        await asyncio.sleep(1.3)
        assert not await store.try_claim("lock a", 1)
    assert await store.try_claim("lock a", 1)


async def test_shared_token_from_environment_is_not_sent_for_sign_in_callers(api, monkeypatch):
    monkeypatch.setenv("OPENAPI_MCP_TOKEN", "shared-token")
    key = {"type": "apiKey", "in": "header", "name": "X-Key"}
    document = add_security(make_spec({"GET /a": {}}), [{"key": []}], key=key, own={"type": "http", "scheme": "bearer"})
    server = {"public_url": "http://localhost/mcp", "state_key": STATE_KEY, "store": "memory"}
    server["sign_in"] = {"issuer": api.url, "client_id": "bridge"}
    settings = {"spec": str(write_file("a.yaml", document)), "base_url": api.url, "schemes": {"own": {"sign_in": True}}}
    async with Bridge.from_config(
        write_file("c.yaml", {"version": 1, "apis": {"a": settings}, "server": server})
    ) as bridge:
        await bridge.call("first_operation", caller=Caller("ada", asgi_scope={}))
    assert "shared-token" not in str(api.requests) and api.requests
