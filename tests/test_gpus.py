"""GPU discovery, allocation and fitness, on made-up GPUs. No cell runs here."""

import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pynvml
import pytest
from conftest import NEW, OLD, ROOT
from made_up import ROOMY, box

from ddp_repros.base.errors import UserError
from ddp_repros.catalogue import matrix
from ddp_repros.catalogue.matrix import Stack
from ddp_repros.environments import build, cuda_builds, store
from ddp_repros.launch.for_job import gpu_selectors
from ddp_repros.machine import gpus
from ddp_repros.machine.reservation import reserve
from ddp_repros.plan.box import require_gpus
from ddp_repros.plan.request import Request
from ddp_repros.run.agenda import default_workers

STACK = Stack(name="any", pins={"torch": "2.16.0"})


def uuids(found):
    return [gpu.uuid for gpu in found]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DDP_REPROS_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def driver(monkeypatch):
    """Stands in for NVML. A slot is a UUID, an error, or a UUID with its MIG instances."""

    def install(*slots):
        def give(slot):
            if isinstance(slot, Exception):
                raise slot
            return slot if isinstance(slot, tuple) else (slot, None)

        answers = {
            "Init": lambda: None,
            "Shutdown": lambda: None,
            "SystemGetCudaDriverVersion": lambda: 12040,
            "SystemGetDriverVersion": lambda: "550.1",
            "DeviceGetCount": lambda: len(slots),
            "DeviceGetHandleByIndex": lambda index: give(slots[index]),
            "DeviceGetUUID": lambda handle: handle[0],
            "DeviceGetName": lambda handle: f"Made-up {handle[0][:3]}",
            "DeviceGetCudaComputeCapability": lambda handle: (8, 0),
            "DeviceGetComputeMode": lambda handle: pynvml.NVML_COMPUTEMODE_DEFAULT,
            "DeviceGetMemoryInfo": lambda handle: SimpleNamespace(free=15 << 30),
            "DeviceGetMigMode": lambda handle: give(pynvml.NVMLError_NotSupported()) if handle[1] is None else [1, 1],
            "DeviceGetMaxMigDeviceCount": lambda handle: len(handle[1]),
            "DeviceGetMigDeviceHandleByIndex": lambda handle, index: give(handle[1][index]),
        }
        for name, answer in answers.items():
            monkeypatch.setattr(pynvml, f"nvml{name}", answer)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return install


@pytest.mark.parametrize(
    ("setting", "indices"),
    [
        (None, [0, 1, 2, 3]),
        ("", []),
        ("-1", []),
        ("NoDevFiles", []),
        ("2,0", [2, 0]),
        (" 1, 3 ", [1, 3]),
        ("0,2,-1,1", [0, 2]),
        ("1,7,2", [1]),
        ("1,", [1]),
        ("1,1", []),
        ("1gpu2,2ampere", [1, 2]),
        ("GPU-a3bc,GPU-a1bc", [3, 1]),
        ("GPU-a2", [2]),
        ("GPU-a", []),
        ("GPU-a1,GPU-ff,GPU-a2", [1]),
        ("GPU-a1,GPU-a1bc", []),
        ("MIG-a1", []),
    ],
)
def test_visible_devices_are_read_as_cuda_reads_them(setting, indices):
    assert [gpu.index for gpu in gpus.allowed(box(4), setting)] == indices


def test_under_a_device_cgroup_indices_count_only_the_gpus_that_open(driver, monkeypatch):
    driver(pynvml.NVMLError_NoPermission(), "GPU-b", pynvml.NVMLError_NoPermission(), "GPU-d")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    assert [(gpu.uuid, gpu.index, gpu.driver_cuda) for gpu in gpus.visible()] == [
        ("GPU-b", 0, (12, 4)),
        ("GPU-d", 1, (12, 4)),
    ]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [(None, ["GPU-b"]), ("MIG-y", ["MIG-y"]), ("MIG-y,MIG-x", ["MIG-y"]), ("0", ["MIG-x"]), ("GPU-c", [])],
)
def test_a_mig_instance_serves_only_alone(driver, setting, expected):
    driver(("GPU-a", ["MIG-x", pynvml.NVMLError_NotFound(), "MIG-y"]), "GPU-b", ("GPU-c", []))
    found = gpus.allowed(gpus.installed(), setting)
    assert uuids(found) == list(gpu_selectors("1.13.1", found)) == expected
    assert [gpu.name for gpu in found] == [f"Made-up {uuid[:3]}" for uuid in expected]


def test_a_lost_gpu_is_an_error_with_the_drivers_words(driver):
    driver("GPU-a", pynvml.NVMLError_GpuIsLost())
    with pytest.raises(UserError, match="GPU is lost"):
        gpus.visible()


def test_with_no_gpu_the_error_says_whether_they_are_hidden(driver, monkeypatch):
    driver()
    with pytest.raises(UserError, match="no NVIDIA GPU found;"):
        require_gpus()
    driver("GPU-a")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(UserError, match="CUDA_VISIBLE_DEVICES"):
        require_gpus()


def test_a_cell_gets_uuids_unless_its_torch_cannot_count_them():
    assert gpu_selectors("2.0.1", box(4)[2:]) == ("GPU-a2bc", "GPU-a3bc")
    assert gpu_selectors("1.13.1+cu117", box(4)[2:]) == ("2", "3")


@pytest.mark.parametrize(("present", "each"), [(1, 1), (2, 1), (2, 2), (3, 2), (8, 2), (8, 4), (8, 8)])
def test_as_many_cells_as_fit_hold_separate_gpus_and_give_them_back(cache, present, each):
    for _ in range(2):
        with ExitStack() as held:
            shares = [held.enter_context(reserve(box(present), each)) for _ in range(present // each)]
            assert {len(share) for share in shares} == {each}
            assert len({gpu.uuid for share in shares for gpu in share}) == present - present % each


def test_a_cpu_cell_takes_no_gpu_and_too_many_are_not_waited_for(cache):
    with reserve([], 0) as taken:
        assert taken == []
    with pytest.raises(ValueError, match="2 of 1"), reserve(box(1), 2):
        pass


def occupy(folder, available, count):
    """Making a folder fails if another process holds the same GPU."""
    for _ in range(20):
        with reserve(available, count) as taken:
            for gpu in taken:
                (folder / gpu.uuid).mkdir()
            time.sleep(0.005)
            for gpu in taken:
                (folder / gpu.uuid).rmdir()
    return len(taken)


@pytest.mark.parametrize("present", [2, 3, 8])
def test_processes_never_share_a_gpu_even_with_different_views(cache, tmp_path, present):
    wishes = [(box(present), 2), (box(present)[::-1], 2), (box(present)[1:], 1), (box(present), present)]
    with ProcessPoolExecutor(len(wishes), multiprocessing.get_context("fork")) as pool:
        cells = [pool.submit(occupy, tmp_path, *wish) for wish in wishes]
        assert [cell.result() for cell in cells] == [2, 2, 1, present]


def test_small_cells_share_a_gpu_as_far_as_its_memory_goes_and_spread_out(cache):
    present = box(2, places=3)
    with ExitStack() as held:
        singles = [held.enter_context(reserve(present, 1, 1))[0].index for _ in range(4)]
        assert singles == [0, 1, 0, 1]
        assert held.enter_context(reserve(present, 2, 1)) == present
        late = waiting(present, 1, 1)
    late.join()


@pytest.mark.parametrize(
    ("exclusive", "first", "second"), [(False, None, 1), (False, 1, None), (False, 2, 3), (True, 1, 1)]
)
def test_a_whole_full_or_exclusive_gpu_is_not_shared(cache, exclusive, first, second):
    present = box(1, places=4, exclusive=exclusive)
    with reserve(present, 1, first):
        late = waiting(present, 1, second)
    late.join()


def waiting(*wish):
    def take():
        with reserve(*wish):
            pass

    thread = threading.Thread(target=take, daemon=True)
    thread.start()
    thread.join(0.3)
    assert thread.is_alive()
    return thread


def test_free_memory_and_compute_mode_come_from_the_driver(driver, monkeypatch):
    driver("GPU-a")
    assert [(gpu.places, gpu.exclusive) for gpu in gpus.visible()] == [(7, False)]
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeMode", lambda _: pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS)
    assert gpus.visible()[0].exclusive


@pytest.mark.parametrize(
    ("present", "workers"),
    [
        (box(1), 1),
        (box(3), 1),
        (box(8), 4),
        (box(2, places=7), 7),
        (box(1, places=39), 16),
        (box(4, places=39, exclusive=True), 2),
    ],
)
def test_there_are_as_many_workers_as_the_gpus_have_room_for(monkeypatch, present, workers):
    assert workers_on(monkeypatch, present) == workers


@pytest.mark.parametrize(("container", "workers"), [({"limit": 12 << 30}, 4), ({"shared_free": 64 << 20}, 1)])
def test_a_containers_memory_limits_the_workers(monkeypatch, container, workers):
    assert workers_on(monkeypatch, box(2, places=39), **container) == workers


def workers_on(monkeypatch, present, **container):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16))
    monkeypatch.setattr("ddp_repros.machine.memory.measure", lambda: ROOMY.replace(**container))
    return default_workers(200, Request(scripts=(), stacks=(), gpus=present))


@pytest.mark.parametrize(
    ("pins", "cuda"),
    [
        (["nvidia-cuda-runtime-cu11==11.7.99", "torch==1.13.1"], (11, 7)),
        (["nvidia-cuda-nvrtc-cu12==12.4.127", "nvidia-cuda-runtime-cu12==12.1.105"], (12, 1)),
        (["cuda-toolkit==13.2.2", "nvidia-cuda-runtime==13.2.86"], (13, 2)),
        (["torch==2.1.2+cu118"], (11, 8)),
        (["torch==2.16.0+cpu"], None),
    ],
)
def test_pins_tell_the_cuda_version(pins, cuda):
    assert cuda_builds.cuda_of(pins) == cuda


@pytest.mark.parametrize(
    ("cuda", "architectures", "capability", "driver_cuda", "reason"),
    [
        ((11, 7), "", (8, 9), (13, 0), None),
        ((11, 7), "", (9, 0), (13, 0), "no kernels"),
        ((12, 6), "", (6, 1), (12, 0), None),
        ((12, 6), "", (10, 0), (13, 0), "no kernels"),
        ((12, 8), "", (6, 1), (12, 8), "no kernels"),
        ((13, 0), "", (7, 0), (13, 0), "no kernels"),
        ((13, 2), "", (11, 0), (13, 0), "no kernels"),
        ((13, 2), "", (12, 1), (13, 0), None),
        ((13, 0), "", (9, 0), (12, 8), "needs a driver for CUDA 13"),
        ((12, 4), "sm_86", (8, 0), (12, 4), "no kernels"),
        ((12, 4), "sm_80 compute_80", (12, 0), (12, 8), None),
        ((12, 8), "sm_80 compute_80", (9, 0), (12, 4), "no kernels"),
        ((13, 0), "sm_100a", (10, 3), (13, 0), "no kernels"),
        ((13, 0), "sm_100f", (10, 3), (13, 0), None),
        (None, "", (9, 0), (13, 0), "not built for CUDA"),
    ],
)
def test_a_build_needs_kernels_and_a_driver(monkeypatch, cuda, architectures, capability, driver_cuda, reason):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    found = cuda_builds.mismatch(cuda, architectures.split(), box(2, capability, driver_cuda))
    assert reason in found if reason else found is None


@pytest.mark.parametrize("name", [OLD, NEW])
@pytest.mark.stack
def test_what_is_foreseen_from_pins_is_what_the_installed_wheel_says(name):
    stack = matrix.load(ROOT / "matrix.yaml").stacks[name]
    with build.borrow(stack) as environment:
        facts = environment.facts(environment.state())
    cuda = facts.cuda and tuple(map(int, facts.cuda.split(".")))
    assert cuda_builds.usual_cuda(stack.order[0]) == cuda
    for capability in [(6, 1), (7, 0), (7, 5), (8, 9), (9, 0), (10, 3), (11, 0), (12, 0), (13, 0)]:
        present = box(1, capability, driver_cuda=(99, 0))
        assert cuda_builds.why_unfit(stack, present) == cuda_builds.mismatch(cuda, facts.architectures, present)


def test_a_built_stack_is_judged_with_no_index(cache, monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    build.location(STACK).mkdir(parents=True)
    (build.location(STACK) / store.MANIFEST).write_text("nvidia-cuda-runtime==13.2.86\ntorch==2.16.0")
    assert "needs a driver for CUDA 13" in cuda_builds.why_unfit(STACK, box(1, driver_cuda=(12, 4)))


@pytest.mark.parametrize("pin", ["torch @ file:///wheels/torch-2.17.0a0-cp311-none-any.whl", "torch==1.12.1"])
def test_a_wheel_that_pins_say_nothing_of_is_not_ruled_out(cache, pin):
    assert cuda_builds.why_unfit(STACK.replace(resolved=(pin,)), box(1)) is None
