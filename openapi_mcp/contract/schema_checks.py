"""Validates a response body against its schema.

jsonschema_rs checks scalar constraints. The traversal is separate from it, because a finding must tell a map's keys
from field names, ignore redacted values, and blame a union's branch only if the value clearly belongs to that branch.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jsonschema_rs

from openapi_mcp.executor.redaction.redactor import REDACTED
from openapi_mcp.model.json_values import Json, Schema, dumps, loads, to_builtin_types, to_canonical_bytes
from openapi_mcp.schema.leniency import compile_pattern_matcher
from openapi_mcp.schema.normal_form import UNION_KEYWORDS, Definitions, get_json_type, resolve_ref

ANY_INDEX, ANY_KEY = "[*]", "*"
CONSTRAINT_CODE = "constraint-violated"
_NUMBER_KEYWORDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_SCALAR_KEYWORDS = (*_NUMBER_KEYWORDS, "minLength", "maxLength", "pattern", "format")
_CHECKED_FORMATS = ("date-time", "date", "uuid", "email", "uri", "ipv4", "ipv6")
_COMPOSITION_KEYWORDS = frozenset({*UNION_KEYWORDS, "allOf", "if", "dependentSchemas"})

type FieldPath = tuple[str, ...]  # declared field names, ANY_INDEX and ANY_KEY


class Violation(NamedTuple):
    path: FieldPath
    code: str
    keyword: str
    expectation: str  # completes a sentence whose subject is the value at `path`
    actual_type: str = ""

    @property
    def excludes_branch(self) -> bool:
        """Whether it shows that a value belongs to another branch of a union. A bound or a format does not."""
        return self.code != CONSTRAINT_CODE or self.keyword == "not"


class _Rules(NamedTuple):
    """A schema's keywords in the form that is fastest to apply."""

    schema: Schema
    types: frozenset[str]  # empty for any type
    enum: frozenset[bytes] | None
    constraints: list[tuple[str, Callable[[Any], bool]]]
    is_composed: bool
    is_type_only: bool  # whether a scalar's validity depends only on its type
    valid_scalars: set[tuple[type, Any]]  # those seen so far, with None for the value if `is_type_only`


def format_field_path(path: FieldPath) -> str:
    """Return `path` as `items[*].owner.id`, or `$` for the whole body."""
    return "".join(key if key == ANY_INDEX else f".{key}" for key in path).removeprefix(".") or "$"


def list_member_schemas(schema: Schema, key: str) -> list[Schema]:
    """Return the schemas that `schema` declares for the member `key` as a map entry, not as a named field."""
    patterns = schema.get("patternProperties", {})
    schemas = [member for pattern, member in patterns.items() if compile_pattern_matcher(pattern)(key)]
    additional = schema.get("additionalProperties")
    return schemas or ([additional] if isinstance(additional, dict) else [])


def get_item_schema(schema: Schema, index: int) -> Schema | None:
    prefix_items = schema.get("prefixItems", ())
    return prefix_items[index] if index < len(prefix_items) else schema.get("items")


class SchemaChecker:
    """Checks one body. It caches by the identity of the body's values, so it must not outlive them."""

    def __init__(self, definitions: Definitions) -> None:
        self.definitions = definitions
        self._rules: dict[int, _Rules] = {}
        self._union_results: dict[tuple[int, int], tuple[list[Schema], list[Violation]]] = {}

    def find_violations(self, value: Any, schema: Schema) -> list[Violation]:
        rules = self._get_rules(schema)
        schema, json_type = rules.schema, get_json_type(value)
        if json_type == "string" and REDACTED in value:
            return []
        if value is None and ("null" in rules.types or "nullable" in schema):
            return []
        if not _accepts_type(rules.types, value, json_type):
            # A branch can allow what its parent's `type` omits, as the null branch of a nullable union does.
            branches = [branch for keyword in UNION_KEYWORDS for branch in schema.get(keyword, ())]
            if not any(json_type in self._get_rules(branch).types for branch in branches):
                return [_build_type_violation(rules.types, json_type)]
        violations = []
        if json_type == "object":
            violations = self._check_object(value, schema)
        elif json_type == "array":
            violations = self._check_array(value, schema)
        elif rules.constraints:
            plain_value = float(value) if isinstance(value, float) else value
            violations = [_build_constraint(schema, name) for name, test in rules.constraints if not test(plain_value)]
        if rules.enum is not None and _to_enum_key(value) not in rules.enum:
            violations.append(Violation((), "invalid-enum", "enum", "is not one of the values in its `enum`"))
        if "not" in schema and self._matches(value, schema["not"]):
            violations.append(Violation((), CONSTRAINT_CODE, "not", "matches the schema under `not`"))
        if rules.is_composed:
            for part in self._iter_conjuncts(value, schema):
                violations += self.find_violations(value, part)
            for keyword in UNION_KEYWORDS:
                if keyword in schema:
                    violations += self._resolve_union(value, schema[keyword])[1]
        return violations

    def expand_schema(self, value: Any, schema: Schema) -> list[Schema]:
        """Return `schema` and each of its parts and branches that can describe `value`, with refs resolved."""
        expanded: dict[int, Schema] = {}
        pending = [schema]
        while pending:
            rules = self._get_rules(pending.pop())
            if rules.is_composed and id(rules.schema) not in expanded:
                pending += self._iter_conjuncts(value, rules.schema)
                for keyword in UNION_KEYWORDS:
                    if keyword in rules.schema:
                        pending += self._resolve_union(value, rules.schema[keyword])[0]
            expanded[id(rules.schema)] = rules.schema
        return list(expanded.values())

    def _get_rules(self, schema: Schema) -> _Rules:
        """Return the rules of `schema`, which the definitions or the operation keep alive."""
        rules = self._rules.get(id(schema))
        if rules is None:
            rules = self._rules[id(schema)] = _build_rules(resolve_ref(schema, self.definitions))
        return rules

    def _matches(self, value: Any, schema: Schema) -> bool:
        return not self.find_violations(value, schema)

    def _iter_conjuncts(self, value: Any, schema: Schema) -> Iterator[Schema]:
        """Yield the subschemas of `schema` that `value` must match too."""
        yield from schema.get("allOf", ())
        if "if" in schema and (outcome := schema.get("then" if self._matches(value, schema["if"]) else "else")):
            yield outcome
        if isinstance(value, dict):
            yield from (part for name, part in schema.get("dependentSchemas", {}).items() if name in value)

    def _check_object(self, members: Json, schema: Schema) -> list[Violation]:
        required = schema.get("required", [])
        for name, dependencies in schema.get("dependentRequired", {}).items():
            required = list({*required, *dependencies}) if name in members else required
        violations = [
            Violation((name,), "missing-field", "required", "is required and missing")
            for name in required
            if name not in members
        ]
        properties = schema.get("properties", {})
        for key, member in members.items():
            if key in properties:
                violations += self._check_child(member, properties[key], key)
            else:
                for member_schema in list_member_schemas(schema, key):
                    violations += self._check_child(member, member_schema, ANY_KEY)
        return violations + _check_length(len(members), schema, "minProperties", "maxProperties")

    def _check_array(self, items: list[Any], schema: Schema) -> list[Violation]:
        violations = _check_length(len(items), schema, "minItems", "maxItems")
        for index, item in enumerate(items):
            if item_schema := get_item_schema(schema, index):
                violations += self._check_child(item, item_schema, ANY_INDEX)
        if "uniqueItems" in schema:
            encoded = [data for data in map(to_canonical_bytes, items) if REDACTED.encode() not in data]
            if len(set(encoded)) < len(encoded):
                violations.append(_build_constraint(schema, "uniqueItems"))
        return violations

    def _check_child(self, value: Any, schema: Schema, key: str) -> Sequence[Violation]:
        rules = self._get_rules(schema)
        scalar_key = None
        if not isinstance(value, (dict, list)):  # most values of a large body take this fast path
            scalar_key = type(value), None if rules.is_type_only else value
            if scalar_key in rules.valid_scalars:
                return ()
        if violations := self.find_violations(value, schema):
            return [Violation((key, *path), *rest) for path, *rest in violations]
        # A redacted string is valid for any schema, and 2.0 for an integer, so only a declared type is cached.
        if scalar_key and (not rules.is_type_only or get_json_type(value) in rules.types):
            rules.valid_scalars.add(scalar_key)
        return ()

    def _resolve_union(self, value: Any, branches: list[Schema]) -> tuple[list[Schema], list[Violation]]:
        """Return the `branches` that can describe `value`, and its violations. `oneOf` is treated as `anyOf`."""
        key = id(value), id(branches)
        if key not in self._union_results:
            self._union_results[key] = [], []  # ends the recursion of a union that contains itself
            self._union_results[key] = self._select_branches(value, branches)
        return self._union_results[key]

    def _select_branches(self, value: Any, branches: list[Schema]) -> tuple[list[Schema], list[Violation]]:
        json_type = get_json_type(value)
        if not isinstance(value, (dict, list)) and any(not self._check_child(value, branch, "") for branch in branches):
            return branches, []  # such as a nullable string
        results = [(branch, self.find_violations(value, branch)) for branch in branches]
        if matches := [result for result in results if not any(found.excludes_branch for found in result[1])]:
            return [branch for branch, _ in matches], min((violations for _, violations in matches), key=len)
        candidates = [result for result in results if not _has_violation_at(result[1], (), "type")]
        if not candidates:
            types = {name for branch in branches for name in self._get_rules(branch).types}
            return [], [_build_type_violation(frozenset(types), json_type)]
        if isinstance(value, dict):
            candidates = self._narrow_object_branches(value, candidates)
        (_, first), *others = candidates
        identities = [{(found.path, found.code) for found in violations} for _, violations in others]
        common = [found for found in first if all((found.path, found.code) in other for other in identities)]
        if not any(found.excludes_branch for found in common):
            common = [Violation((), "wrong-type", "union", "matches no branch of its union", json_type)]
        return [branch for branch, _ in candidates], common

    def _narrow_object_branches(
        self, members: Json, candidates: list[tuple[Schema, list[Violation]]]
    ) -> list[tuple[Schema, list[Violation]]]:
        """Return the branches that a tag field selects, and of those the ones that declare most of `members`."""

        def get_properties(branch: Schema) -> Json:
            return dict(self._get_rules(branch).schema.get("properties", {}))

        def is_tag(name: str, branch: Schema) -> bool:
            field = get_properties(branch).get(name)
            return field is not None and not self._get_rules(field).schema.keys().isdisjoint(("enum", "not"))

        for name in members:
            if all(is_tag(name, branch) for branch, _ in candidates):
                selected = [result for result in candidates if not _has_violation_at(result[1], (name,))]
                if not selected:
                    return candidates
                candidates = selected
        overlaps = [len(members.keys() & get_properties(branch).keys()) for branch, _ in candidates]
        return [result for result, overlap in zip(candidates, overlaps, strict=True) if overlap == max(overlaps)]


def _build_rules(schema: Schema) -> _Rules:
    declared = schema.get("type", ())
    types = frozenset([declared] if isinstance(declared, str) else declared)
    enum = frozenset(map(_to_enum_key, schema["enum"])) if "enum" in schema else None
    constraints = [
        (keyword, _compile_constraint(keyword, dumps(schema[keyword])))
        for keyword in _SCALAR_KEYWORDS
        if keyword in schema and (keyword != "format" or schema[keyword] in _CHECKED_FORMATS)
    ]
    is_composed = not _COMPOSITION_KEYWORDS.isdisjoint(schema)
    is_type_only = not (is_composed or constraints or enum is not None or "not" in schema)
    return _Rules(schema, types, enum, constraints, is_composed, is_type_only, set())


@lru_cache(4096)
def _compile_constraint(keyword: str, encoded_value: str) -> Callable[[Any], bool]:
    schema = {keyword: to_builtin_types(loads(encoded_value))}
    is_valid = jsonschema_rs.Draft202012Validator(schema, validate_formats=True).is_valid
    if keyword == "pattern":  # `\w` matches non-ASCII letters in most servers' dialects, but not in JSON Schema's
        return lambda value: is_valid(value) or ("\\w" in encoded_value and not value.isascii())
    return is_valid


def _accepts_type(types: frozenset[str], value: Any, json_type: str) -> bool:
    if not types or json_type in types:
        return True
    if json_type == "number":
        return "integer" in types and value.is_integer()
    return json_type == "integer" and "number" in types


def _to_enum_key(value: Any) -> bytes:
    """Return a key that is equal for 1 and 1.0, but not for 1 and true."""
    if isinstance(value, float):
        value = int(value) if value.is_integer() else float(value)
    return to_canonical_bytes(value)


def _has_violation_at(violations: list[Violation], path: FieldPath, keyword: str = "") -> bool:
    return any(found.path == path and keyword in ("", found.keyword) for found in violations)


def _build_type_violation(types: frozenset[str], actual_type: str) -> Violation:
    expectation = f"must be {' or '.join(sorted(types))}" if types else "has a type that its union does not allow"
    return Violation((), "wrong-type", "type", expectation, actual_type)


def _build_constraint(schema: Schema, keyword: str) -> Violation:
    constraint = keyword if keyword in ("pattern", "uniqueItems") else f"{keyword}: {schema[keyword]}"
    return Violation((), CONSTRAINT_CODE, keyword, f"violates `{constraint}`")


def _check_length(length: int, schema: Schema, min_keyword: str, max_keyword: str) -> list[Violation]:
    if length < schema.get(min_keyword, 0):
        return [_build_constraint(schema, min_keyword)]
    return [_build_constraint(schema, max_keyword)] if length > schema.get(max_keyword, length) else []
