"""Finds the environment variables that the user of a package must or may set."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NoReturn

from msgspec import Struct
from msgspec.structs import replace

from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.config.literal_secrets import find_literal_secrets
from openapi_mcp.config.load import TEMPLATE_POINTER
from openapi_mcp.config.variables import ENV_PREFIX, VARIABLE_PATTERN, is_secret_name
from openapi_mcp.executor.auth.credentials import Credentials
from openapi_mcp.executor.base_url import ApiTarget
from openapi_mcp.model.json_values import Json, to_pointer

type VariableKind = Literal["string", "file", "directory"]

_FILE_POINTER = re.compile(r"/apis/[^/]+/(tls/\w+|(auth|schemes/[^/]+)/(file|oauth/private_key))")
_PLACEHOLDER_URL = "https://placeholder.invalid"


class Variable(Struct, frozen=True, kw_only=True):
    name: str
    description: str
    is_secret: bool
    is_required: bool
    kind: VariableKind = "string"

    @property
    def title(self) -> str:
        """The label of the variable's field: OPENAPI_MCP_SHOP_TOKEN has "Shop token"."""
        return self.name.removeprefix(ENV_PREFIX).replace("_", " ").strip().capitalize()


def find_config_variables(settings: Json) -> dict[str, Variable]:
    """Return the variables that the unexpanded `settings` reference, by name."""
    variables: dict[str, Variable] = {}
    for path, text in _iter_strings(settings):
        pointer = to_pointer(path)
        if TEMPLATE_POINTER.fullmatch(pointer):
            continue
        kind: VariableKind = "directory" if pointer == "/files" else "string"
        if _FILE_POINTER.fullmatch(pointer):
            kind = "file"
        # A variable is a secret if a literal value in its position would be one.
        is_secret_setting = any(find_literal_secrets(VARIABLE_PATTERN.sub("value", text), path))
        for match in VARIABLE_PATTERN.finditer(text):
            if match["escaped"]:
                continue
            name = match["name"]
            previous = variables.get(name)
            is_secret = kind == "string" and (is_secret_setting or is_secret_name(name))
            variables[name] = Variable(
                name=name,
                description=previous.description if previous else _describe_setting(path, kind),
                is_secret=is_secret or bool(previous and previous.is_secret),
                is_required=match["default"] is None or bool(previous and previous.is_required),
                kind=kind if match[0] == text else "string",
            )
    return variables


def find_credential_variables(catalog: Catalog) -> dict[str, Variable]:
    """Return the variables for the credentials that the specs declare and the config does not supply, by name."""
    variables: dict[str, Variable] = {}
    for key, api in catalog.apis.items():
        config = api.config
        if VARIABLE_PATTERN.search(" ".join((config.base_url, *config.server_variables.values()))):
            config = replace(config, base_url=_PLACEHOLDER_URL, server_variables={})
        target = ApiTarget(key if len(catalog.apis) > 1 else "", config, api.spec.overview, "")
        credentials = Credentials(config, target, {}, _reject_request, _reject_request)
        for security in api.security_requirements:
            requirements = tuple(filter(None, security))
            if credentials.select_bindings(requirements) is not None:
                continue
            names = credentials.get_required_variables(requirements)
            for name, scheme in zip(names, credentials.get_preferred_schemes(requirements), strict=True):
                value = (
                    "user name and password, as user:password,"
                    if target.schemes[scheme].is_basic
                    else "API key or token"
                )
                variables[name] = Variable(
                    name=name,
                    description=f"Your {value} for {api.spec.overview.title or key}.",
                    is_secret=True,
                    is_required=() not in security or (name in variables and variables[name].is_required),
                )
    return variables


def _reject_request() -> NoReturn:
    raise AssertionError("Selecting credentials must not send a request.")


def _describe_setting(path: tuple[str, ...], kind: VariableKind) -> str:
    if kind == "directory":
        return "The directory for uploads and downloads."
    if path[0] == "apis" and path[2:] in (("auth",), ("auth", "token")):
        return "Your API key or token."
    return f"The {'file' if kind == 'file' else 'value'} for the setting {'.'.join(path)}."


def _iter_strings(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, (dict, list, tuple)):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iter_strings(member, (*path, str(key)))
