"""The Python API, and the pipeline that every call goes through."""
