"""Adding a repro: a file to start from, and what is still amiss with it."""
