# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP033"
# kind = "error"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/53224", "https://github.com/hpcaitech/ColossalAI/issues/768"]
# needs = { min-ranks = 1, max-ranks = 8, gpus = 1 }
# signature = [{ message = 'Unexpected key\(s\) in state_dict: "module\.' }, { wrong = "got == [[0, 0]]" }]
# decide = "Do the checkpoint's keys and the model's differ only by `module.` at the start?"
# in-logs = [
#   { message = 'Unexpected key\(s\) in state_dict: "module\.', context = 'Missing key\(s\) in state_dict: "(?!module\.)\w', likely = true },
#   { message = '(unexpected key |unexpected_keys=\[|KeyError: |Missing key\(s\) in state_dict: ).module\.' },
#   { message = 'Missing key\(s\) in state_dict(?!.*Unexpected key)' },
# ]
#
# [tool.ddp-repros.fixes]
# save-module = "Take the state dict from ddp.module."
# not-strict = { summary = "Load with strict=False: the error goes, and nothing is loaded.", helps = false }
# ///
"""The wrapper's state dict does not load into the bare model

Symptom: `load_state_dict` lists every key as missing, and again as unexpected with `module.` in front. With
`strict=False` there is no error, and the model keeps its initial weights.

Cause: the wrapper holds the model as its child `module`, so its keys carry that prefix.

Fix: save `ddp.module.state_dict()`.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["save-module", "not-strict"])
fix = parser.parse_args().fix

gpus = torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

torch.manual_seed(0)
ddp = DistributedDataParallel(torch.nn.Linear(2, 1, bias=False).to(device))
state = (ddp.module if fix == "save-module" else ddp).state_dict()

fresh = torch.nn.Linear(2, 1, bias=False).to(device)
torch.nn.init.zeros_(fresh.weight)
fresh.load_state_dict(state, strict=fix != "not-strict")

print(f"weights: got={fresh.weight.tolist()} right={ddp.module.weight.tolist()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
