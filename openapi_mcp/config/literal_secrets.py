"""Finds secrets that are hard-coded in a config instead of read from environment variables."""

import re
from collections.abc import Iterator
from typing import Any

from openapi_mcp.config.variables import VARIABLE_PATTERN, is_password_name, is_secret_header, is_secret_name
from openapi_mcp.model.json_values import as_text, to_pointer

# JSON pointers to settings. A credential is always a secret; the others depend on their name or value.
_CREDENTIAL_POINTER = re.compile(
    r"/apis/[^/]+/(auth|schemes/[^/]+)"
    r"(/(token|password|oauth/(client_secret|password|refresh_token)|sigv4/(secret_access_key|session_token)))?"
    r"|/server/(state_key|tokens/[^/]+|(oauth|sign_in)/client_secret)"
)
_HEADER_POINTER = re.compile(r"/apis/[^/]+/((spec_|auth/login/\d+/)?headers|server_variables)/[^/]+")
_PARAMETER_POINTER = re.compile(r"/apis/[^/]+/(tools/[^/]+/pin|(auth|schemes/[^/]+)/oauth/(params|claims))/[^/]+")
_LOGIN_FIELD_POINTER = re.compile(r"/apis/[^/]+/auth/login/\d+/(json|form)/.+")

_URL_WITH_SECRET = re.compile(
    r"(https?|rediss?)://[^/?]*:[^/?]+@|(https?:/|[A-Z]+ )/.*[?&][\w-]*(token|key|secret|sig|passw)[\w-]*=[^&]", re.I
)
_MIN_PAIR_SECRET_CHARS = 8


def find_literal_secrets(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yield the path of each hard-coded secret in `value`, whose variables must not be expanded yet."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from find_literal_secrets(member, (*path, key))
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            yield from find_literal_secrets(item, (*path, str(index)))
    elif isinstance(value, (str, int, float)) and _is_secret(path, as_text(value)):
        yield path


def _is_secret(path: tuple[str, ...], text: str) -> bool:
    # A variable's default is written in the file too, so it counts as literal text.
    literal = VARIABLE_PATTERN.sub(lambda variable: variable["default"] or "", text).strip()
    if not literal:
        return False
    if _URL_WITH_SECRET.match(literal):
        return True

    pointer = to_pointer(path)
    variables = list(VARIABLE_PATTERN.finditer(text))
    if variables and not any(variable["default"] for variable in variables):
        # Assume that the variable has the secret, as in `Bearer ${TOKEN}`.
        if not _HEADER_POINTER.fullmatch(pointer):
            return False
        return any(_is_secret_pair(path[-1], pair) for pair in literal.split(";"))
    if _HEADER_POINTER.fullmatch(pointer):
        return is_secret_header(path[-1], literal)
    if "/auth/login/" in pointer and "{{" in literal:
        return False  # a template that reads the previous step's response
    if _LOGIN_FIELD_POINTER.fullmatch(pointer):
        return is_password_name(path[-1])
    if _PARAMETER_POINTER.fullmatch(pointer):
        return is_secret_name(path[-1])
    return bool(_CREDENTIAL_POINTER.fullmatch(pointer))


def _is_secret_pair(header: str, pair: str) -> bool:
    """Return whether a `name=value` pair, such as a cookie, is a hard-coded secret in a header that has variables."""
    name, _, value = pair.strip().partition("=")
    if len(value) < _MIN_PAIR_SECRET_CHARS:
        return False
    return is_secret_header(name, value) or is_secret_header(header, value)
