"""The exception hierarchy, grouped by who can fix the error."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal, Self

from openapi_mcp.model.problem import Problem, Severity, SourceLocation

UNKNOWN_OUTCOME_WARNING = "The outcome is unknown: the API may have applied this write. Check before you repeat it."
_LOGGABLE_NAME = re.compile(r"[A-Za-z_$][A-Za-z0-9_.-]{0,63}")
_MAX_LOGGABLE_DIGITS = 3

type ConfirmationFailure = Literal["declined", "unavailable"]


class BridgeError(Exception):
    """The base class of this package's errors. The message is suitable for showing to a user or model."""


class ConfigError(BridgeError):
    """A setting from the config file, an environment variable or a flag is invalid."""


class SpecError(BridgeError):
    """An OpenAPI document, or a part of it, is invalid or unsupported. `problem` has the details."""

    def __init__(
        self,
        code: str,
        source: SourceLocation,
        message: str,
        fix: str = "",
        *,
        reason: str = "",
        values: tuple[str, ...] = (),
    ) -> None:
        self.problem = Problem(code, Severity.ERROR, source, message, fix, reason=reason, values=values)
        super().__init__(str(self.problem))


class NotFoundError(BridgeError):
    """The requested tool, resource or prompt does not exist, or the caller has no access to it.

    `requested_tool` is the requested name, if no tool has it.
    """

    def __init__(self, *args: object, requested_tool: str | None = None) -> None:
        super().__init__(*args)
        self.requested_tool = requested_tool


class CallError(BridgeError):
    """A tool call failed. The model receives an error result that starts with `heading`.

    `outcome_unknown` is true if the API may have applied the write. `str(error)` then ends with a warning.
    `is_rate_limited` is true if a request was not sent because of the API's cooldown or its `rate_limit`.
    """

    heading = "Call failed"

    def __init__(self, *args: object, outcome_unknown: bool = False, is_rate_limited: bool = False) -> None:
        super().__init__(*args)
        self.is_rate_limited = is_rate_limited
        self.outcome_unknown = outcome_unknown

    def __str__(self) -> str:
        return f"{self.reason} {UNKNOWN_OUTCOME_WARNING}" if self.outcome_unknown else self.reason

    @property
    def reason(self) -> str:
        """The cause of the failure, without the heading or the `outcome_unknown` warning."""
        return super().__str__()

    def format_with_heading(self) -> str:
        message = str(self)
        return f"{self.heading}:{message}" if message.startswith("\n") else f"{self.heading}: {message}"

    def copy_with_reason(self, reason: str) -> Self:
        """Return a copy with a new `reason`. The original is shared by all calls that wait for one token fetch."""
        error = type(self).__new__(type(self), reason)  # a subclass's `__init__` may take other parameters
        vars(error).update(vars(self))
        return error


class ArgumentError(CallError):
    """`paths` names the rejected arguments for the audit log, so it must not contain a value or a map key.

    `requested_tool` is set if an argument names a tool that does not exist.
    """

    heading = "Invalid arguments, nothing was sent"

    def __init__(self, *args: object, paths: Iterable[str] = (), requested_tool: str | None = None) -> None:
        super().__init__(*args)
        self.paths = tuple(dict.fromkeys(paths))
        self.requested_tool = requested_tool


class CredentialError(CallError):
    heading = "Credential problem"


class NetworkError(CallError):
    heading = "Network failure"


class NotJsonError(CallError, ValueError):
    """JSON was requested from a result whose content is not JSON."""


class CallRejectedError(CallError):
    """The bridge rejected the call, because it was not confirmed or a limit was reached."""

    heading = "Rejected, nothing was sent"


class NotConfirmedError(CallRejectedError):
    """The call needs the user's confirmation. `failure` is whether they declined or could not be asked."""

    def __init__(self, *args: object, failure: ConfirmationFailure = "declined") -> None:
        super().__init__(*args)
        self.failure = failure


class ConflictError(CallRejectedError):
    """The record has changed since the caller last saw it, and the write would undo that change."""

    heading = "Conflict, nothing was written"


def is_loggable_name(name: str) -> bool:
    """Return whether the caller-chosen `name` is a short identifier, which the audit log may contain.

    A name with more digits than `oauth2_v10` may be a record's ID, an account number or a token.
    """
    return _LOGGABLE_NAME.fullmatch(name) is not None and sum(map(str.isdigit, name)) <= _MAX_LOGGABLE_DIGITS


def format_suggestion(word: str, choices: Iterable[str], max_suggestions: int = 1) -> str:
    """Return " Did you mean X?" for the `choices` closest to `word`, or "" if none is close."""
    by_casefold = {choice.casefold(): choice for choice in choices}
    matches = get_close_matches(word.casefold()[:100], by_casefold, max_suggestions, 0.6)
    if not matches:
        return ""
    return f" Did you mean {' or '.join(by_casefold[match] for match in matches)}?"
