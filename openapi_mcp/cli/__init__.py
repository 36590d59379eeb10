"""The CLI: thin commands over the Python API. Each imports its dependencies when it runs, to keep --help fast."""
