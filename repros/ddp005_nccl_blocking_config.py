# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.1.2", "nvidia-nccl-cu11==2.14.3", "numpy<2", "setuptools<70"]
#
# [tool.uv]
# exclude-newer = "2024-07-01T00:00:00Z"
# override-dependencies = ["nvidia-nccl-cu12; sys_platform == 'never'"]
#
# [tool.ddp-repros]
# id = "DDP005"
# kind = "error"
# category = "pitfall"
# library = "nccl"
# sources = []
# needs = { ranks = 1, max-ranks = 8, backend = "nccl", health-check = false }
# cpu-label = "validation only"
# signature = [{ message = 'Invalid config blocking attribute value -2147483648' }]
# explained = [{ message = 'undefined symbol: nccl\w+', cause = "This NCCL is too old for torch to be imported at all (nccl-undefined-symbol)." }]
# in-logs = [
#   { message = 'ncclInvalidArgument', decide = "With NCCL_DEBUG=WARN, does NCCL name the config's blocking attribute? ddp-repros doctor shows which NCCL is loaded." },
#   { message = 'Invalid config blocking attribute', decide = "Does ddp-repros doctor show an NCCL older than the one torch was built for?" },
# ]
#
# [tool.ddp-repros.fixes]
# own-nccl = { summary = "Remove every nvidia-nccl package, then reinstall the one that torch requires.", reinstall = ["nvidia-nccl-*"] }
# ///
"""A leftover NCCL 2.14 rejects the communicator config of a newer torch

Symptom: after torch is upgraded in place from 2.0 to 2.1, the DDP constructor fails with ncclInvalidArgument and a
complaint about the config's blocking attribute. `torch.cuda.nccl.version()` shows nothing wrong.

Cause: nvidia-nccl-cu11 and nvidia-nccl-cu12 own the same libnccl.so.2, and the last one written wins. A torch built
against NCCL 2.17 or later leaves `blocking` at INT_MIN, for "not set". Older libraries take only 0 or 1.

Fix: uninstall both packages, then install the one that torch requires. Removing only the old one deletes the shared file.

Note: with no GPU this is validation only. The script builds the config from the NCCL version that torch was compiled
against and hands it to the loaded library. A pass means that the library got as far as its first CUDA call.

Installed together, the two wheels are written in no defined order, so the block above drops torch's own with an
override. uv 0.14 applies it in `uv run --with-requirements FILE`. With any other tool, install in two steps:

    pip install torch==2.1.2 "numpy<2" "setuptools<70"
    pip install nvidia-nccl-cu11==2.14.3
"""

import ctypes
import os
import struct
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

UNHANDLED_CUDA_ERROR, INVALID_ARGUMENT, INT_MIN = 1, 4, -(2**31)


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_char * 128)]


def validate_config():
    # A look-up through torch's own library finds the NCCL that torch calls.
    nccl = ctypes.CDLL(os.path.join(os.path.dirname(torch.__file__), "lib", "libtorch_cuda.so"))
    if not hasattr(nccl, "ncclCommInitRankConfig"):
        sys.exit("skip: this torch loads no NCCL library that takes a config")
    major, minor, patch = torch.cuda.nccl.version()[:3]
    blocking = INT_MIN if (major, minor) >= (2, 17) else 1
    # NCCL_CONFIG_INITIALIZER's first fields: size, magic, version, blocking. NCCL reads only `size` bytes.
    config = struct.pack("NIIii", 24, 0xCAFEBEEF, major * 10000 + minor * 100 + patch, blocking, INT_MIN)
    status = nccl.ncclCommInitRankConfig(ctypes.byref(ctypes.c_void_p()), 1, UniqueId(), 0, config)
    if status == INVALID_ARGUMENT:
        nccl.ncclGetLastError.restype = ctypes.c_char_p
        raise RuntimeError(nccl.ncclGetLastError(None).decode())
    print(f"NCCL status with no GPU: got={status} right={UNHANDLED_CUDA_ERROR}")


if not dist.is_nccl_available():
    sys.exit("skip: this torch is built without NCCL")
rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
else:
    validate_config()
dist.init_process_group("nccl" if gpus else "gloo")

batch = torch.arange(1.0, ranks + 1, device=device).unsqueeze(1)
ddp = DistributedDataParallel(torch.nn.Linear(1, 1, bias=False).to(device))
ddp(batch[rank]).sum().backward()

print(f"gradient: got={ddp.module.weight.grad.item()} right={batch.mean().item()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
