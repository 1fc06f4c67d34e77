"""Cells, the record of them, and how they compare."""
