"""The HTTP layer: messages, the transport, redirects, body reading and decoding, and rate and concurrency limits."""
