# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.3.1", "numpy"]
#
# [tool.uv]
# exclude-newer = "2024-07-01T00:00:00Z"
# override-dependencies = ["nvidia-nccl-cu12==2.17.1"]
#
# [tool.ddp-repros]
# id = "DDP006"
# kind = "error"
# category = "pitfall"
# library = "nccl"
# sources = []
# needs = { ranks = 1, max-ranks = 8, launcher = "torchrun", health-check = false }
# signature = [{ message = 'libtorch_cuda\.so: undefined symbol: nccl\w+' }]
# explained = [{ device = "cuda", message = 'Invalid config blocking attribute value', cause = "torch imports with this old NCCL, which then rejects its config (nccl-blocking-config)." }]
# in-logs = [{ message = 'undefined symbol: nccl', decide = "Does ddp-repros doctor show an NCCL older than the one torch was built for?" }]
#
# [tool.ddp-repros.fixes]
# own-nccl = { summary = "Remove every nvidia-nccl package, then reinstall the one that torch requires.", reinstall = ["nvidia-nccl-*"] }
# ///
"""An NCCL older than torch's own breaks import torch

Symptom: `import torch`, and so torchrun itself, stops with an ImportError about an NCCL function such as
ncclCommRegister. No rank starts, and no GPU is needed.

Cause: libtorch_cuda.so links to functions of the NCCL release it was built against. Another package has put an older
libnccl.so.2 in that library's place, or LD_PRELOAD names one.

Fix: uninstall every nvidia-nccl package, then install the one that torch requires.

Note: the old NCCL comes from the override in the block above. uv 0.14 applies it in `uv run --with-requirements FILE`.
With any other tool, install in two steps:

    pip install torch==2.3.1 numpy
    pip install nvidia-nccl-cu12==2.17.1
"""

import os
import sys

import torch
import torch.distributed as dist

if not dist.is_nccl_available():
    sys.exit("skip: this torch is built without NCCL")
rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

total = torch.tensor([rank + 1.0], device=device)
dist.all_reduce(total)

print(f"sum: got={total.item()} right={sum(range(1, ranks + 1))}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
