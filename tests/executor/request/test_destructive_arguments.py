"""Confirmation of calls that are destructive only because of their arguments."""

import pytest

from openapi_mcp.model.call import Caller
from tests.support import (
    INTEGER,
    STRING,
    make_array,
    make_object,
    make_operation,
    make_parameter,
    make_request_body,
    make_spec,
)

pytestmark = pytest.mark.anyio
METHOD_OVERRIDE_OPERATION = make_operation(make_parameter("X-HTTP-Method-Override", "header"))
ENUM_ACTION_OPERATION = make_operation(
    make_parameter("id", schema=STRING | {"enum": ["retrieve_predictions", "delete_tasks"]})
)
FREE_FORM_BODY = make_request_body({"type": "object"})


async def collect_confirmation_prompts(api, make_bridge, route, operation, arguments, **settings):
    """Call the operation, decline any confirmation request, and return the prompts that were shown."""
    prompts = []

    async def decline(prompt):
        prompts.append(prompt)
        return False

    result = await make_bridge(make_spec({route: operation}), **settings).call(
        operation.get("operationId", "first_operation"), arguments, confirm=decline
    )
    assert len(api.requests) == (not prompts), result.text
    return prompts


@pytest.mark.parametrize(
    ("route", "operation", "arguments"),
    [
        ("POST /r", METHOD_OVERRIDE_OPERATION, {"X-HTTP-Method-Override": "delete"}),
        ("GET /r", make_operation(make_parameter("_method")), {"_method": "PUT"}),
        ("GET /api", make_operation(make_parameter("action")), {"action": "deleteUser"}),
        ("POST /r", ENUM_ACTION_OPERATION, {"id": "delete_tasks"}),
        ("POST /r", make_request_body(make_object(action=STRING)), {"action": "bulk-remove"}),
        (
            "POST /r",
            make_request_body(make_object(requests=make_array(make_object(method=STRING)))),
            {"requests": '[{"method": "DELETE"}]'},
        ),
        ("POST /r", FREE_FORM_BODY, {"body": {"requests": [{"method": "GET"}, {"type": "delete"}]}}),
        ("POST /r", FREE_FORM_BODY, {"body": {"requests": [{"deleteSheet": {"id": 1}}]}}),
        ("POST /r", FREE_FORM_BODY, {"body": {"requests": [{"method": "POST", "url": "/users/7/delete"}]}}),
        ("POST /r", FREE_FORM_BODY, {"body": {"docs": [{"_id": "a", "_deleted": True}]}}),
        ("POST /r", make_operation(make_parameter("action")), {"action": "truncate"}),
        ("POST /r", FREE_FORM_BODY, {"body": {"Changes": [{"Action": "DELETE"}]}}),
        ("POST /r", FREE_FORM_BODY, {"body": {"actions": ["archive", "delete"]}}),
        ("POST /r", make_operation(make_parameter("action"), operationId="manage_roles"), {"action": "delete"}),
        (
            "POST /r",
            METHOD_OVERRIDE_OPERATION | {"x-mcp": {"destructive": False}},
            {"X-HTTP-Method-Override": "DELETE"},
        ),
        ("POST /r", make_request_body(STRING, "text/plain"), {"body": "--b\n\nDELETE /r/1\n"}),
        ("POST /r", FREE_FORM_BODY, {"body": {"method": "host.delete", "params": [1]}}),
        ("POST /r", make_request_body(STRING, "text/plain"), {"body": "--b\r\n\r\nDELETE /r/1 HTTP/1.1\r\n"}),
        ("POST /r", make_request_body(STRING, "text/plain"), {"body": '{"index":{}}\n{"a":1}\n{"delete":{"_id":1}}\n'}),
    ],
)
async def test_destructive_argument_requires_confirmation(api, make_bridge, route, operation, arguments):
    assert len(await collect_confirmation_prompts(api, make_bridge, route, operation, arguments)) == 1


@pytest.mark.parametrize(
    ("route", "operation", "arguments"),
    [
        ("POST /r", METHOD_OVERRIDE_OPERATION, {"X-HTTP-Method-Override": "GET"}),
        ("POST /r", ENUM_ACTION_OPERATION, {"id": "retrieve_predictions"}),
        ("POST /r", make_request_body(make_object(task=STRING)), {"task": "Remove the old sofa"}),
        ("POST /r", FREE_FORM_BODY | {"x-mcp": {"read": True}}, {"body": {"term": {"action": "delete"}}}),
        ("POST /r", make_request_body(make_object(text=STRING)), {"text": "delete"}),
        (
            "POST /r",
            FREE_FORM_BODY,
            {"body": {"events": ["delete"], "permissions": [{"action": "delete"}], "delete": []}},
        ),
        (
            "POST /r",
            make_request_body(make_object(onDelete=STRING | {"enum": ["delete", "keep"]})),
            {"onDelete": "delete"},
        ),
        ("POST /r", make_request_body(make_object(action=STRING)) | {"operationId": "add_rule"}, {"action": "delete"}),
        (
            "PATCH /r",
            make_request_body(make_array(make_object(op=STRING, path=STRING))),
            {"body": [{"op": "remove", "path": "/due"}]},
        ),
        ("GET /r", make_operation(make_parameter("action"), operationId="list_changes"), {"action": "delete"}),
    ],
)
async def test_non_destructive_argument_needs_no_confirmation(api, make_bridge, route, operation, arguments):
    assert not await collect_confirmation_prompts(api, make_bridge, route, operation, arguments)


@pytest.mark.parametrize("settings", [{"confirm": "none"}, {"tools": {"first_operation": {"destructive": False}}}])
async def test_config_can_disable_confirmation(api, make_bridge, settings):
    assert not await collect_confirmation_prompts(
        api, make_bridge, "POST /r", ENUM_ACTION_OPERATION, {"id": "delete_tasks"}, **settings
    )


async def test_pinned_action_is_confirmed_and_secret_pin_is_hidden(api, make_bridge):
    pins = {"action": "delete", "api_key": "madeup-4f28a5e1c6b0"}
    operation = make_operation(make_parameter("action"), make_parameter("api_key"))
    (prompt,) = await collect_confirmation_prompts(
        api, make_bridge, "POST /r", operation, {}, tools={"first_operation": {"pin": pins}}
    )
    assert "action=delete&api_key=~secret~" in prompt


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"read_only": True}, "first_operation"),
        ({"read_only": True, "tools": {"first_operation": {"destructive": False}}}, "first_operation"),
        ({"mode": "search"}, "call_read"),
        ({"access": [{"callers": ["*"], "read_only": True}]}, "first_operation"),
    ],
)
async def test_read_only_access_rejects_method_override_even_if_confirmed(api, make_bridge, settings, name):
    arguments = {"X-HTTP-Method-Override": "DELETE"}
    arguments = arguments if name == "first_operation" else {"name": "first_operation", "arguments": arguments}
    bridge = make_bridge(make_spec({"GET /r": METHOD_OVERRIDE_OPERATION}), **settings)
    result = await bridge.call(name, arguments, confirm=True, caller=Caller("ada", asgi_scope={}))
    assert ("only reads" in result.text, api.requests) == (True, [])


async def test_destructive_get_is_not_retried(api, make_bridge):
    api.set_response({}, 503)
    await make_bridge(make_spec({"GET /r": METHOD_OVERRIDE_OPERATION})).call(
        "first_operation", {"X-HTTP-Method-Override": "DELETE"}, confirm=True
    )
    assert len(api.requests) == 1


async def test_prompt_shows_destructive_entry_of_long_batch(api, make_bridge):
    requests = [{"method": "GET", "path": "/r/" + "x" * 100}] * 9 + [{"method": "DELETE"}]
    (prompt,) = await collect_confirmation_prompts(
        api, make_bridge, "POST /r", FREE_FORM_BODY, {"body": {"requests": requests}}
    )
    assert 'Destroys: body.requests[9].method: "DELETE"' in prompt


async def test_paging_notes_do_not_depend_on_earlier_destructive_call(api, make_bridge):
    api.set_response({"total": 2, "data": [{"id": 1}, {"id": 2}]})
    parameters = make_operation(
        make_parameter("action"), make_parameter("offset", schema=INTEGER), make_parameter("limit", schema=INTEGER)
    )
    document = make_spec({"GET /items": parameters})
    expected = await make_bridge(document).call("first_operation", {"action": "show"})
    assert "No more remain." in " ".join(expected.notes)
    bridge = make_bridge(document)
    await bridge.call("first_operation", {"action": "delete"}, confirm=True)
    assert (await bridge.call("first_operation", {"action": "show"})).notes == expected.notes
