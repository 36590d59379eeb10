"""Contract tests: runs the catalog against a live API, and compares its responses with the spec."""
