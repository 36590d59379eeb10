"""Finds the read operation that returns an ID which another operation takes as an argument."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from openapi_mcp.mapper.overrides import CatalogEntry
from openapi_mcp.search.paths import PATH_VARIABLE, has_trailing_variable, tokenize_path
from openapi_mcp.search.tokenizer import tokenize

_SEARCH_WORDS = frozenset(tokenize("search find query lookup"))
_LIST_WORDS = _SEARCH_WORDS | frozenset(tokenize("list filter all"))
_ID_WORDS = frozenset(tokenize("id ids uuid number key slug gid sid"))

type _Noun = tuple[str, ...]  # the terms of a resource name, such as ("pull", "request")


class _SourceRank(NamedTuple):
    """A sort key for candidate ID sources. The lowest is the best."""

    deprecated: bool
    is_not_search: bool
    is_other_collection: bool
    unused_id_count: int
    path_length: int
    name: str


class IdSourceIndex:
    """Indexes read operations by the resource that they list."""

    def __init__(self, entries: Iterable[CatalogEntry]) -> None:
        self._entries_by_noun: dict[_Noun, list[CatalogEntry]] = defaultdict(list)
        for entry in entries:
            path = entry.operation.path
            if entry.read and not has_trailing_variable(path) and (noun := _get_collection_noun(path)):
                self._entries_by_noun[noun].append(entry)

    def find_source(
        self, entry: CatalogEntry, argument: str, is_allowed: Callable[[CatalogEntry], bool]
    ) -> CatalogEntry | None:
        """Return the best operation that lists values for the `argument` of `entry`, if any."""
        return next(iter(self.list_sources(entry, argument, is_allowed)), None)

    def list_sources(
        self,
        entry: CatalogEntry,
        argument: str,
        is_allowed: Callable[[CatalogEntry], bool],
        extra_id_words: Collection[str] = (),
    ) -> list[CatalogEntry]:
        """Return the operations that list values for the `argument` of `entry`, the best first.

        `argument` is the name in the HTTP request. A candidate can require only IDs that precede `argument` in the
        path. `extra_id_words` are treated like "id" in that name.
        """
        id_words = _ID_WORDS.union(extra_id_words)
        terms = tokenize(argument)
        path_prefix, in_path, _ = entry.operation.path.partition("{" + argument + "}")
        if not terms or not (in_path or terms[-1] in id_words):
            return []
        collection = strip_variable_names(path_prefix)
        nouns = {tuple(term for term in terms if term not in id_words)}
        if in_path and not has_trailing_variable(collection) and (segments := tokenize_path(path_prefix)):
            nouns.add(tuple(segments[-1]))

        candidates = [
            candidate
            for noun in nouns
            for candidate in self._entries_by_noun.get(noun, ())
            if candidate is not entry and _requires_only_ids_in(candidate, collection) and is_allowed(candidate)
        ]
        return sorted(candidates, key=lambda candidate: _rank_candidate(candidate, collection))


def is_id_name(name: str) -> bool:
    return not _ID_WORDS.isdisjoint(tokenize(name)[-1:])


def _get_collection_noun(path: str) -> _Noun:
    """Return the resource that `path` lists, from its last two segments: "pet" for /pets and /pets/search."""
    last_segments = path.rstrip("/").split("/")[-2:]
    for segment in reversed(tokenize_path("/".join(last_segments))):
        if noun := tuple(term for term in segment if term not in _LIST_WORDS):
            return noun
    return ()


def strip_variable_names(path: str) -> str:
    """Replace each variable in `path` with {}, so that paths compare equal regardless of variable names."""
    return PATH_VARIABLE.sub("{}", path).rstrip("/")


def _requires_only_ids_in(candidate: CatalogEntry, collection: str) -> bool:
    path = strip_variable_names(candidate.operation.path)
    prefix_with_variables = path[: path.rfind("}") + 1]
    return collection.startswith(prefix_with_variables)


def _rank_candidate(candidate: CatalogEntry, collection: str) -> _SourceRank:
    path = strip_variable_names(candidate.operation.path)
    unused_id_count = collection.count("{}") - path.count("{}")
    is_search = unused_id_count == 0 and not _SEARCH_WORDS.isdisjoint(tokenize(path))
    return _SourceRank(
        deprecated=candidate.operation.deprecated,
        is_not_search=not is_search,
        is_other_collection=path != collection,
        unused_id_count=unused_id_count,
        path_length=len(path),
        name=candidate.name,
    )
