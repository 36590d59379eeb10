"""Selects server URLs and resolves their variables."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from urllib.parse import urlsplit

from openapi_mcp.config.settings import ApiConfig
from openapi_mcp.loader.node import Node
from openapi_mcp.model.errors import ConfigError, format_suggestion
from openapi_mcp.model.urls import is_url

_VARIABLE = re.compile(r"\{([^{}]+)\}")
_VARIABLE_NAME = re.compile(r"\{([\w.-]+)\}")
_USERINFO = re.compile(r"(?<=//)[^/]*@")
_BARE_HOST = re.compile(r"[\w-]+(\.[\w-]+)*\.[a-z]{2,}(:\d+)?(/|$)")


class ServerResolver:
    """Selects the server for an API and its operations. A returned URL can be relative to the spec's URL."""

    def __init__(self, root: Node, api: ApiConfig, owners: Sequence[Node]) -> None:
        """Select the API's server. `owners` are the path items and operations, which can have their own `servers`."""
        self._api = api
        servers = root["servers"].list_items()
        self.urls = tuple(map(self._read_url, servers)) or _build_swagger_urls(root) or self._find_common_url(owners)
        self.selected_url = self._select_configured_url(servers) if api.server else self._select_default_url(servers)
        if api.server_variables:
            self._check_variables([root, *owners])

    def resolve_operation_url(self, path_item: Node, operation: Node) -> str:
        """Return the operation's own server URL, or "" if it uses the API's server."""
        servers = operation["servers"].list_items() or path_item["servers"].list_items()
        urls = [self._read_url(server) for server in servers]
        if not urls or self.selected_url in urls:
            return ""
        matches = self._find_matching_indexes(servers, urls)
        return urls[matches[0]] if matches else urls[0]

    def _find_common_url(self, owners: Sequence[Node]) -> tuple[str, ...]:
        """Return the most frequent first server of `owners`, for specs that declare `servers` only per operation."""
        counts = Counter(
            self._read_url(servers[0]) for owner in owners if (servers := owner.get_child("servers").list_items())
        )
        if not counts:
            return ()
        return (min(counts, key=lambda url: (-counts[url], url)),)

    def _select_default_url(self, servers: list[Node]) -> str:
        """Return the first URL, or its HTTPS equivalent if `servers` also lists that."""
        if not self.urls:
            return ""
        https_url = re.sub("^http:", "https:", self.urls[0])
        return https_url if servers and https_url in self.urls else self.urls[0]

    def _select_configured_url(self, servers: list[Node]) -> str:
        selector = self._api.server
        indexes = [int(selector) - 1] if selector.isdecimal() else self._find_matching_indexes(servers, self.urls)
        if len(indexes) != 1 or not 0 <= indexes[0] < len(self.urls):
            choices = "; ".join(f"{number}: {url}" for number, url in enumerate(self.urls, 1)) or "none"
            raise ConfigError(f"server: {selector!r} does not match exactly one of the spec's servers ({choices}).")
        return self.urls[indexes[0]]

    def _find_matching_indexes(self, servers: list[Node], urls: Iterable[str]) -> list[int]:
        """Return the indexes of servers whose URL, name or description equals the `server` setting.

        If none is equal, return those that contain it.
        """
        selector = self._api.server.lower().rstrip("/")
        if not selector:
            return []
        labels_by_server = [[url.lower()] for url in urls]
        for labels, server in zip(labels_by_server, servers, strict=False):
            labels += [server.get_string("name").lower(), server.get_string("description").lower()]
        if exact_indexes := [index for index, labels in enumerate(labels_by_server) if selector in labels]:
            return exact_indexes
        return [index for index, labels in enumerate(labels_by_server) if any(selector in label for label in labels)]

    def _check_variables(self, owners: list[Node]) -> None:
        # A text search finds the variables even if `servers` is malformed.
        text = str([owner.get("servers") for owner in owners if "servers" in owner])
        known_names = set(_VARIABLE_NAME.findall(text))
        if unknown_names := self._api.server_variables.keys() - known_names:
            name = min(unknown_names)
            raise ConfigError(
                f"server_variables: the spec's servers have no variable {name!r}.{format_suggestion(name, known_names)}"
            )

    def _read_url(self, server: Node) -> str:
        server = server.follow_refs()
        template = server.value if isinstance(server.value, str) else server.get_string("url")
        url = _VARIABLE.sub(lambda match: self._resolve_variable(server, match[1]), template)
        url = _USERINFO.sub("", url.strip())
        if _BARE_HOST.match(url):
            url = f"https://{url}"
        return url.rstrip("/") or "/"

    def _resolve_variable(self, server: Node, name: str) -> str:
        """Return the variable's default, or its `{name}` placeholder if it has no default or is set in the config."""
        variable = server.get_child("variables").get_child(name)
        placeholder = "{" + name + "}"
        value = self._api.server_variables.get(name)
        if value is None:
            return variable.get_string("default") if "default" in variable else placeholder
        allowed = variable.get_strings("enum")
        if allowed and value not in allowed and "${" not in value:
            raise ConfigError(f"server_variables: {name} must be one of {', '.join(allowed)}.")
        return placeholder  # substituted by the executor: the value is deployment-specific and can be a secret


def _build_swagger_urls(root: Node) -> tuple[str, ...]:
    host = root.get_string("host").strip().rstrip("/")
    base_path = f"/{root.get_string('basePath').strip('/ ')}".rstrip("/")
    if not host:
        return (base_path,) if base_path else ()
    if is_url(host):
        return (host + base_path,)
    spec_url = urlsplit(root.document.uri)
    preferred_scheme = spec_url.scheme if spec_url.netloc == host else "https"
    schemes = [scheme for scheme in root.get_strings("schemes") if scheme in ("http", "https")] or [preferred_scheme]
    schemes.sort(key=lambda scheme: scheme != preferred_scheme)
    return tuple(f"{scheme}://{host}{base_path}" for scheme in schemes)
