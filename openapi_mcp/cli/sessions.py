"""The `sessions` commands, which list and revoke sign-ins directly in a shared bridge's store."""

import json
import os
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from openapi_mcp.cli.options import FILE_PATH
from openapi_mcp.cli.terminal import print_table, write_stderr

if TYPE_CHECKING:
    from openapi_mcp.config.settings import ServerConfig
    from openapi_mcp.server.signin.grant_records import Grant, GrantRecords

_KEY_SETTINGS = "`state_key`, `public_url`, `sign_in.issuer` or `sign_in.client_id`"
_HEADINGS = ("USER", "SUBJECT", "CLIENT", "SIGNED IN", "LAST REFRESH")
_config_option = click.option(
    "-c",
    "--config",
    type=FILE_PATH,
    envvar="OPENAPI_MCP_CONFIG",
    default="openapi-mcp.yaml",
    help="The bridge's config file. Default: openapi-mcp.yaml.",
)


@click.group()
def sessions() -> None:
    """List or revoke the sign-ins of a shared bridge."""


@sessions.command("list")
@_config_option
@click.option("--format", "output_format", type=click.Choice(["text", "json"]), default="text", help="Default: text.")
def list_sessions(config: Path, output_format: str) -> None:
    """List who is signed in, with which client and since when."""
    import asyncio

    server = _load_server_config(config)

    async def read_active_grants() -> list[Grant]:
        async with _open_records(server, config) as (records, grants):
            return [grant for grant in grants if grant.is_redeemed and records.get_remaining_seconds(grant) > 0]

    rows = [
        {
            "user": ", ".join(grant.get_audit_values(server.audit_claim)) or None,
            "subject": grant.user.subject,
            "client": grant.client_name or None,
            "signed_in_at": _format_time(grant.signed_in_at),
            "last_refresh_at": _format_time(grant.rotated_at),
        }
        for grant in sorted(
            asyncio.run(read_active_grants()), key=lambda grant: (grant.user.subject, grant.signed_in_at)
        )
    ]
    if output_format == "json":
        click.echo(json.dumps(rows, indent=2))
    elif rows:
        print_table(_HEADINGS, [[_escape_text(value or "-") for value in row.values()] for row in rows])
    else:
        write_stderr("No user is signed in.")


@sessions.command("revoke")
@click.argument("user")
@_config_option
def revoke_sessions(user: str, config: Path) -> None:
    """Revoke every sign-in of USER, on all replicas.

    USER is a subject, or a value of the claim that `server.audit_claim` names.
    """
    import asyncio

    from openapi_mcp.model.text import format_count

    server = _load_server_config(config)

    async def revoke_grants() -> list[Grant]:
        async with _open_records(server, config) as (records, grants):
            subject = _resolve_subject(user, grants, server.audit_claim)
            user_grants = [grant for grant in grants if grant.user.subject == subject]
            for grant in user_grants:
                await records.revoke_grant(grant)
            return user_grants

    revoked = asyncio.run(revoke_grants())
    click.echo(f"Revoked {format_count(len(revoked), 'sign-in')} of {revoked[0].format_user(server.audit_claim)}.")
    write_stderr("The user can sign in again, unless the identity provider or `server.access` prevents it.")


def _resolve_subject(user: str, grants: list[Grant], audit_claim: str) -> str:
    """Return the only subject that `user` identifies. The prefix `subject:` excludes `audit_claim` values."""
    from openapi_mcp.model.errors import ConfigError

    subjects = {grant.user.subject for grant in grants if user == f"subject:{grant.user.subject}"} or {
        grant.user.subject
        for grant in grants
        if user == grant.user.subject or user.casefold() in map(str.casefold, grant.get_audit_values(audit_claim))
    }
    if not subjects:
        claim_clause = f" or the `{audit_claim}`" if audit_claim else ""
        raise ConfigError(f"No sign-in has the subject{claim_clause} {user!r}. See `openapi-mcp sessions list`.")
    if len(subjects) > 1:
        choices = ", ".join(repr(f"subject:{subject}") for subject in sorted(subjects))
        raise ConfigError(f"{user!r} matches {len(subjects)} users, so nothing was revoked. Pass one of: {choices}.")
    return subjects.pop()


def _load_server_config(file: Path) -> ServerConfig:
    """Return the `server` section. Variables that only API calls or the identity provider need may be unset."""
    from openapi_mcp.config.load import ConfigSources, load_config, read_file_settings
    from openapi_mcp.config.variables import expand_variables
    from openapi_mcp.model.errors import ConfigError

    sources = ConfigSources(file=file, offline=True)
    server = load_config(sources).server
    if server.sign_in is None:
        raise ConfigError(f"{file} has no `server.sign_in`, so the bridge stores no sign-ins.")
    unexpanded = (read_file_settings(sources) or {})["server"]
    for name in ("store", "state_key", "public_url", "issuer", "token_url", "client_id"):
        expand_variables(str(unexpanded.get(name) or unexpanded["sign_in"].get(name)), os.environ)  # raises if unset
    if server.store in ("", "memory"):
        raise ConfigError(
            "server.store: the store is in memory or in a temporary file, which only the running bridge can reach. "
            "Restart the bridge to sign everyone out, or set `server.store` to `sqlite:FILE` or `redis://HOST`."
        )
    if not server.state_key:
        raise ConfigError("Set `server.state_key` or OPENAPI_MCP_STATE_KEY to the key that the bridge uses.")
    return server


@asynccontextmanager
async def _open_records(server: ServerConfig, file: Path) -> AsyncIterator[tuple[GrantRecords, list[Grant]]]:
    """Yield the store's grant records, and every grant that this config can decrypt."""
    from openapi_mcp.model.errors import ConfigError
    from openapi_mcp.model.text import format_count
    from openapi_mcp.server.signin.cipher import build_sign_in_cipher
    from openapi_mcp.server.signin.grant_records import GrantRecords
    from openapi_mcp.store.base import StoreError
    from openapi_mcp.store.factory import open_store

    directory = file.absolute().parent
    if server.store.startswith("sqlite:"):
        path = directory / os.path.expanduser(server.store.removeprefix("sqlite:"))  # noqa: PTH111 (never raises)
        if not path.exists():
            raise ConfigError(f"server.store: {path} does not exist. Run this command where the bridge runs.")
    try:
        async with aclosing(open_store(server.store, directory)) as store:
            records = GrantRecords(store, build_sign_in_cipher(server), server)
            grants, unreadable_count = await records.list_grants()
            if unreadable_count:
                message = (
                    f"Cannot decrypt {format_count(unreadable_count, 'sign-in')} in the store, "
                    f"saved with a different {_KEY_SETTINGS}."
                )
                if not grants:
                    raise ConfigError(message)
                write_stderr(f"warning: {message}")
            yield records, grants
    except StoreError as error:
        raise ConfigError(f"server.store: {error}") from None


def _format_time(timestamp: float) -> str | None:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(timestamp)) if timestamp else None


def _escape_text(text: str) -> str:
    """Escape unprintable characters, such as terminal controls and bidirectional overrides."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
