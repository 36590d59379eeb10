"""Calls a live Gitea through the spec that it serves."""

import base64
import io
import json
import zipfile

import httpx
import pytest

from tests.integration.servers import run_gitea
from tests.server.test_transports import connect_client
from tests.support import MockUser, get_result_text

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def gitea():
    with run_gitea() as url_and_token:
        yield url_and_token


async def test_repository_lifecycle_from_creation_to_deletion(gitea, monkeypatch):
    url, token = gitea
    monkeypatch.setenv("OPENAPI_MCP_TOKEN", token)
    user, repository = MockUser(), {"owner": "ada", "repo": "atlas"}
    async with connect_client("stdio", "serve", f"{url}/swagger.v1.json", elicitation_callback=user) as client:

        async def call_operation(kind, name, /, **arguments):
            result = await client.call_tool(f"call_{kind}", {"name": name, "arguments": arguments})
            assert not result.is_error, get_result_text(result)
            return result.content[0]

        assert "issue_create_issue " in get_result_text(
            await client.call_tool("search_operations", {"query": "open an issue"})
        )
        await call_operation(
            "write", "create_current_user_repo", name="atlas", auto_init=True, readme="Default", default_branch="main"
        )
        issue = json.loads(
            (await call_operation("write", "issue_create_issue", **repository, title="Größe & more")).text
        )
        upload = {"base64": base64.b64encode(b"\x89PNG\0\xff").decode(), "filename": "map.png"}
        attached = await call_operation(
            "write", "issue_create_issue_attachment", **repository, index=issue["number"], attachment=upload
        )
        assert json.loads(attached.text).items() >= {"name": "map.png", "size": 6}.items()
        assert (
            await call_operation("read", "issue_list_issues", **repository, _select="[].title")
        ).text == '["Größe & more"]'
        archive = await call_operation("read", "repo_get_archive", **repository, archive="main.zip")
        assert "atlas/README.md" in zipfile.ZipFile(io.BytesIO(base64.b64decode(archive.resource.blob))).namelist()
        await call_operation("write", "repo_delete", **repository)
    assert f"DELETE {url}/api/v1/repos/ada/atlas" in user.prompts[0]
    assert httpx.get(f"{url}/api/v1/repos/ada/atlas").status_code == 404


async def test_one_call_returns_titles_of_300_issues(gitea):
    url, token = gitea
    titles = [f"Issue number {number}" for number in range(300)]
    with httpx.Client(base_url=f"{url}/api/v1", headers={"authorization": token}, timeout=60) as api_client:
        api_client.post("/user/repos", json={"name": "busy"}).raise_for_status()
        for title in titles:
            api_client.post("/repos/ada/busy/issues", json={"title": title}).raise_for_status()
        raw_chars = sum(
            len(api_client.get(f"/repos/ada/busy/issues?limit=50&page={page}").text) for page in range(1, 7)
        )
    async with connect_client("stdio", "serve", f"{url}/swagger.v1.json", "-H", f"Authorization: {token}") as client:
        arguments = {"owner": "ada", "repo": "busy", "limit": 100, "_pages": 10, "_select": "[].title"}
        result = await client.call_tool("call_read", {"name": "issue_list_issues", "arguments": arguments})
    print(f"{len(get_result_text(result)):,} characters, of {raw_chars:,}")
    assert sorted(json.loads(result.content[0].text)) == sorted(titles)
    assert "No more remain" in get_result_text(result)
    assert len(get_result_text(result)) <= raw_chars / 10
