import base64
import hashlib
import json
import os
import shlex
import venv
from pathlib import Path
from unittest.mock import patch

import pytest
from made_up import ROOMY

from ddp_repros.doctor import findings, installation
from ddp_repros.doctor.installation import Installation, Survey
from ddp_repros.doctor.machine import Machine
from ddp_repros.environments import toolchain
from ddp_repros.environments.environment import Facts
from ddp_repros.machine import memory
from ddp_repros.machine.gpus import Gpu

GIB = 1 << 30
LIBRARY = "nvidia/nccl/lib/libnccl.so.2"
GPU = Gpu(uuid="GPU-a", name="A100", capability=(8, 0), driver="535.1", driver_cuda=(12, 2))


@pytest.fixture
def env(tmp_path):
    folder = tmp_path / "my env"
    venv.create(folder, symlinks=True)
    return folder


def install(env, name, version, files, requires=()):
    """Write a package as an installer does: over whatever is there."""
    (site,) = env.glob("lib/python*/site-packages")
    info = site / f"{name.replace('-', '_')}-{version}.dist-info"
    info.mkdir()
    fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requires)]
    (info / "METADATA").write_text("\n".join(["Metadata-Version: 2.1", *fields, ""]))
    rows = []
    for path, text in files.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_text(text)
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
        rows.append(f"{path},sha256={digest},{len(text)}\n")
    (info / "RECORD").write_text("".join(rows))
    return site


def install_torch(env, code):
    requires = ['nvidia-nccl-cu12 (==2.18.1) ; platform_system == "Linux"']
    return install(env, "torch", "2.1.2", {"torch/__init__.py": code}, requires)


def examine(*, box=None, **facts):
    facts = Facts(python="3.11.0", packages={"torch": "2.1.2", "pip": "24"}, **{"cuda": "12.1"} | facts)
    requires = ("nvidia-nccl-cu12==2.18.1",)
    survey = Survey(python="3.11.0", packages=facts.packages, torch_requires=requires, overlaps=(), nccl_file=None)
    machine = Machine(**{"memory": ROOMY, "variables": {}} | (box or {}))
    # This machine's own compilers have no say; test_toolchain.py has that finding.
    with patch.object(toolchain, "lacking", return_value=[]):
        return findings.examine(Installation(Path("/env/python"), survey, facts), machine)


def problems(done):
    return [each for each in json.loads(done.stdout)["findings"] if each["severity"] == "problem"]


def test_a_real_stack_loads_the_nccl_it_was_built_for(new_python):
    installed = installation.inspect(new_python)
    assert installed.facts.nccl
    assert installed.facts.nccl == installed.nccl_built_for == installed.nccl_on_disk
    assert findings.examine(installed, Machine(memory=ROOMY, variables={})) == []


def test_an_overwritten_nccl_is_found_although_torch_does_not_import(cli, env):
    install_torch(env, "raise ImportError('libtorch_cuda.so: undefined symbol: ncclCommRegister')")
    install(env, "nvidia-nccl-cu12", "2.18.1", {LIBRARY: "new", "nvidia/__init__.py": ""})
    install(env, "nvidia-nccl-cu11", "2.14.3", {LIBRARY: "old", "nvidia/__init__.py": ""})
    done = cli("doctor", "--python", env, "--json")
    report = json.loads(done.stdout)
    assert done.returncode == 1
    assert report["nccl"] == {"loaded": None, "on_disk": "2.14.3", "built_for": "2.18.1"}
    assert {each["repro"] for each in problems(done)} == {"DDP006"}
    (overlap,) = [each for each in report["findings"] if each["repro"] == "DDP005"]
    assert f"{LIBRARY}; on disk is the copy of nvidia-nccl-cu11==2.14.3" in overlap["summary"]
    remove, add = map(shlex.split, overlap["repair"].split(" && "))
    assert remove[-3:] == [str(env / "bin/python"), "nvidia-nccl-cu11", "nvidia-nccl-cu12"]
    assert add[-1] == "nvidia-nccl-cu12==2.18.1"


def test_a_library_deleted_with_its_other_owner_is_reinstalled(cli, env):
    install_torch(env, "raise ImportError('libnccl.so.2: cannot open shared object file')")
    (install(env, "nvidia-nccl-cu12", "2.18.1", {LIBRARY: "new"}) / LIBRARY).unlink()
    (found,) = problems(cli("doctor", "--python", env, "--json"))
    assert found["repro"] == "DDP005"
    assert found["repair"].endswith("nvidia-nccl-cu12==2.18.1")


def test_only_files_with_different_contents_are_an_overlap(env):
    install(env, "one", "1", {"shared/__init__.py": "", "cv2/core.py": "a", "cv2/io.py": "a"})
    install(env, "two", "2", {"shared/__init__.py": "", "cv2/core.py": "b", "cv2/io.py": "b"})
    install(env, "three", "3", {"shared/__init__.py": ""})
    (overlap,) = installation.inspect(env / "bin/python").survey.overlaps
    assert (overlap.owners, overlap.count, overlap.writer) == (("one==1", "two==2"), 2, "two==2")


@pytest.mark.parametrize("code", ["import os; os.kill(os.getpid(), 9)", "raise SystemExit(3)", "1 / 0"])
def test_an_import_that_ends_the_process_is_a_finding(cli, env, code):
    install_torch(env, code)
    done = cli("doctor", "--python", env)
    assert done.returncode == 1
    assert "problem: import torch fails" in done.stdout
    assert "2.1.2" in done.stdout
    assert "not a working Python" not in done.stdout


def test_nothing_is_written(cli, env, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    install_torch(env, "raise ImportError('broken')")
    before = {path: path.lstat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert problems(cli("doctor", "--python", env, "--json", env={"DDP_REPROS_CACHE": str(tmp_path / "cache")}))
    assert {path: path.lstat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_the_active_environment_is_the_default(cli, env):
    done = cli("doctor", "--json", env={"VIRTUAL_ENV": str(env)})
    assert json.loads(done.stdout)["python"] == str(env / "bin/python")
    assert [each["summary"] for each in problems(done)] == ["torch is not installed for this Python"]


@pytest.mark.parametrize(("python", "words"), [("/no/python", "no such Python"), ("false", "not a working Python")])
def test_a_wrong_python_is_the_callers_mistake(cli, python, words):
    done = cli("doctor", "--python", python)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


@pytest.mark.parametrize(
    ("loaded", "built", "expected"),
    [
        ("2.18.1", "2.18.1", []),
        ("2.14.3", "2.14.3", []),
        ("2.14.3", "2.18.1", [("problem", "DDP005")]),
        ("2.9.9", "2.18.1", [("problem", "DDP005")]),
        ("2.17.1", "2.18.1", [("warning", "DDP006")]),
        ("2.20.5", "2.18.1", [("warning", None)]),
    ],
)
def test_the_loaded_nccl_is_compared_with_torchs(loaded, built, expected):
    assert [(each.severity, each.repro) for each in examine(nccl=loaded, nccl_built_for=built)] == expected


def test_a_preloaded_nccl_is_not_repaired_by_installing():
    (found,) = examine(nccl="2.14.3", nccl_built_for="2.18.1", box={"variables": {"LD_PRELOAD": "/opt/libnccl.so.2"}})
    assert found.repair == "Take the NCCL library out of LD_PRELOAD."


@pytest.mark.parametrize(
    ("facts", "box", "words"),
    [
        ({"cuda": "13.0"}, {}, "needs a driver for CUDA 13"),
        ({"cuda": None}, {}, "not built for CUDA"),
        ({"architectures": ("sm_70",)}, {}, "no kernels for the A100"),
        ({}, {"variables": {"CUDA_VISIBLE_DEVICES": "3"}}, "selects no GPU"),
        ({}, {"driver_error": "version mismatch"}, "does not answer: version mismatch"),
    ],
)
def test_gpus_that_torch_cannot_use_are_explained(facts, box, words):
    assert examine(box={"gpus": (GPU,)}) == []
    (found,) = examine(box={"gpus": (GPU,)} | box, **facts)
    assert words in found.summary


@pytest.mark.parametrize(
    ("change", "repro", "words"),
    [
        ({"limit": 4 * GIB}, "DDP004", "2.0 GiB a rank"),
        ({"oom_kills": 3}, "DDP004", "killed 3"),
        ({"shared": 64 << 20, "shared_free": 64 << 20}, None, "/dev/shm has 64 MiB free"),
        ({"shared": None, "shared_free": None}, None, "/dev/shm is missing"),
    ],
)
def test_little_memory_is_a_warning(change, repro, words):
    (found,) = examine(box={"memory": ROOMY.replace(**change)})
    assert (found.severity, found.repro) == ("warning", repro)
    assert words in found.summary


V2, V1 = "1 1 0:1 / /cg rw - cgroup2 cgroup2 rw", "1 1 0:1 /docker/x /cg rw shared:1 - cgroup cgroup rw,memory"


@pytest.mark.parametrize(
    ("group", "mount", "files", "expected"),
    [
        ("0::/", V2, {"memory.max": "max"}, (None, 0)),
        ("0::/job/step", V2, {"job/memory.max": GIB, "job/step/memory.max": "max"}, (GIB, 0)),
        ("0::/job", V2, {"job/memory.events": "oom 5\noom_kill 2", "memory.events": "oom_kill 9"}, (None, 2)),
        ("4:memory:/docker/x", V1, {"memory.limit_in_bytes": 2**63 - 4096}, (None, 0)),
        (
            "4:memory:/docker/x",
            V1,
            {"memory.limit_in_bytes": GIB, "memory.oom_control": "oom_kill_disable 1\noom_kill 4"},
            (GIB, 4),
        ),
    ],
)
def test_the_memory_limit_is_the_lowest_above_this_process(tmp_path, group, mount, files, expected):
    tree = {"proc/self/cgroup": group, "proc/self/mountinfo": mount} | {f"cg/{name}": files[name] for name in files}
    for name, text in tree.items():
        os.makedirs((tmp_path / name).parent, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    found = memory.measure(tmp_path)
    assert (found.limit, found.oom_kills) == expected
