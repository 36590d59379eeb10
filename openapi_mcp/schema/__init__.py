"""The normal form of a JSON Schema, and operations on it: flattening, lookup, comparison and validation."""
