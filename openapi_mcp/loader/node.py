"""Parsed documents, and nodes that pair a value with its location in a document."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from openapi_mcp.documents.parse import decode_document
from openapi_mcp.model.errors import SpecError
from openapi_mcp.model.json_values import as_text, to_pointer
from openapi_mcp.model.problem import Problem, Severity, SourceLocation

_MAX_REF_HOPS = 100
_BOOLEAN_STRINGS = {"true": True, "yes": True, "false": False, "no": False}


@dataclass(eq=False)
class Document:
    uri: str
    file: str
    data: bytes  # not decoded, because one emoji makes a str use four bytes per character
    value: Any
    resolve_ref: Callable[[Node, str], Node]
    problems: dict[Problem, None]  # an ordered set, shared by all documents of a spec
    etag: str = ""
    is_embedded: bool = False  # whether `data` was extracted from the viewer page or script at `uri`
    # Base URIs from `$self` and `$id`, by the path of the object that declares each.
    base_uris: dict[tuple[str, ...], str] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return decode_document(self.data, self.file)

    @property
    def root(self) -> Node:
        return Node(self.value, self)

    def report_as_warning(self, error: SpecError) -> None:
        """Record a recoverable `error` as a warning."""
        self.problems[error.problem.as_warning()] = None

    def tolerate_broken_ref(self, error: SpecError, consequence: str) -> None:
        """Record `error` with its `consequence` if it is about a ref that has no target, and raise it otherwise."""
        if error.problem.code not in ("ref-missing", "ref-loop"):
            raise error
        self.problems[replace(error.problem, message=f"{error.problem.message} {consequence}")] = None


class Node:
    """A JSON value and its location.

    `node[key]` follows `$ref`s anywhere, even where the standard allows none, because authors expect that. A missing
    member is a node whose value is None.
    """

    __slots__ = ("document", "path", "value")

    def __init__(self, value: Any, document: Document, path: tuple[str, ...] = ()) -> None:
        self.value = value
        self.document = document
        self.path = path

    def __bool__(self) -> bool:
        return bool(self.value)

    def __contains__(self, key: str) -> bool:
        return isinstance(self.value, dict) and key in self.value

    def __getitem__(self, key: str) -> Node:
        return self.get_child(key).follow_refs()

    def get_child(self, key: str) -> Node:
        """Return the member `key` without following its `$ref`."""
        return Node(self.value.get(key) if isinstance(self.value, dict) else None, self.document, (*self.path, key))

    def get(self, key: str) -> Any:
        return self.value.get(key) if isinstance(self.value, dict) else None

    @property
    def ref(self) -> str | None:
        ref = self.value.get("$ref") if isinstance(self.value, dict) else None
        return ref if isinstance(ref, str) else None

    def follow_refs(self) -> Node:
        node = self
        hops = 0
        while (ref := node.ref) is not None:
            node = node.document.resolve_ref(node, ref)
            hops += 1
            if hops > _MAX_REF_HOPS:
                raise self.make_error(
                    "ref-loop",
                    f"The $ref {self.ref!r} is circular, or starts a chain of over {_MAX_REF_HOPS} refs.",
                    "Make it refer to a definition.",
                    values=(self.ref or "",),
                )
        return node

    def iter_members(self) -> Iterator[tuple[str, Node]]:
        """Yield an object's keys and nodes. Refs are not followed, so a broken ref affects only its own member."""
        if isinstance(self.value, dict):
            for key, value in self.value.items():
                yield key, Node(value, self.document, (*self.path, key))

    def list_items(self) -> list[Node]:
        if not isinstance(self.value, list):
            return []
        return [Node(value, self.document, (*self.path, str(index))) for index, value in enumerate(self.value)]

    def with_value(self, value: Any) -> Node:
        """Return a node for a synthetic `value` at this location, where its refs resolve and problems are reported."""
        return Node(value, self.document, self.path)

    def get_string(self, key: str) -> str:
        """Return the scalar member `key` as text.

        Any other value, or a broken ref, gives "", so that an invalid description cannot make an operation fail.
        """
        value = self.get(key)
        if isinstance(value, str) and value.isascii():
            return value
        if isinstance(value, dict):
            try:
                value = self[key].value
            except SpecError:
                return ""
        if value is None or isinstance(value, (dict, list)):
            return ""
        return as_text(value).encode(errors="ignore").decode()  # drops lone surrogates, which JSON allows

    def get_strings(self, key: str) -> tuple[str, ...]:
        value = self.get(key)
        values = value if isinstance(value, list) else [value]
        return tuple(as_text(item) for item in values if isinstance(item, (str, int, float)))

    def get_bool(self, key: str) -> bool | None:
        value = self.get(key)
        if isinstance(value, str):
            return _BOOLEAN_STRINGS.get(value.lower())
        return value if isinstance(value, bool) else None

    @property
    def source(self) -> SourceLocation:
        return SourceLocation(self.document.file, to_pointer(self.path))

    def make_error(
        self, code: str, message: str, fix: str = "", *, reason: str = "", values: tuple[str, ...] = ()
    ) -> SpecError:
        return SpecError(code, self.source, message, fix, reason=reason, values=values)

    def report_warning(
        self, code: str, message: str, fix: str, *, reason: str = "", values: tuple[str, ...] = ()
    ) -> None:
        """Record a warning for a spec mistake that does not prevent serving the operation."""
        problem = Problem(code, Severity.WARNING, self.source, message, fix, reason=reason, values=values)
        self.document.problems[problem] = None
