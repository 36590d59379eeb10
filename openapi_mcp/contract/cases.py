"""The result of one test case: a read, a script or a search query."""

from enum import StrEnum

from msgspec import Struct

from openapi_mcp.model.problem import Problem


class CaseKind(StrEnum):
    READ = "read"
    SCRIPT = "script"
    SEARCH = "search"


class Skip(Struct, frozen=True):
    """Why a case did not run, or ran without testing anything."""

    code: str  # stable, and shared by the cases that are listed together
    reason: str
    fix: str  # names the setting or flag that would make the case run


class CaseResult(Struct, frozen=True, kw_only=True):
    kind: CaseKind
    name: str  # the tool's name, the script's name or the query
    route: str = ""
    problems: tuple[Problem, ...] = ()  # never contain a response's values
    skip: Skip | None = None
    is_empty: bool = False  # a read whose responses were all empty lists, so that no row was validated
    duration_seconds: float = 0
