"""One of torch's launchers, as its own command runs it: python agent.py MODULE OPTIONS..."""

import runpy
import sys

import boot  # type: ignore[import-not-found]  # noqa: F401

from ddp_repros.instack import loopback

if __name__ == "__main__":
    loopback.confine_stores()
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
