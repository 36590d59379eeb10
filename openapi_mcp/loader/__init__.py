"""Loads a spec into operations. Only this package handles OpenAPI versions, refs and overlays."""
