"""Runs one update: reads the record, checks for conflicts, carries omitted fields over and sends it."""

import asyncio
import time
from collections.abc import Collection
from contextlib import AsyncExitStack, suppress
from http import HTTPStatus
from typing import NamedTuple

from msgspec.structs import replace

from openapi_mcp.executor.context import CallContext, DeliveryState
from openapi_mcp.executor.http.messages import Request
from openapi_mcp.executor.request.arguments import ArgumentValidator
from openapi_mcp.executor.writes.base_store import BaseStore, Observation, ObservationKind, RowCache
from openapi_mcp.executor.writes.body_arguments import add_notes, format_paths
from openapi_mcp.executor.writes.body_schema import BodySchema
from openapi_mcp.executor.writes.conflicts import find_conflicts
from openapi_mcp.executor.writes.envelopes import FieldPath, build_object, get_field
from openapi_mcp.executor.writes.links import RecordHost
from openapi_mcp.executor.writes.masking import contains_redacted, insert_checksums
from openapi_mcp.executor.writes.observer import build_response_observation, build_sent_observation
from openapi_mcp.executor.writes.omitted_fields import CarryOver, find_omitted_paths
from openapi_mcp.executor.writes.record_read import CallSender, CurrentRecord, Exchange, RecordReadError, fetch_record
from openapi_mcp.executor.writes.references import replace_relations_with_ids
from openapi_mcp.executor.writes.update import parse_update
from openapi_mcp.model.call import ToolCall
from openapi_mcp.model.errors import CallRejectedError, ConflictError
from openapi_mcp.model.json_values import dumps
from openapi_mcp.model.tool import Tool
from openapi_mcp.store.base import StoreError

_MAX_ATTEMPTS = 5
_LOCK_TTL_TIMEOUTS = 2  # a record read and a write
_MAX_SHOWN_CHARS = 8000
_MIN_SECRET_CHARS = 6
_PRECONDITION_HEADERS = ("if-match", "if-none-match", "if-unmodified-since")


class UpdateServices(NamedTuple):
    """What the updates of one API share."""

    host: RecordHost
    sender: CallSender
    validator: ArgumentValidator
    row_cache: RowCache
    timeout_seconds: float


class GuardedUpdate:
    """`base` is None if the tool does not check conflicts."""

    def __init__(
        self,
        call: ToolCall,
        read: Tool,
        schema: BodySchema,
        base: BaseStore | None,
        context: CallContext,
        services: UpdateServices,
    ) -> None:
        self._call = call
        self._read = read
        self._schema = schema
        self._base = base
        self._delivery = context.delivery or DeliveryState()
        self._delivery.is_write = True
        self._context = replace(context, delivery=self._delivery)
        self._services = services
        self._update = parse_update(call, schema)
        self._redact = (*call.tool.response_transform.redact, *read.response_transform.redact)
        self._nested_paths = self._update.list_nested_paths()
        self._is_record_visible = services.host.is_read_allowed(read, context.caller)
        self._started_ns = time.time_ns()
        self._observations: list[Observation] = []

    async def run(self) -> Exchange:
        """Send the update. The caller's updates of one record run one at a time, so that none undoes another."""
        async with AsyncExitStack() as stack:
            if self._base:
                await self._lock_and_load(self._base, stack)
            rejected_etag, attempt_count = "", 0
            while True:
                record = await self._fetch_and_check()
                if rejected_etag and record is None:
                    raise ConflictError(
                        "The record changed just before the write (HTTP 412), and could not be read again. "
                        "Read it before you repeat the call."
                    )
                call, secrets = self._complete_call(record)
                request = self._services.sender.encode_request(call)
                etag = _select_etag(call, request, record, rejected_etag)
                if etag:
                    request = replace(request, headers=request.headers | {"if-match": etag})
                exchange = await self._send(call, request, record, secrets)
                response, attempt_count = exchange.response, attempt_count + 1
                is_stale = etag and response.status == HTTPStatus.PRECONDITION_FAILED and not response.outcome_unknown
                if not is_stale or attempt_count == _MAX_ATTEMPTS or self._delivery.is_abandoned:
                    return exchange
                rejected_etag, self._delivery.request_sent = etag, False

    async def _lock_and_load(self, base: BaseStore, stack: AsyncExitStack) -> None:
        ttl_seconds = _LOCK_TTL_TIMEOUTS * self._services.timeout_seconds
        try:
            async with asyncio.timeout(ttl_seconds + 1):
                await stack.enter_async_context(base.hold_lock(ttl_seconds))
            self._observations = await base.load_observations(self._services.row_cache)
        except TimeoutError:
            raise CallRejectedError("Your other updates of this record are still running. Try again shortly.") from None
        except StoreError:
            self._call = add_notes(self._call, "Conflicts were not checked, since the bridge's store failed.")

    async def _fetch_and_check(self) -> CurrentRecord | None:
        """Return the current record, or None if it is not needed or not available. Raises CallRejectedError."""
        # Values that the caller only sent are no evidence that they have seen the record.
        has_base = any(
            item.kind in (ObservationKind.RECORD, ObservationKind.VIEW, ObservationKind.CONFLICT)
            for item in self._observations
        )
        may_lose_redacted_fields = self._redact and self._nested_paths
        if not (has_base or may_lose_redacted_fields or self._call.tool.record_policy.keeps_omitted_fields):
            return None
        services, caller = self._services, self._context.caller
        try:
            record = await fetch_record(
                self._call, self._read, self._update.shape, caller, services.sender, services.host
            )
        except RecordReadError as error:
            self._handle_read_failure(error.reason)
            return None
        if record:
            record = record._replace(
                value=replace_relations_with_ids(record.value, self._schema),
                redacted=replace_relations_with_ids(record.redacted, self._schema),
            )
        if record is None and has_base:
            await self._save_observations(Observation(time.time_ns(), ObservationKind.RESET))
            raise ConflictError(
                "The record was deleted after you read it. Repeat the call only if it should be created again."
            )
        if record and has_base and self._base:
            paths = find_conflicts(self._update, self._schema, self._base, self._observations, record, self._started_ns)
            if paths:
                raise await self._report_conflict(paths, record)
        return record

    def _handle_read_failure(self, reason: str) -> None:
        """Add a note, or raise CallRejectedError if the update could clear fields."""
        call, body, schema = self._call, self._update.body, self._schema
        if call.tool.record_policy.keeps_omitted_fields and isinstance(body, dict):
            envelope_key = self._update.shape.envelope_key
            paths = find_omitted_paths(call, body, schema)
            if paths or not (schema.get_child(envelope_key) if envelope_key else schema).properties:
                names = f": {format_paths(call.tool, paths)}" if paths else ""
                raise CallRejectedError(
                    f"Conflicts and omitted fields could not be checked, since {reason}. This PUT would clear the "
                    f"fields that it omits{names}. Try again{', or give every field' if paths else ''}. "
                    "The operator can set `put: raw` to send such calls as they are."
                )
        self._call = add_notes(call, f"Conflicts were not checked, since {reason}.")
        if self._redact and self._nested_paths:
            self._check_redacted_fields(reason)

    def _check_redacted_fields(self, reason: str) -> None:
        """Raise CallRejectedError if the base has a redacted field that cannot be carried over, or else add a note."""
        tool = self._call.tool
        bases = [self._update.shape.align_record(item.value) for item in self._observations]
        paths = [path for path in self._nested_paths if any(contains_redacted(get_field(base, path)) for base in bases)]
        if paths:
            raise CallRejectedError(
                f"The redacted fields in {format_paths(tool, paths)} could not be carried over, since {reason}. This "
                "update could clear them. Try again. The operator can set `check_conflicts: false` to skip the read."
            )
        self._call = add_notes(
            self._call, f"Any redacted fields in {format_paths(tool, self._nested_paths)} may be lost."
        )

    async def _report_conflict(self, paths: list[FieldPath], record: CurrentRecord) -> ConflictError:
        """Make the current values at `paths` the new base, and return the error that shows them."""
        current = build_object({path: get_field(record.value, path) for path in paths})
        redacted = build_object({path: get_field(record.redacted, path) for path in paths})
        base_value = insert_checksums(current, redacted, self._services.host.checksum_key)
        await self._save_observations(Observation(time.time_ns(), ObservationKind.CONFLICT, base_value))
        reason = f"These fields have changed since you last saw the record: {format_paths(self._call.tool, paths)}."
        if self._is_record_visible:
            text = dumps(redacted)
            is_short = len(text) <= _MAX_SHOWN_CHARS
            reason += f" Current values: {text}" if is_short else f" Read the current values with {self._read.name}."
        return ConflictError(
            f"{reason}\nSomeone else may have edited them. Omit these fields, or base the call on the current values. "
            "Repeating the call unchanged overwrites them."
        )

    def _complete_call(self, record: CurrentRecord | None) -> tuple[ToolCall, Collection[str]]:
        """Return the call with its omitted fields, and the redacted strings that its response must not reveal."""
        call, validator = self._call, self._services.validator
        is_replacement = call.tool.record_policy.keeps_omitted_fields
        if not is_replacement and not (record and self._nested_paths and contains_redacted(record.redacted)):
            return call, ()
        secrets: list[str] = []
        if record and isinstance(self._update.body, (dict, list)):
            carry_over = CarryOver(call, self._update, self._schema, record.value, record.redacted)
            arguments = carry_over.build_arguments(lambda arguments: validator.find_issues(self._call.tool, arguments))
            tool = replace(call.tool, response_transform=replace(call.tool.response_transform, redact=self._redact))
            notes = carry_over.build_notes(is_record_visible=self._is_record_visible)
            call = add_notes(replace(call, tool=tool, arguments=arguments), *notes)
            secrets = [text for text in carry_over.redacted_strings if len(text) >= _MIN_SECRET_CHARS]
        if is_replacement:
            validator.check_required_fields(call)
        if call.cleared_paths:
            call = add_notes(call, "A null field that the spec does not allow was cleared by leaving it out.")
        return call, secrets

    async def _send(
        self, call: ToolCall, request: Request, record: CurrentRecord | None, secrets: Collection[str]
    ) -> Exchange:
        """Send `request`, and remember its effect. The response's call has no carried values."""
        update, schema = self._update, self._schema
        call = replace(call, arguments=self._call.arguments)
        try:
            exchange = await self._services.sender.send_call(call, request, self._context, secrets)
        except BaseException:
            if self._delivery.request_sent:
                await self._save_observations(
                    build_sent_observation(update, schema, record, self._redact, is_applied=False)
                )
            raise
        response = exchange.response
        if self._base and (response.outcome_unknown or not response.failed):
            is_applied = not response.failed and response.status != HTTPStatus.ACCEPTED
            sent = build_sent_observation(update, schema, record, self._redact, is_applied=is_applied)
            returned = build_response_observation(exchange, update, record, self._redact, self._base.checksum_key)
            await self._save_observations(sent, *([returned] if returned else []))
        return exchange

    async def _save_observations(self, *observations: Observation) -> None:
        if self._base:
            with suppress(StoreError):
                await self._base.append_observations(*observations)


def _select_etag(call: ToolCall, request: Request, record: CurrentRecord | None, rejected_etag: str) -> str:
    """Return the value for If-Match, or "".

    An ETag that is still current after a 412 is one that the API does not accept, such as one that a proxy altered.
    """
    if record is None or not call.tool.record_policy.checks_conflicts or record.strong_etag == rejected_etag:
        return ""
    is_same_resource = record.url.partition("?")[0].rstrip("/") == request.url.partition("?")[0].rstrip("/")
    return record.strong_etag if is_same_resource and request.headers.keys().isdisjoint(_PRECONDITION_HEADERS) else ""
