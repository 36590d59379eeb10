import asyncio
import threading

import pytest

from openapi_mcp.model.threads import run_in_thread_if_large


@pytest.mark.parametrize(("size_bytes", "expected_inline"), [(0, True), (500_000, True), (500_001, False)])
def test_only_large_payload_runs_in_thread(size_bytes, expected_inline):
    def add_with_thread_id(left, right):
        return left + right, threading.get_ident()

    total, thread_id = asyncio.run(run_in_thread_if_large(size_bytes, add_with_thread_id, 1, 2))
    assert total == 3
    assert (thread_id == threading.get_ident()) is expected_inline
