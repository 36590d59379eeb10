"""Builds, renders and reads the lock file: a catalog as deterministic JSON that is readable in a diff."""

import re
from collections import Counter
from pathlib import Path
from typing import Any, Final, Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from openapi_mcp.catalog.api import Api
from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.catalog.listing import estimate_listed_tokens, estimate_tool_tokens
from openapi_mcp.catalog.saved_scripts import CompiledSavedScript
from openapi_mcp.ci.exposed_secrets import find_exposed_secrets, redact_secrets
from openapi_mcp.ci.lock_migration import migrate_policy
from openapi_mcp.ci.policy import Policy, build_policy
from openapi_mcp.ci.response_diff import TypeTreeBuilder
from openapi_mcp.ci.write_guards import WriteGuards, build_write_guards
from openapi_mcp.documents.parse import format_path, parse_document, pause_gc, read_text
from openapi_mcp.executor.request.pin_checks import is_private_pin
from openapi_mcp.mapper.descriptions import remove_rendered_descriptions, render_descriptions, render_parts
from openapi_mcp.mapper.tools import build_output_schema, get_source_description
from openapi_mcp.model.description import Note
from openapi_mcp.model.errors import ConfigError, SpecError
from openapi_mcp.model.json_values import Json, Schema, compute_digest, to_builtin_types, to_canonical_bytes
from openapi_mcp.model.operation import SecurityScheme
from openapi_mcp.model.text import clean_text
from openapi_mcp.model.tool import Paging, RequestTemplate, ResponseTransform, Tool
from openapi_mcp.schema.normal_form import find_reachable_definitions
from openapi_mcp.schema.validation import Validator

FORMAT_VERSION: Final = 3
# The config keys whose values are deployment-specific. To review those, diff two configs.
_UNRECORDED_CONFIG_KEYS = (
    "auth",
    "base_url",
    "credential_origins",
    "files",
    "headers",
    "redirect_origins",
    "schemes",
    "server",
    "server_variables",
)
_SHARED_REF_KEY = "$shared"
_MIN_SHARED_SCHEMA_BYTES = 100  # a shorter schema is always inlined
_MIN_DUPLICATED_BYTES = 1000  # the minimum total size of a schema's repeats for it to be shared
_DIGEST_LENGTH = 10
_MAX_ERROR_CHARS = 200
# A list of up to four short strings or numbers, as the formatter writes it: one item on each line.
_SHORT_LIST = re.compile(r'\[\n(?:\s+(?:"[^"\\\n]{0,40}"|[\w.+-]+),?\n){1,4}\s+\]')


class _LockRecord(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class LockedTool(_LockRecord, frozen=True):
    """A tool as stored in a lock file.

    Format 3 stores generated text as notes. lock_rendering.py renders those as the text that format 2 stores.
    """

    description: str
    annotations: dict[str, bool]
    request_template: RequestTemplate = field(name="wire")
    tokens: int
    title: str = ""
    details: str = ""  # before format 3: the full description, if the listed one is truncated
    aliases: tuple[str, ...] = ()  # from the config
    former_names: tuple[str, ...] = ()  # still callable; they classify a rename, and are not drift
    inferred_read: bool = False  # a POST that is a read only by inference
    excerpt: str | None = None  # the source of the listed description, if that is not a prefix of `description`
    described_by_config: bool = False  # such a description is never truncated
    deprecated: bool = False
    argument_notes: tuple[Note, ...] = ()
    response_note: Note | None = None
    parameters: dict[str, Schema] = {}
    body: Schema = {}  # the body's arguments, and the constraints across them
    required: tuple[str, ...] = ()
    output_schema: Schema | None = None
    confirm: bool = False
    listed: bool = False  # listed even in search mode
    pinned: Json = {}
    private_pins: tuple[str, ...] = ()  # the pinned arguments whose values are not recorded
    paging: Paging | None = None
    response_transform: ResponseTransform = field(default=ResponseTransform(), name="shaping")
    error_when: str = ""
    write_guards: WriteGuards | None = None  # since format 3
    hidden: bool = False  # callable only by saved scripts
    code: tuple[str, ...] = ()  # the source lines of a saved script
    operations: tuple[str, ...] = ()  # the operations that a saved script may call
    response_tree: Any = field(default=None, name="reply")  # a type tree: see response_diff.py

    @property
    def read(self) -> bool:
        return self.annotations.get("readOnlyHint", False)

    @property
    def schema(self) -> Schema:
        properties = self.parameters | self.body.get("properties", {})
        object_schema = {"type": "object", "additionalProperties": False} | self.body
        return object_schema | {"properties": properties, "required": list(self.required)}


class LockedApi(_LockRecord, frozen=True):
    tools: dict[str, LockedTool]
    title: str = ""
    description: str = ""
    tags: dict[str, str] = {}
    server: str = ""  # from the spec; --base-url is deployment-specific
    schemes: dict[str, SecurityScheme] = {}
    post_reads: bool = False
    definitions: dict[str, Schema] = {}
    shared_response_trees: Json = field(default_factory=dict, name="replies")  # by name: see response_diff.py


class Lock(_LockRecord, frozen=True):
    version: Literal[1, 2, 3]
    mode: Literal["direct", "search"]
    listed_tokens: int
    apis: dict[str, LockedApi]
    max_description_chars: int = 0
    instructions: str = ""
    scripts: Literal["auto", "on", "off"] = "auto"
    unconfirmed_updates: int | None = None  # from `script_limits`; since format 3
    saved_scripts: dict[str, LockedTool] = {}
    policy: Policy | None = None  # None without a config file
    not_recorded: tuple[str, ...] = ()  # informational: the config keys that the lock file omits


def build_lock(catalog: Catalog) -> Lock:
    lock = Lock(
        version=FORMAT_VERSION,
        mode="search" if catalog.is_search_mode else "direct",
        listed_tokens=estimate_listed_tokens(catalog),
        apis={key: _build_locked_api(catalog, api) for key, api in catalog.apis.items()},
        max_description_chars=catalog.budget.description_chars,
        instructions=catalog.config.instructions,
        scripts=catalog.config.scripts,
        unconfirmed_updates=catalog.config.script_limits.unconfirmed_updates,
        saved_scripts={name: _build_locked_script(script) for name, script in catalog.saved_scripts.items()},
        policy=build_policy(catalog) if catalog.raw_config else None,
        not_recorded=_UNRECORDED_CONFIG_KEYS,
    )
    return redact_lock(lock, catalog)


def redact_lock(lock: Lock, catalog: Catalog) -> Lock:
    """Return `lock` without the secrets that the config of `catalog` puts in text for the model."""
    secrets = find_exposed_secrets(catalog)
    if not secrets:
        return lock

    def redact_fields[Record: Struct](record: Record, *names: str) -> Record:
        return replace(record, **{name: redact_secrets(getattr(record, name), secrets) for name in names})

    def redact_tools(tools: dict[str, LockedTool], *names: str) -> dict[str, LockedTool]:
        return {name: redact_fields(tool, "title", "description", "details", *names) for name, tool in tools.items()}

    return replace(
        redact_fields(lock, "instructions"),
        apis={key: replace(api, tools=redact_tools(api.tools)) for key, api in lock.apis.items()},
        saved_scripts=redact_tools(lock.saved_scripts, "body"),
        policy=lock.policy and redact_fields(lock.policy, "prompts"),
    )


def _build_locked_script(script: CompiledSavedScript) -> LockedTool:
    tool = script.tool
    return LockedTool(
        description=tool.description,
        described_by_config=True,
        annotations=tool.annotations,
        request_template=tool.request_template,
        tokens=estimate_tool_tokens(tool),
        body=_extract_body_schema(tool),
        required=tuple(tool.schema.get("required", ())),
        code=tuple(script.code.rstrip().split("\n")),
        operations=tuple(sorted(script.operations)),
    )


def _build_locked_api(catalog: Catalog, api: Api) -> LockedApi:
    tools = catalog.tools(entry.name for entry in api.all_entries if catalog.can_call(entry))
    definitions: dict[str, Schema] = {}
    for tool in tools:
        definitions |= find_reachable_definitions(tool.schema, api.spec.request_schemas, definitions)
    tags = {tag for tool in tools for tag in tool.tags}
    schemes = {name for tool in tools for group in tool.request_template.security for name in group}
    overview = api.spec.overview
    tree_builder = TypeTreeBuilder(api.mapper.output_flattener)
    with pause_gc():
        response_trees = {
            tool.name: tree_builder.build_tree(tool.response.schema)
            for tool in sorted(tools, key=lambda tool: tool.name)
        }
    return LockedApi(
        tools={
            tool.name: replace(_build_locked_tool(catalog, tool), response_tree=response_trees[tool.name])
            for tool in tools
        },
        shared_response_trees=tree_builder.shared_trees,
        title=api.title,
        description=clean_text(overview.description),
        tags={tag: clean_text(overview.tags.get(tag, "")) for tag in tags},
        server=overview.server.partition("?")[0],
        schemes={name: overview.schemes[name] for name in schemes},
        post_reads=api.config.post_reads,
        definitions=definitions,
    )


def _build_locked_tool(catalog: Catalog, tool: Tool) -> LockedTool:
    parts = tool.description_parts
    entry = catalog.get_entry(tool.name)
    description = get_source_description(entry)
    # The mapper removes markup from only the start of a long text, so its result can differ from the full text's.
    excerpt = parts.text[: parts.max_chars + 1]
    properties = tool.schema["properties"]
    private_pins = [name for name in tool.pinned if is_private_pin(tool, name, catalog.private_pins)]
    return LockedTool(
        description=description,
        aliases=tuple(sorted(set(entry.names.aliases))),
        former_names=tuple(catalog.list_former_names(entry)),
        inferred_read=entry.is_inferred_read,
        excerpt=None if excerpt == description[: parts.max_chars + 1] else excerpt,
        described_by_config=not parts.max_chars,
        deprecated=parts.deprecated,
        argument_notes=parts.argument_notes,
        response_note=parts.response_note,
        annotations=tool.annotations,
        request_template=tool.request_template,
        tokens=estimate_tool_tokens(tool),
        title=tool.title,
        parameters={
            name: remove_rendered_descriptions(schema)
            for name, schema in properties.items()
            if name in tool.request_template.parameters
        },
        body=_extract_body_schema(tool),
        required=tuple(tool.schema.get("required", ())),
        output_schema=tool.output_schema and remove_rendered_descriptions(build_output_schema(parts.response_note)),
        confirm=tool.confirm,
        listed=catalog.is_search_mode and entry.listed,
        pinned={name: to_builtin_types(value) for name, value in tool.pinned.items() if name not in private_pins},
        private_pins=tuple(sorted(private_pins)),
        paging=tool.paging,
        response_transform=tool.response_transform,
        error_when=tool.error_when,
        write_guards=build_write_guards(catalog, tool),
        hidden=tool.name in catalog.hidden_entries,
    )


def _extract_body_schema(tool: Tool) -> Schema:
    """Return the schema of `tool` without its parameters and the keywords that `LockedTool.schema` restores."""
    fields = {
        name: schema
        for name, schema in tool.schema["properties"].items()
        if name not in tool.request_template.parameters
    }
    body = remove_rendered_descriptions(tool.schema | {"properties": fields})
    return {keyword: value for keyword, value in body.items() if value and keyword not in ("type", "required")}


def render_lock(lock: Lock) -> bytes:
    deduplicator = _SchemaDeduplicator(lock)
    apis = {key: deduplicator.deduplicate_api(api) for key, api in lock.apis.items()}
    document = msgspec.to_builtins(replace(lock, apis=apis))
    if deduplicator.shared_schemas:
        document["shared"] = deduplicator.shared_schemas
    text = msgspec.json.format(to_canonical_bytes(document), indent=1).decode()
    return _SHORT_LIST.sub(_join_lines, text).encode() + b"\n"


def _join_lines(match: re.Match[str]) -> str:
    spaced = match[0].replace(",\n", ", \n")
    return re.sub(r"\n\s+", "", spaced)


class _SchemaDeduplicator:
    """Stores a repeated parameter or body schema once, to keep the lock file's size proportional to the spec's."""

    def __init__(self, lock: Lock) -> None:
        self.shared_schemas: dict[str, Schema] = {}
        self._json_by_id: dict[int, bytes] = {}  # keyed by id(schema)
        self._use_counts: Counter[tuple[str, bytes]] = Counter()  # keyed by parameter name and schema JSON
        for api in lock.apis.values():
            for tool in api.tools.values():
                for name, schema in (*tool.parameters.items(), ("body", tool.body)):
                    schema_json = to_canonical_bytes(schema)
                    self._json_by_id[id(schema)] = schema_json
                    self._use_counts[name, schema_json] += 1

    def deduplicate_api(self, api: LockedApi) -> LockedApi:
        """Return `api` with its large repeated schemas replaced by references into `shared_schemas`."""
        tools = {}
        for tool_name, tool in api.tools.items():
            parameters = {name: self._deduplicate_schema(name, schema) for name, schema in tool.parameters.items()}
            body = self._deduplicate_schema("body", tool.body)
            tools[tool_name] = replace(tool, parameters=parameters, body=body)
        return replace(api, tools=tools)

    def _deduplicate_schema(self, name: str, schema: Schema) -> Schema:
        schema_json = self._json_by_id[id(schema)]
        repeat_count = self._use_counts[name, schema_json] - 1
        if len(schema_json) < _MIN_SHARED_SCHEMA_BYTES or repeat_count * len(schema_json) < _MIN_DUPLICATED_BYTES:
            return schema
        key = f"{name}-{compute_digest(schema_json, _DIGEST_LENGTH)}"
        self.shared_schemas[key] = schema
        return {_SHARED_REF_KEY: key}


def is_lock(value: Any) -> bool:
    return isinstance(value, dict) and {"version", "apis", "listed_tokens"} <= value.keys()


def read_lock(path: Path) -> Lock:
    name = format_path(path.absolute())
    if not path.exists():
        raise ConfigError(f"There is no lock file {name}. Create it with `openapi-mcp lock`.")
    try:
        value = parse_document(read_text(path.absolute()), name).value
    except SpecError as error:
        fix = "Restore the lock file from version control, or write it again with `openapi-mcp lock`."
        raise ConfigError(f"{error} {fix}") from None
    if value is None:
        raise ConfigError(f"The lock file {name} is empty. Write it with `openapi-mcp lock`.")
    return decode_lock(value, name)


def decode_lock(value: Any, file_name: str) -> Lock:
    if isinstance(value, dict) and isinstance(value.get("version"), int) and value["version"] > FORMAT_VERSION:
        raise ConfigError(f"{file_name} has format {value['version']}, from a newer openapi-mcp. Upgrade to read it.")
    try:
        _inline_shared_schemas(value)
        if value.get("version") in (1, 2):
            migrate_policy(value)
        lock = msgspec.convert(value, Lock)
        for api in (*lock.apis.values(), LockedApi(tools=lock.saved_scripts)):
            _verify_schemas(api)
            _verify_notes(api)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        reason = str(error)[:_MAX_ERROR_CHARS]
        raise ConfigError(f"{file_name} is not a valid lock file ({reason}). Regenerate it with `lock`.") from None
    return lock


def _inline_shared_schemas(document: Json) -> None:
    """Replace the references that `_SchemaDeduplicator` wrote with their schemas, in place."""
    shared = document.pop("shared", {})

    def inline_schema(parent: Json, key: str) -> None:
        if _SHARED_REF_KEY in parent.get(key, ()):
            parent[key] = shared[parent[key][_SHARED_REF_KEY]]

    for api in document["apis"].values():
        for tool in api["tools"].values():
            inline_schema(tool, "body")
            for name in tool.get("parameters", ()):
                inline_schema(tool["parameters"], name)


def _verify_notes(api: LockedApi) -> None:
    """Render every note, which raises if one has an unknown code or lacks a value."""
    for tool in api.tools.values():
        render_parts([*tool.argument_notes, tool.response_note])
        render_descriptions({"anyOf": [tool.schema, tool.output_schema or {}]})


def _verify_schemas(api: LockedApi) -> None:
    """Raise if a schema of `api` has an unresolvable ref or is malformed."""
    schemas = [tool.schema for tool in api.tools.values()]
    find_reachable_definitions({"anyOf": schemas}, api.definitions)
    tool_definitions = {f"tool {index}": schema for index, schema in enumerate(schemas)}
    Validator({"$defs": api.definitions | tool_definitions})
