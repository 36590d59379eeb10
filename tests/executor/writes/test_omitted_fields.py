"""Tests what a PUT carries over, which fields are dropped, and what confirmations and dry runs show."""

import json
import logging

import pytest

from openapi_mcp.executor.confirmation import ConfirmationDecision
from openapi_mcp.executor.context import CallContext, UnsentWrite
from openapi_mcp.model.record import FieldChange, RecordPreview
from tests.executor.writes.record_api import DRIVER_SCHEMA, RecordApi, make_driver_spec
from tests.support import (
    STRING,
    make_array,
    make_object,
    make_parameter,
    make_ref,
    make_request_body,
    run_cli,
    write_file,
)

pytestmark = pytest.mark.anyio
NIGHT_SHIFT = {"id": 1, "shift": "night"}


@pytest.fixture
def drivers(api):
    return RecordApi(api)


def extend_schema(*required, **properties):
    return DRIVER_SCHEMA | {"properties": DRIVER_SCHEMA["properties"] | properties, "required": list(required)}


async def test_redacted_fields_are_carried_over_at_any_depth(drivers):
    record = drivers.records[1]
    record |= {
        "address": {"city": "Oslo", "phone": "555-0100"},
        "stops": [{"id": 1, "code": "k1"}, {"id": 2, "code": "k2"}],
    }
    async with drivers.open_bridge(tools={"get_driver": {"redact": ["email", "phone", "code"]}}) as bridge:
        result = await bridge.call(
            "replace_driver", {"id": 1, "address": {"city": "Rome"}, "stops": [{"id": 2}], "limits": {}}
        )
    changes = {"address": {"city": "Rome", "phone": "555-0100"}, "stops": [{"id": 2, "code": "k2"}], "limits": {}}
    assert drivers.records[1] == record | changes
    assert not any(value in result.text for value in ("ines@", "555", "k2"))
    assert "address.phone, stops[0].code, name, email, shift." in " ".join(result.notes)


@pytest.mark.parametrize("is_body_required", [True, False])
async def test_required_field_may_be_omitted_only_if_the_record_has_it(drivers, is_body_required):
    spec = make_driver_spec(extend_schema("email"), make_request_body(make_ref("Driver"), required=is_body_required))
    async with drivers.open_bridge(spec) as bridge:
        assert not (await bridge.call("replace_driver", NIGHT_SHIFT)).is_error
        for arguments in ({"id": 2}, {"email": None}):
            assert "email: is required" in (await bridge.call("replace_driver", NIGHT_SHIFT | arguments)).text
    assert drivers.methods.count("PUT") == 1


async def test_null_clears_a_field(drivers):
    drivers.records[1]["note"] = "text"
    async with drivers.open_bridge(make_driver_spec(extend_schema(note=STRING | {"nullable": True}))) as bridge:
        await bridge.call("replace_driver", {"id": 1, "email": None, "note": None})
    assert drivers.records[1] == {"id": 1, "name": "Ines", "shift": "day", "limits": {"km": 10}, "note": None}


async def test_secret_and_invalid_values_are_named_and_not_carried_over(drivers):
    schema = extend_schema(
        pin=STRING | {"format": "password"}, token=STRING | {"writeOnly": True}, key=STRING, rank={"enum": ["a"]}
    )
    drivers.records[1] |= {"pin": "x", "key": "sk_****12", "rank": "z", "address": None}
    async with drivers.open_bridge(make_driver_spec(schema)) as bridge:
        result = await bridge.call("replace_driver", NIGHT_SHIFT)
    assert drivers.server.requests[-1].json.keys() == {"name", "email", "shift", "limits"}
    assert [note.rpartition(": ")[2] for note in result.notes[-2:]] == ["pin, key, token.", "rank."]


async def test_numbers_and_renamed_fields_are_carried_over_exactly(api):
    drivers = RecordApi(api)
    api.set_response(b'{"id":7,"limits":{"price":1.10,"big":123456789012345678901.5}}')
    async with drivers.open_bridge(make_driver_spec(extend_schema(id={"type": "integer"}))) as bridge:
        (name,) = (name for name, binding in bridge.get_operation("replace_driver").request_template.parameters.items())
        await bridge.call("replace_driver", {name: 1, "shift": "night"})
    assert b'"limits":{"price":1.10,"big":123456789012345678901.5}' in api.requests[-1].body
    assert (api.requests[-1].path, api.requests[-1].json["id"]) == ("/drivers/1", 7)


async def test_whole_body_argument_is_completed(drivers):
    expected = drivers.records[1] | {"shift": "night"}
    async with drivers.open_bridge(make_driver_spec({"type": "object"})) as bridge:
        await bridge.call("replace_driver", {"id": 1, "body": {"shift": "night"}})
    assert drivers.records[1] == expected


async def test_read_only_fields_are_dropped_and_unknown_ones_are_rejected(drivers):
    arguments = {"id": 9, "address": {"city": "Oslo", "zone": "a"}, "stops": [{"id": 1, "eta": "b"}]}
    async with drivers.open_bridge() as bridge:
        result = await bridge.call("create_driver", arguments)
        assert "is not a known name" in (await bridge.call("create_driver", {"colour": "red"})).text
    assert drivers.server.requests[0].json == {"address": {"city": "Oslo"}, "stops": [{"id": 1}]}
    assert "Not sent, since the spec marks them readOnly: id, address.zone, stops[0].eta." in result.notes


async def test_raw_put_is_sent_as_it_is(drivers):
    async with drivers.open_bridge(tools={"replace_driver": {"put": "raw"}}) as bridge:
        await bridge.call("replace_driver", {"id": 1, "address": {"zone": "a"}})
    assert [request.json for request in drivers.server.requests] == [{"address": {"zone": "a"}}]


async def test_failed_record_read_stops_only_a_put_that_would_clear_fields(drivers):
    async with drivers.open_bridge() as bridge:
        await bridge.call("get_driver", {"id": 1})
        drivers.read_status = 403
        put_result = await bridge.call("replace_driver", NIGHT_SHIFT)
        patch_result = await bridge.call("update_driver", NIGHT_SHIFT)
    assert "would clear the fields that it omits: name, email" in put_result.text
    assert "Conflicts were not checked, since the record read failed (HTTP 403)." in patch_result.notes
    assert drivers.methods == ["GET", "GET", "GET", "PATCH"]


@pytest.mark.parametrize(
    ("name", "arguments", "expected_changes"),
    [
        ("delete_driver", {"id": 1}, ()),
        ("suspend_driver", {"key": 1}, ()),
        ("replace_driver", NIGHT_SHIFT | {"name": "Ines"}, (FieldChange("shift", "night", "day"),)),
        ("update_driver", {"id": 1, "email": "a"}, (FieldChange("email", "a", "[redacted]"),)),
    ],
)
async def test_confirmation_has_a_record_preview(drivers, name, arguments, expected_changes):
    previews = []

    async def deny(confirmation):
        assert drivers.methods == []
        previews.append(await confirmation.fetch_record_preview())
        return ConfirmationDecision.NO

    async with drivers.open_bridge(tools={"get_driver": {"redact": ["email"]}}) as bridge:
        await bridge.call_in_context(name, arguments, CallContext(confirmation_handler=deny, confirm_write=True))
    assert previews == [RecordPreview("Ines", expected_changes)]


async def test_record_is_checked_after_the_confirmation_and_a_preview_is_no_base(drivers):
    async def edit_and_allow(confirmation):
        drivers.records[1]["shift"] = "late"
        await confirmation.fetch_record_preview()
        assert confirmation.request.content == b'{"shift":"night"}'
        return ConfirmationDecision.YES

    context = CallContext(confirmation_handler=edit_and_allow, confirm_write=True)
    async with drivers.open_bridge() as bridge:
        await bridge.call("get_driver", {"id": 1})
        assert (await bridge.call_in_context("replace_driver", NIGHT_SHIFT, context)).text.startswith("Conflict")


async def test_dry_run_describes_the_checks_and_sends_nothing(drivers):
    async with drivers.open_bridge(exclude=["get_driver"]) as bridge:
        with pytest.raises(UnsentWrite) as write:
            await bridge.call_in_context("replace_driver", NIGHT_SHIFT, CallContext(dry_run=True))
        assert await write.value.confirmation.fetch_record_preview() is None
    assert "a record read comes first: conflicts are checked, If-Match may be sent, omitted" in write.value.summary
    assert drivers.methods == []


def test_cli_dry_run_describes_the_checks(drivers):
    spec = write_file("spec.yaml", make_driver_spec())
    result = run_cli(
        "call",
        spec,
        "--tool",
        "replace_driver",
        "--args",
        json.dumps(NIGHT_SHIFT),
        "--base-url",
        drivers.server.url,
        "--dry-run",
    )
    assert "omitted fields are carried over" in result.stderr
    assert drivers.methods == []


@pytest.mark.parametrize(("stops", "has_note"), [([{"code": "B"}], True), ([{"code": "A"}], False), ([], False)])
async def test_redacted_fields_of_an_unmatched_array_item_are_reported(drivers, stops, has_note):
    drivers.records[1]["stops"] = [{"id": 777, "code": "A"}]
    async with drivers.open_bridge(tools={"*": {"redact": ["id"]}}) as bridge:
        result = await bridge.call("replace_driver", {"id": 1, "stops": stops})
    assert any(note.endswith("matches no current item: stops.") for note in result.notes) == has_note


async def test_record_read_does_not_log_a_pinned_value(drivers, caplog):
    caplog.set_level(logging.INFO, "openapi_mcp")
    spec = make_driver_spec(parameters=[make_parameter("tenant", "query", STRING)])
    tools = {"replace_driver": {"pin": {"tenant": "private-tenant"}}}
    async with drivers.open_bridge(spec, tools=tools, server={"log_arguments": True}) as bridge:
        assert not (await bridge.call("replace_driver", NIGHT_SHIFT)).is_error
    assert "private-tenant" in str(drivers.server.requests[0].query)
    logged_text = str([vars(record) for record in caplog.records if record.name.startswith("openapi_mcp")])
    assert "get_driver" in logged_text
    assert "private-tenant" not in logged_text


PRIVATE_FIELDS = {
    "address": {"city": "Oslo", "phone": "555-0100"},
    "stops": [{"id": 1, "code": "k1"}, {"id": 2, "code": "k2"}],
}
REDACT_SETTINGS = {"get_driver": {"redact": ["email", "phone", "code"]}}


@pytest.mark.parametrize("has_base", [True, False])
@pytest.mark.parametrize("write_status", [200, 204])
async def test_patch_carries_over_only_nested_redacted_fields(drivers, has_base, write_status):
    drivers.records[1] |= PRIVATE_FIELDS | {"limits": {"km": 10, "phone": "555-0199"}}
    drivers.write_status = write_status
    async with drivers.open_bridge(tools=REDACT_SETTINGS) as bridge:
        if has_base:
            await bridge.call("get_driver", {"id": 1})
        for city in ("Rome", "Pisa"):
            arguments = {"id": 1, "address": {"city": city}, "stops": [{"id": 2}], "limits": {"kg": 1}}
            result = await bridge.call("update_driver", arguments)
            assert not result.is_error, result.text
    assert drivers.server.requests[-1].json == {
        "address": {"city": "Pisa", "phone": "555-0100"},
        "stops": [{"id": 2, "code": "k2"}],
        "limits": {"kg": 1, "phone": "555-0199"},
    }
    assert not any(value in result.text for value in ("ines@", "555", "k2"))
    assert "address.phone, stops[0].code, limits.phone." in " ".join(result.notes)


async def test_patch_carries_over_declared_object_that_has_a_redacted_field(drivers):
    schema = extend_schema(depot=make_object(name=STRING, manager=make_object(name=STRING, phone=STRING)))
    manager = {"name": "Ada", "phone": "555-0100"}
    drivers.records[1]["depot"] = {"name": "North", "manager": manager}
    async with drivers.open_bridge(make_driver_spec(schema), tools=REDACT_SETTINGS) as bridge:
        await bridge.call("update_driver", {"id": 1, "depot": {"name": "South"}})
    assert drivers.records[1]["depot"] == {"name": "South", "manager": manager}


@pytest.mark.parametrize(
    ("settings", "fields", "expected_body", "expected_methods"),
    [
        ({}, {"address": {"city": "Rome"}}, None, ["PATCH"]),
        ({"tools": REDACT_SETTINGS}, {"shift": "night"}, None, ["PATCH"]),
        ({"tools": REDACT_SETTINGS, "check_conflicts": False}, {"address": {"city": "Rome"}}, None, ["PATCH"]),
        ({"tools": REDACT_SETTINGS}, {"address": {"phone": None}}, {"address": {}}, ["GET", "PATCH"]),
    ],
)
async def test_patch_is_not_completed(drivers, settings, fields, expected_body, expected_methods):
    drivers.records[1] |= PRIVATE_FIELDS
    async with drivers.open_bridge(**settings) as bridge:
        await bridge.call("update_driver", {"id": 1} | fields)
    assert (drivers.server.requests[-1].json, drivers.methods) == (expected_body or fields, expected_methods)


async def test_merge_patch_carries_over_redacted_fields_only_in_arrays(drivers):
    drivers.records[1] |= PRIVATE_FIELDS
    spec = make_driver_spec(patch_body=make_request_body(make_ref("Driver"), "application/merge-patch+json"))
    async with drivers.open_bridge(spec, tools=REDACT_SETTINGS) as bridge:
        await bridge.call("update_driver", {"id": 1, "address": {"city": "Rome"}, "stops": [{"id": 2}]})
    assert drivers.server.requests[-1].json == {"address": {"city": "Rome"}, "stops": [{"id": 2, "code": "k2"}]}


async def send_json_patch(drivers, operations):
    drivers.unwrap_request = lambda _: {}
    patch_body = make_request_body(make_array(make_object(op=STRING, path=STRING, value={})))
    async with drivers.open_bridge(make_driver_spec(patch_body=patch_body), tools=REDACT_SETTINGS) as bridge:
        return await bridge.call("update_driver", {"id": 1, "body": operations})


@pytest.mark.parametrize(
    ("op", "path", "value", "carried"),
    [
        ("replace", "/address", {"city": "Rome"}, {"phone": "555-0100"}),
        ("add", "/address", {"city": "Rome"}, {"phone": "555-0100"}),
        ("replace", "/stops/1", {"id": 2}, {"code": "k2"}),
        ("replace", "/stops/1", {"id": 3}, {}),
        ("add", "/stops/1", {"id": 2}, {}),
        ("test", "/address", {"city": "Oslo"}, {}),
    ],
)
async def test_json_patch_carries_over_redacted_fields(drivers, op, path, value, carried):
    drivers.records[1] |= PRIVATE_FIELDS
    await send_json_patch(drivers, [{"op": op, "path": path, "value": value}])
    assert drivers.server.requests[-1].json == [{"op": op, "path": path, "value": value | carried}]


@pytest.mark.parametrize("has_base", [True, False])
async def test_patch_of_redacted_object_after_failed_record_read(drivers, has_base):
    drivers.records[1] |= PRIVATE_FIELDS
    async with drivers.open_bridge(tools=REDACT_SETTINGS) as bridge:
        if has_base:
            await bridge.call("get_driver", {"id": 1})
        drivers.read_status = 403
        result = await bridge.call("update_driver", {"id": 1, "address": {"city": "Rome"}})
    assert (result.is_error, "PATCH" in drivers.methods) == (has_base, not has_base)
    assert "redacted fields in address" in " ".join((result.text, *result.notes))


STOPS = [{"id": 1, "city": "Oslo", "code": "k1"}, {"id": 2, "city": "Oslo", "zone": "b", "code": "k2"}]


@pytest.mark.parametrize("tool", ["update_driver", "replace_driver"])
@pytest.mark.parametrize(
    ("stops", "expected_codes"),
    [
        ([{"city": "Oslo"}, {"id": 1}, {"id": 2}], [None, "k1", "k2"]),
        ([{"id": 2, "city": "Rome"}, {"city": "Oslo"}], ["k2", "k1"]),
        ([{"city": "Oslo"}, {"city": "Oslo"}, {"city": "Oslo"}], ["k1", "k2", None]),
        ([{"id": 3, "city": "Oslo"}], [None]),
        ([{"city": "Oslo", "zone": "a"}, {"city": "Oslo", "zone": "a"}], ["k1", None]),
    ],
)
async def test_array_items_are_matched_by_id_before_visible_values(drivers, tool, stops, expected_codes):
    drivers.records[1]["stops"] = STOPS
    async with drivers.open_bridge(tools=REDACT_SETTINGS) as bridge:
        await bridge.call(tool, {"id": 1, "stops": stops})
    assert [stop.get("code") for stop in drivers.server.requests[-1].json["stops"]] == expected_codes


@pytest.mark.parametrize(
    ("earlier_operation", "expected_fields"),
    [
        ({"op": "test", "path": "/name", "value": "Ines"}, {"phone": "p1"}),
        ({"op": "remove", "path": "/missing"}, {"phone": "p1"}),
        ({"op": "remove", "path": "/stops/0"}, {"phone": "p2"}),
        ({"op": "move", "from": "/stops/1", "path": "/stops/0"}, {"phone": "p2"}),
        ({"op": "add", "path": "/stops/0", "value": {"id": 3, "contact": {}}}, {}),
        ({"op": "replace", "path": "/stops", "value": [{"id": 2, "contact": {}}]}, {"phone": "p2"}),
        ({"op": "remove", "path": "/stops/0/contact/phone"}, {}),
    ],
)
async def test_json_patch_path_refers_to_the_result_of_earlier_operations(drivers, earlier_operation, expected_fields):
    drivers.records[1]["stops"] = [{"id": number, "contact": {"phone": f"p{number}"}} for number in (1, 2)]
    operation = {"op": "replace", "path": "/stops/0/contact", "value": {"name": "Ada"}}
    await send_json_patch(drivers, [earlier_operation, operation])
    assert drivers.server.requests[-1].json[1]["value"] == {"name": "Ada"} | expected_fields


async def test_json_patch_swaps_items_and_reports_an_unmatched_one(drivers):
    drivers.records[1]["stops"] = [*STOPS, {"id": 3, "code": "k3"}]
    values = [{"id": 2}, {"id": 1}, {"city": "Rome"}]
    result = await send_json_patch(
        drivers, [{"op": "replace", "path": f"/stops/{index}", "value": value} for index, value in enumerate(values)]
    )
    assert [operation["value"].get("code") for operation in drivers.server.requests[-1].json] == ["k2", "k1", None]
    assert "matches no current item: body[2].value." in " ".join(result.notes)


async def test_large_array_carries_over_each_valid_redacted_field(drivers):
    codes = [number if number % 2 else f"code-{number}" for number in range(2000)]
    drivers.records[1]["stops"] = [{"id": number, "code": code} for number, code in enumerate(codes)]
    async with drivers.open_bridge(tools=REDACT_SETTINGS) as bridge:
        await bridge.call("update_driver", {"id": 1, "stops": [{"id": number} for number in reversed(range(2000))]})
    sent_codes = [stop.get("code") for stop in reversed(drivers.records[1]["stops"])]
    assert sent_codes == [code if isinstance(code, str) else None for code in codes]
