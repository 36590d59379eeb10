"""API credentials: their sources, OAuth and login flows, and how they are added to a request."""
