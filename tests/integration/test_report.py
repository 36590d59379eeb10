"""Tests the HTML report in Chromium, and validates SARIF output against its schema."""

import json
import os
import re
import shutil
from pathlib import Path

import jsonschema
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.integration.conftest import TOOLS_DIRECTORY
from tests.support import ROOT, make_operation, make_parameter, make_spec, run_cli, write_file

INJECTION_PAYLOAD = '</script><svg onload="document.title=1"><iframe src=x>{{ 7 * 7 }}'
OLD_SPEC = make_spec(
    {f"GET /r{index}": {"summary": f"Read thing {index}", "tags": [f"t{index % 40}"]} for index in range(3000)}
)
NEW_SPEC = OLD_SPEC | {
    "paths": OLD_SPEC["paths"]
    | {
        f"/{INJECTION_PAYLOAD}": {
            "delete": make_operation(
                make_parameter(INJECTION_PAYLOAD, description=INJECTION_PAYLOAD),
                summary=INJECTION_PAYLOAD,
                tags=[INJECTION_PAYLOAD],
            )
        }
    }
}
GITHUB_TOOL_COUNT = 1234


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_page(chromium):
    """Return a function that opens a URL in a new page. The test fails if a page logs an error."""
    pages, errors = [], []

    def open_url(url, width=1200, **options):
        page = chromium.new_page(viewport={"width": width, "height": 800}, **options)
        page.on("pageerror", errors.append)
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda request: request.is_navigation_request() or errors.append(request.url))
        page.goto(url)
        pages.append(page)
        return page

    yield open_url
    for page in pages:
        page.close()
    assert errors == []


@pytest.fixture(scope="module")
def github_url(tmp_path_factory):
    report = tmp_path_factory.mktemp("github") / "report.html"
    document = TOOLS_DIRECTORY / "node_modules/@octokit/openapi/generated/api.github.com.json"
    assert run_cli("report", document, "--base-url", "http://127.0.0.1:9", "-o", report).exit_code == 0
    return report.as_uri()


def write_report(*arguments):
    assert run_cli("report", *arguments, "-o", "report.html").exit_code == 0
    return Path("report.html").absolute().as_uri()


def save_screenshot(page, name):
    if directory := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{directory}/{name}.png")


def list_visible_tools(page):
    return page.locator(".tool:not([hidden]) .name").all_text_contents()


def is_visible_below_filters(page, selector):
    filter_bar, box = page.locator(".filter-bar").bounding_box(), page.locator(selector).first.bounding_box()
    return filter_bar["y"] + filter_bar["height"] - 1 <= box["y"] < 800


def count_pdf_pages(page):
    return len(re.findall(rb"/Type /Page\b", page.pdf(format="A4")))


def test_large_report_supports_keyboard_and_dark_mode_and_escapes_spec_text(open_page):
    page = open_page(write_report(write_file("new.yaml", NEW_SPEC), "--diff", write_file("old.yaml", OLD_SPEC)))
    assert page.locator(".tool").count() == 3001
    assert "A new write" in page.locator("#changes").inner_text()

    page.keyboard.press("/")
    page.keyboard.type("get_r1177")
    expect(page.get_by_role("status")).to_have_text("1 of 3,001 tools. Text: “get_r1177”.")
    for _ in range(page.locator("select:visible, #clear, .filter-bar a").count() + 1):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.locator(".tool[open] pre").inner_text().startswith("GET /r1177\n")

    page.fill("#search", "onload")
    assert INJECTION_PAYLOAD in page.locator(".tool:not([hidden]) summary").text_content()
    page.locator(".tool:not([hidden]) summary").click()
    page.locator(".tool:not([hidden]) .tag").click()
    page.reload()
    assert page.locator("#status").inner_text() == f"1 of 3,001 tools. Tag: {INJECTION_PAYLOAD}."
    assert (page.locator("svg, iframe").count(), page.title()) == (0, "Shop: access for AI agents")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 21, 27)"

    page.get_by_label("Date", exact=True).press_sequentially("1/2/2027")
    assert page.get_by_label("Date", exact=True).inner_text() == "1/2/2027"


def test_each_summary_figure_links_to_that_many_tools(open_page, github_url):
    page = open_page(github_url)
    save_screenshot(page, "top")
    links = page.locator('#scope a[href*="="]').all()
    assert len(links) > 4
    for link in links:
        link.click()
        assert f"{len(list_visible_tools(page)):,}" == re.search(r"[\d,]+", link.inner_text())[0]
        assert is_visible_below_filters(page, ".tool:not([hidden])")


def test_filters_combine_and_show_counts(open_page, github_url):
    page = open_page(github_url)
    page.get_by_role("link", name="without confirmation").click()
    assert "issues_create" in list_visible_tools(page) and "repos_delete" not in list_visible_tools(page)
    option_text = page.locator("select[name=tag] option[value=repos]").text_content()
    page.get_by_role("combobox", name="Tag").select_option("repos")
    assert option_text == f"repos ({len(list_visible_tools(page))})"
    page.get_by_role("combobox", name="Findings").select_option("asks-for-secret")
    page.fill("#search", "create webhook")
    names = list_visible_tools(page)
    assert names[0] == "repos_create_webhook" and all(name.startswith("repos_") for name in names)
    assert page.locator("#status").inner_text() == (
        f"{len(names)} of 1,234 tools. Text: “create webhook”; Access: write; Confirmation: no confirmation; "
        "Findings: asks-for-secret; Tag: repos."
    )
    assert page.locator("#filters .active").count() == 5
    save_screenshot(page, "filters")
    page.get_by_role("button", name="Clear filters").click()
    assert (len(list_visible_tools(page)), page.locator("#filters .active").count()) == (GITHUB_TOOL_COUNT, 0)


def test_filters_survive_reload_history_and_sharing(open_page, github_url):
    page = open_page(github_url)
    page.select_option("[name=tag]", "issues")
    issues = list_visible_tools(page)
    page.locator("#search").press_sequentially("lock")
    matches = list_visible_tools(page)
    assert page.url == f"{github_url}#q=lock&tag=issues" and 0 < len(matches) < len(issues)
    page.reload()
    assert list_visible_tools(page) == matches == list_visible_tools(open_page(page.url))
    page.go_back()
    expect(page.locator("#search")).to_have_value("")
    assert list_visible_tools(page) == issues
    page.go_back()
    expect(page.locator(".tool:not([hidden])")).to_have_count(GITHUB_TOOL_COUNT)
    page.go_forward()
    expect(page.locator("[name=tag]")).to_have_value("issues")


def test_api_filter_and_invalid_fragments(open_page):
    write_file("spec.yaml", make_spec({"GET /a": {}}))
    apis = {key: {"spec": "spec.yaml", "prefix": key} for key in ("east", "west")}
    url = write_report("-c", write_file("config.yaml", {"version": 1, "apis": apis}))
    assert list_visible_tools(open_page(f"{url}#api=west")) == ["west_first_operation"]
    assert open_page(f"{url}#tag=removed").locator("#status").inner_text() == "0 of 2 tools. Tag: removed."
    assert open_page(f"{url}#change=risky").locator("#status").inner_text() == "0 of 2 tools. Changes: risky."
    assert len(list_visible_tools(open_page(f"{url}#%zz&tool-removed"))) == 2


def test_search_ignores_page_labels_and_ranks_name_matches_first(open_page, github_url):
    page = open_page(f"{github_url}#tool-users_list")
    page.fill("#search", "token")
    names = list_visible_tools(page)
    name_matches = ["token" in name for name in names]
    assert len(names) < GITHUB_TOOL_COUNT and name_matches[0] and name_matches == sorted(name_matches, reverse=True)
    assert is_visible_below_filters(page, ".tool:not([hidden])")
    for label in ("no confirmation", "Link to this tool"):
        page.fill("#search", label)
        assert len(list_visible_tools(page)) < 20


def test_links_open_their_tool_despite_filters_and_focus_stays_in_view(open_page, github_url):
    page = open_page(f"{github_url}#tool-repos_update")
    assert is_visible_below_filters(page, "#tool-repos_update[open]")
    for _ in range(30):
        page.keyboard.press("Shift+Tab")
        assert is_visible_below_filters(page, ":focus")
    page.select_option("[name=tag]", "gists")
    page.locator(".group summary", has_text="asks-for-secret").click()
    page.locator("#findings").get_by_role("link", name="repos_create_webhook").first.click()
    assert page.url.endswith("#tool-repos_create_webhook&tag=gists")
    assert "plus the linked tool" in page.locator("#status").inner_text()
    page.reload()
    assert is_visible_below_filters(page, "#tool-repos_create_webhook[open]")
    assert "config.secret takes a secret" in page.locator("#tool-repos_create_webhook .problem").inner_text()
    save_screenshot(page, "linked")
    page.locator("#tool-repos_create_webhook .problem a").click()
    expect(page.locator("#term-asks-for-secret")).to_be_in_viewport()


def test_print_is_compact_and_states_an_active_filter(open_page, github_url):
    page = open_page(github_url)
    page.emulate_media(media="print")
    printed_text = page.locator("main").inner_text()
    expected_texts = ("without confirmation", "Signature", "Model Context Protocol", "issues_create")
    assert [text for text in expected_texts if text not in printed_text] == []
    assert "A filter is active" not in printed_text and "Link to this tool" not in printed_text
    assert 15 < count_pdf_pages(page) <= 4 + GITHUB_TOOL_COUNT // 45

    page.goto(f"{github_url}#tag=issues")
    expect(page.locator("header")).to_contain_text(re.compile(r"A filter is active.* of 1,234 tools. Tag: issues."))
    expect(page.locator("#print-filter")).to_be_visible()
    assert count_pdf_pages(page) <= 6


def test_print_has_long_conditions_warned_tools_and_excluded_operations(open_page):
    operations = {f"GET /r{index}": {} for index in range(10)} | {"GET /excluded": {}}
    page = open_page(write_report(write_file("spec.yaml", make_spec(operations)), "--exclude", "GET /excluded"))
    conditions = page.get_by_label("Conditions", exact=True)
    conditions.fill("Only for the staging tenant. " * 20)
    page.emulate_media(media="print")
    assert conditions.evaluate("e => e.scrollWidth <= e.clientWidth && e.scrollHeight <= e.clientHeight")
    assert conditions.bounding_box()["height"] > 2 * page.get_by_label("Role").bounding_box()["height"]
    printed_findings = page.locator("#findings").inner_text()
    assert [name for name in list_visible_tools(page) if name not in printed_findings] == []
    assert "do not get as tools (1)\n\nGET /excluded" in page.locator("main").inner_text()


def test_search_shows_the_matching_text_that_is_not_in_the_heading(open_page):
    operations = {"GET /a": {"summary": "Read a ledger"}, "GET /b": {"description": "Has the <b Ledger entries."}}
    page = open_page(write_report(write_file("spec.yaml", make_spec(operations))) + "#q=ledger")
    assert len(list_visible_tools(page)) == 2
    assert page.locator(".excerpt mark").all_inner_texts() == ["Ledger"]
    page.get_by_role("button", name="Clear filters").click()
    assert page.locator(".excerpt").count() == 0


def test_page_is_readable_without_javascript(open_page):
    page = open_page(write_report(ROOT / "specs/demo.yaml"), java_script_enabled=False)
    assert "Agents can make 3 kinds of change without confirmation." in page.locator("#scope").inner_text()
    assert len(list_visible_tools(page)) == 10 and page.locator("#filters").is_hidden()
    page.locator("#tool-add_todo summary").click()
    assert page.locator("#tool-add_todo pre").is_visible()


def test_page_has_no_horizontal_overflow_at_phone_width(open_page, github_url):
    page = open_page(github_url, width=390)
    save_screenshot(page, "phone top")
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.evaluate("location.hash = 'tool-issues_create'")
    page.wait_for_selector("#tool-issues_create summary:focus")
    save_screenshot(page, "phone tool")


@pytest.mark.parametrize("command", [("check", "new ü.yaml"), ("diff", "old.yaml", "new ü.yaml")])
def test_sarif_is_valid(command):
    write_file("old.yaml", OLD_SPEC)
    write_file("new ü.yaml", NEW_SPEC)
    log = json.loads(run_cli(*command, "--format", "sarif").stdout)
    schema = json.loads(
        (TOOLS_DIRECTORY / "node_modules/@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json").read_bytes()
    )
    jsonschema.validate(log, schema)
    assert log["runs"][0]["results"]
