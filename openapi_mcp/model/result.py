"""The result of a tool call, formatted for a model."""

from typing import Any

from msgspec import Struct

from openapi_mcp.model.errors import CallError, NotJsonError
from openapi_mcp.model.json_values import Json, loads
from openapi_mcp.model.response import Content

_MAX_EXCERPT_CHARS = 300


class Attachment(Struct, frozen=True):
    data: bytes
    media_type: str
    name: str
    uri: str = ""  # if set, a host gets a link to this resource instead of `data`


class ScriptException(Struct, frozen=True):
    """The exception that ended a script. It has no response data, unless the script put some in an `assert` message."""

    name: str
    line: int  # 0 if unknown
    summary: str  # `name`, and the message if that comes from the script's source
    status: int | None  # for a failed call: its HTTP status, or 0 if there was no response


class Result(Struct, frozen=True):
    """A tool result. `text` is the response body, truncated to the size limit, and `notes` add context to it."""

    text: str = ""
    notes: tuple[str, ...] = ()
    is_error: bool = False
    status: int = 0
    attachment: Attachment | None = None
    structured: Json | None = None
    full_content: Content | None = None  # the response after selection, and before templating and truncation
    script_exception: ScriptException | None = None
    unawaited_call_count: int = 0  # calls that a script created and never awaited, and so did not send

    @classmethod
    def from_error(cls, error: CallError) -> Result:
        return cls(error.format_with_heading(), is_error=True)

    def json(self) -> Any:
        """Return the full response as JSON, even if `text` is truncated. Raises NotJsonError if it is not JSON."""
        try:
            return loads(self.text if self.full_content is None else self.full_content.data)
        except ValueError:
            excerpt = " ".join([self.text[:_MAX_EXCERPT_CHARS], *self.notes])
            raise NotJsonError(excerpt if self.is_error else f"The response is not JSON: {excerpt}") from None
