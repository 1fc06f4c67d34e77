"""Whose code a file holds."""

import re


def of_file(file: str) -> str:
    """One of "harness", "standard", "torch", "library" and "user"."""
    if "ddp_repros/instack/" in file:
        return "harness"
    if re.search(r"^<frozen |/lib(64)?/python3[.\dt]*/(?!(site|dist)-packages/)", file):
        return "standard"
    if re.search(r"-packages/torch/|/torch/(distributed|autograd|nn/parallel)/", file):
        return "torch"
    return "library" if re.search(r"^<|/(site|dist)-packages/", file) else "user"
