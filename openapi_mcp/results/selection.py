"""Applies a JMESPath selection (`_select` or the config's `select`) and the config's `template` to a response."""

import asyncio
from collections.abc import Iterator
from typing import Any, NamedTuple

from openapi_mcp.executor.expressions import ExpressionError, compile_template
from openapi_mcp.model.media import MediaKind
from openapi_mcp.model.response import ApiResponse, Content
from openapi_mcp.model.tool import SELECT_ARGUMENT
from openapi_mcp.results.bounded_jmespath import EvaluationResult, evaluate_with_limits
from openapi_mcp.results.value_summary import summarize_value

_MAX_SUMMARY_CHARS = 1000
_MAX_LISTED_FIELDS = 5
_LITERALS = ("true", "false", "null")


class TransformedContent(NamedTuple):
    content: Content
    note: str = ""


async def apply_selection(
    content: Content, expression: str, size_bytes: int, *, repeatable: bool, is_caller_expression: bool = True
) -> TransformedContent:
    """Return the part of `content` that `expression` selects, with a note about probable mistakes.

    A call that is not `repeatable` cannot be retried with a corrected expression, so after a mistake it gets the full
    content.
    """
    if not expression or content.is_empty:
        return TransformedContent(content)
    if content.kind is not MediaKind.JSON:
        return TransformedContent(content, f"The response is not JSON, so {SELECT_ARGUMENT} was not applied.")
    try:
        evaluation = await evaluate_with_limits(expression, content.value, size_bytes)
    except ExpressionError as error:
        if repeatable:
            raise ExpressionError(f"{error} {await _describe_structure(content)}") from None
        return _fall_back_to_full_content(content, [f"{SELECT_ARGUMENT} failed: {error}"])
    problems = []
    if _has_only_nulls(evaluation.value) and evaluation.value != content.value:
        problems.append(f"{SELECT_ARGUMENT} matched nothing.")
    if is_caller_expression or problems:  # a configured expression may name a field that only some responses have
        problems += _iter_expression_warnings(evaluation)
    if not problems:
        return TransformedContent(Content(MediaKind.JSON, evaluation.value))
    if repeatable:
        return TransformedContent(
            Content(MediaKind.JSON, evaluation.value), " ".join([*problems, await _describe_structure(content)])
        )
    return _fall_back_to_full_content(content, problems)


def apply_template(response: ApiResponse, content: Content) -> TransformedContent:
    """Render the tool's template with `content`. If rendering fails, return `content` with a note."""
    call = response.call
    try:
        text = compile_template(call.tool.response_transform.template)(
            data=content.value, status=response.status, arguments=call.arguments
        )
    except ExpressionError as error:
        return TransformedContent(content, f"The response template failed ({error}), so this is the raw response.")
    return TransformedContent(Content(MediaKind.TEXT, response.redact(text)))


def _iter_expression_warnings(evaluation: EvaluationResult) -> Iterator[str]:
    for name in evaluation.missing_fields[:_MAX_LISTED_FIELDS]:
        yield f"Nothing at that path has the field {name!r}, so it evaluated to null."
        if name in _LITERALS:
            yield f"In JMESPath the value is written `{name}`, with backticks."
        elif name in evaluation.compared_fields:
            yield f"In JMESPath a bare word or \"{name}\" names a field, and a string is written '{name}'."
    for left, right in evaluation.type_mismatches[:1]:
        yield f"The expression compares {left} with {right}, which never match. A string is '5', and a number is `5`."


def _fall_back_to_full_content(content: Content, problems: list[str]) -> TransformedContent:
    return TransformedContent(content, f"The write was carried out. {' '.join(problems)} This is the full response.")


async def _describe_structure(content: Content) -> str:
    return f"The response is {await asyncio.to_thread(summarize_value, content.value, _MAX_SUMMARY_CHARS)}."


def _has_only_nulls(value: Any) -> bool:
    """Return whether `value` contains nothing but nulls, which is the result of a wrong path."""
    if isinstance(value, dict):
        return all(map(_has_only_nulls, value.values()))
    if isinstance(value, list):
        return all(map(_has_only_nulls, value))
    return value is None
