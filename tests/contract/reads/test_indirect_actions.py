"""Argument values, redirects and links never make a run request an action."""

import pytest

from openapi_mcp import Bridge
from openapi_mcp.setup.doctor.api_checks import ApiChecker
from tests.contract.reads.support import ROW, ROWS, make_read
from tests.support import STRING, make_array, make_object, make_parameter, make_spec, write_file

pytestmark = pytest.mark.anyio
BOOLEAN = {"type": "boolean"}


def list_paths(api):
    return sorted({request.path for request in api.requests})


def make_redirect(location):
    return lambda exchange: exchange.respond({}, 302, Location=location)


async def test_only_the_read_value_of_an_action_enum_is_sent(api, run_reads):
    verbs = STRING | {"enum": ["start", "bounce", "restart", "status"]}
    await run_reads(make_spec({"GET /service/{name}": make_read("get_service", ROW, name=verbs)}), {})
    assert list_paths(api) == ["/service/status"]


@pytest.mark.parametrize(("name", "value"), [("action", "restart"), ("op", "bounce"), ("reset", "1"), ("state", "on")])
async def test_action_value_is_sent_only_if_configured(api, run_reads, name, value):
    parameter = make_parameter(name, "query", STRING | {"enum": [value, "off"]}) | {"required": True}
    spec = make_spec({"GET /service": make_read("get_service", ROW, parameter)})
    run = await run_reads(spec, {})
    assert (run.skips, api.requests) == ({"get_service": "action-argument"}, [])
    await run_reads(spec, {}, {"arguments": {"get_service": {name: value}}})
    assert len(api.requests) == 1


@pytest.mark.parametrize("is_required", [True, False])
@pytest.mark.parametrize("name", ["reset", "refresh", "mark_read", "force"])
async def test_action_flag_is_never_true(api, run_reads, name, is_required):
    parameter = make_parameter(name, "query", BOOLEAN | {"example": True}) | {"required": is_required}
    spec = make_spec({"GET /jobs": make_read("list_jobs", make_array(make_object(**{name: BOOLEAN})), parameter)})
    await run_reads(spec, {"/jobs": [{name: False}]})
    assert api.requests
    assert not any("true" in str(request.query) for request in api.requests)


async def test_listed_value_reaches_no_action_or_skipped_route(api, run_reads):
    spec = make_spec(
        {
            "GET /pages": make_read("list_pages", make_array(make_object(slug=STRING))),
            "GET /pages/{slug}": make_read("get_page", ROW, slug=None),
            "GET /pages/export": make_read("get_export", ROW),
        }
    )
    routes = {"/pages": [{"slug": slug} for slug in ("purge", "export", "home")], "/pages/home": {"id": 1}}
    run = await run_reads(spec, routes, {"skip": ["get_export"]})
    assert (list_paths(api), run.findings) == (["/pages", "/pages/home"], set())


async def test_skipped_template_does_not_block_a_literal_route(api, run_reads):
    spec = make_spec(
        {"GET /users/me": make_read("get_me", ROW), "GET /users/{id}": make_read("get_user", ROW, id=None)}
    )
    await run_reads(spec, {}, {"skip": ["get_user"]})
    assert list_paths(api) == ["/users/me"]


@pytest.mark.parametrize("location", ["/cache/flush", "/export", "/Export/?a=1", "/%65xport", "/undeclared/purge"])
async def test_redirect_to_a_skipped_route_is_not_followed(api, run_reads, location):
    reads = {"/old": "get_old", "/export": "get_export", "/cache/flush": "flush_cache"}
    spec = make_spec({f"GET {path}": make_read(name, ROW) for path, name in reads.items()})
    run = await run_reads(spec, {"/old": make_redirect(location)}, {"skip": ["get_export"]})
    assert (list_paths(api), run.skips["get_old"]) == (["/old"], "skipped-route")


async def test_next_page_link_to_a_skipped_route_is_not_followed(api, run_reads):
    spec = make_spec({"GET /jobs": make_read("list_jobs", ROWS), "GET /jobs/old": make_read("list_old_jobs", ROWS)})
    headers = {"Link": '</jobs/old?page=2>; rel="next"'}
    routes = {"/jobs": lambda exchange: exchange.respond([{"id": 1}], **headers)}
    run = await run_reads(spec, routes, {"skip": ["list_old_jobs"]})
    assert (list_paths(api), run.findings) == (["/jobs"], set())


async def test_doctor_probe_reaches_no_skipped_read(api):
    spec = make_spec({"GET /a": make_read("get_a", ROW), "GET /users": make_read("list_users", ROWS)})
    api.handler = make_redirect("/a")
    settings = {"spec": str(write_file("spec.yaml", spec)), "base_url": api.url}
    config = write_file("config.yaml", {"version": 1, "apis": {"shop": settings}, "test": {"skip": ["get_a"]}})
    async with Bridge.from_config(config) as bridge:
        results = [result async for result in ApiChecker(bridge, bridge.catalog.apis["shop"]).run_checks()]
    assert (list_paths(api), results[-1].name) == (["/users"], "read")
