"""Benchmark tasks for Gitea."""

import base64
from contextlib import contextmanager

from benchmarks.tasks.task import RequiredOperation, Task, TaskServer, create_api_client
from tests.integration.servers import run_gitea

REPO_PATH = "/repos/ada/atlas"
INI_CONTENT = "".join(f"option_{number} = {number * 7}\n" for number in range(900)) + "timeout = 30\n"
LIST_ISSUES = RequiredOperation("list issues of a repository", "issue_list_issues", "issueListIssues")
OUR_PRELUDE = 'R = dict(owner="ada", repo="atlas")\n'
FASTMCP_PRELUDE = 'R = {"owner": "ada", "repo": "atlas"}\n'
FETCH_ISSUES_SNIPPET = """issues = []
for page in range(1, 99):
    rows = (await call_tool("issueListIssues", {**R, "page": page, "limit": 50}))["result"]
    issues += rows
    if len(rows) < 50: break
"""


def seed_data(api_client):
    api_client.delete(REPO_PATH)
    api_client.post("/user/repos", json={"name": "atlas", "auto_init": True})
    api_client.post(f"{REPO_PATH}/labels", json={"name": "bug", "color": "#ee0701"})
    api_client.post(f"{REPO_PATH}/contents/app.ini", json={"content": base64.b64encode(INI_CONTENT.encode()).decode()})
    for number in range(1, 131):
        kind = "crash" if number <= 95 else "stale" if number <= 125 else "idea"
        api_client.post(
            f"{REPO_PATH}/issues", json={"title": f"{kind}: case {number}", "body": f"Seen in part {number % 4}."}
        )
        if number % 3 == 0:
            text = "A regression." if number % 30 == 0 else "Me too."
            api_client.post(f"{REPO_PATH}/issues/{number}/comments", json={"body": text})


def count_issues(api_client, **query):
    return int(api_client.get(f"{REPO_PATH}/issues", params=query).headers["x-total-count"])


TASKS = [
    Task(
        "Count open issues by the part they name",
        [LIST_ISSUES],
        OUR_PRELUDE
        + 'from collections import Counter\nCounter(i["body"][-2] for i in await list_all("issue_list_issues", **R))',
        FASTMCP_PRELUDE
        + FETCH_ISSUES_SNIPPET
        + 'from collections import Counter\nreturn dict(Counter(i["body"][-2] for i in issues))',
        lambda _, value: value == {"0": 32, "1": 33, "2": 33, "3": 32},
    ),
    Task(
        "Find the issues whose comments report a regression",
        [
            LIST_ISSUES,
            RequiredOperation("list all comments in a repository", "issue_get_repo_comments", "issueGetRepoComments"),
        ],
        OUR_PRELUDE
        + """hit = {c["issue_url"] for c in await list_all("issue_get_repo_comments", **R) if "regression" in c["body"]}
[i["title"] for i in await list_all("issue_list_issues", **R) if i["html_url"] in hit]""",
        FASTMCP_PRELUDE
        + FETCH_ISSUES_SNIPPET
        + """comments = (await call_tool("issueGetRepoComments", R))["result"]
hit = {c["issue_url"] for c in comments if "regression" in c["body"]}
return [i["title"] for i in issues if i["html_url"] in hit]""",
        lambda _, value: sorted(title.split()[-1] for title in value) == ["120", "30", "60", "90"],
    ),
    Task(
        "Label the 95 crashes",
        [LIST_ISSUES, RequiredOperation("add a label to an issue", "issue_add_label", "issueAddLabel")],
        OUR_PRELUDE
        + """for i in await list_all("issue_list_issues", **R):
    if i["title"].startswith("crash"): await api.issue_add_label(**R, index=i["number"], labels=["bug"])""",
        FASTMCP_PRELUDE
        + FETCH_ISSUES_SNIPPET
        + """todo = [i for i in issues if i["title"].startswith("crash") and not i["labels"]]
for i in todo[:MAX_WRITES]: await call_tool("issueAddLabel", {**R, "index": i["number"], "labels": ["bug"]})
return len(todo[MAX_WRITES:])""",
        lambda api_client, _: count_issues(api_client, labels="bug") == 95,
    ),
    Task(
        "Close the 30 stale issues",
        [LIST_ISSUES, RequiredOperation("edit an issue", "issue_edit_issue", "issueEditIssue")],
        OUR_PRELUDE
        + """for i in await list_all("issue_list_issues", **R, q="stale"):
    await api.issue_edit_issue(**R, index=i["number"], state="closed")""",
        FASTMCP_PRELUDE
        + """for i in (await call_tool("issueListIssues", {**R, "q": "stale", "limit": 50}))["result"]:
    await call_tool("issueEditIssue", {**R, "index": i["number"], "state": "closed"})""",
        lambda api_client, _: count_issues(api_client, state="closed") == 30,
    ),
    Task(
        "Change one line of a 16 kB file",
        [
            RequiredOperation("get the contents of a file", "repo_get_contents", "repoGetContents"),
            RequiredOperation("update a file", "repo_update_file", "repoUpdateFile"),
        ],
        """import base64
R = dict(owner="ada", repo="atlas", filepath="app.ini")
f = await api.repo_get_contents(**R)
new = base64.b64decode(f["content"]).replace(b"timeout = 30", b"timeout = 60")
await api.repo_update_file(**R, sha=f["sha"], content=base64.b64encode(new).decode())
None""",
        """import base64
R = {"owner": "ada", "repo": "atlas", "filepath": "app.ini"}
f = await call_tool("repoGetContents", R)
new = base64.b64decode(f["content"]).replace(b"timeout = 30", b"timeout = 60")
await call_tool("repoUpdateFile", {**R, "sha": f["sha"], "content": base64.b64encode(new).decode()})
return None""",
        lambda api_client, _: (
            api_client.get(f"{REPO_PATH}/raw/app.ini").text == INI_CONTENT.replace("timeout = 30", "timeout = 60")
        ),
    ),
]


@contextmanager
def run_task_server():
    with run_gitea() as (url, token), create_api_client(f"{url}/api/v1", {"authorization": token}) as api_client:
        yield TaskServer(
            "Gitea", api_client.get(f"{url}/swagger.v1.json").json(), f"{url}/api/v1", api_client, seed_data, TASKS
        )
