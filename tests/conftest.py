import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ddp_repros.catalogue import matrix
from ddp_repros.environments import build

ROOT = Path(__file__).parents[1]
OLD, NEW = "torch-2.0", matrix.load(ROOT / "matrix.yaml").newest.name


@pytest.fixture(scope="session", autouse=True)
def _signals_are_not_ignored():
    """A shell's background job ignores these, and the commands under test would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(scope="session")
def cli():
    def call(*arguments, env=None, cwd=None, input=None):
        command = [sys.executable, "-m", "ddp_repros", *map(str, arguments)]
        variables = os.environ | (env or {})
        return subprocess.run(command, env=variables, cwd=cwd, input=input, capture_output=True, text=True, timeout=900)

    return call


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A project with the shipped matrix, and no repros or record."""
    root = tmp_path / "project"
    (root / "repros").mkdir(parents=True)
    shutil.copy(ROOT / "matrix.yaml", root)
    monkeypatch.setenv("DDP_REPROS_ROOT", str(root))
    return root


@pytest.fixture(scope="session")
def new_python():
    with build.borrow(matrix.load(ROOT / "matrix.yaml").stacks[NEW]) as environment:
        yield environment.python
