"""Builds the input schema that hosts receive: refs inlined, every value typed, and within a size budget.

Every top-level argument is included. Nested objects are then expanded level by level, smallest first, until the byte
budget runs out. The work therefore depends on the budget, not on the size of the fully expanded schema.
"""

from typing import NamedTuple

from openapi_mcp.mapper.descriptions import DEFAULT_REFERENCE, render_parts
from openapi_mcp.mapper.schema_notes import build_keyword_note, build_required_together_note, describe_branches
from openapi_mcp.model.description import Note
from openapi_mcp.model.json_values import MAX_SAFE_INTEGER, Schema, as_text, dumps, to_bytes, to_canonical_bytes
from openapi_mcp.model.text import clean_text, join_sentences, truncate_text
from openapi_mcp.schema.flatten import FlatSchema, ObjectBranch, ObjectFields, SchemaFlattener
from openapi_mcp.schema.normal_form import (
    FALSE_SCHEMA,
    LOWER_BOUNDS,
    UPPER_BOUNDS,
    get_json_type,
    is_bare_object,
    resolve_ref,
)

_COPIED_KEYWORDS = frozenset(("format", *LOWER_BOUNDS, *UPPER_BOUNDS, "multipleOf", "uniqueItems"))
_REDUNDANT_FORMATS = frozenset({"int32", "int64", "float", "double", "string"})
# Hosts check patterns with engines that lack lookarounds and Unicode classes.
_UNPORTABLE_REGEX = ("(?", "\\p", "\\P", "\\u")
# Hosts require a type in every schema, so "any value" is a union of the types.
_ANY_ITEM: list[Schema] = [{"type": name} for name in ("string", "number", "boolean", "object")]
_ANY_VALUE: list[Schema] = [*_ANY_ITEM, {"type": "array", "items": {"anyOf": _ANY_ITEM}}]
_MIN_FIELD_BYTES = 20
_COLLAPSED_NOTE_BYTES = 50  # reserved for the note on an object that stays collapsed
_MIN_ITEM_DESCRIPTION_CHARS = 300  # below this limit, an array with a description omits that of its items
_MAX_PATTERN_CHARS = 80
_MAX_DEFAULT_CHARS = 80
_ENUM_EXAMPLE_COUNT = 5
_MAX_FIELD_GROUPS = 500
_MAX_DEPTH = 8
_MAX_ARRAY_DEPTH = 3


class ToolSizeBudget(NamedTuple):
    """Size limits for a tool's advertised definition."""

    schema_bytes: int = 0  # the entire input schema
    nested_bytes: int = 0  # the minimum for nested levels, even if the top level exceeds `schema_bytes`
    argument_chars: int = 0  # the description of a top-level argument
    field_chars: int = 0  # the description of a nested field
    enum_values: int = 0  # a longer enum is summarized
    description_chars: int = 0  # the tool's description
    response_fields: int = 0  # the number of response fields named in the tool's description


FULL_BUDGET = ToolSizeBudget(
    schema_bytes=4800,
    nested_bytes=1000,
    argument_chars=800,
    field_chars=200,
    enum_values=250,
    description_chars=760,
    response_fields=12,
)
COMPACT_BUDGET = ToolSizeBudget(
    schema_bytes=2500,
    nested_bytes=600,
    argument_chars=400,
    field_chars=100,
    enum_values=60,
    description_chars=260,
    response_fields=6,
)


class _CollapsedObject(NamedTuple):
    """An object in the output schema whose fields have not been added yet. Expanding it updates `stub` in place."""

    stub: Schema
    fields: ObjectFields
    ancestors: frozenset[str]  # the names of the enclosing definitions, for detecting recursion


class InputSchemaBuilder:
    """Builds one advertised schema. Afterwards, `is_summarized` is true if anything was omitted.

    A "stub" is an output schema whose objects are still collapsed. In the private methods, `max_chars` limits
    descriptions, `ancestors` has the names of the enclosing definitions, and `next_level` collects the collapsed
    objects to expand next.
    """

    def __init__(self, flattener: SchemaFlattener, budget: ToolSizeBudget, reference: str = DEFAULT_REFERENCE) -> None:
        self._flattener = flattener
        self._budget = budget
        self._reference = reference
        self._array_depth = 0  # the number of arrays directly around the current schema
        self.is_summarized = False
        self.top_level_notes: list[Note] = []  # the notes in the root object's description

    def build_schema(self, schema: Schema) -> Schema:
        """Return `schema` inlined and reduced to the budget."""
        max_chars = self._budget.argument_chars
        root_objects: list[_CollapsedObject] = []
        root = self._build_stub(schema, max_chars, frozenset(), root_objects)
        nested_objects: list[_CollapsedObject] = []
        for collapsed in sorted(root_objects, key=_count_fields):
            collapsed.stub.update(self._build_object_keywords(collapsed, max_chars, nested_objects, top_level=True))
        if nested_objects:
            remaining_bytes = max(self._budget.schema_bytes - len(to_bytes(root)), self._budget.nested_bytes)
            self._expand_levels(nested_objects, remaining_bytes)
        return root

    def build_input_schema(self, schema: Schema) -> Schema:
        """Return a tool's `inputSchema`. It always has `properties`, which hosts require even if it is empty."""
        rendered = {"type": "object", "properties": {}} | self.build_schema(schema)
        if isinstance(schema.get("additionalProperties"), bool):
            rendered["additionalProperties"] = schema["additionalProperties"]
        if "dependentRequired" in schema and (note := build_required_together_note(schema["dependentRequired"])):
            self.top_level_notes.append(note)
            _add_note(rendered, render_parts([note]))
        return rendered

    def _expand_levels(self, level: list[_CollapsedObject], remaining_bytes: int) -> None:
        """Expand the objects in `level` and their descendants, breadth first, within `remaining_bytes`."""
        for _ in range(1, _MAX_DEPTH):
            next_level: list[_CollapsedObject] = []
            for collapsed in sorted(level, key=_count_fields):
                remaining_bytes -= self._expand_within_budget(collapsed, remaining_bytes, next_level)
            if not next_level:
                return
            level = next_level
        for collapsed in level:
            self._mark_collapsed(collapsed.stub)

    def _expand_within_budget(
        self, collapsed: _CollapsedObject, remaining_bytes: int, next_level: list[_CollapsedObject]
    ) -> int:
        """Expand `collapsed` if it fits, dropping field descriptions if necessary. Return the bytes used."""
        if _count_fields(collapsed) * _MIN_FIELD_BYTES <= remaining_bytes:
            for max_chars in (self._budget.field_chars, 0):
                children: list[_CollapsedObject] = []
                keywords = self._build_object_keywords(collapsed, max_chars, children)
                size_bytes = len(to_bytes(keywords)) + len(children) * _COLLAPSED_NOTE_BYTES
                if size_bytes <= remaining_bytes:
                    collapsed.stub.update(keywords)
                    next_level += children
                    return size_bytes
                self.is_summarized = True
        self._mark_collapsed(collapsed.stub)
        return 0

    def _mark_collapsed(self, stub: Schema) -> None:
        self.is_summarized = True
        _add_note(stub, f"Fields: {self._reference}.")

    def _build_object_keywords(
        self,
        collapsed: _CollapsedObject,
        max_chars: int,
        next_level: list[_CollapsedObject],
        *,
        top_level: bool = False,
    ) -> Schema:
        """Return the keywords that expand `collapsed`, such as `properties` and `required`."""
        fields = collapsed.fields
        keywords: Schema = {}
        if fields.properties:
            # Fields keep the spec's order, but are built alphabetically so that reordering them changes nothing else.
            stubs = dict.fromkeys([name for name, schema in fields.properties.items() if schema != FALSE_SCHEMA])
            for name in sorted(stubs):
                argument_name = name if top_level else ""
                stubs[name] = self._build_stub(
                    fields.properties[name], max_chars, collapsed.ancestors, next_level, argument_name
                )
            keywords["properties"] = stubs
        if fields.required:
            keywords["required"] = sorted(fields.required)
        if isinstance(fields.additional_properties, dict) and not is_bare_object(
            resolve_ref(fields.additional_properties, self._flattener.definitions)
        ):
            keywords["additionalProperties"] = self._build_stub(
                fields.additional_properties, max_chars, collapsed.ancestors, next_level
            )
        if fields.unions:
            notes = [note for _, branches in fields.unions if (note := self._build_union_note(branches, fields))]
            if top_level:
                self.top_level_notes += notes
            if notes:
                parts = [collapsed.stub.get("description", ""), *notes]
                keywords["description"] = render_parts(parts, reference=self._reference)
        return keywords

    def _build_stub(
        self,
        schema: Schema,
        max_chars: int,
        ancestors: frozenset[str],
        next_level: list[_CollapsedObject],
        argument_name: str = "",
    ) -> Schema:
        """Return `schema` with its objects collapsed. `argument_name` is set only for a top-level argument."""
        flat_schema = self._flattener.flatten(schema)
        can_descend = ancestors.isdisjoint(flat_schema.definition_names) and self._array_depth <= _MAX_ARRAY_DEPTH
        child_ancestors = ancestors | flat_schema.definition_names
        notes = ["May be null."] if flat_schema.nullable and max_chars else []
        alternatives = []
        for alternative in flat_schema.non_object_schemas:
            if alternative.get("type") == "array":
                alternatives.append(
                    self._build_array_stub(alternative, max_chars, child_ancestors, next_level if can_descend else None)
                )
            else:
                alternatives.append(self._build_scalar_stub(alternative, max_chars, notes))
        if len(alternatives) > 1:
            alternatives = _deduplicate_alternatives(alternatives)
        object_stub: Schema = {"type": "object"}
        if flat_schema.fields:
            alternatives.append(object_stub)
        stub = _combine_alternatives(alternatives)

        if argument_name:
            description = self._build_argument_description(argument_name, schema, flat_schema, max_chars)
            if len(flat_schema.non_object_schemas) == 1:
                notes.append(build_keyword_note(stub, description))
        else:
            description = truncate_text(clean_text(flat_schema.description), max_chars)
        if description := join_sentences(description, *notes):
            stub["description"] = description

        if flat_schema.fields and (
            flat_schema.fields.properties or isinstance(flat_schema.fields.additional_properties, dict)
        ):
            if can_descend:
                next_level.append(_CollapsedObject(object_stub, flat_schema.fields, child_ancestors))
            else:
                self._mark_collapsed(object_stub)
        return stub

    def _build_argument_description(self, name: str, schema: Schema, flat_schema: FlatSchema, max_chars: int) -> str:
        full_text = clean_text(flat_schema.description or schema.get("title", ""))
        if _is_redundant_description(full_text, name):
            return ""
        truncated = truncate_text(full_text, max_chars)
        if truncated and truncated != full_text:
            self.is_summarized = True
        return truncated

    def _build_array_stub(
        self, schema: Schema, max_chars: int, ancestors: frozenset[str], next_level: list[_CollapsedObject] | None
    ) -> Schema:
        """Return the stub for an array. If `next_level` is None, the item schema is omitted."""
        stub = _copy_keywords(schema)
        items = schema.get("items")
        if not items and "prefixItems" in schema:
            items = {"anyOf": schema["prefixItems"]}
        if next_level is None:
            self.is_summarized = True
        if next_level is None or not items:
            stub["items"] = {"anyOf": _ANY_ITEM}
        else:
            if schema.get("description") and max_chars < _MIN_ITEM_DESCRIPTION_CHARS:
                max_chars = 0
            self._array_depth += 1
            stub["items"] = self._build_stub(items, min(max_chars, self._budget.field_chars), ancestors, next_level)
            self._array_depth -= 1
        if "default" in schema:
            _copy_default(schema, stub)
        return stub

    def _build_scalar_stub(self, schema: Schema, max_chars: int, notes: list[str]) -> Schema:
        """Return the stub for a scalar, or {} for an untyped schema. A long enum is summarized in `notes`."""
        type_name = schema.get("type")
        if not type_name:
            return {}
        stub = _copy_keywords(schema)
        values = [value for value in schema["enum"] if _has_json_type(value, type_name)] if "enum" in schema else []
        if len(values) > self._budget.enum_values:
            self.is_summarized = True
            examples = ", ".join(map(as_text, values[:_ENUM_EXAMPLE_COUNT]))
            notes.append(f"One of {len(values)}, such as {examples}: {self._reference}.")
        elif not _has_only_safe_numbers(values):
            notes.append(f"One of {', '.join(map(as_text, values))}.")
        elif values:
            stub["enum"] = values
        else:
            if schema.get("pattern") and _is_portable_pattern(schema["pattern"]):
                stub["pattern"] = schema["pattern"]
            examples_fit = type_name == "string" and max_chars >= FULL_BUDGET.argument_chars
            if examples_fit and "examples" in schema and _has_only_safe_numbers(schema["examples"]):
                stub["examples"] = schema["examples"]
        if "default" in schema:
            _copy_default(schema, stub)
        return stub

    def _build_union_note(self, branches: list[ObjectBranch], fields: ObjectFields) -> Note | None:
        """Return a note that lists each branch's fields, or None if the branches add no information."""
        groups = describe_branches(branches, fields, self._flattener)
        if len(groups) < 2 and all(branch.required <= fields.required for branch in branches):
            return None
        listed = truncate_text(" | ".join(groups[:_MAX_FIELD_GROUPS]), self._budget.argument_chars)
        if listed != " | ".join(groups):
            self.is_summarized = True
            return {"code": "field_groups_truncated", "groups": listed}
        return {"code": "field_groups", "groups": listed}


def _count_fields(collapsed: _CollapsedObject) -> int:
    return len(collapsed.fields.properties)


def _add_note(stub: Schema, note: str) -> None:
    stub["description"] = join_sentences(stub.get("description", ""), note)


def _copy_keywords(schema: Schema) -> Schema:
    stub = {"type": schema["type"]}
    for keyword in sorted(_COPIED_KEYWORDS.intersection(schema)):
        if _has_only_safe_numbers(schema[keyword]):
            stub[keyword] = schema[keyword]
    if stub.get("format") in _REDUNDANT_FORMATS:
        del stub["format"]
    return stub


def _copy_default(schema: Schema, stub: Schema) -> None:
    default = schema["default"]
    if (
        _has_json_type(default, stub["type"])
        and _has_only_safe_numbers(default)
        and len(dumps(default)) <= _MAX_DEFAULT_CHARS
    ):
        stub["default"] = default


def _has_only_safe_numbers(value: object) -> bool:
    """Return False for a non-finite number or one beyond 2**53, for which model providers reject the tool list."""
    if isinstance(value, (dict, list)):
        return all(map(_has_only_safe_numbers, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, (int, float)) or abs(value) <= MAX_SAFE_INTEGER


def _is_portable_pattern(pattern: str) -> bool:
    return len(pattern) <= _MAX_PATTERN_CHARS and not any(syntax in pattern for syntax in _UNPORTABLE_REGEX)


def _has_json_type(value: object, type_name: str) -> bool:
    actual = get_json_type(value)
    return actual == type_name or (actual == "integer" and type_name == "number")


def _is_redundant_description(description: str, name: str) -> bool:
    """Return whether `description` only repeats `name`, ignoring case, spaces and punctuation."""
    if len(description) > len(name) + 4:
        return False
    return "".join(filter(str.isalnum, description.lower())) == name.lower().replace("_", "")


def _deduplicate_alternatives(alternatives: list[Schema]) -> list[Schema]:
    """Return the distinct `alternatives`, merging enums of the same type."""
    distinct: dict[bytes, Schema] = {}
    for alternative in alternatives:
        key = to_canonical_bytes(alternative["type"] if "enum" in alternative else alternative)
        if key not in distinct:
            distinct[key] = alternative
        elif "enum" in alternative:
            existing = distinct[key]["enum"]
            distinct[key]["enum"] = existing + [value for value in alternative["enum"] if value not in existing]
    return list(distinct.values())


def _combine_alternatives(alternatives: list[Schema]) -> Schema:
    if not alternatives:
        return {"type": "null"}
    if {} in alternatives:
        return {"anyOf": _ANY_VALUE}
    return alternatives[0] if len(alternatives) == 1 else {"anyOf": alternatives}
