"""Builds an HTTP request from tool arguments: validation, parameter styles, bodies and uploads."""
