"""Generates tool and argument names that every MCP host accepts."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from openapi_mcp.mapper.generated_ids import extract_handler_name, strip_mount_path
from openapi_mcp.model.json_values import compute_digest
from openapi_mcp.model.operation import OperationSummary
from openapi_mcp.model.tool import BUILTIN_TOOL_NAMES, MAX_TOOL_NAME_CHARS

type InputKey = tuple[str, str]  # a parameter's location or BODY_LOCATION, and its name in the request

BODY_LOCATION = "body"
_MAX_ARGUMENT_NAME_CHARS = 64
_MAX_CACHED_NAMES = 20_000
_TOOL_HASH_CHARS = 4
_LONG_TOOL_HASH_CHARS = 12
_ARGUMENT_HASH_CHARS = 6
_LOCATION_SUFFIX_CHARS = 16  # such as `_querystring_2`
_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+[0-9]*(?![a-z])|[A-Z]?[a-z]+[0-9]*|[0-9]+[a-z]*")
_STOP_WORDS = frozenset(
    {"a", "an", "the", "for", "of", "to", "in", "on", "by", "and", "with", "using", "api", "controller"}
)
_VERBS = frozenset("get list create add update set patch put post replace delete remove".split())
_PATH_PARAMETER = re.compile(r"\{[^{}]*\}")
_VALID_ARGUMENT_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_OPERATOR_REPLACEMENTS = str.maketrans({"<": "_lt", ">": "_gt", "!": "_not"})


def split_words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]


@lru_cache(_MAX_CACHED_NAMES)
def to_snake_case(text: str) -> str:
    return "_".join(split_words(text))


def normalize_prefix(prefix: str) -> str:
    return "".join(f"{word}_" for word in split_words(prefix))


def add_prefix(name: str, prefix: str) -> str:
    """Return `name` starting with the normalized `prefix`. A result that is too long is shortened and gets a hash."""
    if normalize_prefix(name).startswith(prefix) or not prefix[0].isalpha():
        return name
    if len(prefix + name) <= MAX_TOOL_NAME_CHARS:
        return prefix + name
    suffix = f"_{compute_digest(name, _TOOL_HASH_CHARS)}"
    return prefix + _truncate_name(name, MAX_TOOL_NAME_CHARS - len(prefix) - len(suffix)) + suffix


def list_short_names(operation: OperationSummary) -> list[str]:
    """Return the candidate names, without a prefix, for an operation whose ID has generated parts. The best is first.

    They are the handler's name, then that name plus the words of the path, then that plus the method.
    """
    handler_name = "" if operation.hints.name else extract_handler_name(operation)
    words = split_words(handler_name) if handler_name.isascii() else []
    if not words or not words[0][0].isalpha():
        return []
    literal_path = _PATH_PARAMETER.sub("", strip_mount_path(operation.path))
    path_words = [word for word in dict.fromkeys(split_words(literal_path)) if word not in words]
    candidates = [words, [*words, *path_words], [*words, *path_words, operation.method.lower()]]
    # One word does not identify an operation, unless it is the whole summary and not a generic verb.
    if len(words) == 1 and (words[0] in _VERBS or split_words(operation.summary) != words):
        del candidates[0]
    return ["_".join(candidate) for candidate in candidates]


def assign_tool_names(operation_summaries: Sequence[OperationSummary], prefix: str) -> list[str]:
    """Return a unique full name for each of `operation_summaries`. Users depend on these, so they must not change.

    Include hidden operations, so that filters cannot change a name. If operations have the same preferred name, each
    gets a hash of its route as a suffix. A name therefore never depends on order or moves to another operation.
    """
    prefix = normalize_prefix(prefix)
    preferred_names = [_build_preferred_name(operation_summary, prefix) for operation_summary in operation_summaries]
    counts = Counter([*BUILTIN_TOOL_NAMES, *(name for name, _ in preferred_names)])
    names = []
    for operation_summary, (name, is_lossy) in zip(operation_summaries, preferred_names, strict=True):
        if is_lossy or counts[name] > 1 or len(name) > MAX_TOOL_NAME_CHARS:
            name = _append_route_hash(name, prefix, operation_summary, _TOOL_HASH_CHARS)
        names.append(name)
    counts = Counter(names)
    for index, (name, _) in enumerate(preferred_names):
        if counts[names[index]] > 1:
            names[index] = _append_route_hash(name, prefix, operation_summaries[index], _LONG_TOOL_HASH_CHARS)
    return names


def _build_preferred_name(operation_summary: OperationSummary, prefix: str) -> tuple[str, bool]:
    """Return a name from the operation ID or else the route, and whether non-ASCII letters were dropped from it."""
    text, is_lossy = to_ascii(operation_summary.hints.name or operation_summary.operation_id)
    name = to_snake_case(text)
    if is_lossy or not name:
        text, is_lossy = to_ascii(operation_summary.path)
        name = "_".join([*split_words(operation_summary.method), *(split_words(text) or ["root"])])
    name = prefix + name
    if not name[0].isalpha():
        name = f"{split_words(operation_summary.method)[0]}_{name}"
    return name, is_lossy


def _append_route_hash(name: str, prefix: str, operation_summary: OperationSummary, hash_chars: int) -> str:
    if not name.startswith(prefix):
        prefix = ""
    suffix = f"_{compute_digest(operation_summary.route, hash_chars)}"
    max_chars = MAX_TOOL_NAME_CHARS - len(prefix) - len(suffix)
    return prefix + _truncate_name(name.removeprefix(prefix), max_chars) + suffix


def _truncate_name(name: str, max_chars: int) -> str:
    """Shorten `name` to `max_chars`.

    Drops stop words and duplicates first, then middle words (verbs last), and finally trailing characters.
    """
    words = name.split("_")
    if len(name) > max_chars:
        words = list(dict.fromkeys([words[0], *(word for word in words[1:] if word not in _STOP_WORDS)]))
    while len("_".join(words)) > max_chars and len(words) > 2:
        # The first words name the API section, the last the resource.
        middle_indexes = range(min(2, len(words) - 2), len(words) - 1)
        non_verb_indexes = [index for index in middle_indexes if words[index] not in _VERBS]
        del words[non_verb_indexes[0] if non_verb_indexes else middle_indexes[0]]
    return "_".join(words)[:max_chars].rstrip("_")


def assign_argument_names(inputs: Iterable[InputKey], reserved_names: Sequence[str]) -> dict[InputKey, str]:
    """Return a unique argument name for each of `inputs`. In a collision, a body field has precedence."""
    preferred_names = {key: _sanitize_argument_name(key[1]) for key in inputs}
    if len({*preferred_names.values(), *reserved_names}) == len(preferred_names) + len(reserved_names):
        return preferred_names
    return _resolve_name_collisions(preferred_names, reserved_names)


def _resolve_name_collisions(
    preferred_names: dict[InputKey, str], reserved_names: Sequence[str]
) -> dict[InputKey, str]:
    """Return unique names. A renamed input gets its location as a suffix, plus a number if it still collides."""

    def get_precedence(key: InputKey) -> tuple[bool, bool, InputKey]:
        location, wire_name = key
        return location != BODY_LOCATION, preferred_names[key] != wire_name, key

    name_counts = Counter(preferred_names.values())
    verbatim_counts = Counter(name for (_, wire_name), name in preferred_names.items() if name == wire_name)
    used_names = set(reserved_names)
    names = {}
    for key in sorted(preferred_names, key=get_precedence):
        location, wire_name = key
        name = preferred_names[key]
        has_precedence = name == wire_name and (location == BODY_LOCATION or verbatim_counts[name] == 1)
        if name in used_names or (name_counts[name] > 1 and not has_precedence):
            name = f"{name[: _MAX_ARGUMENT_NAME_CHARS - _LOCATION_SUFFIX_CHARS]}_{location}"
        stem = name
        number = 1
        while name in used_names or (name != preferred_names[key] and name in verbatim_counts):
            number += 1
            name = f"{stem}_{number}"
        used_names.add(name)
        names[key] = name
    return names


def _sanitize_argument_name(wire_name: str) -> str:
    if _VALID_ARGUMENT_NAME.fullmatch(wire_name):
        return wire_name
    name, is_lossy = to_ascii(wire_name.translate(_OPERATOR_REPLACEMENTS))
    name = re.sub(r"[^A-Za-z0-9.-]+", "_", name).strip("_")
    if is_lossy or not name or len(name) > _MAX_ARGUMENT_NAME_CHARS:
        suffix = f"_{compute_digest(wire_name, _ARGUMENT_HASH_CHARS)}"
        max_chars = _MAX_ARGUMENT_NAME_CHARS - len(suffix)
        return (name[-max_chars:] or "arg") + suffix
    return name


def to_ascii(text: str) -> tuple[str, bool]:
    """Return `text` as ASCII without accents, and whether it had letters with no ASCII equivalent."""
    if text.isascii():
        return text, False
    decomposed = unicodedata.normalize("NFKD", text.replace("ß", "ss"))
    unaccented = "".join(char for char in decomposed if not unicodedata.combining(char))
    is_lossy = any(char.isalnum() and not char.isascii() for char in unaccented)
    return unaccented.encode("ascii", "replace").decode(), is_lossy
