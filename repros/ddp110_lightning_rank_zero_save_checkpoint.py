# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "lightning==2.6.6", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP110"
# kind = "hang"
# category = "pitfall"
# library = "lightning"
# watch = ["collective-operation"]
# sources = [
#   "https://github.com/alan-turing-institute/autocast/issues/386",
#   "https://github.com/Lightning-AI/pytorch-lightning/issues/10947",
#   "https://github.com/Lightning-AI/pytorch-lightning/issues/18148",
# ]
# needs = { packages = ["lightning"] }
# signature = [
#   { device = "cpu", hang = ['in save_checkpoint', 'in _validate_impl'] },
#   { device = "cuda", hang = ['OpType=(ALLREDUCE|BARRIER|BROADCAST)'] },
#   { device = "cuda", hang = ['NCCL operation timed out|Aborting process on rank \d+ due to timeout'] },
# ]
# decide = "Is trainer.save_checkpoint, or trainer.log_dir, used on rank 0 alone?"
# in-logs = [{ hang = 'Trainer\.save_checkpoint|in log_dir' }]
#
# [tool.ddp-repros.fixes]
# save-on-every-rank = "Call trainer.save_checkpoint on every rank."
#
# [[tool.ddp-repros.explained]]
# device = "cuda"
# message = 'NET/Socket : peer \S+ message truncated'
# cause = "Between nodes, NCCL's socket transport notices that the ranks are in collectives of different sizes, and ends the job before it can hang."
# ///
"""trainer.save_checkpoint on rank 0 alone hangs

Symptom: the file is written, and then the job stops.

Cause: the method lets only rank 0 write, and ends with a barrier for all. Reading `trainer.log_dir` on one rank hangs
likewise, since it broadcasts.

Fix: call it on every rank.
"""

import argparse
import os
from datetime import timedelta

import lightning.pytorch as pl
import torch
import torch.distributed as dist
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["save-on-every-rank"])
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
        return self.layer(batch).sum()

    def validation_step(self, batch, index):
        self.log("input", batch.mean(), sync_dist=True)


strategy = DDPStrategy(timeout=timedelta(seconds=60))
trainer = pl.Trainer(strategy=strategy, max_epochs=1, enable_checkpointing=False, **options)
model, loader = Model(), DataLoader(torch.ones(ranks, 1))
trainer.fit(model, loader)
if fix or trainer.is_global_zero:
    trainer.save_checkpoint("last.ckpt")
trainer.validate(model, loader, verbose=False)

if rank == 0:
    saved = torch.load("last.ckpt", weights_only=False)["state_dict"]["layer.weight"]
    print(f"saved weight: got={saved.item()} right={model.layer.weight.item()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
