"""Renders the notes in a format 3 lock as text, which gives its tools the layout of format 2."""

from msgspec.structs import replace

from openapi_mcp.ci.lock import Lock, LockedTool
from openapi_mcp.ci.lock_migration import FORMAT_2_PRIVATE_PIN
from openapi_mcp.mapper.descriptions import Templates, render_descriptions, render_purpose, render_tool_description
from openapi_mcp.model.description import DescriptionParts


def render_notes(lock: Lock, templates: Templates) -> Lock:
    """Return `lock` with the descriptions that a model would see if the notes were worded as in `templates`."""
    if lock.version < 3:
        return lock

    def render_tools(tools: dict[str, LockedTool]) -> dict[str, LockedTool]:
        return {name: _render_tool(tool, lock.max_description_chars, templates) for name, tool in tools.items()}

    apis = {key: replace(api, tools=render_tools(api.tools)) for key, api in lock.apis.items()}
    return replace(lock, version=2, max_description_chars=0, apis=apis, saved_scripts=render_tools(lock.saved_scripts))


def _render_tool(tool: LockedTool, max_description_chars: int, templates: Templates) -> LockedTool:
    parts = DescriptionParts(
        text=tool.description if tool.excerpt is None else tool.excerpt,
        max_chars=0 if tool.described_by_config else max_description_chars,
        deprecated=tool.deprecated,
        argument_notes=tool.argument_notes,
        response_note=tool.response_note,
    )
    description, _ = render_tool_description(parts, templates)
    purpose = render_purpose(tool.description, deprecated=tool.deprecated, templates=templates)
    return replace(
        tool,
        description=description,
        details="" if description.startswith(purpose) else purpose,
        parameters={name: render_descriptions(schema, templates) for name, schema in tool.parameters.items()},
        body=render_descriptions(tool.body, templates),
        output_schema=tool.output_schema and render_descriptions(tool.output_schema, templates),
        pinned=tool.pinned | dict.fromkeys(tool.private_pins, FORMAT_2_PRIVATE_PIN),
        excerpt=None,
        described_by_config=False,
        deprecated=False,
        argument_notes=(),
        response_note=None,
        private_pins=(),
    )
