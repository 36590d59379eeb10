"""Makes required fields optional in a PATCH body that reuses the schema of a full record."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from openapi_mcp.loader.bodies import find_success_response, get_body_schemas
from openapi_mcp.loader.composition import CompositionResolver
from openapi_mcp.loader.node import Node
from openapi_mcp.loader.schemas import SchemaRegistry
from openapi_mcp.model.errors import SpecError
from openapi_mcp.model.json_values import Schema, to_canonical_bytes
from openapi_mcp.model.operation import RequestBodySpec
from openapi_mcp.schema.normal_form import resolve_ref


class OperationRoute(NamedTuple):
    method: str
    path: str
    path_item: Node
    operation: Node


class PatchSchemaRelaxer:
    """Removes the `required` names that a PATCH body inherits from a record schema.

    A record schema is used by a response or by a non-PATCH request body, or is named after the path's collection. An
    envelope is an object that wraps a record in its only property (or, for detecting record schemas, in `data`).
    """

    def __init__(self, routes: Iterable[OperationRoute], schemas: SchemaRegistry) -> None:
        self._routes = routes
        self._schemas = schemas
        self._composition = CompositionResolver(apply_ref_siblings=True)

    def relax_body_schema(self, body: RequestBodySpec, route: OperationRoute) -> Schema:
        """Return the body's schema without the record's required fields, at the top level or inside an envelope."""
        schema_nodes = get_body_schemas(route.path_item, route.operation)
        if not schema_nodes:
            return body.schema
        schema = self._drop_record_required(body.schema, schema_nodes[0], route.path)
        envelope = resolve_ref(schema, self._schemas)
        properties = self._collect_properties(schema_nodes[0])
        if len(properties) == 1 and properties.keys() == envelope.get("properties", {}).keys():
            [(name, property_node)] = properties.items()
            record_schema = self._drop_record_required(envelope["properties"][name], property_node, route.path)
            if record_schema is not envelope["properties"][name]:
                return _inline_ref(schema, envelope) | {"properties": {name: record_schema}}
        return schema

    def _drop_record_required(self, schema: Schema, schema_node: Node, path: str) -> Schema:
        """Remove `required` names that come only from record schemas. PATCH-specific ones, such as a version, stay."""
        target = resolve_ref(schema, self._schemas)
        if "required" not in target:
            return schema
        patch_required: set[str] = set()
        record_required: set[str] = set()
        for part in self._collect_parts_with_required(schema_node):
            (record_required if self._is_record_schema(part, path) else patch_required).update(
                part.get_strings("required")
            )
        required = [name for name in target["required"] if name in patch_required or name not in record_required]
        # The only property of an envelope or body stays required.
        if required == target["required"] or len(target.get("properties", ())) == 1:
            return schema
        relaxed = {keyword: value for keyword, value in _inline_ref(schema, target).items() if keyword != "required"}
        return relaxed | {"required": required} if required else relaxed

    def _is_record_schema(self, part: Node, path: str) -> bool:
        is_component = part.path[-2:-1] in (("schemas",), ("definitions",))
        collection = re.sub(r"(/\{[^/]*)*/?$", "", path).rpartition("/")[2]
        is_named_after_collection = is_component and _normalize_name(part.path[-1]) == _normalize_name(collection)
        return is_named_after_collection or _compute_fingerprint(part) in self._record_fingerprints

    def _collect_properties(self, schema: Node) -> dict[str, Node]:
        parts = self._composition.collect_parts([schema])
        return {name: member for part in parts for name, member in part["properties"].iter_members()}

    def _collect_parts_with_required(self, schema: Node) -> list[Node]:
        return [part for part in self._composition.collect_parts([schema]) if isinstance(part.get("required"), list)]

    @cached_property
    def _record_fingerprints(self) -> set[bytes]:
        """Content fingerprints of all record schemas. Identity is not enough, because some specs copy schemas."""
        parts: dict[int, Node] = {}
        for route in self._routes:
            with suppress(SpecError):
                response, content = find_success_response(route.operation)
                schema_nodes = [media.follow_refs().get_child("schema") for media in (*content.values(), response)]
                if route.method != "PATCH":
                    schema_nodes += get_body_schemas(route.path_item, route.operation)
                for schema in schema_nodes:
                    for record in self._find_record_schemas(schema):
                        parts |= {id(part.value): part for part in self._collect_parts_with_required(record)}
        return set(map(_compute_fingerprint, parts.values()))

    def _find_record_schemas(self, schema: Node) -> list[Node]:
        """Return `schema`, its wrapped schemas if it is an envelope, and the `items` schema of each."""
        properties = self._collect_properties(schema)
        wrapped = [member for name, member in properties.items() if len(properties) == 1 or name == "data"]
        return [record for outer in (schema, *wrapped) for record in (outer, outer.follow_refs().get_child("items"))]


def _compute_fingerprint(part: Node) -> bytes:
    return to_canonical_bytes(
        [sorted(part.get_strings("required")), sorted(name for name, _ in part.get_child("properties").iter_members())]
    )


def _normalize_name(name: str) -> str:
    """Drop case, separators and plural endings, so that `order-items` equals `OrderItem`."""
    return re.sub(r"[\W_]|(ie|e)?s$|[ey]$", "", name.lower())


def _inline_ref(schema: Schema, target: Schema) -> Schema:
    """Return `target` plus the keywords next to the `$ref` in `schema`, such as its description."""
    return target | {keyword: value for keyword, value in schema.items() if keyword != "$ref"}
