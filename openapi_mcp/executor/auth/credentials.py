"""Creates an API's credential sources from the config, and selects those that an operation's `security` requires."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urljoin

from openapi_mcp.config.settings import ApiConfig, Credential, OAuth
from openapi_mcp.config.variables import get_credential_variable, is_secret_header
from openapi_mcp.executor.auth.oauth import GetTransport, ProviderClient
from openapi_mcp.executor.auth.session import LoginFlow
from openapi_mcp.executor.auth.sigv4 import SigV4Source
from openapi_mcp.executor.auth.sources import (
    CallerHeaderSource,
    CommandSource,
    CredentialSource,
    FileSource,
    JwtBearerSource,
    OAuthSource,
    PasswordGrantSource,
    PasswordOrBasicSource,
    SavedLoginSource,
    SignInSource,
    StaticSource,
    TokenExchangeSource,
)
from openapi_mcp.executor.base_url import ApiTarget
from openapi_mcp.executor.redaction.redactor import Redactor
from openapi_mcp.model.errors import ConfigError, format_suggestion
from openapi_mcp.model.operation import (
    BASIC_SCHEME,
    DIGEST_SCHEME,
    SIGV4_SCHEME,
    ParameterLocation,
    SecurityRequirements,
    SecurityScheme,
    build_basic_auth_header,
)
from openapi_mcp.model.urls import get_origin

# These schemes need a handshake. Sending the secret directly would expose it.
_UNSUPPORTED_PREFIXES = ("Negotiate ", "Ntlm ")
_BEARER = SecurityScheme(prefix="Bearer ")  # used for a sign-in token, even if the spec declares only API keys
_DEFAULT_CREDENTIAL = ""  # the key in `sources` of the `auth` credential, which can satisfy any scheme
_IDENTITY_HEADER_SUFFIXES = ("user", "username", "login", "email")  # these values are not redacted in responses
# The query is last because URLs are often logged.
_LOCATIONS_BY_PREFERENCE = (ParameterLocation.HEADER, ParameterLocation.COOKIE, ParameterLocation.QUERY)


class CredentialBinding(NamedTuple):
    scheme: SecurityScheme
    source: CredentialSource


class _SecurityAlternative(NamedTuple):
    """One set of bindings that satisfies an operation's `security`. The lowest rank is preferred."""

    rank: tuple[int, ...]
    bindings: tuple[CredentialBinding, ...]


class Credentials:
    """The credentials of one API. `auth.login` uses `get_api_transport`, and OAuth requests use `get_transport`."""

    def __init__(
        self,
        api: ApiConfig,
        target: ApiTarget,
        environ: Mapping[str, str],
        get_transport: GetTransport,
        get_api_transport: GetTransport,
    ) -> None:
        self._target = target
        self._schemes = target.schemes
        self._get_transport = get_transport
        self._bindings_cache: dict[SecurityRequirements, tuple[CredentialBinding, ...] | None] = {}
        self.headers = {name.lower(): value.strip() for name, value in api.headers.items()}
        self.secret_headers = {name for name, value in self.headers.items() if self._is_secret(name, value)}
        self.redactor = Redactor()
        for name in self.secret_headers:
            if not name.endswith(_IDENTITY_HEADER_SUFFIXES):
                self.redactor.register_secrets(self.headers[name], permanent=True)
        for name, value in api.server_variables.items():
            if is_secret_header(name, value):
                self.redactor.register_secrets(value, permanent=True)

        unknown_schemes = sorted(api.schemes.keys() - self._schemes.keys())
        if unknown_schemes:
            hint = format_suggestion(unknown_schemes[0], self._schemes)
            raise ConfigError(f"schemes: the spec has no security scheme {unknown_schemes[0]!r}.{hint}")
        self.sources: dict[str, CredentialSource] = {}  # by scheme name
        self.login: LoginFlow | None = None
        self._default_is_password = False
        for name in (_DEFAULT_CREDENTIAL, *self._schemes):
            configured = api.auth if name == _DEFAULT_CREDENTIAL else api.schemes.get(name)
            # With per-user sign-in, a leftover environment variable must not give every user a shared key.
            ignores_variable = api.uses_sign_in_token and not configured
            variable_value = "" if ignores_variable else _read_variable(environ, self.get_variable_name(name))
            credential = resolve_credential(configured, variable_value)
            if credential and credential.login:
                self.login = LoginFlow(credential, target.origin, self.headers, self.redactor, get_api_transport)
            elif credential:
                self.sources[name] = self._create_source(name, credential)
                if name == _DEFAULT_CREDENTIAL and credential.username and isinstance(self.sources[name], StaticSource):
                    self._default_is_password = True

    def get_variable_name(self, scheme: str = _DEFAULT_CREDENTIAL) -> str:
        return get_credential_variable(self._target.name, scheme)

    def _is_secret(self, header: str, value: str) -> bool:
        is_scheme_header = any(scheme.name.lower() == header for scheme in self._schemes.values())
        return is_scheme_header or is_secret_header(header, value)

    def _create_source(self, name: str, credential: Credential) -> CredentialSource:
        if name != _DEFAULT_CREDENTIAL and self._schemes[name].prefix in _UNSUPPORTED_PREFIXES:
            raise ConfigError(f"schemes: {name} is HTTP {self._schemes[name].prefix}auth, which is not supported.")
        if credential.oauth:
            return self._create_oauth_source(name, credential.oauth)
        if credential.sigv4:
            return SigV4Source(credential.sigv4, self.redactor)
        if credential.username and self._should_use_password_grant(name):
            oauth_config = OAuth(flow="password", username=credential.username, password=credential.password)
            return PasswordOrBasicSource(self._create_provider(name, oauth_config), self.redactor)
        if credential.caller_header:
            return CallerHeaderSource(credential.caller_header)
        if credential.sign_in:
            return SignInSource()
        if credential.file:
            return FileSource(credential, self.redactor)
        if credential.command:
            return CommandSource(credential, self.redactor)
        value = f"{credential.username}:{credential.password}" if credential.username else credential.token.strip()
        self.redactor.register_secrets(value, permanent=True)
        if credential.username or (":" in value and any(scheme.takes_password for scheme in self._schemes.values())):
            self.redactor.register_secrets(build_basic_auth_header(value), permanent=True)
        return StaticSource(value)

    def _get_applicable_schemes(self, name: str) -> list[SecurityScheme]:
        return list(self._schemes.values()) if name == _DEFAULT_CREDENTIAL else [self._schemes[name]]

    def _should_use_password_grant(self, name: str) -> bool:
        """Return whether a user name and password should use the spec's password flow, and not basic auth.

        The token URL must be at the API's origin: a password is never sent to an origin that only the spec names.
        """
        schemes = self._get_applicable_schemes(name)
        urls = [scheme.flows["password"].token_url for scheme in schemes if "password" in scheme.flows]
        if not urls or any(scheme.takes_password for scheme in schemes):
            return False
        return get_origin(urljoin(f"{self._target.base_url}/", urls[0])) == self._target.origin

    def _create_provider(self, name: str, config: OAuth) -> ProviderClient:
        self.redactor.register_secrets(config.client_secret, config.password, config.refresh_token, permanent=True)
        return ProviderClient(
            config, self._get_applicable_schemes(name), self._target.base_url, self._get_transport, self.redactor
        )

    def _create_oauth_source(self, name: str, config: OAuth) -> CredentialSource:
        provider = self._create_provider(name, config)
        if config.flow == "password":
            return PasswordGrantSource(provider, self.redactor)
        if config.flow == "token_exchange":
            return TokenExchangeSource(provider, self.redactor)
        if config.flow == "jwt_bearer" and not config.refresh_token:
            return JwtBearerSource(provider, self.redactor)
        if config.flow == "client_credentials" and not config.refresh_token:
            return OAuthSource(provider, self.redactor)
        return SavedLoginSource(provider, self.redactor)

    def select_bindings(self, security: SecurityRequirements) -> tuple[CredentialBinding, ...] | None:
        """Return the bindings of the best satisfiable requirement, or None if required credentials are missing."""
        if security not in self._bindings_cache:
            alternatives = [
                alternative
                for requirement in security
                if requirement and (alternative := self._match_requirement(requirement))
            ]
            if alternatives:
                bindings = min(alternatives, key=lambda alternative: alternative.rank).bindings
                self._bindings_cache[security] = self._add_signature_binding(bindings)
            elif not security or () in security:
                self._bindings_cache[security] = ()
            else:
                self._bindings_cache[security] = None
        return self._bindings_cache[security]

    def _add_signature_binding(self, bindings: tuple[CredentialBinding, ...]) -> tuple[CredentialBinding, ...]:
        """Add `auth.sigv4` to `bindings`. API Gateway lists a key and a signature as alternatives, but needs both."""
        source = self.sources.get(_DEFAULT_CREDENTIAL)
        if isinstance(source, SigV4Source) and not any(scheme.is_authorization_header for scheme, _ in bindings):
            return (*bindings, CredentialBinding(SIGV4_SCHEME, source))
        return bindings

    def _bind_source(self, name: str, scheme: SecurityScheme) -> CredentialBinding:
        """Return the binding by which the credential `name` satisfies `scheme`. Some sources imply another scheme."""
        source = self.sources[name]
        if isinstance(source, SigV4Source):
            scheme = SIGV4_SCHEME
        elif name == _DEFAULT_CREDENTIAL and isinstance(source, SignInSource):
            scheme = _BEARER
        elif name == _DEFAULT_CREDENTIAL and self._default_is_password:
            uses_digest = not scheme.is_basic and any(other.is_digest for other in self._schemes.values())
            scheme = DIGEST_SCHEME if uses_digest else BASIC_SCHEME
        return CredentialBinding(scheme, source)

    def _match_requirement(self, scheme_names: tuple[str, ...]) -> _SecurityAlternative | None:
        """Return bindings for all of `scheme_names`, or None if a credential is missing.

        Per-scheme credentials are preferred to the default credential, which can satisfy at most one scheme.
        """
        bindings = [self._bind_source(name, self._schemes[name]) for name in scheme_names if name in self.sources]
        unsatisfied = [
            self._schemes[name]
            for name in scheme_names
            if name not in self.sources and not self._is_in_configured_headers(name)
        ]
        if not unsatisfied or self.login:  # a login session is assumed to satisfy the remaining schemes
            return _SecurityAlternative((0, len(unsatisfied), -len(bindings)), tuple(bindings))
        if (
            len(unsatisfied) > 1
            or _DEFAULT_CREDENTIAL not in self.sources
            or unsatisfied[0].prefix in _UNSUPPORTED_PREFIXES
        ):
            return None
        bindings.append(self._bind_source(_DEFAULT_CREDENTIAL, unsatisfied[0]))
        return _SecurityAlternative((1, self._rank_scheme(unsatisfied[0]), len(scheme_names)), tuple(bindings))

    def _is_in_configured_headers(self, name: str) -> bool:
        scheme = self._schemes[name]
        if scheme.location is ParameterLocation.COOKIE:
            return f"{scheme.name}=" in self.headers.get("cookie", "")
        return scheme.location is ParameterLocation.HEADER and scheme.name.lower() in self.headers

    def _rank_scheme(self, scheme: SecurityScheme) -> int:
        """Return a rank that is lower the more likely it is that the default credential is meant for `scheme`."""
        if scheme.takes_password:  # Digest is preferred, because it does not send the password
            return (0 if self._default_is_password else 9) - scheme.is_digest
        if scheme.is_sigv4:
            return 0 if isinstance(self.sources.get(_DEFAULT_CREDENTIAL), SigV4Source) else 10
        if scheme.is_authorization_header:
            return 1 if scheme.prefix else 2
        return 3 + _LOCATIONS_BY_PREFERENCE.index(scheme.location)

    def get_preferred_schemes(self, security: SecurityRequirements) -> tuple[str, ...]:
        """Return the scheme names of the requirement that the default credential is most likely meant for."""
        requirements = [requirement for requirement in security if requirement]
        return min(
            requirements,
            key=lambda requirement: (len(requirement), self._rank_scheme(self._schemes[requirement[0]])),
            default=(),
        )

    def get_required_variables(self, security: SecurityRequirements) -> list[str]:
        """Return the names of the environment variables that would satisfy `security`."""
        requirement = self.get_preferred_schemes(security)
        if len(requirement) > 1:
            return [self.get_variable_name(name) for name in requirement]
        return [self.get_variable_name()]

    def format_setup_hint(self, security: SecurityRequirements) -> str:
        """Return a sentence that names the environment variables or the setting that would satisfy `security`."""
        requirement = self.get_preferred_schemes(security)
        if any(self._schemes[name].is_sigv4 for name in requirement):
            variables = [self.get_variable_name(name) for name in requirement if not self._schemes[name].is_sigv4]
            return f"Set {' and '.join(['`auth.sigv4`', *variables])}."
        hint = f"Set {' and '.join(self.get_required_variables(security))}"
        if len(requirement) == 1:
            if len(self._schemes) > 1:
                hint += f" (or {self.get_variable_name(requirement[0])})"
            if self._schemes[requirement[0]].takes_password:
                hint += " to user:password"
        return f"{hint}."


def _read_variable(environ: Mapping[str, str], name: str) -> str:
    """Return the variable's value, or "" if it is not set. Raises ConfigError if it cannot be encoded as UTF-8."""
    value = environ.get(name, "")
    try:
        value.encode()
    except UnicodeEncodeError:  # Python decodes invalid bytes in the environment as lone surrogates
        raise ConfigError(f"The value of {name} is not valid UTF-8.") from None
    return value


def resolve_credential(configured: Credential | str | None, variable_value: str) -> Credential | None:
    """Return the credential to use. `variable_value` overrides `configured`, unless that is a per-caller credential."""
    if isinstance(configured, Credential) and configured.per_caller:
        return configured
    # An MCP host passes its `${...}` placeholder through unexpanded if that variable is not set.
    if variable_value and not variable_value.startswith("${"):
        return Credential(token=variable_value)
    if isinstance(configured, str):
        return Credential(token=configured) if configured else None
    return configured
