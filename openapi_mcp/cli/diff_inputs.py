"""Reads and compares the inputs of the CI commands: specs, configs and lock files."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from openapi_mcp.cli.options import open_bridge
from openapi_mcp.cli.terminal import show_progress

if TYPE_CHECKING:
    from openapi_mcp.bridge.api import Bridge
    from openapi_mcp.catalog.catalog import Catalog
    from openapi_mcp.ci.changes import Change
    from openapi_mcp.ci.lock import Lock

_DEPLOYMENT_OPTIONS = ("base_url", "server", "server_variables", "headers")


class DiffInput(NamedTuple):
    """The old or the new version in a diff."""

    lock: Lock
    catalog: Catalog | None  # None if the input is a lock file
    files: list[Path]
    is_config: bool = False


def get_input_files(bridge: Bridge) -> list[Path]:
    return [*bridge.catalog.list_input_files(), *filter(None, [bridge.sources.file])]


def check_output_is_not_input(output: Path | None, inputs: Iterable[Path], flag: str = "--output") -> None:
    from openapi_mcp.model.errors import ConfigError

    if output and output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise ConfigError(f"{flag}: {output} is one of the files that this command reads. Choose another path.")


def open_bridge_for_check(options: dict[str, Any]) -> Bridge:
    from openapi_mcp.ci.lock import read_lock

    if options["lock"]:
        read_lock(Path(options["lock"]))  # a file named by --lock must exist; the default file is optional
    return open_bridge(options, offline=True)


def read_diff_input(location: str, options: dict[str, Any], *, ignore_deployment_options: bool = False) -> DiffInput:
    """Read the lock file, config or spec at `location`.

    With `ignore_deployment_options`, the flags for base URLs, headers and `server` settings do not override a config.
    """
    from openapi_mcp.ci.lock import build_lock, decode_lock, is_lock
    from openapi_mcp.config.settings import ServerConfig

    value = _parse_unless_spec(location)
    if is_lock(value):
        return DiffInput(decode_lock(value, location), None, [Path(location)])
    is_config = isinstance(value, dict) and "apis" in value and "paths" not in value
    source = {"config": Path(location)} if is_config else {"spec": location}
    if is_config and ignore_deployment_options:
        options = options | dict.fromkeys(options.keys() & {*_DEPLOYMENT_OPTIONS, *ServerConfig.__struct_fields__})
    bridge = open_bridge(options | source, offline=True, is_compared=True)
    with show_progress(f"Compiling {location}"):
        return DiffInput(build_lock(bridge.catalog), bridge.catalog, get_input_files(bridge), is_config)


def compare_inputs(old: DiffInput, new: DiffInput) -> list[Change]:
    """Return the changes from `old` to `new`, including deployment settings if neither is a lock file.

    A tool pattern that matches nothing in `new` is an error, unless `new` is a spec and the pattern matches in `old`.
    """
    from msgspec.structs import replace

    from openapi_mcp.ci.deployment import diff_deployments
    from openapi_mcp.ci.diff import diff_locks, sort_by_impact
    from openapi_mcp.ci.lock import redact_lock
    from openapi_mcp.ci.policy import build_policy

    for key, error in new.catalog.unmatched_patterns.items() if new.catalog else ():
        if new.is_config or old.catalog is None or key in old.catalog.unmatched_patterns:
            raise error
    if old.catalog is None or new.catalog is None:
        catalog = old.catalog or new.catalog
        return diff_locks(*(redact_lock(side.lock, catalog) if catalog else side.lock for side in (old, new)))
    changes = diff_locks(
        redact_lock(replace(old.lock, policy=build_policy(old.catalog)), old.catalog),
        redact_lock(replace(new.lock, policy=build_policy(new.catalog)), new.catalog),
    )
    # Drop a change of the spec's top-level server: `diff_deployments` compares the effective base URL instead.
    changes = [change for change in changes if change.code != "server-changed" or change.tool]
    return sort_by_impact([*changes, *diff_deployments(old.catalog, new.catalog)])


def describe_uncompared_settings(old: DiffInput, new: DiffInput) -> str:
    if old.catalog and new.catalog:
        return ""
    note = (
        "Not compared, because a lock file lacks them: base URLs, caller authentication and other deployment settings."
    )
    causes = [
        f"the {side} input is a spec, not a config" if diff_input.catalog else f"the {side} lock file lacks them"
        for side, diff_input in (("old", old), ("new", new))
        if not diff_input.lock.policy
    ]
    if causes:
        note += f" Headers, credentials and access rules are not compared either, because {' and '.join(causes)}."
    return note


def _parse_unless_spec(location: str) -> Any:
    """Parse `location` if it may be a lock file or a config, both of which have an `apis` key.

    Return None otherwise, to avoid parsing a spec twice.
    """
    from openapi_mcp.documents.parse import parse_document, read_text
    from openapi_mcp.model.urls import is_url

    if is_url(location):
        return None
    text = read_text(Path(location).absolute())
    if '"apis"' in text or text.startswith("apis:") or "\napis:" in text or "\rapis:" in text:
        return parse_document(text, location).value
    return None
