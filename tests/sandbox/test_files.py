"""A script's access to the files directory."""

import gzip
import zipfile
from pathlib import Path

import pytest

from tests.sandbox.support import SHOP_SPEC, assert_script_values, get_text_with_notes

pytestmark = pytest.mark.anyio


async def test_script_reads_files_and_changes_only_those_that_it_created(make_bridge):
    Path("files").mkdir()
    Path("files/in.csv").write_text("a,b\r\n1,é\r\n", "utf-8-sig", newline="")
    Path("secret").write_text("x")
    Path("files/link").symlink_to("../secret")
    bridge = make_bridge(SHOP_SPEC, files="files")
    code = """
import csv, pathlib
rows = list(csv.DictReader(open("in.csv")))
with open("out/rows.csv", "w", newline="") as file:
    csv.writer(file).writerows(row.values() for row in rows)
sorted(path.name for path in pathlib.Path(".").iterdir())
"""
    result = await bridge.script(code)
    assert (result.json(), Path("files/out/rows.csv").read_bytes()) == (["in.csv", "link", "out"], "1,é\r\n".encode())
    assert "Files written: out/rows.csv." in result.notes
    for code in ("open('in.csv', 'w')", "open('in.csv', 'a')", "open('link').read()", "open('../secret').read()"):
        result = await bridge.script(code)
        assert result.is_error and str(Path.cwd()) not in get_text_with_notes(result)
    assert Path("files/in.csv").stat().st_size


async def test_binary_append_seek_archives_and_glob(make_bridge):
    Path("files/in").mkdir(parents=True)
    large_data = bytes(range(256)) * 5000  # more than one request carries
    Path("files/in/large.bin").write_bytes(large_data)
    Path("files/in/a.gz").write_bytes(gzip.compress("é".encode()))
    with zipfile.ZipFile("files/in/a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.txt", "text")
    cases = [
        ("open('copy.bin', 'wb').write(open('in/large.bin', 'rb').read())", len(large_data)),
        ("for text in 'ab':\n    with open('log.txt', 'a') as file: file.write(text)\nopen('log.txt').read()", "ab"),
        ("file = open('in/large.bin', 'rb')\nfile.seek(-2, 2), list(file.read())", [len(large_data) - 2, [254, 255]]),
        (
            "file = open('seek.txt', 'w+')\nfile.write('abcd'); file.seek(1); file.write('X'); file.truncate(3)\n"
            "file.seek(0); file.read()",
            "aXc",
        ),
        ("import zipfile\nzipfile.ZipFile('in/a.zip').read('a.txt').decode()", "text"),
        ("import zipfile\nwith zipfile.ZipFile('out.zip', 'w') as archive: archive.write('log.txt')", None),
        ("import gzip\ngzip.open('in/a.gz', 'rt').read()", "é"),
        ("import gzip\nwith gzip.open('out.gz', 'wt') as file: file.write('é')", None),
        ("import glob\nsorted(glob.glob('**/*.gz', recursive=True))", ["in/a.gz", "out.gz"]),
        ("import pathlib\nsorted(pathlib.Path().glob('in/a.*'))", ["in/a.gz", "in/a.zip"]),
        ("import pathlib\nsorted(pathlib.Path().rglob('*.zip'))", ["in/a.zip", "out.zip"]),
    ]
    await assert_script_values(make_bridge(SHOP_SPEC, files="files"), cases)
    assert Path("files/copy.bin").read_bytes() == large_data
    assert Path("files/seek.txt").read_text() == "aXc"
    assert gzip.decompress(Path("files/out.gz").read_bytes()).decode() == "é"
    assert zipfile.Path("files/out.zip", "log.txt").read_text() == "ab"
