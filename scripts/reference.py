"""Regenerates the reference sections of the docs from the code: python scripts/reference.py"""

import re
from pathlib import Path

from openapi_mcp.ci.rules import RULES
from openapi_mcp.config.load import get_config_schema
from openapi_mcp.contract.rules import CONTRACT_RULES
from openapi_mcp.model.json_values import dumps, to_pretty_json

DOCS = Path(__file__).parents[1] / "docs"
_SECTIONS = {
    "ApiConfig": "`apis.NAME`",
    "ToolConfig": "`apis.NAME.tools.PATTERN`",
    "Paging": "`paging`",
    "Credential": "`auth` and `schemes.NAME`",
    "LoginStep": "`auth.login`",
    "OAuth": "`auth.oauth`",
    "SigV4": "`auth.sigv4`",
    "Tls": "`tls`",
    "Prompt": "`prompts.NAME`",
    "PromptArgument": "`prompts.NAME.arguments.NAME`",
    "SavedScript": "`saved_scripts.NAME`",
    "ScriptLimits": "`script_limits`",
    "ServerConfig": "`server`",
    "Issuer": "`server.oauth`",
    "SignIn": "`server.sign_in`",
    "AccessRule": "`server.access`",
    "CheckConfig": "`check`",
    "ContractConfig": "`test`",
    "ScriptCase": "`test.scripts.NAME`",
    "SearchCase": "`test.searches`",
}


def _render_table(heading, section):
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key, field in section["properties"].items():
        default_value = field.get("default")
        default_text = (
            ""
            if default_value in (None, "", [], (), {}) or "$ref" in field
            else f"`{dumps(default_value).strip(chr(34))}`"
        )
        values = [value for option in (field, *field.get("anyOf", ())) for value in option.get("enum", ())]
        choices = f" One of {', '.join(f'`{value}`' for value in values)}." * (len(values) > 1)
        default = "required" if key in section.get("required", ()) else default_text
        rows.append(f"| `{key}` | {default} | {field['description']}{choices} |")
    return "\n".join([f"### {heading}", "", *rows])


def _render_rules(rules):
    rows = [f"| `{code}` | {rule.severity} | {rule.summary} |" for code, rule in sorted(rules.items())]
    return "\n".join(["| Code | Severity | Finding |", "|---|---|---|", *rows])


def render_pages():
    """Yield the path and expected content of each file that has generated content."""
    schema = get_config_schema()
    tables = [
        _render_table("Top level", schema),
        *(_render_table(heading, schema["$defs"][name]) for name, heading in _SECTIONS.items()),
    ]
    generated_sections = {
        "config.md": "\n\n".join(tables),
        "ci.md": _render_rules(RULES),
        "testing.md": _render_rules(CONTRACT_RULES),
    }
    for name, section in generated_sections.items():
        before, _, after = re.split(
            r"(?<=<!-- generated -->\n)(.*)(?=<!-- end -->)", (DOCS / name).read_text(), flags=re.S
        )
        yield DOCS / name, f"{before}{section}\n{after}"
    yield DOCS / "config.schema.json", to_pretty_json(schema) + "\n"


if __name__ == "__main__":
    for path, text in render_pages():
        path.write_text(text)
