"""Ends a run with one error if the API is unreachable or rejects the credential, instead of a result for each read."""

from openapi_mcp.contract.read_client import FORBIDDEN, NO_CREDENTIAL, TIMEOUT, UNAUTHORIZED, UNREACHABLE, Observation
from openapi_mcp.model.errors import BridgeError, CredentialError, NetworkError
from openapi_mcp.model.text import format_count
from openapi_mcp.model.tool import Tool

_MAX_REJECTED_TOOLS = 20
_MAX_SILENT_TOOLS = 8
_GATEWAY_STATUSES = (502, 503, 504)


class AvailabilityMonitor:
    """Watches the calls to the API at `origin`. Each set has tool names."""

    def __init__(self, origin: str, *, declares_security: bool, has_credential: bool) -> None:
        self._has_credential = has_credential
        self._origin = origin
        self._declares_security = declares_security
        self._successful: set[str] = set()
        self._authenticated: set[str] = set()  # successful, and not declared to be public
        self._protected: set[str] = set()  # declared to need a credential
        self._unauthorized: set[str] = set()
        self._forbidden: set[str] = set()
        self._redirected: set[str] = set()  # to a sign-in page
        self._silent: set[str] = set()  # no response, or only a gateway's
        self._unsent: set[str] = set()  # for lack of a credential
        self._credential_error: BridgeError | None = None

    def record_observation(self, tool: Tool, observation: Observation) -> None:
        """Raise CallError as soon as further calls are pointless."""
        skip, security = observation.skip, tool.request_template.security
        if skip is UNREACHABLE and not tool.request_template.server and observation.exception:
            raise observation.exception
        if self._declares_security and security and () not in security:
            self._protected.add(tool.name)
        if observation.is_success:
            self._successful.add(tool.name)
            if not self._declares_security or tool.name in self._protected:
                self._authenticated.add(tool.name)
        elif skip is NO_CREDENTIAL:
            self._unsent.add(tool.name)
            self._credential_error = observation.exception
        elif skip in (UNAUTHORIZED, FORBIDDEN):
            (self._unauthorized if skip is UNAUTHORIZED else self._forbidden).add(tool.name)
        elif observation.is_sign_in_page:
            self._redirected.add(tool.name)
        elif (
            skip is TIMEOUT or observation.status in _GATEWAY_STATUSES or (observation.error and not observation.status)
        ):
            self._silent.add(tool.name)
        if not self._authenticated and len(self._unauthorized | self._redirected) >= _MAX_REJECTED_TOOLS:
            raise self._build_rejection_error()
        if not self._successful and len(self._silent) >= _MAX_SILENT_TOOLS:
            raise NetworkError(
                f"{self._origin} is not available: {len(self._silent)} reads got no response or a gateway error, and "
                "none succeeded. Check the base URL and `timeout`."
            )

    def verify_credential(self) -> None:
        """Raise CredentialError if the finished run shows that the credential is missing or rejected.

        A few denied reads among many that succeed need another role or scheme, and are only skipped.
        """
        denied = self._unsent | self._unauthorized | self._forbidden
        if not self._authenticated and (denied & self._protected or (denied and not self._successful)):
            raise self._credential_error or self._build_rejection_error()
        # A read that succeeds while no credential is set is public, even if the spec declares otherwise.
        is_missing = not self._has_credential and self._unauthorized & self._protected
        if is_missing or (self._has_credential and len(self._unauthorized) > len(self._authenticated)):
            raise self._build_rejection_error()

    def _build_rejection_error(self) -> CredentialError:
        rejections = {"HTTP 401": self._unauthorized, "HTTP 403": self._forbidden, "a sign-in page": self._redirected}
        kind = max(rejections, key=lambda name: len(rejections[name]))
        cause = "rejected the credential" if self._has_credential else "requires a credential, and none is set"
        return CredentialError(
            f"{self._origin} {cause}: {format_count(len(rejections[kind]), 'read')} returned {kind}. "
            "Check OPENAPI_MCP_TOKEN or `auth`, and the base URL."
        )
