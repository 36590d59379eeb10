"""Reads and writes the JSON and YAML files used for specs, overlays and the config."""
