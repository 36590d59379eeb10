"""Finds the secret variables that a config puts in text for the model, so that CI output can omit their values."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.config.literal_secrets import find_literal_secrets
from openapi_mcp.config.load import TEMPLATE_POINTER
from openapi_mcp.config.variables import VARIABLE_PATTERN
from openapi_mcp.executor.redaction.redactor import REDACTED
from openapi_mcp.model.json_values import to_pointer

# Stricter than `is_secret_name`, because text can rightly contain AUTHOR, PROJECT_KEY or TOKEN_LIMIT.
SECRET_NAME = re.compile(r"(^|_)(token|secret|passw(or)?d|passphrase|(api|private|secret|access)_?key)$", re.I)
_MODEL_TEXT_POINTER = re.compile(
    r"/(name|instructions|prompts/.+|saved_scripts/[^/]+/(description|arguments/.+)"
    r"|apis/[^/]+/tools/[^/]+/(title|description))"
)
_MIN_SUBSTRING_CHARS = 8  # a shorter secret is redacted only as a whole word


class ExposedSecret(NamedTuple):
    path: tuple[str, ...]  # of the setting
    variable: str
    value: str


def find_exposed_secrets(catalog: Catalog) -> list[ExposedSecret]:
    """Return each use of a secret variable in text for the model.

    A variable is secret if its name says so, or if the config also uses it as a credential.
    """
    references = list(_iter_variable_references(catalog.raw_config, ()))
    credential_variables = {
        match["name"] for path, match in references if "pin" not in path and any(find_literal_secrets("x", path))
    }
    return [
        ExposedSecret(path, match["name"], catalog.sources.environ.get(match["name"]) or match["default"] or "")
        for path, match in references
        if _MODEL_TEXT_POINTER.fullmatch(to_pointer(path))
        and (match["name"] in credential_variables or SECRET_NAME.search(match["name"]))
    ]


def redact_secrets(value: Any, secrets: list[ExposedSecret]) -> Any:
    """Return the JSON `value` with the values of `secrets` redacted in each string."""
    if isinstance(value, dict):
        return {key: redact_secrets(member, secrets) for key, member in value.items()}
    if isinstance(value, list):
        return [redact_secrets(item, secrets) for item in value]
    if isinstance(value, str):
        for text in sorted({secret.value.strip() for secret in secrets} - {""}, key=len, reverse=True):
            pattern = re.escape(text) if len(text) >= _MIN_SUBSTRING_CHARS else rf"(?<!\w){re.escape(text)}(?!\w)"
            value = re.sub(pattern, REDACTED, value)
    return value


def _iter_variable_references(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], re.Match[str]]]:
    if isinstance(value, (dict, list)):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iter_variable_references(member, (*path, str(key)))
    elif isinstance(value, str) and not TEMPLATE_POINTER.fullmatch(to_pointer(path)):
        yield from ((path, match) for match in VARIABLE_PATTERN.finditer(value) if not match["escaped"])
