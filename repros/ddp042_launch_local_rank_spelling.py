# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP042"
# kind = "error"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/huggingface/pytorch-image-models/issues/1728"]
# needs = { launcher = "torch.distributed.launch", ranks = 1, max-ranks = 8, gpus = 1 }
# signature = [{ message = 'error: unrecognized arguments: --local-rank=' }]
# in-logs = [
#   { message = '(unrecognized arguments|not used by the HfArgumentParser|Could not consume arg).{0,120}--local.?rank=\d|(unrecognized arguments:|no such option:|Unknown command line flag).{0,2}local.?rank', decide = "Does the script declare both --local_rank and --local-rank? Before torch 2.0 the launcher passes the first." },
#   { trace = 'exitcode\s*: 2\b', context = 'distributed[./]launch\b(?!er)', decide = "Does a rank's own output say `unrecognized arguments` and name the local rank?" },
# ]
#
# [tool.ddp-repros.fixes]
# both-spellings = "Declare both --local-rank and --local_rank."
# ///
"""torch.distributed.launch passes --local-rank to a script that knows --local_rank

Symptom: under `python -m torch.distributed.launch --nproc_per_node 2 FILE`, every rank exits with status 2 over an
option that the user never gave.

Cause: the launcher adds the local rank to the script's arguments, and changed its spelling from an underscore to a
hyphen.

Fix: declare both spellings. Under torchrun, read `LOCAL_RANK` from the environment instead.
"""

import argparse
import os

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["both-spellings"])
fix = parser.parse_known_args()[0].fix
spellings = ["--local_rank", "--local-rank"] if fix else ["--local_rank"]
parser.add_argument(*spellings, type=int)
args = parser.parse_args()

gpus = torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

print(f"local rank: got={args.local_rank} right={os.environ['LOCAL_RANK']}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
