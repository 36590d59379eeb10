"""Reads what contract tests need and tools omit: the response of every status code, and examples of any type."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from openapi_mcp.loader.bodies import get_body_schemas
from openapi_mcp.loader.keywords import is_nullable
from openapi_mcp.loader.media_selection import normalize_media_type, rank_media_type
from openapi_mcp.loader.node import Node
from openapi_mcp.loader.parameters import collect_declared_parameters
from openapi_mcp.loader.schemas import SchemaRegistry
from openapi_mcp.loader.spec import Spec
from openapi_mcp.model.errors import SpecError
from openapi_mcp.model.json_values import Schema, to_builtin_types
from openapi_mcp.model.media import get_base_media_type
from openapi_mcp.model.operation import OperationSummary
from openapi_mcp.model.problem import SourceLocation

WRITE_ONLY_NAMES = "x-write-only-names"  # the keyword for the names that `properties` omits


class DeclaredBody(NamedTuple):
    schema: Schema
    source: SourceLocation


type DeclaredContent = dict[str, DeclaredBody]  # by base media type, with the preferred one first


class _ExactSchemaRegistry(SchemaRegistry):
    """Response schemas that are complete enough to validate with. Those of the tools only document a response."""

    def _is_hidden(self, declarations: list[Node]) -> bool:
        """Also follow refs to find `writeOnly`, since such a property is not required in a response."""
        inherited = []
        with suppress(SpecError):
            inherited = [part for node in declarations for part in self._composition.collect_annotation_parts(node)]
        return super()._is_hidden([*declarations, *inherited])

    def _add_fields(self, parts: Sequence[Node], schema: Schema, depth: int, merge_depth: int) -> set[str]:
        if hidden_names := super()._add_fields(parts, schema, depth, merge_depth):
            schema[WRITE_ONLY_NAMES] = sorted(hidden_names)
        return hidden_names

    def _build_definition(self, nodes: Sequence[Node], merge_depth: int) -> Schema:
        """Also keep `nullable` beside a ref to an enum or a union, which has no `type` to add null to."""
        schema = super()._build_definition(nodes, merge_depth)
        is_marked = all(map(is_nullable, nodes)) or is_nullable(nodes[-1].follow_refs())
        return schema | {"nullable": True} if is_marked else schema


class DeclarationReader:
    """Reads the declarations of one spec. The refs in its schemas resolve in `definitions`."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self.definitions: SchemaRegistry = _ExactSchemaRegistry(spec.document_set, spec.version, for_responses=True)

    def read_responses(self, operation_summary: OperationSummary) -> dict[str, DeclaredContent]:
        """Return the content of each response by its key: `200`, `2XX` or `DEFAULT`. A broken response has none."""
        operation = self._spec.get_nodes(operation_summary).operation
        responses: dict[str, DeclaredContent] = {}
        with suppress(SpecError):
            for status, response in operation["responses"].iter_members():
                responses[status.upper()] = {}
                with suppress(SpecError):
                    responses[status.upper()] = self._read_content(response.follow_refs(), operation)
        return responses

    def _read_content(self, response: Node, operation: Node) -> DeclaredContent:
        content = {normalize_media_type(name): media for name, media in response["content"].iter_members()}
        if not content and "schema" in response:
            produces = operation.get_strings("produces") or self._spec.document_set.root.get_strings("produces")
            content = dict.fromkeys(map(normalize_media_type, produces or ["*/*"]), response)
        bodies: DeclaredContent = {}
        for media_type in sorted(content, key=rank_media_type):
            schema = content[media_type].follow_refs().get_child("schema")
            body = DeclaredBody(self.definitions.read_schema(schema), schema.source)
            bodies.setdefault(get_base_media_type(media_type), body)
        return bodies

    def read_examples(self, operation_summary: OperationSummary) -> dict[str, list[Any]]:
        """Return the examples of each parameter and top-level body field, by its name in the request."""
        path_item, operation = self._spec.get_nodes(operation_summary)
        examples: dict[str, list[Any]] = {}
        with suppress(SpecError):
            for node, _ in collect_declared_parameters(path_item, operation, is_read=True).values():
                examples[node.get_string("name")] = _list_examples(node) + _list_examples(node["schema"])
            schemas = [schema.follow_refs() for schema in get_body_schemas(path_item, operation)[:1]]
            media_objects = [media for _, media in operation["requestBody"]["content"].iter_members()]
            for owner in (*media_objects, *schemas):
                for body in _list_examples(owner):
                    for name, value in body.items() if isinstance(body, dict) else ():
                        examples.setdefault(name, []).append(value)
                for name, field in owner["properties"].iter_members():
                    examples.setdefault(name, []).extend(_list_examples(field.follow_refs()))
        return examples


def _list_examples(owner: Node) -> list[Any]:
    """Return the examples of a parameter, a media type or a schema. `examples` is a list only in a schema."""
    values = [owner.get("example"), owner.get("x-example")]
    values += [example.value for example in owner.get_child("examples").list_items()]
    for _, example in owner.get_child("examples").iter_members():
        values += [example.follow_refs().get(key) for key in ("value", "dataValue")]
    return [to_builtin_types(value) for value in values if value is not None]
