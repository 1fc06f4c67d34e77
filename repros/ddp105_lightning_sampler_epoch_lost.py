# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.3.1", "lightning==2.4.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2024-11-03T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP105"
# kind = "silent"
# category = "library-bug"
# library = "lightning"
# sources = ["https://github.com/Lightning-AI/pytorch-lightning/issues/21454"]
# needs = { packages = ["lightning"] }
# signature = [{ wrong = "max(got) < 4 and min(right) >= 4" }]
# upstream = { report = "https://github.com/Lightning-AI/pytorch-lightning/issues/21454", fixed-by = "https://github.com/Lightning-AI/pytorch-lightning/pull/21456" }
#
# [tool.ddp-repros.fixes]
# shard-in-sampler = "Pass use_distributed_sampler=False, and take the rank's share in the sampler."
# ///
"""Lightning keeps the epoch from a custom sampler

Symptom: a sampler with `set_epoch`, as for a curriculum, works on one device. Under DDP it stays in epoch 0.

Cause: Lightning wraps the sampler in a distributed one, and tells only that wrapper the epoch.

Fix: shard in your own sampler and turn the wrapping off, or upgrade.
"""

import argparse
import os

import lightning.pytorch as pl
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Sampler

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["shard-in-sampler"])
fix = parser.parse_args().fix

rank, ranks, devices = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"))
options = {"accelerator": "gpu" if torch.cuda.is_available() else "cpu", "devices": devices}
options.update(num_nodes=ranks // devices, logger=False, enable_progress_bar=False, enable_model_summary=False)


class Curriculum(Sampler):
    def __init__(self):
        self.set_epoch(0)

    def set_epoch(self, epoch):
        rows = range(4 * epoch, 4 * epoch + 4)
        self.rows = rows[rank::ranks] if fix else rows

    def __len__(self):
        return len(self.rows)

    def __iter__(self):
        return iter(self.rows)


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
trainer = pl.Trainer(
    strategy="ddp", max_epochs=2, use_distributed_sampler=not fix, enable_checkpointing=False, **options
)
trainer.fit(model, DataLoader(range(8), sampler=Curriculum()))

second = [None] * ranks
dist.all_gather_object(second, model.seen[4 // ranks :])

print(f"rows of the second epoch: got={sorted(row for rows in second for row in rows)} right={[4, 5, 6, 7]}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
