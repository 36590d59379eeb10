"""Tests that a stored baseline suppresses the findings that it recorded for inputs/findings.yaml, and no others.

Every finding's message is replaced first, to prove that matching does not depend on message text.
"""

import json
import re
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from openapi_mcp.ci import check
from tests.golden import scenarios
from tests.golden.scenarios import CHECK_ARGUMENTS, GOLDEN_DIRECTORY
from tests.support import run_cli, write_file

FORMAT_1_DIRECTORY, FORMAT_2_DIRECTORY = "released", "current"
FORMAT_DIRECTORIES = (FORMAT_1_DIRECTORY, FORMAT_2_DIRECTORY)


@pytest.fixture(autouse=True)
def reword_findings(home, monkeypatch):
    scenarios.copy_inputs()
    original_check = check.check_catalog

    def check_with_other_messages(*arguments):
        return [replace(problem, message="Reworded.", fix="", tool="") for problem in original_check(*arguments)]

    monkeypatch.setattr(check, "check_catalog", check_with_other_messages)


def list_unaccepted_finding_codes(directory):
    findings = json.loads(
        run_cli(*CHECK_ARGUMENTS, "--baseline", GOLDEN_DIRECTORY / directory / "baseline.json").stdout
    )["findings"]
    assert all(finding["message"] == "Reworded." for finding in findings)
    return sorted({finding["code"] for finding in findings})


@pytest.mark.parametrize("directory", FORMAT_DIRECTORIES)
def test_baseline_accepts_its_findings(directory):
    assert list_unaccepted_finding_codes(directory) == []


@pytest.mark.parametrize("directory", FORMAT_DIRECTORIES)
@pytest.mark.parametrize(
    ("pattern", "replacement", "expected"),
    [
        ("x-b", "x-c", ["duplicate-key"]),
        ("x-b: 2", "x-b: 2, x-b: 3", []),  # repeats of a key on one line are one finding, which is already accepted
        ("x-b: 2,", "x-b: 2,\n  x-b: 3,", ["duplicate-key"]),
        ("phantom", "other_scheme", ["sloppy-security"]),  # the recorded spec names this undefined security scheme
        ("type: int}", "type: float}", ["sloppy-schema", "spec-invalid"]),
        ("u200e", "u202e", ["hidden-characters"]),
        ("user: {prop", "admin: {prop", ["asks-for-secret", "sloppy-schema"]),
        (r"\{password: \{type: string\}, age", "{passphrase: {type: string}, age", ["asks-for-secret"]),
        ("#/nowhere", "#/nowhere/else", ["ref-missing"]),
        ('"a b"', '"a c"', ["bad-parameter"]),
        ("name: unused", "name: other", ["sloppy-path"]),
    ],
)
def test_other_finding_at_same_location_is_new(directory, pattern, replacement, expected):
    text, count = re.subn(pattern, replacement, Path("findings.yaml").read_text("utf-8"))
    assert count
    write_file("findings.yaml", text)
    assert list_unaccepted_finding_codes(directory) == expected


def test_format_2_distinguishes_findings_by_reason():
    """The pattern is now invalid for another reason. Its findings have no `values` to tell the two apart."""
    write_file("findings.yaml", Path("findings.yaml").read_text("utf-8").replace('pattern: "("', "pattern: /^a$/i"))
    assert list_unaccepted_finding_codes(FORMAT_2_DIRECTORY) == ["bad-pattern", "spec-invalid"]


def test_update_converts_format_1_to_format_2():
    shutil.copy(GOLDEN_DIRECTORY / FORMAT_1_DIRECTORY / "baseline.json", "baseline.json")
    assert run_cli(*CHECK_ARGUMENTS, "--baseline", "baseline.json", "--update-baseline").exit_code == 0
    assert json.loads(Path("baseline.json").read_bytes()) == json.loads(
        (GOLDEN_DIRECTORY / FORMAT_2_DIRECTORY / "baseline.json").read_bytes()
    )
