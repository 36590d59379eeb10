"""Known reasons why openapi-core and the bridge disagree about a request.

Each rule is based on the OpenAPI standard and the specs that it matches. A mismatch that matches no rule fails the
encoding benchmark.
"""

import re
from urllib.parse import unquote

from openapi_mcp.loader.keywords import is_valid_pattern

DECODER_LIMITATION = "inconclusive: openapi-core"
SPEC_DEFECT = "inconclusive: the spec"
LENIENCY = "intentionally lenient:"
_PYTHON_TYPES = {"array": list, "string": str, "number": int | float, "integer": int, "boolean": bool}


class Mismatch:
    """One disagreement. `finding` is an openapi-core error, or a (name, sent value, decoded value) tuple."""

    def __init__(self, tool, operation, arguments, request, finding):
        self.tool, self.operation, self.request, self.arguments = tool, operation, request, arguments
        self.is_value_changed = isinstance(finding, tuple)
        name, self.sent, self.decoded = finding if self.is_value_changed else (getattr(finding, "name", ""), None, None)
        self.cause = None if self.is_value_changed else finding.__cause__ or finding
        self.errors = list(getattr(self.cause, "schema_errors", ()))
        key = next(
            (key for key, binding in tool.request_template.parameters.items() if name in (key, binding.name)), None
        )
        self.name, self.binding, self.value = name, tool.request_template.parameters.get(key), arguments.get(key)
        self.in_body = not self.binding and (self.is_value_changed or "Body" in type(finding).__name__)
        self.body_kind = tool.request_template.body.kind if tool.request_template.body and self.in_body else ""

    def has_error_type(self, name_fragment):
        """Return whether the class name of the underlying error contains `name_fragment`."""
        return name_fragment in type(self.cause).__name__

    def has_only_errors(self, keyword, predicate=lambda _: True):
        """Return whether there are schema errors, and all are for `keyword` and satisfy `predicate`."""
        return bool(self.errors) and all(error.validator == keyword and predicate(error) for error in self.errors)


def _enum_contradicts_type(error):
    """Return whether an `enum` value is not of the schema's `type`, which makes that value impossible to send."""
    return not all(
        isinstance(value, _PYTHON_TYPES.get(str(error.schema.get("type")), object)) for value in error.validator_value
    )


def _is_read_only(error):
    field = error.schema.get("properties", {}).get(re.match(r"'(.*)' is a required", error.message)[1], {})
    return "readOnly" in str(field) or "$ref" in field


def _is_undefined_style(mismatch):
    if mismatch.body_kind == "form":
        return any(
            encoding.style == "deepObject" for encoding in mismatch.tool.request_template.body.encodings.values()
        )
    value = mismatch.value
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    is_deep_object = mismatch.binding and mismatch.binding.encoding.style == "deepObject"
    return (is_deep_object and (not isinstance(mismatch.value, dict) or mismatch.has_error_type("Deserialize"))) or any(
        isinstance(member, dict | list) for member in members
    )


def _is_equal_as_text(sent, decoded):
    if isinstance(sent, list):
        return (
            isinstance(decoded, list)
            and len(sent) == len(decoded)
            and all(map(_is_equal_as_text, sent, decoded, strict=True))
        )
    return str(sent).lower() == str(decoded).lower()


def _is_unsupported_media_type(mismatch):
    media_type = mismatch.request.headers.get("content-type", "").partition(";")[0]
    is_raw_body = any(isinstance(error.instance, bytes) for error in mismatch.errors) or mismatch.has_error_type(
        "MediaTypeNotFound"
    )
    return mismatch.body_kind in ("text", "bytes", "xml", "lines") or (
        mismatch.body_kind == "json" and (media_type != "application/json" or is_raw_body)
    )


def _is_split_after_decoding(mismatch):
    if mismatch.has_error_type("PathNotFound"):
        return bool(re.search(r"%2F|%0A", mismatch.request.url.partition("?")[0]))
    return isinstance(mismatch.value, list) and any("," in str(item) for item in mismatch.value)


def _is_misread_union(mismatch):
    has_discriminator = any(
        "discriminator" in str(error.schema) or "could not be resolved" in error.message for error in mismatch.errors
    )
    is_list_union = isinstance(mismatch.value, list) and (
        mismatch.has_only_errors("oneOf") or mismatch.has_only_errors("anyOf") or mismatch.decoded == mismatch.value[0]
    )
    return has_discriminator or is_list_union


def _is_closed_all_of_error(error):
    """Return whether `error` comes from `additionalProperties` in or beside an `allOf`."""
    is_closed = "additionalProperties" in error.absolute_schema_path
    return is_closed and ("allOf" in error.absolute_schema_path or "allOf" in error.schema)


_RULES = {
    f"{SPEC_DEFECT} puts a query in its path key": lambda mismatch: (
        "?" in mismatch.operation.path and not mismatch.in_body
    ),
    f"{SPEC_DEFECT} has path variables with nothing between them": lambda mismatch: (
        "}{" in mismatch.operation.path and mismatch.binding and mismatch.binding.location == "path"
    ),
    f"{SPEC_DEFECT} requires a header that the HTTP client manages": lambda mismatch: (
        str(mismatch.name).lower() == "accept-encoding"
    ),
    f"{SPEC_DEFECT} gives a GET an optional body, which 3.0 ignores": lambda mismatch: (
        mismatch.in_body and mismatch.operation.method == "GET" and not mismatch.body_kind
    ),
    f"{SPEC_DEFECT} has an enum that contradicts its type": lambda mismatch: mismatch.has_only_errors(
        "enum", _enum_contradicts_type
    ),
    f"{SPEC_DEFECT} has a pattern that is not a regular expression": lambda mismatch: mismatch.has_only_errors(
        "pattern", lambda error: error.validator_value[0] == "/" or not is_valid_pattern(error.validator_value)
    ),
    f"{SPEC_DEFECT} marks an entire input read-only": lambda mismatch: mismatch.has_only_errors("readOnly"),
    f"{SPEC_DEFECT} has a value that its style does not define": _is_undefined_style,
    f"{SPEC_DEFECT} declares no type for a value that is sent as text": lambda mismatch: (
        mismatch.is_value_changed
        and (mismatch.binding or mismatch.body_kind == "form")
        and _is_equal_as_text(mismatch.sent, mismatch.decoded)
    ),
    f"{SPEC_DEFECT} allows reserved characters, so %41 means A": lambda mismatch: (
        mismatch.is_value_changed
        and mismatch.binding
        and mismatch.binding.encoding.allow_reserved
        and unquote(str(mismatch.sent)) == str(mismatch.decoded)
    ),
    f"{SPEC_DEFECT} puts an upload in the query": lambda mismatch: (
        mismatch.body_kind == "multipart" and mismatch.is_value_changed and mismatch.decoded is None
    ),
    f"{DECODER_LIMITATION} splits a path or a list after decoding it": _is_split_after_decoding,
    f"{DECODER_LIMITATION} cannot choose the branch of a union": _is_misread_union,
    f"{DECODER_LIMITATION} rejects an empty value": lambda mismatch: mismatch.has_error_type("Empty"),
    f"{DECODER_LIMITATION} does not find an exploded object": lambda mismatch: (
        isinstance(mismatch.value, dict) and not mismatch.errors and not mismatch.decoded
    ),
    f"{DECODER_LIMITATION} does not convert multipart fields from text": lambda mismatch: (
        mismatch.body_kind == "multipart" and not mismatch.is_value_changed
    ),
    f"{DECODER_LIMITATION} reads only the plain properties of a form": lambda mismatch: (
        mismatch.body_kind == "form"
        and (
            mismatch.has_only_errors("required")
            or mismatch.has_error_type("Deserialize")
            or (mismatch.is_value_changed and mismatch.decoded is None)
        )
    ),
    f"{DECODER_LIMITATION} does not decode this media type": _is_unsupported_media_type,
    f"{LENIENCY} an overlapping oneOf is an anyOf": lambda mismatch: mismatch.has_only_errors(
        "oneOf", lambda error: "each of" in error.message
    ),
    f"{LENIENCY} a part of an allOf allows the other parts' fields": lambda mismatch: (
        mismatch.errors and all(map(_is_closed_all_of_error, mismatch.errors))
    ),
    f"{LENIENCY} a read-only property is never required": lambda mismatch: mismatch.has_only_errors(
        "required", _is_read_only
    ),
    f"{LENIENCY} a PATCH does not need a full record": lambda mismatch: (
        mismatch.operation.method == "PATCH" and mismatch.has_only_errors("required")
    ),
    f"{LENIENCY} a flat union allows the other branches' fields": lambda mismatch: mismatch.has_only_errors(
        "oneOf", lambda error: any(cause.validator == "additionalProperties" for cause in error.context)
    ),
    f"{LENIENCY} a union's branch overrides the type above it": lambda mismatch: mismatch.has_only_errors(
        "type", lambda error: "oneOf" in error.schema or "anyOf" in error.schema
    ),
}


def explain_mismatch(*details):
    """Return the reason of the first rule that matches, or None. `details` are the arguments of Mismatch."""
    mismatch = Mismatch(*details)
    return next((reason for reason, matches in _RULES.items() if matches(mismatch)), None)
