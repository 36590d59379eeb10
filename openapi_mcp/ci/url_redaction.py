"""Redacts the secrets in a server URL, and leaves its host, port, tenant and version readable."""

import re
from collections.abc import Iterable, Iterator

from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.config.variables import VARIABLE_PATTERN, is_secret_header, is_secret_name
from openapi_mcp.executor.redaction.redactor import REDACTED
from openapi_mcp.model.json_values import dumps
from openapi_mcp.model.urls import strip_url_secrets

# Text that is long enough to be a key.
_POSSIBLE_KEY = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w:=~%+-]{16,}|\w{24,}")
_PATH_SEGMENT = re.compile(r"(?<=[^/]/)[^/]+")
# One part of a readable name: a word or camelCase words with an optional short number, a version, or part of a date.
_NAME_PART = re.compile(
    r"([a-z]{1,14}|[A-Z]{2,4}|[A-Z]?[a-z]{2,14}([A-Z][a-z]{2,14})*V?)\d{0,2}|v\d+(alpha|beta)\d*|\d{1,4}|20\d{6}"
)
_UNPRONOUNCEABLE = re.compile(r"[b-df-hj-np-tv-xz]{5}", re.I)
# The segment after one of these is an identifier, even if it looks random.
_AFTER_ACCOUNT_COLLECTION = re.compile(r"/(tenant|account|subscription|org|organization|project|workspace)s?/$", re.I)
# A name such as AUTH_HOST, which only resembles that of a secret.
_ADDRESS_NAME = re.compile(r"(?!.*(secret|token|key|passw)).*(host|domain|authority|port|tenant|region|version)", re.I)


def redact_url(url: str, secrets: Iterable[str]) -> str:
    """Return `url` without its user info and query, and with `secrets` and key-like path segments redacted."""
    for secret in sorted(secrets, key=len, reverse=True):
        if secret and "${" not in secret:
            url = url.replace(secret, REDACTED)
    return _PATH_SEGMENT.sub(_redact_segment, strip_url_secrets(url))


def iter_url_secrets(catalog: Catalog) -> Iterator[str]:
    """Yield the secret values of server variables, and of the environment variables that URL settings refer to."""
    values = [
        value
        for api in catalog.apis.values()
        for name, value in api.config.server_variables.items()
        if _is_secret_variable(name) or _is_key_like(name, value)
    ]
    sections = [*(catalog.raw_config or {}).get("apis", {}).values(), catalog.sources.overrides]
    url_settings = [[section.get("base_url"), section.get("server_variables")] for section in sections]
    for variable in VARIABLE_PATTERN.finditer(dumps(url_settings)):
        if _is_secret_variable(variable["name"]):
            values.append(catalog.sources.environ.get(variable["name"]) or variable["default"] or "")
    for value in values:
        if "://" in value:  # the variable is the entire URL, whose host is not a secret
            yield from filter(_POSSIBLE_KEY.fullmatch, _PATH_SEGMENT.findall(strip_url_secrets(value)))
        else:
            yield value


def _is_secret_variable(name: str) -> bool:
    return is_secret_name(name) and not _ADDRESS_NAME.fullmatch(name)


def _is_key_like(name: str, value: str) -> bool:
    """Return whether `value` looks random, and `name` is not that of an identifier."""
    return is_secret_header("", value) and is_secret_header(name, value) and not _is_readable_name(value)


def _redact_segment(match: re.Match[str]) -> str:
    segment, prefix = match[0], match.string[: match.start()]
    if not _POSSIBLE_KEY.fullmatch(segment):
        return segment
    is_labeled_secret = is_secret_name(prefix.split("/")[-2])
    is_ordinary = _AFTER_ACCOUNT_COLLECTION.search(prefix) or (_is_readable_name(segment) and not is_labeled_secret)
    return segment if is_ordinary else REDACTED


def _is_readable_name(text: str) -> bool:
    """Return whether `text` consists of words, dates and versions, such as `2024-06-01-preview`."""
    parts = re.split(r"[-_.]", text)
    has_equal_groups = len(parts) > 2 and len(set(map(len, parts))) == 1  # as in a license key
    has_key_prefix = parts[0] in ("sk", "pk", "rk", "key")
    if has_equal_groups or has_key_prefix or _is_secret_variable(text) or _UNPRONOUNCEABLE.search(text):
        return False
    return all(map(_NAME_PART.fullmatch, parts))
