"""Renders the report: a self-contained HTML page for reviewing an API before agents use it."""
