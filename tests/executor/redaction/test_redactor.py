"""Redaction removes echoed secrets, and preserves ordinary data that resembles them."""

import pytest

from tests.support import add_security, make_spec

pytestmark = pytest.mark.anyio
API_KEY = "madeup9b3e61c07d4f28a5e1c6b0d47f"
DOCUMENT = add_security(
    make_spec({"GET /r": {}, "GET /open": {"operationId": "open", "security": []}}),
    s={"type": "http", "scheme": "basic"},
)


@pytest.mark.parametrize(
    ("user_and_password", "data"),
    [
        ("admin:postgres", {"image": "postgres:16", "engine": "postgres", "note": "Runs on postgres.", "postgres": 1}),
        ("admin:postgres", {"url": "postgres://db/app", "tags": ["postgres"], "author": "postgres"}),
        ("admin:elasticsearch", {"image": "elasticsearch:8", "config": "dXNlIGVsYXN0aWNzZWFyY2ggbm93"}),
        ("admin:12345678", {"serial": 912345678, "id": 12345678, "note": "order 12345678 shipped"}),
        ("admin:postgres", {"self": "http://h/r?engine=postgres", "note": "use postgres here"}),
        ("JohnSmith:hunter2024", {"owner": "JohnSmith", "path": "/home/JohnSmith"}),
        ("svc_etl_01:postgres", {"owner": "svc_etl_01"}),
        ("admin:admin123", {"user": "admin1234", "host": "myadmin123"}),
        (f"AC0123456789abcdef0123:{API_KEY}", {"account": "AC0123456789abcdef0123"}),
        ("first.last2@example.com:hunter2", {"by": "first.last2@example.com"}),
    ],
)
async def test_ordinary_data_is_not_redacted(api, make_bridge, user_and_password, data):
    data |= {"notify": "ann@example.com", "cc": "joann@example.com", "who": "ann-the-admin-77"}
    api.set_response(data)
    headers = {"X-Auth-Email": "ann@example.com", "X-Auth-User": "ann-the-admin-77"}
    result = await make_bridge(DOCUMENT, auth=user_and_password, headers=headers).call("first_operation")
    assert (result.json(), result.notes) == (data, ())


@pytest.mark.parametrize(
    ("user_and_password", "response_body", "expected_body"),
    [
        ("admin:postgres", {"password": "postgres"}, {"password": "[redacted]"}),
        ("admin:postgres", {"echo": "postgres"}, {"echo": "[redacted]"}),
        ("admin:postgres", {"password": "cG9zdGdyZXM="}, {"password": "[redacted]"}),
        ("admin:postgres", ["postgres://app:postgres@db"], ["postgres://app:[redacted]@db"]),
        ("admin:postgres", ["db=postgres password=postgres"], ["db=postgres password=[redacted]"]),
        ("admin:postgres", ["admin:postgres"], ["[redacted]"]),
        ("admin:admin123", ["use admin123 or Bearer%20admin123"], ["use [redacted] or Bearer%20[redacted]"]),
        (
            "admin:Sunflower",
            ["Bad token Sunflower", "/r?appid=Sunflower"],
            ["Bad token [redacted]", "/r?appid=[redacted]"],
        ),
        ("admin:qzkxwvbnrtplms", ["saw qzkxwvbnrtplms"], ["saw [redacted]"]),
        ("admin:839201748392", ["saw 839201748392"], ["saw [redacted]"]),
        (f"{API_KEY}:X", {"api_token": API_KEY}, {"api_token": "[redacted]"}),
        (f"{API_KEY}:api_token", {"api_token": API_KEY}, {"api_token": "[redacted]"}),
        (f"{API_KEY}:x-oauth-basic", [f"key{API_KEY}s"], ["key[redacted]s"]),
        (f"{API_KEY}:", {API_KEY: 1}, {"[redacted]": 1}),
    ],
)
@pytest.mark.parametrize("tool_name", ["first_operation", "open"])
async def test_echoed_secret_is_redacted_with_note(
    api, make_bridge, user_and_password, response_body, expected_body, tool_name
):
    api.set_response(response_body)
    result = await make_bridge(DOCUMENT, auth=user_and_password).call(tool_name)
    assert (result.json(), result.notes) == (
        expected_body,
        ("[redacted] stands for a hidden value. Do not write it back.",),
    )


async def test_redaction_note_appears_only_if_configured_field_is_present(api, make_bridge):
    bridge = make_bridge(DOCUMENT, tools={"*": {"redact": ["email"]}})
    for data, expects_note in (({"email": "a"}, True), ({"name": "a"}, False)):
        api.set_response(data)
        assert bool((await bridge.call("first_operation")).notes) == expects_note
