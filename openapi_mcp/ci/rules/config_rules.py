"""The rules about the config file."""

from collections.abc import Iterator

from openapi_mcp.catalog.saved_scripts import find_called_operations
from openapi_mcp.ci.exposed_secrets import find_exposed_secrets
from openapi_mcp.ci.rules.context import CheckContext, Finding
from openapi_mcp.config.literal_secrets import find_literal_secrets
from openapi_mcp.documents.lines import find_lines
from openapi_mcp.documents.parse import format_path, parse_document, read_text
from openapi_mcp.model.json_values import to_pointer
from openapi_mcp.model.problem import SourceLocation


def check_literal_secrets(context: CheckContext) -> Iterator[Finding]:
    if not context.config_file:
        return
    file = context.config_file.absolute()
    name = format_path(file)
    text = read_text(file)
    paths = {to_pointer(path): path for path in find_literal_secrets(parse_document(text, name).value)}
    for pointer, line in find_lines(text, paths).items():
        setting = ".".join(paths[pointer])
        yield Finding(SourceLocation(name, pointer, line), f"{setting} is a literal secret.")


def check_secrets_in_text(context: CheckContext) -> Iterator[Finding]:
    for path, variable, _ in find_exposed_secrets(context.catalog):
        message = f"{'.'.join(path)} contains the variable {variable}, so the model receives that secret."
        yield Finding(_locate_in_config(context, to_pointer(path)), message, values=(variable,))


def check_script_operations(context: CheckContext) -> Iterator[Finding]:
    catalog = context.catalog
    errors = [
        (name, "missing", catalog.missing_operations[name], message) for name, message in catalog.script_errors.items()
    ]
    for name, script in catalog.saved_scripts.items():
        for operation in find_called_operations(script.code):
            if catalog.resolve_script_name(operation, script.operations) not in script.operations:
                errors.append(
                    (name, "undeclared", operation, f"The code calls {operation}, which is not in `operations`.")
                )
        for operation in script.operations.keys() & catalog.compile_errors.keys():
            problem = catalog.compile_errors[operation]
            errors.append((name, problem.code, problem.route, problem.message))
    for name, reason, operation, message in errors:
        source = _locate_in_config(context, to_pointer(("saved_scripts", name)))
        yield Finding(source, f"The saved script {name}: {message}", reason=reason, values=(operation,))


def check_undeclared_redactions(context: CheckContext) -> Iterator[Finding]:
    for api_key, pattern, entry in context.catalog.undeclared_redactions:
        source = _locate_in_config(context, to_pointer(("apis", api_key, "tools", pattern, "redact")))
        message = f"apis.{api_key}.tools.{pattern}.redact: {entry!r} matches no declared response field."
        yield Finding(source, message, values=(entry,))


def _locate_in_config(context: CheckContext, pointer: str) -> SourceLocation:
    if context.config_file is None:
        return context.root_source
    path = context.config_file.absolute()
    return SourceLocation(format_path(path), pointer, find_lines(read_text(path), [pointer])[pointer])
