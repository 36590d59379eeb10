"""Runs the read cases of `openapi-mcp test` against a live Gitea and a live Kinto, with no `test` settings."""

import base64
import time

import httpx
import pytest

from openapi_mcp import Bridge
from openapi_mcp.contract.reads import run_read_cases
from tests.integration.servers import KINTO_USER, run_gitea, run_kinto
from tests.support import wait_until

pytestmark = pytest.mark.anyio
PASSWORD = "made-up-Pass-1"
REPOSITORY = "/repos/acme/atlas"
SNAPSHOT_PATHS = (
    "/admin/users /orgs /orgs/acme/teams /repos/search /notifications?all=true /user/starred /user/following".split()
    + [
        f"{REPOSITORY}/{name}"
        for name in "issues?state=all issues/comments branches tags releases labels milestones hooks wiki/pages".split()
    ]
)


def encode_base64(text):
    return base64.b64encode(text.encode()).decode()


def seed_gitea(client):
    """Create what a small team has after a week: two users, an organization, and two repositories with activity."""

    def send(method, path, as_user="ada", **body):
        response = client.request(method, path, json=body, headers={"sudo": as_user})
        assert response.is_success, (path, response.text)
        return response.json() if response.content else None

    send("POST", "/admin/users", username="bob", email="bob@example.com", password=PASSWORD, must_change_password=False)
    send("PUT", "/user/following/bob")
    send("POST", "/orgs", username="acme")
    send("POST", "/orgs/acme/labels", name="urgent", color="#ff0000")
    team = send("POST", "/orgs/acme/teams", name="developers", permission="write", units=["repo.code", "repo.issues"])
    send("PUT", f"/teams/{team['id']}/members/bob")
    for path, name in (("/user/repos", "notes"), ("/orgs/acme/repos", "atlas")):
        send("POST", path, name=name, auto_init=True, readme="Default", default_branch="main")
    send("PUT", f"/teams/{team['id']}/repos/acme/atlas")
    send("PUT", f"{REPOSITORY}/collaborators/bob", permission="write")
    send("PUT", "/user/starred/acme/atlas")
    send("POST", f"{REPOSITORY}/contents/main.py", content=encode_base64("print(1)\n"))
    send("POST", f"{REPOSITORY}/contents/docs/guide.md", content=encode_base64("# Guide\n"), new_branch="guide")
    send("POST", f"{REPOSITORY}/tags", tag_name="v1.0", target="main", message="First release")
    send("POST", f"{REPOSITORY}/releases", tag_name="v1.0", name="First release")
    label = send("POST", f"{REPOSITORY}/labels", name="bug", color="#00ff00")
    milestone = send("POST", f"{REPOSITORY}/milestones", title="Launch")
    for number in range(1, 6):
        fields = {"labels": [label["id"]], "milestone": milestone["id"], "assignees": ["bob"]} if number % 2 else {}
        send("POST", f"{REPOSITORY}/issues", title=f"Problem {number}", **fields)
    for number in range(3):
        send("POST", f"{REPOSITORY}/issues/1/comments", "bob", body=f"Comment {number}")
    pull = send("POST", f"{REPOSITORY}/pulls", title="Add a guide", head="guide", base="main")
    send("POST", f"{REPOSITORY}/pulls/{pull['number']}/reviews", "bob", event="COMMENT", body="Looks right")
    send("POST", f"{REPOSITORY}/wiki/new", title="Home", content_base64=encode_base64("Welcome"))
    wait_until(lambda: send("GET", "/notifications") and send("GET", f"{REPOSITORY}/pulls")[0]["mergeable"], 60)


def sort_units(members):
    """Gitea lists a team's `units` in random order."""
    return members | {"units": sorted(members["units"])} if "units" in members else members


def fetch_snapshot(client):
    return [client.get(path).raise_for_status().json(object_hook=sort_units) for path in SNAPSHOT_PATHS]


def wait_for_stable_snapshot(client):
    """Return the bodies of `SNAPSHOT_PATHS`, once Gitea's background queues no longer change them."""
    previous = None
    while (snapshot := fetch_snapshot(client)) != previous:
        previous = snapshot
        time.sleep(3)
    return snapshot


def list_findings(cases):
    return {(case.name, problem.code, *problem.values) for case in cases for problem in case.problems}


async def test_gitea_reads_are_covered_without_config_and_change_nothing(monkeypatch):
    with (
        run_gitea() as (url, token),
        httpx.Client(base_url=f"{url}/api/v1", headers={"authorization": token}, timeout=60) as client,
    ):
        seed_gitea(client)
        snapshot = wait_for_stable_snapshot(client)
        monkeypatch.setenv("OPENAPI_MCP_TOKEN", token)
        async with Bridge.from_spec(f"{url}/swagger.v1.json") as bridge:
            cases = await run_read_cases(bridge, lambda *_: None)
        assert wait_for_stable_snapshot(client) == snapshot
    tested_names = {case.name for case in cases if case.skip is None}
    print(f"{len(tested_names)} of {len(cases)} reads were tested")
    assert len(tested_names) >= 0.7 * len(cases)
    assert tested_names >= {"repo_get", "issue_get_comment", "repo_get_pull_review", "repo_get_wiki_page", "get_tree"}
    findings = list_findings(cases)
    assert ("issue_get_issue", "wrong-type", "assignees") in findings  # Go encodes an empty slice as null
    messages = " ".join(problem.message for case in cases for problem in case.problems)
    assert not any(value in messages for value in ("acme", "atlas", "bob", "example.com"))


async def test_kinto_ids_are_found_through_three_levels_of_collections():
    with run_kinto() as base_url, httpx.Client(base_url=base_url, auth=KINTO_USER) as client:
        for path in ("empty", "shop", "shop/groups/staff", "shop/collections/drafts", "shop/collections/orders"):
            client.put(f"/buckets/{path}").raise_for_status()
        for number in range(7):
            client.post("/buckets/shop/collections/orders/records", json={"data": {"n": number}}).raise_for_status()
        auth = dict(zip(("username", "password"), KINTO_USER, strict=True))
        async with Bridge.from_spec(f"{base_url}/__api__", base_url=base_url, auth=auth) as bridge:
            cases = await run_read_cases(bridge, lambda *_: None)
    assert {case.name for case in cases} >= {"get_bucket", "get_group", "get_record"}
    # Nothing in the declaration of /contribute.json shows that it is a read.
    assert {case.name: case.skip.code for case in cases if case.skip} == {"contribute": "side-effect"}
    assert list_findings(cases) == {("version", "error-status", "500")}  # this installation has no version.json
