"""Which GETs are called, from the evidence in their declarations."""

import pytest

from tests.contract.reads.support import ROW, ROWS, make_read
from tests.support import INTEGER, STRING, make_object, make_ref, make_request_body, make_spec

pytestmark = pytest.mark.anyio
ACKNOWLEDGEMENT = make_object(ok={"type": "boolean"}, message=STRING)
ACTIONS = [
    *((f"/{word}", f"get_{word}", ROW, {}) for word in ("rollback", "failover", "notify", "vacuum", "cron")),
    ("/-/quit", "get_quit", ROW, {}),
    ("/maintenance", "get_maintenance", ROW, {"summary": "Turn on maintenance mode"}),
    ("/memory", "get_memory", ROW, {"summary": "Force garbage collection"}),
    ("/password-reset", "get_password_reset", ROW, {}),
    ("/session/end", "end_session_session_end_get", ROW, {"summary": "End Session"}),
    ("/session/end", "get_session_end", ROW, {}),
    ("/vouchers/burn", "burn_voucher", ROW, {}),
    ("/vouchers/{code}", "burn_voucher", ROW, {}),
    ("/vouchers/{code}", "get_voucher", ROW, {"description": "Burns the voucher."}),
    ("/digests", "get_digests", ROWS, {"summary": "Sends the digest"}),
    ("/loans/{code}/return", "return_book", ROW, {"summary": "Return Book"}),
    ("/visits/{code}/check-in", "check_in", ROW, {}),
    ("/messages/{code}/read", "read_message", ROW, {}),
    ("/messages/{code}", "get_message", ROW, {"description": "Returns a message and marks it as read."}),
    ("/inbox", "list_inbox", ROWS, {"description": "Lists the inbox. Messages are deleted once they are read."}),
    ("/articles/{code}", "get_article", ROW, {"description": "Returns it. Each call increments its view count."}),
    ("/links/{code}", "get_link", ROW, {"description": "Get a link. Note: this has a side effect."}),
    ("/tokens/{code}", "get_token", ROW, {"description": "Get the token, which is consumed."}),
    ("/queue/next", "get_job", ROW, {}),
    ("/counters/invoice", "get_next_invoice_number", ROW, {}),
    ("/cart", "get_or_create_cart", ROW, {}),
    ("/cache/warm", "get_warm_cache", ACKNOWLEDGEMENT, {}),
    ("/search-index", "get_search_index", None, {"responses": {"202": {"description": "Accepted"}}}),
    ("/lamp", "get_lamp", None, {"responses": {"204": {"description": "Done"}}}),
]
READS = [
    ("/password-reset-policy", "get_password_reset_policy", ROW, {"summary": "Get the policy"}),
    ("/health", "health_health_get", ACKNOWLEDGEMENT, {"summary": "Health"}),
    ("/me", "me_me_get", ROW, {"summary": "Me"}),
    ("/sync/status", "sync_status", ROW, {}),
    ("/triggers", "list_triggers", ROWS, {}),
    ("/issues/open", "list_open_issues", ROWS, {}),
    ("/labels/{code}", "issueGetLabel", ROW, {}),
    ("/users/{code}", "get_user", ROW, {"description": "Gets a user. You will receive a 404 if there is none."}),
    ("/issues/{code}", "issue_detail", ROW, {}),
    ("/reports/revenue", "revenue_report_reports_revenue_get", ROW, {"summary": "Revenue Report"}),
    ("/reports/daily-sales", "daily_sales", ROW, {}),
    ("/teams/{code}/roster", "team_roster", ROWS, {}),
    ("/orders/{code}/invoice", "order_invoice", make_ref("InvoiceOut"), {}),
    ("/members/{code}", "check_member", None, {"responses": {"204": {"description": "Is a member"}}}),
    ("/orders", "Orders_List", ROWS, {"description": "Lists orders. It has no side effects."}),
    ("/messages", "list_messages", ROWS, {"description": "Return the messages that are marked as spam."}),
    ("/jobs/trigger", "trigger_job", ROW, {"x-mcp": {"read": True}}),
]


def make_single_read_spec(path, name, schema, fields):
    variables = {"code": {"type": "string", "example": "a1"}} if "{" in path else {}
    return make_spec({f"GET {path}": make_read(name, schema, **variables) | fields}, schemas={"InvoiceOut": ROW})


@pytest.mark.parametrize("declaration", ACTIONS, ids=lambda declaration: declaration[1])
async def test_possible_action_is_not_called(api, run_reads, declaration):
    run = await run_reads(make_single_read_spec(*declaration), {})
    assert (list(run.skips.values()), api.requests) == (["side-effect"], [])


@pytest.mark.parametrize("declaration", READS, ids=lambda declaration: declaration[1])
async def test_plain_read_is_called(api, run_reads, declaration):
    await run_reads(make_single_read_spec(*declaration), {})
    assert {request.path for request in api.requests} == {declaration[0].replace("{code}", "a1")}


async def test_post_that_the_spec_declares_as_a_read_is_called(api, run_reads):
    body = make_request_body(make_object(amount=INTEGER))
    spec = make_spec({"POST /run": make_read("run_formula", ROW) | body | {"x-mcp": {"read": True}}})
    run = await run_reads(spec, {"/run": {"id": 1}})
    assert (run.skips, len(api.requests)) == ({}, 1)
