"""Applies OpenAPI Overlay 1.0 and 1.1 documents, which are ordered lists of edits to a spec."""

from typing import Any, NamedTuple

from openapi_mcp.loader.node import Node


class _OverlayTarget(NamedTuple):
    """The container and key of a matched value, used to replace or remove the value."""

    parent: Any
    key: str | int


def apply_overlay(document: Any, overlay: Node) -> Any:
    """Return a copy of `document` with the actions of `overlay` applied in order."""
    if not overlay.get_string("overlay").startswith("1") or not isinstance(overlay.get("actions"), list):
        raise overlay.make_error(
            "bad-overlay", "The file is not an Overlay document.", "It needs `overlay: 1.1.0` and a list of `actions`."
        )
    root_container = [_copy_tree(document)]  # gives the root a parent, like any other target
    for action in overlay.get_child("actions").list_items():
        targets = _select_targets(root_container, action, "target")
        if not targets:
            message = f"The target {action.get_string('target')} matches nothing."
            action.get_child("target").report_warning(
                "overlay-no-match",
                message,
                "Correct the JSONPath, or remove the action.",
                values=(action.get_string("target"),),
            )
        if action.get_bool("remove"):
            if any(target.parent is root_container for target in targets):
                raise action.make_error("bad-overlay", "An action cannot remove the document root.")
            _remove_targets(targets)
        elif "update" in action:
            _update_targets(targets, action.get("update"), action)
        elif "copy" in action:
            _update_targets(targets, _read_copy_source(root_container, action), action)
    return root_container[0]


def _remove_targets(targets: list[_OverlayTarget]) -> None:
    """Remove `targets` in descending index order, so that the remaining list indexes stay valid."""

    def get_index(target: _OverlayTarget) -> int:
        return target.key if isinstance(target.key, int) else 0

    for parent, key in sorted(targets, key=get_index, reverse=True):
        del parent[key]


def _update_targets(targets: list[_OverlayTarget], update: Any, action: Node) -> None:
    for parent, key in targets:
        value = _copy_tree(update)
        if isinstance(parent[key], list) and not isinstance(value, list):
            value = [value]
        parent[key] = _merge_values(parent[key], value, action)


def _select_targets(root_container: list[Any], action: Node, field: str) -> list[_OverlayTarget]:
    """Return the distinct matches of the JSONPath in `action[field]`."""
    import jsonpath

    path = action.get_string(field)
    try:
        if not path.startswith("$"):
            raise action.get_child(field).make_error("bad-overlay", f"`{field}` must be a JSONPath that starts with $.")
        try:
            query = jsonpath.compile(path, strict=True)
        except jsonpath.JSONPathError:
            # RFC 9535 forbids `$.info.x-logo`, but the Overlay standard's own examples use that syntax.
            query = jsonpath.compile(path)
        matches = {match.parts: match for match in query.finditer(root_container[0])}
    except jsonpath.JSONPathError as error:
        message = f"{path} is not valid JSONPath: {error.args[0]}."
        raise action.get_child(field).make_error(
            "bad-overlay", message, "Write names with special characters as ['a-b']."
        ) from None
    root = _OverlayTarget(root_container, 0)
    return [_OverlayTarget(match.parent.obj, parts[-1]) if match.parent else root for parts, match in matches.items()]


def _read_copy_source(root_container: list[Any], action: Node) -> Any:
    matches = _select_targets(root_container, action, "copy")
    if len(matches) != 1:
        raise action.get_child("copy").make_error(
            "bad-overlay", f"`copy` must match exactly one value, but matches {len(matches)}."
        )
    parent, key = matches[0]
    return _copy_tree(parent[key])


def _merge_values(target: Any, update: Any, action: Node) -> Any:
    if isinstance(target, dict) and isinstance(update, dict):
        for key, value in update.items():
            target[key] = _merge_values(target[key], value, action) if target.get(key) is not None else value
        return target
    if isinstance(target, list) and isinstance(update, list):
        target += update
        return target
    if isinstance(target, (dict, list)) and update is None:  # a YAML key with no value
        return target
    if isinstance(target, (dict, list)) or isinstance(update, (dict, list)):
        message = "The update and its target are not the same kind of value (object, array or primitive)."
        raise action.make_error("bad-overlay", message, "Remove the old value in an earlier action.")
    return update


def _copy_tree(value: Any) -> Any:
    """Deep-copy `value`. Unlike `copy.deepcopy`, this gives each YAML alias a separate copy."""
    if isinstance(value, dict):
        return {key: _copy_tree(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_copy_tree(item) for item in value]
    return value
