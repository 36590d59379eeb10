"""Tests the `usage` command, and the audit fields that it reads."""

import gzip
import json
import random
import tracemalloc
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner
from mcp import MCPError

from openapi_mcp.bridge.audit import AuditLine
from openapi_mcp.cli.usage import usage
from openapi_mcp.model.errors import CallRejectedError
from openapi_mcp.setup.usage.counters import MAX_DISTINCT_KEYS
from openapi_mcp.setup.usage.summary import UsageAggregator
from openapi_mcp.setup.usage.tables import build_tables
from tests.support import (
    MockUser,
    connect_in_memory,
    connect_over_http,
    make_array,
    make_object,
    make_operation,
    make_parameter,
    make_ref,
    make_request_body,
    make_spec,
    run_server,
    write_file,
)

INTEGER = {"type": "integer"}
ID = make_parameter("id", "path", INTEGER)
TOY = make_object(size=INTEGER, labels={"type": "object", "additionalProperties": make_object(rank=INTEGER)})
SPEC = make_spec(
    {
        "GET /pets": make_operation(make_parameter("limit", schema=INTEGER), operationId="list_pets"),
        "POST /pets": make_operation(
            operationId="add_pet", **make_request_body(make_object(toys=make_array(make_ref("Toy"))))
        ),
        "GET /pets/{id}": make_operation(ID, operationId="get_pet"),
        "DELETE /pets/{id}": make_operation(ID, operationId="delete_pet"),
    },
    schemas={"Toy": TOY | {"additionalProperties": False}},
)


def make_line(tool="list_pets", **fields):
    return json.dumps({"message": "call"} | AuditLine(caller="ada", tool=tool, **{"outcome": "ok"} | fields).to_dict())


def run_usage(*arguments, **options):
    result = CliRunner().invoke(usage, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == 0, result.output
    return result


def get_report(*arguments, **options):
    return json.loads(run_usage(*arguments, "--format", "json", **options).stdout)


def get_rows(items):
    return {tuple(item.values()) for item in items}


def get_audit_lines(caplog):
    return [record.msg for record in caplog.records if isinstance(record.msg, AuditLine)]


@pytest.mark.anyio
@pytest.mark.parametrize("log_format", ["json", "text"])
async def test_report_agrees_with_seeded_run(api, log_format):
    api.handler = lambda exchange: exchange.respond({"id": 1}, 503 if "limit=13" in exchange.path else 200)
    apis = {"pets": {"spec": str(write_file("spec.yaml", SPEC)), "base_url": api.url, "retries": 0}}
    config = write_file("config.yaml", {"version": 1, "apis": apis, "server": {"log_format": log_format}})
    calls = {
        "ok": ("list_pets", {}),
        "unavailable": ("list_pets", {"limit": 13}),
        "invalid": ("list_pets", {"limit": "private-value"}),
        "unknown": ("find_pets", {}),
        "accept": ("delete_pet", {"id": 1}),
        "decline": ("delete_pet", {"id": 2}),
    }
    kinds = [*calls, *random.Random(7).choices(list(calls), k=30)]
    user = MockUser()
    with run_server("-c", config) as server:
        async with connect_over_http(server.url.split()[0], elicitation_callback=user) as client:
            for kind in kinds:
                user.action = kind
                with suppress(MCPError):
                    await client.call_tool(*calls[kind])
    report, counts = get_report(str(server.log), "-c", config), Counter(kinds)
    assert {tool["tool"]: (tool["calls"], tool["errors"]) for tool in report["tools"]} == {
        "list_pets": (
            counts["ok"] + counts["unavailable"] + counts["invalid"],
            counts["unavailable"] + counts["invalid"],
        ),
        "delete_pet": (counts["accept"] + counts["decline"], counts["decline"]),
        "(unknown)": (counts["unknown"], counts["unknown"]),
        "get_pet": (0, 0),  # only the record reads of delete_pet
    }
    assert get_rows(report["failures"]) == {
        ("list_pets", "HTTP 503", counts["unavailable"]),
        ("list_pets", "Invalid arguments, nothing was sent", counts["invalid"]),
        ("delete_pet", "Confirmation declined", counts["decline"]),
        ("(unknown)", "No such tool for this caller", counts["unknown"]),
    }
    assert get_rows(report["rejected_arguments"]) == {("list_pets", "limit", counts["invalid"])}
    assert get_rows(report["unknown_tools"]) == {("find_pets", counts["unknown"])}
    assert report["unused_tools"] == ["add_pet", "get_pet"]
    assert "private-value" not in server.log.read_text()


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("add_pet", {"toys": [{"size": "a"}, {"size": "b"}]}, {"rejected_arguments": ("toys[].size",)}),
        ("add_pet", {"toys": [{"labels": {"ada": {"rank": "a"}}}]}, {"rejected_arguments": ("toys[].labels.*.rank",)}),
        ("list_pets", {"limt": 1}, {"rejected_arguments": ("limt",)}),
        ("list_pets", {"ada@example.com": 1, "a" * 65: 1}, {"rejected_arguments": ("*",)}),
        ("list_pets", {"_select": "["}, {"rejected_arguments": ("_select",)}),
        ("call_read", {"name": "find_pets"}, {"tool": "call_read", "requested_tool": "find_pets"}),
        ("call_read", {"name": "get_pet_4711"}, {"tool": "call_read", "requested_tool": None}),
        ("call_read", {"name": "sk_live_a1B2c3D4"}, {"requested_tool": None}),
        ("call_read", {"name": "list_oauth2_pets_v2"}, {"requested_tool": "list_oauth2_pets_v2"}),
        ("list_pets", {"ssn_078-05-1120": 1}, {"rejected_arguments": ("*",)}),
        ("find pets\n", {}, {"tool": "(unknown)", "requested_tool": None}),
        ("a" * 65, {}, {"tool": "(unknown)", "requested_tool": None}),
    ],
)
async def test_audit_line_has_only_bounded_names(make_bridge, caplog, name, arguments, expected):
    caplog.set_level("INFO", "openapi_mcp")
    async with connect_in_memory(make_bridge(SPEC, mode="search")) as client:
        with suppress(MCPError):
            await client.call_tool(name, arguments)
    (line,) = get_audit_lines(caplog)
    assert {key: getattr(line, key) for key in expected} == expected


@pytest.mark.anyio
async def test_confirmation_without_user_is_logged_as_unavailable(make_bridge, caplog):
    caplog.set_level("INFO", "openapi_mcp")
    with pytest.raises(CallRejectedError):
        await make_bridge(SPEC).reply("delete_pet", {"id": 1})
    assert get_audit_lines(caplog)[-1].confirmation == "unavailable"


@pytest.mark.parametrize(
    "line",
    [
        make_line(status=200, duration_ms=5, arguments='{"a": "call caller=\\"x\\" tool=\\"x\\""}'),
        str(AuditLine(caller='a" tool="x', tool="list_pets", outcome="ok", duration_ms=5, arguments='{"tool":"x"}')),
        'call caller="local" tool="list_pets" outcome="ok" status=200 duration_ms=5.0 size=2',
    ],
)
def test_prefixes_and_envelopes_are_removed(line):
    prefixes = ["", "\x1b[36mbridge-1  |\x1b[0m ", "[pod/a/b] 2027-01-01T00:00:00Z ", "Jan 01 00:00:00 vm bridge[7]: "]
    lines = [*(prefix + line for prefix in prefixes), json.dumps({"log": line + "\n"}), json.dumps({"MESSAGE": line})]
    other_lines = ["Listening", json.dumps({"message": line}), line[:60], make_line(duration_ms=-1), '{"a":' * 5000]
    report = get_report("-", input="\r\n".join(lines + other_lines).encode() + b"\n\xff\xfe")
    assert [(tool["tool"], tool["calls"], tool["p50_ms"]) for tool in report["tools"]] == [("list_pets", 6, 5)]
    assert report["skipped_lines"] == 6


def test_gzip_is_detected_by_content_and_truncation_is_a_warning():
    content = gzip.compress("".join(make_line(size=index) + "\n" for index in range(2000)).encode())
    Path("bridge.log.1").write_bytes(content)
    Path("plain.gz").write_text(make_line())
    Path("truncated").write_bytes(content[: len(content) // 2])
    assert get_report("bridge.log.1", "plain.gz", "-", input=content)["calls"] == 4001
    result = run_usage("truncated", "--format", "json")
    assert 500 < json.loads(result.stdout)["calls"] < 2000
    assert result.stderr.startswith("warning: truncated:")


def test_former_name_counts_for_renamed_tool():
    apis = {"pets": {"spec": str(write_file("spec.yaml", SPEC)), "tools": {"list_pets": {"name": "find_pets"}}}}
    config = write_file("config.yaml", {"version": 1, "apis": apis})
    report = get_report("-", "-c", config, input=f"{make_line('list_pets')}\n{make_line('find_pets')}")
    assert [(tool["tool"], tool["calls"]) for tool in report["tools"]] == [("find_pets", 2)]
    assert report["unused_tools"] == ["add_pet", "delete_pet", "get_pet"]


def test_percentiles_and_bars():
    aggregator = UsageAggregator(None)
    aggregator.add_lines(make_line(duration_ms=value).encode() for value in range(1, 1001))
    aggregator.add_lines([make_line("get_pet").encode()] * 250)
    report = aggregator.build_report()
    tool = report.tools[0]
    assert (tool.p50_ms, tool.p95_ms, tool.max_ms) == pytest.approx((500, 950, 1000), rel=0.012)
    assert [row[-1] for row in build_tables(report, with_bars=True)[0].rows] == ["█" * 20, "█" * 5]


def test_memory_is_bounded_for_distinct_names():
    def iter_lines(prefix):
        for name in (f"{prefix}{index}" for index in range(MAX_DISTINCT_KEYS + 10)):
            yield make_line(name, outcome="error", requested_tool=name, rejected_arguments=(name,)).encode()

    aggregator = UsageAggregator(None)
    aggregator.add_lines(iter_lines("a"))
    tracemalloc.start()
    aggregator.add_lines(iter_lines("b"))
    retained_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert retained_bytes < 100_000
    assert aggregator.build_report().calls == 2 * (MAX_DISTINCT_KEYS + 10)


def test_log_text_is_not_interpreted():
    line = make_line("\x1b[2J`|<img src=x>\n# @ada")
    assert "\ufffd[2J`|<img src=x>\ufffd# @ada\t1" in run_usage("-", input=line, color=True).stdout
    markdown = run_usage("-", "--format", "markdown", input=line).stdout
    assert "| `\ufffd[2J\ufffd\ufffd<img src=x>\ufffd# @ada` | 1 |" in markdown
