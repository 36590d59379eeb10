"""Reads, writes and applies baselines: files of accepted findings that `check` and `test` do not report again.

A finding is identified by its code, location, reason and values. Its message is never used, so it can be reworded.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.ci.baseline_migration import match_format_1
from openapi_mcp.ci.spec_validation import SCHEMA_OBJECT_REASON_PREFIX
from openapi_mcp.documents.parse import format_path, parse_document, read_text
from openapi_mcp.documents.write import write_atomically
from openapi_mcp.model.errors import ConfigError
from openapi_mcp.model.problem import Problem

# A baseline cannot accept these: drift is fixed by running `lock`, and a secret must be removed from the config.
_UNSUPPRESSIBLE_CODES = ("lock-drift", "literal-secret")
_LIST_INDEX_PATTERN = re.compile(
    r"(?<=/)(parameters|allOf|anyOf|oneOf|servers|tags|security|enum|required|actions|access)/\d+"
)


class FindingKey(Struct, frozen=True, order=True, omit_defaults=True, forbid_unknown_fields=True):
    """Identifies a finding within its code.

    The key has no file name, line number, list index or measurement, so unrelated edits to the spec do not change it.
    """

    location: str
    reason: str = ""
    values: tuple[str, ...] = ()


class Baseline(Struct, forbid_unknown_fields=True):
    version: Literal[2]
    findings: dict[str, list[FindingKey]]  # by code


class Format1Baseline(Struct, forbid_unknown_fields=True):
    version: Literal[1]
    findings: dict[str, list[str]]  # "LOCATION: MESSAGE", by code


# Gets an entry's code and key, and returns whether this run looked for that finding. If not, an update preserves the
# entry, and it does not count as fixed.
type BaselineScope = Callable[[str, FindingKey], bool]


class BaselineResult(NamedTuple):
    new_problems: list[Problem]
    accepted_count: int
    fixed_count: int

    def __str__(self) -> str:
        text = f"Accepted by the baseline: {self.accepted_count:,}."
        if self.fixed_count:
            text += f" No longer found: {self.fixed_count:,} (run with --update-baseline to remove)."
        return text


def _build_key(problem: Problem) -> FindingKey:
    location = problem.route or _LIST_INDEX_PATTERN.sub(r"\1/*", problem.source.pointer)
    return FindingKey(location, problem.reason, problem.values)


def _group_keys_by_code(problems: list[Problem]) -> dict[str, dict[int, FindingKey]]:
    """Return the keys of the problems that a baseline can accept, by code and then by index in `problems`."""
    groups: dict[str, dict[int, FindingKey]] = defaultdict(dict)
    for index, problem in enumerate(problems):
        if problem.code not in _UNSUPPRESSIBLE_CODES:
            groups[problem.code][index] = _build_key(problem)
    return groups


def _parse_file(path: Path) -> object:
    """Return the file's value, which is None if the file has only whitespace or comments."""
    return parse_document(read_text(path.absolute()), format_path(path.absolute())).value


def read_baseline(path: Path) -> Baseline | Format1Baseline:
    name = format_path(path.absolute())
    if not path.exists():
        raise ConfigError(f"The baseline {name} does not exist. Create it with --update-baseline.")
    document = _parse_file(path)
    if document is None:
        raise ConfigError(f"The baseline {name} is empty. Record the current findings with --update-baseline.")
    try:
        if isinstance(document, dict) and document.get("version") == 1:
            return msgspec.convert(document, Format1Baseline)
        return msgspec.convert(document, Baseline)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{name} is not a baseline that this version can read: {error}.") from None


def read_existing_baseline(path: Path) -> Baseline | Format1Baseline | None:
    """Return None if the file is missing or empty. Raises ConfigError if it is not a baseline."""
    return read_baseline(path) if path.exists() and _parse_file(path) is not None else None


def filter_by_baseline(
    path: Path, problems: list[Problem], catalog: Catalog, scope: BaselineScope, *, update: bool
) -> BaselineResult:
    """Remove the `problems` that the baseline at `path` accepts. With `update`, first record all of them in it."""
    if update:
        _update_baseline(path, problems, scope)
    return _apply_baseline(problems, read_baseline(path), catalog, scope)


def _list_entries(baseline: Baseline | Format1Baseline) -> list[tuple[str, FindingKey]]:
    return [
        (code, FindingKey(entry) if isinstance(entry, str) else entry)
        for code in baseline.findings
        for entry in baseline.findings[code]
    ]


def _update_baseline(path: Path, problems: list[Problem], scope: BaselineScope) -> None:
    previous = read_existing_baseline(path) or Baseline(2, {})
    preserved = Counter(entry for entry in _list_entries(previous) if not scope(*entry))
    if preserved and isinstance(previous, Format1Baseline):
        raise ConfigError(
            f"The baseline {format_path(path.absolute())} has format 1. Run `check --update-baseline` first."
        )
    current = Counter((code, key) for code, keys in _group_keys_by_code(problems).items() for key in keys.values())
    findings: dict[str, list[FindingKey]] = {}
    for code, key in sorted((current | preserved).elements()):
        findings.setdefault(code, []).append(key)
    write_atomically(path, msgspec.json.format(msgspec.json.encode(Baseline(2, findings)), indent=1) + b"\n")


def _apply_baseline(
    problems: list[Problem], baseline: Baseline | Format1Baseline, catalog: Catalog, scope: BaselineScope
) -> BaselineResult:
    """Each format 2 entry accepts one problem. An entry may name a tool as earlier releases did."""
    released_names = {name: entry.names.released_name for name, entry in catalog.entries.items()}
    accepted: set[int] = set()
    used_entry_count = 0
    for code, keys in _group_keys_by_code(problems).items():
        matches = _match_entries(keys, baseline, code)
        accepted.update(*matches)
        released_keys = {
            index: replace(key, values=tuple(released_names.get(value, value) for value in key.values))
            for index, key in keys.items()
            if index not in accepted
        }
        renamed_keys = {index: key for index, key in released_keys.items() if key != keys[index]}
        matches += _match_entries(renamed_keys, baseline, code)
        accepted.update(*matches)
        used_entry_count += sum(scope(code, keys[indexes[0]]) for indexes in matches)
    new_problems = [problem for index, problem in enumerate(problems) if index not in accepted]
    entry_count = sum(scope(*entry) for entry in _list_entries(baseline))
    return BaselineResult(new_problems, len(accepted), entry_count - used_entry_count)


def _match_entries(keys: dict[int, FindingKey], baseline: Baseline | Format1Baseline, code: str) -> list[list[int]]:
    if isinstance(baseline, Baseline):
        return [[index] for index in _match_keys(keys, baseline.findings.get(code, []))]
    return _match_format_1_keys(keys, baseline.findings.get(code, []))


def _match_format_1_keys(keys: dict[int, FindingKey], entries: list[str]) -> list[list[int]]:
    """Return, for each of `entries` that matches, the indexes of the `keys` that it accepts.

    Format 1 has no location for a violation inside a Schema Object, and a single entry for all identical ones.
    """
    findings: dict[int, tuple[str, tuple[str, ...]]] = {}
    groups: dict[int, list[int]] = defaultdict(list)  # by the index of the group's first key
    first_indexes: dict[tuple[str, tuple[str, ...]], int] = {}
    for index, key in keys.items():
        is_unlocated = key.reason.startswith(SCHEMA_OBJECT_REASON_PREFIX)
        first_index = first_indexes.setdefault((key.reason, key.values), index) if is_unlocated else index
        findings[first_index] = ("" if is_unlocated else key.location, key.values)
        groups[first_index].append(index)
    return [groups[index] for index in match_format_1(findings, entries)]


def _match_keys(keys: dict[int, FindingKey], entries: list[FindingKey]) -> list[int]:
    """Return the indexes of the `keys` that are in `entries`, using each entry once."""
    unused = Counter(entries)
    indexes = []
    for index, key in keys.items():
        if unused[key]:
            unused[key] -= 1
            indexes.append(index)
    return indexes
