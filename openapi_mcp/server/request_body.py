"""Reads an HTTP request's body, up to a size limit."""

from starlette.requests import ClientDisconnect
from starlette.types import Receive


class BodyTooLargeError(Exception):
    def __init__(self, max_bytes: int) -> None:
        super().__init__(f"The request is larger than {max_bytes:,} bytes.")


async def read_body(receive: Receive, max_bytes: int) -> bytes:
    """Return the body. Raises BodyTooLargeError as soon as it exceeds `max_bytes`, or ClientDisconnect."""
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise ClientDisconnect
        body += message.get("body", b"")
        if len(body) > max_bytes:
            raise BodyTooLargeError(max_bytes)
        if not message.get("more_body"):
            return bytes(body)
