"""Reads security schemes and requirements."""

from collections.abc import Iterable

from openapi_mcp.loader.node import Node
from openapi_mcp.model.errors import SpecError
from openapi_mcp.model.operation import OAuthFlow, Parameter, ParameterLocation, SecurityRequirements, SecurityScheme

DEFAULT_SCHEME_NAME = "default"
_BEARER_SCHEME = SecurityScheme(prefix="Bearer ")
_API_KEY_LOCATIONS = {"query": ParameterLocation.QUERY, "cookie": ParameterLocation.COOKIE}
_ENDPOINTS = {
    "tokenUrl": "token_endpoint",
    "authorizationUrl": "authorization_endpoint",
    "deviceAuthorizationUrl": "device_authorization_endpoint",
    "openIdConnectUrl": "discovery",
    "oauth2MetadataUrl": "discovery",
}
_FLOWS = {
    "clientCredentials": "client_credentials",
    "application": "client_credentials",
    "authorizationCode": "authorization_code",
    "accessCode": "authorization_code",
    "deviceAuthorization": "device",
    "password": "password",
}


class SecurityResolver:
    """Determines the security schemes that each operation requires."""

    def __init__(self, root: Node, operations: Iterable[Node]) -> None:
        self._root = root
        self._mutual_tls_names: set[str] = set()  # mutual TLS adds nothing to the HTTP request
        self.schemes: dict[str, SecurityScheme] = {}
        self._read_schemes(root["components"]["securitySchemes"] or root["securityDefinitions"])
        owners = [owner for owner in (root, *operations) if owner.get("security")]
        for owner in owners:
            self._add_undefined_schemes(owner)
        if not self.schemes:
            self.schemes[DEFAULT_SCHEME_NAME] = _BEARER_SCHEME
        self._optional_security: SecurityRequirements = (*((name,) for name in sorted(self.schemes)), ())
        # If the spec has no `security` anywhere, any configured credential is sent and none is required.
        self._default_security = () if owners else self._optional_security
        # Otherwise, an operation without `security` optionally takes the credentials that other operations require.
        declared = {group for owner in owners for group in self._read_requirements(owner) if group}
        self._undeclared_security = (*sorted(declared), ()) if declared else self._optional_security

    def resolve_security(
        self, operation: Node, parameters: list[Parameter], *, has_authorization_header: bool
    ) -> SecurityRequirements:
        """Return the operation's requirements. If it has none, infer them from parameters that carry a credential."""
        is_declared = any(isinstance(owner.get("security"), (list, dict)) for owner in (operation, self._root))
        if isinstance(operation.get("security"), (list, dict)):
            security = self._read_requirements(operation)
        elif self._root.get("security"):
            security = self._read_requirements(self._root)
        else:
            security = self._default_security
        if security:
            return security
        implied = tuple(
            name
            for name, scheme in self.schemes.items()
            if any(is_credential_parameter(scheme, parameter) for parameter in parameters)
        )
        if implied:
            return (implied,)
        if has_authorization_header:
            return self._optional_security
        return () if is_declared else self._undeclared_security

    def get_fallback_security(self) -> SecurityRequirements:
        """Return the root requirements plus every single scheme, for an operation configured with `authenticate`."""
        return tuple(sorted({*self._read_requirements(self._root), *self._optional_security}))

    def _read_requirements(self, owner: Node) -> SecurityRequirements:
        """Read `security` from `owner`. Also accepts a requirement outside a list, a bare name or a ref as a name."""
        security = owner.get_child("security")
        if not security:
            return ()
        groups = set()
        for requirement in security.list_items() or [security]:
            if isinstance(requirement.value, str):
                raw_names = [requirement.value]
            else:
                raw_names = [name for name, _ in requirement.iter_members()]
            names = {name.rpartition("/securitySchemes/")[2] for name in raw_names}
            groups.add(tuple(sorted(names - self._mutual_tls_names)))
        return tuple(sorted(groups))

    def _read_schemes(self, definitions: Node) -> None:
        for name, member in sorted(definitions.iter_members()):
            try:
                node = member.follow_refs()
                if node.get_string("type").lower() == "mutualtls":
                    self._mutual_tls_names.add(name)
                else:
                    self.schemes[name] = _read_scheme(node)
            except SpecError as error:
                self._root.document.report_as_warning(error)

    def _add_undefined_schemes(self, owner: Node) -> None:
        names = {name for group in self._read_requirements(owner) for name in group}
        for name in names - self.schemes.keys():
            message = f"The security scheme {name!r} is not defined, and is treated as a bearer token."
            owner.get_child("security").report_warning("sloppy-security", message, "Define the scheme.", values=(name,))
            self.schemes[name] = _BEARER_SCHEME


def _read_scheme(node: Node) -> SecurityScheme:
    kind = node.get_string("type").lower()
    description = node.get_string("description")
    if kind == "apikey" and node.get_string("name"):
        location = _API_KEY_LOCATIONS.get(node.get_string("in").lower(), ParameterLocation.HEADER)
        is_sigv4 = node.get_string("x-amazon-apigateway-authtype").lower() in ("awssigv4", "aws_iam")
        return SecurityScheme(node.get_string("name").strip(), location, description=description, is_sigv4=is_sigv4)
    if kind == "basic":
        prefix = "Basic"
    elif kind == "http":
        prefix = node.get_string("scheme").strip().capitalize() or "Bearer"
    else:
        prefix = "Bearer"
    return SecurityScheme(
        prefix=f"{prefix} ",
        description=description,
        endpoints=_read_endpoints(node),
        flows=_read_flows(node),
        is_sigv4=prefix.startswith("Aws4"),
    )


def _read_endpoints(scheme: Node) -> dict[str, str]:
    """Collect endpoint URLs from the scheme (Swagger, OpenID Connect) and from its flows (OpenAPI 3 OAuth)."""
    flows = [flow for _, flow in sorted(scheme["flows"].iter_members())]
    endpoints = {}
    for owner in (scheme, *flows):
        for key, endpoint in _ENDPOINTS.items():
            if url := owner.get_string(key):
                endpoints[endpoint] = url
    return endpoints


def _read_flows(scheme: Node) -> dict[str, OAuthFlow]:
    return {
        _FLOWS[name]: OAuthFlow(flow.get_string("tokenUrl"), flow.get_string("refreshUrl"))
        for name, flow in ((scheme.get_string("flow"), scheme), *scheme["flows"].iter_members())
        if name in _FLOWS and flow.get_string("tokenUrl")
    }


def is_credential_parameter(scheme: SecurityScheme, parameter: Parameter) -> bool:
    """Return whether `parameter` duplicates the credential of `scheme`."""
    return parameter.location is scheme.location and parameter.name.lower() == scheme.name.lower()
