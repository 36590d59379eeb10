"""Loads the source of a test script, and rejects one whose assertions cannot fail."""

import ast
import re
import textwrap
import warnings
from pathlib import Path

from openapi_mcp.catalog.saved_scripts import find_called_operations
from openapi_mcp.config.settings.contract import ScriptCase
from openapi_mcp.documents.parse import format_path, read_text
from openapi_mcp.model.errors import ConfigError, SpecError

type _Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class ScriptSource:
    """Raises ConfigError, with a message that starts with `setting_name`, if the source is unreadable or invalid."""

    def __init__(self, settings: ScriptCase, setting_name: str) -> None:
        if bool(settings.code) == bool(settings.file):
            raise ConfigError(f"{setting_name} needs either `code` or `file`.")
        self.file = format_path(Path(settings.file)) if settings.file else ""
        try:
            self.code = re.sub(r"\r\n?", "\n", settings.code or read_text(Path(settings.file)))
            with warnings.catch_warnings(action="ignore"):
                self._module = ast.parse(textwrap.dedent(self.code))
            self.called_operations = find_called_operations(ast.unparse(self._module))  # which omits comments
        except SpecError as error:
            raise ConfigError(f"{setting_name}.file: {error}") from None
        except SyntaxError as error:
            location = self._format_location(error.lineno or 1)
            raise ConfigError(f"{setting_name} has a syntax error at {location}: {error.msg}.") from None
        except RecursionError, MemoryError:
            raise ConfigError(f"{setting_name} is nested too deeply to parse.") from None
        if reason := self._explain_vacuous_test():
            raise ConfigError(f"{setting_name} {reason}")

    def _format_location(self, line: int) -> str:
        return f"line {line} of {self.file or 'its code'}"

    def _explain_vacuous_test(self) -> str:
        """Return why the script, or an assertion in it, would pass for any API. Return "" if there is no reason."""
        if not self._module.body:
            return "has no statements."
        for node in ast.walk(self._module):
            if isinstance(node, ast.Assert) and isinstance(node.test, ast.Tuple) and node.test.elts:
                location = self._format_location(node.lineno)
                return f"asserts a tuple at {location}, which is always true. Remove the parentheses."
        for definition in _find_unused_definitions(self._module):
            if any(isinstance(node, ast.Assert) for node in ast.walk(definition)):
                return (
                    f"never runs {definition.name}, at {self._format_location(definition.lineno)}, so its assertions "
                    "cannot fail. Call it, with `await` if it is async."
                )
        return ""

    def get_statement(self, line: int) -> str:
        """Return the source of the simple statement that spans `line`, or else the text of that line."""
        statements = [
            node
            for node in ast.walk(self._module)
            if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0)
        ]
        if not statements:
            return ""
        innermost = statements[-1]
        is_compound = hasattr(innermost, "body") or isinstance(innermost, ast.Match)
        first_line, last_line = (line, line) if is_compound else (innermost.lineno, innermost.end_lineno)
        return " ".join(text.strip() for text in self.code.split("\n")[first_line - 1 : last_line])


def _find_unused_definitions(module: ast.Module) -> list[_Definition]:
    """Return the undecorated top-level definitions that are never referenced, or whose coroutine is discarded."""
    definitions = [
        node
        for node in module.body
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)) and not node.decorator_list
    ]
    async_names = {node.name for node in definitions if isinstance(node, ast.AsyncFunctionDef)}
    discarded_callees = {
        node.value.func
        for node in ast.walk(module)
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
        if node is not module.body[-1]  # the sandbox awaits a script's final expression
    }
    used_names = {
        node.id
        for node in ast.walk(module)
        if isinstance(node, ast.Name) and not (node.id in async_names and node in discarded_callees)
    }
    return [node for node in definitions if node.name not in used_names]
