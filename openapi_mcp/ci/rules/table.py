"""The rules of `check`, by code. The table in the docs is generated from `RULES`."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from openapi_mcp.ci.drift import DRIFT_CODE, DRIFT_FIX
from openapi_mcp.ci.rules import config_rules, lock_rules, spec_rules, tool_rules
from openapi_mcp.ci.rules.context import CheckContext, Finding
from openapi_mcp.model.problem import Severity

type RuleFunction = Callable[[CheckContext], Iterator[Finding]]


class Rule(NamedTuple):
    severity: Severity
    summary: str
    fix: str = ""
    check: RuleFunction | None = None


RULES = {
    "literal-secret": Rule(
        Severity.ERROR,
        "The config file contains a literal secret instead of a variable.",
        "Replace the value with a ${VARIABLE}, and rotate the secret if the file was shared.",
        config_rules.check_literal_secrets,
    ),
    "secret-in-text": Rule(
        Severity.ERROR,
        "Text that the model reads, such as `instructions` or a description, contains a secret variable.",
        "Remove the variable from the text, and rotate the secret. To send it to the API, use `auth` or `pin`.",
        config_rules.check_secrets_in_text,
    ),
    "script-operation-missing": Rule(
        Severity.ERROR,
        "A saved script declares an operation that is missing, or calls one that it does not declare.",
        "Correct the name, or declare it under `operations`.",
        config_rules.check_script_operations,
    ),
    "redact-undeclared": Rule(
        Severity.INFO,
        "A `redact` entry matches no field that the response schemas declare, so it may redact nothing.",
        "Correct the name. If the API does return the field, declare it with an overlay.",
        config_rules.check_undeclared_redactions,
    ),
    DRIFT_CODE: Rule(Severity.ERROR, "The catalog differs from its lock file.", DRIFT_FIX, lock_rules.check_lock_drift),
    "policy-not-compared": Rule(
        Severity.WARNING,
        "Only one of `lock` and `check` read a config, so a change to its headers, credentials or access is not drift.",
        "Run `openapi-mcp lock -c CONFIG`, and pass the same config to `check`.",
        lock_rules.check_policy_is_compared,
    ),
    "spec-invalid": Rule(
        Severity.ERROR,
        "The document violates the OpenAPI standard, according to openapi-spec-validator.",
        "Correct the document, or patch it with an overlay.",
        spec_rules.check_spec_validity,
    ),
    "hidden-characters": Rule(
        Severity.WARNING,
        "A title, summary or description contains invisible characters. The bridge strips them.",
        "Remove them. They can hide instructions from a reviewer.",
        spec_rules.check_hidden_characters,
    ),
    "tool-undescribed": Rule(
        Severity.WARNING,
        "A tool has no description.",
        "Add a summary to the operation, or a `description` in the config.",
        tool_rules.check_missing_descriptions,
    ),
    "tools-alike": Rule(
        Severity.WARNING,
        "Two tools have equivalent descriptions, so a model cannot choose between them.",
        "State in each description when to use that tool, or hide one of the tools.",
        tool_rules.check_duplicate_descriptions,
    ),
    "host-limit": Rule(
        Severity.WARNING,
        "A listed tool's description or schema, or the number of listed tools, exceeds a host's limit.",
        "Shorten the description, pin or hide arguments, or use --mode search.",
        tool_rules.check_host_limits,
    ),
    "name-shortened": Rule(
        Severity.INFO,
        "A listed tool's original name is too long or invalid for hosts, so it was shortened or replaced.",
        "Set the tool's `name` in the config or in `x-mcp`.",
        tool_rules.check_shortened_names,
    ),
    "token-budget": Rule(
        Severity.WARNING,
        "The tool list exceeds `check.catalog_tokens`, or a listed tool exceeds `check.tool_tokens`.",
        "Filter or hide tools, use --mode search, or raise the budget under `check`.",
        tool_rules.check_token_budget,
    ),
    "unconfirmed-destruction": Rule(
        Severity.WARNING,
        "A tool that is classified as destructive runs without confirmation.",
        "Remove that setting. If it is intended, hide this finding with `check.ignore` in the config.",
        tool_rules.check_unconfirmed_destructive_tools,
    ),
    "asks-for-secret": Rule(
        Severity.WARNING,
        "An argument appears to take a password or key from the model, which exposes it in the conversation.",
        "Supply the value from an environment variable with the tool's `pin` setting, or exclude the tool.",
        tool_rules.check_secret_arguments,
    ),
    # These rules have no check function. The loader reports most of them, with a specific fix in each finding.
    "validator-stopped": Rule(
        Severity.INFO, "openapi-spec-validator crashed, so part of the document is not validated."
    ),
    "ref-missing": Rule(Severity.ERROR, "The target of a `$ref` does not exist. In a response, this is a warning."),
    "ref-loop": Rule(Severity.ERROR, "A chain of `$ref`s forms a cycle with no target."),
    "ref-out-of-bounds": Rule(Severity.ERROR, "A `$ref` points outside the spec's Git work tree or URL origin."),
    "syntax": Rule(Severity.ERROR, "A referenced file is not JSON or YAML."),
    "not-openapi": Rule(Severity.ERROR, "A referenced file is an HTML page."),
    "limit": Rule(Severity.ERROR, "Part of the spec exceeds a size or nesting limit."),
    "bad-operation": Rule(Severity.ERROR, "An operation is not an object, or its method cannot be sent."),
    "bad-parameter": Rule(Severity.ERROR, "A parameter has no valid name or location."),
    "bad-body": Rule(Severity.ERROR, "An operation has both a body and form parameters."),
    "unsupported-body": Rule(Severity.ERROR, "A form or multipart body has no named fields."),
    "ignored-body": Rule(Severity.WARNING, "An OpenAPI 3.0 GET or HEAD has an optional body, which is not sent."),
    "bad-pattern": Rule(Severity.WARNING, "A pattern does not compile, and is not enforced."),
    "duplicate-key": Rule(Severity.WARNING, "A YAML mapping has a duplicate key."),
    "duplicate-operation-id": Rule(
        Severity.WARNING, "Two operations share an `operationId`, so both tool names get a suffix."
    ),
    "overlay-no-match": Rule(Severity.WARNING, "An Overlay action matches nothing."),
    **{
        f"sloppy-{suffix}": Rule(
            Severity.WARNING, f"{subject} violates the standard in a way that the loader tolerates."
        )
        for suffix, subject in (
            ("version", "The OpenAPI version"),
            ("path", "A path"),
            ("parameter", "A parameter"),
            ("body", "A request body"),
            ("schema", "A schema"),
            ("security", "A security requirement"),
        )
    },
}
