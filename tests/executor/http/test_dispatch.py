"""A request is the same on the wire whether or not it passes through httpx objects."""

import httpx
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from openapi_mcp.executor.http.url_normalization import normalize_url
from tests.support import SECRET, STRING, make_object, make_operation, make_parameter, make_request_body, make_spec

pytestmark = pytest.mark.anyio
DOCUMENT = make_spec(
    {
        "POST /r/{id}": make_operation(
            make_parameter("id", "path"), make_parameter("q"), make_parameter("X-Tag", "header")
        )
        | make_request_body(make_object(a=STRING))
    }
)
ORIGINS = [
    "http://a.test",
    "https://A.test:443",
    "http://[::1]:81",
    "http://1.2.3.999",
    "http://u:p@é.test",
    "http://a:x",
]
URL_PARTS = [*"/////..??#%@:[]{}|^`\\ \"<>'&=+,;~_-aé\n", "/..", "/.", "%2E", "%zz"]


@settings(max_examples=1000)
@given(st.sampled_from(ORIGINS), st.lists(st.sampled_from(URL_PARTS), max_size=8).map("".join))
@example("http://a.test", "/" + "a" * 70_000)
@example("http://a.test", "/a/..?b=/../")
@example("http://a.test:80", "?")
def test_normalize_url_matches_httpx(origin, suffix):
    try:
        expected = httpx.URL(origin + suffix)
    except httpx.InvalidURL:
        with pytest.raises(httpx.InvalidURL):
            normalize_url(origin + suffix)
    else:
        assert normalize_url(origin + suffix) == (str(expected), expected.netloc.decode())


async def test_request_is_identical_with_and_without_httpx_objects(api, make_bridge, monkeypatch):
    arguments = {"id": "a b/é", "q": "x&[y]", "X-Tag": "é", "a": "b"}
    assert not (
        await make_bridge(DOCUMENT, auth=SECRET, http_auth=httpx.Auth()).call("first_operation", arguments)
    ).is_error
    for httpx_class in (httpx.Request, httpx.Response):
        monkeypatch.setattr(httpx_class, "__init__", lambda *_, **__: pytest.fail("an httpx object was built"))
    assert not (await make_bridge(DOCUMENT, auth=SECRET).call("first_operation", arguments)).is_error
    expected, actual = api.requests
    assert actual == expected
    assert list(actual.headers) == list(expected.headers)


async def test_invalid_url_is_rejected_before_sending(api, make_bridge):
    result = await make_bridge(DOCUMENT).call("first_operation", {"id": "a" * 70_000})
    assert result.text.startswith("Invalid arguments, nothing was sent: The request URL is invalid")
    assert api.requests == []


@pytest.mark.parametrize("name", ["id", "q", "X-Tag", "a"])
async def test_lone_surrogate_is_rejected_before_sending(api, make_bridge, name):
    result = await make_bridge(DOCUMENT).call("first_operation", {"id": "1", name: "a\ud800"})
    assert result.text.startswith("Invalid arguments, nothing was sent")
    assert api.requests == []
