import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from openapi_mcp import SpecError
from openapi_mcp.documents.lines import find_lines
from openapi_mcp.documents.parse import parse_document
from tests.support import make_object, make_operation, make_parameter, make_request_body, make_spec, run_cli, write_file

DOCUMENT = make_spec(
    {
        "POST /书/{id}": make_operation(make_parameter("id", "path"), summary="Größe ✓ 😀")
        | make_request_body(make_object(名字={"type": "string"}))
    }
)
YAML_TEXT = yaml.safe_dump(DOCUMENT, allow_unicode=True)
JSON_TEXT = json.dumps(DOCUMENT, indent="\t")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("bom.yaml", YAML_TEXT.encode("utf-8-sig")),
        ("bom.json", JSON_TEXT.encode("utf-8-sig")),
        ("utf16.yaml", YAML_TEXT.encode("utf-16")),
        ("utf16.json", JSON_TEXT.encode("utf-16-be")),
        ("crlf.yaml", YAML_TEXT.replace("\n", "\r\n").encode()),
        ("really-json.yaml", JSON_TEXT.encode()),
        ("really-yaml.json", YAML_TEXT.encode()),
        ("no extension", f"%YAML 1.2\n---\n{YAML_TEXT}...\n---\n".encode()),
        ("comma.json", json.dumps(DOCUMENT, ensure_ascii=False).replace("}}", "},}").encode()),
    ],
)
def test_encoding_and_format_variants_produce_same_tools(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    expected_tools = json.loads(run_cli("tools", write_file("clean.yaml", YAML_TEXT), "--json").stdout)
    assert json.loads(run_cli("tools", name, "--json").stdout) == expected_tools != []


def test_scalars_follow_yaml_1_2():
    text = "a: [no, on, 2020-01-01, 12:30, =, 010, 0o10, 0x1F, 1e3, .5, ~, True, !!str 1, '1', 1_0]\n200: x"
    expected = ["no", "on", "2020-01-01", "12:30", "=", 10, 8, 31, 1000, 0.5, None, True, "1", "1", "1_0"]
    assert parse_document(text, "f").value == {"a": expected, "200": "x"}


def test_merge_key_prefers_own_keys_then_earlier_mappings():
    value = parse_document("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}", "f").value
    assert value["c"] == {"x": 3, "y": 1, "z": 2}


def make_alias_bomb():
    """Return YAML with nine levels, each a list of nine aliases of the previous level."""
    text = "a0: &a0 [x, x]\n"
    for level in range(1, 10):
        aliases = ", ".join([f"*a{level - 1}"] * 9)
        text += f"a{level}: &a{level} [{aliases}]\n"
    return text


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("a:\n\tb: 1", "f:2: .*tabs"),
        ("a:\xa01\nb: 2", "f:2: .*no-break"),
        ("```yaml\na: 1\n```", "f:1: .*Markdown fence"),
        ('// saved\n{\n"a": 1}', "f:3: .*no comments"),
        ('{\n"a": 1\n"b": 2}', "f:3: This is not valid JSON"),
        ("a: 1\n---\nb: 2", "f:3: .*second YAML document"),
        ("a: &a\n  b: *a", "f:2: .*use \\$ref"),
        ("a: 1\nb: \x01", "f:2: "),
        (make_alias_bomb(), "aliases expand"),
        ("[" * 300 + "1" + "]" * 300, "nested more than 200"),
        ("[" * 100_000, "nested more than 200"),
        ("a: " + "[" * 300, "nested more than 200"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_document_is_rejected_with_location_and_cause(text, expected_message):
    with pytest.raises(SpecError, match=expected_message):
        parse_document(text, "f")


def test_oversized_or_non_unicode_file_is_rejected(tmp_path):
    with (tmp_path / "huge").open("wb") as huge_file:
        huge_file.truncate(300_000_000)
    (tmp_path / "latin").write_bytes("a: 1\nb: é".encode("latin-1"))
    assert "larger than 200 MB" in run_cli("tools", "huge").stderr
    assert "latin:2: The file is not UTF-8" in run_cli("tools", "latin").stderr


def test_find_lines_locates_pointers_in_json_and_yaml():
    pointers = ["/a/1/b~1c", "/a/1/gone", "/d"]
    assert list(find_lines("a:\n- 1\n- x: 1\n  b/c: 2\nd: 1", pointers).values()) == [4, 3, 5]
    assert list(find_lines('{"a": [\n"\\ud83d\\ude00",\n{\n\t"b/c": 2}],\n"d": 1}', pointers).values()) == [4, 3, 5]


@given(st.text("ab:-[]{}&*!|>#'\"<, \n\t?1%", max_size=30))
def test_arbitrary_text_parses_or_raises_spec_error(text):
    try:
        json.dumps(parse_document(text, "f").value)
    except SpecError as error:
        assert str(error).startswith("f")
