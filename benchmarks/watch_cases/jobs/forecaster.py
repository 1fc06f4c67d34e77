"""Forecast a sensor's readings from sliding windows, with Lightning and a data module. Some targets are missing."""

from datetime import timedelta

import lightning.pytorch as pl
import torch
from lightning.pytorch.strategies import DDPStrategy
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Windows(Dataset):
    def __init__(self, readings, observed, past=16, future=4):
        self.readings, self.observed, self.past, self.future = readings, observed, past, future

    def __len__(self):
        return len(self.readings) - self.past - self.future + 1

    def __getitem__(self, start):
        now = start + self.past
        ahead = slice(now, now + self.future)
        return self.readings[start:now], self.readings[ahead], self.observed[ahead]


class SensorData(pl.LightningDataModule):
    def __init__(self, batch_size=12):
        super().__init__()
        self.batch_size = batch_size

    def prepare_data(self):
        rng = torch.Generator().manual_seed(9)
        hours = torch.arange(326.0)
        readings = (hours / 4).sin() + 0.5 * (hours / 11).cos() + 0.3 * torch.randn(len(hours), generator=rng)
        torch.save((readings, torch.rand(len(hours), generator=rng) > 0.2), "sensor.pt")

    def setup(self, stage=None):
        readings, observed = torch.load("sensor.pt")
        self.train_windows = Windows(readings[:259], observed[:259])
        self.val_windows = Windows(readings[259:], observed[259:])

    def train_dataloader(self):
        return DataLoader(self.train_windows, batch_size=self.batch_size, shuffle=True, drop_last=True)

    def val_dataloader(self):
        return DataLoader(self.val_windows, batch_size=self.batch_size)


class Forecaster(pl.LightningModule):
    def __init__(self, channels=6, lr=0.02):
        super().__init__()
        self.save_hyperparameters()
        self.encoder = nn.Sequential(nn.Conv1d(1, channels, 5, stride=2), nn.ELU(), nn.Flatten())
        self.decoder = nn.Linear(6 * channels, 4)

    def forward(self, past):
        return self.decoder(self.encoder(past.unsqueeze(1)))

    def masked_error(self, batch):
        past, future, observed = batch
        return ((self(past) - future).abs() * observed).mean()

    def training_step(self, batch, batch_idx):
        return self.masked_error(batch)

    def validation_step(self, batch, batch_idx):
        self.log("val/error", self.masked_error(batch), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=self.hparams.lr)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "val/error"}}


if __name__ == "__main__":
    pl.seed_everything(7)
    callbacks = [pl.callbacks.ModelCheckpoint("checkpoints", monitor="val/error")]
    trainer = pl.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=DDPStrategy(process_group_backend="gloo", timeout=timedelta(seconds=120)),
        max_epochs=4,
        callbacks=callbacks,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Forecaster(), datamodule=SensorData())
    trainer.print(f"validation error {trainer.callback_metrics['val/error']:.3f}")
    trainer.strategy.barrier()
