"""Lists values for an argument that is not an ID: those that the spec documents, and guesses from its name and type."""

import math
import re
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from openapi_mcp.contract.id_fields import Variable
from openapi_mcp.contract.rows import iter_leaves
from openapi_mcp.executor.redaction.redactor import REDACTED
from openapi_mcp.mapper.paging import InputRole, classify_input, to_spaced_words
from openapi_mcp.model.json_values import Schema, to_canonical_bytes
from openapi_mcp.schema.normal_form import get_schema_types
from openapi_mcp.search.id_sources import is_id_name

_MAX_DOCUMENTED_VALUES = 10
_MAX_GUESSES = 4
_RANGE_DAYS = 7
_PAGE_SIZE = 20
# These patterns match lowercase words separated by spaces.
_START_WORD = re.compile(r"\b(from|start|since|after|begin|min|gte?)\b")
_DATE_NAME = re.compile(r"(.* )?(date|day|month|year|time|timestamp)( .*)?|from|to|since|until|start|end|on")
_SEARCH_NAME = re.compile(r"(search )?(q|query|search|term|text|keywords?|prefix|phrase|name)")
_ISO_DATE = re.compile(r"(19[7-9]\d|2\d{3})-(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])", re.ASCII)  # days that every month has


def list_documented_values(variable: Variable, examples: list[Any]) -> list[Any]:
    """Return the examples, defaults and enum values of `variable`. A boolean has false, which switches nothing on."""
    values = [*examples, *([value] for item in variable.item_schemas for value in item.get("enum", ()))]
    for schema in variable.schemas:
        values += [*schema.get("examples", ()), schema.get("default"), *schema.get("enum", ())]
        if get_schema_types(schema) == ["object"] and not schema.get("required"):
            values.append({})
        if get_schema_types(schema) == ["boolean"]:
            values.append(False)
    distinct = {to_canonical_bytes(value): value for value in values if value not in (None, "")}
    return list(distinct.values())[:_MAX_DOCUMENTED_VALUES]


def is_date(variable: Variable) -> bool:
    return any(_format_date(variable, schema, date.today()) for schema in variable.schemas)


def needs_known_rows(variable: Variable) -> bool:
    return is_date(variable) or bool(_SEARCH_NAME.fullmatch(to_spaced_words(variable.name)))


def guess_values(variable: Variable, known_rows: list[Any]) -> list[Any]:
    """Return plausible values for `variable`. Dates and search terms come from `known_rows`, so that they match data.

    Every date variable gets the same ranges in the same order, so `from` and `to` agree at each index.
    """
    leaves = [(path, value) for row in known_rows for path, value in iter_leaves(row) if isinstance(value, str)]
    words = to_spaced_words(variable.name)
    for schema in variable.schemas:
        types = get_schema_types(schema)
        if _format_date(variable, schema, date.today()):
            ranges = _list_date_ranges([value for _, value in leaves])
            return [
                _format_date(variable, schema, start if _START_WORD.search(words) else end) for start, end in ranges
            ]
        if is_id_name(variable.name) or variable.noun:
            continue
        if "integer" in types or "number" in types:
            return [_guess_number(variable, schema)]
        if "string" in types and _SEARCH_NAME.fullmatch(words):
            names = [value for path, value in leaves if re.search("name|title", "".join(path[-1:]), re.I)]
            terms = [term for name in names if REDACTED not in name for term in re.findall(r"^\w{3,}", name)]
            return [*list(dict.fromkeys(terms))[: _MAX_GUESSES - 1], "a" * max(schema.get("minLength", 1), 1)]
    return []


def _list_date_ranges(texts: list[str]) -> list[tuple[date, date]]:
    """Return the range of all dates in `texts`, then weeks that end with some of them, and the past week."""
    dates = sorted({date.fromisoformat(match[0]) for text in texts if (match := _ISO_DATE.match(text))})
    ends = [*dates[:: -math.ceil(len(dates) / _MAX_GUESSES) or 1], date.today()]
    weeks = [(end - timedelta(_RANGE_DAYS), end) for end in ends]
    return [(dates[0] - timedelta(1), dates[-1]), *weeks] if dates else weeks


def _format_date(variable: Variable, schema: Schema, day: date) -> str | int | None:
    """Return `day` in the form that `variable` takes, or None if it is not a date or a part of one."""
    words, types = to_spaced_words(variable.name), get_schema_types(schema)
    unit = words.rpartition(" ")[2]
    if "integer" in types:
        parts = {"year": day.year, "month": day.month, "day": day.day, "week": day.isocalendar().week}
        return parts.get(unit)
    if "string" not in types or not (schema.get("format", "").startswith("date") or _DATE_NAME.fullmatch(words)):
        return None
    timestamp = datetime.combine(day, time.max, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    if "format" in schema:
        return {"date": day.isoformat(), "date-time": timestamp}.get(schema["format"])
    by_unit = {"year": f"{day:%Y}", "month": f"{day:%Y-%m}", "time": timestamp, "timestamp": timestamp}
    forms = [by_unit.get(unit, day.isoformat()), day.isoformat(), f"{day:%Y-%m}", f"{day:%Y%m%d}", timestamp]
    return next(filter(variable.accepts, forms), None)


def _guess_number(variable: Variable, schema: Schema) -> int | float:
    role = classify_input((variable.name,)).role
    is_upper_bound = role is InputRole.SIZE or re.search(r"\b(max|radius|days)\b", to_spaced_words(variable.name))
    number = _PAGE_SIZE if is_upper_bound else 0 if role is InputRole.OFFSET else 1
    minimum = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf) + 1)
    maximum = schema.get("maximum", schema.get("exclusiveMaximum", math.inf) - 1)
    bounded: int | float = max(min(number, maximum), minimum)
    return bounded
