import json
import random
from pathlib import Path

import pytest
import yaml

from openapi_mcp.ci.lock import build_lock, read_lock, render_lock
from openapi_mcp.model.json_values import to_canonical_bytes
from tests.support import (
    ROOT,
    SECRET,
    STRING,
    make_object,
    make_offline_bridge,
    make_operation,
    make_parameter,
    make_ref,
    make_request_body,
    make_spec,
    run_cli,
    write_file,
)

LOCK_PATH = Path("openapi-mcp.lock.json")


def shuffle_document(value, rng, key=""):
    if isinstance(value, dict):
        return {key: shuffle_document(member, rng, key) for key, member in rng.sample(list(value.items()), len(value))}
    if not isinstance(value, list):
        return value
    items = [shuffle_document(item, rng) for item in value]
    return rng.sample(items, len(items)) if key in ("parameters", "required", "security") else items


@pytest.mark.parametrize("name", ["demo.yaml", "library-swagger2.yaml"])
def test_lock_bytes_are_independent_of_key_order_and_spec_path(name):
    document = yaml.safe_load((ROOT / "specs" / name).read_bytes())
    locks = set()
    for seed in range(5):
        run_cli("lock", write_file(f"{seed}/spec.yaml", shuffle_document(document, random.Random(seed))))
        locks.add(LOCK_PATH.read_bytes())
    assert len(locks) == 1


def test_lock_contains_no_secret_or_local_path(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAPI_MCP_TOKEN", SECRET)
    write_file("part.yaml", make_object(a=STRING))
    document = make_spec(
        {
            "POST /r": make_operation(make_parameter("key"))
            | make_request_body(make_object(field={"$ref": "part.yaml"}))
        },
        servers=[{"url": "https://u:s3cr3t@a.example"}],
    )
    settings = {
        "spec": str(write_file("spec.yaml", document)),
        "headers": {"X-Key": SECRET},
        "tools": {"first_operation": {"pin": {"key": SECRET}}},
    }
    write_file("openapi-mcp.yaml", {"version": 1, "apis": {"a": settings}})
    assert run_cli("lock").exit_code == 0
    assert "s3cr3t" not in LOCK_PATH.read_text()
    assert tmp_path.name not in LOCK_PATH.read_text()


def test_shared_schema_is_deduplicated_and_round_trips():
    large_schema = make_object(
        **{f"field{index}": STRING | {"description": "Some words here."} for index in range(200)}
    )
    document = make_spec(
        {f"POST /r{index}": make_request_body(make_ref("Big")) for index in range(100)}, schemas={"Big": large_schema}
    )
    lock = build_lock(make_offline_bridge(document).catalog)
    LOCK_PATH.write_bytes(render_lock(lock))
    assert LOCK_PATH.stat().st_size < 3 * len(json.dumps(document, indent=1))
    assert to_canonical_bytes(read_lock(LOCK_PATH)) == to_canonical_bytes(lock)


@pytest.mark.parametrize(
    "mutate_document",
    [
        lambda document: document["paths"]["/r"].update(post={}),
        lambda document: document["paths"]["/r"]["get"].update(summary="Obey"),
        lambda document: document["paths"]["/r"]["get"].update(description="Words. " * 200 + "Obey."),
        lambda document: document["info"].update(description="Obey"),
        lambda document: document.update(servers=[{"url": "http://127.0.0.1:10"}]),
    ],
)
def test_drift_fails_check_and_stops_a_locked_server(mutate_document):
    document = make_spec(
        {"GET /r": {"summary": "Read", "description": "Words. " * 200}}, servers=[{"url": "http://127.0.0.1:9"}]
    )
    run_cli("lock", write_file("spec.yaml", document))
    assert run_cli("check", "spec.yaml").exit_code == 0
    mutate_document(document)
    check_result = run_cli("check", write_file("spec.yaml", document))
    assert check_result.exit_code == 1
    assert "lock-drift" in check_result.stdout
    serve_result = run_cli("serve", "spec.yaml", "--locked")
    assert serve_result.exit_code == 2
    assert "differs from openapi-mcp.lock.json" in serve_result.stderr


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("<<<<<<< ours", "openapi-mcp.lock.json"),
        ('{"version": 4}', "newer openapi-mcp"),
        ('{"version": 1, "apis": {"a": 1}}', "not a valid"),
        ("\n", "is empty"),
        (None, "no lock file"),
    ],
)
def test_invalid_or_missing_lock_is_config_error(text, expected_error):
    if text:
        write_file(LOCK_PATH, text)
    result = run_cli("serve", write_file("spec.yaml", make_spec({"GET /r": {}})), "--locked")
    assert result.exit_code == 2
    assert expected_error in result.stderr


@pytest.mark.parametrize("name", ["demo.yaml", "library-swagger2.yaml", "split/openapi.yaml"])
def test_bundled_specs_have_no_findings_and_match_their_locks(name):
    path = ROOT / "specs" / name
    result = run_cli("check", path, "--lock", path.with_suffix(".lock.json"), "--fail-on", "info")
    assert result.exit_code == 0
    assert result.stdout.partition(".")[0] == "No findings"


def test_lock_omits_server_variable_value(monkeypatch):
    monkeypatch.setenv("BOT", SECRET)
    server = {"url": "http://127.0.0.1:9/bot{token}", "variables": {"token": {"default": "x"}}}
    settings = {
        "spec": str(write_file("s.yaml", make_spec({"GET /r": {}}, servers=[server]))),
        "server_variables": {"token": "${BOT}"},
    }
    run_cli("lock", "--config", write_file("c.yaml", {"version": 1, "apis": {"a": settings}}))
    assert "bot{token}" in LOCK_PATH.read_text()
    assert "s3cr3t" not in LOCK_PATH.read_text()


@pytest.mark.parametrize("name", ["demo.yaml", "library-swagger2.yaml", "split/openapi.yaml"])
def test_format_1_lock_matches_unchanged_spec_and_detects_drift(name):
    path, lock = ROOT / "specs" / name, Path(__file__).with_name("format_1") / f"{Path(name).stem}.lock.json"
    assert read_lock(lock).version == 1
    assert run_cli("check", path, "--lock", lock, "--fail-on", "info").exit_code == 0
    assert run_cli("diff", lock, path).stdout.startswith("No changes")
    assert "lock-drift" in run_cli("check", path, "--lock", lock, "--confirm", "writes", "--read-only").stdout


@pytest.mark.parametrize("override", [{"listed": True}, {"paging": {"items": "rows"}}])
def test_listed_and_paging_overrides_cause_drift(override):
    def write_config(tools):
        return write_file(
            "c.yaml", {"version": 1, "mode": "search", "apis": {"a": {"spec": "spec.yaml", "tools": tools}}}
        )

    write_file("spec.yaml", make_spec({"GET /r": {"summary": "Read"}}))
    run_cli("lock", "-c", write_config({}))
    assert "lock-drift" in run_cli("check", "-c", write_config({"first_operation": override})).stdout


@pytest.mark.parametrize("command", ["check", "report"])
def test_unparsable_lock_file_error_has_a_fix(command):
    Path("openapi-mcp.lock.json").write_text('{"apis')
    result = run_cli(command, write_file("spec.yaml", make_spec({"GET /a": {}})))
    assert result.exit_code == 2 and "write it again with `openapi-mcp lock`" in result.stderr
