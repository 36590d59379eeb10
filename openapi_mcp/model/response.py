"""The API's full response to a call, parsed and redacted."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, StrEnum
from functools import cached_property
from typing import Any

from msgspec import Struct

from openapi_mcp.model.call import ToolCall
from openapi_mcp.model.json_values import Json, to_bytes
from openapi_mcp.model.media import MediaKind


@dataclass(frozen=True, repr=False)
class Content:
    """A parsed body. `value` is any JSON value for JSON, a str for TEXT and bytes for BYTES."""

    kind: MediaKind
    value: Any
    raw_bytes: bytes | None = None  # the original body; None after redaction, merging or selection

    @cached_property
    def data(self) -> bytes:
        """`value` as compact JSON, UTF-8 text or bytes. Cached, because redaction and truncation both use it."""
        if self.kind is MediaKind.JSON:
            return to_bytes(self.value)
        if self.kind is MediaKind.TEXT:
            return str(self.value).encode(errors="replace")
        return bytes(self.value)

    @property
    def is_empty(self) -> bool:
        return self.kind is not MediaKind.JSON and not self.value


EMPTY_CONTENT = Content(MediaKind.TEXT, "")


class IncompleteReason(Enum):
    """Why a response's content is less than the API sent."""

    TOO_LARGE = "too large"
    OPEN_STREAM = "open stream"  # a sequence of records that had not ended
    WITHHELD = "withheld"  # non-JSON text that mentions a `redact` field, which cannot be redacted there


class PaginationInfo(Struct, frozen=True, kw_only=True):
    """The pages that were fetched, and whether and how more can be fetched."""

    count: int  # the number of pages fetched
    # Keyed by the list's path. Has several entries if it is ambiguous which list has the rows.
    row_counts: dict[str, int] = {}
    get_rows: Callable[[Any], Any] | None = None  # extracts the list or map of rows; None if ambiguous
    may_be_paginated: bool = True  # whether the spec or the response shows any sign of paging
    more: bool | None  # whether more pages remain; None if the metadata is missing or conflicting
    total: int | None = None  # the total that the API reports, if it exceeds the rows fetched
    next_arguments: Json | None = None  # the argument changes that request the next page
    next_url: str = ""
    has_next: bool = False  # whether a larger `_pages` would attempt another request
    suggested_pages: int = 0  # a larger `_pages` that is allowed, if there is one
    unmatched_keys: tuple[str, ...] = ()  # the keys of the `paging` setting that match nothing in the response
    size_argument: str = ""
    position_argument: str = ""  # the argument that probably selects the next page
    can_merge: bool = False  # whether `_pages` and `list_all` accept the operation and its response format
    gap: str = ""  # why rows may be missing that no further page has, as a clause that follows "because"
    stop_reason: str = ""  # why fewer pages were fetched than requested


class FetchedPage(Struct, frozen=True, kw_only=True):
    """One response that the paginator received, before merging and redaction. It must not be shown to a caller."""

    url: str
    status: int
    media_type: str
    content: Content
    # The rest describes the request for a page after the first.
    argument: str = ""  # the argument that selected the page; empty for a link
    is_from_pointer: bool = False  # whether the API provided the cursor or link
    is_guess: bool = False  # whether the request may not be how this API selects a page
    is_merged: bool = True
    has_no_new_rows: bool = False  # whether it was not merged because it is empty or repeats earlier rows


class Outcome(StrEnum):
    DONE = "done"
    ACCEPTED = "accepted"  # the API started a job, which can still fail
    FAILED = "failed"
    UNKNOWN = "outcome unknown"  # a write may have been applied although the response does not show it


class Classification(Struct, frozen=True):
    outcome: Outcome
    explanation: str = ""  # the reason for `outcome`, if the HTTP status does not show it
    caveat: str = ""  # a warning that applies even if `outcome` is DONE

    @property
    def is_error(self) -> bool:
        return self.outcome is Outcome.FAILED or self.outcome is Outcome.UNKNOWN


class ApiResponse(Struct, frozen=True, kw_only=True):
    """The response to `call`, which has the repaired arguments. `headers` are the last page's, with lowercase names."""

    call: ToolCall
    content: Content
    status: int
    headers: dict[str, str]
    media_type: str
    url: str
    is_trusted_url: bool  # whether credentials may be sent to `url`
    # Redacts text derived from the response, in which separate parts of a secret could be concatenated.
    redact: Callable[[str], str]
    size_bytes: int  # bytes read, over all pages
    is_redacted: bool = False  # whether any value in `content` was redacted
    classification: Classification
    status_url: str = ""  # for an accepted request: where the API reports the job's status
    status_call: ToolCall | None = None  # for an accepted request: the call that reads the job's status
    incomplete: IncompleteReason | None = None
    pages: PaginationInfo | None = None

    @property
    def outcome(self) -> Outcome:
        return self.classification.outcome

    @property
    def outcome_unknown(self) -> bool:
        return self.outcome is Outcome.UNKNOWN

    @property
    def failed(self) -> bool:
        return self.classification.is_error
