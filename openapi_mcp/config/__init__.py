"""Loads settings from the config file, the environment and flags, and stores saved secrets."""
