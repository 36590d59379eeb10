"""Recognizes a response that starts an asynchronous job, and finds the job's status URL and ID."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from openapi_mcp.executor.writes.response_facts import normalize_fields, normalize_key

_ASYNC_HEADERS = ("azure-asyncoperation", "operation-location")
_LOCATION_HEADERS = ("location", "content-location")
_MONITOR_LINK = re.compile(r'<([^<>]+)>[^<]{0,200}?;\s*rel="?(?:[\w-]+ )*(?:monitor|status)(?![\w-])', re.I)
_JOB_NOUN = "job|task|operation|execution|run|batch|import|export"
_STATUS_URL_KEY = re.compile(
    rf"x?(({_JOB_NOUN})?(status|monitor|poll|polling|progress)|{_JOB_NOUN})(url|uri|href|link|location|endpoint)?"
    r"|statusquerygeturi"
)
_GENERIC_URL_KEYS = ("location", "href", "self", "selflink", "url", "uri")
_JOB_ID_KEY = re.compile(rf"({_JOB_NOUN})(id|uid|uuid)?")
_WRAPPER_KEY = re.compile(rf"data|result|links|urls|jobstatus|{_JOB_NOUN}")
_URL = re.compile(r"(https?://|/)\S{1,2000}")


class JobId(NamedTuple):
    noun: str  # such as "task"; empty for a plain `id`
    value: str | int


def has_async_header(headers: dict[str, str]) -> bool:
    return bool(_find_async_url(headers)) or "respond-async" in headers.get("preference-applied", "")


def find_status_url(headers: dict[str, str], body: Any) -> str:
    """Return the URL at which the API reports the job's status, as the API wrote it, or ""."""
    body_fields = [(key, value) for _, key, value in _iter_fields(body)]
    header_fields = [(normalize_key(name), value) for name, value in headers.items()]
    named_urls = [_get_url(value) for key, value in header_fields + body_fields if _STATUS_URL_KEY.fullmatch(key)]
    candidates = [
        _find_async_url(headers),
        *named_urls,
        *(headers.get(name, "") for name in _LOCATION_HEADERS),
        *(_get_url(value) for key, value in body_fields if key in _GENERIC_URL_KEYS),
    ]
    return next(filter(None, candidates), "")


def iter_job_ids(body: Any) -> Iterator[JobId]:
    """Yield the IDs in fields such as `taskUid`, `job.id` and `id`."""
    for wrapper_key, key, value in _iter_fields(body):
        is_plain_id = key in ("id", "uid", "uuid")
        match = _JOB_ID_KEY.fullmatch(wrapper_key if is_plain_id else key)
        if (match or is_plain_id) and isinstance(value, (str, int)) and not isinstance(value, bool):
            yield JobId(match[1] if match else "", value)


def _find_async_url(headers: dict[str, str]) -> str:
    link = _MONITOR_LINK.search(headers.get("link", ""))
    return next(filter(None, map(headers.get, _ASYNC_HEADERS)), link[1] if link else "")


def _get_url(value: Any) -> str:
    url = value.get("href") if isinstance(value, dict) else value
    return url if isinstance(url, str) and _URL.fullmatch(url) else ""


def _iter_fields(body: Any) -> Iterator[tuple[str, str, Any]]:
    """Yield the normalized wrapper key, key and value of each top-level field, and then of each wrapped field."""
    fields = normalize_fields(body)
    yield from (("", key, value) for key, value in fields.items())
    for wrapper_key in filter(_WRAPPER_KEY.fullmatch, fields):
        yield from ((wrapper_key, key, value) for key, value in normalize_fields(fields[wrapper_key]).items())
