# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "lightning==2.6.6", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP107"
# kind = "silent"
# category = "pitfall"
# library = "lightning"
# watch = ["unlike-calls"]
# sources = [
#   "https://github.com/Lightning-AI/pytorch-lightning/issues/20946",
#   "https://github.com/Lightning-AI/pytorch-lightning/issues/21409",
# ]
# needs = { packages = ["lightning"] }
# signature = [{ wrong = "close(got[0], got[1]) and close(sum(got), sum(right))" }]
#
# [tool.ddp-repros.fixes]
# same-order = "Log the same names in the same order on every rank."
# ///
"""Lightning averages logged values by their order, not by their names

Symptom: two metrics that are logged with `sync_dist=True` come out mixed with each other.

Cause: each name is reduced by a collective of its own, in the order in which that rank first logged it.

Fix: log the same names in one order everywhere.
"""

import argparse
import os

import lightning.pytorch as pl
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["same-order"])
fix = parser.parse_args().fix

rank, ranks, devices = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"))
options = {"accelerator": "gpu" if torch.cuda.is_available() else "cpu", "devices": devices}
options.update(num_nodes=ranks // devices, logger=False, enable_progress_bar=False, enable_model_summary=False)


class Model(pl.LightningModule):
    def validation_step(self, batch, index):
        for name in sorted(true, reverse=rank == 1 and not fix):
            self.log(name, true[name], sync_dist=True, batch_size=1)


true = {"accuracy": 0.5, "loss": 4.0}
trainer = pl.Trainer(strategy="ddp", enable_checkpointing=False, **options)
(metrics,) = trainer.validate(Model(), DataLoader(torch.ones(ranks, 1)), verbose=False)

print(f"accuracy and loss: got={[metrics[name] for name in true]} right={list(true.values())}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
