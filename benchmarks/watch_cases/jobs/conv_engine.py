"""Train a small conv net on augmented images, with a training engine of the user's own."""

import logging
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils import data

log = logging.getLogger("engine")


@dataclass
class Config:
    classes: int = 4
    epochs: int = 3
    batch_size: int = 12
    lr: float = 0.05
    seed: int = 11


class Stripes(data.Dataset):
    """Noisy images with a bright stripe, whose height is the label."""

    def __init__(self, size, classes, seed, augment=False):
        rng = torch.Generator().manual_seed(seed)
        self.labels = torch.randint(classes, (size,), generator=rng)
        self.images = torch.randn(size, 3, 8, 8, generator=rng)
        self.images[torch.arange(size), :, 2 * self.labels] += 1.0
        self.augment = augment

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, i):
        image = self.images[i]
        if self.augment:
            if torch.rand(()) < 0.5:
                image = image.flip(-1)
            image = image.roll(int(torch.randint(-2, 3, ())), dims=-1) * torch.empty(()).uniform_(0.8, 1.2)
        return {"image": image, "label": self.labels[i]}


def block(inputs, outputs):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)
    )


class ConvNet(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.features = nn.Sequential(block(3, 8), block(8, 16), nn.Flatten())
        self.fc = nn.Linear(64, classes)

    def forward(self, images):
        return self.fc(self.features(images))


class Engine:
    def __init__(self, cfg, net, train_set, val_set):
        self.cfg = cfg
        self.rank, self.world = dist.get_rank(), dist.get_world_size()
        self.net = net
        self.ddp = DistributedDataParallel(net)
        self.criterion = nn.CrossEntropyLoss(label_smoothing=0.05)
        self.opt = torch.optim.SGD(self.net.parameters(), lr=cfg.lr, momentum=0.9, nesterov=True)
        sampler = data.DistributedSampler(train_set, num_replicas=self.world, rank=self.rank, seed=cfg.seed)
        self.train_loader = data.DataLoader(train_set, cfg.batch_size, sampler=sampler)
        self.val_loader = data.DataLoader(val_set, 32, sampler=range(self.rank, len(val_set), self.world))
        self.start_epoch = 0

    def fit(self):
        for epoch in range(self.start_epoch, self.cfg.epochs):
            self.train_loader.sampler.set_epoch(epoch)
            self.train_epoch()
            log.info("epoch %d: top-1 %.3f", epoch, self.validate())
            if self.rank == 0:
                self.save(epoch)

    def train_epoch(self):
        self.ddp.train()
        for batch in self.train_loader:
            self.train_step(batch)

    def train_step(self, batch):
        loss = self.criterion(self.ddp(batch["image"]), batch["label"])
        loss.backward()
        self.opt.step()
        self.opt.zero_grad()

    @torch.no_grad()
    def validate(self):
        self.net.eval()
        hits = sum((self.net(batch["image"]).argmax(1) == batch["label"]).sum() for batch in self.val_loader)
        dist.all_reduce(hits)
        return hits.item() / len(self.val_loader.dataset)

    def save(self, epoch):
        torch.save({"epoch": epoch, "net": self.net.state_dict(), "opt": self.opt.state_dict()}, "checkpoint.pt")


def run(cfg):
    torch.manual_seed(cfg.seed + dist.get_rank())
    train_set = Stripes(240, cfg.classes, seed=1, augment=True)
    val_set = Stripes(75, cfg.classes, seed=2)
    engine = Engine(cfg, ConvNet(cfg.classes), train_set, val_set)
    engine.fit()


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=timedelta(minutes=2))
    logging.basicConfig(level=logging.INFO if dist.get_rank() == 0 else logging.WARNING)
    run(Config())
    dist.barrier()
    dist.destroy_process_group()
