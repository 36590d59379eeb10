"""The guest: the code that runs inside the WebAssembly sandbox, around a script.

hatch_build.py imports this package in CPython for WASI and saves the interpreter's memory as a component. Each script
starts from that snapshot. The bridge does not trust the guest: openapi_mcp/sandbox/protocol.py validates its requests.
"""
