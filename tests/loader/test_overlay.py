import pytest

from openapi_mcp import SpecError
from tests.support import ROOT, make_offline_bridge, make_spec, run_cli, write_file

BASE_SPEC = "a: &a {n: 1, list: [1, 2, 3]}\nb: *a\nx-c: {deep: {k: [1]}}\nopenapi: 3.1.0"


def apply_actions(*actions, version="1.1.0"):
    """Return `BASE_SPEC` as loaded with an overlay that has `actions`."""
    overlay = write_file("overlay.yaml", {"overlay": version, "actions": list(actions)})
    bridge = make_offline_bridge(write_file("spec.yaml", BASE_SPEC), overlays=[overlay])
    return bridge.catalog.apis["api"].spec.document_set.root.value


@pytest.mark.parametrize(
    ("action", "key", "expected"),
    [
        ({"target": "$.a", "update": {"m": 2, "list": [4]}}, "a", {"n": 1, "m": 2, "list": [1, 2, 3, 4]}),
        ({"target": "$.a.n", "update": 9}, "b", {"n": 1, "list": [1, 2, 3]}),
        ({"target": "$.a.list", "update": {"x": 1}}, "a", {"n": 1, "list": [1, 2, 3, {"x": 1}]}),
        ({"target": "$.a.list[0,0,2]", "remove": True, "update": 5}, "a", {"n": 1, "list": [2]}),
        ({"target": "$.a.list[?@ > 1]", "update": 0}, "a", {"n": 1, "list": [1, 0, 0]}),
        ({"target": "$.a", "copy": "$['x-c'].deep"}, "a", {"n": 1, "list": [1, 2, 3], "k": [1]}),
        ({"target": "$", "update": {"new": 1}}, "new", 1),
    ],
)
def test_action_modifies_document(action, key, expected):
    assert apply_actions(action)[key] == expected


def test_overlay_1_0_accepts_hyphenated_jsonpath_names():
    assert apply_actions({"target": "$.x-c.deep", "remove": True}, version="1.0.0")["x-c"] == {}


@pytest.mark.parametrize(
    "action", [{"target": "$.a[", "remove": True}, {"target": "$.a", "update": 1}, {"target": "$.a", "copy": "$.*"}, {}]
)
def test_invalid_action_fails_at_startup(action):
    with pytest.raises(SpecError, match=r"overlay\.yaml"):
        apply_actions(action)


def test_example_overlay_removes_and_updates_operations():
    bridge = make_offline_bridge(ROOT / "specs/library-swagger2.yaml", overlays=[ROOT / "specs/library-overlay.yaml"])
    assert "delete_book" not in bridge.catalog.entries
    assert "The newest come first." in bridge.get_operation("list_books").description


def test_unmatched_target_is_reported_as_warning():
    write_file("o.yaml", "overlay: 1.0.0\nactions:\n  - target: $.gone\n    remove: true")
    result = run_cli("tools", write_file("spec.yaml", make_spec({"GET /r": {}})), "--overlay", "o.yaml")
    assert "warning: o.yaml:3: The target $.gone matches nothing." in result.stderr
