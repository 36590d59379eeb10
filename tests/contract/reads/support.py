"""Spec builders for the tests of the read cases."""

from tests.support import INTEGER, STRING, make_array, make_object, make_parameter, make_responses

ROW = make_object("id", id=INTEGER)
ROWS = make_array(ROW)


def make_read(name, schema=None, /, *parameters, **path_schemas):
    """Build an operation. Each keyword argument is a path parameter, with its schema or None for a string."""
    path_parameters = [make_parameter(key, "path", value or STRING) for key, value in path_schemas.items()]
    return {"operationId": name, "parameters": [*path_parameters, *parameters], **make_responses(schema or {})}
