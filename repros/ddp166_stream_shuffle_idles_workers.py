# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.13.0", "datasets==5.0.1", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-08-15T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP166"
# kind = "silent"
# category = "library-bug"
# library = "datasets"
# sources = ["https://github.com/huggingface/datasets/issues/8669"]
# needs = { packages = ["datasets"] }
# signature = [{ wrong = "got == [0]" }]
# upstream = { report = "https://github.com/huggingface/datasets/issues/8669" }
#
# [tool.ddp-repros.fixes]
# one-input-shard = "Pass max_buffer_input_shards=1 to shuffle."
# ///
"""A shuffled stream claims one shard, and leaves all loader workers but one idle

Symptom: after an upgrade, loading is several times slower. No row is lost.

Cause: `shuffle` fills its buffer from several shards at once, and counts those as one. With few shards, too few are
left to deal out to the ranks and their workers.

Fix: pass `max_buffer_input_shards=1`, or upgrade.
"""

import argparse
import inspect
import os

import datasets
import torch
import torch.distributed as dist
from datasets.distributed import split_dataset_by_node
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["one-input-shard"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

stream = datasets.Dataset.from_dict({"x": list(range(32))}).to_iterable_dataset(num_shards=8)
has_option = "max_buffer_input_shards" in inspect.signature(stream.shuffle).parameters
stream = stream.shuffle(seed=0, buffer_size=4, **({"max_buffer_input_shards": 1} if fix and has_option else {}))
stream = split_dataset_by_node(stream, rank, ranks)
loader = DataLoader(stream, num_workers=2, collate_fn=lambda rows: torch.utils.data.get_worker_info().id)

print(f"workers that deliver: got={sorted(set(loader))} right={[0, 1]}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
