"""Numbers keep their literals on the way through a script, and strings that resemble numbers do not change."""

import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from openapi_mcp.sandbox.serialization import restore_number_literals
from tests.sandbox.support import SHOP_SPEC

NUMBER_LITERALS = {"1.1": "1.10", "1000.0": "1E3", "-1.1": "-1.100", "1e-07": "0.0000001", "1E+400": "1e400"}
FRAGMENTS = [*NUMBER_LITERALS, '"', "\\", "-", ",", "1", "é", "\n", "decimal ", "\\u0000decimal 1.1"]
STRINGS = st.lists(st.sampled_from(FRAGMENTS), max_size=4).map("".join)
NUMBERS = (
    st.sampled_from([1.1, -1.1, 11.1, 1.11, 1000.0, 1e-07, Decimal("1E+400"), Decimal("1.1")])
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.decimals(allow_nan=False, allow_infinity=False)
)
VALUES = st.recursive(
    st.none() | st.booleans() | STRINGS | NUMBERS,
    lambda members: st.lists(members) | st.dictionaries(STRINGS, members),
    max_leaves=12,
)


def tag_number(literal):
    return ("number", literal)


def build_expected(value):
    if isinstance(value, dict):
        return {key: build_expected(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(build_expected, value))
    if type(value) in (int, float, Decimal):
        return tag_number(NUMBER_LITERALS.get(str(value), str(value)))
    return value


@given(VALUES)
def test_restoring_literals_changes_only_numbers(value):
    guest_json = json.dumps(value, default=lambda number: f"\0decimal a1 {number}", ensure_ascii=False)
    restored = restore_number_literals(guest_json, NUMBER_LITERALS, "a1")
    assert json.loads(restored, parse_float=tag_number, parse_int=tag_number) == build_expected(value)


@pytest.mark.anyio
async def test_decimals_floats_and_strings_are_written_exactly(api, make_bridge):
    api.set_response(b'[1.10,0.1234567890123456789,"1.1"]')
    code = """
from decimal import Decimal
values = await api.get_order(id=1)
await api.add_order(body={"values": [*values, Decimal("19.90"), values[1] * 2]})
[type(value).__name__ for value in values]
"""
    assert (await make_bridge(SHOP_SPEC).script(code)).json() == ["float", "Decimal", "str"]
    assert api.requests[1].body == b'{"values":[1.10,0.1234567890123456789,"1.1",19.90,0.2469135780246913578]}'


@pytest.mark.anyio
async def test_string_that_resembles_the_decimal_marker_stays_a_string(api, make_bridge):
    api.set_response(order := {"note": "\0decimal a1 5"})
    await make_bridge(SHOP_SPEC).script("await api.add_order(body=await api.get_order(id=1))")
    assert api.requests[1].json == order
