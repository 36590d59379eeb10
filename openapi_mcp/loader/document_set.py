"""Loads the documents of one spec and resolves the refs between them."""

import posixpath
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import unquote, urljoin

from openapi_mcp.config.settings import ApiConfig
from openapi_mcp.documents.limits import MAX_DOCUMENT_BYTES, MAX_SPEC_FILES
from openapi_mcp.documents.parse import decode_document, format_path, parse_document, parse_strict_json, read_bytes
from openapi_mcp.loader.login import DocumentLogin, DocumentToken
from openapi_mcp.loader.node import Document, Node
from openapi_mcp.loader.overlay import apply_overlay
from openapi_mcp.loader.ref_policy import RefPolicy, to_file_path, to_uri
from openapi_mcp.loader.version_detection import is_viewer_page, reject_markup
from openapi_mcp.model.errors import SpecError, format_suggestion
from openapi_mcp.model.json_values import from_pointer
from openapi_mcp.model.problem import Problem, SourceLocation
from openapi_mcp.model.urls import is_url, strip_url_secrets

if TYPE_CHECKING:
    from openapi_mcp.loader.fetch import DocumentFetcher

# Most specs are one file with no identifiers. Searching the raw bytes avoids traversing those.
_EXTERNAL_REF_OR_ID = re.compile(rb"""\$(?:ref['"]?\s*:\s*['"]?[^#'"\s]|(?:id|self|anchor|dynamicAnchor)['"]?\s*:)""")
# Finds a file name within 500 characters of a discriminator: 1,500 bytes of UTF-8 in any common script.
_MAPPING_TO_FILE = re.compile(rb"discriminator(?s:.{0,1500}?)\.(json|ya?ml)")
# Under these keys, `example` is a user-defined name. Elsewhere it holds sample data, whose refs are ignored.
_NAME_MAP_KEYS = frozenset(
    "properties schemas definitions $defs parameters responses requestBodies headers pathItems mediaTypes".split()
)
_TEXT_FILE_SUFFIXES = (".md", ".markdown", ".txt")


class DocumentSet:
    """The files of one spec. All are read in the constructor, so later edits cannot affect a running bridge."""

    def __init__(
        self, api: ApiConfig, text: str | None, login: DocumentLogin | None, token: DocumentToken | None
    ) -> None:
        self._login = login
        self._token = token
        self.problems: dict[Problem, None] = {}
        self.documents: dict[str, Document] = {}
        self.overlays: list[Document] = []
        self._api = api
        self._fetcher: DocumentFetcher | None = None
        self.read_errors: dict[str, SpecError] = {}  # by URI
        self._nodes_by_uri: dict[str, Node] = {}  # by the URI from `$id`, `$self` or an anchor
        self._ref_cache: dict[tuple[Document, str, str], Node] = {}
        self._uris_to_scan: set[str] = set()
        self._total_bytes = 0
        try:
            self.root = self._read_root(text).root
            self._ref_policy = RefPolicy(self.root.document.uri, api.ref_root)
            self._read_referenced_files()
        finally:
            if self._fetcher:
                self._fetcher.close()

    @property
    def etags_by_uri(self) -> dict[str, str]:
        """The ETag of every URI that was requested. It is empty if there is none or the read failed."""
        etags = {document.uri: document.etag for document in (*self.documents.values(), *self.overlays)}
        return dict.fromkeys(self.read_errors, "") | etags

    def create_fetcher(self) -> DocumentFetcher:
        """Create a fetcher with the credentials that this spec is loaded with. The caller closes it."""
        from openapi_mcp.loader.fetch import DocumentFetcher  # httpx is slow to import

        return DocumentFetcher(self._api, self._login, self._token)

    def get_relative_name(self, document: Document) -> str:
        """Return the path of `document` relative to the root document's directory, or "" for the root document."""
        if document is self.root.document:
            return ""
        return unquote(posixpath.relpath(f"/{document.uri}", posixpath.dirname(f"/{self.root.document.uri}")))

    def resolve_ref(self, node: Node, ref: str) -> Node:
        document = node.document
        base_uri = _get_base_uri(node) if document.base_uris else document.uri
        key = (document, base_uri, ref)
        target = self._ref_cache.get(key)
        if target is None:
            try:
                target = self._ref_cache[key] = self._find_ref_target(node, base_uri, ref)
            except RecursionError:
                message = f"The $ref {ref!r} is circular."
                raise node.make_error("ref-loop", message, "Make it refer to a definition.", values=(ref,)) from None
        return target

    def _find_ref_target(self, node: Node, base_uri: str, ref: str) -> Node:
        address, _, fragment = ref.strip().partition("#")
        if address:
            search_roots = [
                self._nodes_by_uri.get(_join_uri(base_uri, address)) or self._get_file_root(node, base_uri, address)
            ]
        else:
            # The standard resolves against the nearest `$id`, but authors often mean the file or the root document.
            file_root = node.document.root
            search_roots = [self._nodes_by_uri.get(base_uri, file_root), file_root, self.root]
        for search_root in search_roots:
            for fragment_variant in (unquote(fragment), fragment):
                if fragment_variant and not fragment_variant.startswith("/"):
                    # Either an anchor or a JSON pointer without its leading slash.
                    anchor_target = self._nodes_by_uri.get(f"{_get_base_uri(search_root)}#{fragment_variant}")
                    target = anchor_target or _resolve_pointer(search_root, f"/{fragment_variant}")
                else:
                    target = _resolve_pointer(search_root, fragment_variant)
                if target is not None:
                    return target
        parent_pointer, _, name = unquote(fragment).rpartition("/")
        parent = _resolve_pointer(search_roots[0], parent_pointer)
        hint = format_suggestion(name, parent.value) if parent and isinstance(parent.value, dict) else ""
        raise node.make_error(
            "ref-missing",
            f"The $ref {ref!r} has no target.",
            hint.strip() or "Correct or remove it.",
            values=(ref,),
        )

    def _get_file_root(self, node: Node, base_uri: str, address: str) -> Node:
        """Return the root node of the file at `address`. Raises SpecError with the cause if it was not loaded."""
        uri = _resolve_file_uri(node.document, base_uri, address)
        if uri in self.documents:
            return self.documents[uri].root
        if uri in self.read_errors:
            problem = self.read_errors[uri].problem
            if problem.code == "unreadable":
                raise node.make_error(
                    "ref-missing",
                    f"The $ref {address!r} cannot be resolved. {problem.message}",
                    reason="unreadable",
                    values=(address,),
                )
            raise self.read_errors[uri]
        message = f"The $ref {strip_url_secrets(address)!r} is outside the spec's directory, git work tree or origin."
        raise node.make_error(
            "ref-out-of-bounds",
            message,
            "If you trust that location, allow it with --ref-root.",
            values=(strip_url_secrets(address),),
        )

    def _read_root(self, text: str | None) -> Document:
        """Read the root document, from `text` if provided, and apply the overlays."""
        if text is None:
            root = self._read_document(to_uri(self._api.spec), is_root=True)
        else:
            root = self._parse_document("memory:/spec", self._api.spec, text.encode())
        self.documents[root.uri] = root
        for location in self._api.overlays:
            overlay = self._read_document(to_uri(location))
            self.overlays.append(overlay)
            self._uris_to_scan.add(root.uri)  # an overlay can add refs that are not in the raw text
            root.value = apply_overlay(root.value, overlay.root)
        return root

    def _read_referenced_files(self) -> None:
        """Read all transitively referenced files. A read error is raised only when a ref to that file is resolved."""
        pending = [self.root.document]
        while pending:
            document = pending.pop()
            if document.uri not in self._uris_to_scan:
                continue
            # Finish the scan first, because an address can refer to an `$id` later in the file.
            for base_uri, address in list(self._scan_refs(document.root, document.uri)):
                uri = _resolve_file_uri(document, base_uri, address)
                is_known = (
                    uri in self.documents
                    or uri in self.read_errors
                    or _join_uri(base_uri, address) in self._nodes_by_uri
                )
                if is_known or not self._ref_policy.is_allowed(uri):
                    continue
                self._check_limits()
                try:
                    self.documents[uri] = self._read_document(uri, is_referenced=True)
                    pending.append(self.documents[uri])
                except SpecError as error:
                    self.read_errors[uri] = error

    def _check_limits(self) -> None:
        if len(self.documents) + len(self.read_errors) >= MAX_SPEC_FILES or self._total_bytes > MAX_DOCUMENT_BYTES:
            message = (
                f"The spec has more than {MAX_SPEC_FILES:,} files or {MAX_DOCUMENT_BYTES // 1_000_000} MB in total."
            )
            raise SpecError("limit", SourceLocation(self.root.document.file), message)

    def _scan_refs(self, node: Node, base_uri: str) -> Iterator[tuple[str, str]]:
        """Record the identifiers and anchors under `node`, and yield the base URI and address of each external ref."""
        if node.path[-1:] == ("example",) and len(node.path) > 1 and node.path[-2] not in _NAME_MAP_KEYS:
            return
        identifier = node.get("$id") or None
        if identifier is None and not node.path:
            identifier = node.get("$self")
        if isinstance(identifier, str) and not identifier.startswith("#"):
            base_uri = _join_uri(base_uri, identifier.partition("#")[0])
            node.document.base_uris[node.path] = base_uri
            self._nodes_by_uri.setdefault(base_uri, node)
        for keyword in ("$anchor", "$dynamicAnchor"):
            if isinstance(anchor := node.get(keyword), str):
                self._nodes_by_uri.setdefault(f"{base_uri}#{anchor}", node)
        for ref in _collect_refs(node):
            if address := ref.strip().partition("#")[0]:
                yield base_uri, address
        for child in node.list_items() or (member for _, member in node.iter_members()):
            if isinstance(child.value, (dict, list)):
                yield from self._scan_refs(child, base_uri)

    def _read_document(self, uri: str, *, is_root: bool = False, is_referenced: bool = False) -> Document:
        """Read a file or URL. `is_referenced` marks a `uri` from a ref, which is less trusted than the user's.

        With `is_root`, the URL of a viewer page stands for the spec that the page displays.
        """
        if not is_url(uri):
            path = to_file_path(uri)
            if is_referenced and path.exists() and not path.is_file():
                raise SpecError("unreadable", SourceLocation(format_path(path)), "The path is not a regular file.")
            return self._parse_document(uri, format_path(path), read_bytes(path), is_referenced=is_referenced)
        self._fetcher = self._fetcher or self.create_fetcher()
        download = self._fetcher.fetch(uri, is_redirect_allowed=self._ref_policy.is_allowed if is_referenced else None)
        is_embedded = False
        if is_root and is_viewer_page(download.data):
            from openapi_mcp.loader.discovery import discover_spec

            download, is_embedded = discover_spec(uri, download, self._fetcher)
            uri = download.url
        document = self._parse_document(
            download.url, strip_url_secrets(uri), download.data, download.etag, is_referenced=is_referenced
        )
        document.is_embedded = is_embedded
        return document

    def _parse_document(
        self, uri: str, file: str, data: bytes, etag: str = "", *, is_referenced: bool = False
    ) -> Document:
        self._total_bytes += len(data)
        if is_referenced and uri.endswith(_TEXT_FILE_SUFFIXES):
            return Document(uri, file, data, decode_document(data, file), self.resolve_ref, self.problems, etag)
        utf8_data = data
        parsed = parse_strict_json(data)
        if parsed is None:
            text = decode_document(data, file)
            reject_markup(text, file)
            parsed = parse_document(text, file)
            utf8_data = text.encode()
        if _EXTERNAL_REF_OR_ID.search(utf8_data) or _MAPPING_TO_FILE.search(utf8_data):
            self._uris_to_scan.add(uri)
        self.problems.update(dict.fromkeys(parsed.problems))
        return Document(uri, file, data, parsed.value, self.resolve_ref, self.problems, etag)


def is_ref(target: str) -> bool:
    """Return whether the discriminator mapping value `target` is a ref rather than a schema name."""
    return "/" in target or "#" in target or target.endswith((".json", ".yaml", ".yml"))


def _collect_refs(node: Node) -> list[str]:
    """Return the node's `$ref` and, if the node is a discriminator mapping, the refs among its values."""
    ref = node.ref
    refs = [ref] if ref else []
    if node.path[-2:] == ("discriminator", "mapping"):
        refs += [
            entry.value for _, entry in node.iter_members() if isinstance(entry.value, str) and is_ref(entry.value)
        ]
    return refs


def _resolve_pointer(node: Node, pointer: str) -> Node | None:
    """Return the node at a JSON `pointer`. An intermediate `$ref` is followed unless the next token is its sibling."""
    if pointer == "/":
        return node
    for token in from_pointer(pointer):
        if token not in node:
            node = node.follow_refs()
        if token in node:
            node = node.get_child(token)
        elif isinstance(node.value, list) and token.isdecimal() and int(token) < len(node.value):
            node = Node(node.value[int(token)], node.document, (*node.path, token))
        else:
            return None
    return node


def _resolve_file_uri(document: Document, base_uri: str, address: str) -> str:
    """Return the URI from which to read `address`.

    A root `$self` or `$id` is the document's published URI. An address under that URI's directory is resolved relative
    to the document's actual location.
    """
    address = address.replace("\\", "/")
    if published_uri := document.base_uris.get(()):
        published_directory = _join_uri(published_uri, ".")
        absolute_uri = _join_uri(base_uri, address)
        if absolute_uri.startswith(published_directory):
            address = absolute_uri.removeprefix(published_directory)
    uri = _join_uri(document.uri, address)
    return to_file_path(uri).as_uri() if uri.startswith("file:///") else uri


def _get_base_uri(node: Node) -> str:
    """Return the base URI for refs at `node`: the nearest enclosing `$id` or `$self`, or the document's URI."""
    base_uris = node.document.base_uris
    for length in range(len(node.path), -1, -1):
        if node.path[:length] in base_uris:
            return base_uris[node.path[:length]]
    return node.document.uri


def _join_uri(base: str, address: str) -> str:
    try:
        return urljoin(base, address)
    except ValueError:
        return address
