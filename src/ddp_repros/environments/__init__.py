"""Stacks as directories: resolved and built by uv, probed, and kept within a disk budget."""
