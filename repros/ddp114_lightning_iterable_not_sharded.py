# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "lightning==2.6.6", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP114"
# kind = "silent"
# category = "pitfall"
# library = "lightning"
# watch = ["same-rows"]
# sources = ["https://github.com/Lightning-AI/pytorch-lightning/issues/15734"]
# needs = { max-ranks = 8, packages = ["lightning"] }
# signature = [{ wrong = "len(got) == len(right) * ranks" }]
#
# [tool.ddp-repros.fixes]
# stride-by-rank = "Yield only the rank's share in __iter__."
# ///
"""Lightning gives every rank the whole of an IterableDataset

Symptom: more devices make an epoch no shorter, and every rank trains on the same rows.

Cause: Lightning shards by replacing a loader's sampler. An iterable data set has none, and is left as it is.

Fix: take the rank's share in `__iter__`.
"""

import argparse
import os

import lightning.pytorch as pl
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, IterableDataset

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["stride-by-rank"])
fix = parser.parse_args().fix

rank, ranks, devices = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"))
options = {"accelerator": "gpu" if torch.cuda.is_available() else "cpu", "devices": devices}
options.update(num_nodes=ranks // devices, logger=False, enable_progress_bar=False, enable_model_summary=False)


class Stream(IterableDataset):
    def __iter__(self):
        rows = range(2 * ranks)
        return iter(rows[dist.get_rank() :: dist.get_world_size()] if fix else rows)


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1, bias=False)
        self.seen = []

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def training_step(self, batch, index):
        self.seen.append(int(batch))
        return self.layer(batch.float()).sum()


model = Model()
pl.Trainer(strategy="ddp", max_epochs=1, enable_checkpointing=False, **options).fit(model, DataLoader(Stream()))

print(f"rows: got={model.seen} right={[rank, rank + ranks]}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
