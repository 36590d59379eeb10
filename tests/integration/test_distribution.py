"""Tests the distributed artifacts: the wheel, a generated project, deployment files, the Action and the hook."""

import json
import os
import re
import shlex
import shutil
import sys

import kubernetes_validate
import pytest
import yaml
from mcp import Client, StdioServerParameters

from tests.integration.conftest import REAL_ENVIRON, run_command
from tests.integration.servers import run_valkey
from tests.support import ROOT, find_free_port, get_result_text, make_spec, run_cli, write_file

pytestmark = pytest.mark.anyio


async def test_dockerfile_build_stage_and_generated_project_run(api, tmp_path):
    """Run the Dockerfile's build stage without Docker, with /source and /opt/app relocated to `tmp_path`."""
    stage = (ROOT / "deploy/Dockerfile").read_text().split("FROM ")[1]
    stage = stage.replace("/source", f"{tmp_path}/source").replace("/opt/app", f"{tmp_path}/app")
    (tmp_path / "source").mkdir()
    for instruction, operands in re.findall(r"(?m)^(COPY|RUN) (.*)", stage):
        command = (
            f"cp -r {operands}"
            if instruction == "COPY"
            else operands.replace("python -m", f"{shlex.quote(sys.executable)} -m")
        )
        run_command("sh", "-c", command, cwd=ROOT, env=REAL_ENVIRON)
    assert "sample data" in run_command(tmp_path / "app/bin/openapi-mcp", "demo", cwd="/")

    run_command(tmp_path / "app/bin/openapi-mcp", "generate", ROOT / "specs/split/openapi.yaml", "--base-url", api.url)
    run_command(sys.executable, "-m", "venv", "clean")
    run_command("clean/bin/pip", "install", "-c", ROOT / "constraints.txt", "./notes-mcp", env=REAL_ENVIRON)
    shutil.rmtree("notes-mcp")
    api.set_response([{"name": "Inbox"}])
    command = StdioServerParameters(command=str(tmp_path / "clean/bin/notes-mcp"), args=["--locked"], cwd="/")
    async with Client(command) as client:
        assert get_result_text(await client.call_tool("list_folders", {})) == '[{"name":"Inbox"}]'


def test_pod_memory_limit_fits_the_script_limits():
    limits = yaml.safe_load((ROOT / "deploy/config/openapi-mcp.yaml").read_bytes())["script_limits"]
    deployment = next(yaml.safe_load_all((ROOT / "deploy/kubernetes/bridge.yaml").read_bytes()))
    memory_limit = deployment["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["memory"]
    required_bytes = 500_000_000 + limits["running"] * (limits["memory_bytes"] + 150_000_000)
    assert int(memory_limit.removesuffix("Gi")) * 2**30 >= required_bytes


def test_compose_and_kubernetes_files_are_valid(api, monkeypatch):
    api.set_response(make_spec({"GET /r": {"summary": "Read"}}))
    variables = {"SPEC_URL": api.url, "OPENAPI_MCP_PUBLIC_URL": "https://mcp.example.com/mcp"}
    variables |= {"OPENAPI_MCP_ACCESS_TOKEN": "t", "OPENAPI_MCP_STATE_KEY": "k" * 32, "VALKEY_PASSWORD": "p"}
    resolved_config = run_command(
        "docker-compose", "-f", ROOT / "deploy/compose.yaml", "config", "--format", "json", env=os.environ | variables
    )
    for name, value in json.loads(resolved_config)["services"]["bridge-b"]["environment"].items():
        monkeypatch.setenv(name, value)
    assert os.environ["OPENAPI_MCP_STORE"] == "redis://:p@valkey:6379"
    with run_valkey(find_free_port()) as store:
        monkeypatch.setenv("OPENAPI_MCP_STORE", store)
        assert run_cli("doctor", "-c", ROOT / "deploy/config/openapi-mcp.yaml").exit_code == 0
    manifests = [
        manifest for file in ROOT.glob("deploy/kubernetes/*") for manifest in yaml.safe_load_all(file.read_bytes())
    ]
    assert [kubernetes_validate.validate(manifest, "1.34", strict=True) is not False for manifest in manifests] == [
        True
    ] * 5


def test_action_passes_actionlint_and_its_script_runs(tmp_path):
    run_command("actionlint", ".github/workflows/ci.yml", cwd=ROOT)
    run_command("git", "init", "-q")
    run_cli("lock", write_file("my spec.yaml", make_spec({"GET /r": {"summary": "Read"}})))
    run_command("git", "add", ".")
    run_command("git", "-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-qm", "Base")
    run_cli(
        "lock", write_file("my spec.yaml", make_spec({"GET /r": {"summary": "Read"}, "POST /r": {"summary": "Add"}}))
    )
    script = yaml.safe_load((ROOT / "action.yml").read_bytes())["runs"]["steps"][-1]["run"]
    inputs = {"SPEC": "my spec.yaml", "LOCK": "openapi-mcp.lock.json", "BASE": "HEAD", "FAIL_ON_DIFF": "false"}
    environ = os.environ | inputs | {"RUNNER_TEMP": str(tmp_path / "home"), "GITHUB_STEP_SUMMARY": "summary.md"}
    (tmp_path / "home/openapi-mcp").mkdir()
    run_command("bash", "-eo", "pipefail", "-c", script, env=environ)
    assert "Risky: `write-added`" in (tmp_path / "summary.md").read_text()
    with pytest.raises(AssertionError):
        run_command("bash", "-eo", "pipefail", "-c", script, env=environ | {"FAIL_ON_DIFF": "true"})
    run_cli("lock", write_file("my spec.yaml", make_spec({"GET /undescribed": {}})))
    strict_environ = environ | {"FAIL_ON": "warning", "BASELINE": "known.json"}
    with pytest.raises(AssertionError):
        run_command("bash", "-eo", "pipefail", "-c", script, env=strict_environ)
    run_cli("check", "my spec.yaml", "--baseline", "known.json", "--update-baseline")
    run_command("bash", "-eo", "pipefail", "-c", script, env=strict_environ)


def test_pre_commit_hook_is_valid_and_runs():
    run_command("pre-commit", "validate-manifest", ROOT / ".pre-commit-hooks.yaml")
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_bytes())
    assert run_command(*hook["entry"].split(), ROOT / "specs/demo.yaml").startswith("No findings")
