import os
import sys

# `python -m` puts the working directory first, where a file of the user's could hide a module that the harness needs.
if sys.path[0] == os.getcwd():
    del sys.path[0]

from ddp_repros.cli import main

main()
