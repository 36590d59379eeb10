"""The settings that `check` and `test` share."""

from typing import Annotated, Literal

from openapi_mcp.config.settings.base import ConfigSection, describe

type SeverityLevel = Literal["info", "warning", "error"]


class FindingsConfig(ConfigSection, frozen=True):
    """Selects the findings that a command reports, and those that fail it."""

    fail_on: Annotated[SeverityLevel | Literal["never"], describe("The lowest severity that causes exit code 1.")] = (
        "error"
    )
    rules: Annotated[
        dict[str, SeverityLevel | Literal["off"]],
        describe("Severity overrides, keyed by finding code. `off` disables a code."),
    ] = {}
    ignore: Annotated[
        dict[str, tuple[str, ...]],
        describe("For each finding code, patterns for the tools on which it is not reported."),
    ] = {}
