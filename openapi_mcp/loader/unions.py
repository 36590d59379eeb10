"""Resolves `anyOf`, `oneOf` and discriminators into branches. A branch is a list of schemas to merge."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from openapi_mcp.loader.document_set import is_ref
from openapi_mcp.loader.node import Node
from openapi_mcp.model.errors import SpecError
from openapi_mcp.model.json_values import Schema, to_pointer
from openapi_mcp.schema.normal_form import UNION_KEYWORDS

type UnionBranch = list[Node]


class _Subtype(NamedTuple):
    schema: Node
    tag_values: list[str]  # the discriminator values that select this subtype


class UnionResolver:
    """Builds union branches. A "tag" is the discriminator property.

    `schemas_path` is the path of the named schemas, and `collect_parts` follows `$ref` and `allOf`.
    """

    def __init__(
        self, root: Node, schemas_path: tuple[str, ...], collect_parts: Callable[[Sequence[Node]], list[Node]]
    ) -> None:
        self._root = root
        self._schemas_path = schemas_path
        self._collect_parts = collect_parts

    def iter_unions(self, part: Node, all_parts: Sequence[Node]) -> Iterator[tuple[str, list[UnionBranch]]]:
        """Yield the keyword and branches of each union in `part`, which is one of a schema's `all_parts`."""
        for keyword in UNION_KEYWORDS:
            if keyword not in part:
                continue
            options = part[keyword].list_items()
            target_ids = [id(option.follow_refs().value) for option in options]
            # Skip the union if a subtype inherited it from its parent: that subtype is already one of the branches.
            if not options or any(id(other_part.value) in target_ids for other_part in all_parts):
                continue
            subtypes_by_id = self._resolve_mapping(part)
            branches = []
            for option, target_id in zip(options, target_ids, strict=True):
                tag_values = subtypes_by_id[target_id].tag_values if target_id in subtypes_by_id else []
                branches.append(self._build_tagged_branch(part, option, tag_values))
            if keyword == "oneOf" and self._is_mutually_exclusive(options):
                yield "oneOf", branches
            else:
                yield "anyOf", branches

    def build_subtype_branches(self, parent: Node) -> list[UnionBranch]:
        """Return a branch for each subtype of a `parent` with a discriminator, plus one for all other tag values."""
        tag = _get_discriminator_name(parent)
        if not tag or "oneOf" in parent or "anyOf" in parent:
            return []
        subtypes = sorted(self._find_subtypes(parent), key=lambda subtype: subtype.tag_values)
        if not subtypes:
            return []
        branches = [self._build_tagged_branch(parent, subtype.schema, subtype.tag_values) for subtype in subtypes]
        subtype_tag_values = sorted({value for subtype in subtypes for value in subtype.tag_values})
        fallback = parent.with_value({"properties": {tag: {"not": {"enum": subtype_tag_values}}}})
        return [*branches, [fallback]]

    def _find_subtypes(self, parent: Node) -> list[_Subtype]:
        """Return the schemas in the discriminator mapping and all descendants of `parent`.

        The tag value of an unmapped descendant is its `x-ms-discriminator-value` or its schema name.
        """
        subtypes = self._resolve_mapping(parent)
        visited_ids = {id(parent.value)}
        pending = [parent]
        while pending:
            for name, child in self._children_by_parent_id.get(id(pending.pop().value), ()):
                if id(child.value) not in visited_ids:
                    visited_ids.add(id(child.value))
                    pending.append(child)
                    tag_value = child.get_string("x-ms-discriminator-value") or name
                    subtypes.setdefault(id(child.value), _Subtype(child, [tag_value]))
        subtypes.pop(id(parent.value), None)
        return list(subtypes.values())

    def _build_tagged_branch(self, parent: Node, option: Node, tag_values: list[str]) -> UnionBranch:
        """Return the tag constraint followed by `option`, so that the option's own tag schema takes precedence."""
        tag = _get_discriminator_name(parent)
        if not tag:
            return [option]
        declarations = []
        for part in (parent, *self._collect_parts([option])):
            properties = part.get_child("properties")
            if tag in properties:
                declarations.append(properties[tag])
        if not tag_values and not declarations:
            return [option]
        tag_schema: Schema = {"enum": tag_values}
        for declaration in declarations:
            # Mapping keys are always strings. Setting `type` coerces them to the property's type.
            if declaration.get("type") in ("integer", "number", "boolean"):
                tag_schema["type"] = declaration.get("type")
        is_optional = "defaultMapping" in parent.get_child("discriminator")
        constraint = {"required": [] if is_optional else [tag], "properties": {tag: tag_schema} if tag_values else {}}
        return [parent.with_value(constraint), option]

    def _resolve_mapping(self, parent: Node) -> dict[int, _Subtype]:
        """Return the subtypes in the discriminator mapping of `parent`, by id() of their raw schema."""
        subtypes: dict[int, _Subtype] = {}
        for tag_value, entry in sorted(parent.get_child("discriminator").get_child("mapping").iter_members()):
            ref = str(entry.value)
            if not is_ref(ref):
                ref = f"#{to_pointer((*self._schemas_path, ref))}"
            try:
                target = entry.document.resolve_ref(entry, ref).follow_refs()
            except SpecError:
                message = f"The discriminator mapping for {tag_value!r} has no target."
                entry.report_warning("sloppy-schema", message, "Correct or remove it.", values=(tag_value,))
            else:
                subtypes.setdefault(id(target.value), _Subtype(target, [])).tag_values.append(tag_value)
        return subtypes

    @cached_property
    def _children_by_parent_id(self) -> dict[int, list[tuple[str, Node]]]:
        """The named schemas that inherit through `allOf`, by id() of the parent's raw schema."""
        named_schemas = self._root
        for key in self._schemas_path:
            named_schemas = named_schemas[key]
        children = defaultdict(list)
        for name, member in named_schemas.iter_members():
            try:
                child = member.follow_refs()
                for part in child.get_child("allOf").list_items():
                    children[id(part.follow_refs().value)].append((name, child))
            except SpecError:
                continue  # the error is reported where the schema is used
        return children

    def _is_mutually_exclusive(self, options: list[Node]) -> bool:
        """Return whether each option requires a property that no other option declares or requires.

        Most real `oneOf` branches overlap. Enforcing those would reject valid calls, so they are converted to `anyOf`.
        """
        branches = [self._collect_parts([option]) for option in options]
        requirements = []
        name_counts: Counter[str] = Counter()
        read_only: set[str] = set()
        for parts in branches:
            required = {name for part in parts for name in part.get_strings("required")}
            declared = {name for part in parts for name, _ in part.get_child("properties").iter_members()}
            requirements.append(required)
            name_counts.update(required | declared)
            for part in parts:
                read_only.update(_iter_read_only_names(part))
        unique_names = {name for name, count in name_counts.items() if count == 1} - read_only
        return all(required & unique_names for required in requirements)


def _iter_read_only_names(part: Node) -> Iterator[str]:
    return (
        name
        for name, member in part.get_child("properties").iter_members()
        if member.follow_refs().get("readOnly") is True
    )


def _get_discriminator_name(parent: Node) -> str:
    discriminator = parent.get("discriminator")
    return (
        discriminator
        if isinstance(discriminator, str)
        else parent.get_child("discriminator").get_string("propertyName")
    )
