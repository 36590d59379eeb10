"""Generates arguments from an advertised input schema, as a model would, using strings that need escaping."""

import math
import warnings

from rstr.xeger import Xeger

_SAMPLE_STRINGS = ("a b", "x&y=z", "50%", "é✓", "p+q", "#1?", "it's", 'say "hi"', "plain", "%41")
_FORMAT_EXAMPLES = {
    "date": "2027-01-02",
    "date-time": "2027-01-02T03:04:05+01:00",
    "uuid": "123e4567-e89b-12d3-a456-426614174000",
    "email": "a+b@example.com",
    "uri": "https://example.com/a?b=c",
    "byte": "YQ==",
}


def generate_value(schema, rng, optional_probability, *, ascii_only=False, depth=0):
    """Return a random value for `schema`.

    `optional_probability` is the probability of including an optional field. `ascii_only` is for header values.
    """
    if "anyOf" in schema:
        return generate_value(
            rng.choice(schema["anyOf"][:2]), rng, optional_probability, ascii_only=ascii_only, depth=depth
        )
    if "enum" in schema:
        return rng.choice(schema["enum"])
    schema_type = schema["type"]
    if schema_type == "object":
        fields = schema.get("properties", {})
        names = [
            name
            for name in fields
            if name in schema.get("required", ()) or rng.random() < optional_probability / (1 + depth)
        ]
        return {
            name: generate_value(fields[name], rng, optional_probability, ascii_only=ascii_only, depth=depth + 1)
            for name in names
        }
    if schema_type == "array":
        count = min(max(schema.get("minItems", 0), 2), schema.get("maxItems", 2**31), 20)
        items = [
            generate_value(schema["items"], rng, optional_probability, ascii_only=ascii_only, depth=depth + 1)
            for _ in range(count)
        ]
        return items[:1] if schema.get("uniqueItems") and items[:1] == items[1:2] else items
    if schema_type in ("integer", "number"):
        return _generate_number(schema, rng)
    return (
        {"boolean": rng.random() < 0.5, "null": None}[schema_type]
        if schema_type != "string"
        else _generate_string(schema, rng, ascii_only)
    )


def _generate_number(schema, rng):
    low = math.ceil(schema.get("minimum", schema.get("exclusiveMinimum", -1) + 1))
    high = math.floor(schema.get("maximum", schema.get("exclusiveMaximum", low + 100) - 1))
    number = rng.randint(min(low, high), min(high, low + 99)) * (schema.get("multipleOf") or 1)
    return number + 0.25 if schema["type"] == "number" and number < high and "multipleOf" not in schema else number


def _generate_string(schema, rng, ascii_only):
    if "pattern" in schema:
        with warnings.catch_warnings(action="ignore"):
            try:
                return Xeger(rng).xeger(schema["pattern"])
            except Exception:  # rstr supports only some regex syntax; the bridge validates the fallback
                return "a"
    text = _FORMAT_EXAMPLES.get(schema.get("format")) or rng.choice(
        [candidate for candidate in _SAMPLE_STRINGS if candidate.isascii() or not ascii_only]
    )
    return text.ljust(min(schema.get("minLength", 0), 5000), "x")[: schema.get("maxLength")].strip() or "x"
