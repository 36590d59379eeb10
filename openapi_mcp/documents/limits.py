"""Size limits for documents. Each is far above the largest known real spec."""

MAX_DOCUMENT_BYTES = 200_000_000
MAX_DOCUMENT_DEPTH = 200
MAX_ALIASED_NODES = 2_000_000
MAX_SPEC_FILES = 20_000
TOO_DEEP_MESSAGE = f"The document is nested more than {MAX_DOCUMENT_DEPTH} levels deep."
