"""Tests the separator between an error's heading and its message."""

from tests.support import find_free_port, make_operation, make_parameter, make_spec, run_cli, write_file


def test_heading_of_an_argument_list_has_no_trailing_space():
    operation = make_operation(make_parameter("id", "path"), operationId="get_order")
    spec = write_file("spec.yaml", make_spec({"GET /orders/{id}": operation}))
    result = run_cli("call", spec, "--base-url", f"http://127.0.0.1:{find_free_port()}", "--tool", "get_order")
    assert "Invalid arguments, nothing was sent:\n- " in result.output
