"""URL helpers for comparing origins and removing credentials."""

import re
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}
_SCHEME_AND_AUTHORITY = re.compile(r"https?://[^/?#]+", re.I)
_SIGN_IN_PAGE = re.compile(r"/(log|sign)[-_]?[io]n(\.\w+|/)?$", re.I)


def is_url(text: str) -> bool:
    return text[:8].lower().startswith(("http://", "https://"))


def get_origin(url: str) -> str:
    """Return the normalized scheme, host and port of `url`, or "" if it is not a valid HTTP or HTTPS URL."""
    match = _SCHEME_AND_AUTHORITY.match(url)
    return _normalize_origin(match[0]) if match else ""


@lru_cache(256)
def _normalize_origin(url_prefix: str) -> str:
    try:
        parts = urlsplit(url_prefix)
        host, port = parts.hostname, parts.port
    except ValueError:
        return ""
    if not host or parts.scheme not in _DEFAULT_PORTS or re.search(r"[\\\s{}]", parts.netloc):
        return ""
    if ":" in host:
        host = f"[{host}]"
    if port and port != _DEFAULT_PORTS[parts.scheme]:
        return f"{parts.scheme}://{host}:{port}"
    return f"{parts.scheme}://{host}"


def has_userinfo(url: str) -> bool:
    """Return whether an HTTP `url` has a user name or password before its host."""
    return "@" in url.split("/")[2]


def strip_url_secrets(url: str) -> str:
    """Return `url` for display, without its user info and query, which can contain credentials."""
    return re.sub(r"(?<=//)[^/]*@", "", url).partition("?")[0]


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def is_https_or_loopback(url: str) -> bool:
    return bool(get_origin(url)) and (url.startswith("https:") or is_loopback(urlsplit(url).hostname or ""))


def is_sign_in_page(url: str) -> bool:
    return bool(_SIGN_IN_PAGE.search(url.partition("?")[0]))
