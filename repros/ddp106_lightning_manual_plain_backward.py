# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "lightning==2.6.6", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP106"
# kind = "silent"
# category = "pitfall"
# library = "lightning"
# sources = ["https://github.com/Lightning-AI/pytorch-lightning/issues/9237"]
# needs = { max-ranks = 8, packages = ["lightning"] }
# signature = [{ wrong = "min(got) == max(got) == rank + 1" }]
#
# [tool.ddp-repros.fixes]
# manual-backward = "Call self.manual_backward(loss)."
# ///
"""loss.backward() under Lightning's manual optimisation is not reduced

Symptom: training runs with no error, and the replicas drift apart.

Cause: the whole `training_step` runs inside DDP's forward, which arms the reducer only as it returns. `manual_backward`
arms it beforehand, and a plain backward does not.

Fix: call `self.manual_backward(loss)`.
"""

import argparse
import os

import lightning.pytorch as pl
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["manual-backward"])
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
        if fix:
            self.manual_backward(loss)
        else:
            loss.backward()
        self.gradients.append(self.layer.weight.grad.item())
        self.optimizers().step()


model = Model()
trainer = pl.Trainer(strategy="ddp", max_epochs=1, enable_checkpointing=False, **options)
trainer.fit(model, DataLoader(torch.ones(3 * ranks, 1)))

print(f"gradients: got={model.gradients} right={[(ranks + 1) / 2] * 3}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
