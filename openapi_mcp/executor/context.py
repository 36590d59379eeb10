"""The context of a call: its caller, confirmation handler and access restrictions."""

from collections.abc import Callable

from msgspec import Struct

from openapi_mcp.executor.confirmation import ConfirmationHandler, ConfirmationRequest, reject_confirmation
from openapi_mcp.model.call import LOCAL_CALLER, Caller
from openapi_mcp.model.response import FetchedPage


class DeliveryState:
    """The progress of a call, so that code that cancels it can tell whether a write may have been sent."""

    def __init__(self) -> None:
        self.is_write = False  # after reclassification by the call's arguments
        self.request_sent = False  # whether the API may have received a request
        self.is_abandoned = False  # whether the caller has stopped, so that a rejected request must not be resent


def _discard_text(_: str) -> None:
    pass


class UnsentWrite(Exception):
    """Ends a valid write in a dry run. `summary` is its redacted request on one line.

    `confirmation` is the request that the call would pass to its confirmation handler, if `call.tool.confirm` is set.
    """

    def __init__(self, confirmation: ConfirmationRequest, summary: str) -> None:
        self.confirmation = confirmation
        self.call = confirmation.call
        self.summary = summary


class CallContext(Struct, frozen=True):
    caller: Caller = LOCAL_CALLER
    confirmation_handler: ConfirmationHandler = reject_confirmation
    nested: bool = False  # whether a custom tool makes the call
    host_rounds_numbers: bool = False  # whether the MCP host may parse the numbers in its call as doubles
    read_only: bool = False  # whether the entry point or the caller's access rule forbids writes
    dry_run: bool = False  # whether a write raises UnsentWrite instead of being sent
    is_lookahead: bool = False  # whether the caller never sees the response, which is then no base for a conflict check
    confirm_write: bool = False  # whether a write needs confirmation even if its tool does not, as in a bulk update
    resumed: bool = False  # whether this repeats a suspended call, with the user's confirmation decision
    confirmation_nonce: str = ""  # the nonce of that confirmation request, even if its decision was already consumed
    max_pages: int = 0  # overrides `_pages`, and applies the API's `timeout` to each page
    observe_page: Callable[[FetchedPage], None] | None = None  # for contract tests, which validate each page
    is_request_allowed: Callable[[str, str], bool] | None = None  # gets the method and URL of each page and redirect
    delivery: DeliveryState | None = None
    report_status: Callable[[str], None] = _discard_text  # sets the progress message; "" restores the default
    report_rejected_write: Callable[[str], None] = _discard_text  # gets the name of a write that was not allowed
