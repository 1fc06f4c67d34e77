"""The judge on what CUDA runs will print. Each text is put together from pieces that are looked up in the wheels."""

import mmap

import pytest
from conftest import NEW, OLD, ROOT
from made_up import nccl_proof, snapshot

from ddp_repros.catalogue import matrix, repro
from ddp_repros.environments import build
from ddp_repros.environments.environment import Facts
from ddp_repros.judge.checks import Tally
from ddp_repros.judge.repro import judge
from ddp_repros.launch.frames import Frame
from ddp_repros.launch.observation import Observation, Rank

# torch 2.0 has the earlier NCCL backend, and the newest has only the one that came with 2.15.
TORCH, NCCL = "torch/lib/libtorch_cuda.so", "nvidia/nccl/lib/libnccl.so.2"
WATCHDOG = "Watchdog caught collective operation timeout: "
TIMED_OUT = f"{WATCHDOG}NCCL operation timed out"
ABORTING, DUE, DETECTED = (
    "Aborting process on rank ",
    " due to ",
    "timeout - timeout watchdog detected operation timeout",
)
NOT_MADE, LAST = "Failed to initialize NCCL communicator", "NCCL Last Error: "
REMOTE = "remote process exited or there was a network error"
REFUSED = "%s: connect to %s returned %s, exceeded error retry count after %d attempts"
DUPLICATE = "Duplicate GPU detected : rank %d and rank %d both on CUDA device %lx"
SAME_GPU = "Multiple Ranks are using the same GPU/Partition."
BOUND, ISSUED = "ProcessGroupNCCL is bound to device ", " but an operation was issued on "
EXPECTED, FOUND = "Expected tensor on ", " but found tensor on "
TRUNCATED = "NET/Socket : peer %s message truncated : receiving %d bytes instead of %d."
NO_POINTER = "Cannot access data pointer of Tensor (e.g. FakeTensor, FunctionalTensor)"
NOT_CUDA, NO_BACKEND = "Tensors must be CUDA and dense", "No backend type associated with device type "
NO_TYPE = "Input tensor data type is not supported for NCCL process group: "
PIECES = {
    OLD: {TORCH: [WATCHDOG, "OpType=", NOT_CUDA, NO_TYPE], NCCL: [DUPLICATE, TRUNCATED, "NCCL_HOSTID"]},
    NEW: {
        TORCH: [TIMED_OUT, ABORTING, DUE, DETECTED, NOT_MADE, LAST, BOUND, ISSUED, EXPECTED, FOUND],
        NCCL: [REMOTE, REFUSED, "ncclOsSocketPollConnect", SAME_GPU, TRUNCATED, "NCCL_HOSTID", "NCCL_SOCKET_RETRY_CNT"],
        "torch/lib/libtorch_cpu.so": [NO_BACKEND],
        "torch/lib/libc10.so": [NO_POINTER],
        "torch/_inductor/utils.py": ["def copy_misaligned_inputs("],
    },
}


@pytest.mark.parametrize("stack", PIECES)
@pytest.mark.stack
def test_the_pieces_are_in_the_wheels(stack):
    with build.borrow(matrix.load(ROOT / "matrix.yaml").stacks[stack]) as environment:
        (packages,) = environment.python.parents[1].glob("lib/python*/site-packages")
        for name, pieces in PIECES[stack].items():
            with open(packages / name, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as library:
                assert [piece for piece in pieces if library.find(piece.encode()) < 0] == []


def verdict(name, observation, torch="2.16.0", device="cuda"):
    facts = Facts(python="3.11.0", packages={"torch": torch})
    return judge(observation, Tally(2), repro.find(name).header, device, facts.meets)


def raised(message, frames):
    trace = "".join(f'  File "{file}", line 1, in {function}\n    {line}\n' for file, function, line in frames)
    return Observation((Rank(0), Rank(1, status=1, failed_at=1, exception=message, traceback=trace + message)))


GATHER = [("torch/distributed/distributed_c10d.py", "all_gather_object", "all_gather(sizes, size)")]
RUN_NODE = ("torch/_dynamo/backends/distributed.py", "run_node", "out = compiled_submod_real(*new_args)")
ALIGNING = ("torch/_inductor/utils.py", "copy_misaligned_inputs", "if _inp.data_ptr() % ALIGNMENT:")
BACKWARD = [("job.py", "<module>", "ddp(batch[rank]).sum().backward()")]
LOST = (
    "SystemError: <built-in method run_backward of torch._C._EngineBase object at 0x7f00>"
    " returned NULL without setting an exception"
)
REMOTE_ERROR = "ncclRemoteError: A call failed.\nLast error:\n"


def refusal(function):
    return REFUSED % (function, "127.0.0.1<40000>", "Connection refused", 4)


@pytest.mark.parametrize(
    ("name", "torch", "message", "frames", "outcome"),
    [
        ("DDP001", "2.11.0", f"RuntimeError: {NO_POINTER}.", [RUN_NODE, ALIGNING], "fail"),
        ("DDP001", "2.11.0", f"RuntimeError: {NO_POINTER}.", [ALIGNING], "error"),
        ("DDP012", "2.0.1", f"RuntimeError: {NO_TYPE}ComplexFloat", [], "fail"),
        ("DDP026", "2.11.0", f"{REMOTE_ERROR}{refusal('socketPollConnect')}", [], "fail"),
        ("DDP026", "2.14.1", f"{REMOTE_ERROR}{refusal('ncclOsSocketPollConnect')}", [], "fail"),
        ("DDP026", "2.16.0", f"{NOT_MADE}: {REMOTE} \n{LAST}{refusal('ncclOsSocketPollConnect')}", [], "fail"),
        ("DDP026", "2.16.0", f"{NOT_MADE}: unhandled cuda error \n{LAST}Cuda failure 2 'out of memory'", [], "error"),
        ("DDP037", "2.1.2", LOST, BACKWARD, "fail"),
        ("DDP037", "2.2.2", LOST, BACKWARD, "error"),
        ("DDP044", "2.0.1", f"ncclInvalidUsage.\nLast error:\n{DUPLICATE % (1, 0, 0x3000)}", [], "fail"),
        ("DDP044", "2.16.0", f"{NOT_MADE}: invalid usage \n{LAST}{SAME_GPU}", [], "fail"),
        ("DDP046", "2.0.1", f"RuntimeError: {NOT_CUDA}", [], "fail"),
        ("DDP046", "2.16.0", f"RuntimeError: {NO_BACKEND}cpu", [], "fail"),
        ("DDP049", "2.14.1", f"ncclInvalidUsage.\nLast error:\n{SAME_GPU}", GATHER, "fail"),
        ("DDP049", "2.16.0", f"RuntimeError: {BOUND}cuda:1{ISSUED}cuda:0", GATHER, "fail"),
        ("DDP049", "2.16.0", f"RuntimeError: {EXPECTED}cuda:7{FOUND}cuda:0", GATHER, "fail"),
        ("DDP049", "2.16.0", f"RuntimeError: {EXPECTED}cuda:1{FOUND}cpu", GATHER, "error"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_a_cuda_error_is_judged(name, torch, message, frames, outcome):
    assert verdict(name, raised(message, frames), torch).outcome == outcome


def test_a_lost_assertion_counts_only_on_cuda():
    assert verdict("DDP037", raised(LOST, BACKWARD), "2.1.2", "cpu").outcome == "error"


ON_NCCL = [each for each in repro.catalogue() if each.needs.backend != "gloo" and each.needs.device != "cpu"]
HANGS = [each.id for each in ON_NCCL if each.header.kind == "hang"]
REPORTS = [
    f"[Rank 0] {WATCHDOG}WorkNCCL(SeqNum=9, OpType=ALLREDUCE, Timeout(ms)=60000) ran for 60011 milliseconds",
    f"RuntimeError: {TIMED_OUT}",
    f"RuntimeError: {TIMED_OUT}\n[E] {ABORTING}1{DUE}{DETECTED}",
    f"[E] {ABORTING}0{DUE}{DETECTED}",
]


def stuck_at(name, statement, output):
    script = repro.find(name)
    line = max(number for number, text in enumerate(script.source.splitlines(), 1) if text.strip() == statement)
    dump = {rank: snapshot(Frame(str(script.path), line, "<module>")) for rank in (0, 1)}
    return Observation((Rank(0), Rank(1)), "hang", stall=nccl_proof([dump] * 4, output))


@pytest.mark.parametrize("name", HANGS)
@pytest.mark.parametrize("report", REPORTS, ids=["earlier backend", "raised", "raised and aborted", "aborted"])
def test_each_watchdogs_report_proves_each_hang(name, report):
    source = repro.find(name).source
    statement = "dist.barrier()" if "dist.barrier()" in source else "parser = argparse.ArgumentParser()"
    assert verdict(name, stuck_at(name, statement, report)).outcome == "fail"


def test_a_hang_elsewhere_in_the_script_is_not_the_documented_one():
    assert verdict("DDP034", stuck_at("DDP034", "ddp = DistributedDataParallel(model)", REPORTS[0])).outcome == "error"


@pytest.mark.parametrize("name", HANGS)
def test_a_mismatch_that_the_socket_transport_catches_is_explained(name):
    log = "terminate called\nLast error:\n" + TRUNCATED % ("127.0.0.1<40000>", 262144, 65536)
    ranks = Rank(0, status=-6, failed_at=2, log=log), Rank(1, status=-6, failed_at=1, log=f"NCCL error: {REMOTE}")
    found = verdict(name, Observation(ranks))
    assert found.outcome == "error" and "socket transport" in found.cause
