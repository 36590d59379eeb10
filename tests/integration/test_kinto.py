"""Calls a live Kinto through the spec that it serves. Kinto paginates with a `Next-Page` header."""

import json

import httpx
import pytest

from tests.integration.servers import KINTO_USER, run_kinto
from tests.server.test_transports import connect_client
from tests.support import get_result_text, write_file

pytestmark = pytest.mark.anyio
RECORD_COUNT = 1200
COLLECTION = {"bucket_id": "shop", "collection_id": "orders"}


@pytest.fixture(scope="module")
def kinto_url():
    with run_kinto() as base_url, httpx.Client(base_url=base_url, auth=KINTO_USER) as api_client:
        api_client.put("/buckets/shop").raise_for_status()
        api_client.put("/buckets/shop/collections/orders").raise_for_status()
        for number in range(RECORD_COUNT):
            record = {"data": {"number": number, "open": number % 3 == 0}}
            api_client.post("/buckets/shop/collections/orders/records", json=record).raise_for_status()
        yield base_url


@pytest.fixture
def serve_arguments(kinto_url):
    user, password = KINTO_USER
    tools = {"get_records": {"extra_query": True}, "batch": {"authenticate": True}}
    api = {
        "spec": f"{kinto_url}/__api__",
        "base_url": kinto_url,
        "auth": {"username": user, "password": password},
        "tools": tools,
    }
    return "serve", "--config", str(write_file("kinto.yaml", {"version": 1, "apis": {"kinto": api}}))


async def test_extra_query_sends_undeclared_filter(serve_arguments):
    query = {"_query": {"open": True, "lt_number": 600}, "_pages": 30, "_select": "length(data)"}
    async with connect_client("stdio", *serve_arguments) as client:
        result = await client.call_tool("get_records", COLLECTION | query)
    assert json.loads(result.content[0].text) == 200


async def test_batch_request_is_authenticated(serve_arguments):
    requests = [{"method": "PUT", "path": f"/buckets/shop/collections/{name}"} for name in "ab"]
    async with connect_client("stdio", *serve_arguments) as client:
        result = await client.call_tool("batch", {"requests": requests, "_select": "responses[].status"})
    assert json.loads(result.content[0].text) == [201, 201]


async def test_one_call_counts_every_record(serve_arguments):
    select = "{all: length(data), open: length(data[?open])}"
    async with connect_client("stdio", *serve_arguments, "--mode", "direct") as client:
        all_pages = await client.call_tool("get_records", COLLECTION | {"_pages": 30, "_select": select})
        first_page = await client.call_tool("get_records", COLLECTION | {"_select": select})
    assert json.loads(all_pages.content[0].text) == {"all": RECORD_COUNT, "open": RECORD_COUNT // 3}
    assert "No more remain." in get_result_text(all_pages)
    assert json.loads(first_page.content[0].text)["all"] == 50
    assert "More remain." in get_result_text(first_page)


async def test_stored_result_returns_every_record_once(serve_arguments):
    async with connect_client("stdio", *serve_arguments, "--mode", "direct") as client:
        result = await client.call_tool("get_records", COLLECTION | {"_pages": 30, "_select": "data"})
        records = json.loads(result.content[0].text)
        while "read_result {" in get_result_text(result):
            arguments, _ = json.JSONDecoder().raw_decode(get_result_text(result).rpartition("read_result ")[2])
            result = await client.call_tool("read_result", arguments)
            records += json.loads(result.content[0].text)
    assert sorted(record["number"] for record in records) == list(range(RECORD_COUNT))
