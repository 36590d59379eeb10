"""Tests of `mount`, which adds an MCP endpoint to an ASGI app."""

import socket
import threading
from contextlib import asynccontextmanager, contextmanager
from typing import Annotated

import pytest
import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request, UploadFile
from fastapi.security import APIKeyHeader, HTTPBearer
from starlette.responses import JSONResponse
from starlette.testclient import TestClient

from openapi_mcp import mount
from tests.support import connect_over_http, get_result_text, make_mcp_request, make_spec

pytestmark = pytest.mark.anyio


@contextmanager
def run_app(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            thread.join()


def create_notes_app(requested_paths):
    @asynccontextmanager
    async def lifespan(_):
        yield {"store": "opened"}

    app = FastAPI(title="Notes", lifespan=lifespan)
    mount(app)

    @app.middleware("http")
    async def record_path(request, call_next):
        requested_paths.append(request.url.path)
        return await call_next(request)

    def get_username(bearer=Depends(HTTPBearer())):  # noqa: B008
        if not bearer.credentials.startswith("token-of-"):
            raise HTTPException(401, "Who are you?")
        return bearer.credentials.removeprefix("token-of-")

    @app.get("/me", operation_id="me")
    def get_me(request: Request, name: Annotated[str, Depends(get_username)], limit: int | None = None):
        return [name, limit, request.state.store, request.client.host, request.headers["authorization"]]

    @app.post("/files", operation_id="upload")
    async def upload_file(file: UploadFile):
        return [file.filename, len(await file.read())]

    @app.get("/crash", operation_id="crash")
    def raise_error():
        raise RuntimeError("inside")

    return app


@pytest.mark.parametrize("protocol_mode", ["auto", "legacy"])
async def test_fastapi_app_is_called_in_process_with_its_own_auth(protocol_mode):
    requested_paths = []
    with run_app(create_notes_app(requested_paths)) as url:
        async with connect_over_http(
            url, "token-of-ada", {"x-forwarded-for": "198.51.100.7"}, mode=protocol_mode
        ) as client:
            result = await client.call_tool("me", {"limit": "3"})
            assert result.content[0].text == '["ada",3,"opened","198.51.100.7","Bearer [redacted]"]'
            assert (
                get_result_text(await client.call_tool("upload", {"file": {"text": "abc", "filename": "a.txt"}}))
                == '["a.txt",3]'
            )
            assert "HTTP 500" in get_result_text(await client.call_tool("crash", {}))
        for token in ("wrong", None):
            async with connect_over_http(url, token, mode=protocol_mode) as client:
                assert "HTTP 401" in get_result_text(await client.call_tool("me", {}))
    assert {"/mcp", "/me", "/files"} <= set(requested_paths)


async def test_plain_asgi_app_is_mounted_with_explicit_spec():
    async def app(scope, receive, send):
        if scope["type"] == "http":
            await JSONResponse(scope["path"])(scope, receive, send)

    with run_app(mount(app, spec=make_spec({"GET /r": {}}, servers=[{"url": "/v1"}]))) as url:
        async with connect_over_http(url) as client:
            assert get_result_text(await client.call_tool("first_operation", {})) == '"/v1/r"'


def test_mount_serves_each_request_in_a_new_event_loop_and_forwards_scheme_headers():
    """Outside a `with` block, TestClient sends no lifespan events and starts a loop for each request."""
    app = FastAPI()

    @app.get("/key", operation_id="get_key_length")
    def get_key_length(key: Annotated[str, Depends(APIKeyHeader(name="X-Key"))]):
        return len(key)

    client = TestClient(mount(app), base_url="http://localhost")
    request = make_mcp_request("tools/call", name="get_key_length")
    for length in (20, 21, 22):
        response = client.post("/mcp", json=request["json"], headers=request["headers"] | {"x-key": "k" * length})
        assert f'"text":"{length}"' in response.text
