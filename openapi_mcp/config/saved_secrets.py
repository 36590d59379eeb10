"""Stores logins and variables in the OS keyring, or else in a file that only its owner can read."""

import json
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import keyring
import platformdirs
from filelock import AsyncFileLock

from openapi_mcp.documents.write import remove_with_temp_files, write_atomically
from openapi_mcp.model.errors import ConfigError
from openapi_mcp.model.json_values import Json, compute_digest

_SERVICE_NAME = "openapi-mcp"
_FORMAT_VERSION = 1
_KeyringError = Exception  # backends raise OS-specific errors, such as Windows for a long value


def _get_secret_path(key: str) -> Path:
    return platformdirs.user_data_path(_SERVICE_NAME) / "secrets" / f"{compute_digest(key, 24)}.json"


def make_variables_key(secrets_name: str) -> str:
    """Return the key of the variables that `install` saves and `serve --secrets NAME` reads."""
    return f"variables {secrets_name}"


def load_secret(key: str) -> Json | None:
    text = None
    _ensure_dbus_address()
    with suppress(_KeyringError):
        text = keyring.get_password(_SERVICE_NAME, key)
    try:
        text = text or _get_secret_path(key).read_text("utf-8")
        return dict(json.loads(text)["value"])
    except FileNotFoundError:
        return None
    except OSError, ValueError, KeyError, TypeError:
        raise ConfigError(
            f"The saved secret in {_get_secret_path(key)} cannot be read. Delete it and save it again."
        ) from None


def save_secret(key: str, value: Json) -> str:
    """Save `value` under `key`, and return its location for display."""
    text = json.dumps({"version": _FORMAT_VERSION, "key": key, "value": value})
    _ensure_dbus_address()
    try:
        keyring.set_password(_SERVICE_NAME, key, text)
    except _KeyringError:
        with suppress(_KeyringError):
            keyring.delete_password(_SERVICE_NAME, key)  # a stale keyring value would shadow the file
        file = _get_secret_path(key)
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(file, text.encode(), mode=0o600)
        return str(file)
    remove_with_temp_files(_get_secret_path(key))
    return "the system keyring"


@asynccontextmanager
async def lock_secret(key: str) -> AsyncIterator[None]:
    """Hold an inter-process lock on `key`, for reading a secret and saving its replacement atomically."""
    file = platformdirs.user_data_path(_SERVICE_NAME) / "locks" / compute_digest(key, 24)
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    async with AsyncFileLock(file, run_in_executor=False):
        yield


def delete_secret(key: str) -> None:
    _ensure_dbus_address()
    with suppress(_KeyringError):
        keyring.delete_password(_SERVICE_NAME, key)
    remove_with_temp_files(_get_secret_path(key))


def _ensure_dbus_address() -> None:
    """Set DBUS_SESSION_BUS_ADDRESS if the host did not pass it to the bridge. The Linux keyring requires it."""
    if sys.platform == "linux" and not os.environ.get("DBUS_SESSION_BUS_ADDRESS"):
        socket_path = Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}", "bus")
        if os.access(socket_path, os.W_OK):
            os.environ["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={socket_path}"
