"""Runs scripts in CPython compiled to WebAssembly. A script can reach only the call pipeline and the files directory.

The *guest* (guest/ in the repository) runs inside wasmtime in a *worker* process, and sends requests to the bridge. A
*run* of a script has one *segment* for each tool call that starts or resumes it.
"""
