"""A key-value store with expiry, shared within one process, between local processes, or between replicas."""
