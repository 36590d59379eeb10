"""Immutable data types, the exception hierarchy and JSON helpers that all other packages share."""
