"""`watch` puts this folder first on PYTHONPATH, so that each Python of the command runs this file as it starts."""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _here]


def _watch() -> None:
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(_here))))
    try:
        from ddp_repros.instack import watcher
    finally:
        del sys.path[0]
    watcher.install_as_asked()


def _run_the_hidden_one() -> None:
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        # The import that is under way looks for it there.
        sys.modules.setdefault(__name__, this)


try:
    # A job may call on other Pythons, of any age.
    if sys.version_info >= (3, 8):  # noqa: UP036
        _watch()
finally:
    _run_the_hidden_one()
