"""The settings of `openapi-mcp test`."""

from typing import Annotated, Any

from openapi_mcp.config.settings.base import ConfigSection, describe
from openapi_mcp.config.settings.findings import FindingsConfig


class ScriptCase(ConfigSection, frozen=True):
    """A Python script that passes if it ends without an exception. It can use `assert`."""

    code: Annotated[str, describe("The script's Python source.")] = ""
    file: Annotated[str, describe("The path of a file that contains the source, instead of `code`.")] = ""


class SearchCase(ConfigSection, frozen=True):
    """A search query, and the operation that it must find."""

    query: Annotated[str, describe("The query, as a model would write it.", min_length=1)]
    route: Annotated[str, describe("The operation's method and path, such as `GET /orders/{id}`.", min_length=1)]
    within: Annotated[int, describe("The number of first hits that must include `route`.", ge=1)] = 5
    api: Annotated[str, describe("The API's key in `apis`. Required only if several APIs have `route`.")] = ""


class ContractConfig(FindingsConfig, frozen=True):
    """Settings for `openapi-mcp test`."""

    arguments: Annotated[
        dict[str, dict[str, Any]],
        describe(
            "Arguments for the reads, keyed by tool pattern. A read receives only the arguments that it has. They "
            "replace IDs from list responses and the spec's examples."
        ),
    ] = {}
    skip: Annotated[tuple[str, ...], describe("Patterns for the reads that are never called.")] = ()
    pages: Annotated[int, describe("The maximum number of pages to fetch from each list.", ge=1)] = 10
    min_coverage: Annotated[
        float,
        describe("The percentage of the reads that must be tested. A lower coverage fails the run.", ge=0, le=100),
    ] = 0
    scripts: Annotated[
        dict[str, ScriptCase], describe("Test scripts, by name. They can write only with `--allow-writes`.")
    ] = {}
    searches: Annotated[tuple[SearchCase, ...], describe("Search queries, each with the route that it must find.")] = ()
