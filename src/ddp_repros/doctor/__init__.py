"""Inspect an environment and its machine, and say what to repair."""
