"""Evaluates a model's JMESPath expression within time and memory limits, and detects mistakes that raise no error."""

import asyncio
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from jmespath.functions import Functions
from jmespath.visitor import Options, TreeInterpreter

from openapi_mcp.executor.expressions import ExpressionError, JmesPathNode, parse_expression, wrap_evaluation_errors
from openapi_mcp.model.json_values import as_text
from openapi_mcp.schema.normal_form import get_json_type

TIMEOUT_SECONDS = 5
_BASE_MEMORY_BYTES = 32_000_000
_BYTES_PER_INPUT_BYTE = 4
# Most expressions finish on the event loop within these limits. The others are restarted in a thread.
_INLINE_TIMEOUT_SECONDS = 0.003
_MAX_INLINE_BYTES = 1_000_000
_STEPS_BETWEEN_CHECKS = 128
_CONSTRUCTOR_NODE_TYPES = frozenset({"multi_select_dict", "multi_select_list", "literal"})
_ALLOCATING_NODE_TYPES = frozenset(
    {"projection", "filter_projection", "value_projection", "slice", "function_expression"}
)
_POINTER_BYTES = 8
# Separate from the loop's default executor, so that expensive expressions cannot exhaust the threads of other calls.
_thread_pool = ThreadPoolExecutor(2, "select")


class EvaluationResult(NamedTuple):
    value: Any
    missing_fields: list[str]  # fields that were looked up and never found
    compared_fields: set[str]  # missing fields on the right of a comparison, where a literal was probably intended
    type_mismatches: list[tuple[str, str]]  # the operand types of each comparison whose types never matched


class _LimitExceededError(Exception):
    pass


async def evaluate_with_limits(expression: str, value: Any, size_bytes: int) -> EvaluationResult:
    """Evaluate `expression` on `value`, whose size as JSON is `size_bytes`. Raises ExpressionError."""
    if size_bytes <= _MAX_INLINE_BYTES:
        with suppress(_LimitExceededError):
            return _BoundedInterpreter(_INLINE_TIMEOUT_SECONDS, _MAX_INLINE_BYTES, release_gil=None).run(
                expression, value
            )
    max_bytes = _BASE_MEMORY_BYTES + size_bytes * _BYTES_PER_INPUT_BYTE
    # `sleep(0)` releases the GIL. Otherwise the event loop would wait for the 5 ms switch interval each time.
    interpreter = _BoundedInterpreter(TIMEOUT_SECONDS, max_bytes, release_gil=partial(time.sleep, 0))
    try:
        return await asyncio.get_running_loop().run_in_executor(_thread_pool, interpreter.run, expression, value)
    except _LimitExceededError as error:
        raise ExpressionError(f"the expression takes more than {error}. Use a simpler one.") from None


class _MeteredFunctions(Functions):
    """Counts the output of `to_string` and `join` in advance, since it can be far larger than their arguments."""

    def __init__(self, consume_json_size: Callable[[Any], None], consume_bytes: Callable[[int], None]) -> None:
        self._consume_json_size = consume_json_size
        self._consume_bytes = consume_bytes

    def call_function(self, function_name: str, resolved_args: Any) -> Any:
        if function_name in ("to_string", "join"):
            self._consume_json_size(resolved_args)
        if function_name == "join" and [type(argument) for argument in resolved_args] == [str, list]:
            self._consume_bytes(len(resolved_args[0]) * len(resolved_args[1]))
        if function_name == "to_string" and len(resolved_args) == 1:
            return as_text(resolved_args[0])  # the library's `to_string` would round long decimals
        return super().call_function(function_name, resolved_args)


class _BoundedInterpreter(TreeInterpreter):
    def __init__(self, timeout_seconds: float, max_bytes: int, release_gil: Callable[[], None] | None) -> None:
        super().__init__(Options(custom_functions=_MeteredFunctions(self._consume_json_size, self._consume_bytes)))
        self._timeout_seconds = timeout_seconds
        self._max_bytes = max_bytes
        self._release_gil = release_gil
        self._deadline = 0.0
        self._step_count = 0
        self._consumed_bytes = 0
        self._has_constructed_values = False
        self._found_by_field: dict[str, bool] = {}
        self._compared_fields: set[str] = set()
        self._operand_types_by_node: dict[int, set[tuple[type, type]]] = {}

    def run(self, expression: str, value: Any) -> EvaluationResult:
        self._deadline = time.thread_time() + self._timeout_seconds
        with wrap_evaluation_errors():
            result = self.visit(parse_expression(expression), value)
            if self._has_constructed_values:  # the result may reference the same part of `value` many times
                self._consumed_bytes = 0
                self._consume_json_size(result)
        missing_fields = [name for name, found in self._found_by_field.items() if not found]
        mismatches = [pair for pairs in self._operand_types_by_node.values() if (pair := _find_type_mismatch(pairs))]
        return EvaluationResult(result, missing_fields, self._compared_fields.intersection(missing_fields), mismatches)

    def visit(self, node: JmesPathNode, value: Any) -> Any:
        self._count_step()
        result = getattr(self, f"visit_{node['type']}")(node, value)
        if isinstance(result, (list, str)) and len(result) > _STEPS_BETWEEN_CHECKS:
            self._check_deadline()  # a function or a comparison processes the entire result in one step
        if node["type"] in _CONSTRUCTOR_NODE_TYPES:
            self._has_constructed_values = (
                self._has_constructed_values or node["type"] != "literal" or not isinstance(result, (int, float))
            )
            if node["type"] != "literal":
                self._consume_bytes(sys.getsizeof(result))
        elif node["type"] in _ALLOCATING_NODE_TYPES and isinstance(result, (list, dict, str)):
            self._consume_bytes(sys.getsizeof(result))
        return result

    def visit_field(self, node: JmesPathNode, value: Any) -> Any:
        name = node["value"]
        if isinstance(value, dict) and name in value:
            self._found_by_field[name] = True
            return value[name]
        if value is not None:
            self._found_by_field.setdefault(name, False)
        return None

    def visit_flatten(self, node: JmesPathNode, value: Any) -> Any:
        base = self.visit(node["children"][0], value)
        if not isinstance(base, list):
            return None
        self._consume_bytes(len(base) * _POINTER_BYTES)
        flattened: list[Any] = []
        for element in base:
            self._count_step()
            if isinstance(element, list):
                self._consume_bytes(len(element) * _POINTER_BYTES)
                flattened += element
            else:
                flattened.append(element)
        return flattened

    def visit_comparator(self, node: JmesPathNode, value: Any) -> Any:
        left, right = (self.visit(child, value) for child in node["children"])
        if node["children"][1]["type"] == "field":
            self._compared_fields.add(node["children"][1]["value"])
        if left is not None and right is not None:
            self._operand_types_by_node.setdefault(id(node), set()).add((type(left), type(right)))
        operands = [{"type": "literal", "value": operand} for operand in (left, right)]
        return _default_interpreter.visit_comparator(node | {"children": operands}, None)

    def _count_step(self) -> None:
        self._step_count += 1
        if self._step_count % _STEPS_BETWEEN_CHECKS == 0:
            self._check_deadline()

    def _check_deadline(self) -> None:
        if time.thread_time() > self._deadline:
            raise _LimitExceededError(f"{self._timeout_seconds:g} s")
        if self._release_gil:
            self._release_gil()

    def _consume_bytes(self, size: int) -> None:
        self._consumed_bytes += size
        if self._consumed_bytes > self._max_bytes:
            raise _LimitExceededError(f"{self._max_bytes // 1_000_000} MB")

    def _consume_json_size(self, value: Any) -> None:
        """Count the approximate JSON size of `value` against the memory limit."""
        pending = [value]
        while pending:
            self._count_step()
            item = pending.pop()
            if isinstance(item, dict):
                self._consume_bytes(sum(map(len, item)) + len(item))
                pending += item.values()
            elif isinstance(item, list):
                self._consume_bytes(len(item))
                pending += item
            else:
                self._consume_bytes(len(item) if isinstance(item, str) else _POINTER_BYTES)


_default_interpreter = TreeInterpreter()


def _find_type_mismatch(pairs: set[tuple[type, type]]) -> tuple[str, str] | None:
    def get_type_name(value_type: type) -> str:
        return (
            "number" if issubclass(value_type, int | float) and value_type is not bool else get_json_type(value_type())
        )

    names = sorted({(get_type_name(left), get_type_name(right)) for left, right in pairs})
    return None if any(left == right for left, right in names) else names[0]
