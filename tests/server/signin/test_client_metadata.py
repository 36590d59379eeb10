"""Tests of fetching Client ID Metadata Documents."""

import socket
import ssl

import pytest
import trustme

from openapi_mcp.model.errors import CredentialError
from openapi_mcp.server.signin import client_metadata
from openapi_mcp.server.signin.cipher import SignInCipher
from openapi_mcp.server.signin.clients import ClientRegistry
from tests.server.signin.support import STATE_KEY
from tests.support import MockServer

pytestmark = pytest.mark.anyio
PRIVATE_ADDRESSES = [
    "127.0.0.1",
    "10.1.2.3",
    "169.254.1.1",
    "100.64.0.1",
    "0.0.0.0",
    "224.0.0.1",
    "::1",
    "fd00::1",
    "fe80::1",
]
IPV4_EMBEDDED_ADDRESSES = ["::ffff:10.1.2.3", "64:ff9b::a01:203", "2002:a01:203::1"]


@pytest.fixture
def clients():
    return ClientRegistry(SignInCipher(STATE_KEY, ""), allow_metadata_documents=True)


@pytest.fixture
def dns_addresses(monkeypatch):
    """The list of addresses that every DNS lookup returns. Any connection attempt fails the test."""
    addresses = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: [(0, 0, 0, "", (address, 443)) for address in addresses])
    monkeypatch.setattr(client_metadata, "AiohttpTransport", lambda *_: pytest.fail("unexpected connection attempt"))
    return addresses


@pytest.mark.parametrize("address", PRIVATE_ADDRESSES + IPV4_EMBEDDED_ADDRESSES)
async def test_host_with_any_private_address_is_rejected(clients, dns_addresses, address):
    dns_addresses += ["1.2.3.4", address]
    with pytest.raises(CredentialError, match="not on the public internet"):
        await clients.fetch_client("https://app.example/client.json")


@pytest.mark.parametrize(
    "url_suffix", ["", "/", "/a/../b", "/a#b", "@b.example/c", "\\@b.example/c", ":x/a", "/" + "a" * 600]
)
async def test_non_canonical_url_is_not_fetched(clients, dns_addresses, url_suffix):
    dns_addresses.append("1.2.3.4")
    with pytest.raises(CredentialError, match="cannot be fetched"):
        await clients.fetch_client(f"https://app.example{url_suffix}")


async def test_document_is_fetched_from_validated_address_then_checked_and_cached(clients, monkeypatch, tmp_path):
    certificate_authority, tls_context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate_authority.issue_cert("app.example").configure_cert(tls_context)
    certificate_authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setattr(client_metadata, "Tls", lambda real=client_metadata.Tls: real(ca=str(tmp_path / "ca.pem")))

    async def resolve_to_loopback(host, port):
        return ["127.0.0.1"]

    monkeypatch.setattr(client_metadata, "_resolve_public_addresses", resolve_to_loopback)
    with MockServer(tls=tls_context) as metadata_server:
        url = f"https://app.example:{metadata_server.server_port}/client.json"
        document = {"client_id": url, "client_name": "App", "redirect_uris": ["http://localhost/back"]}
        for body, status, expected_message in (
            (document | {"client_id": "https://other.example/c"}, 200, "differs from its URL"),
            (document | {"redirect_uris": ["javascript:1"]}, 200, "must be HTTPS"),
            (document | {"client_name": "x" * 30_000}, 200, "document"),
            (document, 302, "HTTP 302"),
            ([], 200, "not valid client metadata"),
        ):
            metadata_server.set_response(body, status, location=f"{metadata_server.url}/next")
            with pytest.raises(CredentialError, match=expected_message):
                await clients.fetch_client(url)
        metadata_server.set_response(document)
        assert [(await clients.fetch_client(url)).client_name for _ in range(2)] == ["App", "App"]
        assert len(metadata_server.requests) == 6
