"""Converts a next-page link into steps that preserve the call's filters and the config's pins."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote_plus, urljoin, urlsplit

from openapi_mcp.executor.paging.page import Page, Position, Step
from openapi_mcp.executor.paging.plan import PagingPlan, convert_for_input
from openapi_mcp.executor.request.encode import encode_query_parameter
from openapi_mcp.executor.request.styles import percent_encode, serialize_scalar
from openapi_mcp.mapper.paging import InputRole, PagingInput, classify_input
from openapi_mcp.model.json_values import Json
from openapi_mcp.model.operation import ParameterLocation
from openapi_mcp.model.urls import get_origin, has_userinfo, is_url

_URI_TEMPLATE_QUERY = re.compile(r"\{[?&][^{}]*\}")  # such as {&sort}
_RELATIVE_URL_WITH_QUERY = re.compile(r"[\w./~%:@-]*\?[^=?]+=")


def is_link(pointer: Any, plan: PagingPlan) -> bool:
    """Return whether `pointer` is an absolute or relative URL, and not a cursor."""
    if not isinstance(pointer, str):
        return False
    if is_url(pointer) or _RELATIVE_URL_WITH_QUERY.match(pointer):
        return True
    # A base64 cursor can also start with a slash.
    return pointer.startswith("/") and not plan.get_inputs(InputRole.CURSOR)


def build_link_steps(link: str, page: Page, plan: PagingPlan) -> Iterator[Step]:
    """Yield a step to `link`, and then one that sends the link's query to the URL of `page`.

    The second step is for an API behind a proxy, whose links can have the wrong host or base path.
    """
    link = _URI_TEMPLATE_QUERY.sub("", link).partition("#")[0]
    try:
        current, target = urlsplit(page.response.url), urlsplit(urljoin(page.response.url, link))
        link_path = urlsplit(link).path.strip("/")
    except ValueError:
        return
    query = _build_query(target.query, current.query, plan)
    position = _extract_position(query, current.query, plan)
    url = target._replace(query=query).geturl()
    same_route_url = current._replace(query=query).geturl()
    is_cross_origin = get_origin(url) != get_origin(page.response.url) or has_userinfo(url)
    lacks_base_path = (
        not is_cross_origin and current.path.rstrip("/").endswith(f"/{link_path}") and target.path != current.path + "/"
    )
    if lacks_base_path or not _preserves_pins(target, current, plan):
        url = same_route_url
    changed_parameters = set(parse_qsl(query)) - set(parse_qsl(current.query))
    is_index_based = any(
        page.can_be_index(value) or (value.isdecimal() and _is_index(name))
        for name, value in changed_parameters
        if not _is_page_size(name)
    )
    yield Step("link", position, url, is_from_pointer=True, is_index_based=is_index_based)
    if url != same_route_url and target.query:
        yield Step("link query", position, same_route_url, is_from_pointer=True, is_index_based=is_index_based)


def _is_page_size(name: str) -> bool:
    return classify_input((name,)).role is InputRole.SIZE


def _is_index(name: str) -> bool:
    return classify_input((name,)).role in (InputRole.PAGE, InputRole.OFFSET)


def find_omitted_arguments(url: str, arguments: Json, plan: PagingPlan) -> list[str]:
    """Return the names of the query arguments in `arguments` that the link `url` does not have."""
    link_names = {_parse_name(pair).partition("[")[0] for pair in urlsplit(url).query.split("&")}
    return [
        name
        for name, binding in plan.tool.request_template.parameters.items()
        if binding.location is ParameterLocation.QUERY
        and not isinstance(arguments.get(name), (dict, type(None)))  # an object's fields are sent under their own names
        and binding.name.partition("[")[0] not in link_names
    ]


def _selects_page(name: str) -> bool:
    return classify_input((name,)).is_unambiguous and not _is_page_size(name)


def _parse_name(pair: str) -> str:
    """Return the decoded name of an encoded `name=value` pair."""
    return unquote_plus(pair.partition("=")[0])


def _build_query(link_query: str, current_query: str, plan: PagingPlan) -> str:
    """Return `link_query` with the pinned query parameters set.

    If the link changes only the page number, offset or size, also restore the filters of `current_query` that it omits.
    """
    tool = plan.tool
    pairs = [pair for pair in link_query.split("&") if pair]
    current_pairs = [pair for pair in current_query.split("&") if pair]
    changed_roles = {classify_input((_parse_name(pair),)).role for pair in pairs if pair not in current_pairs}
    if pairs and changed_roles <= {InputRole.PAGE, InputRole.OFFSET, InputRole.SIZE}:
        link_names = set(map(_parse_name, pairs))
        omitted_pairs = [pair for pair in current_pairs if _parse_name(pair) not in link_names]
        pairs += [pair for pair in omitted_pairs if not _selects_page(_parse_name(pair))]
    for name, value in tool.pinned.items():
        binding = tool.request_template.parameters.get(name)
        if binding and binding.location is ParameterLocation.QUERY and value is not None:
            pinned_pairs = encode_query_parameter(tool, name, value)
            pinned_names = {binding.name, *map(_parse_name, pinned_pairs)}
            pairs = [pair for pair in pairs if not _is_pinned(_parse_name(pair), pinned_names)] + pinned_pairs
    return "&".join(pairs)


def _is_pinned(name: str, pinned_names: set[str]) -> bool:
    """Return whether `name` is in `pinned_names`, or is a field of one of them, as `scope[team]` is of `scope`."""
    return name in pinned_names or name.partition("[")[0] in pinned_names


def _preserves_pins(target: SplitResult, current: SplitResult, plan: PagingPlan) -> bool:
    """Return whether a request to `target` would still send every pin.

    On a different path, a pinned path parameter must still be a segment. A pin in the body or in a `querystring`
    parameter would be lost.
    """
    if target.path == current.path:
        return True
    for name, value in plan.tool.pinned.items():
        binding = plan.tool.request_template.parameters.get(name)
        if binding is None or binding.location is ParameterLocation.QUERYSTRING:
            return False
        if binding.location is ParameterLocation.PATH and percent_encode(
            serialize_scalar(value)
        ) not in target.path.split("/"):
            return False
    return True


def _extract_position(query: str, current_query: str, plan: PagingPlan) -> Position:
    """Return the parameters that differ between `current_query` and `query`, as values of the tool's inputs.

    The result is empty unless it covers every changed parameter or includes an input that selects the page.
    """
    inputs_by_name: dict[str, PagingInput] = {}
    for entry in reversed(plan.inputs):  # reversed, so that the outermost input with a given name wins
        binding = plan.tool.request_template.parameters.get(entry.path[0])
        if binding and binding.location is ParameterLocation.QUERY and "object" not in entry.types:
            names = [binding.name] if len(entry.path) == 1 else [entry.name, f"{binding.name}[{entry.name}]"]
            inputs_by_name |= dict.fromkeys(names, entry)
    current_parameters = parse_qsl(current_query)
    changed = {name: value for name, value in parse_qsl(query) if (name, value) not in current_parameters}
    position = {
        target: convert_for_input(target, value)
        for name, value in changed.items()
        if (target := inputs_by_name.get(name))
    }
    if len(position) == len(changed) or any(target.role not in (None, InputRole.SIZE) for target in position):
        return position
    return {}
