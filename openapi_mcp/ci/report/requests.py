"""Formats each tool's HTTP request for the report: the effective URL, and the names of added headers and credentials.

Credential and header values are replaced by placeholders.
"""

from typing import NoReturn

from msgspec.structs import replace

from openapi_mcp.catalog.api import Api
from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.ci.deployment import redact_server_url, resolve_server_url
from openapi_mcp.executor.auth.credentials import Credentials
from openapi_mcp.executor.base_url import ApiTarget
from openapi_mcp.model.errors import ConfigError
from openapi_mcp.model.operation import ParameterLocation, SecurityScheme
from openapi_mcp.model.tool import RequestTemplate, Tool
from openapi_mcp.model.urls import get_origin

_PLACEHOLDER_BASE_URL = "http://localhost"  # used if a URL variable is unset; never displayed


class ReportRequestFormatter:
    def __init__(self, catalog: Catalog, api: Api) -> None:
        self._catalog = catalog
        self._api = api
        self.default_server_url = redact_server_url(resolve_server_url(api), catalog)
        name = api.key if len(catalog.apis) > 1 else ""
        try:
            self._target = api.create_target(name)
        except ConfigError:
            config = replace(api.config, base_url=_PLACEHOLDER_BASE_URL, server_variables={})
            self._target = ApiTarget(name, config, api.spec.overview, "")
        self._credentials = Credentials(
            api.config, self._target, catalog.sources.environ, _reject_network_access, _reject_network_access
        )

    def get_server_url(self, tool: Tool) -> str:
        return (
            redact_server_url(resolve_server_url(self._api, tool), self._catalog)
            if tool.request_template.server
            else self.default_server_url
        )

    def get_security_schemes(self, tool: Tool) -> list[SecurityScheme]:
        """Return the schemes whose credentials are sent with `tool`.

        If no credential is configured, return the schemes that a token would be used for.
        """
        bindings = self._credentials.select_bindings(tool.request_template.security)
        if not self._has_trusted_origin(tool):
            return []
        if bindings:
            return [binding.scheme for binding in bindings]
        scheme_names = (
            () if self._credentials.login else self._credentials.get_preferred_schemes(tool.request_template.security)
        )
        return [self._target.schemes[name] for name in scheme_names]

    def format_request(self, tool: Tool) -> str:
        """Return the request of `tool` as text, with {argument} as the placeholder for each value."""
        template = tool.request_template
        credential_parameters = [
            (scheme.location, scheme.name, f"{scheme.prefix}(credential)") for scheme in self.get_security_schemes(tool)
        ]
        parameters = [
            *credential_parameters,
            *((binding.location, binding.name, f"{{{name}}}") for name, binding in template.parameters.items()),
        ]
        query = [template.fixed_query] if template.fixed_query else []
        query += [
            f"{name}={placeholder}"
            for location, name, placeholder in parameters
            if location in (ParameterLocation.QUERY, ParameterLocation.QUERYSTRING)
        ]
        lines = [f"{template.method} {self.get_server_url(tool)}{template.path}{'?' if query else ''}{'&'.join(query)}"]
        headers = {
            name: placeholder for location, name, placeholder in parameters if location is ParameterLocation.HEADER
        }
        if self._has_trusted_origin(tool):
            added_headers = dict.fromkeys(self._api.config.headers, "(from the config)")
            if login := self._credentials.login:
                added_headers |= dict.fromkeys(login.get_header_names(), "(from the login)")
            headers = {
                name: placeholder
                for name, placeholder in headers.items()
                if name.lower() not in map(str.lower, added_headers)
            } | added_headers
        lines += [f"{name}: {placeholder}" for name, placeholder in headers.items()]
        lines += [
            f"Cookie: {name}={placeholder}"
            for location, name, placeholder in parameters
            if location is ParameterLocation.COOKIE
        ]
        return "\n".join([*lines, *_format_body_lines(template, [*tool.schema["properties"], *tool.pinned])])

    def _has_trusted_origin(self, tool: Tool) -> bool:
        origins = [get_origin(url) for url in (self.default_server_url, *self._api.config.credential_origins)]
        return get_origin(self.get_server_url(tool)) in origins


def _format_body_lines(request_template: RequestTemplate, arguments: list[str]) -> list[str]:
    if request_template.body is None:
        return []
    names = [
        name for name in arguments if name not in request_template.parameters and name != request_template.extra_query
    ]
    fields = ", ".join(request_template.body.renamed.get(name, name) for name in names)
    return [f"Content-Type: {request_template.body.media_type}", "", "{" + fields + "}"]


def _reject_network_access() -> NoReturn:
    raise AssertionError("the report must not fetch credentials")
