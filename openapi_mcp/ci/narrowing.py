"""Detects narrowing: a new schema that rejects a value which the old schema accepted.

Only values made of fields that the old schema names are considered. The check is conservative: if narrowing cannot be
ruled out, it is reported, so a breaking change is never missed.
"""

from functools import cached_property
from typing import NamedTuple

from openapi_mcp.ci.requirements import FieldRequirements, describe_triggers
from openapi_mcp.model.json_values import Schema, dumps
from openapi_mcp.schema.equality import SchemaEquality
from openapi_mcp.schema.normal_form import (
    FALSE_SCHEMA,
    Definitions,
    SchemaUnion,
    bundle_definitions,
    expand_all_of,
    get_unions,
    resolve_ref,
)
from openapi_mcp.schema.validation import Validator
from openapi_mcp.schema.value_sets import ALL_TYPES, ValueSet

_ANY: Schema = {}
# One object for each type, because the cache compares schemas by identity.
_SCHEMA_BY_TYPE = {name: {"type": name} for name in ALL_TYPES}
_FINITE_TYPES: dict[str, list[object]] = {"null": [None], "boolean": [True, False]}
_MAX_SHOWN_VALUES = 5
# These keywords are compared only for equality.
_OPAQUE_KEYWORDS = (
    "not",
    "if",
    "then",
    "else",
    "contains",
    "propertyNames",
    "patternProperties",
    "dependentSchemas",
    "prefixItems",
)
type _CacheKey = tuple[frozenset[int], int]  # the ids of the old schemas and of the new one


class NarrowingReason(NamedTuple):
    path: str
    text: str
    inverse_text: str = "accepts more values"  # describes the same difference with the schemas swapped

    def prefix_path(self, name: str) -> NarrowingReason:
        separator = "." if self.path and not self.path.startswith("[") else ""
        return self._replace(path=name + separator + self.path)


class NarrowingChecker:
    """Compares schemas. Each check returns why the new schema rejects an old value, or None if it accepts all."""

    def __init__(self, old: Definitions, new: Definitions, reverse: NarrowingChecker | None = None) -> None:
        self._old_definitions = old
        self._new_definitions = new
        self._reverse = reverse
        self.is_equivalent = SchemaEquality(old, new)
        self._cache: dict[_CacheKey, NarrowingReason | None] = {}
        self._assumptions: list[_CacheKey] = []
        self._retained_schemas: list[Schema] = []  # keeps the schemas alive, so that their ids are not reused

    @cached_property
    def reverse(self) -> NarrowingChecker:
        """The checker with the old and new definitions swapped, which detects widening."""
        return self._reverse or NarrowingChecker(self._new_definitions, self._old_definitions, self)

    def find_narrowing(self, old_schemas: list[Schema], new: Schema) -> NarrowingReason | None:
        """Return why `new` rejects a value that satisfies all of `old_schemas`, or None if it rejects none."""
        old_schemas = [resolve_ref(old, self._old_definitions) for old in old_schemas]
        new = resolve_ref(new, self._new_definitions)
        key = (frozenset(map(id, old_schemas)), id(new))
        if key in self._cache:
            return self._cache[key]
        self._retained_schemas += (*old_schemas, new)
        # To end cycles, a pair is assumed compatible while it is checked. If that proves false, the results cached
        # under the assumption are discarded.
        checkpoint = len(self._assumptions)
        self._cache[key] = None
        self._assumptions.append(key)
        if any(self.is_equivalent(old, new) for old in old_schemas):
            return None
        reason = self._check_schema(ValueSet().with_constraints(old_schemas, self._old_definitions), new)
        if reason:
            self._discard_assumptions_since(checkpoint)
            self._cache[key] = reason
        return reason

    def _discard_assumptions_since(self, checkpoint: int) -> None:
        while len(self._assumptions) > checkpoint:
            del self._cache[self._assumptions.pop()]

    def _check_schema(self, old: ValueSet, new: Schema, ancestors: tuple[Schema, ...] = ()) -> NarrowingReason | None:
        """Check that `new` accepts every value in `old`.

        `ancestors` are the new schemas whose unions are being expanded. They are skipped, to end a cycle of unions.
        """
        if old.is_empty():
            return None
        if enums := old.get_keyword_values("enum"):
            return self._check_enum_values(enums[0], old, new)
        reason = None
        parts = list(expand_all_of(new, self._new_definitions))
        for part in parts:
            reason = reason or self._check_keywords(old, part, parts)
            for union in get_unions(part):
                reason = reason or self._check_union(old, union, (*ancestors, new))
        if reason and old.unexpanded_unions:
            # Each branch of an old union may imply a constraint that the schema as a whole does not.
            return self._check_each_branch(old, new, ancestors)
        return reason

    def _check_each_branch(self, old: ValueSet, new: Schema, ancestors: tuple[Schema, ...]) -> NarrowingReason | None:
        for branch in old.split_first_union(self._old_definitions):
            if reason := self._check_schema(branch, new, ancestors):
                return reason
        return None

    def _check_enum_values(self, values: list[object], old: ValueSet, new: Schema) -> NarrowingReason | None:
        """Validate each enum value against both schemas, with the leniency that a real call gets."""
        old_validator = Validator(bundle_definitions({"allOf": list(old.parts)}, self._old_definitions), lenient=True)
        new_validator = Validator(bundle_definitions(new, self._new_definitions), lenient=True)
        rejected_values = [
            dumps(value)
            for value in values
            if not old_validator.find_issues(value) and new_validator.find_issues(value)
        ]
        if not rejected_values:
            return None
        suffix = " and more" if len(rejected_values) > _MAX_SHOWN_VALUES else ""
        return NarrowingReason("", f"no longer accepts {', '.join(rejected_values[:_MAX_SHOWN_VALUES])}{suffix}")

    def _check_union(self, old: ValueSet, union: SchemaUnion, ancestors: tuple[Schema, ...]) -> NarrowingReason | None:
        """Check that, for each type in `old`, one branch of `union` accepts all old values of that type."""
        keyword, branches = union
        if keyword == "oneOf" and not self._is_still_exclusive(old, branches):
            return NarrowingReason("", "no longer accepts a value that matches more than one alternative")
        if old.unexpanded_unions:
            return NarrowingReason("", "has different alternatives")
        targets = [resolve_ref(branch, self._new_definitions) for branch in branches]
        candidates = [target for target in targets if not any(target is ancestor for ancestor in ancestors)]
        # First try a branch that equals the current old branch, which is one of the last two parts.
        candidates.sort(key=lambda candidate: not any(self.is_equivalent(part, candidate) for part in old.parts[-2:]))
        for type_name in sorted(old.get_types()):
            old_of_type = old.with_constraints([_SCHEMA_BY_TYPE[type_name]], self._old_definitions)
            reasons = []
            for candidate in candidates:
                checkpoint = len(self._assumptions)
                reason = self._check_schema(old_of_type, candidate, ancestors)
                if reason is None:
                    break
                reasons.append(reason)
                self._discard_assumptions_since(checkpoint)
            else:
                # The branch with the deepest error most likely corresponds to the old schema.
                return max(
                    reasons, key=lambda reason: len(reason.path), default=NarrowingReason("", "has no alternative left")
                )
        return None

    def _is_still_exclusive(self, old: ValueSet, branches: list[Schema]) -> bool:
        """Return whether no old value can match more than one of the new oneOf `branches`.

        This holds if each branch that an old value can match is no wider than a distinct old branch.
        """
        reachable = [
            branch
            for branch in branches
            if old.field_names.issuperset(resolve_ref(branch, self._new_definitions).get("required", ()))
        ]
        if len(reachable) < 2:
            return True
        old_unions = old.get_keyword_values("oneOf")
        unmatched = old_unions[0] if old_unions else []
        for branch in reachable:
            matches = [old_branch for old_branch in unmatched if self.is_equivalent(old_branch, branch)]
            if not matches:
                expanded_branch = _add_missing_properties(resolve_ref(branch, self._new_definitions), old.field_names)
                matches = [
                    old_branch
                    for old_branch in unmatched
                    if not self.reverse.find_narrowing([expanded_branch], old_branch)
                ]
            if not matches:
                return False
            unmatched = [old_branch for old_branch in unmatched if old_branch is not matches[0]]
        return True

    def _check_keywords(self, old: ValueSet, new: Schema, new_parts: list[Schema]) -> NarrowingReason | None:
        """Check the keywords of `new`, except for its unions and `allOf`. All of `new_parts` apply to the value."""
        types = old.get_types()
        if reason := _check_types(types, new):
            return reason
        for keyword, value in new.items():
            if not old.is_constraint_implied(keyword, value):
                return NarrowingReason("", f"now has {keyword} {dumps(value)}")
        opaque_keywords = _extract_opaque_keywords(new)
        if opaque_keywords and not any(
            self.is_equivalent(_extract_opaque_keywords(part), opaque_keywords) for part in old.parts
        ):
            if new == FALSE_SCHEMA:
                return NarrowingReason("", "is no longer allowed")
            return NarrowingReason("", f"has a changed constraint ({', '.join(opaque_keywords)})")
        if "array" in types and "items" in new:
            # With `prefixItems`, `items` covers only the remaining elements, so it is used only if the new schema has
            # the same opaque keywords.
            old_item_schemas = [
                part["items"]
                for part in old.parts
                if "items" in part and (opaque_keywords or "prefixItems" not in part)
            ]
            if reason := self.find_narrowing(old_item_schemas or [_ANY], new["items"]):
                return reason.prefix_path("[]")
        if "object" in types:
            return _check_required(old, new, new_parts) or self._check_fields(old, new)
        return None

    def _check_fields(self, old: ValueSet, new: Schema) -> NarrowingReason | None:
        new_additional = new.get("additionalProperties", True)
        for name in sorted(old.field_names):
            field_schema = new.get("properties", {}).get(
                name, FALSE_SCHEMA if new_additional is False else new_additional
            )
            if field_schema is not True and (
                reason := self.find_narrowing(old.get_field_schemas(name) or [_ANY], field_schema)
            ):
                return reason.prefix_path(name)
        old_additional_values = old.get_keyword_values("additionalProperties")
        if new_additional is True or any(old_additional is False for old_additional in old_additional_values):
            return None
        if new_additional is False:
            return NarrowingReason("", "no longer accepts additional fields")
        old_schemas = [old_additional for old_additional in old_additional_values if old_additional is not True]
        reason = self.find_narrowing(old_schemas or [_ANY], new_additional)
        return reason.prefix_path("*") if reason else None


def _check_types(types: set[str], new: Schema) -> NarrowingReason | None:
    removed_types = types - ValueSet(parts=(new,)).get_types()
    if removed_types:
        if "number" in removed_types:
            removed_types.discard("integer")
        old_label = "anything" if types == ALL_TYPES else " or ".join(sorted(removed_types))
        declared_type = new.get("type", "an enum value")
        new_label = declared_type if isinstance(declared_type, str) else " or ".join(declared_type)
        return NarrowingReason("", f"no longer accepts {old_label}: it must be {new_label}")
    if "enum" in new and not all(_has_all_values_of_type(new["enum"], name) for name in types):
        return NarrowingReason("", "is now limited to an enum")
    return None


def _has_all_values_of_type(enum: list[object], type_name: str) -> bool:
    return type_name in _FINITE_TYPES and all(value in enum for value in _FINITE_TYPES[type_name])


def _check_required(old: ValueSet, new: Schema, new_parts: list[Schema]) -> NarrowingReason | None:
    if "required" not in new and "dependentRequired" not in new:
        return None
    before, after = FieldRequirements(old.parts), FieldRequirements(new_parts)
    if added := after.required - before.required:
        name = min(added)
        triggers = before.get_triggers(name)
        inverse_text = f"is now required only {describe_triggers(triggers)}" if triggers else "is now optional"
        return NarrowingReason(name, "is now required", inverse_text)
    for name in sorted(after.conditional - before.required):
        if triggers := (after.get_triggers(name) - before.get_triggers(name)) & old.field_names:
            condition = describe_triggers(triggers)
            return NarrowingReason(name, f"is now required {condition}", f"is no longer required {condition}")
    return None


def _extract_opaque_keywords(schema: Schema) -> Schema:
    return {keyword: schema[keyword] for keyword in _OPAQUE_KEYWORDS if keyword in schema}


def _add_missing_properties(branch: Schema, names: frozenset[str]) -> Schema:
    """Return `branch` with all of `names` as properties, so that a removed field constraint is detected.

    A branch that forbids additional properties is returned unchanged.
    """
    if branch.get("additionalProperties") is False:
        return branch
    return branch | {"properties": dict.fromkeys(names, _ANY) | branch.get("properties", {})}
