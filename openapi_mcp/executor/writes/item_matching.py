"""Finds the current array item that an item of an update stands for, by its ID or else by its visible values."""

from collections import defaultdict, deque
from collections.abc import Hashable
from typing import Any

from openapi_mcp.executor.writes.envelopes import ID_KEYS
from openapi_mcp.executor.writes.masking import contains_redacted
from openapi_mcp.model.json_values import Json

type ItemPair = tuple[Any, Any]  # an item and its redacted form
type _FieldNames = frozenset[str]
NO_MATCH: ItemPair = (None, None)


class ItemMatcher:
    """Matches each item of the array `current` at most once, and none unless `redacted` differs from it."""

    def __init__(self, current: Any, redacted: Any) -> None:
        is_comparable = isinstance(current, list) and isinstance(redacted, list) and len(current) == len(redacted)
        pairs = zip(current, redacted, strict=True) if is_comparable and current != redacted else ()
        self._unmatched_pairs: dict[int, ItemPair] = dict(enumerate(pairs))
        self._redacted_indexes = {index for index, (item, shown) in self._unmatched_pairs.items() if item != shown}
        # The visible fields of each object, grouped by their names and then keyed by the object's index.
        self._groups: dict[_FieldNames, dict[int, Json]] = defaultdict(dict)
        self._lookup_tables: dict[tuple[_FieldNames, _FieldNames], dict[Hashable, deque[int]]] = {}
        for index, (_, item) in self._unmatched_pairs.items():
            if isinstance(item, dict):
                fields = {name: value for name, value in item.items() if not contains_redacted(value)}
                self._groups[frozenset(fields)][index] = fields

    @property
    def has_unmatched_redacted_items(self) -> bool:
        return bool(self._redacted_indexes)

    def match_items(self, items: list[Any]) -> list[ItemPair]:
        """Return the pair for each of `items`. Those with an ID go first, so that no other item takes their match."""
        indexes = [index for index, item in enumerate(items) if isinstance(item, dict)]
        indexes.sort(key=lambda index: ID_KEYS.isdisjoint(items[index]))
        matches = {index: self._pop_match(items[index]) for index in indexes}
        return [matches.get(index, NO_MATCH) for index in range(len(items))]

    def _pop_match(self, item: Json) -> ItemPair:
        candidates = [index for names in self._groups if (index := self._find_in_group(names, item)) is not None]
        if not candidates:
            return NO_MATCH
        self._redacted_indexes.discard(min(candidates))
        return self._unmatched_pairs.pop(min(candidates))

    def _find_in_group(self, group_names: _FieldNames, item: Json) -> int | None:
        """Return the group's first unmatched index that has the ID of `item`, or else all fields that both have."""
        shared_names = group_names.intersection(item)
        names = shared_names & ID_KEYS or shared_names
        if not names:
            return None
        if (group_names, names) not in self._lookup_tables:
            table = self._lookup_tables[group_names, names] = defaultdict(deque)
            for index, fields in self._groups[group_names].items():
                table[_to_hashable({name: fields[name] for name in names})].append(index)
        indexes = self._lookup_tables[group_names, names].get(_to_hashable({name: item[name] for name in names}))
        while indexes and indexes[0] not in self._unmatched_pairs:
            indexes.popleft()
        return indexes[0] if indexes else None


def _to_hashable(value: Any) -> Hashable:
    """Return a key that is equal for equal JSON values. Canonical JSON would distinguish 1.5 from 1.50."""
    if isinstance(value, dict):
        return frozenset((name, _to_hashable(member)) for name, member in value.items())
    return tuple(map(_to_hashable, value)) if isinstance(value, list) else value
