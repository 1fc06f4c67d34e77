# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "lightning==2.6.6", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP172"
# kind = "error"
# category = "pitfall"
# library = "lightning"
# sources = ["https://github.com/Lightning-AI/pytorch-lightning/issues/19918"]
# needs = { max-ranks = 8, packages = ["lightning"] }
# signature = [{ message = 'by returning None in distributed training is not supported' }]
#
# [tool.ddp-repros.fixes]
# zero-loss = "Return the loss times zero."
# ///
"""Lightning refuses a training_step that returns None under DDP

Symptom: skipping a bad batch works on one device, and raises on several, even if all ranks skip it.

Cause: a rank that left out its backward would hang the others, and Lightning cannot know that they all agree.

Fix: return a loss of zero that still depends on the parameters.
"""

import argparse
import os

import lightning.pytorch as pl
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["zero-loss"])
fix = parser.parse_args().fix

rank, ranks, devices = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"))
options = {"accelerator": "gpu" if torch.cuda.is_available() else "cpu", "devices": devices}
options.update(num_nodes=ranks // devices, logger=False, enable_progress_bar=False, enable_model_summary=False)


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.ones_(self.layer.weight)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def training_step(self, batch, index):
        loss = self.layer(batch).sum()
        if index == 1:
            return 0 * loss if fix else None
        return loss


model, trainer = Model(), pl.Trainer(strategy="ddp", max_epochs=1, enable_checkpointing=False, **options)
trainer.fit(model, DataLoader(torch.ones(3 * ranks, 1)))

print(f"weight: got={model.layer.weight.item()} right={1 - 2 * 0.1}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
