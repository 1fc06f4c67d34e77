# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.6.0", "accelerate==1.0.1", "numpy"]
#
# [tool.uv]
# exclude-newer = "2025-02-01T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP069"
# kind = "silent"
# category = "library-bug"
# library = "accelerate"
# sources = [
#     "https://github.com/huggingface/accelerate/issues/3433",
#     "https://github.com/huggingface/accelerate/issues/4283",
# ]
# needs = { min-ranks = 1, max-ranks = 8, packages = ["accelerate"] }
# signature = [{ wrong = "got == right + 1" }]
# decide = "Is torch 2.6 or later, and does every rank's random_states file exist?"
# in-logs = [{ trace = 'Could not load random states' }]
#
# [tool.ddp-repros.fixes]
# full-unpickling = "Set TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1, for a checkpoint that you wrote yourself."
# ///
"""An older accelerate does not restore the RNG on torch 2.6

Symptom: `load_state` returns normally, but the random numbers that follow are not those that followed `save_state`.
A resumed run gets other dropout masks and another data order.

Cause: the RNG file holds a NumPy array, which `torch.load` refuses by default from torch 2.6. `load_state` catches
every exception from that file and logs it at INFO level.

Fix: upgrade accelerate, or set `TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1`. That lets a checkpoint run code when it is
loaded, so use it only on your own.
"""

import argparse
import os
import tempfile

import torch
import torch.distributed as dist
from accelerate import Accelerator

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["full-unpickling"])
fix = parser.parse_args().fix
if fix:
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"

rank, cpu = int(os.environ["RANK"]), not torch.cuda.is_available()
if cpu:
    os.environ["ACCELERATE_USE_CPU"] = "true"
else:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("gloo" if cpu else "nccl")
directory = [tempfile.mkdtemp() if rank == 0 else None]
dist.broadcast_object_list(directory)
accelerator = Accelerator(cpu=cpu)
accelerator.prepare(torch.nn.Linear(1, 1))

torch.manual_seed(0)
stream = [torch.rand(1).item() for _ in range(8)]
torch.manual_seed(0)

accelerator.save_state(directory[0])
dist.barrier()
before = stream.index(torch.rand(1).item())
accelerator.load_state(directory[0])
after = stream.index(torch.rand(1).item())

print(f"position in the random stream: got={after} right={before}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
