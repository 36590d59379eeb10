"""Ranks operations by relevance to a search query."""
