"""Loads a spec with the API's token, because some APIs show an anonymous caller only a part of their spec."""

import asyncio
import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

from msgspec.structs import replace

from openapi_mcp.config.settings import ApiConfig, Credential
from openapi_mcp.config.variables import VARIABLE_PATTERN
from openapi_mcp.executor.auth.authenticator import format_credential
from openapi_mcp.executor.auth.credentials import Credentials
from openapi_mcp.executor.auth.sources import FileSource, StaticSource
from openapi_mcp.executor.auth.spec_login import create_spec_login
from openapi_mcp.executor.base_url import ApiTarget
from openapi_mcp.loader.login import DocumentToken
from openapi_mcp.loader.spec import Spec
from openapi_mcp.model.call import Caller
from openapi_mcp.model.errors import ConfigError, CredentialError, SpecError
from openapi_mcp.model.operation import ApiOverview, SecurityScheme
from openapi_mcp.model.urls import get_origin

_log = logging.getLogger("openapi_mcp")
_BEARER_SCHEME = SecurityScheme(prefix="Bearer ")


def load_spec(name: str, api: ApiConfig, text: str | None, environ: Mapping[str, str], *, offline: bool) -> Spec:
    """Load the spec of `api`, whose `name` is as in ApiTarget.

    The first download has no token, because only the spec says where a token goes and, without `base_url`, which
    origin the API has.
    """
    login = create_spec_login(api, offline=offline)
    if text is not None or login or not get_origin(api.spec):
        return Spec(api, text, login)
    try:
        public_spec = Spec(api)
    except SpecError:
        schemes = dict.fromkeys(api.schemes or ["default"], _BEARER_SCHEME)
        overview = ApiOverview(title="", version="", description="", tags={}, servers=(), server="", schemes=schemes)
        token = _find_token(name, api, overview, api.spec, environ) if api.base_url else None
        if token is None:
            raise
        return Spec(api, token=token)
    token = _find_token(name, api, public_spec.overview, public_spec.document_set.root.document.uri, environ)
    if token is None:
        return public_spec
    try:
        spec = Spec(api, token=token)
    except SpecError as error:
        failure = error
    else:
        read_errors = spec.document_set.read_errors
        rejected_uris = read_errors.keys() & public_spec.document_set.documents.keys()
        if not rejected_uris:
            return spec
        failure = read_errors[min(rejected_uris)]
    _log.warning(
        "The public spec is used, and may lack operations. With the API's token, %s failed: %s",
        failure.problem.source,
        failure.problem.message,
    )
    return public_spec


def _find_token(
    name: str, api: ApiConfig, overview: ApiOverview, spec_uri: str, environ: Mapping[str, str]
) -> DocumentToken | None:
    """Return the API's shared, fixed token, or None if it has none or its origin is not that of `api.spec`."""
    if isinstance(api.auth, Credential) and api.auth.username:
        return None
    known_schemes = {key: credential for key, credential in api.schemes.items() if key in overview.schemes}
    try:
        target = ApiTarget(name, api, overview, spec_uri)
        if target.origin != get_origin(api.spec):
            return None
        credentials = Credentials(
            replace(api, schemes=known_schemes), target, environ, _refuse_transport, _refuse_transport
        )
        bindings = credentials.select_bindings(tuple((key,) for key in sorted(overview.schemes)))
        if not bindings or not isinstance(bindings[0].source, (StaticSource, FileSource)):
            return None
        with ThreadPoolExecutor(1) as thread_pool:  # the caller may be inside a running loop
            value = thread_pool.submit(asyncio.run, bindings[0].source.get(Caller())).result()
    except ConfigError, CredentialError:  # a command that calls the API reports these
        return None
    scheme = bindings[0].scheme
    if not value or not value.isprintable() or VARIABLE_PATTERN.search(value):
        return None
    text = format_credential(scheme, value)
    if text != value and scheme.prefix in ("Digest ", "Negotiate ", "Ntlm "):  # these never send the secret itself
        return None
    return DocumentToken(scheme.location, scheme.name, text)


def _refuse_transport() -> NoReturn:
    raise CredentialError("A token for the spec's download cannot come from a request.")
