"""Compiles a script: module code that may use `await` and `return` at its top level, and that has a value."""

import ast
import re
import textwrap
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

SCRIPT_FILENAME = "<script>"
VALUE_VARIABLE = "__value__"
_FUNCTION_NAME = "__script__"
_MAX_OPERATION_NAMES = 1000
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_NON_STATEMENTS = (ast.expr, ast.pattern)


class CompiledScript(NamedTuple):
    code: CodeType  # assigns `VALUE_VARIABLE`. With a top-level `await`, `eval` returns a coroutine
    operation_names: list[str]  # the operations that the source names literally
    value_line: int = 0  # the line of the last expression, unless the script uses `return`


def normalize_source(source: str) -> str:
    """Remove a BOM, carriage returns and the indentation that pasted code can have. Line numbers do not change."""
    source = re.sub(r"\r\n?", "\n", source.removeprefix("\ufeff"))
    # dedent also empties the blank lines inside a string, so it is applied only if needed.
    return textwrap.dedent(source) if source.lstrip("\n").startswith((" ", "\t")) else source


def compile_script(source: str) -> CompiledScript:
    """Compile `source`. Raises SyntaxError."""
    module = ast.parse(normalize_source(source), SCRIPT_FILENAME)
    operation_names = _find_operation_names(module)
    if "return" in source and any(isinstance(node, ast.Return) for node in _iter_statements(module)):
        return CompiledScript(_compile_as_function(module), operation_names)
    if module.body and isinstance(last := module.body[-1], ast.Expr):
        target = ast.copy_location(ast.Name(VALUE_VARIABLE, ast.Store()), last)
        module.body[-1] = ast.copy_location(ast.Assign([target], last.value), last)
        return CompiledScript(_compile_module(module), operation_names, last.lineno)
    return CompiledScript(_compile_module(module), operation_names)


def _compile_module(module: ast.Module) -> CodeType:
    code: CodeType = compile(module, SCRIPT_FILENAME, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    return code


def _iter_statements(parent: ast.AST) -> Iterator[ast.AST]:
    """Yield the statements in the scope of `parent`, at any depth."""
    for node in ast.iter_child_nodes(parent):
        if not isinstance(node, _NON_STATEMENTS + _SCOPES):
            yield node
            yield from _iter_statements(node)


class _LocalsRewriter(ast.NodeVisitor):
    """Replaces a top-level `locals()` or `vars()` with `globals()`, which is what each returns in a module."""

    def visit(self, node: ast.AST) -> None:
        match node:
            case ast.Call(func=ast.Name(id="locals" | "vars") as function, args=[]):
                function.id = "globals"
            case _ if not isinstance(node, (*_SCOPES, ast.Lambda)):
                self.generic_visit(node)


def _compile_as_function(module: ast.Module) -> CodeType:
    """Compile a script that has a top-level `return` as a function whose variables are all global."""
    future_imports: list[ast.stmt] = [
        node for node in module.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"
    ]
    body = [node for node in module.body if node not in future_imports]
    if isinstance(last := body[-1], ast.Expr):
        body[-1] = ast.copy_location(ast.Return(last.value), last)
    for node in _iter_statements(module):
        if isinstance(node, ast.AnnAssign):
            node.simple = 0  # a global cannot be the simple target of an annotation
    _LocalsRewriter().generic_visit(module)

    def compile_wrapper(template: str) -> CodeType:
        wrapper = ast.parse(template)
        function = wrapper.body[0]
        assert isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef)
        function.body = body
        wrapper.body[:0] = future_imports
        inner = next(constant for constant in _compile_module(wrapper).co_consts if isinstance(constant, CodeType))
        if names := [name for name in inner.co_varnames + inner.co_cellvars if name.isidentifier()]:
            function.body = [ast.copy_location(ast.Global(names), body[0]), *body]
        return _compile_module(wrapper)

    try:
        return compile_wrapper(f"def {_FUNCTION_NAME}(): pass\n{VALUE_VARIABLE} = {_FUNCTION_NAME}()")
    except SyntaxError:  # the script uses `await`, or else the error is raised again
        return compile_wrapper(f"async def {_FUNCTION_NAME}(): pass\n{VALUE_VARIABLE} = await {_FUNCTION_NAME}()")


def _find_operation_names(module: ast.Module) -> list[str]:
    """Return each NAME in `api.NAME(...)` and `list_all("NAME")`, or none if the script rebinds either name."""
    names = []
    for node in ast.walk(module):
        if isinstance(node, ast.Call):
            match node:
                case ast.Call(func=ast.Attribute(value=ast.Name(id="api"), attr=name)):
                    names.append(name)
                case ast.Call(func=ast.Name(id="list_all"), args=[ast.Constant(value=str(name)), *_]):
                    names.append(name)
        elif isinstance(node, ast.Name):
            if node.id in ("api", "list_all") and isinstance(node.ctx, ast.Store):
                return []
        elif isinstance(node, ast.arg) and node.arg == "api":
            return []
    return list(dict.fromkeys(names))[:_MAX_OPERATION_NAMES]
