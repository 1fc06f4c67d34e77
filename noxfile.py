"""Fronts to `ddp-repros`. What follows `--` is passed on, as in `nox -s gpu_matrix -- DDP001 --stack torch-2.3`."""

import os
import sys
from importlib.util import find_spec

import nox

# Where the harness is installed beside nox, sessions use it and download nothing of their own.
INSTALLED = find_spec("ddp_repros") is not None
BACKEND = "none" if INSTALLED else "uv|virtualenv"
EVERYDAY = ["--default-group=founding", "--default-group=recent"]

nox.options.reuse_venv = "yes"


def harness(session: nox.Session, *arguments: str) -> None:
    if not INSTALLED:
        session.install("-e", ".")
    # nox passes no signal on, so the harness is told to end when nox does.
    variables = {"DDP_REPROS_PARENT": str(os.getpid())}
    python = sys.executable if INSTALLED else "python"
    session.run(
        python, "-m", "ddp_repros", *arguments, *session.posargs, env=variables, stderr=None, interrupt_timeout=30
    )


@nox.session(venv_backend=BACKEND)
def founding(session: nox.Session) -> None:
    """The five founding repros on CPU, on the fewest stacks that show them."""
    harness(session, "run", "--default-group=minimal", *(f"--default-repro=DDP00{n}" for n in range(1, 6)))


@nox.session(venv_backend=BACKEND, default=False)
def gpu_matrix(session: nox.Session) -> None:
    """Every repro on this box's GPUs, on the founding, recent and NCCL stacks or the newest that it can run."""
    harness(session, "run", "--device=cuda", *EVERYDAY, "--default-group=nccl")


@nox.session(venv_backend=BACKEND, default=False)
def cpu_matrix(session: nox.Session) -> None:
    """Every repro on CPU, on the founding and recent stacks."""
    harness(session, "run", "--device=cpu", *EVERYDAY)


@nox.session(venv_backend=BACKEND, default=False)
def check(session: nox.Session) -> None:
    """A release against the record: nox -s check -- torch==X."""
    harness(session, "check")


@nox.session(venv_backend="uv|virtualenv", default=False)
def tests(session: nox.Session) -> None:
    """The tests, which run real ranks on an old and the newest stack."""
    session.install("-e", ".[dev]")
    session.run("pytest", "-n", "2", *session.posargs)


@nox.session(venv_backend="uv|virtualenv", default=False)
def lint(session: nox.Session) -> None:
    """ruff on all code, and mypy and import-linter on the source."""
    session.install("-e", ".[dev]")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports", "--no-cache")
