"""Converts schemas of any OpenAPI version to the normal form, with lazily built definitions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from openapi_mcp.documents.limits import MAX_DOCUMENT_DEPTH
from openapi_mcp.loader.composition import STRUCTURAL_KEYWORDS, CompositionResolver, get_ref
from openapi_mcp.loader.definition_names import build_name_from_content, build_name_from_location
from openapi_mcp.loader.document_set import DocumentSet
from openapi_mcp.loader.keywords import is_nullable, is_valid_pattern, merge_keywords, read_keywords
from openapi_mcp.loader.node import Node
from openapi_mcp.loader.spring_uploads import is_multipart_file
from openapi_mcp.loader.unions import UnionResolver
from openapi_mcp.model.errors import SpecError
from openapi_mcp.model.json_values import Schema
from openapi_mcp.schema.normal_form import (
    FALSE_SCHEMA,
    REF_PREFIX,
    UNION_KEYWORDS,
    get_branches,
    get_schema_types,
    has_union,
    to_type_keyword,
)

_CONDITION_KEYWORDS = ("not", "if", "then", "else", "contains", "propertyNames")
_RARE_KEYWORDS = frozenset(
    (*_CONDITION_KEYWORDS, "prefixItems", "patternProperties", "dependentSchemas", "dependentRequired")
)
_MAX_SCHEMA_DEPTH = MAX_DOCUMENT_DEPTH // 2  # one schema level is usually two document levels
# Fully merging recursive schemas can take exponential time. Beyond this depth, only a value's last schema is used.
_MAX_MERGE_DEPTH = 4


class _DefinitionSource(NamedTuple):
    """The raw schemas from which a definition is built."""

    nodes: Sequence[Node]  # merged as if by `allOf`
    merge_depth: int = 0


class SchemaRegistry(Mapping[str, Schema]):
    """Maps definition names to normalized schemas. Each is built on first access and cached.

    Every schema that uses `$ref` or `allOf` becomes a definition. A spec has one registry for requests, which omits
    `readOnly` properties, and one for responses, which omits `writeOnly` properties. In responses, an invalid schema
    only affects documentation, so it becomes `{}` (any value). Every nested response schema is also a definition,
    because most tools need only the top level. In requests, only a schema with a broken ref becomes `{}`.

    In all methods, `depth` is the nesting depth within the current definition, and `merge_depth` is the number of
    consecutive levels at which several schemas were merged for one value.
    """

    def __init__(self, document_set: DocumentSet, version: tuple[int, int], *, for_responses: bool) -> None:
        self._document_set = document_set
        self._for_responses = for_responses
        self._exclusion_keyword = "writeOnly" if for_responses else "readOnly"
        self._schemas_path = ("definitions",) if version < (3, 0) else ("components", "schemas")
        self._composition = CompositionResolver(apply_ref_siblings=version >= (3, 1))
        self._unions = UnionResolver(document_set.root, self._schemas_path, self._composition.collect_parts)
        self._definition_sources: dict[str, _DefinitionSource] = {}
        self._definitions: dict[str, Schema] = {}
        # By id() of the raw schema. Storing the node prevents reuse of that id.
        self._inline_cache: dict[int, tuple[Node, Schema]] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._definition_sources)

    def __len__(self) -> int:
        return len(self._definition_sources)

    def __getitem__(self, name: str) -> Schema:
        if name not in self._definitions:
            source = self._definition_sources[name]
            try:
                self._definitions[name] = self._build_definition(source.nodes, source.merge_depth)
            except SpecError as error:
                self._definitions[name] = self._handle_error(error)
        return self._definitions[name]

    def read_schema(self, node: Node) -> Schema:
        return self._read_nodes([node], depth=0)

    def read_body_fields(self, body_schema: Node) -> list[Node]:
        """Return the raw schemas of the fields of a body, of its union branches and of its items.

        Raises SpecError if a broken ref hides which fields there are, since no faithful request can then be built.
        """
        fields: list[Node] = []
        pending = [body_schema]
        visited_ids = set()
        while pending:
            node = pending.pop()
            if not isinstance(node.value, dict) or id(node.value) in visited_ids or is_multipart_file(node):
                continue
            visited_ids.add(id(node.value))
            node.follow_refs()  # raises for a cycle, which `collect_parts` ignores
            for part in self._composition.collect_parts([node]):
                fields += (field for _, field in part["properties"].iter_members())
                pending.append(part.get_child("items"))
                pending += (branch for keyword in UNION_KEYWORDS for branch in part[keyword].list_items())
        return fields

    def _handle_error(self, error: SpecError) -> Schema:
        """Report `error` and return `{}`. For a request schema, raise it unless it is about a broken ref."""
        document = self._document_set.root.document
        if self._for_responses:
            document.report_as_warning(error)
        else:
            document.tolerate_broken_ref(error, "The schema accepts any value.")
        return {}

    def _read_nodes(self, nodes: Sequence[Node], depth: int, merge_depth: int = 0) -> Schema:
        """Merge `nodes`, which all describe one value, into an inline schema if that is cheap, or else a ref."""
        if not self._for_responses and is_multipart_file(nodes[-1]):
            return read_keywords(nodes[-1].with_value({"type": "file", "description": nodes[-1].get("description")}))
        try:
            return self._merge_nodes(nodes, depth, merge_depth)
        except SpecError as error:
            return self._handle_error(error)

    def _merge_nodes(self, nodes: Sequence[Node], depth: int, merge_depth: int) -> Schema:
        if len(nodes) > 1 and merge_depth < _MAX_MERGE_DEPTH:
            return self._register_definition(nodes, merge_depth + 1)
        node = nodes[-1]
        raw = node.value
        if isinstance(raw, str):
            node.report_warning(
                "sloppy-schema",
                "A schema is a string instead of an object.",
                "Write it as {type: ...}.",
                reason="not-an-object",
            )
            return read_keywords(node.with_value({"type": raw}))
        if not isinstance(raw, dict):
            return FALSE_SCHEMA if raw is False else {}
        if self._for_responses and depth > 0:
            name = str(id(raw))
            self._definition_sources[name] = _DefinitionSource([node])
            return {"$ref": REF_PREFIX + name}
        if get_ref(node) is not None or "allOf" in raw or "discriminator" in raw:
            return self._read_alias(node) or self._register_definition([node])
        if STRUCTURAL_KEYWORDS.isdisjoint(raw):
            return read_keywords(node)
        if id(raw) not in self._inline_cache:  # all aliases of a YAML anchor share one object
            self._inline_cache[id(raw)] = node, self._merge_parts([node], depth)
        return self._inline_cache[id(raw)][1]

    def _read_alias(self, node: Node) -> Schema | None:
        """Return a ref if `node` adds only a description or nullability to another schema, or else None."""
        alias = self._composition.resolve_alias(node)
        if alias is None:
            return None
        name = build_name_from_location(alias.target, self._schemas_path, self._document_set)
        if name not in self._definition_sources:
            self._definition_sources[name] = _DefinitionSource([alias.target])
        schema: Schema = {"$ref": REF_PREFIX + name}
        if any(map(is_nullable, alias.wrappers)):
            schema = {"anyOf": [schema, {"type": "null"}]}
        for wrapper in alias.wrappers:
            if description := wrapper.get_string("description"):
                schema["description"] = description
                break
        return schema

    def _register_definition(self, nodes: Sequence[Node], merge_depth: int = 0) -> Schema:
        """Register `nodes` as a lazily built definition, and return a ref to it."""
        name = build_name_from_content(nodes, merge_depth, self._document_set)
        self._definition_sources.setdefault(name, _DefinitionSource(nodes, merge_depth))
        return {"$ref": REF_PREFIX + name}

    def _build_definition(self, nodes: Sequence[Node], merge_depth: int) -> Schema:
        single_node = nodes[0].follow_refs() if len(nodes) == 1 else None
        if single_node is not None and single_node.value is False:
            return FALSE_SCHEMA
        schema = self._merge_parts(self._composition.collect_parts(nodes), depth=0, merge_depth=merge_depth)
        if "type" in schema and all(map(is_nullable, nodes)):
            schema["type"] = to_type_keyword(sorted({*get_schema_types(schema), "null"}))
        if single_node is not None and (subtype_branches := self._unions.build_subtype_branches(single_node)):
            schema.pop("additionalProperties", None)  # subtypes add properties
            _add_union(schema, "anyOf", [self._read_nodes(branch, depth=1) for branch in subtype_branches])
        return schema

    def _merge_parts(self, parts: Sequence[Node], depth: int, merge_depth: int = 0) -> Schema:
        if depth > _MAX_SCHEMA_DEPTH:
            raise parts[0].make_error("limit", f"The schema is nested more than {_MAX_SCHEMA_DEPTH} levels deep.")
        schema: Schema = {}
        for part in parts:
            keywords = read_keywords(part)
            schema = merge_keywords(schema, keywords) if schema else keywords
        hidden_names = self._add_fields(parts, schema, depth + 1, merge_depth)
        if items := [part.get_child("items") for part in parts if isinstance(part.get("items"), (dict, bool, str))]:
            if "items" in schema:  # `read_keywords` moved a misplaced `enum` from the array to its items
                items.append(items[0].with_value(schema["items"]))
            schema["items"] = self._read_nodes(items, depth + 1, merge_depth)
        # Properties hidden in the object must also be hidden in its union branches.
        hiding_nodes = [parts[0].with_value({"properties": dict.fromkeys(hidden_names, False)})] if hidden_names else []
        for part in parts:
            if not _RARE_KEYWORDS.isdisjoint(part.value) or isinstance(part.get("items"), list):
                self._add_rare_keywords(part, schema, depth + 1)
            for keyword, branches in self._unions.iter_unions(part, parts):
                _add_union(
                    schema, keyword, [self._read_nodes([*hiding_nodes, *branch], depth + 1) for branch in branches]
                )
        if has_union(schema):
            if is_nullable(parts[-1]):
                get_branches(schema).append({"type": "null"})
            if schema.get("additionalProperties") is False:
                del schema["additionalProperties"]  # `false` would reject the branches' properties
        return schema

    def _add_fields(self, parts: Sequence[Node], schema: Schema, depth: int, merge_depth: int) -> set[str]:
        """Add `properties`, `additionalProperties` and `required` to `schema`, and return the hidden names."""
        declared, required, additional_nodes = _collect_fields(parts)
        hidden_names = {name for name, nodes in declared.items() if self._is_hidden(nodes)}
        if declared:
            schema["properties"] = {
                name: self._read_nodes(nodes, depth, merge_depth)
                for name, nodes in declared.items()
                if name not in hidden_names
            }
        if additional_nodes:
            if any(node.value is False for node in additional_nodes):
                schema["additionalProperties"] = False
            else:
                schema["additionalProperties"] = self._read_nodes(additional_nodes, depth, merge_depth) or True
        if required - hidden_names:
            schema["required"] = sorted(required - hidden_names)
        return hidden_names

    def _is_hidden(self, declarations: list[Node]) -> bool:
        """Return whether a property's schema is `false`, or is `readOnly` (requests) or `writeOnly` (responses)."""
        for node in declarations:
            raw = node.value
            if not isinstance(raw, dict):
                return raw is False
            may_inherit = "$ref" in raw or "allOf" in raw or "anyOf" in raw
            # Refs in responses are not followed here, because most of their targets are never needed.
            if may_inherit and not self._for_responses:
                with suppress(SpecError):  # reading the property's schema reports the error
                    parts = self._composition.collect_annotation_parts(node)
                    if any(part.get(self._exclusion_keyword) is True for part in parts):
                        return True
            if raw.get(self._exclusion_keyword) is True:
                return True
        return False

    def _add_rare_keywords(self, part: Node, schema: Schema, depth: int) -> None:
        if item_nodes := part.get_child("prefixItems").list_items() or part.get_child("items").list_items():
            items = [self._read_nodes([item_node], depth) for item_node in item_nodes]
            # A list under `items` is invalid before OpenAPI 3.1. A single schema in it is applied to every item.
            if len(items) == 1 and "prefixItems" not in part:
                schema["items"] = items[0]
            else:
                schema["prefixItems"] = items
        conditions = {
            keyword: self._read_nodes([part.get_child(keyword)], depth)
            for keyword in _CONDITION_KEYWORDS
            if keyword in part
        }
        if conditions.keys() & schema.keys():
            schema.setdefault("allOf", []).append(conditions)
        else:
            schema |= conditions
        for pattern, member in part.get_child("patternProperties").iter_members():
            patterns = schema.setdefault("patternProperties", {})
            if pattern and is_valid_pattern(pattern):
                patterns[pattern] = self._read_nodes([member], depth)
            else:
                patterns[""] = {}  # the empty pattern allows any property with any value
        for name, member in part.get_child("dependentSchemas").iter_members():
            schema.setdefault("dependentSchemas", {})[name] = self._read_nodes([member], depth) if name else {}
        dependent_required = part.get_child("dependentRequired")
        for name, _ in dependent_required.iter_members():
            schema.setdefault("dependentRequired", {})[name] = sorted(set(dependent_required.get_strings(name)))


def _collect_fields(parts: Sequence[Node]) -> tuple[dict[str, list[Node]], set[str], list[Node]]:
    """Return each property's declarations, the required names and the additional-property schemas of `parts`."""
    declared: dict[str, list[Node]] = defaultdict(list)
    required: set[str] = set()
    additional_nodes = []
    for part in parts:
        if isinstance(part.get("required"), list):
            required.update(part.get_strings("required"))
        if "properties" in part:
            for name, member in part["properties"].iter_members():
                declared[name].append(member)
                if member.get("required") is True:
                    required.add(name)
                    _report_required_flag(name, member)
        for keyword in ("additionalProperties", "unevaluatedProperties"):
            if keyword in part:
                additional_nodes.append(part.get_child(keyword))
    return declared, required, additional_nodes


def _report_required_flag(name: str, member: Node) -> None:
    if member.get("in") is None:  # `required: true` is valid on a Swagger parameter
        message = f"The property {name!r} has a boolean `required`, and is treated as required."
        member.report_warning(
            "sloppy-schema", message, "List it in its object's `required`.", reason="required-flag", values=(name,)
        )


def _add_union(schema: Schema, keyword: str, branches: list[Schema]) -> None:
    if has_union(schema):
        schema.setdefault("allOf", []).append({keyword: branches})
    else:
        schema[keyword] = branches
