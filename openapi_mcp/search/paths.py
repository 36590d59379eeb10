"""Extracts search terms from path templates."""

import re

from openapi_mcp.search.tokenizer import tokenize

PATH_VARIABLE = re.compile(r"\{[^{}]*\}")


def tokenize_path(path: str) -> list[list[str]]:
    """Return the terms of each literal segment of `path`."""
    literal = PATH_VARIABLE.sub("", path.partition("?")[0])
    segments = [tokenize(segment) for segment in literal.split("/")]
    return [segment for segment in segments if segment]


def has_trailing_variable(path: str) -> bool:
    """Return whether `path` ends in a variable, and so identifies one item (/pets/{id}) rather than a collection."""
    return path.rstrip("/").endswith("}")
