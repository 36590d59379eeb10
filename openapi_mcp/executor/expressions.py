"""Evaluates JMESPath expressions and Jinja2 templates. Users and models write them, so any error is possible."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import jmespath
from jmespath.visitor import TreeInterpreter

from openapi_mcp.model.errors import CallError, ConfigError
from openapi_mcp.model.json_values import dumps
from openapi_mcp.schema.lookup import ValuePath

type JmesPathNode = Any  # a jmespath AST node: a dict with `type`, `children` and often `value`
_MAX_EXPRESSION_CHARS = 2000
_MAX_INPUT_COPIES = 1000
_interpreter = TreeInterpreter()


class ExpressionError(CallError):
    heading = "The selection failed"


@lru_cache(256)
def parse_expression(expression: str) -> JmesPathNode:
    """Return the syntax tree of `expression`. Raises ExpressionError if it is invalid or exceeds a limit."""
    if len(expression) > _MAX_EXPRESSION_CHARS:
        raise ExpressionError(f"the expression is longer than {_MAX_EXPRESSION_CHARS} characters.")
    try:
        tree = jmespath.compile(expression).parsed
        copy_count = _count_input_copies(tree)
        dumps(tree)  # raises if a literal has a lone surrogate, which a result cannot encode
    except (ValueError, RecursionError) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise ExpressionError(f"{reason}. Example: items[?size > `10` && state == 'open'].{{id: id}}.") from None
    if copy_count > _MAX_INPUT_COPIES:
        raise ExpressionError(f"the expression copies the response too many times (over {_MAX_INPUT_COPIES}).")
    if tree["type"] == "expref":
        raise ExpressionError("& is valid only in a function argument.")
    return tree


@contextmanager
def wrap_evaluation_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
        raise ExpressionError(_summarize_error(error)) from None


def evaluate_expression(expression: str, value: Any) -> Any:
    """Evaluate an expression from the config. A model's goes through results/bounded_jmespath.py, to limit its cost."""
    with wrap_evaluation_errors():
        return _interpreter.visit(parse_expression(expression), value)


def parse_simple_path(expression: str) -> ValuePath | None:
    """Return the keys and indexes of a plain path such as `data.rows[3]`, or None for any other expression."""

    def iter_segments(node: JmesPathNode) -> Iterator[str | int | None]:
        if node["type"] in ("field", "index"):
            yield node["value"]
        elif node["type"] in ("subexpression", "index_expression"):
            for child in node["children"]:
                yield from iter_segments(child)
        elif node["type"] not in ("identity", "current"):
            yield None

    segments = list(iter_segments(parse_expression(expression)))
    path = tuple(segment for segment in segments if segment is not None)
    return path if len(path) == len(segments) else None


def _count_input_copies(node: JmesPathNode) -> int:
    """Return how many copies of its input `node` can produce. `[@,@] | [@,@] | ...` doubles that at each step."""
    counts = [_count_input_copies(child) for child in node["children"] if isinstance(child, dict)]
    if node["type"] in ("multi_select_list", "multi_select_dict"):
        return sum(counts)
    return max(math.prod(counts), 1)


def _summarize_error(error: Exception) -> str:
    text = str(error)
    return text if len(text) <= 300 else f"{text[:100]} … {text[-150:]}"


def _require_non_blank(value: Any) -> Any:
    if value is None or value == "":
        raise ValueError("its value is null or empty")
    return value


@lru_cache(256)
def compile_template(template: str, *, reject_blanks: bool = False) -> Callable[..., str]:
    """Return a function that renders `template` in Jinja2's sandbox, and raises ExpressionError on failure.

    With `reject_blanks`, a null or empty value is a failure. Raises ConfigError for a syntax error.
    """
    from jinja2 import StrictUndefined, TemplateSyntaxError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class TemplateEnvironment(ImmutableSandboxedEnvironment):
        def getattr(self, obj: Any, attribute: str) -> Any:
            """Prefer a dict's key to its method, so that `data.items` is the response's `items` field."""
            return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)

    finalize = _require_non_blank if reject_blanks else None
    environment = TemplateEnvironment(
        undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, finalize=finalize
    )
    try:
        compiled = environment.from_string(template)
    except TemplateSyntaxError as error:
        raise ConfigError(f"line {error.lineno} of the template: {error.message}") from None

    def render(**values: Any) -> str:
        try:
            return compiled.render(values)
        except Exception as error:  # a template can raise any exception
            raise ExpressionError(_summarize_error(error)) from None

    return render
