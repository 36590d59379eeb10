import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import find_free_port, wait_until

TOOLS_DIRECTORY = Path(os.environ.get("INTEGRATION_TOOLS", "run scripts/test-integration"))
INTEGRATION_DIRECTORY = Path(__file__).parent
# pip's index settings are in the real home directory, which the `home` fixture replaces in each test.
REAL_ENVIRON = dict(os.environ)


def is_listening(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_server_process(argv, port, **options):
    with subprocess.Popen(list(map(str, argv)), stdout=subprocess.DEVNULL, **options) as process:
        try:
            wait_until(lambda: is_listening(port) or process.poll() is not None, 90)
            assert process.poll() is None
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def run_command(*argv, **options):
    process = subprocess.run(list(map(str, argv)), capture_output=True, text=True, timeout=600, **options)
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-3000:]
    return process.stdout


def run_identity_provider(port):
    return run_server_process(["node", INTEGRATION_DIRECTORY / "provider.mjs", port, TOOLS_DIRECTORY], port)


@pytest.fixture(scope="session")
def provider():
    with run_identity_provider(find_free_port()) as url:
        yield url
