"""Replaces redacted values with checksums, so that a change to one is detected without storing it."""

import hmac
import secrets
from collections.abc import Iterator
from typing import Any

from openapi_mcp.executor.redaction.redactor import REDACTED
from openapi_mcp.model.json_values import to_canonical_bytes

_CHECKSUM_PREFIX = f"{REDACTED}#"
CHANGED = f"{REDACTED}!changed"  # replaces a checksum that does not match the current value
_SALT_CHARS = 16
_KEYED_DIGEST_CHARS = 32
_UNKEYED_DIGEST_CHARS = 4  # anyone can compute it, so it is short enough that many values share each one


def _compute_checksum(value: Any, key: bytes, salt: str) -> str:
    digest = hmac.new(key, to_canonical_bytes(["record checksum", salt, value]), "sha256").hexdigest()
    return _CHECKSUM_PREFIX + (salt + digest[:_KEYED_DIGEST_CHARS] if key else digest[:_UNKEYED_DIGEST_CHARS])


def insert_checksums(original: Any, redacted: Any, key: bytes) -> Any:
    """Return `redacted` with a checksum for each value that differs from `original`. `key` may be empty."""
    if original == redacted:
        return redacted
    if isinstance(original, dict) and isinstance(redacted, dict):
        return {name: insert_checksums(original[name], redacted[name], key) for name in redacted if name in original}
    if isinstance(original, list) and isinstance(redacted, list) and len(original) == len(redacted):
        return [insert_checksums(item, other, key) for item, other in zip(original, redacted, strict=True)]
    return _compute_checksum(original, key, secrets.token_hex(_SALT_CHARS // 2) if key else "")


def verify_checksums(seen: Any, current: Any, key: bytes) -> Any:
    """Return `seen` with CHANGED for each checksum that does not match the value at the same path in `current`."""
    if isinstance(seen, dict):
        fields = current if isinstance(current, dict) else {}
        return {name: verify_checksums(value, fields.get(name), key) for name, value in seen.items()}
    if isinstance(seen, list) and isinstance(current, list) and len(seen) == len(current):
        return [verify_checksums(item, other, key) for item, other in zip(seen, current, strict=True)]
    if not isinstance(seen, str) or not seen.startswith(_CHECKSUM_PREFIX):
        return seen
    salt = seen.removeprefix(_CHECKSUM_PREFIX)[:_SALT_CHARS] if key else ""
    return seen if seen == _compute_checksum(current, key, salt) else CHANGED


def is_redacted(value: Any) -> bool:
    return isinstance(value, str) and REDACTED in value


def get_member(value: Any, name: str) -> Any:
    """Return the field `name` of an object. A redaction marker stands for all of its fields."""
    return value.get(name) if isinstance(value, dict) else value


def contains_redacted(value: Any) -> bool:
    return any(map(is_redacted, iter_strings(value)))


def iter_strings(value: Any) -> Iterator[str]:
    """Yield each string in `value`, at any depth and in no particular order."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list):
            pending += value
