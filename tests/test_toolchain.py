"""What compiling a kernel needs of the machine."""

import json
from pathlib import Path

import pytest
import scripts
from made_up import ROOMY, box

from ddp_repros.doctor import findings
from ddp_repros.doctor.installation import Installation, Survey
from ddp_repros.doctor.machine import Machine
from ddp_repros.environments import toolchain
from ddp_repros.environments.environment import Facts
from ddp_repros.results import record

EVERYTHING = {"gcc", "g++", "Python.h", "libcuda.so", "libcuda.so.1"}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def make(absent, triton):
        for name in EVERYTHING - absent:
            (tmp_path / name).touch(0o755)
        cache = f"\tlibcuda.so.1 (libc6,x86-64) => {tmp_path}/libcuda.so.1\n"
        monkeypatch.setattr(toolchain, "_linker_cache", lambda: cache)
        packages = {"torch": "2.3.1"} | ({"triton": triton} if triton else {})
        return Facts(python="3.11.7", packages=packages, cuda="12.1", headers=str(tmp_path)), {"PATH": str(tmp_path)}

    return make


@pytest.mark.parametrize(
    ("device", "absent", "triton", "expected"),
    [
        ("cuda", set(), "2.3.1", []),
        ("cuda", {"gcc"}, "3.9.0", ["C compiler"]),
        ("cuda", {"g++"}, "3.9.0", []),
        ("cuda", {"Python.h"}, "3.9.0", ["Python.h"]),
        ("cuda", {"libcuda.so"}, "2.3.1", ["libcuda.so"]),
        ("cuda", {"libcuda.so"}, "3.5.0", ["libcuda.so"]),
        ("cuda", {"libcuda.so"}, "3.6.0", []),
        ("cuda", {"libcuda.so.1"}, "3.6.0", ["libcuda.so.1 where Triton looks"]),
        ("cuda", set(), None, ["Triton"]),
        ("cpu", EVERYTHING, None, ["C++ compiler", "Python.h"]),
        ("cpu", {"gcc", "libcuda.so", "libcuda.so.1"}, None, []),
    ],
)
def test_each_lack_is_named(machine, device, absent, triton, expected):
    assert [lack.what for lack in toolchain.lacking(device, *machine(absent, triton))] == expected


def test_the_remedy_for_a_missing_link_works(machine, tmp_path):
    facts, variables = machine({"libcuda.so"}, "2.3.1")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/libcuda.so").symlink_to(tmp_path / "libcuda.so.1")
    assert not list(toolchain.lacking("cuda", facts, variables | {"TRITON_LIBCUDA_PATH": str(tmp_path / "links")}))


def test_doctor_finds_them_with_their_remedies(machine):
    facts, variables = machine({"gcc", "Python.h", "libcuda.so"}, "2.3.1")
    survey = Survey(python=facts.python, packages=facts.packages, torch_requires=(), overlaps=(), nccl_file=None)
    present = Machine(gpus=box(1), memory=ROOMY, variables=variables)
    found = findings.examine(Installation(Path("/env/python"), survey, facts), present)
    assert [finding.summary.split(",")[0] for finding in found] == ["no C compiler", "no Python.h", "no libcuda.so"]
    assert "python3.11-dev" in found[1].repair


@pytest.mark.stack
def test_a_cell_that_cannot_compile_is_a_skip_of_the_box_with_the_remedy(cli, project):
    scripts.write(project, 901, extra="needs = { compiler = { cpu = 'torch>=2.1' } }")
    scripts.write(project, 902, extra="needs = { compiler = { cpu = 'torch<2', cuda = 'torch' } }")
    lacking, other = json.loads(cli("run", "--record", "--json", env={"CXX": "absent-c++"}).stdout)
    assert (lacking["outcome"], other["outcome"]) == ("skip", "pass")
    assert "Install g++" in lacking["evidence"]
    assert [cell.repro for cell in record.everything()] == ["DDP902"]
