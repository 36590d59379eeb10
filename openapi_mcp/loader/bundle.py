"""Bundles a multi-file spec into one document."""

from typing import Any
from urllib.parse import quote

from openapi_mcp.loader.document_set import DocumentSet, is_ref
from openapi_mcp.loader.node import Node
from openapi_mcp.model.errors import SpecError
from openapi_mcp.model.json_values import Json, to_pointer
from openapi_mcp.model.problem import SourceLocation

_BUNDLED_KEY = "x-bundled"


class Bundle:
    """A copy of a spec with its external files under `x-bundled` and all refs local. Broken refs stay broken."""

    def __init__(self, document_set: DocumentSet) -> None:
        self._document_set = document_set
        self._external_documents = {
            document_set.get_relative_name(document): document for document in document_set.documents.values()
        }
        del self._external_documents[""]  # the root document's relative name is empty
        self.value: Json = self._copy_node(document_set.root)
        if self._external_documents:
            self.value[_BUNDLED_KEY] = {
                name: self._copy_node(document.root) for name, document in self._external_documents.items()
            }

    def get_source(self, path: list[str]) -> SourceLocation:
        """Return the original file and JSON pointer of the value at `path` in the bundle."""
        if len(path) > 1 and path[0] == _BUNDLED_KEY and path[1] in self._external_documents:
            return SourceLocation(self._external_documents[path[1]].file, to_pointer(path[2:]))
        return SourceLocation(self._document_set.root.document.file, to_pointer(path))

    def _copy_node(self, node: Node) -> Any:
        if isinstance(node.value, list):
            return [self._copy_node(item) for item in node.list_items()]
        if isinstance(node.value, dict):
            # Refs are rewritten relative to the bundle's root, so base URIs must be removed.
            dropped_keys = ("$id", "$self") if node.path in node.document.base_uris else ()
            return {key: self._copy_node(member) for key, member in node.iter_members() if key not in dropped_keys}
        in_mapping = node.path[-3:-1] == ("discriminator", "mapping")
        if isinstance(node.value, str) and (node.path[-1:] == ("$ref",) or in_mapping):
            return self._to_local_ref(node)
        return node.value

    def _to_local_ref(self, node: Node) -> str:
        ref = node.value
        if node.path[-1] != "$ref" and not is_ref(ref):  # a discriminator mapping value can be a schema name
            schemas_path = "definitions" if "swagger" in self._document_set.root else "components/schemas"
            ref = f"#/{schemas_path}/{ref}"
        try:
            target = node.document.resolve_ref(node, ref)
        except SpecError:
            return f"#/{_BUNDLED_KEY}/missing/{quote(node.value, safe='')}"
        file = self._document_set.get_relative_name(target.document)
        path = (_BUNDLED_KEY, file, *target.path) if file else target.path
        return "#" + quote(to_pointer(path), safe="/~$")
