"""The frames on the pipes between the bridge and a worker. This module is cheap to import, for the worker's sake."""

import struct

FRAME_HEADER = struct.Struct("<I")  # the size of the payload that follows
# A worker's first frames.
COMPILING_STATUS = b"compiling"
READY_STATUS = b"ready"
# The first byte of each later frame. Only the worker sets it, so a script cannot pretend to have ended.
REQUEST_PREFIX = b"?"
FINAL_PREFIX = b"."
CPU_LIMIT_EXIT_CODE = 24


def encode_frame(payload: bytes) -> bytes:
    return FRAME_HEADER.pack(len(payload)) + payload
