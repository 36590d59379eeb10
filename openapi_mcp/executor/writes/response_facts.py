"""The unredacted response to a call, and the evidence that the outcome rules derive from it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from openapi_mcp.executor.http.messages import Response
from openapi_mcp.mapper.names import split_words
from openapi_mcp.model.call import ToolCall
from openapi_mcp.model.json_values import Json, as_text
from openapi_mcp.model.response import Content
from openapi_mcp.schema.normal_form import Definitions, collect_alternatives

_MAX_ENVELOPE_FIELDS = 16
_MAX_KEY_CHARS = 40
_MAX_SCHEMA_ALTERNATIVES = 30
_SEPARATORS = re.compile(r"[-_ .@$]")
_IDENTITY_KEY = re.compile(r"(?:^|[-_ .@])(?i:id|uu?id|guid|sid)$|[a-z](?:Id|ID|Uu?id|Guid|Sid)$")
_REQUEST_ID_KEY = re.compile(
    r"(x|fb)?(req(uest)?|trace|tracking|correlation|log|span|err(or)?|debug|message|ray)u?u?id"
)
_REQUEST_ID_PREFIX = re.compile(r"(req(uest)?|err(or)?|trace)(?=[-_:])", re.I)
# Normalized keys that name a record, or that only a log entry or a validation result has.
_RECORD_KEYS = frozenset("name slug sha createdat updatedat level severity valid isvalid passed healthy".split())
_ENVELOPE_KEY = re.compile(
    r"(is|has)?(ok|success(ful)?|succeeded)|(has|is)?err.*|exception.*|(http|api|ret|return|result|response|sub)?"
    r"(status|code|statuscode|message|msg|text)s?|stat|status(message|msg|text)|description|details?|reason|cause|hint"
    r"|info|type|title|data|result|response|payload|meta|(response)?metadata|extensions|warnings?|time(stamp)?|ts|took"
    r"|path|method|(api)?version|retry.*|needed|provided|fields?|param(eter)?s?|(doc|help|moreinfo).*|links?|stack.*"
)


@lru_cache(4096)
def _remove_separators(key: str) -> str:
    return _SEPARATORS.sub("", key).lower()


def normalize_key(key: str) -> str:
    """Return `key` in lowercase without separators, so that `errorCode` equals `error_code`."""
    return _remove_separators(key[:_MAX_KEY_CHARS])


def normalize_fields(value: Any) -> Json:
    """Return the members of `value` by normalized key, or {} unless it is an object small enough to be an envelope."""
    if not isinstance(value, dict) or len(value) > _MAX_ENVELOPE_FIELDS:
        return {}
    return {normalize_key(key): member for key, member in value.items()}


def is_envelope_key(key: str) -> bool:
    """Return whether the normalized `key` describes the request's result, and not a record."""
    return bool(_ENVELOPE_KEY.fullmatch(key) or _REQUEST_ID_KEY.fullmatch(key))


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, (str, list, dict)) and not value)


@dataclass(frozen=True)
class ResponseFacts:
    """The derived properties are lazy, because most responses match no rule that needs them."""

    call: ToolCall
    response: Response
    content: Content
    media_type: str
    fields: Json  # the result of `normalize_fields` for the body
    definitions: Definitions  # resolves the refs in the tool's response schema
    may_be_applied: bool  # whether an attempt got no conclusive response
    is_login_redirect: bool  # whether `auth.login` recognizes the redirect's target as its sign-in page

    @property
    def is_read(self) -> bool:
        return self.call.tool.read

    @cached_property
    def route_words(self) -> frozenset[str]:
        """The words of the last path segment that is not a parameter."""
        path = re.sub(r"\{[^}]*\}", "", self.call.tool.request_template.path)
        return frozenset(split_words(path.rstrip("/.").rpartition("/")[2]))

    @cached_property
    def declared_keys(self) -> frozenset[str]:
        """The normalized top-level keys in the schema of the operation's successful response."""
        schemas = collect_alternatives(self.call.tool.response.schema, self.definitions, _MAX_SCHEMA_ALTERNATIVES)
        return frozenset(normalize_key(name) for schema in schemas for name in schema.get("properties", ()))

    @cached_property
    def payload(self) -> Json:
        """The non-blank `fields` that are not usual in an envelope."""
        return {
            key: value
            for key, value in self.fields.items()
            if not (is_blank(value) or is_envelope_key(key) or (key == "id" and self._is_request_id(value)))
        }

    def _is_request_id(self, value: Any) -> bool:
        """Return whether `value`, the `id` in a write's response, identifies the request or its error."""
        if self.is_read or not isinstance(value, str):
            return False
        if prefix := _REQUEST_ID_PREFIX.match(value):
            return not any(word.startswith(prefix[0].lower()) for word in self.route_words)
        headers = self.response.headers
        return any(text == value and _REQUEST_ID_KEY.search(normalize_key(name)) for name, text in headers.items())

    @cached_property
    def id_keys(self) -> frozenset[str]:
        """The keys of `payload` that are named like an ID."""
        raw_keys = self.content.value if self.fields else ()
        return frozenset(normalize_key(key) for key in raw_keys if _IDENTITY_KEY.search(key)).intersection(self.payload)

    @cached_property
    def has_identity(self) -> bool:
        """Whether the body identifies a record. A rejected write often repeats an ID such as `order_id`."""
        for key, value in self.payload.items():
            is_identity = key in _RECORD_KEYS or key in self.id_keys
            if key == "name" and str(value).endswith(("Error", "Exception")):
                continue  # a serialized exception
            if is_identity and (self.is_read or key == "id" or not self.is_echo(key, value)):
                return True
        return False

    def is_echo(self, key: str, value: Any) -> bool:
        """Return whether the call's arguments have `value` under the normalized `key`, at any depth."""
        if key not in self._argument_texts:
            self._argument_texts[key] = set(map(as_text, self._argument_values.get(key, ())))
        return as_text(value) in self._argument_texts[key]

    def has_list_argument(self, length: int) -> bool:
        return any(
            isinstance(value, list) and len(value) == length
            for values in self._argument_values.values()
            for value in values
        )

    @cached_property
    def _argument_texts(self) -> dict[str, set[str]]:
        """The cache of `is_echo`, which is called for each failed part of a batch."""
        return {}

    @cached_property
    def _argument_values(self) -> dict[str, list[Any]]:
        values: dict[str, list[Any]] = {}
        for key, value in _iter_members(self.call.arguments):
            values.setdefault(normalize_key(key), []).append(value)
        return values


def _iter_members(root: Any) -> Iterator[tuple[str, Any]]:
    pending = [root]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            yield from value.items()
            pending.extend(value.values())
        elif isinstance(value, list):
            pending.extend(value)
