import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ddp_repros.catalogue import matrix
from ddp_repros.environments import build

ROOT = Path(__file__).parents[1]
OLD, NEW = "torch-2.0", matrix.load(ROOT / "matrix.yaml").newest.name


NEEDS = {"stack", "index", "slurm", "browser"}
NEEDS_OF_FIXTURES = {"old_python": "stack", "new_python": "stack", "slurm_conf": "slurm", "chromium": "browser"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture in NEEDS_OF_FIXTURES.keys() & set(getattr(item, "fixturenames", ())):
            item.add_marker(NEEDS_OF_FIXTURES[fixture])
        if not NEEDS & {marker.name for marker in item.iter_markers()}:
            item.add_marker("quick")


@pytest.fixture(autouse=True)
def _a_quick_test_has_no_stack_and_no_network(request, monkeypatch, tmp_path_factory):
    if request.node.get_closest_marker("quick"):
        monkeypatch.setenv("UV_OFFLINE", "1")
        monkeypatch.setenv("DDP_REPROS_CACHE", str(tmp_path_factory.getbasetemp() / "empty-cache"))


@pytest.fixture(scope="session", autouse=True)
def _signals_are_not_ignored():
    """A shell's background job ignores these, and the commands under test would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(scope="session", autouse=True)
def _the_harness_is_compiled_once():
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(scope="session")
def cli():
    def call(*arguments, env=None, cwd=None, input=None):
        command = [sys.executable, "-m", "ddp_repros", *map(str, arguments)]
        variables = os.environ | (env or {})
        return subprocess.run(
            command, env=variables, cwd=cwd, input=input, capture_output=True, errors="replace", timeout=900
        )

    return call


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not (answer := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return answer


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A project with the shipped matrix, and no repros or record."""
    root = tmp_path / "project"
    (root / "repros").mkdir(parents=True)
    shutil.copy(ROOT / "matrix.yaml", root)
    monkeypatch.setenv("DDP_REPROS_ROOT", str(root))
    return root


@pytest.fixture(scope="session")
def old_python():
    """Where any torch will do: it imports in half the time."""
    with build.borrow(matrix.load(ROOT / "matrix.yaml").stacks[OLD]) as environment:
        yield environment.python


@pytest.fixture(scope="session")
def new_python():
    with build.borrow(matrix.load(ROOT / "matrix.yaml").stacks[NEW]) as environment:
        yield environment.python
