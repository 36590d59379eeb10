"""Builds the policy: the config's confirmation, access, header, credential and prompt settings, for the lock file.

The policy holds only what is identical in CI and in every deployment.
"""

from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.config.settings import AccessRule, Credential
from openapi_mcp.config.variables import VARIABLE_PATTERN
from openapi_mcp.mapper.patterns import matches_filters
from openapi_mcp.model.json_values import Json, as_text, dumps

# The display label of each kind of credential, keyed by its field in `Credential`. Lock files store only the keys, so
# rewording a label causes no drift.
_CREDENTIAL_LABELS = {
    "token": "a fixed credential",
    "username": "a username and password",
    "command": "a credential from a command",
    "file": "a credential from a file",
    "login": "a login",
    "oauth": "OAuth",
    "sigv4": "an AWS signature",
    "caller_header": "an API key from each caller's request header",
    "sign_in": "each user's credential from `server.sign_in`",
}


class _PolicyRecord(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class LockedAccessRule(_PolicyRecord, frozen=True):
    """An access rule, with the tools that it grants.

    Only the shorter of `included_tools` and `excluded_tools` is stored.
    """

    callers: tuple[str, ...] = ()
    scopes: tuple[str, ...] = ()
    claims: dict[str, tuple[str, ...]] = {}
    read_only: bool = False
    included_tools: tuple[str, ...] | None = field(default=None, name="only")
    excluded_tools: tuple[str, ...] = field(default=(), name="but")

    def allows_tool(self, name: str, *, read: bool) -> bool:
        is_included = self.included_tools is None or name in self.included_tools
        return (read or not self.read_only) and is_included and name not in self.excluded_tools

    def includes_callers_of(self, other: LockedAccessRule) -> bool:
        """Return whether this rule matches every caller that `other` matches."""
        covers_names = all(_is_pattern_covered(pattern, self.callers or ("*",)) for pattern in other.callers or ("*",))
        covers_claims = all(
            name in other.claims and set(other.claims[name]) <= set(values) for name, values in self.claims.items()
        )
        return covers_names and covers_claims and set(self.scopes) <= set(other.scopes)

    @property
    def caller_description(self) -> str:
        conditions = [f"the scope {scope}" for scope in self.scopes]
        conditions += [f"{name} {' or '.join(values)}" for name, values in self.claims.items()]
        callers = "Every caller" if not self.callers or "*" in self.callers else " or ".join(self.callers)
        return f"{callers} with {' and '.join(conditions)}" if conditions else callers


def _is_pattern_covered(pattern: str, patterns: tuple[str, ...]) -> bool:
    """Return whether one of `patterns` matches every name that `pattern` matches.

    Only the wildcard `*` can cover another wildcard.
    """
    is_literal = not any(character in pattern for character in "*?[")
    candidates = [other for other in patterns if is_literal or not any(character in other for character in "?[")]
    return pattern in patterns or any(fnmatchcase(pattern, other) for other in candidates)


class LockedHeader(_PolicyRecord, frozen=True):
    """A header from the config, without its value."""

    name: str
    variables: tuple[str, ...] = ()  # the environment variables in its value

    def __str__(self) -> str:
        return _append_variables(self.name, self.variables)


class LockedCredential(_PolicyRecord, frozen=True):
    """A credential from the config, without its secrets."""

    kinds: tuple[str, ...] = ()  # config keys, such as `token`; a valid config has one
    flow: str = ""
    scopes: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()

    def __str__(self) -> str:
        text = " ".join(_CREDENTIAL_LABELS.get(kind, kind) for kind in self.kinds)
        if self.flow:
            text += f" ({' '.join([self.flow, *self.scopes])})"
        return _append_variables(text, self.variables)


class ApiPolicy(_PolicyRecord, frozen=True):
    headers: tuple[LockedHeader, ...] = ()
    credentials: dict[str, LockedCredential] = {}  # keyed by security scheme name, or `auth`


class Policy(_PolicyRecord, frozen=True):
    apis: dict[str, ApiPolicy]
    confirm: str
    # The tools that the config exempts from confirmation, regardless of their arguments.
    exempt_tools: tuple[str, ...] = field(default=(), name="unasked")
    access: tuple[LockedAccessRule, ...] = ()
    prompts: dict[str, str] = {}


def build_policy(catalog: Catalog) -> Policy:
    """Build the policy from the config before variable expansion.

    The result contains no secret, and does not depend on environment variables or flags.
    """
    config = catalog.config
    raw_config = catalog.raw_config or {}
    apis = {}
    for key in catalog.apis:
        raw_api_config = raw_config.get("apis", {}).get(key) or {}
        headers = [
            LockedHeader(name=name, variables=find_variables(value))
            for name, value in sorted((raw_api_config.get("headers") or {}).items())
        ]
        apis[key] = ApiPolicy(headers=tuple(headers), credentials=build_locked_credentials(raw_api_config))
    rules = zip(config.server.access, (raw_config.get("server") or {}).get("access") or (), strict=False)
    return Policy(
        apis=apis,
        confirm=config.confirm,
        exempt_tools=tuple(
            tool.name for tool in catalog.get_callable_tools() if tool.skips_confirmation and config.confirm != "none"
        ),
        access=tuple(_build_locked_access_rule(catalog, rule, raw_rule) for rule, raw_rule in rules),
        prompts={name: f"{prompt.description} {prompt.template}".strip() for name, prompt in config.prompts.items()},
    )


def list_configured_settings(policy: Policy) -> list[str]:
    """Return the names of the settings in `policy` that differ from those of a spec without a config."""
    is_configured = {
        "headers": any(api.headers for api in policy.apis.values()),
        "credentials": any(api.credentials for api in policy.apis.values()),
        "access rules": policy.access,
        "confirmation settings": policy.confirm != "destructive" or policy.exempt_tools,
        "prompts": policy.prompts,
    }
    return [name for name, value in is_configured.items() if value]


def get_credential_label(credential: Credential) -> str:
    return next((label for kind, label in _CREDENTIAL_LABELS.items() if getattr(credential, kind)), "an empty value")


def build_locked_credentials(raw_api_config: Json) -> dict[str, LockedCredential]:
    configured = {"auth": raw_api_config.get("auth")} | (raw_api_config.get("schemes") or {})
    return {name: _build_locked_credential(credential) for name, credential in configured.items() if credential}


def _build_locked_credential(credential: Any) -> LockedCredential:
    settings = credential if isinstance(credential, dict) else {"token": credential}
    oauth = settings.get("oauth") or {}
    return LockedCredential(
        kinds=tuple(kind for kind in _CREDENTIAL_LABELS if settings.get(kind)),
        flow=oauth.get("flow", "client_credentials") if oauth else "",
        scopes=tuple(scope for value in oauth.get("scopes") or () for scope in as_text(value).split()),
        variables=find_variables(credential),
    )


def find_variables(setting: Any) -> tuple[str, ...]:
    return tuple(sorted({match["name"] for match in VARIABLE_PATTERN.finditer(dumps(setting)) if not match["escaped"]}))


def _append_variables(text: str, variables: tuple[str, ...]) -> str:
    return f"{text} from {', '.join(variables)}" if variables else text


def _build_locked_access_rule(catalog: Catalog, rule: AccessRule, raw_rule: Json) -> LockedAccessRule:
    entries = [
        *catalog.entries.values(),
        *catalog.hidden_entries.values(),
        *(script.entry for script in catalog.saved_scripts.values()),
    ]
    included: list[str] = []
    excluded: list[str] = []
    for entry in sorted(entries, key=lambda entry: entry.name):
        if entry.read or not rule.read_only:
            is_included = matches_filters(rule.include, rule.exclude, entry.aliases, entry.operation)
            is_allowed = is_included and (entry.is_trusted_read or not rule.read_only)
            (included if is_allowed else excluded).append(entry.name)
    locked_rule = LockedAccessRule(
        callers=_to_sorted_strings(raw_rule.get("callers") or ()),
        scopes=_to_sorted_strings(raw_rule.get("scopes") or ()),
        claims={name: _to_sorted_strings(values) for name, values in (raw_rule.get("claims") or {}).items()},
        read_only=rule.read_only,
    )
    if len(included) < len(excluded):
        return replace(locked_rule, included_tools=tuple(included))
    return replace(locked_rule, excluded_tools=tuple(excluded))


def _to_sorted_strings(values: Any) -> tuple[str, ...]:
    return tuple(sorted(map(as_text, values if isinstance(values, (list, tuple)) else [values])))
