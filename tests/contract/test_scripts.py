"""Tests `test.scripts`."""

import json

import pytest

from tests.contract.shop import PRIVATE_VALUE, run_json, run_test
from tests.support import write_file

WRITING_SCRIPTS = {
    "direct": "await api.delete_order(id='1')",
    "caught": "try:\n    await api.add_order()\nexcept Exception:\n    pass",
    "computed_name": "try:\n    await getattr(api, 'add_' + 'order')()\nexcept Exception:\n    pass",
    "by_argument": "try:\n    await api.list_orders(sql='DELETE FROM orders')\nexcept Exception:\n    pass",
}


def run_scripts(shop, *flags, api_settings=None, **code_by_name):
    scripts = {name: {"code": code} for name, code in code_by_name.items()}
    return run_json(shop, *flags, scripts=scripts, skip=["*"], api_settings=api_settings)


def get_skip_codes(report):
    return {case["name"]: case["skip"] and case["skip"]["code"] for case in report["cases"] if case["kind"] == "script"}


def test_script_that_needs_a_write_is_skipped_without_the_flag(shop):
    report = run_scripts(shop, reads="assert await api.list_orders()", **WRITING_SCRIPTS)
    assert get_skip_codes(report) == {"reads": None} | dict.fromkeys(WRITING_SCRIPTS, "needs-writes")
    assert report["passed"] and "--allow-writes" in report["cases"][-1]["skip"]["fix"]
    assert [(request.method, request.target) for request in shop.requests] == [("GET", "/orders")]


def test_flag_sends_and_confirms_writes_in_order_after_the_reads(shop):
    scripts = {"z": {"code": "await asyncio.sleep(0.2)\nawait api.delete_order(id='1')"}}
    report = run_json(shop, "--allow-writes", scripts=scripts | {"a": {"code": "await api.add_order()"}})
    assert [request.method for request in shop.requests[-2:]] == shop.list_write_methods() == ["DELETE", "POST"]
    assert (report["passed"], report["writes_not_called"]) == (True, 0)


def test_read_only_overrides_the_flag(shop):
    report = run_scripts(shop, "--allow-writes", api_settings={"read_only": True}, **WRITING_SCRIPTS)
    assert shop.requests == []
    assert get_skip_codes(report).items() >= dict.fromkeys(("direct", "caught", "by_argument"), "read-only").items()


@pytest.mark.parametrize(
    ("code", "expected_message"),
    [
        (
            "rows = await api.list_orders()\nassert (\n    len(rows) == 2\n), 'expected two orders'",
            "smoke, line 3: `assert ( len(rows) == 2 ), 'expected two orders'` raised "
            "AssertionError: expected two orders.",
        ),
        (
            "def check(row):\n    assert row['total'] == 6\nreturn check((await api.list_orders())[0])",
            "smoke, line 2: `assert row['total'] == 6` raised AssertionError.",
        ),
        ("await api.get_status()", "smoke, line 1: `await api.get_status()` raised ApiError (HTTP 500)."),
        ("await api.get_order()", "smoke, line 1: `await api.get_order()` raised ApiError (no HTTP response)."),
        (
            "(row,) = await api.list_orders()\nprint(row)\nif {row['id'] * 2: 1}[row['id']]:\n    pass",
            "smoke, line 3: `if {row['id'] * 2: 1}[row['id']]:` raised KeyError.",
        ),
        (
            "async with asyncio.TaskGroup() as group:\n    group.create_task(api.get_status())",
            "smoke, line 1: `async with asyncio.TaskGroup() as group:` raised ApiError (HTTP 500).",
        ),
        ("rows = 1\rassert rows == 2\r", "smoke, line 2: `assert rows == 2` raised AssertionError."),
        ("__import__((await api.list_orders())[0]['id'])", "raised ModuleNotFoundError."),
        ("eval((await api.list_orders())[0]['id'])", "raised NameError."),
        ("rows = api.list_orders()\nassert rows", "smoke did not await 1 call"),
        ("rowz", "smoke, line 1: `rowz` raised NameError: name 'rowz' is not defined."),
        ("await api.list_ordrs()", "There is no tool 'list_ordrs'. Did you mean list_orders"),
    ],
)
def test_failure_names_the_line_and_no_response_value(shop, code, expected_message):
    shop.status_code = 500
    report = run_scripts(shop, smoke=code)
    (finding,) = report["findings"]
    assert finding["code"] == "script-failed" and expected_message in finding["message"]
    assert PRIVATE_VALUE not in json.dumps(report)


def test_file_is_relative_to_the_config_and_code_is_not_expanded(shop):
    write_file("config/checks/smoke.py", "\ufeff# A comment\r\nassert 1 == 2\r\n")
    scripts = {"from_file": {"file": "checks/smoke.py"}, "inline": {"code": "assert len('${HOME}') == 7"}}
    (finding,) = run_json(shop, file="config/bridge.yaml", scripts=scripts)["findings"]
    assert (finding["file"], finding["line"]) == ("config/checks/smoke.py", 2)
    assert "`assert 1 == 2`" in finding["message"]


@pytest.mark.parametrize(
    ("script", "expected_message"),
    [
        ({"file": "missing.py"}, "missing.py"),
        ({"code": "x = 1\nassert (x"}, "has a syntax error at line 2 of its code"),
        ({"code": "# nothing yet"}, "has no statements"),
        ({"code": "assert (1 == 2, 'differs')"}, "asserts a tuple at line 1 of its code"),
        ({"code": "x = 1\ndef test_total():\n    assert x == 2"}, "never runs test_total, at line 2 of its code"),
        ({"code": "class TestShop:\n    def test_total(self):\n        assert False"}, "never runs TestShop"),
        ({"code": "async def main():\n    assert False\nmain()\nprint('done')"}, "never runs main"),
        ({}, "needs either `code` or `file`"),
        ({"code": "pass", "file": "smoke.py"}, "needs either `code` or `file`"),
    ],
)
def test_invalid_script_is_an_error_before_any_request(shop, script, expected_message):
    result = run_test(shop, scripts={"smoke": script})
    assert (result.exit_code, shop.requests) == (2, [])
    assert "test.scripts.smoke" in result.stderr and expected_message in result.stderr


@pytest.mark.parametrize(
    "code",
    [
        "async def main():\n    assert False\nmain()",
        "async def main():\n    assert False\nawait asyncio.gather(main())\nprint('done')",
        "def main():\n    assert False\nif __name__ == '__main__':\n    main()",
        "def test_total():\n    assert False\nfor test in [test_total]:\n    test()",
        "def run(test):\n    test()\n@run\ndef test_total():\n    assert False",
        "def unused():\n    pass\nassert False  # before api.add_order()",
    ],
)
def test_reachable_assertion_fails_the_run(shop, code):
    (finding,) = run_scripts(shop, "--read-only", smoke=code)["findings"]
    assert "raised AssertionError" in finding["message"]


def test_baseline_accepts_only_the_recorded_status_of_a_failed_call(shop):
    flags, code = ("--baseline", "baseline.json"), "await api.get_status()"
    shop.status_code = 404
    assert run_scripts(shop, *flags, "--update-baseline", smoke=code)["passed"]
    shop.status_code = 500
    assert not run_scripts(shop, *flags, smoke=code)["passed"]
