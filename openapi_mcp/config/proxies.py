"""Resolves the proxy for a request from the environment. Spec, token and API requests all use it."""

import re
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from openapi_mcp.model.errors import ConfigError

_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:]*):([0-9]+)")


def get_proxy_url(scheme: str, host: str, port: int | None) -> str | None:
    """Return the proxy URL for a destination, or None for a direct connection.

    Raises ConfigError for an invalid or unsupported proxy, because bypassing it could leak data.
    """
    proxies = getproxies()  # from environment variables, or else the Windows or macOS settings
    key = scheme if proxies.get(scheme, "").strip() else "all"
    proxy = proxies.get(key, "").strip()
    port = port or (443 if scheme == "https" else 80)
    if not proxy:
        return None
    if "no" in proxies:
        if any(
            _matches_no_proxy_entry(entry, host.lower().rstrip("."), port)
            for entry in re.findall(r"[^\s,;]+", proxies["no"])
        ):
            return None
    elif proxy_bypass(host):
        return None
    return _validate_proxy_url(proxy if "://" in proxy else f"http://{proxy}", f"{key.upper()}_PROXY", host)


def _matches_no_proxy_entry(entry: str, host: str, port: int) -> bool:
    """Return whether a NO_PROXY `entry` matches: `*`, a domain, an IP address or a range, with an optional port."""
    entry = entry.lower().strip("\"'").rpartition("://")[2].rstrip("/")
    if host_and_port := _HOST_AND_PORT.fullmatch(entry):
        if int(host_and_port[2]) != port:
            return False
        entry = host_and_port[1]
    if entry == "*":
        return True
    try:
        address = ip_address(host)
    except ValueError:
        domain = entry.lstrip("*").strip(".")
        return host == domain or host.endswith(f".{domain}")
    if entry.endswith(".*"):  # the Windows and Java range syntax, such as `10.*`
        return host.startswith(entry[:-1])
    try:
        return address in ip_network(re.sub(r"[][]", "", entry), strict=False)
    except ValueError:
        return False


def _validate_proxy_url(proxy: str, variable: str, host: str) -> str:
    """Return `proxy`, or raise ConfigError. The message omits the URL, which can contain a password."""
    try:
        parts = urlsplit(proxy)
        is_valid = bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ConfigError(f"{variable} is not a URL such as http://proxy.example.com:3128.")
    if parts.scheme not in ("http", "https"):
        kind = "SOCKS" if parts.scheme.startswith("socks") else repr(parts.scheme)
        raise ConfigError(
            f"{variable} names a {kind} proxy, which is not supported. Use an HTTP proxy, or add {host} to NO_PROXY."
        )
    return proxy
