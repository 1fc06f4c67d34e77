# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP025"
# kind = "error"
# category = "library-bug"
# library = "torch"
# sources = ["https://github.com/pytorch/pytorch/issues/120601", "https://github.com/pytorch/pytorch/issues/126179"]
# upstream = { report = "https://github.com/pytorch/pytorch/issues/120601" }
# needs = { launcher = "torchrun", args = ["--logs", "runs"], ranks = 1, max-ranks = 8, gpus = 1 }
# signature = [{ message = 'error: ambiguous option: --\S+ could match --' }]
# decide = "Does the error come from the launcher, under its usage text, and not from your script?"
# in-logs = [{ message = '(torchrun|\brun\.py|launch\.py): error: ambiguous option: --\S+ could match --(log.dir|logs|max.restarts|monitor|module|master|nnodes|nproc|node.rank|no.python|rdzv|role|run.path|redirects|standalone|start.method|local.(addr|ranks))', likely = true }]
#
# [tool.ddp-repros.fixes]
# separator = { summary = "Put -- before the script's name.", launcher-args = ["--"] }
# ///
"""torchrun rejects an option that was meant for the script

Symptom: `torchrun --nproc_per_node 2 FILE --logs runs` exits with status 2 and calls the option ambiguous. No rank
starts.

Cause: torchrun's argparse parser tries every option on the line, even after the script's name, as an abbreviation of
its own. `--logs` begins both `--logs-specs` and `--logs_specs`.

Fix: put `--` before the script's name.

Note: the message is argparse's, so it depends on the Python version too. The fix is on the command line: `--fix`
changes nothing here.
"""

import argparse
import os

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["separator"])
parser.add_argument("--logs")
args = parser.parse_args()

gpus = torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

print(f"option: got={args.logs!r} right='runs'")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
