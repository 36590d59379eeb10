"""Builds the request of an `auth.login` step, and extracts values from its response. Performs no I/O."""

import re
from collections.abc import Iterator
from contextlib import suppress
from html.parser import HTMLParser
from typing import Any
from urllib.parse import parse_qsl, urlencode

import httpx

from openapi_mcp.config.settings import LoginStep
from openapi_mcp.config.variables import is_password_name, is_secret_header
from openapi_mcp.executor.expressions import ExpressionError, compile_template
from openapi_mcp.executor.http.messages import Request, Response
from openapi_mcp.model.errors import CredentialError
from openapi_mcp.model.json_values import Json, loads, to_bytes

# A value is a template only if it refers to the previous response, so a password may contain braces.
_PREVIOUS_RESPONSE_REFERENCE = re.compile(r"\{\{ *(data|headers|cookies|inputs)[ .[].*\}\}")


def build_step_request(step: LoginStep, origin: str, headers: dict[str, str], template_context: Json) -> Request:
    """Return the request for `step`. `template_context` describes the previous response, and is empty at first."""
    method, path = step.request.split(maxsplit=1)
    step_headers = {"accept": "application/json, */*"}
    content = b""
    if step.json is not None:
        step_headers["content-type"] = "application/json"
        content = to_bytes(_render_nested_templates(step.json, template_context))
    elif step.form:
        step_headers["content-type"] = "application/x-www-form-urlencoded"
        content = urlencode(_render_nested_templates(step.form, template_context)).encode()
    step_headers |= {
        name.lower(): value.strip() for name, value in _render_nested_templates(step.headers, template_context).items()
    }
    return Request(method.upper(), origin + path, headers | step_headers, content)


def _render_nested_templates(value: Any, template_context: Json, name: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _render_nested_templates(member, template_context, key) for key, member in value.items()}
    if isinstance(value, list):
        return [_render_nested_templates(item, template_context, name) for item in value]
    if template_context and isinstance(value, str) and _PREVIOUS_RESPONSE_REFERENCE.search(value):
        return render_step_template(name, value, template_context)
    return value


def render_step_template(name: str, template: str, template_context: Json) -> str:
    """Render `template` as the value of `name`. Raises CredentialError.

    The error lists only the response's field names, because any of its values may be a token.
    """
    try:
        value = compile_template(template, reject_blanks=True)(**template_context).strip()
        if not value.isprintable():
            raise ExpressionError("its value contains a line break or a control character")
    except ExpressionError as error:
        data = template_context["data"]
        fields = f" The response has the fields {', '.join(data)[:200]}." if isinstance(data, dict) and data else ""
        raise CredentialError(f"{name} cannot be set: {error}.{fields}") from None
    return value


def build_template_context(response: Response, cookies: dict[str, str]) -> Json:
    """Return the variables that a step's templates can use: `data`, `headers`, `cookies` and `inputs`."""
    data: Any = response.body.decode(errors="replace")
    form_parser = _FormInputParser()
    if "html" in response.content_type:
        form_parser.feed(data)
    with suppress(ValueError, RecursionError):
        data = loads(response.body)
    return {
        "data": data,
        "headers": httpx.Headers(response.raw_headers),
        "cookies": cookies,
        "inputs": form_parser.values,
    }


class _FormInputParser(HTMLParser):
    """Collects the values of a page's `input` and `meta` elements by name. Forms put their CSRF token there."""

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[str, str] = {}

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if tag in ("input", "meta") and (name := attributes.get("name")):
            self.values[name] = attributes.get("value") or attributes.get("content") or ""


def parse_set_cookies(response: Response) -> Iterator[tuple[str, str]]:
    """Yield the name and undecoded value of each cookie that `response` sets. A deleted cookie's value is empty."""
    for header, line in response.raw_headers:
        if header.lower() == b"set-cookie":
            pair, *attributes = (part.strip() for part in line.decode(errors="replace").split(";"))
            name, _, value = pair.partition("=")
            is_removed = "max-age=0" in map(str.lower, attributes)
            yield name.strip(), "" if is_removed else value.strip()


def extract_step_secrets(step: LoginStep) -> Iterator[str]:
    yield from find_secret_values([step.json, step.form, dict(parse_qsl(step.request.partition("?")[2]))])
    yield from (value for name, value in step.headers.items() if is_secret_header(name, value))


def find_secret_values(value: Any, name: str = "") -> Iterator[str]:
    """Yield the values, at any depth, whose keys indicate a secret, such as `password` or `token`."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from find_secret_values(member, key)
    elif isinstance(value, list):
        for item in value:
            yield from find_secret_values(item, name)
    elif type(value) in (str, int) and is_password_name(name):
        yield str(value)
