"""Analyzes union validation errors, to find the intended branch and the expected types."""

from jsonschema_rs import ValidationError

from openapi_mcp.schema.normal_form import UNION_KEYWORDS, get_json_type

type BranchErrors = list[ValidationError]  # the errors of a value against one branch of a union


def find_root_causes(error: ValidationError) -> list[ValidationError]:
    """Return the errors of the union branch that is closest to the value, or `[error]` if there is no single one."""
    errors_by_branch = [errors for errors in get_branch_errors(error) if not _has_wrong_type(errors, error)]
    if not errors_by_branch or not all(errors_by_branch):
        return [error]
    scores = [_score_mismatch(errors, len(error.instance_path)) for errors in errors_by_branch]
    min_score = min(scores)
    if scores.count(min_score) > 1:
        return [error]
    closest_errors = errors_by_branch[scores.index(min_score)]
    return [cause for branch_error in closest_errors for cause in find_root_causes(branch_error)]


def get_branch_errors(error: ValidationError) -> list[BranchErrors]:
    """Return the errors of each branch, or [] if `error` is not a union error. A matching branch has no errors."""
    if error.kind.name not in UNION_KEYWORDS:
        return []
    return list(error.kind.as_dict().get("context", []))


def get_expected_types(error: ValidationError) -> list[str]:
    """Return the expected JSON types if `error` is a type mismatch. Otherwise return []."""
    if error.kind.name == "type":
        return sorted(map(str, error.kind.as_dict()["types"]))
    if error.kind.name == "enum":
        types = sorted({get_json_type(option) for option in error.kind.as_dict()["options"]})
        return [] if get_json_type(error.instance) in types else types
    errors_by_branch = get_branch_errors(error)
    if not all(_has_wrong_type(errors, error) for errors in errors_by_branch):
        return []
    expected_types: set[str] = set()
    for errors in errors_by_branch:
        for branch_error in errors:
            if branch_error.instance_path == error.instance_path:
                expected_types.update(get_expected_types(branch_error))
    return sorted(expected_types)


def _has_wrong_type(branch_errors: BranchErrors, union_error: ValidationError) -> bool:
    return any(
        branch_error.instance_path == union_error.instance_path and get_expected_types(branch_error)
        for branch_error in branch_errors
    )


def _score_mismatch(branch_errors: BranchErrors, depth: int) -> tuple[int, int]:
    """Return a sort key that is lowest for the closest branch.

    Wrong discriminators count first, then errors on the object itself, such as a missing field. Other invalid field
    values do not count.
    """
    field_errors = [error for error in branch_errors if len(error.instance_path) == depth + 1]
    discriminator_errors = [error for error in field_errors if error.kind.name in ("enum", "not")]
    object_errors = [error for error in branch_errors if len(error.instance_path) == depth]
    return len(discriminator_errors), len(object_errors)
