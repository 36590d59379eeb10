"""Signs the JWT assertions of RFC 7523. Import this module on first use, because PyJWT is slow to import."""

import time
from pathlib import Path
from uuid import uuid4

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from openapi_mcp.config.settings import OAuth
from openapi_mcp.model.errors import CredentialError

_LIFETIME_SECONDS = 120
_ALGORITHM_BY_CURVE = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512", "secp256k1": "ES256K"}


def sign_assertion(config: OAuth, audience: str, claims: dict[str, str]) -> str:
    """Return a single-use JWT for `audience`. `claims` override the defaults, and `config.claims` override both.

    It blocks while it reads `config.private_key`. The file is read each time, so a rotated key needs no restart.
    """
    key = _load_private_key(config.private_key)
    default_algorithm = "RS256" if isinstance(key, rsa.RSAPrivateKey) else _ALGORITHM_BY_CURVE.get(key.curve.name)
    algorithm = config.algorithm or default_algorithm or "ES256"
    now = int(time.time())
    payload = {"iss": config.client_id, "sub": config.client_id, "aud": audience, "jti": str(uuid4())}
    try:
        return jwt.encode(
            payload | claims | config.claims | {"iat": now, "exp": now + _LIFETIME_SECONDS},
            jwt.Key.load(key, algorithm),
            headers={"kid": config.key_id} if config.key_id else None,
        )
    except jwt.PyJWTError, TypeError, ValueError:
        raise CredentialError(f"`private_key` {config.private_key} cannot sign with `algorithm` {algorithm}.") from None


def _load_private_key(path: str) -> rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey:
    try:
        key = load_pem_private_key(Path(path).read_bytes(), password=None)
    except OSError as error:
        raise CredentialError(f"Cannot read `private_key` {path}: {error.strerror}.") from None
    except TypeError:
        raise CredentialError(f"`private_key` {path} is encrypted. Use a key without a passphrase.") from None
    except ValueError, UnsupportedAlgorithm:
        raise CredentialError(f"`private_key` {path} is not a private key in PEM format.") from None
    if not isinstance(key, (rsa.RSAPrivateKey, ec.EllipticCurvePrivateKey)):
        raise CredentialError(f"`private_key` {path} must be an RSA or EC key.")
    return key
