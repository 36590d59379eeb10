"""A setting that UTF-8 cannot encode raises a ConfigError that names the setting and omits its value."""

import pytest

from openapi_mcp import ConfigError
from openapi_mcp.config.load import ConfigSources, load_config
from tests.support import SECRET, make_offline_bridge, make_spec, write_file

INVALID_VALUE = f"{SECRET}\udc80"


@pytest.mark.parametrize(
    ("settings", "expected_error"),
    [
        ({"headers": {"X-Team": INVALID_VALUE}}, "X-Team: is not valid UTF-8"),
        ({"headers": {"X-\udc80": "a"}}, r"headers: has the key 'X-\\udc80'"),
        ({"auth": {"username": "ada", "password": INVALID_VALUE}}, "password: is not valid UTF-8"),
        ({"auth": {"command": ["echo", INVALID_VALUE]}}, "is not valid UTF-8"),
    ],
)
def test_lone_surrogate_in_setting_raises_config_error(settings, expected_error):
    with pytest.raises(ConfigError, match=expected_error) as caught:
        make_offline_bridge(make_spec({"GET /r": {}}), **settings)
    assert SECRET not in str(caught.value)


def test_lone_surrogate_in_variable_is_reported_with_file_and_line():
    file = write_file("c.yaml", {"version": 1, "apis": {"shop": {"spec": "s.yaml", "headers": {"X-Key": "${KEY}"}}}})
    with pytest.raises(ConfigError, match=r"c\.yaml:6: apis\.shop\.headers\.X-Key: is not valid UTF-8"):
        load_config(ConfigSources(file=file, environ={"KEY": INVALID_VALUE}))
