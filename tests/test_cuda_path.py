"""The harness's way through a CUDA run, with real processes on pretended GPUs. These cells are never recorded.

tests/data/pretend passes the CPU off as GPUs. It shows what the harness decides, and nothing of CUDA or NCCL.
"""

import json
import subprocess

import pytest
import scripts
from conftest import ROOT
from made_up import save

from ddp_repros.catalogue import repro
from ddp_repros.environments.environment import existing

SET_UP = """
import os, sys, torch
import torch.distributed as dist
gpus, fixed = torch.cuda.device_count(), "--fix" in sys.argv
torch.cuda.set_device(torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus))
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")
"""


def write(project, number, body="", **table):
    path = project / "repros" / f"ddp{number}_case.py"
    path.write_text(scripts.header(number, **table) + SET_UP + body + scripts.FINISH)
    return path


@pytest.fixture
def run(cli, project, new_python):
    def call(count, *arguments, fault=""):
        variables = {
            "PYTHONPATH": str(ROOT / "tests/data/pretend"),
            "PRETEND_GPUS": json.dumps({"count": count}),
            "PRETEND_FAULT": fault,
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(count))),
        }
        done = cli("run", "--python", new_python, "--device", "cuda", "--json", *arguments, env=variables)
        return json.loads(done.stdout), done

    return call


def facts(cell):
    return cell["outcome"], cell["backend"], cell["ranks"], cell["nodes"], cell["shared_gpu"], cell["launcher"]


def test_one_gpu_runs_nccl_ranks_as_nodes_and_a_difference_from_cpu_is_confirmed_and_listed(run, project, new_python):
    versions = existing(new_python).probe().versions
    save(repro.load(write(project, 901, scripts.FAILS)), "elsewhere", "fail", versions=versions)
    save(repro.load(write(project, 902)), "elsewhere", "fail", versions=versions)
    (same, mended), done = run(1)
    assert facts(same) == ("fail", "nccl", 2, 2, True, "warm")
    assert facts(mended) == ("pass", "nccl", 2, 2, True, "torchrun")
    assert "Differs from CPU:\n  DDP902: pass (shared GPU), but fail on CPU" in done.stderr
    # DDP901 has no passing fix, but its failure is no news.
    assert done.returncode == 0


def test_where_nccl_cannot_share_a_gpu_the_fallbacks_apply(run, project):
    write(project, 901, extra="needs = { gpus = 1 }")
    write(project, 902, extra="needs = { min-ranks = 1 }")
    write(project, 903)
    (gloo, alone, skipped), done = run(1, fault="sharing")
    assert facts(gloo) == ("pass", "gloo", 2, 1, True, "warm")
    assert facts(alone) == ("pass", "nccl", 1, 1, False, "warm")
    assert (skipped["outcome"], skipped["evidence"], skipped["unrun"]) == ("skip", "needs 2 GPUs", True)
    assert "cannot share a GPU here" in done.stderr and done.returncode == 0


def test_where_forked_ranks_fail_torchrun_takes_over_and_no_cell_is_mislabelled(run, project):
    path = write(project, 901)
    path.write_text(path.read_text().replace("LOCAL_WORLD_SIZE", "WORLD_SIZE"))
    (cell,), done = run(1, fault="forks")
    assert (cell["outcome"], cell["launcher"], cell["disagreement"]) == ("error", "torchrun", None)
    assert cell["evidence"].startswith("the script chose gloo in a cell for nccl")
    assert "so those cells use torchrun" in done.stderr


def test_a_large_box_is_tried_whole_and_a_fault_there_spoils_no_other_cell(run, project):
    write(project, 901, extra="needs = { max-ranks = 8 }")
    (pair, whole), done = run(3, fault="many")
    assert facts(pair) == ("pass", "nccl", 2, 1, False, "warm")
    assert (whole["outcome"], whole["ranks"], whole["shared_gpu"]) == ("error", 3, False)
    assert "on all 3 GPUs" in done.stderr and done.returncode == 1


DRIVER = """
static int started;
int cuInit(unsigned flags) { started = 1; return 0; }
int cuDeviceGetCount(int *count) { *count = 0; return started ? 0 : 3; }
"""


def test_the_warm_server_leaves_an_import_that_starts_cuda_to_the_ranks(cli, project, tmp_path, new_python):
    library = tmp_path / "libcuda.so.1"
    compiler = ["g++", "-x", "c", "-", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library]
    subprocess.run(compiler, input=DRIVER, text=True, check=True)
    (tmp_path / "peft.py").write_text(f"import ctypes, os\nctypes.CDLL({str(library)!r}).cuInit(0)\nBY = os.getpid()")
    (tmp_path / "accelerate.py").write_text("import os\ndel os.environ['PYTORCH_NVML_BASED_CUDA_CHECK']")
    body = """
    print(f"preloaded: got={[name in sys.modules for name in ('accelerate', 'peft')]} right=[True, False]")
    import peft
    print(f"started by: got={peft.BY} right={os.getpid()}")
    """
    scripts.write(project, 901, body, extra="needs = { packages = ['accelerate', 'peft'] }")
    done = cli("run", "--python", new_python, "--no-confirm", "--json", env={"PYTHONPATH": str(tmp_path)})
    assert [(cell["outcome"], cell["launcher"]) for cell in json.loads(done.stdout)] == [("pass", "warm")]
