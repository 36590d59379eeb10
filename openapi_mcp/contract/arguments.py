"""Finds arguments for a read: from `test.arguments`, from other reads' responses, and from the spec's examples."""

from collections.abc import AsyncIterator, Iterable, Mapping
from itertools import chain, islice, product, zip_longest
from typing import Any, NamedTuple

from openapi_mcp.catalog.api import Api
from openapi_mcp.contract.argument_values import guess_values, is_date, list_documented_values, needs_known_rows
from openapi_mcp.contract.cases import Skip
from openapi_mcp.contract.id_fields import IDENTIFIER_NAMES, FieldMatch, Variable, normalize_name, rank_fields
from openapi_mcp.contract.list_sources import ListSource, ListSourceIndex, SourceKind, count_shared_variables
from openapi_mcp.contract.read_client import Observation, ReadClient
from openapi_mcp.contract.rows import MAX_SAMPLE_ROWS, iter_embedded_rows, iter_leaves
from openapi_mcp.contract.side_effects import is_action_value, is_filter_argument
from openapi_mcp.executor.paging.plan import get_argument
from openapi_mcp.model.json_values import Json, to_canonical_bytes
from openapi_mcp.model.operation import ParameterLocation
from openapi_mcp.model.tool import Tool
from openapi_mcp.schema.normal_form import collect_alternatives, has_union
from openapi_mcp.search.id_sources import is_id_name
from openapi_mcp.search.paths import PATH_VARIABLE, has_trailing_variable

_MAX_ALTERNATIVES = 20
_MAX_FIELD_COMBINATIONS = 4
_MAX_VERIFIED_ROWS = 3
_MAX_RANKED_ROWS_PER_LIST = 20
_MAX_RANKED_ROWS = 200
_MAX_SOURCE_DEPTH = 3
_MAX_NESTED_SOURCE_DEPTH = 2  # for a source whose own path variables must be found first


class ArgumentSet(NamedTuple):
    """The arguments of one call, or those found so far. Each tuple has argument names."""

    values: Json
    guessed: tuple[str, ...] = ()  # from an example, or from a list other than the path's own collection
    listed: tuple[str, ...] = ()  # from the path's own collection
    inexact: tuple[str, ...] = ()  # listed, but from a field whose name does not prove that it is the argument


class _Group(NamedTuple):
    """Variables whose values come from one row, as in /repos/{owner}/{repo}."""

    variables: list[Variable]
    path_prefix: str  # the path before the first variable; the whole path for an argument that is not in it
    record_path: str = ""  # the path up to and including the last variable


class _ParentRows(NamedTuple):
    parent: ArgumentSet
    rows: list[Any]
    is_own_resource: bool


class ArgumentResolver:
    """Resolves the arguments of one API's `tools`. `configured` has the values of `test.arguments`, by tool name."""

    def __init__(self, api: Api, tools: Mapping[str, Tool], configured: Mapping[str, Json], client: ReadClient) -> None:
        self._definitions = api.spec.request_schemas
        self._operations = {entry.name: entry.operation for entry in api.entries}
        self._index = ListSourceIndex(api, tools)
        self._configured = configured
        self._client = client

    async def resolve_arguments(
        self, tool: Tool, path_values: list[Any] | None = None, callers: tuple[str, ...] = ()
    ) -> list[ArgumentSet] | Skip:
        """Return up to `MAX_SAMPLE_ROWS` sets of arguments for `tool`, or why there is none.

        A call on behalf of the tools in `callers` passes `path_values`, the values of the path's first variables.
        """
        path_groups = self._group_path_variables(tool)
        path_names = [variable.argument for group in path_groups for variable in group.variables]
        values = tool.pinned | self._configured.get(tool.name, {})
        if path_values is None:
            values = self._inherit_fixed_values(path_groups) | values
        else:
            values |= dict(zip(path_names, path_values, strict=False))
            if any(str(values[name]) != str(pin) for name, pin in tool.pinned.items()):
                return _build_missing_skip(list(tool.pinned))
        other_names = [
            name for name in tool.schema.get("required", ()) if name not in (*path_names, *tool.default_arguments)
        ]
        groups = [
            *path_groups,
            *(_Group([self._build_variable(tool, name)], tool.request_template.path) for name in other_names),
        ]
        candidates = [ArgumentSet(values)]
        for group in groups:
            if any(variable.argument not in values for variable in group.variables):
                resolved = await self._resolve_group(tool, group, candidates, path_names, (*callers, tool.name))
                if isinstance(resolved, Skip):
                    return resolved
                chosen = [variable for variable in group.variables if variable.argument not in values]
                candidates = [found for found in resolved if not _has_action_value(found.values, chosen)]
                if not candidates:
                    names = " and ".join(variable.argument for variable in chosen)
                    reason = f"Each value that was found for {names} may request an action."
                    return Skip("action-argument", reason, f"Set {names} in `test.arguments`.")
            elif group.record_path:  # a fixed ID belongs to only one of the listed parents
                candidates = [ArgumentSet(found.values, (*found.guessed, *found.listed)) for found in candidates]
        return _select_distinct(
            candidate._replace(
                values={name: value for name, value in candidate.values.items() if name not in tool.pinned}
            )
            for candidate in candidates
        )

    def list_filter_values(self, tool: Tool) -> list[tuple[str, Any]]:
        """Return the name and each documented value of the optional query arguments that only select data."""
        examples = self._client.declarations.read_examples(self._operations[tool.name])
        fixed_names = {*tool.schema.get("required", ()), *tool.pinned, *self._configured.get(tool.name, ())}
        field_names = set(map(normalize_name, self._index.collect_field_names(tool)))
        is_record = has_trailing_variable(tool.request_template.path)
        choices = []
        for name, binding in tool.request_template.parameters.items():
            if binding.location is not ParameterLocation.QUERY or name in fixed_names:
                continue
            variable, schema = self._build_variable(tool, name), tool.schema["properties"].get(name, {})
            values = list_documented_values(variable, examples.get(variable.name, []))
            values += [True] if any(value is False for value in values) else []
            is_field = normalize_name(variable.name) in field_names
            if is_filter_argument(
                variable.name, schema.get("description", ""), values, is_field=is_field, is_record=is_record
            ):
                values = [value for value in values if not _has_action_value({name: value}, [variable])]
                choices.append([(name, value) for value in values if value != schema.get("default")])
        return list(_interleave(choices))

    def _build_variable(self, tool: Tool, argument: str, noun: str = "") -> Variable:
        binding, body = tool.request_template.parameters.get(argument), tool.request_template.body
        name = binding.name if binding else body.renamed.get(argument, argument) if body else argument
        schemas = collect_alternatives(
            tool.schema["properties"].get(argument, {}), self._definitions, _MAX_ALTERNATIVES
        )
        schemas = [schema for schema in schemas if "default" in schema or not has_union(schema)]
        items = {"anyOf": [schema["items"] for schema in schemas if "items" in schema]}
        return Variable(
            argument, name, noun, schemas, collect_alternatives(items, self._definitions, _MAX_ALTERNATIVES)
        )

    def _group_path_variables(self, tool: Tool) -> list[_Group]:
        path = tool.request_template.path
        bindings = tool.request_template.parameters.items()
        arguments = {binding.name: name for name, binding in bindings if binding.location is ParameterLocation.PATH}
        groups: list[_Group] = []
        for match in PATH_VARIABLE.finditer(path):
            prefix = path[: match.start()]
            noun = normalize_name(PATH_VARIABLE.sub("", prefix).rstrip("/.(").rpartition("/")[2]) or "/"
            variable = self._build_variable(tool, arguments[match[0][1:-1]], noun)
            is_adjacent = bool(groups) and prefix[:-1] == groups[-1].record_path
            has_enum = any(
                "enum" in schema
                for member in (variable, *(groups[-1].variables if groups else ()))
                for schema in member.schemas
            )
            if is_adjacent and not has_enum and not self._index.list_collections(prefix):
                groups[-1] = _Group([*groups[-1].variables, variable], groups[-1].path_prefix, path[: match.end()])
            else:
                groups.append(_Group([variable], prefix, path[: match.end()]))
        return groups

    def _inherit_fixed_values(self, groups: list[_Group]) -> Json:
        """Return the pinned and configured path values of the collections along a path, which its records share."""
        names = [variable.argument for group in groups for variable in group.variables]
        values: Json = {}
        for group in groups:
            for collection in self._index.list_collections(group.path_prefix)[:1]:
                fixed = collection.pinned | self._configured.get(collection.name, {})
                variables = [
                    variable for other in self._group_path_variables(collection) for variable in other.variables
                ]
                values |= {
                    name: fixed[variable.argument]
                    for name, variable in zip(names, variables, strict=False)
                    if variable.argument in fixed
                }
        return values

    async def _resolve_group(
        self, tool: Tool, group: _Group, parents: list[ArgumentSet], path_names: list[str], callers: tuple[str, ...]
    ) -> list[ArgumentSet] | Skip:
        """Return `parents` extended with values for the variables of `group`."""
        variable = group.variables[0]
        examples = self._client.declarations.read_examples(self._operations[tool.name])
        missing = [member for member in group.variables if member.argument not in parents[0].values]
        choices = {member.argument: list_documented_values(member, examples.get(member.name, [])) for member in missing}
        documented = _apply_choices(parents, choices)
        is_enum = any("enum" in schema for schema in variable.schemas)
        if documented and (is_enum or not (group.record_path or is_id_name(variable.name))):
            return documented
        skip = _build_missing_skip(list(choices))
        unverified: list[ArgumentSet] = []
        sources = self._index.iter_sources(tool, group.path_prefix, group.variables)
        for source in () if is_date(variable) and not group.record_path else sources:
            source_path = source.tool.request_template.path
            shared_names = path_names[: count_shared_variables(group.path_prefix, source_path)]
            is_nested = source_path.count("{") > len(shared_names)
            if source.tool.name in callers or len(callers) > (
                _MAX_NESTED_SOURCE_DEPTH if is_nested else _MAX_SOURCE_DEPTH
            ):
                continue
            lists = await self._fetch_rows(source, variable, parents, (shared_names, path_names), callers)
            if source.kind is SourceKind.COLLECTION and lists and not any(entry.rows for entry in lists):
                reason = f"{source.tool.name} returned no rows to take {variable.argument} from."
                skip = Skip("empty-list", reason, f"Create a record, or set {variable.argument} in `test.arguments`.")
                break  # an ID from any other list would belong to another parent
            options = _build_options(group, lists, source.kind)
            for option in options:
                if await self._verify_option(tool, group, option, path_names, callers):
                    return option
            if options and source.kind is SourceKind.COLLECTION and not options[0][0].inexact:
                return options[0]
            unverified = unverified or next(iter(options), [])
        for member in missing:
            choices[member.argument] = choices[member.argument] or await self._guess_values(tool, member)
        return [*_apply_choices(parents, choices), *unverified][:MAX_SAMPLE_ROWS] or skip

    async def _guess_values(self, tool: Tool, variable: Variable) -> list[Any]:
        lists = self._index.list_plain_lists(tool) if needs_known_rows(variable) else []
        observations = [await self._client.observe_call(other, self._configured.get(other.name, {})) for other in lists]
        return guess_values(variable, [row for observation in observations for row in observation.rows or ()])

    async def _iter_observations(
        self, tool: Tool, path_values: list[Any], callers: tuple[str, ...]
    ) -> AsyncIterator[Observation]:
        """Call `tool` with `path_values` for its first variables, and with each set of its other arguments."""
        resolved = await self.resolve_arguments(tool, path_values, callers)
        for argument_set in () if isinstance(resolved, Skip) else resolved:
            yield await self._client.observe_call(tool, argument_set.values)

    async def _fetch_rows(
        self,
        source: ListSource,
        variable: Variable,
        parents: list[ArgumentSet],
        names: tuple[list[str], list[str]],
        callers: tuple[str, ...],
    ) -> list[_ParentRows]:
        """Return the rows of each successful call of `source` for `parents`, within the client's sample size.

        `names` are the path arguments that `source` shares, and all path arguments.
        """
        shared_names, path_names = names
        lists: list[_ParentRows] = []
        observations: list[Observation] = []
        for parent in parents:
            other_ids = {name: parent.values[name] for name in path_names[len(shared_names) :] if name in parent.values}
            other_ids.pop(variable.argument, None)
            path_values = [parent.values[name] for name in shared_names]
            async for observation in self._iter_observations(source.tool, path_values, callers):
                observations.append(observation)
                if observation.is_success:
                    rows, is_own_resource = _select_rows(observation, source.kind, variable)
                    lists.append(
                        _ParentRows(parent, [row for row in rows if _belongs_to(row, other_ids)], is_own_resource)
                    )
                if self._client.is_sample_complete(observations):
                    return lists
        return lists

    async def _verify_option(
        self, tool: Tool, group: _Group, option: list[ArgumentSet], path_names: list[str], callers: tuple[str, ...]
    ) -> bool:
        """Return False if the read of the record, or else `tool` itself, rejects the first rows of `option`."""
        names = path_names[: group.record_path.count("{")]
        verifier = self._index.get_read(group.record_path) or (tool if names == path_names else None)
        if not group.record_path or verifier is None:
            return True
        for argument_set in option[:_MAX_VERIFIED_ROWS]:
            path_values = [argument_set.values[name] for name in names]
            observation = await anext(self._iter_observations(verifier, path_values, callers[:-1]), None)
            if observation is None or not observation.may_blame_arguments:
                return True
        return False


def _has_action_value(values: Json, variables: list[Variable]) -> bool:
    return any(
        is_action_value(
            variable.name,
            values.get(variable.argument),
            noun=variable.noun,
            choices=[choice for schema in variable.schemas for choice in schema.get("enum", ())],
        )
        for variable in variables
    )


def _interleave[T](groups: Iterable[Iterable[T]]) -> Iterable[T]:
    return (item for item in chain.from_iterable(zip_longest(*groups)) if item is not None)


def _select_distinct(argument_sets: Iterable[ArgumentSet]) -> list[ArgumentSet]:
    distinct: dict[bytes, ArgumentSet] = {}
    for argument_set in argument_sets:
        distinct.setdefault(to_canonical_bytes(argument_set.values), argument_set)
        if len(distinct) == MAX_SAMPLE_ROWS:
            break
    return list(distinct.values())


def _apply_choices(parents: list[ArgumentSet], choices: dict[str, list[Any]]) -> list[ArgumentSet]:
    """Return `parents` with each value in `choices` as a guess, or [] if an argument has none."""
    if not all(choices.values()):
        return []
    argument_sets = []
    for index in range(max(len(parents), *map(len, choices.values()))):
        parent = parents[index % len(parents)]
        values = {name: options[index % len(options)] for name, options in choices.items()}
        argument_sets.append(parent._replace(values=parent.values | values, guessed=(*parent.guessed, *values)))
    return argument_sets


def _select_rows(observation: Observation, kind: SourceKind, variable: Variable) -> tuple[list[Any], bool]:
    """Return the rows that can have `variable`, and whether they are what it identifies or only refer to it."""
    rows, record = observation.rows, observation.record or {}
    if kind is SourceKind.PARENT:
        embedded = (member for path, member in iter_leaves(record) if normalize_name(path[-1]) == variable.noun)
        rows = next((member[:MAX_SAMPLE_ROWS] for member in embedded if isinstance(member, list)), None)
    if rows is not None and kind is not SourceKind.REFERENCE:
        return rows, True
    return [embedded for row in (*(rows or ()), record) for embedded in iter_embedded_rows(row)], False


def _build_options(group: _Group, lists: list[_ParentRows], kind: SourceKind) -> list[list[ArgumentSet]]:
    """Return the argument sets for each likely assignment of row fields to the variables of `group`."""
    rows = [row for entry in lists for row in entry.rows[:_MAX_RANKED_ROWS_PER_LIST]][:_MAX_RANKED_ROWS]
    is_own_resource = any(entry.is_own_resource for entry in lists)
    rankings = [rank_fields(variable, rows, is_own_resource=is_own_resource) for variable in group.variables]
    assignments = (fields for fields in product(*rankings) if len({field.path for field in fields}) == len(fields))
    is_listed = kind is SourceKind.COLLECTION and is_own_resource

    def iter_children(entry: _ParentRows, fields: tuple[FieldMatch, ...]) -> Iterable[ArgumentSet]:
        return filter(None, (_extend_set(entry.parent, group, fields, row, is_listed=is_listed) for row in entry.rows))

    options = [
        _select_distinct(_interleave(iter_children(entry, fields) for entry in lists))
        for fields in islice(assignments, _MAX_FIELD_COMBINATIONS)
    ]
    return [option for option in options if option]


def _extend_set(
    parent: ArgumentSet, group: _Group, fields: tuple[FieldMatch, ...], row: Any, *, is_listed: bool
) -> ArgumentSet | None:
    """Return `parent` with the `fields` of `row`, or None if one is unusable or contradicts a fixed value."""
    values = {}
    for variable, field in zip(group.variables, fields, strict=True):
        value = get_argument(row, field.path)
        if not variable.accepts(value) or str(parent.values.get(variable.argument, value)) != str(value):
            return None
        if variable.argument not in parent.values:
            if _has_action_value({variable.argument: value}, [variable]):  # before `_verify_option` sends it
                return None
            values[variable.argument] = value
    if not is_listed:
        return parent._replace(values=parent.values | values, guessed=(*parent.guessed, *values))
    # A value with a slash, such as `refs/heads/main`, often has another form in a path.
    is_exact = all(field.is_exact for field in fields) and not any("/" in str(value) for value in values.values())
    inexact = () if is_exact else tuple(values)
    # The collection accepted the parent's values, so none of them counts as guessed any more.
    return ArgumentSet(parent.values | values, listed=tuple(values), inexact=inexact)


def _belongs_to(row: Any, parent_ids: Json) -> bool:
    """Return False if `row` names another parent, as a comment's `issue_id` can. A bare `id` is the row's own."""
    return not isinstance(row, dict) or all(
        str(row[name]) == str(value)
        for name, value in parent_ids.items()
        if isinstance(row.get(name), (str, int)) and normalize_name(name) not in IDENTIFIER_NAMES
    )


def _build_missing_skip(names: list[str]) -> Skip:
    listed = " and ".join(names)
    return Skip(
        "missing-argument", f"No list or example has a value for {listed}.", f"Set {listed} in `test.arguments`."
    )
