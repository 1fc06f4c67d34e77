"""A reproduction test matrix for PyTorch DDP."""

__version__ = "0.1.0"
