"""Implements the `lock`, `check`, `diff` and `report` commands."""
