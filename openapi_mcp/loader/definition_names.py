"""Generates schema definition names. Lock files store them, so they must not depend on key order in the spec."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from openapi_mcp.loader.composition import get_ref
from openapi_mcp.loader.document_set import DocumentSet
from openapi_mcp.loader.node import Node
from openapi_mcp.model.json_values import compute_digest

# `--` is reserved as the hash separator, so that a generated name cannot collide with a name in the spec.
_UNSAFE_NAME_CHARS = re.compile(r"[^A-Za-z0-9_.-]+|--+")
_LOCATION_HASH_CHARS = 8
_CONTENT_HASH_CHARS = 12


def build_name_from_location(target: Node, schemas_path: tuple[str, ...], document_set: DocumentSet) -> str:
    """Name the `target` of a ref. A schema directly under `schemas_path` in the root file keeps its own name."""
    file = document_set.get_relative_name(target.document)
    label = target.path[-1] if target.path else PurePosixPath(file).stem
    safe_label = _UNSAFE_NAME_CHARS.sub("_", label)
    if not file and target.path[:-1] == schemas_path and safe_label == label:
        return label
    return f"{safe_label}--{compute_digest([file, target.path], _LOCATION_HASH_CHARS)}"


def build_name_from_content(nodes: Sequence[Node], merge_depth: int, document_set: DocumentSet) -> str:
    """Name the merge of `nodes` by a content hash. Their location matters only if their document has a base URI."""
    label = _UNSAFE_NAME_CHARS.sub("_", _find_first_ref(nodes).rpartition("/")[2])
    content = [(document_set.get_relative_name(node.document), _with_required_sorted(node.value)) for node in nodes]
    scoped_paths = [node.path for node in nodes if node.document.base_uris]
    return f"{label}--{compute_digest([content, scoped_paths, merge_depth], _CONTENT_HASH_CHARS)}"


def _find_first_ref(nodes: Sequence[Node]) -> str:
    for node in nodes:
        for part in (node, *node.get_child("allOf").list_items()):
            if ref := get_ref(part):
                return ref
    return ""


def _with_required_sorted(value: object) -> object:
    if isinstance(value, list):
        return list(map(_with_required_sorted, value))
    if not isinstance(value, dict):
        return value
    copy: dict[str, object] = {}
    for key, member in value.items():
        if key == "required" and isinstance(member, list):
            copy[key] = sorted(member, key=str)
        else:
            copy[key] = _with_required_sorted(member)
    return copy
