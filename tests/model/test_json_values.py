import copy
import tracemalloc

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from openapi_mcp.model.json_values import dumps, loads, parse_float


@given(st.from_regex(r"-?(0|[1-9][0-9]{0,24})\.[0-9]{1,24}([eE][+-]?[0-9]{1,3})?", fullmatch=True))
@example("1.10")
@example("-0.00")
@example("0.10000000000000001")
@example("9007199254740993.0")
@example("1E5")
def test_number_keeps_its_spelling(text):
    number = loads(text)
    assert number == float(text)
    if type(number) is not float:
        assert number.text == dumps(number) == dumps(copy.deepcopy(number)) == text
    assert loads(dumps(number)) == number


@pytest.mark.parametrize(("text", "expected"), [(".50", "0.5"), ("+1.0", "1.0"), ("1.", "1.0"), ("01.10", "1.1")])
def test_yaml_only_spelling_is_written_as_valid_json(text, expected):
    assert parse_float(text).text == text
    assert dumps(parse_float(text)) == expected


def test_fixed_point_numbers_do_not_store_their_text():
    number_count = 10_000
    document = f"[{','.join(f'{index}.50' for index in range(number_count))}]"
    tracemalloc.start()
    try:
        numbers = loads(document)
        allocated_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert dumps(numbers) == document
    assert allocated_bytes < 80 * number_count
