"""Builds an SSL context from the `tls` settings."""

import os
import ssl
from functools import cache

import httpx

from openapi_mcp.config.settings import Tls
from openapi_mcp.model.errors import ConfigError


@cache
def _get_shared_context() -> ssl.SSLContext:
    return _create_default_context()


def _create_default_context() -> ssl.SSLContext:
    try:
        context = httpx.create_ssl_context()  # honours SSL_CERT_FILE
    except OSError as error:
        file = os.environ.get("SSL_CERT_FILE")
        raise ConfigError(f"SSL_CERT_FILE names {file}: {error.strerror}. Set it to a PEM file, or unset it.") from None
    context.load_default_certs()
    return context


def get_ssl_context(tls: Tls) -> ssl.SSLContext:
    if tls == Tls():
        return _get_shared_context()
    context = _create_default_context()
    if tls.ca:
        try:
            context.load_verify_locations(tls.ca)
        except OSError as error:
            raise _make_tls_file_error(tls.ca, error) from None
    if tls.cert:
        try:
            context.load_cert_chain(tls.cert, tls.key or None, password="")  # never prompt: stdin is the MCP transport
        except OSError as error:
            raise _make_tls_file_error(tls.cert, error) from None
    return context


def _make_tls_file_error(file: str, error: OSError) -> ConfigError:
    return ConfigError(f"tls: cannot use {file}: {error.strerror}. It must be PEM, with no passphrase.")
