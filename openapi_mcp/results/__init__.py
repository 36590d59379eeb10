"""Formats an API response for a model: selection, truncation, notes and downloads."""
