"""Benchmark tasks for Superset."""

import json
import tempfile
from contextlib import contextmanager
from functools import partial

from benchmarks.servers import run_superset
from benchmarks.tasks.task import RequiredOperation, Task, TaskServer, create_api_client

CHART_TYPES = ("table", "pie", "table")
LABEL_COLORS = {f"series {number}": f"#{number * 9973 % 0xFFFFFF:06x}" for number in range(1500)}
LIST_CHARTS = RequiredOperation("get a list of charts", "get_api_v1_chart", "Get_a_list_of_charts")
LIST_DASHBOARDS = RequiredOperation("get a list of dashboards", "get_api_v1_dashboard", "Get_a_list_of_dashboards")
FETCH_CHARTS_SNIPPET = """charts = []
for page in range(99):
    reply = await call_tool("Get_a_list_of_charts", {"q": {"page": page, "page_size": 100}})
    charts += reply["result"]
    if len(charts) >= reply["count"]: break
"""


def fetch_rows(api_client, resource, **query):
    pages = [
        api_client.get(
            f"/api/v1/{resource}/", params={"q": json.dumps({"page": page_number, "page_size": 100} | query)}
        )
        for page_number in (0, 1)
    ]
    return [row for page in pages for row in page.json()["result"]]


def seed_data(directory, api_client):
    if not fetch_rows(api_client, "database"):
        database = {"database_name": "d", "sqlalchemy_uri": f"sqlite:///{directory}/d.db", "allow_file_upload": True}
        api_client.post("/api/v1/database/", json=database)
        form = {"type": "csv", "table_name": "sales"}
        api_client.post("/api/v1/database/1/upload/", data=form, files={"file": ("s.csv", b"a,b\n1,2\n")})
    for resource in ("chart", "dashboard"):
        if ids := [row["id"] for row in fetch_rows(api_client, resource)]:
            api_client.delete(f"/api/v1/{resource}/", params={"q": json.dumps(ids)})
    dashboard_ids = []
    for number in range(30):
        dashboard = {"dashboard_title": f"Board {number}", "slug": f"b{number}"}
        if number == 0:
            dashboard["json_metadata"] = json.dumps({"refresh_frequency": 60, "label_colors": LABEL_COLORS})
        dashboard_ids.append(api_client.post("/api/v1/dashboard/", json=dashboard).json()["id"])
    for number in range(120):
        chart = {"slice_name": f"{'Draft' if number < 40 else 'Sales'} {number}", "viz_type": CHART_TYPES[number % 3]}
        source = {"datasource_id": 1, "datasource_type": "table", "dashboards": [dashboard_ids[number % 27]]}
        api_client.post("/api/v1/chart/", json=chart | source)


def has_new_refresh_frequency(api_client, _):
    metadata = json.loads(api_client.get("/api/v1/dashboard/b0").json()["result"]["json_metadata"])
    return (metadata["refresh_frequency"], metadata["label_colors"]) == (300, LABEL_COLORS)


EDIT_METADATA_SNIPPET = """settings = json.loads(board["json_metadata"])
settings["refresh_frequency"] = 300
"""
TASKS = [
    Task(
        "Count 120 charts by kind",
        [LIST_CHARTS],
        'from collections import Counter\nCounter(c["viz_type"] for c in await list_all("get_api_v1_chart"))',
        FETCH_CHARTS_SNIPPET + 'from collections import Counter\nreturn dict(Counter(c["viz_type"] for c in charts))',
        lambda _, value: value == {"table": 80, "pie": 40},
    ),
    Task(
        "Find the dashboards with no chart",
        [LIST_CHARTS, LIST_DASHBOARDS],
        """used = {d["id"] for c in await list_all("get_api_v1_chart") for d in c["dashboards"]}
[d["slug"] for d in await list_all("get_api_v1_dashboard") if d["id"] not in used]""",
        FETCH_CHARTS_SNIPPET
        + """used = {d["id"] for c in charts for d in c["dashboards"]}
boards = (await call_tool("Get_a_list_of_dashboards", {"q": {"page_size": 100}}))["result"]
return [d["slug"] for d in boards if d["id"] not in used]""",
        lambda _, value: sorted(value) == ["b27", "b28", "b29"],
    ),
    Task(
        "Rename the 40 draft charts",
        [LIST_CHARTS, RequiredOperation("update a chart", "put_api_v1_chart_pk", "Update_a_chart")],
        """for c in await list_all("get_api_v1_chart"):
    if c["slice_name"].startswith("Draft"):
        await api.put_api_v1_chart_pk(pk=c["id"], slice_name="Final" + c["slice_name"][5:])""",
        FETCH_CHARTS_SNIPPET
        + """for c in charts:
    if c["slice_name"].startswith("Draft"):
        await call_tool("Update_a_chart", {"pk": c["id"], "slice_name": "Final" + c["slice_name"][5:]})""",
        lambda api_client, _: (
            sorted(row["slice_name"][:5] for row in fetch_rows(api_client, "chart")) == ["Final"] * 40 + ["Sales"] * 80
        ),
    ),
    Task(
        "Change one number in a 39 kB dashboard",
        [
            RequiredOperation(
                "get a dashboard", "get_api_v1_dashboard_id_or_slug", "Get_a_dashboard_detail_information"
            ),
            RequiredOperation("update a dashboard", "put_api_v1_dashboard_pk", "Update_a_dashboard"),
        ],
        'board = (await api.get_api_v1_dashboard_id_or_slug(id_or_slug="b0"))["result"]\n'
        + EDIT_METADATA_SNIPPET
        + 'await api.put_api_v1_dashboard_pk(pk=board["id"], json_metadata=json.dumps(settings))\nNone',
        'import json\nboard = (await call_tool("Get_a_dashboard_detail_information", {"id_or_slug": "b0"}))["result"]\n'
        + EDIT_METADATA_SNIPPET
        + 'await call_tool("Update_a_dashboard", {"pk": board["id"], "json_metadata": json.dumps(settings)})'
        + "\nreturn None",
        has_new_refresh_frequency,
    ),
]


@contextmanager
def run_task_server():
    with (
        run_superset() as server,
        create_api_client(server.url, {}) as api_client,
        tempfile.TemporaryDirectory() as directory,
    ):
        credentials = {"username": server.user, "password": server.password, "provider": "db"}
        token = api_client.post("/api/v1/security/login", json=credentials).json()["access_token"]
        api_client.headers["authorization"] = f"Bearer {token}"
        api_client.headers["x-csrftoken"] = api_client.get("/api/v1/security/csrf_token/").json()["result"]
        api_client.headers["cookie"] = f"session={api_client.cookies['session']}"
        yield TaskServer(
            "Superset", api_client.get(server.spec).json(), server.url, api_client, partial(seed_data, directory), TASKS
        )
