# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "lightning==2.6.6", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP109"
# kind = "hang"
# category = "pitfall"
# library = "lightning"
# watch = ["uneven-backward"]
# sources = [
#   "https://github.com/dvl-tum/center-group/issues/2",
#   "https://github.com/Lightning-AI/pytorch-lightning/issues/19604",
#   "https://github.com/Lightning-AI/pytorch-lightning/issues/4529",
# ]
# needs = { packages = ["lightning"] }
# signature = [
#   { device = "cpu", hang = ['in _sync_ddp', 'in (backward|_broadcast_sigterm_tensor)'] },
#   { device = "cuda", hang = ['OpType=(ALLREDUCE|BARRIER|BROADCAST)'] },
#   { device = "cuda", hang = ['NCCL operation timed out|Aborting process on rank \d+ due to timeout'] },
# ]
# decide = "Does only one rank call self.log with sync_dist=True, or compute a metric?"
# in-logs = [{ hang = '_sync_ddp|gather_all_tensors' }]
#
# [tool.ddp-repros.fixes]
# rank-zero-only = "Log it with rank_zero_only=True, and without sync_dist."
#
# [[tool.ddp-repros.explained]]
# device = "cuda"
# message = 'NET/Socket : peer \S+ message truncated'
# cause = "Between nodes, NCCL's socket transport notices that the ranks are in collectives of different sizes, and ends the job before it can hang."
# ///
"""self.log with sync_dist on rank 0 alone hangs

Symptom: the job stops at the end of the first epoch, with rank 0 in `_sync_ddp`.

Cause: `sync_dist=True` makes the call a collective, and the other ranks never make it.

Fix: pass `rank_zero_only=True` in its place, or log on every rank.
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
parser.add_argument("--fix", choices=["rank-zero-only"])
fix = parser.parse_args().fix

rank, ranks, devices = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"))
options = {"accelerator": "gpu" if torch.cuda.is_available() else "cpu", "devices": devices}
options.update(num_nodes=ranks // devices, logger=False, enable_progress_bar=False, enable_model_summary=False)


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        # Wide, so that NCCL cannot pair its gradient with an all-reduce of one number.
        self.layer = torch.nn.Linear(1, 2**16, bias=False)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def training_step(self, batch, index):
        return self.layer(batch).sum()

    def on_train_epoch_end(self):
        if self.trainer.is_global_zero:
            self.log("score", 7.0, **({"rank_zero_only": True} if fix else {"sync_dist": True}))


strategy = DDPStrategy(timeout=timedelta(seconds=60))
trainer = pl.Trainer(strategy=strategy, max_epochs=2, enable_checkpointing=False, **options)
trainer.fit(Model(), DataLoader(torch.ones(2 * ranks, 1)))

if rank == 0:
    print(f"score: got={trainer.callback_metrics['score'].item()} right=7.0")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
