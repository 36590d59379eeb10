"""Measures the bridge's CPU time per HTTP call, by authentication method and store. Requires `valkey-server`."""

import asyncio
import os
import statistics
import tempfile
from contextlib import chdir
from pathlib import Path

import aiohttp

from benchmarks.scaling import measure_command
from tests.integration.servers import run_valkey
from tests.server.signin.support import MockHost, MockIdentityProvider, run_sign_in_server
from tests.support import find_free_port, make_mcp_request

USER_COUNT, CALL_COUNT, ROUND_COUNT = 50, 4000, 3


def read_cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


async def measure_cpu_ms_per_call(bridge, tokens):
    async def make_calls(token):
        for _ in range(CALL_COUNT // len(tokens)):
            async with session.post(
                bridge.url, **make_mcp_request("tools/call", token, name="get", arguments={})
            ) as response:
                assert not (await response.json())["result"]["isError"]

    initial_cpu_seconds = read_cpu_seconds(bridge.process.pid)
    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*map(make_calls, tokens))
    return (read_cpu_seconds(bridge.process.pid) - initial_cpu_seconds) / CALL_COUNT * 1000


def measure_store(store, provider):
    """Return the median CPU ms per call with a static token, with a rate limit, and with signed-in users.

    The provider's tokens expire after 10 s, so the last figure includes token refreshes. The second return value is
    the cost of `sessions list`.
    """
    static_token_settings = {
        "auth": "shared",
        "tokens": {"ci": "token"},
        "access": [{"callers": ["*"]}],
        "store": store,
    }
    with (
        run_sign_in_server(provider, **static_token_settings) as static_token_bridge,
        run_sign_in_server(provider, rate_limit="100000/second", **static_token_settings) as rate_limited_bridge,
        run_sign_in_server(provider, store=store) as sign_in_bridge,
    ):
        user_tokens = [
            MockHost(sign_in_bridge.url, f"p{number}").sign_in().tokens["access_token"] for number in range(USER_COUNT)
        ]
        sessions_cell = measure_command("openapi-mcp", "sessions", "list", "-c", "c.yaml")
        scenarios = [
            (static_token_bridge, ["token"] * USER_COUNT),
            (rate_limited_bridge, ["token"] * USER_COUNT),
            (sign_in_bridge, user_tokens),
        ]
        rounds = [
            [asyncio.run(measure_cpu_ms_per_call(*scenario)) for scenario in scenarios] for _ in range(ROUND_COUNT)
        ]
    return [statistics.median(column) for column in zip(*rounds, strict=True)], sessions_cell


def main():
    print("| Store | A static token | With a rate limit | Signed in | `sessions list` |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory, chdir(directory), MockIdentityProvider(10) as provider:
        provider.access_tokens["shared"] = ("service", float("inf"))
        with run_valkey(find_free_port()) as valkey:
            for name, store in {"SQLite": "sqlite:state.db", "Valkey": valkey}.items():
                (baseline_ms, *other_times_ms), sessions_cell = measure_store(store, provider)
                cells = [f"{cpu_ms:.2f} ({cpu_ms / baseline_ms:.2f}x)" for cpu_ms in other_times_ms]
                print(f"| {name} | {baseline_ms:.2f} | {' | '.join(cells)} | {sessions_cell} |")


if __name__ == "__main__":
    main()
