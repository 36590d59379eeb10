"""Describes in text the schema constraints whose keywords some hosts drop or reject."""

from openapi_mcp.model.description import Note
from openapi_mcp.model.json_values import Schema, as_text
from openapi_mcp.schema.flatten import ObjectBranch, ObjectFields, SchemaFlattener
from openapi_mcp.schema.normal_form import FALSE_SCHEMA

_MAX_INT32 = 2**31 - 1  # generators write this, or more, where there is no real maximum
_MAX_DISCRIMINATOR_VALUES = 3


def build_keyword_note(schema: Schema, description: str) -> str:
    """Return the `format`, bounds and `default` that `description` omits, as text. Codex drops these keywords."""
    sentences = []
    if "format" in schema and schema["format"] not in description.lower():
        sentences.append(f"Format {schema['format']}.")
    minimum, maximum = schema.get("minimum"), schema.get("maximum")
    if maximum is not None and str(maximum) not in description and maximum < _MAX_INT32:
        sentences.append(f"At most {maximum}." if minimum is None else f"From {minimum} to {maximum}.")
    if schema.get("default") not in (None, "", False, []) and "default" not in description.lower():
        sentences.append(f"Default {as_text(schema['default'])}.")
    return " ".join(sentences)


def build_required_together_note(dependent_required: dict[str, list[str]]) -> Note | None:
    """Return a note that lists the required fields of an optional body.

    Returns None unless every field in `dependent_required` depends on the same fields.
    """
    requirements = {tuple(names) for names in dependent_required.values()}
    if len(requirements) != 1:
        return None
    required = requirements.pop()
    if not all(name in dependent_required for name in required):
        return None
    return {"code": "required_body_fields", "fields": ", ".join(required)}


def describe_branches(branches: list[ObjectBranch], fields: ObjectFields, flattener: SchemaFlattener) -> list[str]:
    """Return the distinguishing fields of each branch, such as `kind=card, cvc, pan*`, without duplicates."""
    common_names = frozenset.intersection(*(branch.declared_names for branch in branches))
    groups = [_describe_branch(branch, common_names, fields, flattener) for branch in branches]
    return [group for group in dict.fromkeys(groups) if group]


def _describe_branch(
    branch: ObjectBranch, common_names: frozenset[str], fields: ObjectFields, flattener: SchemaFlattener
) -> str:
    names: list[str] = []
    for name in sorted(branch.declared_names | branch.required):
        schema = branch.properties.get(name, {})
        values = _get_enum_values(schema, flattener)
        is_discriminator = 0 < len(values) <= _MAX_DISCRIMINATOR_VALUES and values != _get_enum_values(
            fields.properties[name], flattener
        )
        if is_discriminator:
            names.insert(0, f"{name}={'/'.join(values)}")
        elif name in branch.required and name not in fields.required:
            names.append(f"{name}*")
        elif name not in common_names and schema != FALSE_SCHEMA:
            names.append(name)
    return ", ".join(names)


def _get_enum_values(schema: Schema, flattener: SchemaFlattener) -> list[str]:
    return sorted(
        {
            as_text(value)
            for alternative in flattener.flatten(schema).non_object_schemas
            for value in alternative.get("enum", ())
        }
    )
