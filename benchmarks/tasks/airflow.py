"""Benchmark tasks for Airflow."""

from contextlib import contextmanager

from benchmarks.servers import run_airflow
from benchmarks.tasks.task import RequiredOperation, Task, TaskServer, create_api_client

VARIABLES = {
    f"url_{index:03}": f"https://{'old' if index % 4 == 0 else 'api'}.example.com/{index}" for index in range(120)
}
LIST_DAGS = RequiredOperation("list dags", "get_dags", "get_dags")


def seed_data(api_client):
    entities = [{"key": key, "value": value} for key, value in VARIABLES.items()]
    action = {"action": "create", "entities": entities, "action_on_existence": "overwrite"}
    api_client.patch("/api/v2/variables", json={"actions": [action]})
    api_client.patch("/api/v2/dags", params={"dag_id_pattern": "~", "limit": 100}, json={"is_paused": True})
    api_client.patch("/api/v2/dags/job_01", json={"is_paused": False})


def has_moved_hosts(api_client, _):
    pages = [api_client.get("/api/v2/variables", params={"limit": 100, "offset": offset}).json() for offset in (0, 100)]
    variables = {variable["key"]: variable["value"] for page in pages for variable in page["variables"]}
    return variables == {key: value.replace("old.", "new.") for key, value in VARIABLES.items()}


CHANGE_HOST_SNIPPET = """old = [v for v in found if "old." in v["value"]]
changed = [{"key": v["key"], "value": v["value"].replace("old.", "new.")} for v in old]
"""
TASKS = [
    Task(
        "Count 60 pipelines by tag",
        [LIST_DAGS],
        'from collections import Counter\nCounter(t["name"] for d in await list_all("get_dags") for t in d["tags"])',
        """from collections import Counter
return dict(Counter(t["name"] for d in (await call_tool("get_dags", {"limit": 100}))["dags"] for t in d["tags"]))""",
        lambda _, value: value == {"finance": 15, "web": 45},
    ),
    Task(
        "Start the 15 finance pipelines",
        [RequiredOperation("patch multiple dags", "patch_dags", "patch_dags")],
        '(await api.patch_dags(dag_id_pattern="~", tags=["finance"], is_paused=False))["total_entries"]',
        """at = {"dag_id_pattern": "~", "tags": ["finance"], "is_paused": False}
return (await call_tool("patch_dags", at))["total_entries"]""",
        lambda api_client, _: api_client.get("/api/v2/dags", params={"paused": False}).json()["total_entries"] == 16,
    ),
    Task(
        "Move 30 of 120 variables to another host",
        [
            RequiredOperation("list variables", "get_variables", "get_variables"),
            RequiredOperation("bulk variables", "bulk_variables", "bulk_variables"),
        ],
        'found = await list_all("get_variables")\n'
        + CHANGE_HOST_SNIPPET
        + '(await api.bulk_variables(actions=[{"action": "update", "entities": changed}]))["update"]["errors"]',
        """found = []
while True:
    page = await call_tool("get_variables", {"limit": 100, "offset": len(found)})
    found += page["variables"]
    if len(found) >= page["total_entries"]: break
"""
        + CHANGE_HOST_SNIPPET
        + 'return (await call_tool("bulk_variables", {"actions": [{"action": "update", "entities": changed}]}))'
        + '["update"]["errors"]',
        has_moved_hosts,
    ),
    Task(
        "Run a 45-second job, and wait for it",
        [
            RequiredOperation("trigger a dag run", "trigger_dag_run", "trigger_dag_run"),
            RequiredOperation("get a dag run", "get_dag_run", "get_dag_run"),
        ],
        """run = await api.trigger_dag_run(dag_id="job_01", logical_date=None, conf={"seconds": 45})
while run["state"] in ("queued", "running"):
    await asyncio.sleep(5)
    run = await api.get_dag_run(dag_id="job_01", dag_run_id=run["dag_run_id"])
run["state"]""",
        """import asyncio
run = await call_tool("trigger_dag_run", {"dag_id": "job_01", "logical_date": None, "conf": {"seconds": 45}})
while run["state"] in ("queued", "running"):
    await asyncio.sleep(5)
    run = await call_tool("get_dag_run", {"dag_id": "job_01", "dag_run_id": run["dag_run_id"]})
return run["state"]""",
        lambda _, value: value == "success",
    ),
]


@contextmanager
def run_task_server():
    with run_airflow() as server, create_api_client(server.url, {}) as api_client:
        token_response = api_client.post(
            "/auth/token", json={"username": server.user, "password": server.password}
        ).json()
        api_client.headers["authorization"] = f"Bearer {token_response['access_token']}"
        yield TaskServer("Airflow", api_client.get(server.spec).json(), server.url, api_client, seed_data, TASKS)
