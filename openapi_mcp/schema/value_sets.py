"""Represents the set of values that satisfy several schemas, and derives the constraints that hold for all of them."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from openapi_mcp.model.json_values import Schema
from openapi_mcp.schema.normal_form import (
    FALSE_SCHEMA,
    LOWER_BOUNDS,
    Definitions,
    SchemaUnion,
    expand_all_of,
    get_json_type,
    get_schema_types,
    get_unions,
    resolve_ref,
)

ALL_TYPES = frozenset({"null", "boolean", "integer", "number", "string", "array", "object"})
_NUMERIC_TYPES = ("integer", "number")
_EXCLUSIVE_FORM = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}
_INCLUSIVE_FORM = {exclusive: inclusive for inclusive, exclusive in _EXCLUSIVE_FORM.items()}
_MIN_COUNT_KEYWORDS = ("minLength", "minItems", "minProperties")
# The types to which each keyword applies. Values of other types always satisfy it.
_TYPES_CONSTRAINED_BY = {
    **dict.fromkeys((*_EXCLUSIVE_FORM, *_INCLUSIVE_FORM, "multipleOf"), _NUMERIC_TYPES),
    **dict.fromkeys(("minLength", "maxLength", "pattern"), ("string",)),
    **dict.fromkeys(("minItems", "maxItems", "uniqueItems"), ("array",)),
    **dict.fromkeys(("minProperties", "maxProperties"), ("object",)),
}


class ValueSet(NamedTuple):
    """The values that satisfy every schema in `parts`, and one branch of each of the `unexpanded_unions`."""

    parts: tuple[Schema, ...] = ()
    unexpanded_unions: tuple[SchemaUnion, ...] = ()
    field_names: frozenset[str] = frozenset()  # declared or required by a part or one of its branches

    def with_constraints(self, schemas: list[Schema], definitions: Definitions) -> ValueSet:
        """Return the subset that also satisfies `schemas`."""
        existing_ids = set(map(id, self.parts))
        parts = [
            part for schema in schemas for part in expand_all_of(schema, definitions) if id(part) not in existing_ids
        ]
        unions = [union for part in parts for union in get_unions(part)]
        targets = [resolve_ref(branch, definitions) for _, branches in unions for branch in branches]
        names = set(self.field_names)
        for schema in (*parts, *targets):
            names.update(schema.get("properties", ()), schema.get("required", ()))
        return ValueSet((*self.parts, *parts), (*self.unexpanded_unions, *unions), frozenset(names))

    def split_first_union(self, definitions: Definitions) -> Iterator[ValueSet]:
        """Yield one subset for each branch of the first unexpanded union."""
        _, branches = self.unexpanded_unions[0]
        rest = self._replace(unexpanded_unions=self.unexpanded_unions[1:])
        for branch in branches:
            yield rest.with_constraints([branch], definitions)

    def get_keyword_values(self, keyword: str) -> list[Any]:
        """Return the value of `keyword` in each part that has it."""
        return [part[keyword] for part in self.parts if keyword in part]

    def get_types(self) -> set[str]:
        """Return the possible JSON types. In the result, `number` means non-integer numbers."""
        types = set(ALL_TYPES)
        for part in self.parts:
            if part.get("type"):
                allowed = set(get_schema_types(part))
                if "number" in allowed:
                    allowed.add("integer")
                types &= allowed
            if "enum" in part:
                types &= set(map(get_json_type, part["enum"]))
        return types

    def get_required_names(self) -> set[str]:
        return {name for names in self.get_keyword_values("required") for name in names}

    def get_field_schemas(self, name: str) -> list[Schema]:
        """Return the schemas for the field `name`. A part with `patternProperties` is assumed to allow any name."""
        schemas = []
        for part in self.parts:
            additional = True if "patternProperties" in part else part.get("additionalProperties", True)
            schema = part.get("properties", {}).get(name, additional)
            if schema is False:
                schemas.append(FALSE_SCHEMA)
            elif schema is not True:
                schemas.append(schema)
        return schemas

    def is_empty(self) -> bool:
        """Return whether the parts have an obvious contradiction. False does not prove that a value exists."""
        if {} in self.get_keyword_values("not"):
            return True
        types = self.get_types()
        if types == {"object"}:
            return any(FALSE_SCHEMA in self.get_field_schemas(name) for name in self.get_required_names())
        return not types and not self.get_keyword_values("enum")

    def is_constraint_implied(self, keyword: str, value: Any) -> bool:
        """Return whether every value in the set satisfies `keyword: value`.

        Only bounds, `multipleOf`, `pattern` and `uniqueItems` are checked. Any other keyword returns True.
        """
        if keyword not in _TYPES_CONSTRAINED_BY:
            return True
        types = self.get_types()
        if types.isdisjoint(_TYPES_CONSTRAINED_BY[keyword]):
            return True
        if keyword in ("pattern", "uniqueItems"):
            return value in self.get_keyword_values(keyword)
        if keyword == "multipleOf":
            divisors = self.get_keyword_values(keyword)
            if "number" not in types:
                divisors.append(1)
            return any(Fraction(str(divisor)) % Fraction(str(value)) == 0 for divisor in divisors)
        return self._is_bound_implied(keyword, value)

    def _is_bound_implied(self, keyword: str, limit: float) -> bool:
        bounds = self.get_keyword_values(keyword)
        if keyword in _EXCLUSIVE_FORM:
            bounds += self.get_keyword_values(_EXCLUSIVE_FORM[keyword])
        elif keyword in _INCLUSIVE_FORM:
            # An inclusive bound equal to `limit` allows `limit` itself, so it does not imply the exclusive bound.
            bounds += [bound for bound in self.get_keyword_values(_INCLUSIVE_FORM[keyword]) if bound != limit]
        elif keyword in _MIN_COUNT_KEYWORDS:
            bounds.append(0)
        if keyword in LOWER_BOUNDS:
            return any(bound >= limit for bound in bounds)
        return any(bound <= limit for bound in bounds)
