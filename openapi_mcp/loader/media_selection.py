"""Selects the preferred media type, independently of the order in the document."""

import re
from functools import lru_cache

from openapi_mcp.loader.node import Node
from openapi_mcp.model.media import MediaKind, get_base_media_type, get_media_kind

_MEDIA_TYPE = re.compile(r"[\w*.+-]+/[\w*.+-]+(\s*;[ -+\--~]*)?", re.ASCII)


@lru_cache(1024)
def normalize_media_type(media_type: str) -> str:
    """Return `media_type` as a valid header value. A malformed one becomes `application/json` or `*/*`."""
    if match := _MEDIA_TYPE.match(media_type.strip()):
        return match[0]
    return "application/json" if "json" in media_type.lower() else "*/*"


@lru_cache(1024)
def rank_media_type(media_type: str) -> tuple[int, bool, bool, bool, bool, int, str]:
    """Return a sort key that puts the preferred media type first.

    It orders by `MediaKind`, and then prefers types without wildcards, `application/json` and merge patches.
    """
    name = get_base_media_type(media_type)
    return (
        list(MediaKind).index(get_media_kind(name)),
        "*" in name,
        name != "application/json",
        "merge-patch" not in name,
        "json-patch" in name or "xml" in name,
        len(media_type),
        media_type,
    )


def select_media(content: dict[str, Node]) -> tuple[str, Node]:
    """Return the preferred media type in `content` and its Media Type Object."""
    preferred = min(content, key=lambda media_type: rank_media_type(normalize_media_type(media_type)))
    return normalize_media_type(preferred), content[preferred].follow_refs()
