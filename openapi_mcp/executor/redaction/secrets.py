"""Extracts the secrets from a credential, and distinguishes their occurrences in a text from ordinary data.

Secrets are never cached or compiled into a regex, because a process-wide cache would retain them after the call.
"""

import base64
import html
import json
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from urllib.parse import quote, quote_plus

from openapi_mcp.config.variables import is_secret_header, is_secret_name
from openapi_mcp.mapper.names import split_words
from openapi_mcp.model.json_values import to_bytes

REDACTED = "[redacted]"
_MIN_SECRET_CHARS = 8
_MIN_SECRET_CHARS_IN_ERROR = 4
_MAX_NAME_CHARS = 15
_MIN_API_KEY_CHARS = 16
_WORD = re.compile(r"[0-9]{1,9}|(?i:(?!.*[^aeiouy]{5}))[A-Za-z][a-z]{0,13}")
_NAME = re.compile(r"[A-Za-z][a-z]*([-_.][a-z]+)*[0-9]{0,4}")
_EMAIL = re.compile(r"[\w.+-]+@[\w-]+(\.[\w-]+)*\.[a-z]{2,}")
_AUTH_SCHEME_AND_TOKEN = re.compile(r"[A-Za-z-]{2,20} +(\S+)")
_COOKIE = re.compile(r"(?:^|; *)([\w.-]+)=([^;=][^;]*)")
_JSON_MEMBER = re.compile(r'"([^"]*)" *: *"([^"]+)"')
_UNRESERVED_TEXT = re.compile(r"[A-Za-z0-9_.~-]*")
_PERCENT_ESCAPE = re.compile(r"%[0-9A-F]{2}")
# The label that precedes a value: `password=`, `--token `, `"token": "`, `<secret>` or `user:` in a URL.
_TRAILING_LABEL = re.compile(r"""([\w-]+)\\?["']?(?:\s*[=: ]\s*\\?["']?|>)$""")
_TRAILING_QUERY_NAME = re.compile(r"[?&;]([\w.-]+)=$")
_TRAILING_URL_USER = re.compile(r"//[^/:@ ]*:$")
_TRAILING_ESCAPE = re.compile(r"(%[0-9A-Fa-f]{2}|\\[nrt]|\\u[0-9A-Fa-f]{4})$")
_LOOKBEHIND_CHARS = 80
_PASSWORD_WORDS = frozenset({"pass", "pwd", "pw", "pin", "bearer"})
# Fields that hold identifiers. A password such as `postgres` or `airflow` is often an identifier too.
_IDENTIFIER_FIELDS = frozenset(
    "id name username user login owner author by role group type kind engine driver dialect backend provider vendor "
    "image database db schema namespace host hostname service app application product label tag slug title".split()
)


class Secret:
    """One secret string. The more it resembles ordinary data, the more context is required to redact an occurrence.

    - A random string is always redacted.
    - A name such as `admin123` is redacted unless it is part of a longer word.
    - A word or number is redacted after a label such as `password=`, or as the full value of a non-identifier field.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.is_word = len(text) < _MIN_SECRET_CHARS or bool(_WORD.fullmatch(text))
        is_name = len(text) <= _MAX_NAME_CHARS and bool(_NAME.fullmatch(text))
        self.is_random = not self.is_word and not is_name
        self._base64_text = base64.b64encode(text.encode(errors="replace")).decode()
        forms = set() if self.is_word else set(_iter_base64_forms(text))
        if self.is_random:
            forms.update([text] if _UNRESERVED_TEXT.fullmatch(text) else _iter_escaped_forms(text))
        self._encoded_forms = sorted((form for form in forms if len(form) >= _MIN_SECRET_CHARS), key=len, reverse=True)
        # A text that contains none of these strings cannot contain the secret.
        self.search_strings = (
            {text, *self._encoded_forms, self._base64_text} if self.is_word else {text, *self._encoded_forms}
        )

    @cached_property
    def json_search_strings(self) -> list[bytes]:
        """Each of `search_strings` as it appears inside a string in compact JSON."""
        return [to_bytes(search_string)[1:-1] for search_string in self.search_strings]

    def redact(self, text: str, field: str, *, is_error: bool) -> str:
        """Return `text` with this secret redacted. `field` is the JSON key of `text`, if it has one.

        Redaction is stricter if `is_error`, because an error response is never written back to the API.
        """
        for form in self._encoded_forms:
            text = text.replace(form, REDACTED)
        if self.is_random or len(self.text) < (_MIN_SECRET_CHARS_IN_ERROR if is_error else _MIN_SECRET_CHARS):
            return text
        if self.is_word and text in (self.text, self._base64_text):
            return text if _is_identifier_field(field) and not is_error else REDACTED
        if self.text not in text:
            return text
        return _redact_occurrences(
            text, self.text, _has_secret_label if self.is_word and not is_error else _has_word_boundaries
        )


def _is_identifier_field(field: str) -> bool:
    words = split_words(field)
    return bool(words) and words[-1].removesuffix("s") in _IDENTIFIER_FIELDS and not _is_secret_field(field)


def _is_secret_field(name: str) -> bool:
    words = [word for word in split_words(name) if word not in ("author", "authors")]
    return is_secret_name("_".join(words)) or not _PASSWORD_WORDS.isdisjoint(words)


def _has_word_boundaries(before: str, after: str) -> bool:
    """Return whether the occurrence between the texts `before` and `after` is not part of a longer word."""
    has_start_boundary = not before[-1:].isalnum() or bool(_TRAILING_ESCAPE.search(before))
    return has_start_boundary and not after[:1].isalnum()


def _has_secret_label(before: str, after: str) -> bool:
    """Return whether the texts `before` and `after` an occurrence identify it as a credential."""
    if after.startswith("@") and _TRAILING_URL_USER.search(before):
        return True
    if parameter := _TRAILING_QUERY_NAME.search(before):  # an API key can be in a query parameter of any name
        return not _is_identifier_field(parameter[1]) and _has_word_boundaries(before, after)
    label = _TRAILING_LABEL.search(before)
    return label is not None and _is_secret_field(label[1]) and _has_word_boundaries(before, after)


def _redact_occurrences(text: str, secret: str, should_redact: Callable[[str, str], bool]) -> str:
    parts = text.split(secret)
    output_parts = [parts[0]]
    for before, after in pairwise(parts):
        output_parts += [REDACTED if should_redact(before[-_LOOKBEHIND_CHARS:], after) else secret, after]
    return "".join(output_parts)


def extract_secrets(value: str) -> list[Secret]:
    """Return the secrets in the credential `value`: the value itself, a bearer token, a password or cookie values."""
    match = _AUTH_SCHEME_AND_TOKEN.fullmatch(value)
    if not match:
        return [Secret(text) for text in _extract_plain_secrets(value)]
    token = Secret(match[1])
    secrets = [token, Secret(value)] if token.is_word else [token]
    if value.lower().startswith("basic "):
        try:
            secrets += _extract_basic_auth_secrets(base64.b64decode(token.text).decode())
        except ValueError:
            return secrets
    return secrets


def _extract_plain_secrets(value: str) -> Iterator[str]:
    if value and not _EMAIL.fullmatch(value):  # an email address is an identity, and is common in responses
        yield value
    for name, cookie in _COOKIE.findall(value):
        if "sid" in name.lower() or is_secret_header(name, cookie):
            yield cookie
    if value.startswith("{"):
        yield from (member for name, member in _JSON_MEMBER.findall(value) if is_secret_header(name, member))


def _extract_basic_auth_secrets(user_and_password: str) -> list[Secret]:
    """Return the secrets in `user:password`.

    The user name counts as one only if it seems to be an API key, which many APIs take with a dummy password like `X`.
    """
    user, _, password = user_and_password.partition(":")
    secrets = [Secret(text) for text in (user_and_password, password) if text]
    user_secret = Secret(user)
    is_api_key = len(user) >= _MIN_API_KEY_CHARS and any(map(str.isdigit, user)) and not _EMAIL.search(user)
    if user and (len(password) <= 1 or (is_api_key and not secrets[-1].is_random)):
        secrets.append(user_secret)
    return secrets


def _iter_escaped_forms(secret: str) -> Iterator[str]:
    yield html.escape(secret)
    for encoded in (secret, quote(secret), quote(secret, safe=""), quote_plus(secret)):
        yield encoded
        yield _PERCENT_ESCAPE.sub(lambda match: match[0].lower(), encoded)
    json_escaped = json.dumps(secret)[1:-1]
    yield json_escaped
    yield json_escaped.replace("/", "\\/")
    for escaped_characters in ("<>&", "+<>&'"):  # the characters that Go and .NET escape in JSON
        yield json_escaped.translate({ord(character): f"\\u{ord(character):04x}" for character in escaped_characters})
        yield json_escaped.translate({ord(character): f"\\u{ord(character):04X}" for character in escaped_characters})


def _iter_base64_forms(secret: str) -> Iterator[str]:
    """Yield the base64 of `secret` at each of the 3 byte alignments, minus characters that depend on adjacent bytes."""
    for shift in range(3):
        data = bytes(shift) + secret.encode(errors="replace")
        start, end = (shift * 8 + 5) // 6, len(data) * 8 // 6
        yield base64.b64encode(data)[start:end].decode()
        yield base64.urlsafe_b64encode(data)[start:end].decode()
