"""Parses the keys of `paths`, which can also contain a query, a fragment or framework-specific variables."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote

_VARIABLE = re.compile(r"\{((?:[^{}]|\{[^{}]*\})*)\}")
_QUERY_TEMPLATE = re.compile(r"\{[?&]([^{}]*)\}")  # RFC 6570's {?a,b}
_COLON_VARIABLE = re.compile(r"(?<=/):(\w+)")  # Express's /:id
# How frameworks mark a variable that spans segments: +name, name*, name..., name=**, name:path and name:.*
_WILDCARD = re.compile(r"[+*]+(.+)|(.+?)(?:[+*]+|\.\.\.|=.*[*/].*|:path|:\s*\.[*+])")
_IRREGULAR_PATH_KEY = re.compile(r"[?#]|^[^/]")
_UNESCAPED_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")


class QueryVariable(NamedTuple):
    variable: str
    required: bool


class PathKey(NamedTuple):
    template: str
    variables: dict[str, bool]  # by name: whether the value can span several path segments
    fixed_query: dict[str, str]  # literal `name=value` pairs, by name
    query_variables: dict[str, QueryVariable]  # by query parameter name
    is_irregular: bool


def parse_path_key(key: str, declared_names: set[str]) -> PathKey:
    """Parse `key`. `declared_names` are the declared path parameters, used to resolve nonstandard variable syntax."""

    def to_template_variable(match: re.Match[str]) -> str:
        return "{" + match[1] + "}" if match[1] in declared_names else match[0]

    optional_names = [name.strip(" *") for names in _QUERY_TEMPLATE.findall(key) for name in names.split(",")]
    url = _QUERY_TEMPLATE.sub("", key.strip()).replace("?}", "}")  # the ? in {id?} does not start a query
    path, _, query = url.partition("#")[0].partition("?")
    path = _COLON_VARIABLE.sub(to_template_variable, path)
    template, variables = _parse_path(path, declared_names)
    fixed_query, required_variables = _parse_query(query)
    query_variables = {name: QueryVariable(name, required=False) for name in optional_names} | required_variables
    is_irregular = path != key or bool(_IRREGULAR_PATH_KEY.search(key))
    return PathKey(template, variables, fixed_query, query_variables, is_irregular)


def _parse_path(path: str, declared_names: set[str]) -> tuple[str, dict[str, bool]]:
    if not path.startswith("/"):
        path = f"/{path}"
    template = ""
    variables = {}
    for index, token in enumerate(_VARIABLE.split(path)):
        if index % 2:  # literals and variables alternate
            name, spans_segments = _parse_variable(token, declared_names)
            variables[name] = spans_segments
            template += "{" + name + "}"
        else:
            template += _quote_literal(token, "/")
    return template, variables


def _parse_query(query: str) -> tuple[dict[str, str], dict[str, QueryVariable]]:
    """Split `query` into literal pairs and variables, which are written `name={variable}` or `{variable}`."""
    fixed_query: dict[str, str] = {}
    variables = {}
    for pair in query.split("&"):
        if not pair:
            continue
        quoted_name, _, value = pair.partition("=")
        name = unquote(quoted_name)
        if match := _VARIABLE.fullmatch(value or quoted_name):
            variables[name if value else match[1]] = QueryVariable(match[1], required=True)
        else:
            literal = _quote_literal(pair, "/?[]")
            fixed_query[name] = "&".join(filter(None, (fixed_query.get(name), literal)))
    return fixed_query, variables


def _parse_variable(text: str, declared_names: set[str]) -> tuple[str, bool]:
    """Return the variable name in `text` (the content of the braces), and whether it can span segments."""
    wildcard = None if text.isidentifier() else _WILDCARD.fullmatch(text)
    if text in declared_names:
        return text, bool(wildcard)
    if wildcard:
        return wildcard[1] or wildcard[2], True
    name = text.partition(":")[0].strip()
    for parameter in sorted(declared_names):
        if parameter.lower() == name.lower():
            return parameter, False
    return name or "value", False


@lru_cache(4096)
def _quote_literal(text: str, safe: str) -> str:
    return quote(_UNESCAPED_PERCENT.sub("%25", text), safe=safe + "%:@!$&'()*+,;=", errors="ignore")
