"""Brings in pretend_cuda just before a rank's script runs, under either launcher."""

import os
import sys


def before_script(event, arguments):
    is_script = event == "compile" and str(arguments[1]) == sys.argv[0] and "RANK" in os.environ
    if is_script and not sys.argv[0].endswith("/rank.py") and os.environ["CUDA_VISIBLE_DEVICES"]:
        import pretend_cuda  # noqa: F401


sys.addaudithook(before_script)
