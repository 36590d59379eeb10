"""Benchmark tasks for Kinto."""

from contextlib import contextmanager

from benchmarks.tasks.task import RequiredOperation, Task, TaskServer, create_api_client
from openapi_mcp.model.operation import build_basic_auth_header
from tests.integration.servers import KINTO_USER, run_kinto

COLLECTIONS_PATH = "/buckets/shop/collections"
COUNTRIES = ("DE", "FR", "JP", "US", "BR")
ORDERS = [
    {
        "id": f"o{index:03}",
        "customer": f"c{index * index % 120:03}",
        "cents": index * 13,
        "status": "paid" if index % 10 else "pending",
    }
    for index in range(600)
]
CUSTOMERS = [
    {"id": f"c{index:03}", "country": COUNTRIES[index % 5], "email": f"{index % 100}@example.com"}
    for index in range(120)
]
LAYOUT = {
    "panels": [{"name": f"panel {index}", "width": 4, "query": f"select {index} from sales"} for index in range(300)]
}
LIST_RECORDS = RequiredOperation("list records", "get_records", "get_records")
OUR_PRELUDE = 'def rows(name): return list_all("get_records", bucket_id="shop", collection_id=name)\n'
# FastMCP drops the Next-Page header, so this pages by `last_modified`.
FASTMCP_PRELUDE = """async def rows(name):
    found, at = [], {"bucket_id": "shop", "collection_id": name}
    while True:
        page = (await call_tool("get_records", at))["data"]
        found += page
        if len(page) < 50: return found
        at["_before"] = page[-1]["last_modified"]
"""


def seed_data(api_client):
    api_client.put("/buckets/shop")
    for name, rows in {"orders": ORDERS, "customers": CUSTOMERS, "views": [{"id": "main", "layout": LAYOUT}]}.items():
        api_client.delete(f"{COLLECTIONS_PATH}/{name}") if api_client.get(
            f"{COLLECTIONS_PATH}/{name}"
        ).is_success else None
        api_client.put(f"{COLLECTIONS_PATH}/{name}")
        for row in rows:
            api_client.put(f"{COLLECTIONS_PATH}/{name}/records/{row['id']}", json={"data": row})


def count_records(api_client, name, **query):
    return int(api_client.head(f"{COLLECTIONS_PATH}/{name}/records", params=query).headers["total-records"])


def compute_revenue_by_country():
    country = {customer["id"]: customer["country"] for customer in CUSTOMERS}
    totals = {name: sum(order["cents"] for order in ORDERS if country[order["customer"]] == name) for name in COUNTRIES}
    return {name: total for name, total in totals.items() if total}


def has_one_wider_panel(api_client, _):
    panels = api_client.get(f"{COLLECTIONS_PATH}/views/records/main").json()["data"]["layout"]["panels"]
    return panels == [panel | {"width": 8} if panel["name"] == "panel 7" else panel for panel in LAYOUT["panels"]]


JOIN_SNIPPET = """country = {c["id"]: c["country"] for c in await rows("customers")}
total = {}
for o in await rows("orders"): total[country[o["customer"]]] = total.get(country[o["customer"]], 0) + o["cents"]
"""
TASKS = [
    Task(
        "Sum the pending orders among 600",
        [LIST_RECORDS],
        """orders = await list_all("get_records", bucket_id="shop", collection_id="orders")
sum(o["cents"] for o in orders if o["status"] == "pending")""",
        FASTMCP_PRELUDE + 'return sum(o["cents"] for o in await rows("orders") if o["status"] == "pending")',
        lambda _, value: value == sum(order["cents"] for order in ORDERS if order["status"] == "pending"),
    ),
    Task(
        "Join orders to customers, for revenue by country",
        [LIST_RECORDS],
        OUR_PRELUDE + JOIN_SNIPPET + "total",
        FASTMCP_PRELUDE + JOIN_SNIPPET + "return total",
        lambda _, value: value == compute_revenue_by_country(),
    ),
    Task(
        "Void the 60 pending orders",
        [LIST_RECORDS, RequiredOperation("patch a record", "patch_record", "patch_record")],
        """at = dict(bucket_id="shop", collection_id="orders")
for o in await list_all("get_records", **at):
    if o["status"] == "pending": await api.patch_record(**at, id=o["id"], data={"status": "void"})""",
        FASTMCP_PRELUDE
        + """todo = [o["id"] for o in await rows("orders") if o["status"] == "pending"]
at = {"bucket_id": "shop", "collection_id": "orders", "data": {"status": "void"}}
for id in todo[:MAX_WRITES]: await call_tool("patch_record", {**at, "id": id})
return len(todo[MAX_WRITES:])""",
        lambda api_client, _: (
            (count_records(api_client, "orders", status="void"), count_records(api_client, "orders", status="paid"))
            == (60, 540)
        ),
    ),
    Task(
        "Change one number in an 18 kB record",
        [
            RequiredOperation("get a record", "get_record", "get_record"),
            RequiredOperation("patch a record", "patch_record", "patch_record"),
        ],
        """at = dict(bucket_id="shop", collection_id="views", id="main")
layout = (await api.get_record(**at))["data"]["layout"]
layout["panels"][7]["width"] = 8
await api.patch_record(**at, data={"layout": layout})
None""",
        """at = {"bucket_id": "shop", "collection_id": "views", "id": "main"}
layout = (await call_tool("get_record", at))["data"]["layout"]
layout["panels"][7]["width"] = 8
await call_tool("patch_record", {**at, "data": {"layout": layout}})
return None""",
        has_one_wider_panel,
    ),
    Task(
        "Delete the 20 customers with a duplicate email",
        [LIST_RECORDS, RequiredOperation("delete a record", "delete_record", "delete_record")],
        """at, seen = dict(bucket_id="shop", collection_id="customers"), set()
for c in await list_all("get_records", **at):
    if c["email"] in seen: await api.delete_record(**at, id=c["id"])
    seen.add(c["email"])""",
        FASTMCP_PRELUDE
        + """seen = set()
for c in await rows("customers"):
    if c["email"] in seen:
        await call_tool("delete_record", {"bucket_id": "shop", "collection_id": "customers", "id": c["id"]})
    seen.add(c["email"])""",
        lambda api_client, _: (
            (count_records(api_client, "customers"), count_records(api_client, "customers", email="3@example.com"))
            == (100, 1)
        ),
    ),
]


@contextmanager
def run_task_server():
    with (
        run_kinto() as url,
        create_api_client(url, {"authorization": build_basic_auth_header(":".join(KINTO_USER))}) as api_client,
    ):
        yield TaskServer("Kinto", api_client.get("/__api__").json(), url, api_client, seed_data, TASKS)
