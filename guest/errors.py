"""Formats a script's error: the line, the message, the value that a failed subscript met, and a hint."""

import ast
import dis
import inspect
import re
import sys
from itertools import islice
from types import CodeType, TracebackType
from typing import Any

from guest.calls import ApiError, outbox
from guest.compiler import SCRIPT_FILENAME, normalize_source
from guest.imports import is_allowed_module

_MAX_MESSAGE_CHARS = 2000
_MAX_LINE_CHARS = 200
_MAX_LISTED_KEYS = 60
_MAX_GROUPED_ERRORS = 3
_SUBSCRIPT_ERRORS = (KeyError, IndexError, TypeError)
_SOURCE_ERRORS = (AssertionError, NameError, ImportError, SyntaxError)  # their messages come from the script's source
# Patterns in CPython's messages for mistakes that are common with API responses. The first match is used.
_HINTS = {
    r"coroutine": "Put `await` before the call.",
    r"no running event loop": "Create the task in an async function, or `await` it at the top level.",
    r"async_generator": "A generator expression that has `await` is asynchronous: use a list comprehension or a loop.",
    r"'dict' object has no attribute '(json|status_code|text|headers)'": "A call returns the parsed body. For the "
    "status and headers, pass _full=True.",
    r"'dict' object has no attribute": 'A response is a plain dict: write row["name"].',
    r"string indices": "A loop over a dict gives its keys. If that is a response, loop over its list, or use list_all.",
    r"Decimal' and 'float|float' and 'decimal": "A number that a float would round is a Decimal: use float(x).",
    r"Decimal.* not JSON serializable": "Pass or return the value without json.dumps, which keeps the number exact.",
    r"unable to open database file": 'Connect to ":memory:", and use its serialize and deserialize methods for files.',
}
# The local variables at the latest subscript error, by the error's id.
_locals_by_error_id: dict[int, dict[str, Any]] = {}


def install() -> None:
    """Observe each exception where it is raised, because a comprehension's variables are gone after unwinding."""
    monitoring = sys.monitoring
    monitoring.use_tool_id(monitoring.DEBUGGER_ID, "errors")
    monitoring.register_callback(monitoring.DEBUGGER_ID, monitoring.events.RAISE, _record_locals)
    monitoring.set_events(monitoring.DEBUGGER_ID, monitoring.events.RAISE)


def _record_locals(code: CodeType, offset: int, error: BaseException) -> None:
    if isinstance(error, _SUBSCRIPT_ERRORS) and code.co_filename == SCRIPT_FILENAME:
        traceback = error.__traceback__
        if traceback is None or traceback.tb_next is None:  # raised here, and not passing through
            frame_locals = sys._getframe(1).f_locals
            _locals_by_error_id.clear()
            # Other types are skipped, since holding a file or a generator would delay its cleanup.
            _locals_by_error_id[id(error)] = {
                name: value
                for name in code.co_varnames + code.co_freevars + code.co_cellvars
                if name in frame_locals and type(value := frame_locals[name]) in (dict, list, str, type(None))
            }


class ErrorReporter:
    def __init__(self, source: str, memory_bytes: int) -> None:
        self._source = source
        self._memory_bytes = memory_bytes

    def format_error(self, error: BaseException, namespace: dict[str, Any]) -> str:
        traceback = _find_script_traceback(error)
        line_number = _find_line_number(error)
        if isinstance(error, MemoryError):
            _release_variables(error.__traceback__, namespace)
            advice = "Keep only what is needed of each response."
            details = [f"It exceeded `script_limits.memory_bytes` ({self._memory_bytes:,} bytes). {advice}"]
        else:
            details = [self._describe_subscripted_value(error, traceback, namespace), _find_hint(error)]
        parts = [f"The script failed{self._format_location(line_number)}", _format_message(error), *details]
        return "\n".join(part for part in parts if part)

    def _format_location(self, line_number: int) -> str:
        lines = normalize_source(self._source).split("\n")
        line_number = min(line_number, len(lines))
        return f" at line {line_number}: {lines[line_number - 1].strip()[:_MAX_LINE_CHARS]}" if line_number > 0 else ""

    def _describe_subscripted_value(
        self, error: BaseException, traceback: TracebackType | None, namespace: dict[str, Any]
    ) -> str:
        """Describe `value` if the script failed in `value[key]`, and it can be found without running code."""
        if not isinstance(error, _SUBSCRIPT_ERRORS) or traceback is None or traceback.tb_next:
            return ""
        position = next(islice(traceback.tb_frame.f_code.co_positions(), traceback.tb_lasti // 2, None))
        variables = namespace | dict(traceback.tb_frame.f_locals) | _locals_by_error_id.get(id(error), {})
        for node in ast.walk(ast.parse(normalize_source(self._source))):
            if isinstance(node, ast.Subscript) and position == dis.Positions(
                node.lineno, node.end_lineno, node.col_offset, node.end_col_offset
            ):
                try:
                    return (
                        f"The value is {_describe_value(_look_up_value(node.value, variables))[:_MAX_MESSAGE_CHARS]}."
                    )
                except LookupError, TypeError, RecursionError:
                    break
        return ""


def summarize_exception(error: BaseException) -> dict[str, Any]:
    """Return the fields of the bridge's `ScriptException`. For a group, they describe its first exception."""
    line_number = _find_line_number(error)
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
        line_number = _find_line_number(error) or line_number
    name = type(error).__name__
    return {
        "name": name,
        "line": line_number,
        "summary": _format_message(error) if isinstance(error, _SOURCE_ERRORS) else name,
        "status": error.status if type(error) is ApiError and type(error.status) is int else None,
    }


def _find_line_number(error: BaseException) -> int:
    if isinstance(error, SyntaxError) and error.filename == SCRIPT_FILENAME:
        return error.lineno or 0
    traceback = _find_script_traceback(error)
    return traceback.tb_lineno if traceback else 0


def _find_script_traceback(error: BaseException) -> TracebackType | None:
    """Return the innermost traceback entry that is in the script."""
    traceback, innermost = error.__traceback__, None
    while traceback:
        if traceback.tb_frame.f_code.co_filename == SCRIPT_FILENAME:
            innermost = traceback
        traceback = traceback.tb_next
    return innermost


def _release_variables(traceback: TracebackType | None, namespace: dict[str, Any]) -> None:
    """Free the script's memory, so that there is enough to report a MemoryError."""
    namespace.clear()
    while traceback := traceback and traceback.tb_next:  # the first frame is still running
        traceback.tb_frame.clear()


def _format_message(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        grouped = "\n".join(map(_format_message, error.exceptions[:_MAX_GROUPED_ERRORS]))
        return f"{type(error).__name__}: {error}\n{grouped}"[:_MAX_MESSAGE_CHARS]
    try:
        text = (error.msg if isinstance(error, SyntaxError) else str(error))[:_MAX_MESSAGE_CHARS]
    except Exception:  # the script's own `__str__` can fail
        text = ""
    if type(error) in (ApiError, Exception) and text:
        return text
    return f"{type(error).__name__}: {text}".removesuffix(": ")


def _find_hint(error: BaseException) -> str:
    if isinstance(error, NameError) and error.name and is_allowed_module(error.name):
        return f"Write `import {error.name}` first."
    if type(error).__name__ not in ("AttributeError", "TypeError", "RuntimeError", "OperationalError"):
        return ""
    message = _format_message(error)
    return next((hint for pattern, hint in _HINTS.items() if re.search(pattern, message)), "")


def _look_up_value(node: ast.expr, variables: dict[str, Any]) -> Any:
    """Evaluate a chain of names and subscripts. Raises LookupError for an expression that could have an effect."""
    match node:
        case ast.Name(id=name):
            return variables[name]
        case ast.Constant(value=value):
            return value
        case ast.Subscript() if type(container := _look_up_value(node.value, variables)) in (dict, list, tuple):
            return container[_look_up_value(node.slice, variables)]
        case ast.Await(value=ast.Call(func=ast.Attribute(value=ast.Name(id="api")) | ast.Name(id="list_all"))):
            return outbox.latest_value
    raise LookupError


def _describe_value(value: Any) -> str:
    if isinstance(value, dict):
        return f"a dict with the keys {list(islice(value, _MAX_LISTED_KEYS))}"
    if isinstance(value, list) and value:
        return f"a list of {len(value)}, whose first is {_describe_value(value[0])}"
    if inspect.isawaitable(value):
        return "a call that needs `await`"
    return f"{type(value).__name__} {value!r}"[:_MAX_LINE_CHARS]
