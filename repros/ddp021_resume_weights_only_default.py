# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP021"
# kind = "error"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/ROCm/Megatron-LM/issues/56"]
# needs = { min-ranks = 1, max-ranks = 8, gpus = 1 }
# signature = [{ message = 'Weights only load failed.*Unsupported global: GLOBAL argparse\.Namespace' }]
# decide = "Is the unsupported global an object that your own script saved beside the weights, such as argparse.Namespace?"
# in-logs = [
#   { message = 'Unsupported global: GLOBAL argparse\.Namespace', likely = true },
#   { message = 'WeightsUnpickler error|Unsupported global: GLOBAL|changed the default value of the .weights_only' },
#   { trace = '_get_wo_message' },
# ]
#
# [tool.ddp-repros.fixes]
# save-dict = "Save vars(args), not the Namespace."
# trust-file = "Pass weights_only=False, for a file that you trust."
# ///
"""A checkpoint that holds the run's arguments no longer loads

Symptom: saving works, and resuming raises an unpickling error on every rank.

Cause: `torch.load` now defaults to `weights_only=True`, which admits only tensors and plain containers. An
`argparse.Namespace` is neither.

Fix: save the arguments as a dict. For an existing file that you trust, pass `weights_only=False`.
"""

import argparse
import os
import shutil
import tempfile

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["save-dict", "trust-file"])
fix = parser.parse_args().fix

rank, gpus = int(os.environ["RANK"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

torch.manual_seed(0)
ddp = DistributedDataParallel(torch.nn.Linear(2, 1, bias=False).to(device))
args = argparse.Namespace(lr=0.1)

shared = [tempfile.mkdtemp() if rank == 0 else None]
dist.broadcast_object_list(shared)
path = os.path.join(shared[0], "checkpoint.pt")
if rank == 0:
    torch.save({"model": ddp.module.state_dict(), "args": vars(args) if fix == "save-dict" else args}, path)
dist.barrier()

options = {"weights_only": False} if fix == "trust-file" else {}
loaded = torch.load(path, map_location=device, **options)
resumed = argparse.Namespace(**loaded["args"]) if fix == "save-dict" else loaded["args"]

print(f"weights: got={loaded['model']['weight'].tolist()} right={ddp.module.weight.tolist()}")
print(f"learning rate: got={resumed.lr} right={args.lr}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
if rank == 0:
    shutil.rmtree(shared[0])
dist.destroy_process_group()
