"""Imported first by a script of this folder, so that it can import the others as `ddp_repros.instack`.

Nothing of the harness stays on the path, and no short name stays among the modules, where it could hide a user's own.
"""

import os
import sys

sys.path[0] = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
__import__("ddp_repros.instack")
del sys.path[0]
