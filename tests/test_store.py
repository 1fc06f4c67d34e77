"""Building and eviction, with real uv on small stand-in wheels. No cell comes from them."""

import os
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from conftest import wait_for
from wheels import wheel

from ddp_repros.catalogue.matrix import Stack
from ddp_repros.environments import build, store, uv
from ddp_repros.environments.derive import derive
from ddp_repros.environments.releases import nearest, releases

MB = 10**6
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    for minor in range(4, 9):
        needs = ["nvidia-nccl-cu12==2.18.1", *["filelock>=2"] * (minor == 8)]
        wheel(tmp_path, "torch", f"2.{minor}.0", {"torch/data": os.urandom(10 * MB)}, needs)
    for name, version in [("nvidia-nccl-cu12", "2.18.1"), ("nvidia-nccl-cu11", "2.14.3")]:
        wheel(tmp_path, name, version, {"nvidia/libnccl.so.2": version})
    for name, version in [("numpy", "1.0"), ("setuptools", "1.0"), ("filelock", "1.0"), ("filelock", "2.0")]:
        wheel(tmp_path, name, version, {})
    (tmp_path / "uv.toml").write_text(f'no-index = true\nfind-links = ["{tmp_path}"]')
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("DDP_REPROS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DDP_REPROS_DISK_BUDGET", "28MB")
    monkeypatch.setattr(store, "TORCH_BYTES", 11 * MB)
    monkeypatch.setattr(store, "GB", MB)


def stack(minor, **more):
    return Stack(name=f"t{minor}", python=PYTHON, pins={"torch": f"2.{minor}.0"}, **more)


def library(environment):
    return next(environment.python.parents[1].rglob("libnccl.so.2")).read_text()


def test_the_budget_holds_and_spares_what_is_in_use_or_not_ours(tmp_path):
    with build.borrow(stack(4)) as held:
        (store.folder() / "notes").mkdir()
        for minor in range(5, 9):
            with build.borrow(stack(minor)):
                assert store.size() < 28 * MB
        assert [path.name[:2] for path in store.kept()] == ["t4", "t8"]
        assert [path.name[:2] for path in store.clear()] == ["t4"]
        assert library(held) == "2.18.1"
    assert not store.clear() and store.size() < MB
    assert (store.folder() / "notes").exists()


def test_an_environment_is_reused_unless_its_build_was_cut_short():
    with build.borrow(stack(4)) as environment:
        (mark := environment.python.parent / "mark").touch()
    with build.borrow(stack(4)):
        assert mark.exists()
    (environment.python.parents[1] / store.MANIFEST).unlink()
    with build.borrow(stack(4)):
        assert not mark.exists()


def test_a_change_of_packages_touches_no_other_environment():
    broken = stack(4, nccl="2.14.3+cu11")
    with (
        build.borrow(stack(4)) as plain,
        build.borrow(broken) as overlaid,
        build.borrow(broken, ("nvidia-nccl-*",)) as mended,
    ):
        assert [library(each) for each in (plain, overlaid, mended)] == ["2.18.1", "2.14.3", "2.18.1"]
        assert "nvidia-nccl-cu11" in overlaid.probe().packages.keys() - mended.probe().packages.keys()


def test_build_makes_stacks_ahead_and_cache_shows_and_clears_them(cli, project):
    stacks = "{good: {date: 2100-01-01, torch: 2.4.0}, bad: {date: 2100-01-01, torch: 2.99}}"
    (project / "matrix.yaml").write_text(f"python: {PYTHON}\nstacks: {stacks}")
    built = cli("build", "--group", "all", env={"DDP_REPROS_DISK_BUDGET": "99GB"})
    assert built.returncode == 1 and "bad cannot be built" in built.stderr and "Building good" in built.stderr
    assert [path.name.partition("-")[0] for path in store.kept()] == ["good"]
    assert "GB  good-" in cli("cache").stdout and "good-" not in cli("cache", "--clear").stdout
    assert store.kept() == []


def test_a_build_that_is_killed_leaves_no_process_and_no_folder(tmp_path):
    """A FIFO in a wheel's place holds uv for as long as nobody writes to it."""
    os.mkfifo(held := tmp_path / "nvidia_nccl_cu12-2.99-py3-none-any.whl")
    start = repr(stack(4, resolved=(f"nvidia-nccl-cu12 @ {held.as_uri()}",)))
    imports = "from ddp_repros.environments.build import borrow; from ddp_repros.catalogue.matrix import Stack"
    with subprocess.Popen([sys.executable, "-c", f"{imports}; borrow({start}).__enter__()"]) as harness:
        child = wait_for(lambda: next((p for p in psutil.Process(harness.pid).children() if installs(p)), None))
        assert store.kept()
        harness.kill()
    wait_for(lambda: not store.kept() and not installs(child))


def installs(process):
    with suppress(psutil.Error):
        return "install" in process.cmdline()


def test_a_stack_with_another_version_than_its_pin_is_found_out():
    with build.borrow(stack(4)) as environment:
        before = environment.facts(environment.state())
        uv.call("pip", "install", "--python", environment.python, "torch==2.5.0")
        after = environment.facts(environment.state())
    assert (before.versions["torch"], after.versions["torch"]) == ("2.4.0", "2.5.0")


def test_releases_come_from_the_configured_index():
    assert releases("torch", start="2.5", end="2.7") == ["2.5.0", "2.6.0", "2.7.0"]
    assert nearest("torch", "2.5.3") == ["2.5.0", "2.6.0"]


def test_a_derived_stack_moves_only_what_it_must():
    base = stack(
        4, resolved=("torch==2.4.0", "nvidia-nccl-cu12==2.18.1", "numpy==1.0", "setuptools==1.0", "filelock==1.0")
    )
    assert derive(base, {"torch": "2.8.0"}).forced == {"filelock": ("1.0", "2.0")}
    assert derive(stack(4), {"torch": "2.5.0"}).forced == {}
