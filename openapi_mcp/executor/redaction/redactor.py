"""Redacts credentials from responses and logs."""

import html
from collections.abc import Iterable
from itertools import chain
from typing import Any

from openapi_mcp.executor.redaction.secrets import REDACTED, Secret, extract_secrets
from openapi_mcp.model.json_values import as_text
from openapi_mcp.model.media import MediaKind
from openapi_mcp.model.response import Content

__all__ = ["REDACTED", "Redactor"]

_MAX_EXPIRING_SECRETS = 64


class Redactor:
    """Redacts registered secrets. An API has one, and each call has a child of it for the caller's secrets."""

    def __init__(self, parent: Redactor | None = None) -> None:
        self._parent = parent
        self._permanent_secrets: dict[str, list[Secret]] = {}
        self._expiring_secrets: dict[str, list[Secret]] = {}
        self._sorted_secrets: list[Secret] = []  # replaced, never mutated, because other threads read it

    def register_secrets(self, *values: str, permanent: bool = False) -> None:
        """Add the secrets in `values`.

        To bound memory and time, an API's redactor retains only the `_MAX_EXPIRING_SECRETS` most recently used values
        that are not `permanent`. A call's redactor retains all of its values.
        """
        secrets_by_value = self._permanent_secrets if permanent or self._parent else self._expiring_secrets
        has_new_value = False
        for value in values:
            if value in self._expiring_secrets:
                self._expiring_secrets[value] = self._expiring_secrets.pop(value)  # mark as most recently used
            elif value not in self._permanent_secrets:
                secrets_by_value[value] = extract_secrets(value)
                if len(self._expiring_secrets) > _MAX_EXPIRING_SECRETS:
                    del self._expiring_secrets[next(iter(self._expiring_secrets))]
                has_new_value = True
        if has_new_value:
            self._sorted_secrets = _sort_by_length_descending(
                chain(*self._permanent_secrets.values(), *self._expiring_secrets.values())
            )

    def _get_secrets(self) -> list[Secret]:
        parent_secrets = self._parent._sorted_secrets if self._parent else []
        return (
            _sort_by_length_descending(self._sorted_secrets + parent_secrets)
            if self._sorted_secrets and parent_secrets
            else self._sorted_secrets or parent_secrets
        )

    def redact_text(self, text: str, *, is_error: bool = False) -> str:
        secrets = self._get_secrets()
        return _redact_text(text, secrets, is_error=is_error) if secrets else text

    def redact_headers(self, headers: dict[str, str], *, is_error: bool) -> dict[str, str]:
        """Return `headers` with secrets redacted. Set-Cookie is a credential too, and is always redacted."""
        if "set-cookie" in headers:
            headers = headers | {"set-cookie": REDACTED}
        secrets = self._get_secrets()
        if not secrets or not _contains_any_secret("\n".join(headers.values()), secrets):
            return headers
        return {name: _redact_text(value, secrets, is_error=is_error) for name, value in headers.items()}

    def redact_content(self, content: Content, *, is_error: bool) -> Content:
        """Return `content` with secrets redacted, or the same object if it contains none."""
        secrets = self._get_secrets()
        if not secrets:
            return content
        if content.kind is MediaKind.JSON:
            # `content.data` is re-serialized JSON, so its escapes do not depend on those that the API used.
            secrets = [secret for secret in secrets if any(map(content.data.__contains__, secret.json_search_strings))]
            value = _redact_value(content.value, secrets, is_error=is_error) if secrets else content.value
        elif content.kind is MediaKind.TEXT:
            value = _redact_markup(content.value, secrets, is_error=is_error)
        else:
            text = content.value.decode(errors="surrogateescape")
            value = _redact_text(text, secrets, is_error=is_error).encode(errors="surrogateescape")
        if value is content.value or value == content.value:
            return content
        return Content(content.kind, value)


def _sort_by_length_descending(secrets: Iterable[Secret]) -> list[Secret]:
    """Return the distinct secrets, longest first, so that one that contains another is redacted in full."""
    distinct = {secret.text: secret for secret in secrets}
    return sorted(distinct.values(), key=lambda secret: -len(secret.text))


def _contains_any_secret(text: str, secrets: list[Secret]) -> bool:
    return any(any(map(text.__contains__, secret.search_strings)) for secret in secrets)


def _redact_value(value: Any, secrets: list[Secret], field: str = "", *, is_error: bool) -> Any:
    """Redact a JSON value recursively. `field` is the key of `value` in the nearest enclosing object."""
    if isinstance(value, str):
        return _redact_text(value, secrets, field, is_error=is_error)
    if isinstance(value, list):
        return [_redact_value(item, secrets, field, is_error=is_error) for item in value]
    if isinstance(value, dict):
        return {
            _redact_key(key, secrets, is_error=is_error): _redact_value(member, secrets, key, is_error=is_error)
            for key, member in value.items()
        }
    if isinstance(value, (int, float)) and not isinstance(value, bool):
        return REDACTED if REDACTED in _redact_text(as_text(value), secrets, field, is_error=is_error) else value
    return value


def _redact_key(key: str, secrets: list[Secret], *, is_error: bool) -> str:
    """Redact an object key. A key that equals a non-random secret is probably a real field name, and is preserved."""
    applicable_secrets = [secret for secret in secrets if secret.text != key or secret.is_random]
    return _redact_text(key, applicable_secrets, is_error=is_error)


def _redact_text(text: str, secrets: list[Secret], field: str = "", *, is_error: bool) -> str:
    for secret in secrets:
        text = secret.redact(text, field, is_error=is_error)
    return text


def _redact_markup(text: str, secrets: list[Secret], *, is_error: bool) -> str:
    """Redact `text`. If a secret in it is written with HTML entities, the result is also unescaped."""
    text = _redact_text(text, secrets, is_error=is_error)
    unescaped = html.unescape(text)
    redacted = _redact_text(unescaped, secrets, is_error=is_error)
    return text if redacted == unescaped else redacted
