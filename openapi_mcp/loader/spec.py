"""Loads a spec: operation summaries eagerly, and full operations on demand."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from msgspec.structs import replace

from openapi_mcp.config.settings import ApiConfig
from openapi_mcp.loader.bodies import find_success_response, move_query_files_to_body, read_body, read_response_spec
from openapi_mcp.loader.document_set import DocumentSet
from openapi_mcp.loader.extensions import read_hints
from openapi_mcp.loader.login import DocumentLogin, DocumentToken
from openapi_mcp.loader.node import Node
from openapi_mcp.loader.parameters import (
    DeclaredParameters,
    ParameterReader,
    collect_declared_parameters,
    get_required_header_values,
)
from openapi_mcp.loader.patch_schemas import OperationRoute, PatchSchemaRelaxer
from openapi_mcp.loader.paths import PathKey, parse_path_key
from openapi_mcp.loader.schemas import SchemaRegistry
from openapi_mcp.loader.security import SecurityResolver, is_credential_parameter
from openapi_mcp.loader.servers import ServerResolver
from openapi_mcp.loader.version_detection import detect_version
from openapi_mcp.model.errors import SpecError
from openapi_mcp.model.json_values import Schema
from openapi_mcp.model.operation import (
    ApiOverview,
    Operation,
    OperationSignature,
    OperationSummary,
    Parameter,
    ParameterLocation,
    RequestBodySpec,
    SecurityRequirements,
)

_METHODS = frozenset({"get", "put", "post", "delete", "options", "head", "patch", "trace", "query"})
_VALID_METHOD = re.compile(r"[A-Z][A-Z0-9_-]*")
_PATH_IN_FRAGMENT = re.compile(r"#[^=]*/.*\{")
_MAX_ENUM_TERMS = 12


class OperationNodes(NamedTuple):
    path_item: Node
    operation: Node


class _SchemaTerms(NamedTuple):
    name: str = ""
    fields: str = ""  # space-separated property names and enum values


class Spec:
    def __init__(
        self,
        api: ApiConfig,
        text: str | None = None,
        login: DocumentLogin | None = None,
        token: DocumentToken | None = None,
    ) -> None:
        self.document_set = DocumentSet(api, text, login, token)
        self._root = self.document_set.root
        self.version = detect_version(self._root)
        self.request_schemas = SchemaRegistry(self.document_set, self.version, for_responses=False)
        self.response_schemas = SchemaRegistry(self.document_set, self.version, for_responses=True)
        self._parameter_reader = ParameterReader(self.request_schemas, is_swagger=self.version < (3, 0))
        self.operation_summaries: list[OperationSummary] = []
        self._nodes_by_route: dict[str, OperationNodes] = {}
        self._schema_terms_cache: dict[int, _SchemaTerms] = {}
        # Azure specs put operations that differ only in their query string under `x-ms-paths`.
        for path, entry in (*self._root["paths"].iter_members(), *self._root["x-ms-paths"].iter_members()):
            if not path.startswith("x-"):
                self._add_path(path, entry)
        self._report_duplicate_ids()
        self._servers = ServerResolver(
            self._root, api, [node for nodes in self._nodes_by_route.values() for node in nodes]
        )
        self._security = SecurityResolver(self._root, [nodes.operation for nodes in self._nodes_by_route.values()])
        self.overview = self._build_overview()
        routes = [
            OperationRoute(
                operation_summary.method, operation_summary.path, *self._nodes_by_route[operation_summary.route]
            )
            for operation_summary in self.operation_summaries
        ]
        self._patch_relaxer = PatchSchemaRelaxer(routes, self.request_schemas)

    def _build_overview(self) -> ApiOverview:
        info = self._root["info"]
        tags = [tag.follow_refs() for tag in self._root["tags"].list_items()]
        return ApiOverview(
            title=info.get_string("title"),
            version=info.get_string("version"),
            description=info.get_string("description") or info.get_string("summary"),
            tags={tag.get_string("name"): tag.get_string("description") or tag.get_string("summary") for tag in tags},
            servers=self._servers.urls,
            server=self._servers.selected_url,
            schemes=self._security.schemes,
        )

    def _add_path(self, path: str, raw_path_item: Node) -> None:
        """Add the operations of a path. `raw_path_item` can be a `$ref`, whose sibling keys also apply."""
        try:
            path_item = raw_path_item.follow_refs()
            operations = dict(_iter_operations(path_item)) | dict(_iter_operations(raw_path_item))
        except SpecError as error:
            self._skip_route(path, error)
            return
        parameter_owner = (
            raw_path_item if "parameters" in raw_path_item and "parameters" not in path_item else path_item
        )
        for method, raw_operation in operations.items():
            try:
                node = raw_operation.follow_refs()
                if f"{method} {path}" in self._nodes_by_route:
                    raise node.make_error(
                        "bad-operation",
                        "The route is declared more than once.",
                        "Remove the duplicate.",
                        reason="duplicate-route",
                    )
                if not isinstance(node.value, dict):
                    raise node.make_error(
                        "bad-operation",
                        "The operation is not an object.",
                        "Define or remove it.",
                        reason="not-an-object",
                    )
            except SpecError as error:
                self._skip_route(f"{method} {path}", error)
                continue
            description_owner = node if node.get_string("summary") or node.get_string("description") else path_item
            operation_summary = OperationSummary(
                method=method,
                path=path,
                source=node.source,
                operation_id=node.get_string("operationId"),
                summary=description_owner.get_string("summary"),
                description=description_owner.get_string("description"),
                tags=node.get_strings("tags"),
                deprecated=bool(node.get_bool("deprecated")),
                hints=read_hints(node, raw_operation, raw_path_item, path_item, self._root),
            )
            self.operation_summaries.append(operation_summary)
            self._nodes_by_route[operation_summary.route] = OperationNodes(parameter_owner, node)

    def _skip_route(self, route: str, error: SpecError) -> None:
        self.document_set.problems[error.problem.with_skipped_route(route)] = None

    def _report_duplicate_ids(self) -> None:
        counts = Counter(operation_summary.operation_id for operation_summary in self.operation_summaries)
        for operation_summary in self.operation_summaries:
            operation_id = operation_summary.operation_id
            if operation_id and counts[operation_id] > 1:
                message = f"Several operations have the id {operation_id!r}, so each tool name gets a suffix."
                node = self._nodes_by_route[operation_summary.route].operation.get_child("operationId")
                node.report_warning(
                    "duplicate-operation-id",
                    message,
                    "Make each `operationId` unique.",
                    values=(operation_id,),
                )

    def build_operation(self, operation_summary: OperationSummary, *, force_auth: bool = False) -> Operation:
        """Build the full operation. Raises SpecError if its request cannot be sent as specified.

        With `force_auth`, an operation that requires no credential accepts any configured one.
        """
        path_item, node = self._nodes_by_route[operation_summary.route]
        if not _VALID_METHOD.fullmatch(operation_summary.method) or operation_summary.method == "CONNECT":
            raise node.make_error(
                "bad-operation",
                f"The method {operation_summary.method!r} is not a supported HTTP method.",
                reason="invalid-method",
            )
        declared = collect_declared_parameters(path_item, node, is_read=operation_summary.method in ("GET", "HEAD"))
        path_key = _parse_and_check_path_key(operation_summary.path, declared, path_item)
        parameters = self._parameter_reader.read_parameters(declared, path_key, node)
        security = self._security.resolve_security(
            node, parameters, has_authorization_header=("header", "authorization") in declared
        )
        if force_auth and not any(security):
            security = self._security.get_fallback_security()
        body = self._read_body(
            OperationRoute(operation_summary.method, operation_summary.path, path_item, node), declared
        )
        if operation_summary.method not in ("GET", "HEAD"):
            body, parameters = move_query_files_to_body(body, parameters, self.request_schemas)
        fixed_query = ""
        if path_key.fixed_query:
            fixed_query, parameters = _merge_fixed_query(path_key.fixed_query, parameters)
        return Operation(
            operation_summary=operation_summary,
            path=path_key.template,
            fixed_query=fixed_query,
            parameters=self._drop_credential_parameters(parameters, security),
            body=body,
            server=self._servers.resolve_operation_url(path_item, node),
            response=read_response_spec(node, self._root, self.response_schemas),
            security=security,
            accept=get_required_header_values(declared, "accept"),
        )

    @contextmanager
    def inspect_responses(
        self, operation_summaries: Iterable[OperationSummary]
    ) -> Iterator[tuple[list[Schema], SchemaRegistry]]:
        """Yield the schemas of the non-empty responses of `summaries`, and their definitions.

        The definitions are separate from `response_schemas`, and problems found inside the block are discarded. Reading
        deeper than the mapper does therefore adds no finding to `check`.
        """
        problems = self.document_set.problems
        problem_count = len(problems)
        definitions = SchemaRegistry(self.document_set, self.version, for_responses=True)
        try:
            nodes = [
                self._nodes_by_route[operation_summary.route].operation for operation_summary in operation_summaries
            ]
            responses = [read_response_spec(node, self._root, definitions) for node in nodes]
            yield [response.schema for response in responses if not response.is_empty], definitions
        finally:
            while len(problems) > problem_count:
                problems.popitem()

    def _drop_credential_parameters(
        self, parameters: list[Parameter], security: SecurityRequirements
    ) -> tuple[Parameter, ...]:
        for group in security:
            for name in group:
                scheme = self._security.schemes[name]
                parameters = [parameter for parameter in parameters if not is_credential_parameter(scheme, parameter)]
        return tuple(parameters)

    def _read_body(self, route: OperationRoute, declared: DeclaredParameters) -> RequestBodySpec | None:
        method, node = route.method, route.operation
        is_ignored = self.version == (3, 0) and method in ("GET", "HEAD") and node.get("requestBody")
        if is_ignored and not _is_body_required(node):
            message = f"OpenAPI 3.0 ignores the optional body of a {method}, so none is sent."
            fix = "Mark it as required, use parameters, or move to OpenAPI 3.1."
            node.get_child("requestBody").report_warning("ignored-body", message, fix)
            return None
        body = read_body(node, declared, self._root, self.request_schemas)
        if body and method == "PATCH":
            return replace(body, schema=self._patch_relaxer.relax_body_schema(body, route))
        return body

    def get_nodes(self, operation_summary: OperationSummary) -> OperationNodes:
        """Return the raw nodes of an operation, for other modules of the loader."""
        return self._nodes_by_route[operation_summary.route]

    def get_security(self, operation_summary: OperationSummary) -> SecurityRequirements:
        """Return the operation's declared security requirements, without building the operation."""
        return self._security.resolve_security(
            self._nodes_by_route[operation_summary.route].operation, [], has_authorization_header=False
        )

    def read_signature(self, operation_summary: OperationSummary) -> OperationSignature:
        """Return the operation's signature, which is empty if its responses cannot be read."""
        node = self._nodes_by_route[operation_summary.route].operation
        input_terms, _, _ = self.extract_search_terms(operation_summary)
        try:
            response, content = find_success_response(node)
            return OperationSignature(
                input_names=tuple(" ".join(input_terms).split()),
                success_statuses=tuple(code.upper() for code, _ in node["responses"].iter_members() if code[:1] == "2"),
                has_response_body=bool(content) or "schema" in response,
            )
        except SpecError:
            return OperationSignature()

    def extract_search_terms(self, operation_summary: OperationSummary) -> tuple[list[str], str, str]:
        """Return the input names, response schema name and response field terms, without building the operation."""
        node = self._nodes_by_route[operation_summary.route].operation
        input_names = []
        response_terms = _SchemaTerms()
        with suppress(SpecError):
            input_names = [parameter.follow_refs().get_string("name") for parameter in node["parameters"].list_items()]
            if content := dict(node["requestBody"]["content"].iter_members()):
                input_names.append(self._extract_schema_terms(content[min(content)]).fields)
            response, content = find_success_response(node)
            response_terms = self._extract_schema_terms(content[min(content)] if content else response)
        return input_names, response_terms.name, response_terms.fields

    def _extract_schema_terms(self, media: Node) -> _SchemaTerms:
        schema = media.get_child("schema")
        if "items" in schema:
            schema = schema.get_child("items")
        target = schema.follow_refs()
        if id(target.value) not in self._schema_terms_cache:
            terms: list[str] = []
            for part in (target, *target.get_child("allOf").list_items()):
                for name, field in part.get_child("properties").iter_members():
                    terms += (name, *field.get_strings("enum")[:_MAX_ENUM_TERMS])
            schema_name = (schema.ref or "").rpartition("/")[2]
            self._schema_terms_cache[id(target.value)] = _SchemaTerms(schema_name, " ".join(sorted(terms)))
        return self._schema_terms_cache[id(target.value)]


def _iter_operations(path_item: Node) -> Iterator[tuple[str, Node]]:
    for key, node in path_item.iter_members():
        if key.lower() in _METHODS:
            yield key.upper(), node
    yield from path_item["additionalOperations"].iter_members()


def _is_body_required(operation: Node) -> bool:
    try:
        return bool(operation["requestBody"].get_bool("required"))
    except SpecError:
        return False


def _parse_and_check_path_key(path: str, declared: DeclaredParameters, path_item: Node) -> PathKey:
    if _PATH_IN_FRAGMENT.search(path):
        message = "The path continues after a #, but a URL fragment is never sent."
        raise path_item.make_error(
            "bad-operation", message, "Put the real path in the key, or write # as %23.", reason="fragment-in-path"
        )
    path_key = parse_path_key(path, {name for location, name in declared if location == "path"})
    if path_key.is_irregular and "x-ms-paths" not in path_item.path:
        message = "The path key is not a plain URL path. A query in it is sent, and a fragment is not."
        path_item.report_warning("sloppy-path", message, "Keep only the path, and declare the rest as parameters.")
    return path_key


def _merge_fixed_query(fixed_query: dict[str, str], parameters: list[Parameter]) -> tuple[str, list[Parameter]]:
    """Return the fixed query string and the parameters, with no name in both.

    A required parameter replaces the pair of the same name in `fixed_query`. An optional one is dropped.
    """
    remaining_query = dict(fixed_query)
    merged_parameters = []
    for parameter in parameters:
        if parameter.location is not ParameterLocation.QUERY or parameter.name not in fixed_query:
            merged_parameters.append(parameter)
        elif parameter.required:
            merged_parameters.append(parameter)
            remaining_query.pop(parameter.name, None)
    return "&".join(remaining_query.values()), merged_parameters
