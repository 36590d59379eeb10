"""The cache of native code. An empty component replaces the guest, because the guest takes long to compile."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from filelock import FileLock

from openapi_mcp.executor.context import CallContext
from openapi_mcp.sandbox import native_cache
from openapi_mcp.sandbox.workers import COMPILING_MESSAGE
from tests.sandbox.support import SHOP_SPEC, get_text_with_notes

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX permissions")


@pytest.fixture
def directories(tmp_path, monkeypatch):
    native_cache.get_guest_digest()  # caches the real digest before `GUEST_PATH` changes
    (guest_path := tmp_path / "guest.wasm").write_bytes(b"\0asm\x0d\0\x01\0")
    monkeypatch.setattr(native_cache, "GUEST_PATH", guest_path)
    return [tmp_path / "first" / "sandbox", tmp_path / "second"]


def can_load(directories):
    return native_cache.load_cached_component(native_cache.create_engine(), directories) is not None


def list_cached_directories(directories):
    return [path.parent for path in native_cache.iter_cached_files(directories)]


def test_concurrent_callers_compile_once(directories, monkeypatch):
    write_component, written_directories = native_cache._write_component, []

    def record_write(directory, code):
        written_directories.append(directory)
        write_component(directory, code)

    monkeypatch.setattr(native_cache, "_write_component", record_write)
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(native_cache.compile_into_cache, [directories] * 4))
    assert written_directories == directories[:1] and can_load(directories)


@pytest.mark.parametrize(
    "damage",
    [lambda code: b"", lambda code: code[:-9], lambda code: code[:15] + b"\1" + code[16:]],
    ids=["empty", "truncated", "changed_padding"],  # only the checksum detects a change in the ELF header's padding
)
def test_damaged_file_is_not_loaded_and_is_replaced(directories, damage):
    native_cache.compile_into_cache(directories)
    [path] = native_cache.iter_cached_files(directories)
    path.write_bytes(damage(path.read_bytes()))
    assert not can_load(directories)
    native_cache.compile_into_cache(directories)
    assert can_load(directories)


def test_file_of_another_guest_is_not_loaded(directories, monkeypatch):
    native_cache.compile_into_cache(directories)
    monkeypatch.setattr(native_cache, "get_guest_digest", lambda: "0" * 64)
    assert not can_load(directories)


@pytest.mark.parametrize("mode", [0o770, 0o707], ids=oct)
def test_directory_that_others_can_write_is_ignored(directories, mode):
    native_cache.compile_into_cache(directories)
    directories[0].chmod(mode)
    assert not can_load(directories)
    native_cache.compile_into_cache(directories)
    assert list_cached_directories(directories) == directories[1:] and can_load(directories)


def test_unwritable_directory_falls_back_to_the_next(directories):
    directories[0].parent.touch()  # unlike permissions, a file in the path also stops root
    native_cache.compile_into_cache(directories)
    assert list_cached_directories(directories) == directories[1:] and can_load(directories)


@pytest.mark.anyio
async def test_caller_is_told_that_the_sandbox_is_compiling(make_bridge, tmp_path, monkeypatch):
    """The test acts as a concurrent compiler: it holds the lock, and then supplies the session's compiled file."""
    compiled_paths = list(native_cache.iter_cached_files(native_cache.list_cache_directories()))
    (directory := tmp_path / "cache").mkdir(0o700)
    monkeypatch.setattr(native_cache, "list_cache_directories", lambda: [directory])
    statuses = []

    def finish_compilation(status):
        statuses.append(status)
        if status:
            for path in compiled_paths:
                Path(directory, path.name).symlink_to(path)
            lock.release()

    with FileLock(directory / "compile.lock") as lock:
        context = CallContext(report_status=finish_compilation)
        result = await make_bridge(SHOP_SPEC).run_script_in_context("1", {}, context, read_only=True)
    assert (result.text, statuses) == ("1", [COMPILING_MESSAGE, ""])
    assert "waited for the script sandbox to compile" in get_text_with_notes(result)
