"""Derives the name of a server's entry in a host's config."""

import re
from urllib.parse import urlsplit

from openapi_mcp.mapper.names import to_ascii
from openapi_mcp.model.urls import get_origin

_MAX_NAME_CHARS = 10  # Cursor limits server name plus tool name; this leaves 46 characters for the tool
_GENERIC_WORDS = ("the", "api", "rest", "swagger", "mcp", "www")
# Words in a URL that describe the protocol or the deployment, and not the API.
_GENERIC_URL_WORD = re.compile(
    r"v?\d+|apis?|rest|swagger|openapi|mcp|www|sse|https?|streamable|bridge|gateway|gw|proxy|servers?|services?|svc|"
    r"apps?|tools|default|cluster|internal|intranet|corp|local|localhost|prod|production|staging|dev|us|eu"
)
_SECOND_LEVEL_SUFFIXES = ("co", "com", "org", "net", "ac", "gov", "edu")  # as in example.co.uk


def derive_server_name(title: str) -> str:
    """Return the first non-generic word of `title`. It never has an underscore, which breaks Gemini CLI's policies."""
    return derive_legacy_server_name(to_ascii(title)[0])


def derive_legacy_server_name(title: str) -> str:
    """Return the name that earlier releases derived, in which an accented letter ends a word."""
    words: list[str] = re.findall(r"[a-z0-9]+", title.lower())
    for word in words:
        if word not in _GENERIC_WORDS and not word.isdecimal():
            return word[:_MAX_NAME_CHARS]
    return "api"


def derive_remote_server_name(url: str) -> str:
    """Return a server name for `url`, or `api` if it is not a valid HTTP URL.

    The name is the last specific path segment or the first specific subdomain. Otherwise it is the organization's
    domain with `api`, or `api` with the port.
    """
    if not get_origin(url):
        return "api"
    parts = urlsplit(url)
    hostname = (parts.hostname or "").rstrip(".")
    labels = [] if ":" in hostname else hostname.split(".")  # an IPv6 address has no labels
    domain = ""
    if len(labels) > 1:
        top_level = labels.pop()
        if len(labels) > 1 and len(top_level) == len("uk") and labels[-1] in _SECOND_LEVEL_SUFFIXES:
            labels.pop()
        domain = labels.pop()
    if service := _find_specific_word(*reversed(parts.path.split("/")), *labels):
        return service
    if organization := _find_specific_word(domain):
        return _add_suffix(organization, "api")
    return _add_suffix("api", str(parts.port)) if parts.port else "api"


def _find_specific_word(*texts: str) -> str:
    words: list[str] = re.findall(r"[a-z0-9]+", " ".join(texts).lower())
    return next((word[:_MAX_NAME_CHARS] for word in words if not _GENERIC_URL_WORD.fullmatch(word)), "")


def _add_suffix(word: str, suffix: str) -> str:
    """Return `word` with `suffix`, dropping the dash and then the suffix to fit `_MAX_NAME_CHARS`."""
    return next(name for name in (f"{word}-{suffix}", word + suffix, word) if len(name) <= _MAX_NAME_CHARS)
