"""Requests to the bridge, and the printed output that is sent with them."""

import io
import json
from collections.abc import Callable
from typing import Any

import wit

_MAX_PRINTED_CHARS = 8000
# These lines are sent at once, so that they survive if the worker is killed. Later ones go with the next request.
_UNBUFFERED_LINE_COUNT = 100
_encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class _Output(io.TextIOBase):
    """The script's stdout and stderr. Beyond `_MAX_PRINTED_CHARS`, only the start and the end are retained."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self.text = ""
        self.omitted_chars = 0
        self._line_count = 0

    def write(self, text: str) -> int:
        self.text += text
        if (excess := len(self.text) - _MAX_PRINTED_CHARS) > 0:
            self.text = self.text[: _MAX_PRINTED_CHARS // 2] + self.text[-_MAX_PRINTED_CHARS // 2 :]
            self.omitted_chars += excess
        if self._line_count < _UNBUFFERED_LINE_COUNT and text.endswith("\n"):
            self._line_count += 1
            channel.send_request({"op": "print"})
        return len(text)


class _Channel:
    def __init__(self) -> None:
        self.exchange: Callable[[str], str] = wit.exchange
        self.output = _Output()
        self.operation_names: list[str] = []  # the bridge checks these before it handles the first request

    def send_request(self, request: dict[str, Any]) -> str:
        return self.exchange(self.encode_request(request))

    def encode_request(self, request: dict[str, Any]) -> str:
        output = self.output
        if output.text:
            request |= {"printed": output.text, "omitted_chars": output.omitted_chars}
            output.text, output.omitted_chars = "", 0
        if self.operation_names:
            request["operation_names"], self.operation_names = self.operation_names, []
        text = _encode_json(request)
        return text if text.isascii() else text.encode(errors="replace").decode()  # WIT strings have no surrogates


channel = _Channel()
