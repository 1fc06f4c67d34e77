# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.3.1", "lightning==2.4.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2024-11-03T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP104"
# kind = "silent"
# category = "library-bug"
# library = "lightning"
# sources = [
#   "https://github.com/Lightning-AI/pytorch-lightning/issues/18086",
#   "https://github.com/Lightning-AI/pytorch-lightning/issues/20704",
# ]
# needs = { max-ranks = 8, packages = ["lightning"] }
# signature = [{ wrong = "min(got) == max(got) == rank + 1" }, { wrong = "got == [rank + 1, right[1], right[2]]" }]
# upstream = { report = "https://github.com/Lightning-AI/pytorch-lightning/issues/18086", fixed-by = "https://github.com/Lightning-AI/pytorch-lightning/pull/21251" }
#
# [tool.ddp-repros.fixes]
# no-static-graph = "Leave static_graph off."
# ///
"""Lightning does not reduce gradients under static_graph with manual optimisation

Symptom: training runs with no error, and each rank keeps its own gradient at every step. On the oldest releases that is
so in the first step only.

Cause: with a static graph, DDP delays the first step's reduction until a backward pass reaches the wrapper's output.
Under manual optimisation the backward runs inside the wrapper's forward, so that never happens, and the reducer stays
in its first step.

Fix: leave `static_graph` off, or upgrade.
"""

import argparse
import os

import lightning.pytorch as pl
import torch
import torch.distributed as dist
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["no-static-graph"])
fix = parser.parse_args().fix

rank, ranks, devices = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"))
options = {"accelerator": "gpu" if torch.cuda.is_available() else "cpu", "devices": devices}
options.update(num_nodes=ranks // devices, logger=False, enable_progress_bar=False, enable_model_summary=False)


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1, bias=False)
        self.automatic_optimization = False
        self.gradients = []

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def training_step(self, batch, index):
        self.optimizers().zero_grad()
        loss = self.layer(batch * (rank + 1)).sum()
        self.manual_backward(loss)
        self.gradients.append(self.layer.weight.grad.item())
        self.optimizers().step()


model = Model()
trainer = pl.Trainer(strategy=DDPStrategy(static_graph=not fix), max_epochs=1, enable_checkpointing=False, **options)
trainer.fit(model, DataLoader(torch.ones(3 * ranks, 1)))

print(f"gradients: got={model.gradients} right={[(ranks + 1) / 2] * 3}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
