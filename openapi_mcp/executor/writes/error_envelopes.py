"""Distinguishes an error envelope under a 2xx status from a record that has fields with the same names."""

import re
from collections.abc import Callable
from dataclasses import replace
from http import HTTPStatus
from typing import Any, NamedTuple

from openapi_mcp.executor.writes.response_facts import (
    ResponseFacts,
    is_blank,
    is_envelope_key,
    normalize_fields,
    normalize_key,
)
from openapi_mcp.model.json_values import Json
from openapi_mcp.model.media import MediaKind
from openapi_mcp.model.response import Content

SUCCESS_KEYS = ("ok", "success", "successful", "issuccess", "succeeded")
FAILURE_STATUSES = frozenset({"error", "err", "fail", "failed", "failure", "nok", "ko"})
_DATA_KEYS = ("data", "result", "response", "payload")
_MESSAGE_KEY = re.compile(
    r"(err|error|ret|return|result|response|status)?(message|msg)|errordescription|reason|detail|error"
)
# Some APIs use these for success, and others for their first error.
_AMBIGUOUS_CODES = frozenset({1000, 2000, 10_000, 20_000, 100_000})
_SUCCESS_CODES = _AMBIGUOUS_CODES | {0, *range(200, 300)}
_SUCCESS_TEXT = re.compile(
    r"^\W*(ok(ay)?|none|null|false|0+|done|created|updated|deleted|saved|accepted|no[ _]?errors?)\W*$"
    r"|(?<![a-z])succe(ss|ed)|(?<![不未])成功|^no errors?\b",
    re.I,
)
_NEGATION = re.compile(r"\b(not|cannot|never|unable|failed to)\b|n['\u2019]t\b", re.I)
_PROGRESS_TEXT = re.compile(r"^(\w+ )?(queued|sent|submitted|scheduled|received)\W*$", re.I)
_ERROR_TEXT = re.compile(
    r"error|^err?[-_]|fail|invalid|denied|unauthori|forbidden|exceed|exception|missing|expired|illegal|insufficient"
    r"|unavailable|duplicate|conflict|(?<![a-z])(not|bad|over|already)[-_ ]|not(found|allowed)|rate[-_ ]?limit"
    r"|失败|错误",
    re.I,
)
_ACCESS_ERROR_TEXT = re.compile(
    r"unauthori|not[-_ ]auth|(invalid|missing|bad)[-_ ](api[-_ ]?key|auth|token|credential)|rate[-_ ]?limit", re.I
)
_PAGING_KEY = re.compile(r"total.*|count|next.*|page.*|pagination|cursor|hasmore|offset|limit")
_VALIDATION_WORDS = frozenset({"validate", "validation", "lint", "health", "healthz", "healthcheck"})
_STATE_WORDS = frozenset({"status", "state", "result", "progress", "check", "verify"})
_JOB_WORDS = frozenset(
    f"{noun}{suffix}"
    for noun in ("job", "task", "build", "run", "operation", "execution", "deployment", "import", "export")
    for suffix in ("", "s")
)
_LOG_WORDS = frozenset({"error", "errors", "log", "logs", "failures", "exceptions"})
_MAX_READ_PAYLOAD_FIELDS = 1
_MAX_WRITE_PAYLOAD_FIELDS = 2
_MAX_TEXT_CHARS = 200


def parse_code(value: Any) -> int | None:
    """Return `value` as an integer if it is one, or a string of digits."""
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,12}", value):
        return int(value)
    return value if isinstance(value, int) and not isinstance(value, bool) else None


def is_error_value(value: Any) -> bool:
    """Return whether the value of an `error` field reports one, unlike null, "none" or `{"code": 0}`."""
    if isinstance(value, str):
        return bool(value) and not _SUCCESS_TEXT.match(value[:_MAX_TEXT_CHARS])
    if isinstance(value, dict):
        fields = normalize_fields(value)
        code = parse_code(fields.get("code", fields.get("errorcode")))
        return any(value.values()) and (code not in _SUCCESS_CODES or _is_error_message(_get_message(fields)))
    return value is True or (isinstance(value, list) and any(value))


def has_data(facts: ResponseFacts) -> bool:
    """Return whether the body has a result beside its error fields. `{"data": {"user": null}}` has none."""
    values = [facts.fields.get(key) for key in _DATA_KEYS]
    values += [value for value in facts.payload.values() if isinstance(value, (list, dict))]
    return any(
        any(member is not None for member in value.values()) if isinstance(value, dict) else isinstance(value, list)
        for value in values
        if value
    )


def _get_message(fields: Json) -> str:
    messages = (value for key, value in fields.items() if isinstance(value, str) and _MESSAGE_KEY.fullmatch(key))
    return next(filter(None, messages), "")[:_MAX_TEXT_CHARS]


def _is_success_message(message: str) -> bool:
    """Return whether `message` reports success, unlike "The transfer did not complete successfully"."""
    match = _SUCCESS_TEXT.search(message)
    return match is not None and not _NEGATION.search(message, 0, match.start())


def _is_error_message(message: str) -> bool:
    return bool(_ERROR_TEXT.search(message)) and not _is_success_message(message)


def _is_true(value: Any, _: ResponseFacts) -> bool:
    return value is True


def _is_false(value: Any, facts: ResponseFacts) -> bool:
    """A zero can also be a count, so it needs a message."""
    return value is False or value in ("false", "False") or (value in (0, "0") and _has_failure_message(facts))


def _is_failure_status(value: Any, facts: ResponseFacts) -> bool:
    if isinstance(value, str):
        return value.lower() in FAILURE_STATUSES
    return value is False and _has_failure_message(facts)


def _has_failure_message(facts: ResponseFacts) -> bool:
    """Return whether the body has a message that does not report success."""
    message = _get_message(facts.fields)
    is_in_progress = _PROGRESS_TEXT.search(message) and not _ERROR_TEXT.search(message)
    return bool(message) and not _is_success_message(message) and not is_in_progress


def _is_failure_code(value: Any, facts: ResponseFacts) -> bool:
    """Return whether `value` is a non-success code with a message. A coupon can also have both."""
    code = parse_code(value)
    if code in _SUCCESS_CODES:
        return code in _AMBIGUOUS_CODES and _is_error_message(_get_message(facts.fields)) and not has_data(facts)
    if (code is None and not isinstance(value, str)) or not _has_failure_message(facts):
        return False
    if code is None:
        return bool(_ERROR_TEXT.search(value[:_MAX_TEXT_CHARS])) and not has_data(facts)
    if code < 0 or 400 <= code < 600:
        return True
    is_declared_record = "code" in facts.declared_keys and facts.declared_keys.isdisjoint(_DATA_KEYS)
    return not has_data(facts) and (not is_declared_record or bool(_ERROR_TEXT.search(_get_message(facts.fields))))


def _is_failure_status_code(value: Any, facts: ResponseFacts) -> bool:
    """A record's numeric `status` is often an enum, so only an HTTP error status counts."""
    code = parse_code(value)
    return (code is None or 400 <= code < 600) and _is_failure_code(value, facts)


def _is_error_code(value: Any, facts: ResponseFacts) -> bool:
    code = parse_code(value)
    is_error = is_error_value(value) if code is None else code not in _SUCCESS_CODES
    return is_error and not _is_success_message(_get_message(facts.fields)) and not has_data(facts)


def _is_lone_error(value: Any, facts: ResponseFacts) -> bool:
    if parse_code(value) is not None:
        return bool(_get_message(facts.fields)) and _is_error_code(value, facts)
    return value is True or (is_error_value(value) and not has_data(facts))


def _is_lone_error_list(value: Any, facts: ResponseFacts) -> bool:
    if not is_error_value(value) or has_data(facts):
        return False
    is_page = any(_PAGING_KEY.fullmatch(key) and member for key, member in facts.fields.items())
    is_declared_list = {key for key in facts.declared_keys if not _PAGING_KEY.fullmatch(key)} == {"errors"}
    return not (facts.is_read and (is_page or is_declared_list))


class _EnvelopeRule(NamedTuple):
    keys: tuple[str, ...]
    reports_error: Callable[[Any, ResponseFacts], bool]
    # If the last segment of the path has one of these words, the field is the data that the caller requested.
    data_words: frozenset[str] = frozenset()
    read_data_words: frozenset[str] = frozenset()  # the same, for reads only


_RULES = (
    _EnvelopeRule(SUCCESS_KEYS, _is_false, _VALIDATION_WORDS, _STATE_WORDS),
    _EnvelopeRule(("status", "stat", "result"), _is_failure_status, _VALIDATION_WORDS, _STATE_WORDS | _JOB_WORDS),
    _EnvelopeRule(("status", "statuscode"), _is_failure_status_code, _VALIDATION_WORDS, _STATE_WORDS | _JOB_WORDS),
    _EnvelopeRule(
        ("code", "retcode", "returncode", "resultcode", "responsecode"), _is_failure_code, read_data_words=_LOG_WORDS
    ),
    _EnvelopeRule(("errcode", "errorcode", "errno"), _is_error_code, read_data_words=_LOG_WORDS),
    _EnvelopeRule(("error", "errormessage"), _is_lone_error, read_data_words=_LOG_WORDS),
    _EnvelopeRule(("haserror", "haserrors", "iserror"), _is_true, _VALIDATION_WORDS, _STATE_WORDS | _JOB_WORDS),
    _EnvelopeRule(("errors",), _is_lone_error_list, _VALIDATION_WORDS, _LOG_WORDS),
)
_RULE_KEYS = frozenset(key for rule in _RULES for key in rule.keys)


def find_error_field(facts: ResponseFacts) -> str:
    """Return the name of the top-level field that makes the body an error envelope, or "" if it is data."""
    fields = facts.fields
    if len(fields) == 1 and isinstance(inner := fields.get("response", fields.get("rsp")), dict):
        facts = replace(facts, content=Content(MediaKind.JSON, inner), fields=normalize_fields(inner))
        fields = facts.fields
    if _RULE_KEYS.isdisjoint(fields) or any(fields.get(key) is True for key in SUCCESS_KEYS):
        return ""
    if "jsonrpc" in fields or fields.keys() == {"id", "result", "error"}:  # `id` is the request's
        return "error" if fields.get("error") and (is_blank(fields.get("result")) or "jsonrpc" in fields) else ""
    for rule in _RULES:
        for key in rule.keys:
            if key in fields and rule.reports_error(fields[key], facts):
                # The first match decides: the `error` beside a job's `status: failed` describes the job too.
                if _is_data(facts, rule, key):
                    return ""
                return next(str(name) for name in facts.content.value if normalize_key(name) == key)
    return ""


def _is_data(facts: ResponseFacts, rule: _EnvelopeRule, key: str) -> bool:
    if key == "ok" and not facts.is_read and "id" not in facts.payload and _has_failure_message(facts):
        return facts.is_echo(key, False) or bool(facts.route_words & rule.data_words)
    if (facts.has_identity and not _is_rejection_with_id(facts, key)) or facts.is_echo(key, facts.fields[key]):
        return True
    data_words = rule.data_words | rule.read_data_words if facts.is_read else rule.data_words
    if facts.route_words & data_words and not _ACCESS_ERROR_TEXT.search(_get_message(facts.fields)):
        return True
    payload_keys = {name for name, value in facts.payload.items() if value or not _PAGING_KEY.fullmatch(name)}
    if not facts.is_read:
        return len(payload_keys) > _MAX_WRITE_PAYLOAD_FIELDS
    if facts.declared_keys and facts.declared_keys.isdisjoint(facts.fields):
        return False  # the body has nothing in common with the declared response
    is_declared_record = key in facts.declared_keys and not facts.declared_keys.isdisjoint(payload_keys)
    return is_declared_record or len(payload_keys) > _MAX_READ_PAYLOAD_FIELDS


def _is_rejection_with_id(facts: ResponseFacts, key: str) -> bool:
    """Return whether a write's response has only IDs and an explained error in `key`, so that it is not a record."""
    fields, id_keys = facts.fields, facts.id_keys
    if facts.is_read or facts.response.status == HTTPStatus.CREATED or facts.payload.keys() != id_keys:
        return False
    if not (_has_failure_message(facts) or any(is_error_value(fields.get(name)) for name in ("error", "errors"))):
        return False
    if facts.declared_keys and key not in facts.declared_keys:
        return True
    if any(name not in id_keys and not is_envelope_key(name) for name in facts.declared_keys):
        return False  # the spec's record has this field
    is_job_state = key == "status" and str(fields[key]).lower() == "failed"
    # The ID of a request or an error is opaque, so a new integer is the key of a created record.
    has_new_serial_id = any(isinstance(fields[name], int) and not facts.is_echo(name, fields[name]) for name in id_keys)
    return not is_job_state and not has_new_serial_id
