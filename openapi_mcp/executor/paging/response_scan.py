"""Scans a response for its lists, and classifies its other fields and headers by name."""

import dataclasses
import re
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from openapi_mcp.mapper.paging import classify_input, to_spaced_words

type JsonPath = tuple[str, ...]
ID_FIELDS = ("id", "_id", "Id", "ID", "uuid", "uid", "gid", "sid", "pk")
_MAX_DEPTH = 6
_MAX_SCANNED_FIELDS = 300
_MAX_OBJECT_FIELDS = 100
_MIN_ROWS_IN_NAME_KEYED_MAP = 3
_MAX_INTEGER_DIGITS = 18  # any such number fits in 64 bits
_OTHER_PAGE_RELATIONS = frozenset({"prev", "previous", "first", "last"})
_PAGE_RELATIONS = _OTHER_PAGE_RELATIONS | {"next"}
_URL_FIELDS = ("href", "url", "uri", "link")
# httpx can parse the Link header, but it ends a URL at the first semicolon.
_LINK = re.compile(r"<([^<>]*)>([^<]*)")
_LINK_PARAMETER = re.compile(r"([\w-]+) *= *(?:\"([^\"]*)\"|([^\s;,]+))")
_DIGIT = re.compile(r"\d")
_CONTENT_RANGE = re.compile(r"(?!bytes)(?:\w+[ =])?(?:\d+-\d+|\*)/(\d+)")
_UNRELATED_HEADER = re.compile(r"rate|quota|time|request id|retry|content length|access control|cookie|csrf|auth")


class FieldKind(Enum):
    """What the name of a response field or header says about its value."""

    NEXT = auto()  # a pointer to the next page: a URL, a cursor or an object of arguments
    MAYBE_NEXT = auto()  # any other name that starts with "next", such as `next_chunk` or `next_billing_date`
    CHECKPOINT = auto()  # a token for later changes, such as `nextSyncToken`. It replaces the last page's pointer
    CURSOR = auto()  # a cursor whose name gives no direction, such as `bookmark`
    BACKWARD = auto()  # refers to a page other than the next: the previous, current, first or last
    HAS_MORE = auto()
    IS_LAST = auto()
    REMAINING = auto()  # the number of rows after this page
    PAGE_COUNT = auto()
    TOTAL = auto()
    FILTERED_TOTAL = auto()  # the number of rows that match the filters, where TOTAL ignores them
    ESTIMATED_TOTAL = auto()
    TOTAL_IS_EXACT = auto()  # a flag such as `numFoundExact`, or a relation such as `eq` or `gte`
    TOTAL_IS_INEXACT = auto()  # a flag such as `total_is_estimate`
    COUNT = auto()  # the number of rows in the full list, or only in this page
    NAMED_TOTAL = auto()  # a total with a noun, such as `total_orders`. It counts the rows only if the noun names them
    PAGE_NUMBER = auto()
    PAGE_SIZE = auto()
    PARTIAL = auto()  # a flag for an incomplete result, such as `timed_out`
    UNREACHABLE = auto()  # the list or number of the data sources that did not respond
    STATUS = auto()  # its value can be a word for an incomplete result
    ERROR = auto()
    SUCCESS = auto()


_ROW_NOUN = "(items?|results?|elements?|records?|entr(y|ies)|rows?|hits?|matches|objects?|docs|documents|resources?)"
_POINTER_NOUN = (
    "(url|uri|link|href|path|cursor|token|mark|marker|offset|start|number|num|no|key|id|index|position|range|params)"
)
_SOURCE_NOUN = "(shards|clusters|nodes|partitions|regions|zones|locations|sources)"
_TOTAL_NOUN = f"(total|count|size|num|nb|found|{_ROW_NOUN})"
_INEXACT = "(estimated?|approx(imate)?)"
# Each pattern must match a full name, in lowercase and without separators. The first match wins.
_NAME_PATTERNS = {
    kind: re.compile(pattern)
    for kind, pattern in {
        FieldKind.BACKWARD: rf"(has|next)?(prev|previous|back|backwards?)(page|{_ROW_NOUN}|{_POINTER_NOUN})*(str)?"
        rf"|self|({_POINTER_NOUN}|page)(prev|previous)|(ending|end|page)?before{_POINTER_NOUN}?"
        r"|(first|last)(page)?(url|uri|link)",
        FieldKind.NEXT: rf"next(page|forward|batch|set|continuation|{_ROW_NOUN})*{_POINTER_NOUN}*(str)?"
        rf"|({_POINTER_NOUN}|page)next"
        r"|continu(e|ation)(token|url|key|cursor|marker)?|lastevaluatedkey|resum(e|ption)token",
        FieldKind.CHECKPOINT: r"next(sync|delta)(token|cursor)|deltalink",
        FieldKind.MAYBE_NEXT: r"next.+",
        FieldKind.CURSOR: r"(end|after|last|page|paging|pagination)?(cursor|token|marker|bookmark|after|scrollid)"
        r"|locator",
        FieldKind.HAS_MORE: rf"(has|is|are)?more(pages?|data|{_ROW_NOUN})?(available|exists?|remaining|in.*)?"
        r"|has(a?next|additional).*|(is|was|results?)?truncated|exceeded.*limit|limit(exceeded|reached)",
        FieldKind.IS_LAST: r"(is)?(last|final)(page|batch)?|(is)?endof(stream|list|results|data)|nomore.*",
        FieldKind.REMAINING: rf"(remaining({_ROW_NOUN})?|{_ROW_NOUN}remaining)(count)?",
        FieldKind.PAGE_COUNT: r"(total|num|nb|numberof|max)?pages|(total)?pages?(count|total)",
        FieldKind.TOTAL: rf"total(numberof|num)?({_ROW_NOUN})?(count|size|found|available)?|{_ROW_NOUN}total(count)?"
        r"|counttotal|(full|overall|match(ed)?)count|(num|number)(found|matched)|nbhits",
        FieldKind.FILTERED_TOTAL: rf"filter(ed)?(count|total)|(total|{_ROW_NOUN})filtered(count)?",
        FieldKind.ESTIMATED_TOTAL: rf"{_INEXACT}{_TOTAL_NOUN}+|{_TOTAL_NOUN}+{_INEXACT}{_TOTAL_NOUN}*",
        FieldKind.TOTAL_IS_EXACT: rf"(is)?(exact|exhaustive){_TOTAL_NOUN}+|{_TOTAL_NOUN}+((is)?exact|relation)",
        FieldKind.TOTAL_IS_INEXACT: rf"(is)?{_TOTAL_NOUN}+(is)?({_INEXACT}|capped|lowerbound)"
        rf"|is({_INEXACT}|lowerbound){_TOTAL_NOUN}*",
        FieldKind.COUNT: rf"({_ROW_NOUN})?count|(num|nb|numberof){_ROW_NOUN}|found",
        FieldKind.PAGE_NUMBER: r"(current)?page(number|num|no|index)?|number|current",
        FieldKind.PAGE_SIZE: rf"(page)?(size|limit|len)|({_ROW_NOUN})?perpage|max{_ROW_NOUN}",
        FieldKind.NAMED_TOTAL: r"(total|num|numberof).+|.+(count|total)",
        FieldKind.PARTIAL: r"(is|has)?(incomplete|partial)(results?|response|search|data|reason)?"
        r"|(is|has|search|query|request)?timedout|terminatedearly|(is|results?)?capped",
        FieldKind.UNREACHABLE: rf"unreachables?|(unreachable|unavailable|failed|missing){_SOURCE_NOUN}",
        FieldKind.STATUS: r"(request|result|search|query)?(status|state)",
        FieldKind.ERROR: r"errors?|error(message|code)",
        FieldKind.SUCCESS: r"ok|success",
    }.items()
}
_SOURCE_SUMMARY_NAME = re.compile(f"_?{_SOURCE_NOUN}")
_KINDS_IGNORED_IN_HEADERS = (None, FieldKind.NAMED_TOTAL, FieldKind.STATUS, FieldKind.ERROR, FieldKind.SUCCESS)


class ScannedField(NamedTuple):
    """A field of the response body, or a response header. `kind` is None if its name matches no pattern."""

    path: JsonPath  # for a header, only its name
    kind: FieldKind | None
    value: Any
    in_pointer: bool = False  # whether it is nested in a pointer that is an object, such as `next` or `continue`
    in_header: bool = False

    @property
    def name(self) -> str:
        return self.path[-1]

    @property
    def indicates_more(self) -> bool:
        return self.kind in (FieldKind.NEXT, FieldKind.HAS_MORE) and not is_blank(self.value)


@dataclasses.dataclass
class ResponseScan:
    """The parts of one response that matter for paging. The scan does not descend into lists."""

    lists: dict[JsonPath, list[Any]] = dataclasses.field(default_factory=dict)
    maps: dict[JsonPath, dict[str, Any]] = dataclasses.field(default_factory=dict)  # possibly rows keyed by id
    fields: list[ScannedField] = dataclasses.field(default_factory=list)
    record_paths: set[JsonPath] = dataclasses.field(default_factory=set)  # the objects that have an id

    @property
    def has_paging_fields(self) -> bool:
        return any(field.kind or _is_paging_input_name(field.name) for field in self.fields)

    def is_in_record(self, path: JsonPath) -> bool:
        """Return whether an ancestor of `path`, other than the root, is a record."""
        return any(path[:depth] in self.record_paths for depth in range(1, len(path)))


@lru_cache(4096)
def _is_paging_input_name(name: str) -> bool:
    return classify_input((name,)).is_unambiguous


@lru_cache(4096)
def classify_field(name: str) -> FieldKind | None:
    """Return the kind that `name` implies, ignoring a namespace as in `@odata.nextLink` or `hydra:totalItems`."""
    letters = to_spaced_words(re.split(r"[.:]", name)[-1]).replace(" ", "")
    return next((kind for kind, pattern in _NAME_PATTERNS.items() if pattern.fullmatch(letters)), None)


@lru_cache(1024)
def _classify_header(name: str) -> FieldKind | None:
    """Return the kind of the longest suffix of `name` that has one. This skips a vendor prefix such as `x-wp-`."""
    if _UNRELATED_HEADER.search(to_spaced_words(name)):
        return None
    words = name.split("-")
    for start in range(len(words)):
        kind = classify_field("-".join(words[start:]))
        if kind not in _KINDS_IGNORED_IN_HEADERS:
            return kind
    return None


def scan_response(body: Any, headers: dict[str, str]) -> ResponseScan:
    """Return the scan of a parsed JSON `body` and its `headers`, whose names must be lowercase."""
    scan = ResponseScan()
    if isinstance(body, list):
        _scan_root_list(body, scan)
    elif isinstance(body, dict):
        _scan_object(body, (), scan, in_pointer=False)
    for name, value in headers.items():
        if name == "link":
            scan.fields[:0] = _parse_link_header(value)  # first, so that it takes precedence over a link in the body
        elif name == "content-range":
            if match := _CONTENT_RANGE.fullmatch(value.strip()):
                scan.fields.append(ScannedField(("total-count",), FieldKind.TOTAL, match[1], in_header=True))
        elif kind := _classify_header(name):
            scan.fields.append(ScannedField((name,), kind, value.strip(), in_header=True))
    return scan


def _scan_root_list(body: list[Any], scan: ResponseScan) -> None:
    """Add `body` to `scan` as a list, unless it has the form `[{page metadata}, [rows]]`, which is not two rows."""
    if len(body) == 2 and isinstance(body[0], dict) and isinstance(body[1], (list, type(None))):
        scan.fields += [ScannedField((name,), classify_field(name), value) for name, value in body[0].items()]
    else:
        scan.lists[()] = body


def _scan_object(members: dict[str, Any], path: JsonPath, scan: ResponseScan, *, in_pointer: bool) -> None:
    """Add the object at `path` to `scan`: first its scalars and lists, and then its nested objects."""
    if _is_map_of_rows(members, is_root=not path):
        scan.maps[path] = members
        return
    if len(members) > _MAX_OBJECT_FIELDS or len(scan.fields) + len(scan.lists) > _MAX_SCANNED_FIELDS:
        return
    if not in_pointer and not members.keys().isdisjoint(ID_FIELDS):
        scan.record_paths.add(path)
    nested_objects = []
    for name, value in members.items():
        member_path = (*path, name)
        kind = classify_field(name)
        if isinstance(value, dict):
            nested_objects.append(ScannedField(member_path, kind, value, in_pointer))
        elif not isinstance(value, list) or in_pointer or kind in (FieldKind.NEXT, FieldKind.CURSOR):
            scan.fields.append(ScannedField(member_path, kind, value, in_pointer))
        elif kind is FieldKind.UNREACHABLE and (not value or _has_other_list(members, name)):
            scan.fields.append(ScannedField(member_path, kind, len(value)))
        elif is_list_of_links(value):
            scan.fields += _parse_link_list(value, member_path)
        else:
            scan.lists[member_path] = value
            if kind is FieldKind.ERROR:
                scan.fields.append(ScannedField(member_path, kind, any(value)))
    for field in nested_objects:
        _scan_nested_object(field, scan)


def _has_other_list(members: dict[str, Any], name: str) -> bool:
    """Return whether the rows could be in a member other than `name`. A list of plain names is never the rows."""
    has_objects = isinstance(members[name][0], dict)
    return not has_objects or any(isinstance(value, list) for key, value in members.items() if key != name)


def _scan_nested_object(field: ScannedField, scan: ResponseScan) -> None:
    """Add a field whose value is an object to `scan`, and then that object's members."""
    members = field.value
    if _SOURCE_SUMMARY_NAME.fullmatch(field.name) and type(members.get("failed")) is int:
        # `{"total": 5, "failed": 1}` counts data sources, so its total says nothing about the rows.
        scan.fields.append(ScannedField((*field.path, "failed"), FieldKind.UNREACHABLE, members["failed"]))
        return
    if field.kind in (FieldKind.NEXT, FieldKind.CURSOR, FieldKind.BACKWARD, FieldKind.ERROR):
        scan.fields.append(field)
    elif field.kind is FieldKind.TOTAL and "value" in members:  # Elasticsearch's {"value": 25, "relation": "eq"}
        scan.fields.append(field._replace(value=members["value"]))
        scan.fields.append(ScannedField(field.path, FieldKind.TOTAL_IS_EXACT, members.get("relation")))
    elif field.kind is FieldKind.STATUS:
        scan.fields.append(field._replace(value=members.get("type") or members.get("code")))
    if len(field.path) < _MAX_DEPTH and field.kind is not FieldKind.BACKWARD:
        _scan_object(members, field.path, scan, in_pointer=field.in_pointer or field.kind is FieldKind.NEXT)


def _is_map_of_rows(members: dict[str, Any], *, is_root: bool) -> bool:
    """Return whether `members` maps ids to rows.

    All values must be objects. Then either every key contains a digit, which field names rarely do, or the objects
    all have the same fields and are not pages themselves.
    """
    rows = list(members.values()) if members and isinstance(next(iter(members.values())), dict) else []
    if not rows or not all(isinstance(row, dict) for row in rows):
        return False
    if all(map(_DIGIT.search, members)):
        return True
    if is_root or len(rows) < _MIN_ROWS_IN_NAME_KEYED_MAP or any(map(classify_field, members)):
        return False
    is_page = any(classify_field(name) in (FieldKind.NEXT, FieldKind.TOTAL, FieldKind.HAS_MORE) for name in rows[0])
    return not is_page and all(row.keys() == rows[0].keys() for row in rows)


def _get_relation(link: dict[str, Any]) -> str:
    return str(link.get("rel") or link.get("relation") or "").lower()


def is_list_of_links(items: list[Any]) -> bool:
    """Return whether `items` are links to pages, and not rows.

    Each must have a URL and no id. One must also have a relation such as `next` or `self`, or be the `active`
    numbered button of a pagination control.
    """

    def is_link(item: Any) -> bool:
        return isinstance(item, dict) and item.keys().isdisjoint(ID_FIELDS) and not item.keys().isdisjoint(_URL_FIELDS)

    if not all(map(is_link, items)):
        return False
    has_active_button = any(link.get("active") and str(link.get("label")).isdecimal() for link in items)
    return has_active_button or any(_get_relation(link) in (*_PAGE_RELATIONS, "self") for link in items)


def _parse_link_list(links: list[dict[str, Any]], path: JsonPath) -> list[ScannedField]:
    """Return a field for each link in the list at `path` that leads to another page."""
    fields = []
    for link in links:
        url = next(link[key] for key in _URL_FIELDS if key in link)
        if _get_relation(link) == "next":
            fields.append(ScannedField((*path, "next_url"), FieldKind.NEXT, url))
        elif _get_relation(link) in _OTHER_PAGE_RELATIONS:
            fields.append(ScannedField((*path, "prev_url"), FieldKind.BACKWARD, url))
    return fields


def _parse_link_header(header: str) -> list[ScannedField]:
    """Return the header's `next` link as a field, or no field if the header has no link to a page.

    If it links only to other pages, the field's value is None, which marks the end as `next: null` does.
    """
    urls_by_relation = {}
    for url, raw_parameters in _LINK.findall(header):
        parameters = {
            key.lower(): (quoted or unquoted).lower()
            for key, quoted, unquoted in _LINK_PARAMETER.findall(raw_parameters)
        }
        has_no_results = "false" in parameters.values()  # as in `rel="next"; results="false"`
        for relation in parameters.get("rel", "").split():
            urls_by_relation[relation] = None if has_no_results else url
    if urls_by_relation.keys().isdisjoint(_PAGE_RELATIONS):
        return []
    return [ScannedField(("next_url",), FieldKind.NEXT, urls_by_relation.get("next"), in_header=True)]


def parse_integer(value: Any) -> int | None:
    """Return `value` as an int if it is written like 25, "25" or 25.0, and None otherwise."""
    if isinstance(value, str) and value.isascii() and value.isdecimal() and len(value) <= _MAX_INTEGER_DIGITS:
        return int(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if type(value) is int else None


def parse_boolean(value: Any) -> bool | None:
    """Return `value` as a bool if it is one, or is a string such as "true" or "no", and None otherwise."""
    if isinstance(value, str):
        return {"true": True, "false": False, "yes": True, "no": False}.get(value.lower())
    return value if isinstance(value, bool) else None


def is_blank(pointer: Any) -> bool:
    """Return whether `pointer` is a value that APIs use for "no next page", such as null, "", 0 or -1."""
    if isinstance(pointer, dict):
        return all(map(is_blank, pointer.values()))
    return not pointer or pointer in (-1, "0", "-1", "null", "None", "nil", "false")
