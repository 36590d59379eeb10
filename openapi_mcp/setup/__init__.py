"""Implements the `install`, `doctor`, `init` and `generate` commands."""
