"""A job becomes a cell, and a ledger keeps the cells of a run. Nothing here knows of pytest or prints."""
