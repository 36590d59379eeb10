"""Loading a config: precedence of sources, paths, variables and error messages."""

import pytest

from openapi_mcp import Bridge, ConfigError
from openapi_mcp.config.load import ConfigSources, load_config
from tests.support import ROOT, SECRET, make_spec, run_cli, write_file

BASE_CONFIG = "version: 1\napis:\n  shop:\n    spec: spec.yaml\n"


def load_config_text(text, environ=None, **overrides):
    return load_config(
        ConfigSources(file=write_file("sub/config.yaml", text), environ=environ or {}, overrides=overrides)
    )


def test_example_config_loads(monkeypatch):
    monkeypatch.setenv("LIBRARY_KEY", "k")
    bridge = Bridge.from_config(ROOT / "config.example.yaml")
    assert [tool.name for tool in bridge.tools()] == ["add_book", "delete_book", "list_books", "read_result"]
    assert bridge.preview("add_book", {"title": "Atlas"}).content == b'{"title":"Atlas","genres":["suggested"]}'


def test_flags_override_environment_which_overrides_file():
    text = f"{BASE_CONFIG}    timeout: 1\n    exclude: [a]\n    read_only: true\nmode: search\n"
    environ = {"OPENAPI_MCP_TIMEOUT": "2", "OPENAPI_MCP_MODE": "direct", "OPENAPI_MCP_READ_ONLY": "0"}
    config = load_config_text(text, environ, timeout=3, exclude=["b"])
    api = config.apis["shop"]
    assert (api.timeout, config.mode, api.read_only, api.exclude) == (3, "direct", False, ("a", "b"))


def test_paths_are_relative_to_the_file(tmp_path):
    config = load_config_text(f"{BASE_CONFIG}    overlays: [../o.yaml]\n", files="here")
    api = config.apis["shop"]
    expected = ["sub/spec.yaml", "o.yaml", "here", "sub/openapi-mcp.lock.json"]
    assert [api.spec, *api.overlays, config.files, config.lock] == [str(tmp_path / name) for name in expected]


def test_string_settings_preserve_source_text_and_variables_expand_once():
    text = f"{BASE_CONFIG}    auth: 0123\n    tools:\n"
    text += "    headers: {A: 1.10, B: true, C: '${X}', D: '${Y:-y}', E: '$${X}'}\n"
    api = load_config_text(f"{text}    retries: ${{N}}", {"X": "${N}\"'", "N": "5"}).apis["shop"]
    assert (api.auth, api.retries) == ("0123", 5)
    assert api.headers == {"A": "1.10", "B": "true", "C": "${N}\"'", "D": "y", "E": "${X}"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_config_with_bom_and_crlf_loads(tmp_path, encoding):
    (tmp_path / "c.yaml").write_bytes(f"{BASE_CONFIG}name: Größe\n".replace("\n", "\r\n").encode(encoding))
    assert load_config(ConfigSources(file=tmp_path / "c.yaml")).name == "Größe"


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (
            f"{BASE_CONFIG}    base_ur: x",
            "config.yaml:5: apis.shop.base_ur: is not a known name. Did you mean base_url",
        ),
        (f"{BASE_CONFIG}    auth: {{oauth: {{client_id: a, scope: b}}}}", "auth.oauth.scope: .*Did you mean scopes"),
        (
            f"{BASE_CONFIG}    auth: ${{KEY}}",
            "config.yaml:5: apis.shop.auth: the variable KEY is not set. Did you mean KEYS",
        ),
        (f"{BASE_CONFIG}mode: serch", "config.yaml:5: mode: .*Did you mean search"),
        (f"{BASE_CONFIG}    timeout: {SECRET}", "must be number; got string"),
        (f"{BASE_CONFIG}    spec: again", "config.yaml:5: The key 'spec' occurs twice"),
        (f"{BASE_CONFIG}    base_url: example.com", "config.yaml:5: apis.shop.base_url: must be an http"),
        (f"{BASE_CONFIG}    auth: {{token: a, file: b}}", "needs exactly one of"),
        (f"{BASE_CONFIG}    auth: {{caller_header: Authorization}}", "cannot be Authorization"),
        (f"{BASE_CONFIG}server: {{tokens: {{a: ''}}}}", "server.tokens.a: is empty"),
        (f"{BASE_CONFIG}server: {{oauth: {{issuer: 'https://a.example'}}}}", "needs `public_url`"),
        (f"{BASE_CONFIG}server: {{access: [{{read_only: true}}]}}", "needs `callers`, `scopes` or `claims`"),
        (BASE_CONFIG.replace("1", "2"), "version: must be one of 1"),
        ("openapi: 3.0.0", "is an OpenAPI document, not a config"),
        ("", "a config is a mapping"),
    ],
)
def test_config_error_has_cause_and_location_but_no_secret(text, expected_message):
    with pytest.raises(ConfigError, match=expected_message) as caught:
        load_config_text(text, {"KEYS": "x"})
    assert SECRET not in str(caught.value)


def test_header_flag_is_rejected_with_several_apis():
    with pytest.raises(ConfigError, match="several APIs"):
        load_config_text(f"{BASE_CONFIG}  other: {{spec: b.yaml}}", headers={"X-Key": "k"})


def test_ci_commands_need_no_credentials():
    write_file("spec.yaml", make_spec({"GET /r": {"summary": "Read"}}))
    write_file(
        "openapi-mcp.yaml",
        f"{BASE_CONFIG}    auth: ${{UNSET}}\nserver: {{port: '${{PORT}}', tokens: {{a: '${{UNSET}}'}}}}",
    )
    assert [run_cli(command).exit_code for command in ("tools", "lock", "check", "report", "serve")] == [0, 0, 0, 0, 2]
