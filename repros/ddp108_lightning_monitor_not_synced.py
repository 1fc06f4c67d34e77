# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "lightning==2.6.6", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP108"
# kind = "silent"
# category = "pitfall"
# library = "lightning"
# sources = [
#   "https://github.com/Lightning-AI/pytorch-lightning/issues/8190",
#   "https://github.com/Lightning-AI/pytorch-lightning/issues/3597",
# ]
# needs = { packages = ["lightning"] }
# signature = [{ wrong = "got == 0" }]
#
# [tool.ddp-repros.fixes]
# sync-dist = "Log the monitored value with sync_dist=True."
# ///
"""ModelCheckpoint passes over the best epoch when its metric is not synced

Symptom: the checkpoint that is kept as the best is not the one with the best value over all the data.

Cause: without `sync_dist`, each rank compares its own value, and a checkpoint counts as better only if every rank finds
it so.

Fix: log the value with `sync_dist=True`.
"""

import argparse
import os
import tempfile
from pathlib import Path

import lightning.pytorch as pl
import torch
import torch.distributed as dist
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["sync-dist"])
fix = parser.parse_args().fix

rank, ranks, devices = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"))
options = {"accelerator": "gpu" if torch.cuda.is_available() else "cpu", "devices": devices}
options.update(num_nodes=ranks // devices, logger=False, enable_progress_bar=False, enable_model_summary=False)


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1, bias=False)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def training_step(self, batch, index):
        self.log("error", errors[self.current_epoch][rank], on_step=False, on_epoch=True, sync_dist=bool(fix))
        return self.layer(batch).sum()


errors = [(5.0, 5.0), (1.0, 6.0)]
best = ModelCheckpoint(tempfile.mkdtemp(), filename="{epoch}", auto_insert_metric_name=False, monitor="error")
pl.Trainer(strategy="ddp", max_epochs=2, callbacks=[best], **options).fit(Model(), DataLoader(torch.ones(ranks, 1)))

print(f"best epoch: got={int(Path(best.best_model_path).stem)} right={errors.index(min(errors, key=sum))}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
