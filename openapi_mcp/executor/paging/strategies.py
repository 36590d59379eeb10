"""The strategies that propose a request for the next page. Each is a generator of steps, listed in _STRATEGIES."""

import re
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

from msgspec.structs import replace

from openapi_mcp.executor.paging.links import build_link_steps, is_link
from openapi_mcp.executor.paging.page import Page, Position, Step
from openapi_mcp.executor.paging.plan import PagingPlan, convert_for_input
from openapi_mcp.executor.paging.response_scan import ID_FIELDS, FieldKind, ScannedField, is_blank, parse_integer
from openapi_mcp.executor.paging.rows import RowList
from openapi_mcp.mapper.paging import InputRole, PagingInput, classify_input, to_spaced_words

# Vendor prefixes, and words for direction or paging. They are ignored when a pointer's name is matched to an input's.
_STOP_WORDS = frozenset(
    "x ms next forward start starting exclusive last evaluated end page paging pagination continuation".split()
)
_MIN_ROWS_TO_OVERLAP = 3
_RANGE_HEADER = re.compile(r"(?P<unit>\w+=)?(?P<start>\d+)-\d*")
_CONTENT_RANGE_UNIT = re.compile(r"[a-z]+(?=[ =])")
_BACKWARD_INPUT_NAME = re.compile(r"before|until|max|lt$|prev")
_DATE = re.compile(r"\d{4}[-/]\d\d?([-/T ]|$)|\d\d?[./]\d\d?[./]\d{4}|now\b")
_MAX_ROW_INDEX = 1_000_000  # a larger number is a timestamp, or a date such as 20260101
_POINTER_PREFIX = re.compile(r"^(x-)?(next|current)[_-]?", re.I)


class StrategyContext(NamedTuple):
    plan: PagingPlan
    page: Page  # the latest page
    row_lists: list[RowList]
    is_first_page: bool  # the first of this call, which need not be the first of the list


def _follow_link(context: StrategyContext) -> Iterator[Step]:
    """Yield the steps for the first pointer that is a URL."""
    for field in (*context.page.metadata.pointers, *_get_pointer_members(context)):
        if is_link(field.value, context.plan):
            yield from build_link_steps(field.value, context.page, context.plan)
            return


def _follow_matching_pointers(context: StrategyContext) -> Iterator[Step]:
    """Yield one step that sends each pointer to the input with a matching name.

    Examples are `next_offset` for `offset`, `nextPageToken` for `pageToken`, and the members of a `next` object.
    """
    pointers = context.page.metadata.pointers
    position: Position = {}
    uncertain_pointers = _get_detected_fields(context, FieldKind.MAYBE_NEXT)
    if context.page.metadata.has_more and not pointers:
        uncertain_pointers += _get_detected_fields(context, FieldKind.CHECKPOINT)
    for field in (*pointers, *_get_pointer_members(context), *uncertain_pointers):
        if is_blank(field.value) or is_link(field.value, context.plan):
            continue
        if target := next((entry for entry in context.plan.inputs if _matches_pointer(entry, field)), None):
            position.setdefault(target, convert_for_input(target, field.value))
    if position:
        yield _build_pointer_step("matching pointers", position, context)


def _follow_unmatched_pointer(context: StrategyContext) -> Iterator[Step]:
    """Yield a step for each pointer and each input that could accept it, regardless of their names."""
    plan = context.plan
    for pointer in context.page.metadata.pointers:
        if is_link(pointer.value, plan):
            continue
        if isinstance(pointer.value, dict) and plan.config.next and not plan.config.argument:
            inputs = {".".join(target.path): target for target in plan.inputs}
            position = {
                inputs[name]: convert_for_input(inputs[name], value)
                for name, value in pointer.value.items()
                if name in inputs
            }
            yield _build_pointer_step("configured arguments", position, context)
        for target in _find_accepting_inputs(pointer, context):
            position = {target: convert_for_input(target, pointer.value)}
            yield _build_pointer_step(("pointer", pointer.path, target), position, context)


def _follow_implicit_cursor(context: StrategyContext) -> Iterator[Step]:
    """Yield steps for fields whose names lack "next": one named like a paging input, or a cursor such as `bookmark`."""
    plan, page = context.plan, context.page
    if plan.config.next:
        return
    fields = [field for field in page.metadata.fields if not field.in_pointer and not is_blank(field.value)]
    for target in plan.get_inputs(InputRole.CURSOR, InputRole.ROW_KEY, InputRole.OFFSET, InputRole.PAGE):
        if not _can_select_page(target, context):
            continue
        for field in fields:
            matches_direction = field.kind is not FieldKind.BACKWARD or target in page.position
            has_same_name = to_spaced_words(field.name) == to_spaced_words(target.name)
            if has_same_name and matches_direction and not _is_current_index(field, target, page):
                position = {target: convert_for_input(target, field.value)}
                yield _build_pointer_step(("same name", target), position, context)
    for field in _get_detected_fields(context, FieldKind.CURSOR):
        if is_blank(field.value) or isinstance(field.value, dict):
            continue
        for target in _find_accepting_inputs(field, context):
            if _can_select_page(target, context):
                position = {target: convert_for_input(target, field.value)}
                yield _build_pointer_step(("cursor", field.path, target), position, context)


def _advance_page_number(context: StrategyContext) -> Iterator[Step]:
    for target in context.plan.get_inputs(InputRole.PAGE):
        yield _build_page_number_step(target, context, is_trusted=target.is_unambiguous)


def _advance_offset(context: StrategyContext) -> Iterator[Step]:
    for target in context.plan.get_inputs(InputRole.OFFSET):
        yield from _build_offset_steps(target, context, is_trusted=target.is_unambiguous)
        if not context.plan.config.argument:  # some APIs use their `offset` as a page number
            yield _build_page_number_step(target, context, is_trusted=False)


def _advance_range(context: StrategyContext) -> Iterator[Step]:
    """Yield a step that requests the next rows with a Range header, such as `items=10-19`."""
    for target in context.plan.get_inputs(InputRole.RANGE):
        if request_range := _RANGE_HEADER.fullmatch(str(context.page.position.get(target, ""))):
            unit, current_start = request_range["unit"] or "", int(request_range["start"])
        else:
            response_unit = _CONTENT_RANGE_UNIT.match(context.page.response.headers.get("content-range", ""))
            unit, current_start = f"{response_unit[0]}=" if response_unit else "", 0
        row_count, is_single_list = _count_page_rows(context)
        if row_count and unit != "bytes=":
            start = current_start + row_count
            position = {target: f"{unit}{start}-{start + row_count - 1}"}
            yield Step(("range", target), position, is_trusted=is_single_list, is_index_based=True)


def _follow_row_key(context: StrategyContext) -> Iterator[Step]:
    """Yield steps that send the last row's key to an input such as `starting_after`.

    If the call pages backward, also try the first row's key. Only the next page shows which is right.
    """
    page = context.page
    targets = sorted(context.plan.get_inputs(InputRole.ROW_KEY, InputRole.CURSOR), key=_is_backward)
    sent_backward_targets = [target for target in targets if _is_backward(target) and target in page.position]
    for target, row_list in product(sent_backward_targets or targets, context.row_lists):
        if not (rows := row_list.get_rows(page.content.value)):
            continue
        for row_index in (-1, 0) if sent_backward_targets else (-1,):
            key = _get_row_key(rows[row_index], target)
            if key is None or not (target.is_unambiguous or _is_sorted_by_key(rows, target)):
                continue
            is_trusted = (
                target.is_unambiguous
                and not _is_backward(target)
                and page.metadata.has_more is True
                and _count_page_rows(context).is_single_list
            )
            position = {target: convert_for_input(target, key)}
            yield Step(("row key", target, row_index), position, is_trusted=is_trusted, row_list=row_list)


def _try_undeclared_parameter(context: StrategyContext) -> Iterator[Step]:
    """Yield steps that add a query parameter that the response implies and the spec lacks.

    For example, `next_cursor` in the response implies the parameter `cursor`.
    """
    metadata, plan = context.page.metadata, context.plan
    if plan.tool.request_template.method != "GET":
        return
    declared_names = {to_spaced_words(binding.name) for binding in plan.tool.request_template.parameters.values()}
    for field in (*_get_pointer_members(context), *metadata.fields):
        name = _POINTER_PREFIX.sub("", field.name)
        name = name[:1].lower() + name[1:]
        target = classify_input((name,))._replace(undeclared_location="query")
        if (
            not target.is_unambiguous
            or to_spaced_words(name) in declared_names
            or isinstance(field.value, (dict, list))
        ):
            continue
        if field in metadata.pointers or (field.in_pointer and target.role is not InputRole.SIZE):
            if not is_link(field.value, plan):
                yield Step(("undeclared", target), {target: field.value}, is_from_pointer=True, is_trusted=False)
        elif target.role is InputRole.PAGE and parse_integer(field.value) is not None:
            yield _build_page_number_step(target, context, is_trusted=False)
        elif target.role is InputRole.OFFSET and (parse_integer(field.value) in (0, 1) or not context.is_first_page):
            yield from _build_offset_steps(target, context, is_trusted=False)


# The strategies in the order in which they are tried, each with the values of `paging.style` that enable it.
_STRATEGIES: tuple[tuple[Callable[[StrategyContext], Iterator[Step]], tuple[str, ...]], ...] = (
    (_follow_link, ("auto", "link", "cursor", "page", "offset")),
    (_follow_matching_pointers, ("auto", "cursor", "page", "offset")),
    (_follow_unmatched_pointer, ("auto", "cursor", "page", "offset")),
    (_follow_implicit_cursor, ("auto", "cursor")),
    (_advance_page_number, ("auto", "page")),
    (_advance_offset, ("auto", "offset")),
    (_advance_range, ("auto", "range")),
    (_follow_row_key, ("auto", "cursor")),
    (_try_undeclared_parameter, ("auto",)),
)


def propose_steps(context: StrategyContext) -> list[Step]:
    """Return the candidate steps to the next page, the most reliable first.

    If the call set a paging input, a step must use that input, so that no request has two conflicting positions.
    Links are exempt, and so are pointers if the call's position is the start of the list.
    """
    style, position = context.plan.config.style, context.page.position
    steps = [step for strategy, styles in _STRATEGIES if style in styles for step in strategy(context)]
    if context.is_first_page:
        steps = [step for step in steps if not any(_replaces_filter(step, target, context) for target in step.position)]
        if any(_get_echoed_indexes(target, context.page) for target in context.plan.get_inputs(InputRole.OFFSET)):
            steps.sort(key=lambda step: _uses_unreported_page_number(step, context.page))
    sent_inputs = {target for target in position if target.is_unambiguous and target.role is not InputRole.SIZE}
    if not sent_inputs or not context.is_first_page:
        return steps
    is_list_start = all(parse_integer(position[target]) in (0, target.first_index) for target in sent_inputs)
    return [
        step
        for step in steps
        if step.url or sent_inputs & step.position.keys() or (is_list_start and step.is_from_pointer)
    ]


def _replaces_filter(step: Step, target: PagingInput, context: StrategyContext) -> bool:
    """Return whether `step` guesses a value for `target`, and the caller's own value may not be a position."""
    sent_value, new_value = context.page.position.get(target), step.position[target]
    if sent_value is None or step.url or context.plan.config.argument:
        return False
    if _DATE.match(str(sent_value)):
        return not (step.is_from_pointer and (target.is_unambiguous or _DATE.match(str(new_value))))
    if step.is_from_pointer:
        return False
    sent_number, new_number = parse_integer(sent_value), parse_integer(new_value)
    if target.role is not InputRole.RANGE and (sent_number is None) != (new_number is None):
        return not (target.is_unambiguous and step.row_list)
    if target.is_unambiguous or target.role is InputRole.RANGE or sent_number in (0, 1):
        return False
    if step.row_list:  # a row key replaces only a value that resembles one
        is_small_number = sent_number is not None and sent_number < _MAX_ROW_INDEX
        return not is_small_number and len(str(sent_value)) != len(str(new_value))
    has_page_size = bool(context.plan.get_inputs(InputRole.SIZE)) or context.page.metadata.page_size is not None
    return (sent_number or 0) >= _MAX_ROW_INDEX or not has_page_size


def _uses_unreported_page_number(step: Step, page: Page) -> bool:
    """Return whether `step` guesses a page number although `page` has none. Its page size may then be different."""
    is_page_number = any(target.role is InputRole.PAGE and target not in page.position for target in step.position)
    return is_page_number and not step.is_from_pointer and page.metadata.page_number is None


def _can_select_page(target: PagingInput, context: StrategyContext) -> bool:
    """Return whether `target` can be used for paging.

    A `token` with no other paging input is more often a credential than a cursor, unless the response has rows.
    """
    body = context.page.content.value
    has_rows = any(isinstance(row, dict) for row_list in context.row_lists for row in row_list.get_rows(body)[:1])
    return target.is_unambiguous or context.plan.is_likely_paged or has_rows


def _get_detected_fields(context: StrategyContext, kind: FieldKind) -> list[ScannedField]:
    """Return the page's fields of this `kind`, or none if `paging.next` overrides detection."""
    if context.plan.config.next:
        return []
    return [field for field in context.page.metadata.fields if field.kind is kind and not field.in_pointer]


def _get_pointer_members(context: StrategyContext) -> list[ScannedField]:
    """Return the members of each pointer that is an object, such as `href` in `next: {href: ...}`."""
    metadata = context.page.metadata
    pointer_paths = [pointer.path for pointer in metadata.pointers]
    return [field for field in metadata.fields if field.in_pointer and field.path[:-1] in pointer_paths]


def _matches_pointer(target: PagingInput, pointer: ScannedField) -> bool:
    """Return whether `target` can take a position, accepts the type of `pointer`, and has a matching name."""
    takes_position = (
        bool(target.role) or pointer.in_pointer or to_spaced_words(target.name).startswith(("start", "next"))
    )
    accepts_type = not isinstance(pointer.value, dict) or "object" in target.types or not target.types
    if not takes_position or not accepts_type or target.role is InputRole.SIZE:
        return False
    return _get_stem(target.name) == _get_stem(pointer.name)


@lru_cache(4096)
def _get_stem(name: str) -> str:
    """Return `name` without `_STOP_WORDS`: `nextFileName` and `startFileName` both give `filename`."""
    words = to_spaced_words(name).split()
    stem = "".join([word for word in words if word not in _STOP_WORDS] or words[-1:])
    return stem.removeprefix("next") or stem  # a lowercased header name such as `nextrowkey` has no word boundaries


def _build_pointer_step(strategy_key: Hashable, position: Position, context: StrategyContext) -> Step:
    """Return a step to a `position` that the API provided.

    If it equals the position just sent, the step counts as a guess: the repeated value may mark the end, or may be a
    handle for a cursor that the server advances.
    """
    page = context.page
    is_new = any(str(page.position.get(target)) != str(value) for target, value in position.items())
    is_index_based = any(
        (target.role in (InputRole.PAGE, InputRole.OFFSET) and type(value) is int) or page.can_be_index(value)
        for target, value in position.items()
    )
    return Step(strategy_key, position, is_from_pointer=is_new, is_trusted=is_new, is_index_based=is_index_based)


def _find_accepting_inputs(pointer: ScannedField, context: StrategyContext) -> list[PagingInput]:
    """Return the inputs that could accept the value of `pointer`."""
    plan = context.plan
    if plan.config.argument:
        return plan.inputs[:1]
    cursor_inputs = [entry for entry in plan.get_inputs(InputRole.CURSOR, InputRole.ROW_KEY) if not _is_backward(entry)]
    if isinstance(pointer.value, (dict, list)):
        return [entry for entry in cursor_inputs if entry.types & {"object", "array"}]
    index_inputs = plan.get_inputs(InputRole.PAGE, InputRole.OFFSET)
    number = parse_integer(pointer.value)
    if number is None:
        return cursor_inputs + [entry for entry in index_inputs if "string" in entry.types]
    # A number is a page number or an offset only if it equals the next value that those strategies compute.
    computed_steps = [*_advance_page_number(context), *(step.fallback or step for step in _advance_offset(context))]
    computed_steps += [step.fallback for step in computed_steps if step.fallback]
    return cursor_inputs + [
        entry
        for entry in index_inputs
        if any(parse_integer(step.position.get(entry)) == number for step in computed_steps)
        # An input such as `from` can also take a row's key. The response then repeats it beside the pointer.
        or (not entry.is_unambiguous and any(field.name == entry.name for field in context.page.metadata.fields))
    ]


def _is_current_index(field: ScannedField, target: PagingInput, page: Page) -> bool:
    """Return whether `field`, such as `page: 2` or `offset: 0`, gives the position of `page` itself.

    Some APIs return the next offset under the name `offset` instead.
    """
    number = parse_integer(field.value)
    if number is None or target.role not in (InputRole.PAGE, InputRole.OFFSET):
        return False
    sent_index = parse_integer(page.position.get(target)) or 0
    return target.role is InputRole.PAGE or number <= sent_index + 1


def _get_echoed_indexes(target: PagingInput, page: Page) -> list[int | None]:
    """Return the values of the response fields that have the same name as `target`."""
    return [
        parse_integer(field.value)
        for field in page.metadata.fields
        if to_spaced_words(field.name) == to_spaced_words(target.name)
    ]


def _build_page_number_step(target: PagingInput, context: StrategyContext, *, is_trusted: bool) -> Step:
    """Return the step to the next page number.

    If it is unknown whether numbering starts at 0 or 1, the step requests page 1, with page 2 as its fallback.
    """
    current_number = parse_integer(context.page.position.get(target))
    if current_number is None:
        current_number = context.plan.config.first
    if current_number is None:
        # A field with a different name is ignored, because it can be 1-based although the input is 0-based.
        first_numbers = [*_get_echoed_indexes(target, context.page), target.first_index]
        current_number = 1 if 1 in first_numbers and 0 not in first_numbers else 0

    def build_step(number: int) -> Step:
        position = {target: convert_for_input(target, number)}
        return Step(("page", target), position, is_trusted=is_trusted, is_index_based=True)

    if current_number == 0 and context.is_first_page:
        return replace(build_step(1), fallback=build_step(2))
    return build_step(current_number + 1)


def _build_offset_steps(target: PagingInput, context: StrategyContext, *, is_trusted: bool) -> Iterator[Step]:
    """Yield the step to the next offset. Where no total would reveal skipped rows, it overlaps by one row."""
    page, total = context.page, context.page.metadata.total
    offset = parse_integer(page.position.get(target))
    if offset is None and target in page.position:
        return  # the call sent a value that is not a number, so this input is not a numeric offset
    if offset is None:
        offset = 1 if _get_echoed_indexes(target, page) == [1] else target.first_index or 0
    row_count, is_single_list = _count_page_rows(context)
    if not row_count:
        return
    is_likely_numeric = target.types != {"string"} or target in page.position or total is not None
    direct_step = Step(
        ("offset", target),
        {target: convert_for_input(target, offset + row_count)},
        is_trusted=is_trusted and is_single_list and is_likely_numeric,
        is_index_based=True,
    )
    overlap_step = Step(
        ("overlap", target),
        {target: convert_for_input(target, offset + row_count - 1)},
        is_trusted=is_single_list,
        requests_overlap=True,
        fallback=direct_step,
    )
    # If the API uses `offset` as a page number, the direct step requests page `row_count`. Up to this total that page
    # is empty, which exposes the mistake. Above it the page has rows, and the gap would go undetected.
    is_verified_by_total = direct_step.is_trusted and total is not None and total <= row_count * row_count
    if not context.is_first_page:
        yield from (direct_step, overlap_step)  # the confirmed strategy key selects one of them
    elif row_count >= _MIN_ROWS_TO_OVERLAP and not context.plan.config.argument and not is_verified_by_total:
        yield overlap_step
    else:
        yield direct_step


class _PageRowCount(NamedTuple):
    row_count: int
    is_single_list: bool  # whether at most one candidate list has rows, so that `row_count` is certain


def _count_page_rows(context: StrategyContext) -> _PageRowCount:
    """Return the length of the page's shortest non-empty candidate list. Advancing by that many skips no row."""
    lengths = [
        length for row_list in context.row_lists if (length := len(row_list.get_rows(context.page.content.value)))
    ]
    return _PageRowCount(min(lengths, default=0), len(lengths) <= 1)


def _is_backward(target: PagingInput) -> bool:
    return bool(_BACKWARD_INPUT_NAME.search(to_spaced_words(target.name)))


def _get_row_key(row: Any, target: PagingInput) -> Any:
    """Return the field of `row` that `target` names, as `after_name` names `name`, or else the row's id, or None."""
    words = to_spaced_words(target.name).split()
    accepts_id = target.role is InputRole.ROW_KEY or "marker" in words
    if not isinstance(row, dict):
        return row if accepts_id and isinstance(row, (str, int)) else None
    key_names = [name for name in row if to_spaced_words(name) in (words[-1], "cursor")]
    if "array" in target.types and isinstance(row.get("sort"), list):  # the sort values, for `search_after`
        key_names.append("sort")
    if accepts_id:
        key_names += [name for name in (*ID_FIELDS, "key", "name") if name in row]
    return row[key_names[0]] if key_names else None


def _is_sorted_by_key(rows: list[Any], target: PagingInput) -> bool:
    """Return whether the numeric keys of `rows` ascend or descend.

    An input such as `since` filters by id, so paging with it would skip rows of a list in any other order.
    """
    keys = [key for row in rows if (key := parse_integer(_get_row_key(row, target))) is not None]
    return keys in (sorted(keys), sorted(keys, reverse=True))
