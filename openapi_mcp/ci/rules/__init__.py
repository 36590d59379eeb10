"""The rules of `check`. To add one, write a function that yields findings, and add a row to table.py."""

from openapi_mcp.ci.rules.context import CheckContext
from openapi_mcp.ci.rules.table import RULES

__all__ = ["RULES", "CheckContext"]
