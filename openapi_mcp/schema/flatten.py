"""Flattens a schema's unions into a list of alternatives, and merges the object alternatives into one set of fields."""

from typing import NamedTuple

from openapi_mcp.model.json_values import Schema, compute_digest, to_canonical_bytes
from openapi_mcp.schema.normal_form import (
    UNION_KEYWORDS,
    Definitions,
    get_all_of_unions,
    get_branches,
    get_ref_name,
    get_schema_types,
    resolve_ref,
)

_MAX_REF_VISITS = 5000
_COMPOSITION_KEYWORDS = frozenset({*UNION_KEYWORDS, "allOf"})
_CONDITIONAL_KEYWORDS = frozenset({"then", "else", "dependentSchemas", "allOf"})
_NON_INHERITED_KEYWORDS = frozenset({*UNION_KEYWORDS, "description", "title"})
_NO_NAMES = frozenset[str]()


class ObjectBranch(NamedTuple):
    """One branch of a union of objects."""

    declared_names: frozenset[str]  # the fields that the branch itself declares
    properties: dict[str, Schema]  # including inherited fields
    required: frozenset[str]
    closed: bool  # whether `additionalProperties` is false


class ObjectFields(NamedTuple):
    """The merged fields of a schema's object alternatives."""

    properties: dict[str, Schema]  # the fields of all branches
    required: frozenset[str]  # the fields that every branch requires
    base: ObjectBranch  # the fields declared outside the unions
    unions: list[tuple[str, list[ObjectBranch]]]  # "anyOf" or "oneOf", and the branches
    additional_properties: Schema | bool  # False unless undeclared fields are explicitly allowed


class FlatSchema(NamedTuple):
    """A schema with its top-level refs resolved and its unions flattened."""

    description: str
    nullable: bool
    non_object_schemas: list[Schema]  # each has one type, with all arrays merged; {} accepts any value
    fields: ObjectFields | None
    definition_names: frozenset[str]  # the definitions that were resolved


class _LeafBranch(NamedTuple):
    """A union branch that is not itself a union."""

    declared_names: frozenset[str]  # the fields declared inside the outermost union
    schema: Schema  # including inherited keywords


class _VisitedRefs:
    """The refs followed while flattening one schema."""

    def __init__(self, names: frozenset[str]) -> None:
        self.names = set(names)
        self._visits: set[tuple[str, str]] = set()

    def try_visit(self, name: str, context: str) -> bool:
        """Record a visit to the definition `name`. Return False if it is a repeat or exceeds `_MAX_REF_VISITS`.

        `context` identifies the inherited keywords. The same ref in another context is a different branch.
        """
        if (name, context) in self._visits or len(self.names) + len(self._visits) > _MAX_REF_VISITS:
            return False
        self.names.add(name)
        self._visits.add((name, context))
        return True


class SchemaFlattener:
    """Flattens schemas, caching the result for each definition."""

    def __init__(self, definitions: Definitions) -> None:
        self.definitions = definitions
        self._cache: dict[str, FlatSchema] = {}

    def flatten(self, schema: Schema) -> FlatSchema:
        if "$ref" not in schema:
            return self._flatten_uncached(schema, _NO_NAMES)
        name = get_ref_name(schema)
        if name not in self._cache:
            self._cache[name] = self._flatten_uncached(self.definitions[name], frozenset([name]))
        flat_schema = self._cache[name]
        return flat_schema._replace(description=schema["description"]) if "description" in schema else flat_schema

    def _flatten_uncached(self, schema: Schema, definition_names: frozenset[str]) -> FlatSchema:
        description = schema.get("description", "")
        type_name = schema.get("type")
        if (
            isinstance(type_name, str)
            and type_name not in ("object", "null")
            and _COMPOSITION_KEYWORDS.isdisjoint(schema)
        ):
            return FlatSchema(description, False, [schema], None, definition_names)
        visited = _VisitedRefs(definition_names)
        leaves = self._collect_leaves(schema, _NO_NAMES, visited)
        nullable = False
        non_null_schemas = []
        for leaf in leaves:
            types = get_schema_types(leaf.schema)
            if "null" in types and None in leaf.schema.get("enum", [None]):
                nullable = True
            if types != ["null"]:
                non_null_schemas.append(leaf.schema)
        if not description and len(non_null_schemas) == 1:
            description = non_null_schemas[0].get("description", "")
        non_objects, objects = _split_by_type(leaves)
        fields = self._merge_object_fields(schema, objects, visited) if objects else None
        return FlatSchema(description, nullable, non_objects, fields, frozenset(visited.names))

    def _collect_leaves(
        self, schema: Schema, declared_names: frozenset[str], visited: _VisitedRefs
    ) -> list[_LeafBranch]:
        """Return the leaf branches of the first union in `schema`, each merged with its parents' keywords."""
        branches = get_branches(schema)
        if not branches:
            return [_LeafBranch(declared_names, schema)]
        inherited = {key: value for key, value in schema.items() if key not in _NON_INHERITED_KEYWORDS}
        context = compute_digest(inherited, 12)
        leaves = []
        for branch in branches:
            if "$ref" in branch and not visited.try_visit(get_ref_name(branch), context):
                continue
            target = resolve_ref(branch, self.definitions)
            leaves += self._collect_leaves(
                _merge_parent_keywords(inherited, target), declared_names.union(target.get("properties", ())), visited
            )
        return leaves or [_LeafBranch(declared_names, inherited)]

    def _merge_object_fields(self, schema: Schema, objects: list[_LeafBranch], visited: _VisitedRefs) -> ObjectFields:
        base = _build_object_branch(_NO_NAMES, objects[0].schema if len(objects) == 1 else schema)
        unions = self._collect_object_unions(schema, objects, visited)
        properties = dict(base.properties)
        required = base.required
        required_by_any = set(base.required)
        schemas_by_name: dict[str, dict[int, Schema]] = {}
        for _, branches in unions:
            required |= frozenset.intersection(*(branch.required for branch in branches))
            for branch in branches:
                required_by_any |= branch.required
                for name, field in branch.properties.items():
                    schemas_by_name.setdefault(name, {})[id(field)] = field
        for name, fields in schemas_by_name.items():
            if name not in properties:
                properties[name] = _build_any_of(list(fields.values()))
        for name, field in self._collect_conditional_fields(schema).items():
            properties.setdefault(name, field)
        additional = _merge_additional_properties(objects)
        # A name that is required but not declared is still a field.
        for name in sorted(required_by_any - properties.keys()):
            properties[name] = additional if isinstance(additional, dict) else {}
        return ObjectFields(properties, required, base, unions, additional)

    def _collect_object_unions(
        self, schema: Schema, objects: list[_LeafBranch], visited: _VisitedRefs
    ) -> list[tuple[str, list[ObjectBranch]]]:
        """Return the unions of `schema` that have several branches. `objects` are the leaves of its first union."""
        if not get_branches(schema):
            return []
        is_exclusive = len(schema.get("oneOf", ())) == len(objects)
        unions = [("oneOf" if is_exclusive else "anyOf", objects)]
        for part in get_all_of_unions(schema):
            unions.append(("anyOf", self._collect_leaves(part, _NO_NAMES, visited)))
        return [
            (keyword, [_build_object_branch(leaf.declared_names, leaf.schema) for leaf in leaves])
            for keyword, leaves in unions
            if len(leaves) > 1
        ]

    def _collect_conditional_fields(self, schema: Schema) -> dict[str, Schema]:
        """Return the fields declared under `then`, `else` or `dependentSchemas`."""
        if _CONDITIONAL_KEYWORDS.isdisjoint(schema):
            return {}
        schemas_by_name: dict[str, list[Schema]] = {}
        for part in (schema, *schema.get("allOf", ())):
            for conditional in (part.get("then"), part.get("else"), *part.get("dependentSchemas", {}).values()):
                if conditional:
                    for name, field in resolve_ref(conditional, self.definitions).get("properties", {}).items():
                        schemas_by_name.setdefault(name, []).append(field)
        return {name: _build_any_of(fields) for name, fields in schemas_by_name.items()}


def _split_by_type(leaves: list[_LeafBranch]) -> tuple[list[Schema], list[_LeafBranch]]:
    """Return the non-object alternatives, with one type each, and the leaves that can be objects."""
    non_objects: list[Schema] = []
    objects: list[_LeafBranch] = []
    for leaf in leaves:
        schema = leaf.schema
        types = get_schema_types(schema)
        if "object" in types or (not types and ("required" in schema or "patternProperties" in schema)):
            objects.append(leaf)
        elif not types:
            non_objects.append(schema)
        for name in types:
            if name not in ("object", "null"):
                non_objects.append(schema | {"type": name})
    if len(non_objects) > 1:
        non_objects = _merge_array_schemas(non_objects)
    return non_objects, objects


def _merge_array_schemas(schemas: list[Schema]) -> list[Schema]:
    arrays = [schema for schema in schemas if schema.get("type") == "array"]
    if len(arrays) < 2:
        return schemas
    others = [schema for schema in schemas if schema.get("type") != "array"]
    return [*others, {"type": "array", "items": _build_any_of([array.get("items", {}) for array in arrays])}]


def _merge_additional_properties(objects: list[_LeafBranch]) -> Schema | bool:
    """Return the merged `additionalProperties` of `objects`. It is True if several allow undeclared fields."""
    allowed = []
    for leaf in objects:
        additional = leaf.schema.get("additionalProperties", "patternProperties" in leaf.schema)
        if additional is not False:
            allowed.append(additional)
    return allowed[0] if len(allowed) == 1 else bool(allowed)


def _merge_parent_keywords(parent: Schema, branch: Schema) -> Schema:
    """Merge `parent` into `branch`. The branch's keywords take precedence; `properties` and `required` are combined."""
    merged = parent | branch
    if "properties" in parent and "properties" in branch:
        properties = merged["properties"] = dict(parent["properties"])
        for name, field in branch["properties"].items():
            if name in properties and not _is_compound(properties[name]) and not _is_compound(field):
                properties[name] = properties[name] | field
            else:
                properties[name] = field
    if "required" in parent and "required" in branch:
        merged["required"] = sorted({*parent["required"], *branch["required"]})
    return merged


def _is_compound(schema: Schema) -> bool:
    return "$ref" in schema or bool(get_branches(schema))


def _build_object_branch(declared_names: frozenset[str], schema: Schema) -> ObjectBranch:
    closed = schema.get("additionalProperties") is False
    return ObjectBranch(declared_names, schema.get("properties", {}), frozenset(schema.get("required", ())), closed)


def _build_any_of(schemas: list[Schema]) -> Schema:
    """Return a union of the distinct `schemas`, with the first description among them."""
    if len(schemas) > 1:
        schemas = list({to_canonical_bytes(schema): schema for schema in schemas}.values())
    if len(schemas) == 1:
        return schemas[0]
    for schema in schemas:
        if "description" in schema:
            return {"anyOf": schemas, "description": schema["description"]}
    return {"anyOf": schemas}
