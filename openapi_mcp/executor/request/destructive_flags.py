"""Detects boolean and enum arguments whose value makes a call delete or overwrite data, such as `prune: true`."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from openapi_mcp.mapper.names import split_words
from openapi_mcp.model.json_values import Json, Schema
from openapi_mcp.model.tool import Tool
from openapi_mcp.schema.flatten import FlatSchema, SchemaFlattener
from openapi_mcp.schema.lookup import ValuePath

_MAX_DESCRIPTION_CHARS = 600
_BOOLEAN_VALUES = dict.fromkeys(("true", "1", "yes", "on"), True) | dict.fromkeys(("false", "0", "no", "off"), False)
_INDIRECT_KEYWORDS = frozenset({"$ref", "anyOf", "oneOf", "allOf", "enum"})
_STEMS = re.compile("delet|purg|prun|overwr|truncat|wip|destroy|eras|expung|remov|drop|clear|replac|discard", re.I)

# These patterns match lowercase words separated by spaces.
_VERB = r"(delete|purge|prune|overwrite|truncate|wipe|destroy|erase|expunge)"
_PARTICIPLE = r"(deleted|purged|pruned|overwritten|wiped|destroyed|erased|expunged)"
# These verbs also describe formatting and settings, so they count only with an object that is stored data.
_AMBIGUOUS_VERB = r"(remove|drop|clear|replace|discard)"
_STORED_DATA = re.compile(
    r"\b(existing|data|record|file|row|missing|orphan(ed)?|volume|table|database|document|branch|history|absent"
    r"|unlisted)s?\b(?! (extension|name|format|type))"
)
_TRANSIENT_DATA = re.compile(
    r"\b(response|result|output|returned|cache|whitespace|text|string|prompt|token|character|display|long"
    r"|query|mask|limit)s?\b"
)
# The flag is a permission, a filter, a state or a setting for a later event.
_PASSIVE_NAME = re.compile(
    r"^(can|may|is|has|was|include|exclude|show|hide|with|only|list|return|notify|send|ask|warn|require|enable|disable)\b"
    r"|\b(default|on|upon|when|auto|prevent|block|protect(ion|ed)?|lock(ed)?|permissions?|events?|polic(y|ies)|retention|enabled"
    r"|disabled|allowed|supported|restrict(ed)?|markers?|notifications?|access)\b"
)
_NEGATED_NAME = re.compile(r"(no|not|skip|dont|do not|never)\b")
_PASSIVE_DESCRIPTION = re.compile(
    r"\b(can(?! ?not| t)|may|able|allow(s|ed)?|permi\w+|prevent\w*|protect\w*|b?lock\w*|includes?|show|lists?|filters?"
    r"|returns?|notif\w+|webhook|trigger\w*|(has|have) been|was|were|output only|read only|automatically|days|expires?"
    r"|(when|once|after) (the|an?|its|this)\b.* (is|are))\b"
)
_CONDITION = (
    r"((if|when) (\w+ ){0,5}?|(set|setting|pass|use|specify) (\w+ ){0,4}?)"
    r"(?P<value>true|false|enabled|disabled|set(?! to)|specified|present)\b"
)
_CLAUSE_PREFIX = re.compile(
    r"((optional|required|warning|caution|dangerous) )*"
    rf"({_CONDITION}|(?P<otherwise>otherwise)|((\w+ ){{0,2}}(whether( or not)?|if)|(a )?flag|true)\b)?"
)
_ACTIVE_FILLER = r"((to|will|would|should|also|then|first|this|it|the \w+|we|\w+ly|force|hard|and) )*"
_ACTIVE_CLAUSE = re.compile(rf"{_ACTIVE_FILLER}({_VERB}|(?P<ambiguous>{_AMBIGUOUS_VERB}))s?\b")
_VALUE_EFFECT = re.compile(
    rf"(\w+ly |also |first )?(({_VERB}|{_AMBIGUOUS_VERB})s|(to|will) \w+|\w+ (the|all|any|every|existing)) \w"
)
_PASSIVE_CLAUSE = re.compile(
    rf"\b(be|is|are|gets?) (also |\w+ly )?({_PARTICIPLE}"
    r"|(?P<ambiguous>removed|dropped|cleared|replaced|discarded|truncated))\b"
)
_NEGATION = re.compile(r"\b(not|cannot|no|never|without|instead of|rather than|(don|doesn|won) t)\b")
_MODE_NAME = re.compile(
    r"\b(mode|strategy|disposition|conflicts?|exists?|existing|duplicates?|missing|behaviou?r|resolution|handling)\b"
    r"|\b(import|write|sync|load|merge|restore) (type|method|option|policy)\b"
)
_INACTIVE_VALUE = re.compile(r"\b(no|not|none|never|off|skip|keep|disabled?|unspecified|fail|error|dry|default)\b")
_DEFAULT_TRUE = re.compile(r"\bdefault(s| value)?( to| is|:)? \W?true\b|\btrue\W? by default", re.I)


class DestructiveFlag(NamedTuple):
    path: ValuePath
    value: Any
    is_default: bool  # the call omits the flag, and the API applies `value`
    is_described: bool  # the flag's description says that it destroys data; otherwise only its name or value does


def find_destructive_flags(tool: Tool, arguments: Json, flattener: SchemaFlattener) -> Iterator[DestructiveFlag]:
    """Yield each flag in `arguments`, at any depth, whose given or default value destroys data."""
    return _check_objects([((), arguments)], tool.schema.get("properties", {}), tool, flattener)


def _check_objects(
    objects: list[tuple[ValuePath, Json]], properties: dict[str, Schema], tool: Tool, flattener: SchemaFlattener
) -> Iterator[DestructiveFlag]:
    """Check `objects`, which share the field schemas in `properties`, so that each schema is flattened only once."""
    members: dict[str, list[tuple[ValuePath, Any]]] = {}
    for path, fields in objects:
        for name, value in fields.items():
            if isinstance(value, (dict, list)) or _could_be_destructive(name, properties.get(name, {})):
                members.setdefault(name, []).append(((*path, name), value))
    for name, values in members.items():
        yield from _check_values(name, values, properties.get(name, {}), tool, flattener)
    template = tool.request_template
    for name, schema in properties.items():
        if "default" not in schema and "$ref" not in schema and schema.get("type") != "boolean":
            continue
        if not _could_be_destructive(name, schema):
            continue
        # A PATCH leaves an omitted body field unchanged.
        if len(members.get(name, ())) == len(objects) or (
            template.method == "PATCH" and name not in template.parameters
        ):
            continue
        flat_schema = flattener.flatten(schema)
        default = _get_default(schema, flat_schema)
        if default is not None and (flag := _check_flag(name, default, flat_schema, tool)):
            path = next(path for path, fields in objects if name not in fields)
            yield flag._replace(path=(*path, name), is_default=True)


def _check_values(
    name: str, values: list[tuple[ValuePath, Any]], schema: Schema, tool: Tool, flattener: SchemaFlattener
) -> Iterator[DestructiveFlag]:
    """Check `values`, which are all values or items of the field `name`."""
    flat_schema = flattener.flatten(schema)
    objects, items = [], []
    for path, value in values:
        if isinstance(value, dict):
            objects.append((path, value))
        elif isinstance(value, list):
            items += [((*path, index), item) for index, item in enumerate(value) if isinstance(item, (dict, list))]
        elif flag := _check_flag(name, value, flat_schema, tool):
            yield flag._replace(path=path)
    if objects:
        yield from _check_objects(objects, flat_schema.fields.properties if flat_schema.fields else {}, tool, flattener)
    if items:
        item_schema = next((option["items"] for option in flat_schema.non_object_schemas if "items" in option), None)
        yield from _check_values(name, items, item_schema if isinstance(item_schema, dict) else {}, tool, flattener)


def _could_be_destructive(name: str, schema: Schema) -> bool:
    """Return False for a plain field that mentions no destructive verb, so that its schema is never flattened."""
    return not _INDIRECT_KEYWORDS.isdisjoint(schema) or _has_verb_stem(name, schema.get("description", ""))


@lru_cache(8192)
def _has_verb_stem(name: str, description: str) -> bool:
    return bool(_STEMS.search(f"{name} {description}"))


def _get_default(schema: Schema, flat_schema: FlatSchema) -> Any:
    for option in (schema, *flat_schema.non_object_schemas):
        if "default" in option:
            return option["default"]
    return True if schema.get("type") == "boolean" and _has_true_default(flat_schema.description) else None


@lru_cache(8192)
def _has_true_default(description: str) -> bool:
    return bool(_DEFAULT_TRUE.search(description))


def _check_flag(name: str, value: Any, flat_schema: FlatSchema, tool: Tool) -> DestructiveFlag | None:
    if not isinstance(value, (str, int)):
        return None
    description = flat_schema.description
    is_enum = any(value in option.get("enum", ()) for option in flat_schema.non_object_schemas)
    state = _BOOLEAN_VALUES.get(str(value)[:6].lower())
    if state is not None:
        is_count = (
            type(value) is int and not is_enum and bool(flat_schema.non_object_schemas) and " " in _to_words(name)
        )
        destructive_state, is_described = _classify_boolean(name, description, tool.read)
        if state is destructive_state and not is_count:
            return DestructiveFlag((), value, False, is_described)
    elif is_enum and isinstance(value, str) and not tool.read and _is_destructive_option(name, value, description):
        return DestructiveFlag((), value, False, False)
    return None


def _to_words(text: str) -> str:
    return " ".join(split_words(text))


@lru_cache(8192)
def _classify_boolean(name: str, description: str, is_read: bool) -> tuple[bool | None, bool]:
    """Return the value of the flag that destroys data, or None, and whether `description` is the evidence for it."""
    if not _has_verb_stem(name, description):
        return None, False
    words = _to_words(name)
    if _PASSIVE_NAME.search(words) or re.search(rf"\b({_PARTICIPLE}|removed|truncated)$", words):
        return None, False
    text = re.sub(r"<[^<>]*>", " ", description[:_MAX_DESCRIPTION_CHARS])
    clauses = [_to_words(clause) for clause in re.split(r"[.;](?:\s|$)|\n\s*\n|(?i:(?=\botherwise\b))", text)]
    clauses = [clause for clause in clauses if clause not in ("", "optional", "required")] or [""]
    previous_state = True
    for index, clause in enumerate(clauses):
        prefix = _CLAUSE_PREFIX.match(clause)
        assert prefix is not None  # every part of the pattern is optional
        state = not previous_state if prefix["otherwise"] else prefix["value"] not in ("false", "disabled")
        previous_state = state
        if (prefix[0] or index == 0) and _is_destructive_clause(clause[prefix.end() :].lstrip(), is_read):
            return state, True
    if _PASSIVE_DESCRIPTION.search(clauses[0]) and not re.search(r"\boverwrite\b", words):
        return None, False
    if _TRANSIENT_DATA.search(f"{words} {clauses[0]}"):
        return None, False
    if is_read:
        has_verb = bool(re.match(r"(delete|purge|wipe|destroy|erase|expunge)\b", words))
    else:
        has_verb = bool(
            (re.search(rf"\b{_VERB}\b", words) and not re.match(r"allow (?!overwrite)", words))
            or (re.search(rf"\b{_AMBIGUOUS_VERB}\b", words) and _has_stored_object(words))
        )
    return (not _NEGATED_NAME.match(words) if has_verb else None), False


def _has_stored_object(words: str) -> bool:
    """Return whether stored data follows the ambiguous verb: true for `drop table`, false for `file drop`."""
    return bool(_STORED_DATA.search(re.split(rf"\b{_AMBIGUOUS_VERB}\b", words, maxsplit=1)[-1]))


def _is_destructive_clause(words: str, is_read: bool = False) -> bool:
    """Return whether `words` state that stored data is destroyed, as in "existing rows will be deleted"."""
    verb = _ACTIVE_CLAUSE.match(words) or _PASSIVE_CLAUSE.search(words)
    if not verb or _NEGATION.search(
        re.sub(r"\b(that|which) .*|\bnot (in|present|listed|found)\b", "", words[: verb.end()])
    ):
        return False
    if _PASSIVE_DESCRIPTION.search(words[: verb.end()]) or _TRANSIENT_DATA.search(words):
        return False
    if re.search(r"\b(whether|if)\b", words[: verb.start()]) or re.search(
        r"\b(days|protection|permission|automatically)\b", words
    ):
        return False
    if verb["ambiguous"] or "truncate" in verb[0]:
        return not is_read and bool(_STORED_DATA.search(words))
    # "The user is deleted" describes a state.
    return not re.fullmatch(r"(the |this )?(\w+ ){1,2}is deleted( or not)?", words)


@lru_cache(8192)
def _is_destructive_option(name: str, value: str, description: str) -> bool:
    """Return whether the enum `value` of the field `name` destroys data, as in `writeDisposition: WRITE_TRUNCATE`."""
    name_words, value_words = _to_words(name), _to_words(value)
    if not value_words or _INACTIVE_VALUE.search(value_words):
        return False
    if _MODE_NAME.search(name_words) and not _TRANSIENT_DATA.search(name_words):
        if re.search(rf"\b({_VERB}|replace|drop)\b", value_words):
            return not re.search(r"\b(if|when|on|after)\b", value_words)
    elif re.fullmatch(r"(purge|prune|overwrite|wipe|delete)( (existing|missing|data|files))?", name_words):
        return True
    # A description of the value, as in "`mirror` deletes the files that the source lacks".
    # In a list of values, such as "`merge` and `overwrite`", the next word is not a verb.
    pattern = rf"(?<!\w){re.escape(value)}\b(?!\W*[A-Z]{{2}})([^.;,\n]*)"
    return any(
        _VALUE_EFFECT.match(words := _to_words(clause)) and _is_destructive_clause(words)
        for clause in re.findall(pattern, description[:_MAX_DESCRIPTION_CHARS])
    )
