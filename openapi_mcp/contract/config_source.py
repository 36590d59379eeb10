"""Locates a script or a search query in the config file, for its findings."""

from collections.abc import Sequence

from openapi_mcp.config.load import DEFAULT_CONFIG_FILE, ConfigSources
from openapi_mcp.documents.lines import find_lines
from openapi_mcp.documents.parse import format_path, read_text
from openapi_mcp.model.json_values import to_pointer
from openapi_mcp.model.problem import SourceLocation


def locate_setting(sources: ConfigSources, path: Sequence[str | int]) -> SourceLocation:
    pointer = to_pointer(path)
    if sources.file is None:  # a program passed the settings
        return SourceLocation(DEFAULT_CONFIG_FILE, pointer)
    file = sources.file.absolute()
    return SourceLocation(format_path(file), pointer, find_lines(read_text(file), [pointer])[pointer])
