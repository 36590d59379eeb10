"""Determines when each field of an object is required: always, only if another field is given, or never."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from openapi_mcp.ci.changes import format_names
from openapi_mcp.model.json_values import Schema


class FieldRequirements:
    """The `required` and `dependentRequired` rules of `schemas`, all of which apply to one object."""

    def __init__(self, schemas: Iterable[Schema]) -> None:
        self.required: set[str] = set()  # includes the fields that a required field depends on
        self._triggers: dict[str, set[str]] = defaultdict(set)
        for schema in schemas:
            self.required.update(schema.get("required", ()))
            for trigger, dependents in schema.get("dependentRequired", {}).items():
                for name in set(dependents) - {trigger}:
                    self._triggers[name].add(trigger)
        while implied := {name for name in self.conditional if self._triggers[name] & self.required}:
            self.required |= implied

    @property
    def conditional(self) -> set[str]:
        """The fields that are required only if another field is given."""
        return self._triggers.keys() - self.required

    def get_triggers(self, name: str) -> set[str]:
        """Return the fields whose presence makes the field `name` required."""
        return self._triggers.get(name, set())


def describe_triggers(triggers: Collection[str]) -> str:
    prefix = "any of " if len(triggers) > 1 else ""
    return f"when {prefix}{format_names(sorted(triggers))} is given"
