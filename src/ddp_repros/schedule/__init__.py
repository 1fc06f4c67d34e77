"""Cells as pytest items, and the process that oversees them."""
