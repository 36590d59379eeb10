"""Finds the list that holds a response's rows, and checks that each page's rows continue the previous page's."""

import re
from collections.abc import Hashable
from itertools import takewhile
from typing import Any

from openapi_mcp.executor.expressions import evaluate_expression, parse_simple_path
from openapi_mcp.executor.paging.errors import PageMergeError, StopReason
from openapi_mcp.executor.paging.plan import PagingPlan, normalize_noun
from openapi_mcp.executor.paging.response_scan import (
    ID_FIELDS,
    FieldKind,
    JsonPath,
    ResponseScan,
    ScannedField,
    parse_integer,
)
from openapi_mcp.mapper.paging import to_spaced_words
from openapi_mcp.model.json_values import to_canonical_bytes

_COMMON_NOUNS = frozenset(
    normalize_noun(name)
    for name in """items data results values records entries entry content elements hits edges nodes rows docs
    resources objects list members hydra:member children features""".split()
)
_AUXILIARY_NOUNS = frozenset(
    map(normalize_noun, "errors warnings messages included includes links facets sort columns fields schemas".split())
)
_KEY_FIELD_NAME = re.compile(r"(id|pk|key|\bno|number|name|code)$")
_MAX_TIE_MARGIN = 1  # a list that scores within this of the best list remains a candidate
_MAX_CANDIDATES = 3
# If rows have no key field, a page needs this many distinct rows before an equal row on the next is a duplicate.
_MIN_ROWS_TO_DETECT_DUPLICATES = 3


class _Weight:
    """What each property of a list adds to its score. The list with the highest score most likely holds the rows."""

    NAMED_IN_ROUTE = 4  # `orders` in a response from /orders
    COMMON_NAME = 3  # `items` or `data`
    HOLDS_OBJECTS = 2  # for an empty list, its schema or name decides
    MATCHES_PAGE_SIZE = 2  # its length is the requested page size, or a size or count in the response
    SIBLING_INDICATES_MORE = 2  # it is nested in an object whose pointer, flag or total shows further rows
    NON_EMPTY = 1
    NOT_DECLARED = -2  # the response schema declares lists of objects, but not this one
    INSIDE_RECORD = -2  # it is nested in an object with an id
    EXCEEDS_TOTAL = -3  # for each total that is less than its length
    AUXILIARY_NAME = -4  # `errors` or `included`


class RowList:
    """Tracks one list or map of rows across pages. It is at `path`, or at `expression` if `paging.items` is set."""

    def __init__(self, path: JsonPath, expression: str = "", *, is_map: bool = False) -> None:
        self.path = path
        self.row_count = 0  # over all pages so far, without overlaps
        self._expression = expression
        self._is_map = is_map
        self._latest_rows: list[Any] = []  # of the latest page that had any
        self._earlier_identities: set[Hashable] = set()  # of the rows before `_latest_rows`
        self._id_field = ""

    def get_container(self, body: Any) -> list[Any] | dict[str, Any] | None:
        """Return the list or map in `body` that holds the rows, or None if there is none."""
        if self._expression:
            value = evaluate_expression(self._expression, body)
            return value if isinstance(value, (list, dict)) else None
        value = body
        for name in self.path:
            value = value.get(name) if isinstance(value, dict) else None
        return value if isinstance(value, (list, dict)) and isinstance(value, dict) == self._is_map else None

    def get_rows(self, body: Any) -> list[Any]:
        """Return the rows in `body`. Each entry of a map is represented as `{"id": key}`."""
        container = self.get_container(body) or []
        return [{"id": key} for key in container] if isinstance(container, dict) else container

    @property
    def can_remove_overlap(self) -> bool:
        """False if `paging.items` builds a new list, because removing rows from that would not change the body."""
        return not self._expression or parse_simple_path(self._expression) is not None

    @property
    def has_distinct_rows(self) -> bool:
        """Whether the latest page's rows all have different identities."""
        return len(set(map(self._get_identity, self._latest_rows))) == len(self._latest_rows)

    def add_page(self, rows: list[Any], overlap: int = 0) -> None:
        """Record a page's `rows`, of which the first `overlap` have already been counted."""
        self.row_count += len(rows) - overlap
        if rows:
            if not self._latest_rows:
                self._id_field = _find_id_field(rows)
            self._earlier_identities.update(map(self._get_identity, self._latest_rows))
            self._latest_rows = rows

    def measure_overlap(self, rows: list[Any], *, is_from_pointer: bool, requests_overlap: bool) -> int:
        """Return how many of the first `rows` repeat the end of the previous page.

        Raises PageMergeError for any other duplicate. The keyword arguments are those of the step that fetched `rows`.
        """
        if not rows or not self._latest_rows:
            return 0
        if not self._earlier_identities:
            self._id_field = _find_id_field(self._latest_rows, rows)
        previous, current = list(map(self._get_identity, self._latest_rows)), list(map(self._get_identity, rows))
        are_distinct = len(set(previous)) == len(previous) and len(set(current)) == len(current)
        if previous == current and (are_distinct or not is_from_pointer):
            raise PageMergeError(StopReason.SAME_PAGE, "the API returned the same page again")
        can_detect_duplicates = _has_key_field(rows[0]) or (
            len(previous) >= _MIN_ROWS_TO_DETECT_DUPLICATES and isinstance(rows[0], (dict, list))
        )
        if not self._id_field and (not are_distinct or (is_from_pointer and not can_detect_duplicates)):
            return 0  # two rows without ids can be equal and still be different rows
        if is_from_pointer and (pinned_count := self._count_repeated_first_rows(previous, current)):
            return pinned_count
        overlap_start = previous.index(current[0]) if current[0] in previous else len(previous)
        overlap = len(previous) - overlap_start
        is_contiguous = current[:overlap] == previous[overlap_start:]
        remainder = set(current[overlap:])
        if (
            not is_contiguous
            or not remainder.isdisjoint(previous)
            or not remainder.isdisjoint(self._earlier_identities)
        ):
            has_new_rows = not self._earlier_identities.issuperset(set(current) - set(previous))
            reason = StopReason.DISCONTINUOUS if has_new_rows else StopReason.NO_NEW_ROWS
            raise PageMergeError(reason, "the next page repeats earlier rows")
        if overlap and not requests_overlap and rows[:overlap] != self._latest_rows[overlap_start:]:
            raise PageMergeError(
                StopReason.DISCONTINUOUS,
                f"a row of the next page has an earlier row's `{self._id_field}` but different values, "
                "so it may or may not be a duplicate",
            )
        return overlap

    def _count_repeated_first_rows(self, previous: list[Hashable], current: list[Hashable]) -> int:
        """Return how many rows start both pages, as a thread's parent does, or 0 if any other row is a duplicate."""
        count = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(previous, current, strict=False)))
        remainder = set(current[count:])
        has_duplicates = not remainder.isdisjoint(previous) or not remainder.isdisjoint(self._earlier_identities)
        return 0 if has_duplicates or count == len(previous) else count

    def has_shifted(self, earlier_bodies: list[Any], refetched_body: Any) -> bool:
        """Return whether `refetched_body`, a new copy of the last of `earlier_bodies`, ends with a later row."""
        known = {self._get_identity(row) for body in earlier_bodies for row in self.get_rows(body)}
        current = list(map(self._get_identity, self.get_rows(refetched_body)))
        is_comparable = bool(self._id_field) or not known.isdisjoint(current)  # rows without ids can vary by request
        return bool(current) and is_comparable and current[-1] not in known

    def _get_identity(self, row: Any) -> Hashable:
        """Return the row's id, type and version if it has an id, and otherwise its canonical JSON.

        The id is preferred because a field such as a signed URL can differ on each fetch.
        """
        if self._id_field and isinstance(row, dict) and self._id_field in row:
            return str(row[self._id_field]), str(row.get("type")), str(row.get("version"))
        return to_canonical_bytes(row)


def _has_key_field(row: Any) -> bool:
    """Return whether `row` has a field that is named like an identifier, such as `order_number`."""
    return isinstance(row, dict) and any(_KEY_FIELD_NAME.search(to_spaced_words(name)) for name in row)


def _find_id_field(*pages: list[Any]) -> str:
    """Return the first of ID_FIELDS that every row has and that is unique within each page, or "" if none is."""

    def is_unique(rows: list[Any], name: str) -> bool:
        return len({str(row[name]) for row in rows if isinstance(row, dict) and name in row}) == len(rows)

    return next((name for name in ID_FIELDS if all(is_unique(rows, name) for rows in pages)), "")


def find_row_lists(scan: ResponseScan, plan: PagingPlan, page_size: int | None) -> list[RowList]:
    """Return the list that most likely holds the rows, and then any other candidates. Later pages decide among them."""
    if plan.config.items:
        return [RowList((), plan.config.items)]
    scores = {path: _score_list(path, items, scan, plan, page_size) for path, items in scan.lists.items()}
    if scan.maps and max(scores.values(), default=0) <= 0:
        return [RowList(max(scan.maps, key=lambda path: len(scan.maps[path])), is_map=True)]
    if not scores:
        return []
    best_path, *other_paths = sorted(scores, key=lambda path: (-scores[path], len(path)))
    if scores[best_path] < 0 and not plan.is_likely_paged and not scan.lists[best_path]:
        return []
    best_has_row_name = not best_path or _has_row_name(best_path, plan)

    def is_candidate(path: JsonPath) -> bool:
        items = scan.lists[path]
        if not items:
            return not best_has_row_name and normalize_noun(path[-1]) not in _AUXILIARY_NOUNS
        is_near_tie = scores[best_path] - scores[path] <= _MAX_TIE_MARGIN
        return is_near_tie or (_has_key_field(items[0]) and not best_has_row_name)

    return [RowList(path) for path in [best_path, *filter(is_candidate, other_paths)][:_MAX_CANDIDATES]]


def can_hold_rows(path: JsonPath, plan: PagingPlan) -> bool:
    """Return whether the response schema or the field's name suggests that the rows are at `path`."""
    return path in plan.declared_row_paths or _has_row_name(path, plan)


def _has_row_name(path: JsonPath, plan: PagingPlan) -> bool:
    return normalize_noun(path[-1]) in plan.route_nouns | _COMMON_NOUNS


def _score_list(path: JsonPath, items: list[Any], scan: ResponseScan, plan: PagingPlan, page_size: int | None) -> int:
    """Return the sum of the weights of the rules that apply to the list `items` at `path`."""
    if len(scan.lists) == 1 and not scan.maps and items:
        return _Weight.NON_EMPTY
    name_weight = _get_name_weight(path, plan)
    is_declared = path in plan.declared_row_paths
    holds_objects = isinstance(items[0], dict) if items else (is_declared or name_weight > 0)
    sizes = [
        parse_integer(field.value) for field in scan.fields if field.kind in (FieldKind.PAGE_SIZE, FieldKind.COUNT)
    ]
    siblings = [field for field in scan.fields if len(path) > 1 and field.path[:-1] == path[:-1]]
    rules = (
        (_Weight.NON_EMPTY, bool(items)),
        (_Weight.HOLDS_OBJECTS, holds_objects),
        (_Weight.MATCHES_PAGE_SIZE, bool(items) and len(items) in (page_size, *sizes)),
        (_Weight.SIBLING_INDICATES_MORE, any(_indicates_more_than(len(items), field) for field in siblings)),
        (_Weight.NOT_DECLARED, bool(plan.declared_row_paths) and not is_declared),
        (_Weight.INSIDE_RECORD, scan.is_in_record(path)),
    )
    exceeded_total_count = sum(_exceeds_total(path, field, scan) for field in scan.fields)
    rule_weights = sum(weight for weight, applies in rules if applies)
    return name_weight + rule_weights + _Weight.EXCEEDS_TOTAL * exceeded_total_count


def _get_name_weight(path: JsonPath, plan: PagingPlan) -> int:
    noun = normalize_noun(path[-1]) if path else ""
    weights = (
        (_Weight.NAMED_IN_ROUTE, plan.route_nouns),
        (_Weight.COMMON_NAME, _COMMON_NOUNS),
        (_Weight.AUXILIARY_NAME, _AUXILIARY_NOUNS),
    )
    return next((weight for weight, nouns in weights if noun in nouns), 0)


def _exceeds_total(path: JsonPath, field: ScannedField, scan: ResponseScan) -> bool:
    """Return whether `field` is a total that could count the list at `path`, and is less than that list's length.

    A total that is in one object with a different list counts that list.
    """
    total = parse_integer(field.value) if field.kind is FieldKind.TOTAL else None
    if total is None or len(scan.lists[path]) <= total:
        return False
    parent = field.path[:-1]
    return path[: len(parent)] == parent or all(other_path[:-1] != parent for other_path in scan.lists)


def _indicates_more_than(row_count: int, field: ScannedField) -> bool:
    """Return whether `field` is a total above `row_count`, or a pointer or flag that shows further rows."""
    if field.kind is FieldKind.TOTAL:
        return (parse_integer(field.value) or 0) > row_count
    return field.indicates_more
