"""Compares one successful response with what its operation declares for that status code."""

from collections import Counter
from contextlib import suppress
from fnmatch import fnmatchcase
from http import HTTPStatus
from typing import Any

from openapi_mcp.contract.issues import Issue
from openapi_mcp.contract.schema_checks import CONSTRAINT_CODE, SchemaChecker, format_field_path
from openapi_mcp.contract.undeclared_fields import iter_undeclared_fields
from openapi_mcp.executor.redaction.fields import redact_fields
from openapi_mcp.loader.declarations import DeclaredBody, DeclaredContent
from openapi_mcp.model.media import MediaKind, get_media_kind
from openapi_mcp.model.response import FetchedPage
from openapi_mcp.model.tool import Tool
from openapi_mcp.schema.normal_form import Definitions, get_schema_types, resolve_ref

_BODILESS_STATUSES = (HTTPStatus.NO_CONTENT, HTTPStatus.RESET_CONTENT)


def check_page(
    page: FetchedPage, tool: Tool, responses: dict[str, DeclaredContent], definitions: Definitions
) -> Counter[Issue]:
    """Return the issues of `page`, which has a 2xx status. `responses` are the declarations of `tool`."""
    issues: Counter[Issue] = Counter()
    success_keys = sorted(key for key in responses if key.startswith("2"))
    key = next((key for key in (str(page.status), "2XX") if key in responses), None if success_keys else "DEFAULT")
    if key is None:
        message = f"The API returned HTTP {page.status}, and the spec declares {', '.join(success_keys)}"
        issues[Issue("undeclared-status", message, str(page.status))] += 1
        if page.status == HTTPStatus.ACCEPTED:  # the body describes a job, and not the result
            return issues
        key = success_keys[0]
    content = responses.get(key)
    if not content or page.status in _BODILESS_STATUSES or tool.request_template.method == "HEAD":
        return issues
    if issue := _check_media_type(page, content, definitions):
        issues[issue] += 1
    elif page.content.kind is MediaKind.JSON and (body := _select_json_body(page, content, definitions)):
        fields = tool.response_transform.redact
        with suppress(RecursionError):
            value = redact_fields(page.content.value, fields) if fields else page.content.value
            issues += _check_body(value, body, definitions)
    return issues


def is_declared_result(
    page: FetchedPage, tool: Tool, responses: dict[str, DeclaredContent], definitions: Definitions
) -> bool:
    """Return whether `page`, which resembles an error envelope, is what the spec declares for its 2xx status.

    That is declared text, or a valid JSON body whose top-level fields are all declared by name.
    """
    content = responses.get(str(page.status)) or responses.get("2XX")
    if page.status >= 300 or not content or page.content.kind is not MediaKind.JSON:
        return False
    body = _select_json_body(page, content, definitions)
    if body is None:
        return page.media_type in content
    value, checker = page.content.value, SchemaChecker(definitions)
    records = [(value, body.schema)]
    if isinstance(value, list):
        records = [(item, resolve_ref(body.schema, definitions).get("items", {})) for item in value]
    with suppress(RecursionError):
        for record, schema in records:
            names = {name for part in checker.expand_schema(record, schema) for name in part.get("properties", ())}
            if not isinstance(record, dict) or not record.keys() <= names:
                return False
        issues = check_page(page, tool, responses, definitions)
        return all(issue.code in (CONSTRAINT_CODE, "undeclared-field") for issue in issues)
    return False


def _is_file(body: DeclaredBody, definitions: Definitions) -> bool:
    return resolve_ref(body.schema, definitions).get("format") == "binary"


def _select_json_body(page: FetchedPage, content: DeclaredContent, definitions: Definitions) -> DeclaredBody | None:
    """Return the declaration for a body that parses as JSON, or None if it is text or a file that happens to."""
    names = [name for name in content if get_media_kind(name) is MediaKind.JSON or "*" in name]
    name = page.media_type if page.media_type in content else next(iter(names), None)
    if name is None or _is_file(content[name], definitions):
        return None
    is_string = get_schema_types(resolve_ref(content[name].schema, definitions)) == ["string"]
    is_text = get_media_kind(page.media_type) is not MediaKind.JSON and (is_string or name not in names)
    return None if is_text else content[name]


def _check_media_type(page: FetchedPage, content: DeclaredContent, definitions: Definitions) -> Issue | None:
    """Return an issue if the body is JSON and must not be, or the reverse, or if it is an undeclared HTML page."""
    preferred_type, body = next(iter(content.items()))
    types = get_schema_types(resolve_ref(body.schema, definitions))
    expects_json = get_media_kind(preferred_type) is MediaKind.JSON or (
        preferred_type == "*/*" and not {"object", "array"}.isdisjoint(types)
    )
    if expects_json:
        # A generator gives `application/json` to an operation with no declared body, or one that returns text.
        is_unspecified = not body.schema or types == ["string"]
        is_alternative = page.media_type in content and get_media_kind(page.media_type) is not MediaKind.JSON
        if page.content.kind is MediaKind.JSON or is_unspecified or is_alternative:
            return None
    elif (
        any(fnmatchcase(page.media_type, name) for name in content)
        or _is_file(body, definitions)
        or (get_media_kind(page.media_type) is not MediaKind.JSON and page.media_type != "text/html")
    ):
        return None
    actual = {MediaKind.JSON: "JSON", MediaKind.BYTES: "binary"}.get(page.content.kind, "text that is not JSON")
    actual = "empty" if page.content.is_empty else "HTML" if page.media_type == "text/html" else actual
    return Issue(
        "wrong-media-type", f"The body is {actual}, and the spec declares {preferred_type}", source=body.source
    )


def _check_body(value: Any, body: DeclaredBody, definitions: Definitions) -> Counter[Issue]:
    checker = SchemaChecker(definitions)
    issues: Counter[Issue] = Counter()
    for violation, count in Counter(checker.find_violations(value, body.schema)).items():
        path = format_field_path(violation.path)
        reason = violation.keyword if violation.code == CONSTRAINT_CODE else violation.actual_type
        message = f"{path}: {violation.expectation}"
        if violation.actual_type:
            message += f"; got {violation.actual_type}"
        issues[Issue(violation.code, message, path, reason, body.source)] += count
    if isinstance(value, (dict, list)):
        undeclared_fields = Counter(iter_undeclared_fields(checker, value, [body.schema]))
        for (field_path, is_write_only), count in undeclared_fields.items():
            path = format_field_path(field_path)
            message = f"{path}: is {'returned although it is `writeOnly`' if is_write_only else 'not declared'}"
            issues[Issue("undeclared-field", message, path, source=body.source)] += count
    return issues
