"""Describes the credentials that `serve` would send to an API, by their source and never by their value."""

from collections.abc import Iterator
from typing import NamedTuple

from openapi_mcp.catalog.api import Api
from openapi_mcp.catalog.catalog import Catalog
from openapi_mcp.ci.deployment import normalize_credential, redact_server_url
from openapi_mcp.ci.exposed_secrets import SECRET_NAME
from openapi_mcp.ci.policy import build_locked_credentials, get_credential_label
from openapi_mcp.config.variables import get_credential_variable, is_secret_header
from openapi_mcp.executor.auth.credentials import resolve_credential
from openapi_mcp.mapper.names import split_words
from openapi_mcp.model.operation import ParameterLocation


class CredentialFact(NamedTuple):
    text: str  # code spans are in backticks
    is_shared: bool = True  # False if each caller provides their own

    def __str__(self) -> str:
        return f"{self.text}, shared by all callers." if self.is_shared else f"{self.text}."


def list_credentials(catalog: Catalog, api: Api) -> list[CredentialFact]:
    """Return the credentials of `api` that are in effect, after flags and environment variables."""
    facts = [fact for scheme in ("", *api.spec.overview.schemes) for fact in _describe_credential(catalog, api, scheme)]
    facts += _describe_credential_headers(catalog, api)
    pin_names = {name for tool in api.config.tools.values() for name in tool.pin}
    facts += [
        CredentialFact(f"The pinned argument `{name}`")
        for name in sorted(pin_names)
        if SECRET_NAME.search("_".join(split_words(name)))
    ]
    if api.config.tls.cert:
        facts.append(CredentialFact("A TLS client certificate"))
    return facts


def describe_credentials(catalog: Catalog, api: Api) -> list[str]:
    variable = _get_variable_name(catalog, api, "")
    return [str(fact) for fact in list_credentials(catalog, api)] or [
        f"None is configured. If `{variable}` is set where the bridge runs, its value is used for every caller."
    ]


def describe_account(catalog: Catalog, api: Api, *, has_schemes: bool) -> str:
    """Return whose permissions `api` applies. `has_schemes` is whether a tool has a security requirement."""
    is_shared = [fact.is_shared for fact in list_credentials(catalog, api)]
    if is_shared and not any(is_shared):
        return "Each caller's own account."
    if not all(is_shared):
        return "A shared account or each caller's own: the bridge has a shared credential as well as each caller's."
    if is_shared or has_schemes or api.config.headers:
        return "One account for all callers. This report cannot identify it or its permissions, so ask the operator."
    return "No account: the spec requires no credential."


def _get_variable_name(catalog: Catalog, api: Api, scheme: str) -> str:
    return get_credential_variable(api.key if len(catalog.apis) > 1 else "", scheme)


def _describe_credential(catalog: Catalog, api: Api, scheme: str) -> Iterator[CredentialFact]:
    variable = _get_variable_name(catalog, api, scheme)
    configured = api.config.schemes.get(scheme) if scheme else api.config.auth
    if api.config.uses_sign_in_token and not configured:
        return
    configured = normalize_credential(configured) if configured else None
    credential = resolve_credential(configured, catalog.sources.environ.get(variable, ""))
    if credential is None:
        return
    setting = f"schemes.{scheme}" if scheme else "auth"
    if credential is configured:
        raw_api = (catalog.raw_config or {}).get("apis", {}).get(api.key) or {}
        locked = build_locked_credentials(raw_api).get(scheme or "auth")
        text = get_credential_label(credential)
        if oauth := credential.oauth:
            url = oauth.token_url or oauth.issuer
            provider = f"`{redact_server_url(url, catalog)}`" if url else "the provider that the spec names"
            scopes = f", with the scopes `{' '.join(oauth.scopes)}`" if oauth.scopes else ""
            text += f" from {provider} by the `{oauth.flow}` flow{scopes}"
        if locked and locked.variables:
            text += f", using {', '.join(f'`{name}`' for name in locked.variables)}"
        text += f" (`{setting}` in the config)"
    else:
        text = f"the value of `{variable}`" + (f", which overrides `{setting}` in the config" if configured else "")
    text = f"For the scheme `{scheme}`, with precedence: {text}" if scheme else text[0].upper() + text[1:]
    yield CredentialFact(text, not credential.per_caller)


def _describe_credential_headers(catalog: Catalog, api: Api) -> Iterator[CredentialFact]:
    scheme_headers = {
        scheme.name.lower()
        for scheme in api.spec.overview.schemes.values()
        if scheme.location is ParameterLocation.HEADER
    }
    flag_headers = catalog.sources.overrides.get("headers", {})
    # The last spelling of a header's name wins, as it does in a request.
    for name in {name.lower(): name for name in api.config.headers}.values():
        is_scheme_header = name.lower() in {*scheme_headers, "authorization"}
        if is_scheme_header or is_secret_header(name, api.config.headers[name]):
            origin = "`--header`" if name in flag_headers else "`headers` in the config"
            suffix = ", which replaces any other credential in that header" if is_scheme_header else ""
            yield CredentialFact(f"The header `{name}` from {origin}{suffix}")
