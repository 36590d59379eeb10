"""Compares the arguments of two versions of a tool, to find the calls that become invalid or valid."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from openapi_mcp.ci.changes import BREAKING, COMPATIBLE, Change, diff_text
from openapi_mcp.ci.lock import LockedTool
from openapi_mcp.ci.narrowing import NarrowingChecker
from openapi_mcp.ci.requirements import FieldRequirements, describe_triggers
from openapi_mcp.model.json_values import Schema, dumps, to_canonical_bytes
from openapi_mcp.model.text import clean_text
from openapi_mcp.schema.flatten import ObjectFields, SchemaFlattener
from openapi_mcp.schema.normal_form import FALSE_SCHEMA, Definitions

_MAX_DETAIL_CHANGES = 12


class _SchemaPair(NamedTuple):
    """The old and new schemas of an argument, or of a field or item inside one."""

    path: str
    old: Schema
    new: Schema


class ArgumentDiff:
    """Compares tool arguments. Use one instance per API, so that shared definitions are compared once."""

    def __init__(self, old: Definitions, new: Definitions) -> None:
        self._narrowing_checker = NarrowingChecker(old, new)
        self.old_flattener = SchemaFlattener(old)
        self._new_flattener = SchemaFlattener(new)

    def compare(self, old: LockedTool, new: LockedTool) -> list[Change]:
        old_schema, new_schema = old.schema, new.schema
        if self._narrowing_checker.is_equivalent(old_schema, new_schema):
            return []
        old_arguments, new_arguments = old_schema["properties"], new_schema["properties"]

        changes = []
        for name in sorted(old_arguments.keys() - new_arguments.keys()):
            changes.append(_build_removed_change(name))
        requirement_changes = list(_diff_requirements(old, new))
        changes += [change for change in requirement_changes if change.impact is BREAKING]
        for name in sorted(old_arguments.keys() & new_arguments.keys()):
            changes.extend(self._diff_argument(name, old_arguments[name], new_arguments[name]))

        # A constraint across arguments, such as oneOf, can reject a call even if no single argument is narrowed.
        already_breaking = any(change.impact is BREAKING for change in changes)
        if not already_breaking and (reason := self._narrowing_checker.find_narrowing([old_schema], new_schema)):
            path = reason.path or "The call"
            changes.append(Change(BREAKING, "argument-narrowed", f"{path} {reason.text}."))

        for name in sorted(new_arguments.keys() - old_arguments.keys() - set(new.required)):
            changes.append(_build_added_change(name))
        changes += [change for change in requirement_changes if change.impact is not BREAKING]
        if not changes and self._narrowing_checker.reverse.find_narrowing([new_schema], old_schema):
            changes.append(Change(COMPATIBLE, "argument-widened", "More combinations of arguments are accepted."))
        return changes

    def _diff_argument(self, name: str, old: Schema, new: Schema) -> Iterator[Change]:
        if self._narrowing_checker.is_equivalent(old, new):
            return
        details = sorted(self._diff_details(_SchemaPair(name, old, new)), key=lambda change: change.impact.order)
        has_added_field = any(change.code == "argument-added" for change in details)
        if narrowing := self._narrowing_checker.find_narrowing([old], new):
            yield Change(BREAKING, "argument-narrowed", f"{narrowing.prefix_path(name).path} {narrowing.text}.")
        elif not has_added_field and (widening := self._narrowing_checker.reverse.find_narrowing([new], old)):
            yield Change(COMPATIBLE, "argument-widened", f"{widening.prefix_path(name).path} {widening.inverse_text}.")
        yield from details[:_MAX_DETAIL_CHANGES]
        if len(details) > _MAX_DETAIL_CHANGES:
            omitted_count = len(details) - _MAX_DETAIL_CHANGES
            yield Change(COMPATIBLE, "description-changed", f"{name} has more nested changes: {omitted_count}.")

    def _diff_details(self, argument: _SchemaPair) -> Iterator[Change]:
        """Yield the changes that do not affect validation, breadth first.

        These are fields added to or removed from an open object, descriptions, defaults and formats.
        """
        pending = deque([argument])
        seen: set[bytes] = set()
        while pending:
            path, old_schema, new_schema = pending.popleft()
            old, new = self.old_flattener.flatten(old_schema), self._new_flattener.flatten(new_schema)
            yield from diff_text(f"The description of {path}", clean_text(old.description), clean_text(new.description))
            if self._narrowing_checker.is_equivalent(old_schema, new_schema):
                continue
            key = to_canonical_bytes([old_schema, new_schema])
            if key in seen:
                continue
            if old.definition_names or new.definition_names:  # a cycle always passes through a definition
                seen.add(key)

            if len(old.non_object_schemas) == len(new.non_object_schemas) == 1:
                old_non_object, new_non_object = old.non_object_schemas[0], new.non_object_schemas[0]
                yield from _diff_annotations(path, old_non_object, new_non_object)
                if "items" in old_non_object and "items" in new_non_object:
                    pending.append(_SchemaPair(f"{path}[]", old_non_object["items"], new_non_object["items"]))
            if old.fields and new.fields:
                yield from _diff_field_names(path, old.fields, new.fields)
                pending.extend(_iter_common_fields(path, old.fields, new.fields))


def _diff_requirements(old: LockedTool, new: LockedTool) -> Iterator[Change]:
    """Yield a change for each argument that moves between optional, conditionally required and required."""
    before, after = FieldRequirements([old.schema]), FieldRequirements([new.schema])
    old_names, new_names = old.schema["properties"].keys(), new.schema["properties"].keys()
    body_names = new_names - new.request_template.parameters.keys()
    for name in sorted(new_names | after.required):
        old_triggers, new_triggers = before.get_triggers(name), after.get_triggers(name)
        # A required field of an optional body depends on every field of that body, including itself.
        depends_on_itself = name in new.body.get("dependentRequired", {}).get(name, ())
        is_body_requirement = depends_on_itself and new_triggers >= body_names - {name}
        condition = "when a request body is sent" if is_body_requirement else describe_triggers(new_triggers)
        if name in after.required:
            if name not in before.required:
                yield Change(BREAKING, "argument-required", f"{name} is now required.")
        elif name not in before.required and (new_triggers - old_triggers) & old_names:
            yield Change(BREAKING, "argument-narrowed", f"{name} is now required {condition}.")
        elif name in before.required or (old_triggers - new_triggers) & new_names:
            state = f"required only {condition}" if new_triggers else "optional"
            yield Change(COMPATIBLE, "argument-widened", f"{name} is now {state}.")


def _build_removed_change(path: str) -> Change:
    return Change(BREAKING, "argument-removed", f"{path} is removed.")


def _build_added_change(path: str) -> Change:
    return Change(COMPATIBLE, "argument-added", f"{path} is added.")


def _diff_annotations(path: str, old: Schema, new: Schema) -> Iterator[Change]:
    for keyword in ("default", "format", "deprecated"):
        old_value, new_value = old.get(keyword), new.get(keyword)
        if old_value == new_value:
            continue
        # Replacing a default changes the behavior of calls that omit the argument.
        default_replaced = keyword == "default" and "null" not in (dumps(old_value), dumps(new_value))
        impact = BREAKING if default_replaced else COMPATIBLE
        message = f"The {keyword} of {path} changes from {dumps(old_value)} to {dumps(new_value)}."
        yield Change(impact, "behaviour-changed", message)


def _get_allowed_names(fields: ObjectFields) -> set[str]:
    return {name for name, schema in fields.properties.items() if schema != FALSE_SCHEMA}


def _diff_field_names(path: str, old: ObjectFields, new: ObjectFields) -> Iterator[Change]:
    old_names, new_names = _get_allowed_names(old), _get_allowed_names(new)
    for name in sorted(old_names - new_names):
        yield _build_removed_change(f"{path}.{name}")
    for name in sorted(new_names - old_names):
        yield _build_added_change(f"{path}.{name}")


def _iter_common_fields(path: str, old: ObjectFields, new: ObjectFields) -> Iterator[_SchemaPair]:
    for name in sorted(_get_allowed_names(old) & _get_allowed_names(new)):
        yield _SchemaPair(f"{path}.{name}", old.properties[name], new.properties[name])
    if isinstance(old.additional_properties, dict) and isinstance(new.additional_properties, dict):
        yield _SchemaPair(f"{path}.*", old.additional_properties, new.additional_properties)
