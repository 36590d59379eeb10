"""Executes the calls to one API: validates, encodes, confirms, sends, paginates and redacts."""

import asyncio
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import NamedTuple
from uuid import uuid4

import httpx
from msgspec.structs import replace

from openapi_mcp.executor.auth.sources import SavedLoginSource
from openapi_mcp.executor.call_classifier import CallClassifier
from openapi_mcp.executor.client import ApiClient
from openapi_mcp.executor.confirmation import ConfirmationRequest, require_confirmation
from openapi_mcp.executor.context import CallContext, UnsentWrite
from openapi_mcp.executor.files import FilesDirectory
from openapi_mcp.executor.http.messages import Request
from openapi_mcp.executor.paging.paginator import Paginator
from openapi_mcp.executor.paging.plan import PagingPlan, build_paging_plan
from openapi_mcp.executor.request.arguments import ArgumentValidator
from openapi_mcp.executor.request.encode import encode_request
from openapi_mcp.executor.request.file_arguments import load_file_arguments
from openapi_mcp.executor.request.pin_checks import is_private_pin, reject_redacted_values
from openapi_mcp.executor.request.rounded_numbers import reject_rounded_numbers
from openapi_mcp.executor.response_builder import build_response
from openapi_mcp.executor.sender import RequestSender
from openapi_mcp.executor.writes.base_store import RowCache
from openapi_mcp.executor.writes.body_schema import Flatteners
from openapi_mcp.executor.writes.guard import RecordGuard
from openapi_mcp.executor.writes.guarded_update import UpdateServices
from openapi_mcp.executor.writes.links import RecordHost
from openapi_mcp.executor.writes.preview import describe_record_checks
from openapi_mcp.executor.writes.record_read import Exchange
from openapi_mcp.model.call import ToolCall
from openapi_mcp.model.errors import ArgumentError, CallError, CallRejectedError, CredentialError, NetworkError
from openapi_mcp.model.json_values import as_text
from openapi_mcp.model.operation import SecurityRequirements
from openapi_mcp.model.response import ApiResponse
from openapi_mcp.model.threads import run_in_thread_if_large
from openapi_mcp.model.tool import FROM_FILES_ARGUMENT, PAGES_ARGUMENT, RESERVED_ARGUMENTS, SAVE_AS_ARGUMENT, Tool
from openapi_mcp.model.urls import is_loopback
from openapi_mcp.schema.flatten import SchemaFlattener

_SECRET_PIN_PLACEHOLDER = "~secret~"
_MIN_SECRET_PIN_CHARS = 6


class ExecutorOptions(NamedTuple):
    """The settings of an executor that are not in its API's config."""

    api_title: str
    files_directory: FilesDirectory | None
    max_result_bytes: int
    confirm_destructive: bool  # whether a destructive call needs the user's confirmation
    private_pins: Collection[str]


class Executor:
    def __init__(
        self,
        client: ApiClient,
        input_flattener: SchemaFlattener,
        output_flattener: SchemaFlattener,
        options: ExecutorOptions,
        record_host: RecordHost,
    ) -> None:
        self.client = client
        self.target = client.target
        self.credentials = client.credentials
        self._options = options
        self._classifier = CallClassifier(
            input_flattener, is_read_only=client.config.read_only, confirm_destructive=options.confirm_destructive
        )
        self._input_definitions = input_flattener.definitions
        self._response_definitions = output_flattener.definitions
        self._argument_validator = ArgumentValidator(
            client.config, input_flattener.definitions, options.files_directory, client.target.schemes.values()
        )
        self._build_paging_plan = partial(
            build_paging_plan, input_flattener=input_flattener, output_flattener=output_flattener
        )
        self._paging_plans: dict[tuple[str, bool], PagingPlan] = {}
        self._record_guard = RecordGuard(
            UpdateServices(record_host, self, self._argument_validator, RowCache(), client.config.timeout),
            Flatteners(input_flattener, output_flattener),
            client.target.base_url,
        )

    async def run(self, call: ToolCall, context: CallContext) -> ApiResponse:
        """Execute `call` and return its response, whatever the HTTP status. Raises a redacted CallError otherwise."""
        has_files = FROM_FILES_ARGUMENT in call.arguments
        call = await asyncio.to_thread(self._validate_call, call) if has_files else self._validate_call(call)
        if context.max_pages:
            call = replace(call, arguments=call.arguments | {PAGES_ARGUMENT: context.max_pages})
        call, destructive_arguments = await self._classifier.classify_call(call, context)
        request = self.encode_request(call)
        if context.dry_run and not call.tool.read:
            confirmation = self._build_confirmation(call, context, destructive_arguments)
            summary = confirmation.format_request_line()
            if record_checks := describe_record_checks(call.tool):
                summary += f" ({record_checks})"
            raise UnsentWrite(confirmation, f"{summary} (needs confirmation)" if call.tool.confirm else summary)
        if call.tool.confirm or (context.confirm_write and not call.tool.read):
            await require_confirmation(
                context.confirmation_handler, self._build_confirmation(call, context, destructive_arguments)
            )
        return await self._record_guard.send_call(call, request, context)

    async def send_call(
        self, call: ToolCall, request: Request, context: CallContext, secrets: Collection[str] = ()
    ) -> Exchange:
        """Send `request` and fetch further pages, with no validation or confirmation. `secrets` are redacted too."""
        timeout = asyncio.timeout(self.client.config.timeout)
        needs_full_body = not call.tool.read or call.arguments.get(SAVE_AS_ARGUMENT)
        sender = RequestSender(
            self.client, call.tool, context, timeout, None if needs_full_body else self._options.max_result_bytes
        )
        sender.redactor.register_secrets(*secrets)
        plan = self._get_paging_plan(call.tool)
        paginator = Paginator(call, plan, sender, self.encode_request, self.client.config, context.observe_page)
        try:
            async with timeout, self.client.concurrency_limiter:
                await paginator.fetch_pages(request)
        except TimeoutError:
            limit = f"`timeout` ({self.client.config.timeout:g} s)"
            if not paginator.record_interruption(f"the call reached {limit}"):
                raise _build_timeout_error(call, sender, limit) from None
        except CallError as error:
            raise _sanitize_error(error, call, sender) from None
        response = await run_in_thread_if_large(
            paginator.total_bytes, build_response, call, paginator, sender, self._response_definitions
        )
        is_merged = response.pages is not None and response.pages.count > 1  # a list, whose original is not needed
        content = paginator.merge_pages() if response.is_redacted and not is_merged else response.content
        return Exchange(response, content.value, paginator.last_response.headers.get("etag", ""))

    def preview(self, call: ToolCall) -> Request:
        """Return the request that `run` would send, with its credentials redacted. Raises ArgumentError."""
        return self._build_redacted_request(self._validate_call(call))

    def list_preview_notes(self, call: ToolCall) -> tuple[str, ...]:
        """Return how `run` differs from the arguments and from the request that `preview` returns."""
        notes, record_checks = self._validate_call(call).notes, describe_record_checks(call.tool)
        return (*notes, f"In a real call, {record_checks}.") if record_checks else notes

    def _validate_call(self, call: ToolCall) -> ToolCall:
        """Return `call` as it will be sent. Files are loaded here, so that every later check sees their content."""
        call = self._record_guard.drop_read_only_fields(call)
        if call.may_be_rounded:
            reject_rounded_numbers(call.arguments, call.tool.schema, self._input_definitions)
        loaded_call = load_file_arguments(call, self._input_definitions, self._options.files_directory)
        if loaded_call is not call:
            call = self._record_guard.drop_read_only_fields(loaded_call)
        return self._argument_validator.validate_call(call)

    def _build_redacted_request(self, call: ToolCall) -> Request:
        request = self.encode_request(call)
        trusted = self.client.is_trusted_url(request.url)
        return self.client.authenticator.preview(request, call.tool.request_template.security, trusted=trusted)

    def _build_confirmation(
        self, call: ToolCall, context: CallContext, destructive_arguments: list[str]
    ) -> ConfirmationRequest:
        preview = self._build_confirmation_preview(call)
        return ConfirmationRequest(
            call,
            preview,
            context.nested,
            destructive_arguments,
            self._options.api_title,
            self._record_guard.bind_record_preview(call, context.caller),
        )

    def _build_confirmation_preview(self, call: ToolCall) -> Request:
        """Return the redacted request with secret pins hidden too, since the user may not be the operator."""
        tool = call.tool
        placeholders = {
            name: _SECRET_PIN_PLACEHOLDER
            for name, value in tool.pinned.items()
            if is_private_pin(tool, name, self._options.private_pins) and len(as_text(value)) >= _MIN_SECRET_PIN_CHARS
        }
        return self._build_redacted_request(replace(call, tool=replace(tool, pinned=tool.pinned | placeholders)))

    def _get_paging_plan(self, tool: Tool) -> PagingPlan:
        key = (tool.name, tool.read)  # arguments can turn a read into a write, which has its own plan
        if key not in self._paging_plans:
            self._paging_plans[key] = self._build_paging_plan(tool)
        return self._paging_plans[key]

    def encode_request(self, call: ToolCall) -> Request:
        arguments = {name: value for name, value in call.arguments.items() if name not in RESERVED_ARGUMENTS}
        try:
            request = encode_request(
                call.tool, arguments, self.target.get_base_url(call.tool), self._options.files_directory
            )
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise ArgumentError(f"An argument contains {character!a}, which {error.encoding} cannot encode.") from None
        if call.tool.read:
            return request
        reject_redacted_values(call, request)
        if header := self.client.config.idempotency_header:
            return replace(request, headers=request.headers | {header.lower(): str(uuid4())})
        return request

    def iter_warnings(self, security_requirements: Iterable[SecurityRequirements]) -> Iterator[str]:
        """Yield the configuration problems that can be detected without sending a request."""
        if self.target.warning:
            yield self.target.warning
        credentials = self.credentials
        if self.client.authenticator.http_auth is None:
            hints = {
                credentials.format_setup_hint(security)
                for security in security_requirements
                if credentials.select_bindings(security) is None
            }
            for hint in sorted(hints)[:3]:
                yield f"A credential is missing, and calls that need it will fail. {hint}"
        for source in credentials.sources.values():
            try:
                source.check_setup()
            except CredentialError as error:
                yield str(error)
            if isinstance(source, SavedLoginSource) and not any(source.load_login().values()):
                yield "No login is saved. Run `openapi-mcp login`."
        url = httpx.URL(self.target.origin)
        if (credentials.sources or credentials.login) and url.scheme == "http" and not is_loopback(url.host):
            yield f"Credentials are sent to {self.target.origin} unencrypted."


def _build_timeout_error(call: ToolCall, sender: RequestSender, limit: str) -> CallError:
    """Return the error for a call that timed out. `limit` names the setting and its value."""
    if not sender.request_sent:
        return CallRejectedError(
            f"{call.tool.name} reached {limit} while waiting for a `max_concurrent` slot or an access token. "
            "Try again shortly."
        )
    reason = f"The call reached {limit} with no complete response from the API."
    if call.tool.read:
        return NetworkError(f"{reason} It is safe to try again, perhaps requesting less data.")
    return NetworkError(reason, outcome_unknown=True)


def _sanitize_error(error: CallError, call: ToolCall, sender: RequestSender) -> CallError:
    """Return `error` with secrets redacted.

    If a request was sent, an error that implies otherwise, or omits an unknown outcome, becomes a plain CallError.
    """
    reason = sender.redactor.redact_text(error.reason, is_error=True)
    implies_not_sent = isinstance(error, (ArgumentError, CallRejectedError))
    omits_unknown_outcome = sender.outcome_unknown and not isinstance(error, NetworkError)
    if not sender.request_sent or not (implies_not_sent or omits_unknown_outcome):
        return error.copy_with_reason(reason)
    return CallError(reason, outcome_unknown=not call.tool.read)
