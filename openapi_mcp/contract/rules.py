"""The finding codes of `test`. The table in the docs is generated from `CONTRACT_RULES`."""

from typing import NamedTuple

from openapi_mcp.model.problem import Severity


class ContractRule(NamedTuple):
    severity: Severity
    summary: str
    fix: str


_FIX_SCHEMA = "Correct the API or the response schema."

CONTRACT_RULES = {
    "error-status": ContractRule(
        Severity.ERROR,
        "A read returned a 5xx status, or a 4xx status for arguments that were not guessed.",
        "Correct the API, or give the read other values in `test.arguments`.",
    ),
    "error-body": ContractRule(
        Severity.ERROR,
        "A read returned an error envelope, an HTML page or a sign-in redirect without an error status.",
        "Correct the API. If the response is data, set `error_when`.",
    ),
    "request-failed": ContractRule(
        Severity.ERROR, "The API closed the connection without a response, or redirected endlessly.", "Correct the API."
    ),
    "wrong-media-type": ContractRule(
        Severity.ERROR, "A response's body is not in the declared media type.", "Correct the API or the spec."
    ),
    "wrong-type": ContractRule(
        Severity.ERROR, "A value has a type that its schema does not allow, such as null.", _FIX_SCHEMA
    ),
    "missing-field": ContractRule(Severity.ERROR, "A response lacks a required field.", _FIX_SCHEMA),
    "invalid-enum": ContractRule(Severity.ERROR, "A value is outside its `enum` or `const`.", _FIX_SCHEMA),
    "paging-stalled": ContractRule(
        Severity.ERROR,
        "A list has more rows, but the request for the next page repeats earlier rows, is rejected or has no cursor.",
        "Correct the API, or describe its paging in the tool's `paging`.",
    ),
    "select-failed": ContractRule(
        Severity.ERROR, "A tool's `select` cannot be evaluated on a response.", "Correct `select`."
    ),
    "undeclared-field": ContractRule(
        Severity.WARNING,
        "A response has a field that its schema does not declare, so it reaches the model unreviewed.",
        "Declare the field in the spec, or add it to `redact`.",
    ),
    "paging-overlap": ContractRule(
        Severity.WARNING, "The pages of a list repeat some rows of earlier pages.", "Correct the API's paging or order."
    ),
    "page-size-ignored": ContractRule(
        Severity.WARNING, "A page has more rows than its size argument requests.", "Correct the API or the spec."
    ),
    "undeclared-status": ContractRule(
        Severity.WARNING, "A read returned a 2xx status that the spec does not declare.", "Declare the status."
    ),
    "constraint-violated": ContractRule(
        Severity.WARNING, "A value violates its format, pattern, bounds or length.", _FIX_SCHEMA
    ),
    "select-unmatched": ContractRule(
        Severity.WARNING, "A tool's `select`, or a field in it, matches nothing in any response.", "Correct `select`."
    ),
    "redact-unmatched": ContractRule(
        Severity.WARNING,
        "A `redact` entry matches nothing in any response of the tools that it applies to.",
        "Check whether the API has renamed the field.",
    ),
    "script-failed": ContractRule(
        Severity.ERROR, "A test script raised an exception, or one of its assertions failed.", ""
    ),
    "search-miss": ContractRule(
        Severity.ERROR,
        "A search query does not find its route among the first hits.",
        "Use the query's words in the operation's summary, or in the tool's `description`.",
    ),
}
