"""Configures logging to stderr, as text or as JSON lines."""

import logging
import sys
import time
from collections.abc import Callable
from functools import lru_cache

from openapi_mcp.bridge.audit import AuditLine
from openapi_mcp.config.settings import ServerConfig
from openapi_mcp.model.json_values import dumps

log = logging.getLogger("openapi_mcp")


@lru_cache(1)
def _format_timestamp(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


class _TextFormatter(logging.Formatter):
    def __init__(self, redact: Callable[[str], str]) -> None:
        super().__init__()
        self._redact = redact

    def format(self, record: logging.LogRecord) -> str:
        if isinstance(record.msg, AuditLine):
            return str(record.msg)
        if record.levelno > logging.INFO:
            return f"{record.levelname.lower()}: {self._format_redacted_message(record)}"
        return self._format_redacted_message(record)

    def _format_redacted_message(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        if record.exc_info:
            message += f"\n{self.formatException(record.exc_info)}"
        return self._redact(message).encode(errors="replace").decode()


class _JsonFormatter(_TextFormatter):
    def format(self, record: logging.LogRecord) -> str:
        common_fields = {
            "time": f"{_format_timestamp(int(record.created))}.{int(record.msecs):03}Z",
            "level": record.levelname.lower(),
        }
        if isinstance(record.msg, AuditLine):
            return dumps({**common_fields, "message": "call", **record.msg.to_dict()})
        return dumps({**common_fields, "message": self._format_redacted_message(record)})


def configure_logs(server: ServerConfig, redact: Callable[[str], str]) -> None:
    """Install the stderr handler, unless the embedding program has already configured logging.

    Libraries log at WARNING and above, because their lower levels include full message bodies.
    """
    if logging.getLogger().handlers:
        return
    handler = logging.StreamHandler(sys.stderr)
    as_json = server.log_format == "json" or (server.log_format == "auto" and not sys.stderr.isatty())
    handler.setFormatter(_JsonFormatter(redact) if as_json else _TextFormatter(redact))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False  # the formatters omit these fields
    log.setLevel(server.log_level.upper())
