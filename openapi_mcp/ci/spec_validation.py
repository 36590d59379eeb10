"""Validates a document against the OpenAPI standard, with openapi-spec-validator."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from openapi_mcp.loader.bundle import Bundle
from openapi_mcp.loader.spec import Spec
from openapi_mcp.model.json_values import to_builtin_types, to_canonical_bytes
from openapi_mcp.model.problem import SourceLocation
from openapi_mcp.model.text import truncate_text

# Starts the reason of a violation that only the validation of an individual Schema Object locates.
SCHEMA_OBJECT_REASON_PREFIX = "schema-object:"
_MAX_ERRORS = 2000
_MAX_QUOTED_VALUE_CHARS = 60
_MAX_MESSAGE_CHARS = 300
_MAX_CRASH_MESSAGE_CHARS = 200
_MAX_VALUE_SCAN_CHARS = 250  # below _MAX_MESSAGE_CHARS, so that every value is also in a format 1 baseline's message
_SECURITY_SCHEME_MAPS = ("securityDefinitions", "securitySchemes")
_QUOTED_STRING = re.compile(r"""(['"])(.*?)\1""")


class Violation(NamedTuple):
    source: SourceLocation
    message: str
    is_validator_crash: bool = False  # a crash does not imply that the document is invalid
    reason: str = ""  # see Problem.reason
    values: tuple[str, ...] = ()


def iter_violations(spec: Spec) -> Iterator[Violation]:
    """Yield the violations of the OpenAPI standard in `spec`.

    The validator gets one bundled document and no ref handlers, so it cannot read anything that the loader did not.
    """
    from jsonschema.exceptions import best_match

    validator_class = _create_offline_validator_class(spec.version)
    bundle = Bundle(spec.document_set)
    document = to_builtin_types(bundle.value)
    paths = _index_paths_by_id(document)
    reported_values: list[object] = []
    invalid_paths: set[tuple[str, ...]] = set()  # the path of each violation, and its parent
    try:
        for error in islice(validator_class(document).iter_errors(), _MAX_ERRORS):
            cause = best_match(error.context) if error.context else error
            is_ref = isinstance(cause.instance, dict) and "$ref" in cause.instance
            path = _get_error_path(cause, document, paths)
            is_duplicate = not path and cause.instance in reported_values  # schemas are validated twice
            if not is_ref and not is_duplicate and cause.validator != "format":
                if path:
                    reported_values.append(cause.instance)
                reason = cause.validator if isinstance(cause.validator, str) else type(cause).__name__
                if not path and (schema_path := paths.get(getattr(error, "schema_object_id", 0))):
                    path = [*schema_path, *map(str, cause.absolute_path)]
                    reason = SCHEMA_OBJECT_REASON_PREFIX + reason
                # These two repeat an earlier violation in the same object, and blame a keyword that may be valid.
                is_consequence = cause.validator == "unevaluatedProperties" or (
                    cause.validator == "type" and hasattr(error, "schema_object_id")
                )
                if is_consequence and tuple(path) in invalid_paths:
                    continue
                invalid_paths.update((tuple(path), tuple(path[:-1])))
                yield Violation(
                    bundle.get_source(path), _format_message(cause), reason=reason, values=_extract_values(cause)
                )
    except Exception as error:
        error_type = type(error).__name__
        is_broken_ref = "Unresolvable" in error_type or "PointerToNowhere" in error_type
        if not is_broken_ref:  # the loader reports broken refs, with their locations
            detail = truncate_text(str(error), _MAX_CRASH_MESSAGE_CHARS)
            yield Violation(
                bundle.get_source([]),
                f"The validator stopped early: {error_type} {detail}",
                is_validator_crash=True,
                values=(error_type,),
            )


def _create_offline_validator_class(version: tuple[int, int]) -> Any:
    import openapi_spec_validator

    classes: dict[tuple[int, int], Any] = {
        (2, 0): openapi_spec_validator.OpenAPIV2SpecValidator,
        (3, 0): openapi_spec_validator.OpenAPIV30SpecValidator,
        (3, 1): openapi_spec_validator.OpenAPIV31SpecValidator,
        (3, 2): openapi_spec_validator.OpenAPIV32SpecValidator,
    }
    default_validators = classes[version].keyword_validators

    class SchemaValidator(default_validators["schema"]):  # type: ignore[misc, valid-type, name-defined]
        """Tracks visited schemas in sets. The library's list searches take half the time of a large check."""

        def __init__(self, registry: object) -> None:
            super().__init__(registry)
            self.visited_schema_ids = _IdSet()
            self.meta_checked_schema_ids = _IdSet()

        def _validate_schema_meta(self, schema: Any, schema_value: Any) -> Any:
            """Record on the error which schema was validated, because the error's path is relative to that schema."""
            error = super()._validate_schema_meta(schema, schema_value)
            if error is not None:
                error.schema_object_id = id(schema_value)
            return error

    class SwaggerResponseValidator(default_validators["response"]):  # type: ignore[misc, valid-type, name-defined]
        """Allows `type: file` at the root of a response schema, as Swagger 2.0 does and the library does not."""

        def __call__(self, response_code: str, response: Any) -> Iterator[Any]:
            schema = (response / "schema").read_value() if "schema" in response else None
            # The other keywords of a file schema are validated with the entire document.
            if not (isinstance(schema, dict) and schema.get("type") == "file"):
                yield from super().__call__(response_code, response)

    keyword_validators = {**default_validators, "schema": SchemaValidator}
    if version == (2, 0):
        keyword_validators["response"] = SwaggerResponseValidator
    overrides: dict[str, object] = {
        "resolver_handlers": {},
        "keyword_validators": keyword_validators,
    }
    if rust_validator := getattr(classes[version].schema_validator, "_rs_validator", None):
        overrides["schema_validator"] = _RustValidatorAdapter(rust_validator)
    return type("Offline", (classes[version],), overrides)


class _RustValidatorAdapter(NamedTuple):
    """Replaces the library's jsonschema-rs wrapper, which drops each error's cause, value and location."""

    rust_validator: Any

    def iter_errors(self, document: Any) -> Iterator[Any]:
        from jsonschema.exceptions import ValidationError

        for error in self.rust_validator.iter_errors(document):
            cause = _find_root_cause(error)
            keyword = cause.schema_path[-1] if cause.schema_path else ""
            message = cause.message.replace(to_canonical_bytes(cause.instance).decode(), repr(cause.instance), 1)
            yield ValidationError(message, validator=keyword, path=cause.instance_path, instance=cause.instance)


def _find_root_cause(error: Any) -> Any:
    """Return the most specific cause of `error`.

    For a union, use the branches that the object selects with a keyword such as `in`. Among those, use the branch with
    the deepest error, and then the one with the fewest errors.
    """
    branches = [branch for branch in getattr(error.kind, "context", ()) if branch]
    branches = [branch for branch in branches if getattr(branch[0].kind, "property", "") != "$ref"] or branches
    if not branches:
        return error
    branches = [branch for branch in branches if not _rejects_json_type(branch[0], error)] or branches
    is_security_scheme = any(key in _SECURITY_SCHEME_MAPS for key in error.instance_path[-2:-1])
    for keyword in ("type", "flow", "scheme") if is_security_scheme else ("in", "type"):
        path = [*error.instance_path, keyword]
        branches = [branch for branch in branches if not _rejects_value_at(branch, path)] or branches
    causes = [(max(map(_find_root_cause, branch), key=_get_error_depth), -len(branch)) for branch in branches]
    return max(causes, key=lambda pair: (_get_error_depth(pair[0]), pair[1]))[0]


def _rejects_json_type(error: Any, union_error: Any) -> bool:
    """Return whether `error` is from a branch for another JSON type, such as the list form of `items`."""
    return bool(error.instance_path == union_error.instance_path and error.schema_path[-1:] == ["type"])


def _rejects_value_at(errors: list[Any], path: list[str | int]) -> bool:
    """Return whether one of `errors` is at `path`, or is a union of which every branch has such an error."""
    for error in errors:
        branches = getattr(error.kind, "context", ())
        if error.instance_path == path or (branches and all(_rejects_value_at(branch, path) for branch in branches)):
            return True
    return False


def _get_error_depth(error: Any) -> int:
    return len(error.instance_path)


class _IdSet(set[int]):
    append = set.add


def _index_paths_by_id(document: Any) -> dict[int, list[str]]:
    """Return the path of each object and list in `document`, keyed by id()."""
    paths = {}
    pending: list[tuple[Any, list[str]]] = [(document, [])]
    while pending:
        value, path = pending.pop()
        paths[id(value)] = path
        members = value.items() if isinstance(value, dict) else enumerate(value)
        for key, member in members:
            if isinstance(member, (dict, list)):
                pending.append((member, [*path, str(key)]))
    return paths


def _get_error_path(error: Any, document: Any, paths: dict[int, list[str]]) -> list[str]:
    if _has_value_at(document, error.absolute_path, error.instance):
        return [str(key) for key in error.absolute_path]
    # Some parts are validated on their own, and the error's path then starts at that part and not at the root.
    for value in (error.instance, error.schema):
        if id(value) in paths:
            return paths[id(value)]
    return []


def _has_value_at(document: Any, path: Any, value: object) -> bool:
    node = document
    try:
        for key in path:
            node = node[key]
    except LookupError, TypeError:
        return False
    return bool(node == value)


def _format_message(error: Any) -> str:
    return truncate_text(_replace_long_instance(error, "The value"), _MAX_MESSAGE_CHARS).rstrip(".") + "."


def _extract_values(error: Any) -> tuple[str, ...]:
    """Return the strings that the library's message quotes, such as the name of a missing property."""
    message = truncate_text(_replace_long_instance(error, ""), _MAX_VALUE_SCAN_CHARS)
    return tuple(value for _, value in _QUOTED_STRING.findall(message) if value)


def _replace_long_instance(error: Any, replacement: str) -> str:
    """Return the library's message, with `replacement` for the invalid value if that is long."""
    message, quoted = str(error.message), repr(error.instance)
    return message.replace(quoted, replacement) if len(quoted) > _MAX_QUOTED_VALUE_CHARS else message
