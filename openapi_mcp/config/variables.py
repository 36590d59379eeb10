"""Expands `${VAR}` in settings, names credential variables, and recognizes secrets by name."""

import re
from collections.abc import Iterable, Mapping

from openapi_mcp.model.errors import ConfigError, format_suggestion

ENV_PREFIX = "OPENAPI_MCP_"
VARIABLE_PATTERN = re.compile(r"\$(?P<escaped>\$?)\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?\}")
_SECRET_NAME = re.compile(r"auth|api.?key|[-_]key$|^key$|token|secret|passw|cookie|session|signature|credential", re.I)
_PASSWORD_NAME = re.compile(r"(pass(w(or)?d|phrase|code)?|pwd|pw|pin|secret|token|jwt|key|otp)\]?$", re.I)
_NON_SECRET_NAME = re.compile(
    r"(id|version|agent|tenant|org\w*|project|workspace|team|account|region|type|accept|language|host)$", re.I
)
_RANDOM_VALUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=.~-]{16,}")


def expand_variables(text: str, environ: Mapping[str, str], *, required: bool = True) -> str:
    """Expand the variables in `text`, without recursion. `$${` is a literal `${`.

    An unset variable with no default raises ConfigError if `required` is true, and is otherwise left unexpanded.
    """

    def replace_variable(match: re.Match[str]) -> str:
        escaped, name, default = match.groups()
        if escaped:
            return match[0][1:]
        if default is not None:
            return environ.get(name) or default
        if name not in environ and required:
            raise ConfigError(f"the variable {name} is not set.{format_suggestion(name, environ)}")
        return environ.get(name, match[0])

    return VARIABLE_PATTERN.sub(replace_variable, text)


def make_variable_name(parts: Iterable[str]) -> str:
    """Join `parts` into a prefixed environment variable name, such as OPENAPI_MCP_BASE_URL."""
    snake_case = re.sub(r"\W+", "_", " ".join(parts)).strip("_")
    return ENV_PREFIX + snake_case.upper()


def get_credential_variable(api: str = "", scheme: str = "") -> str:
    """Return the name of the variable for an API's credential. `api` is empty if the config has only one API."""
    if scheme:
        return make_variable_name((api, "auth", scheme))
    return make_variable_name((api, "token"))


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def is_password_name(name: str) -> bool:
    """Return whether a login field is a secret. Unlike `is_secret_name`, excludes `auth_provider` and `token_type`."""
    return bool(_PASSWORD_NAME.search(name))


def is_secret_header(name: str, value: str) -> bool:
    """Return whether a header is a credential, based on its `name` or on a `value` that looks random."""
    if is_secret_name(name):
        return True
    return bool(_RANDOM_VALUE.fullmatch(value)) and not _NON_SECRET_NAME.search(name)
