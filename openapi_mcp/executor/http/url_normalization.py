"""Validates and normalizes a request's URL, with the same result as `httpx.URL`."""

import re
from functools import lru_cache

import httpx

_MAX_UNPARSED_URL_CHARS = 8192  # httpx has a length limit of its own, above this one
# A URL whose path and query httpx would not change: no character to escape, no dot segment and no fragment.
# It has no userinfo either, so no password enters the origin cache.
_NORMALIZED_PATH_URL = re.compile(
    r"""
    (?P<origin> https?://[\w.:\[\]-]++ )
    (?P<target>
        (?: / (?!\.\.?(?:[/?]|\Z)) [\w.~%!$&'()*+,;=:@-]*+ )*+
        (?: \? [\w.~%!$&'()*+,;=:@/?\[\]-]*+ )?
    )
    """,
    re.ASCII | re.VERBOSE,
)


def normalize_url(url: str) -> tuple[str, str]:
    """Return the normalized `url` and the value of its Host header. Raises httpx.InvalidURL.

    Parsing a URL takes a tenth of a call's CPU time, so for an encoded URL only the origin is parsed, once.
    """
    if len(url) <= _MAX_UNPARSED_URL_CHARS and (match := _NORMALIZED_PATH_URL.fullmatch(url)):
        origin, host = _parse_origin(match["origin"])
        return origin + match["target"], host
    return _parse_url(url)


def _parse_url(url: str) -> tuple[str, str]:
    parsed_url = httpx.URL(url)
    return str(parsed_url), parsed_url.netloc.decode()


_parse_origin = lru_cache(256)(_parse_url)
