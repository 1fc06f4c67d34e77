"""Train a small regressor with accelerate, accumulating gradients over two batches."""

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

EPOCHS = 3


class Regressor(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(12, 32), nn.GELU(), nn.LayerNorm(32))
        self.head = nn.Linear(32, 1)

    def forward(self, x):
        return self.head(self.encoder(x)).squeeze(-1)


def make_dataset(rows, seed):
    features = torch.randn(rows, 12, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(features, features[:, 0] * features[:, 1] + features[:, 2])


@torch.no_grad()
def evaluate(accelerator, model, loader):
    model.eval()
    errors = [accelerator.gather_for_metrics((model(x) - y).abs()) for x, y in loader]
    return torch.cat(errors).mean().item()


def main():
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    set_seed(42)

    train_set = make_dataset(384, seed=1)
    train_loader = DataLoader(train_set, batch_size=16, shuffle=True)
    val_loader = DataLoader(make_dataset(90, seed=2), batch_size=16)
    model = Regressor()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.98)
    model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)
    train_loader, val_loader = accelerator.prepare(train_loader, val_loader)

    for epoch in range(EPOCHS):
        model.train()
        for x, y in train_loader:
            with accelerator.accumulate(model):
                loss = F.mse_loss(model(x), y)
                accelerator.backward(loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
        error = evaluate(accelerator, model, val_loader)
        accelerator.print(f"epoch {epoch}: mean absolute error {error:.3f}")

    accelerator.wait_for_everyone()
    accelerator.end_training()


if __name__ == "__main__":
    main()
