"""The `init`, `install`, `login`, `doctor`, `generate`, `completion` and `schema` commands."""

import os
import re
import sys
from pathlib import Path
from typing import Any

import click

from openapi_mcp.cli.options import (
    FILE_PATH,
    build_config_sources,
    get_provided_options,
    lock_option,
    make_flag,
    open_bridge,
    spec_options,
)
from openapi_mcp.cli.terminal import print_labeled, show_progress, write_stderr, write_stdout

_HOST_NAMES = ("claude-desktop", "claude-code", "cursor", "vscode", "codex", "gemini", "opencode", "cline", "windsurf")


@click.command(epilog="\b\nExample:\n  openapi-mcp init https://api.example.com/openapi.json")
@spec_options
@click.option("-o", "--output", type=FILE_PATH, help="The file to write. Default: openapi-mcp.yaml.")
@click.option("--name", help="The API's name in the config. Default: derived from its title.")
@make_flag("--add", help_text="Add the API to the existing config.")
@make_flag("--force", help_text="Replace the file if it exists.")
def init(output: Path | None, name: str | None, add: bool, force: bool, **options: Any) -> None:
    """Write a commented config for an API, or add an API to a config."""
    from openapi_mcp.config.load import DEFAULT_CONFIG_FILE
    from openapi_mcp.documents.write import write_atomically
    from openapi_mcp.model.errors import ConfigError
    from openapi_mcp.setup.add_api import add_api
    from openapi_mcp.setup.init import find_unset_variables, render_starter_config

    if not options["spec"]:
        raise ConfigError("Pass SPEC, the path or URL of an OpenAPI document.")
    if name and not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
        raise ConfigError(
            f"--name: {name!r} is not a valid API name. Start with a letter; use letters, digits and dashes."
        )
    if add and force:
        raise ConfigError("--add keeps the config and --force replaces it. Pass only one.")
    config_file = options.pop("config") if add else None
    output = output or config_file or Path(DEFAULT_CONFIG_FILE)
    if output.exists() and not force and not add:
        confirmed = sys.stdin.isatty() and click.confirm(f"Replace {output}?", err=True)
        if not confirmed:
            raise ConfigError(
                f"{output} already exists. Pass --add to add this API to it, --force to replace it, "
                "or --output to write another file."
            )
    bridge = open_bridge(options, offline=True)
    with show_progress("Compiling the tools"):
        if add and output.exists():
            text, notes = add_api(bridge, output, name)
        else:
            text, notes = render_starter_config(bridge, name, output.absolute().parent), []
    write_atomically(output, text.encode())
    for note in notes:
        write_stderr(note)
    if unset_variables := find_unset_variables(text):
        write_stderr(f"Wrote {output}. Review it, set {', '.join(unset_variables)}, then run `openapi-mcp doctor`.")
    else:
        write_stderr(f"Wrote {output}. Review it, then run `openapi-mcp doctor`.")


@click.command(
    epilog="""\b
Examples:
  openapi-mcp install claude-desktop spec.yaml --read-only
  openapi-mcp install vscode --config openapi-mcp.yaml --scope project
  openapi-mcp install cursor --url https://mcp.example.com/mcp --token-env ACME_TOKEN"""
)
@click.argument("host_name", metavar="HOST", type=click.Choice(_HOST_NAMES))
@spec_options
@click.option("--name", help="The server's name in the host. Default: derived from the API's title or --url.")
@click.option(
    "--scope",
    type=click.Choice(["user", "project"]),
    default="user",
    help="Edit the host's user config or the current project's. Default: user.",
)
@click.option("--file", type=FILE_PATH, help="The host's config file, if not at its default path.")
@click.option("--url", metavar="URL", help="The URL of a remote openapi-mcp server, instead of SPEC.")
@click.option(
    "--token-env", metavar="VAR", default="", help="The environment variable that holds your token for --url."
)
@click.option(
    "--client-id",
    metavar="ID",
    default="",
    help="The OAuth client ID for --url, if dynamic client registration is unavailable.",
)
@make_flag("--locked", help_text="Do not serve tools that differ from the lock file.")
@lock_option
@make_flag("--print", "print_only", help_text="Print the config entry instead of writing it.")
@make_flag("--remove", help_text="Remove the entry from the host's config.")
def install(
    host_name: str,
    name: str | None,
    scope: str,
    file: Path | None,
    url: str | None,
    token_env: str,
    client_id: str,
    locked: bool,
    print_only: bool,
    remove: bool,
    **options: Any,
) -> None:
    """Add the server to an MCP host's config.

    HOST is claude-desktop, claude-code, cursor, vscode, codex, gemini, opencode, cline or windsurf. A local entry has
    scripts on, unless you pass --no-scripts.
    """
    from openapi_mcp.config.load import DEFAULT_CONFIG_FILE
    from openapi_mcp.model.errors import ConfigError
    from openapi_mcp.setup.hosts.install import Installation

    if not url and _is_mcp_endpoint(options["spec"] or ""):
        url = options["spec"]
    if url and (ignored_options := get_provided_options(options).keys() - {"spec", "config", "headers"}):
        names = ", ".join(sorted(ignored_options))
        raise ConfigError(f"--url connects to a remote server, so these settings would have no effect: {names}.")
    if client_id and not url:
        raise ConfigError("--client-id requires --url.")
    if remove and not (name or url or options["spec"] or options["config"] or Path(DEFAULT_CONFIG_FILE).exists()):
        raise ConfigError("--remove requires --name, or the SPEC or --url that the entry was installed with.")
    needs_spec = not url and not (remove and name)
    scripts_note = _enable_scripts_by_default(options, locked=locked) if needs_spec else ""
    bridge = open_bridge(options, offline=True) if needs_spec else None
    installation = Installation(host_name, scope=scope, file=file, name=name, bridge=bridge, url=url)
    if remove:
        write_stderr(installation.remove_entry())
        return
    entry = installation.build_entry(
        token_variable=token_env, client_id=client_id, headers=options["headers"], locked=locked
    )
    if scripts_note:
        entry.notes.append(scripts_note)
    if print_only:
        write_stdout(installation.render_snippet(entry))
        for note in entry.notes:
            write_stderr(note)
        return
    for variable, value in entry.secrets.items():
        if not value and sys.stdin.isatty():
            entry.secrets[variable] = click.prompt(variable, hide_input=True, default="", show_default=False, err=True)
    write_stderr(installation.add_entry(entry))
    if bridge and bridge.serves_scripts:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        with show_progress("Compiling the script sandbox"), ThreadPoolExecutor(1) as thread_pool:
            thread_pool.submit(asyncio.run, bridge.prepare_scripts()).result()  # this thread may have a running loop


def _enable_scripts_by_default(options: dict[str, Any], *, locked: bool) -> str:
    """Turn scripts on in `options` if the `scripts` setting is `auto`, and return a message for the user."""
    from openapi_mcp.catalog.saved_scripts import has_sandbox
    from openapi_mcp.config.load import load_config

    if load_config(build_config_sources(options, offline=True)).scripts != "auto" or not has_sandbox():
        return ""
    if locked:
        return "The lock file records `scripts: auto`. To turn scripts on, pass --scripts to `lock` and to `install`."
    options["scripts"] = "on"
    return (
        "Scripts are on: the model can run sandboxed Python that calls the API. The host approves a script as one "
        "tool call. To turn them off, run `install` again with --no-scripts."
    )


def _is_mcp_endpoint(spec: str) -> bool:
    """Return whether the SPEC argument is the URL of an MCP server, which `install` treats as --url."""
    return "://" in spec and spec.rstrip("/").endswith("/mcp")


@click.command(epilog="\b\nExample:\n  openapi-mcp login --config openapi-mcp.yaml --device")
@spec_options
@click.option("--api", "api_name", metavar="NAME", help="The API to sign in to, if the config has several.")
@make_flag("--device", help_text="Use the device flow, for a machine with no browser.")
@make_flag("--no-browser", help_text="Print the sign-in URL without opening a browser.")
@make_flag("--logout", help_text="Delete the saved login.")
def login(api_name: str | None, device: bool, no_browser: bool, logout: bool, **options: Any) -> None:
    """Sign in to an API with OAuth, and save the login."""
    import asyncio
    import webbrowser
    from threading import Thread

    from openapi_mcp.config.saved_secrets import delete_secret
    from openapi_mcp.executor.auth.browser_flows import log_in
    from openapi_mcp.executor.auth.sources import SavedLoginSource
    from openapi_mcp.model.errors import ConfigError

    bridge = open_bridge(options)
    providers = []
    for key, executor in bridge.executors.items():
        if api_name is None or api_name == key:
            sources = executor.credentials.sources.values()
            providers += [source.provider for source in sources if isinstance(source, SavedLoginSource)]
    if not providers:
        raise ConfigError("No API uses OAuth sign-in. Set `auth: {oauth: {client_id: ..., flow: authorization_code}}`.")

    def show_login_url(url: str, code: str) -> None:
        if code:
            write_stderr(f"Open {url}\nand enter the code {code}")
            return
        write_stderr(f"Open {url}")
        if not no_browser:
            Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    async def run_login() -> None:
        async with bridge:
            for provider in providers:
                if logout:
                    delete_secret(provider.login_key)
                    write_stderr("Deleted the saved login.")
                else:
                    location = await log_in(
                        provider, show_login_url, use_device_flow=device or provider.config.flow == "device"
                    )
                    write_stderr(f"Signed in. The login is saved in {location}.")

    asyncio.run(run_login())


@click.command(epilog="\b\nExample:\n  openapi-mcp doctor spec.yaml --base-url http://localhost:8080 --reads")
@spec_options
@make_flag(
    "--reads",
    help_text="Call every read operation as `test` does, and validate the responses against the spec.",
)
def doctor(reads: bool, **options: Any) -> None:
    """Check the config, spec, credentials and connection.

    Reports the first failure of each API and how to fix it. Never calls a write operation.
    """
    import asyncio

    from msgspec.structs import replace

    from openapi_mcp.setup.doctor.checks import run_checks

    async def print_checks() -> bool:
        all_passed = True
        async for result in run_checks(replace(build_config_sources(options), runs_tests=reads), check_reads=reads):
            prefix = f"[{result.api_name}] " if result.api_name else ""
            print_labeled(result.label, f"{prefix}{result.name}: {result.detail}", label_width=len("FAIL"))
            if not result.passed:
                all_passed = False
        return all_passed

    all_passed = asyncio.run(print_checks())
    sys.exit(0 if all_passed else 1)


@click.command(epilog="\b\nExample:\n  openapi-mcp generate spec.yaml --name acme-mcp --read-only")
@spec_options
@click.option("--name", help="The name of the project and its command. Default: derived from the API's title.")
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="A new or empty directory. Default: the project name."
)
@click.option(
    "--requirement", help="The project's pip requirement for openapi-mcp. Default: the source of this installation."
)
def generate(name: str | None, output: Path | None, requirement: str | None, **options: Any) -> None:
    """Write an installable project that serves one API."""
    from openapi_mcp.hosts.names import derive_server_name
    from openapi_mcp.setup.generate import generate_project, get_package_requirement

    bridge = open_bridge(options, offline=True)
    name = name or f"{derive_server_name(bridge.catalog.title)}-mcp"
    output_directory = output or Path(name)
    requirement = requirement or get_package_requirement()
    with show_progress("Writing the project"):
        generate_project(bridge, name, output_directory, requirement)
    # pip reads a bare `name` as a PyPI package and `./name` as a directory. Path would normalize the `./` away.
    pip_path = os.path.join(".", output_directory)  # noqa: PTH118
    write_stderr(f"Wrote {output_directory}. Install it with `pip install {pip_path}`, then run `{name} doctor`.")
    if "file://" in requirement:
        write_stderr(
            f"The project depends on {requirement}, which exists only on this machine. "
            "To share the project, pass a git URL as --requirement."
        )


@click.command(epilog='\b\nExample, for ~/.bashrc:\n  eval "$(openapi-mcp completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the shell completion script."""
    from click.shell_completion import shell_complete

    root = context.find_root()
    name = root.info_name or ""
    variable = f"_{name.replace('-', '_').upper()}_COMPLETE"
    shell_complete(root.command, ctx_args={}, prog_name=name, complete_var=variable, instruction=f"{shell}_source")


@click.command(epilog="\b\nExample:\n  openapi-mcp schema > openapi-mcp.schema.json")
def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    from openapi_mcp.config.load import get_config_schema
    from openapi_mcp.model.json_values import to_pretty_json

    write_stdout(to_pretty_json(get_config_schema()))
