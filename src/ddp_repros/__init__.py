"""A reproduction test matrix for PyTorch DDP."""
