"""Removes secrets and configured fields from responses and logs."""
