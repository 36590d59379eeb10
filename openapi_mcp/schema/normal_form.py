"""Defines the normal form of a schema, and helpers that inspect one.

The normal form is JSON Schema 2020-12 with `allOf` merged, `const` converted to `enum`, and no boolean schemas. A
`$ref` names an entry in a `Definitions` table and has no sibling except `description`, so a schema is never larger than
its source. `allOf` remains only for what cannot be merged: a second union or a second condition.
"""

from collections.abc import Iterator, Mapping

from openapi_mcp.model.json_values import Schema

type Definitions = Mapping[str, Schema]
type SchemaUnion = tuple[str, list[Schema]]  # `anyOf` or `oneOf`, and its branches

REF_PREFIX = "#/$defs/"
FALSE_SCHEMA: Schema = {"not": {}}
UNION_KEYWORDS = ("anyOf", "oneOf")
SUBSCHEMA_KEYWORDS = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
SCHEMA_LIST_KEYWORDS = (*UNION_KEYWORDS, "allOf", "prefixItems")
SCHEMA_MAP_KEYWORDS = ("properties", "patternProperties", "dependentSchemas")
LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_APPLICATOR_KEYWORDS = frozenset(SUBSCHEMA_KEYWORDS + SCHEMA_LIST_KEYWORDS + SCHEMA_MAP_KEYWORDS)
_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


def get_ref_name(schema: Schema) -> str:
    """Return the name of the definition that `schema` refers to, or "" if it has no `$ref`."""
    return str(schema.get("$ref", "")).removeprefix(REF_PREFIX)


def resolve_ref(schema: Schema, definitions: Definitions) -> Schema:
    return definitions[get_ref_name(schema)] if "$ref" in schema else schema


def get_json_type(value: object) -> str:
    if name := _TYPE_NAMES.get(type(value)):
        return name
    for python_type, name in _TYPE_NAMES.items():
        if isinstance(value, python_type):
            return name
    return "null"


def get_schema_types(schema: Schema) -> list[str]:
    """Return the declared types of `schema`, or else those that its keywords imply. An empty list means any type."""
    declared = schema.get("type")
    if declared:
        return [declared] if isinstance(declared, str) else list(declared)
    if "enum" in schema:
        return sorted({get_json_type(value) for value in schema["enum"]})
    if "properties" in schema or "additionalProperties" in schema:
        return ["object"]
    if "items" in schema or "prefixItems" in schema:
        return ["array"]
    return []


def to_type_keyword(types: list[str]) -> str | list[str]:
    """Return `types` as the value of a `type` keyword."""
    return types[0] if len(types) == 1 else sorted(set(types))


def has_union(schema: Schema) -> bool:
    return "anyOf" in schema or "oneOf" in schema


def get_unions(schema: Schema) -> list[SchemaUnion]:
    """Return the top-level unions of `schema`, excluding those under `allOf`."""
    return [(keyword, schema[keyword]) for keyword in UNION_KEYWORDS if keyword in schema]


def get_branches(schema: Schema) -> list[Schema]:
    """Return the branches of the first union in `schema`."""
    return schema.get("anyOf") or schema.get("oneOf") or []


def get_all_of_unions(schema: Schema) -> list[Schema]:
    """Return the members of `allOf` that have a union."""
    return [part for part in schema.get("allOf", ()) if has_union(part)]


def get_all_of_conditions(schema: Schema) -> list[Schema]:
    """Return the members of `allOf` that have a condition, such as `if` or `not`, instead of a union."""
    return [part for part in schema.get("allOf", ()) if not has_union(part)]


def expand_all_of(schema: Schema, definitions: Definitions) -> list[Schema]:
    """Return `schema` and the members of its `allOf`, recursively, with refs resolved."""
    schema = resolve_ref(schema, definitions)
    parts = [schema]
    for member in schema.get("allOf", ()):
        parts += expand_all_of(member, definitions)
    return parts


def collect_alternatives(schema: Schema, definitions: Definitions, max_count: int) -> list[Schema]:
    """Return `schema` and its union branches, recursively and breadth first, with refs resolved.

    `max_count` limits the result, which also ends a cycle. The schemas of the config and of custom tools are not in
    normal form, so chains of refs are followed and boolean schemas are skipped.
    """
    alternatives: list[Schema] = []
    pending = [schema]
    while pending and len(alternatives) < max_count:
        node = pending.pop(0)
        if not isinstance(node, dict):
            continue
        if "$ref" in node:
            pending.insert(0, resolve_ref(node, definitions))
        else:
            alternatives.append(node)
            pending += get_branches(node)
    return alternatives


def iter_subschemas(schema: Schema) -> Iterator[Schema]:
    for keyword in _APPLICATOR_KEYWORDS.intersection(schema):
        value = schema[keyword]
        if keyword in SCHEMA_MAP_KEYWORDS:
            yield from value.values()
        elif keyword in SCHEMA_LIST_KEYWORDS:
            yield from value
        elif isinstance(value, dict):
            yield value


def find_reachable_definitions(
    schema: Schema, definitions: Definitions, known: Definitions | None = None
) -> dict[str, Schema]:
    """Return every definition that `schema` refers to, directly or indirectly. Those in `known` are not traversed."""
    reachable: dict[str, Schema] = {}
    seen: set[int] = set()
    pending = [schema]
    while pending:
        node = pending.pop()
        if "$ref" in node:
            name = get_ref_name(node)
            if name not in reachable and not (known and name in known):
                reachable[name] = definitions[name]
                pending.append(reachable[name])
        elif not _APPLICATOR_KEYWORDS.isdisjoint(node) and id(node) not in seen:
            seen.add(id(node))
            pending.extend(iter_subschemas(node))
    return reachable


def bundle_definitions(schema: Schema, definitions: Definitions) -> Schema:
    """Return `schema` with its reachable definitions under `$defs`."""
    reachable = find_reachable_definitions(schema, definitions)
    return {**schema, "$defs": reachable} if reachable else schema


def is_bare_object(schema: Schema) -> bool:
    """Return whether `type: object`, optionally nullable, is the only constraint in `schema`."""
    has_only_type = schema.keys() <= {"type", "description", "title", "examples"}
    return has_only_type and set(get_schema_types(schema)) - {"null"} == {"object"}
