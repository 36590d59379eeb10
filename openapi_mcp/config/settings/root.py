"""The top level of the config file, with its prompts and `check` settings."""

from typing import Annotated, Literal

from openapi_mcp.config.settings.api import ApiConfig
from openapi_mcp.config.settings.base import ConfigSection, describe
from openapi_mcp.config.settings.contract import ContractConfig
from openapi_mcp.config.settings.findings import FindingsConfig
from openapi_mcp.config.settings.scripts import SavedScript, ScriptLimits
from openapi_mcp.config.settings.server import ServerConfig

type Mode = Literal["auto", "direct", "search"]


type ConfirmPolicy = Literal["destructive", "writes", "none"]


class PromptArgument(ConfigSection, frozen=True):
    """One argument of a prompt."""

    description: Annotated[str, describe("The help text that the host shows for the argument.")] = ""
    default: Annotated[str | None, describe("The default value. An argument without one is required.")] = None
    enum: Annotated[tuple[str, ...], describe("The allowed values. Hosts can offer them as completions.")] = ()


class Prompt(ConfigSection, frozen=True):
    """An MCP prompt."""

    template: Annotated[
        str, describe("The prompt's text, as a sandboxed Jinja2 template that can use `arguments` by name.")
    ]
    description: Annotated[str, describe("The description that the host shows for the prompt.")] = ""
    arguments: Annotated[dict[str, PromptArgument], describe("The prompt's arguments, by name.")] = {}
    tools: Annotated[
        tuple[str, ...],
        describe(
            "The names of tools that the prompt depends on. The prompt is hidden from a caller who cannot use "
            "one of these, or a tool that `template` names."
        ),
    ] = ()


class CheckConfig(FindingsConfig, frozen=True):
    """Settings for `openapi-mcp check`."""

    tool_tokens: Annotated[
        int, describe("Report a tool whose definition exceeds this number of model tokens.", ge=1)
    ] = 2500
    catalog_tokens: Annotated[int, describe("Report a tool list that exceeds this number of model tokens.", ge=1)] = (
        30_000
    )


class Config(ConfigSection, frozen=True):
    """The config file of openapi-mcp."""

    version: Annotated[Literal[1], describe("The version of the config format.")]
    apis: Annotated[
        dict[str, ApiConfig], describe("The APIs to serve, keyed by a short name of your choice.", min_length=1)
    ]
    name: Annotated[str, describe("The MCP server's name. The default is the API's title.")] = ""
    instructions: Annotated[
        str, describe("The server instructions that the model receives. They replace the text taken from the spec.")
    ] = ""
    mode: Annotated[
        Mode,
        describe(
            "How operations are exposed. `direct` lists one tool for each operation. `search` lists a few tools that "
            "find and call operations. `auto` uses `search` if the tool list would be too large."
        ),
    ] = "auto"
    confirm: Annotated[
        ConfirmPolicy,
        describe("Which calls the user must confirm: destructive ones such as deletions, all writes, or none."),
    ] = "destructive"
    scripts: Annotated[
        Literal["auto", "on", "off"],
        describe(
            "Whether the model can run sandboxed Python scripts that call the API. `auto` enables them only if the "
            "transport is stdio and the bridge is in search mode (see `mode`)."
        ),
    ] = "auto"
    saved_scripts: Annotated[
        dict[str, SavedScript], describe("Python scripts to serve as tools, keyed by tool name.")
    ] = {}
    script_limits: Annotated[ScriptLimits, describe("Time, memory and call limits for scripts.")] = ScriptLimits()
    files: Annotated[
        str,
        describe(
            "The only directory that uploads can be read from and downloads saved to. Without it, calls cannot use "
            "local files."
        ),
    ] = ""
    max_result_chars: Annotated[
        int,
        describe(
            "The maximum size of a tool result in UTF-8 bytes, including notes. A longer result is truncated.", ge=2000
        ),
    ] = 30_000
    keep_seconds: Annotated[
        float, describe("How long the full copy of a truncated result is stored for `read_result`, in seconds.", gt=0)
    ] = 1800
    max_kept_bytes: Annotated[int, describe("The maximum total size of stored results, in bytes.", ge=0)] = 100_000_000
    semantic: Annotated[
        str,
        describe(
            "The embedding model for searching operations: a Hugging Face model name, a directory, or `off`. Requires "
            "the `semantic` package extra."
        ),
    ] = ""
    lock: Annotated[
        str,
        describe(
            "The path of the lock file, which records the tool definitions. `openapi-mcp lock` writes the file, and "
            "`check` compares the current tools with it."
        ),
    ] = "openapi-mcp.lock.json"
    prompts: Annotated[dict[str, Prompt], describe("MCP prompts, by name.")] = {}
    server: Annotated[ServerConfig, describe("Transport, caller authentication and logging settings.")] = ServerConfig()
    check: Annotated[CheckConfig, describe("Settings for `openapi-mcp check`.")] = CheckConfig()
    test: Annotated[ContractConfig, describe("Settings for `openapi-mcp test`.")] = ContractConfig()
