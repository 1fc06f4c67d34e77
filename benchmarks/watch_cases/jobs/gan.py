"""Train a small GAN, with a DDP wrapper and an optimiser for each of its two networks."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, Dataset, DistributedSampler

LATENT = 8
FEATURES = 6
EPOCHS = 2


class Blobs(Dataset):
    def __init__(self, rows):
        generator = torch.Generator().manual_seed(7)
        centres = 2 * torch.randn(4, FEATURES, generator=generator)
        self.points = centres[torch.arange(rows) % 4] + 0.3 * torch.randn(rows, FEATURES, generator=generator)

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        return self.points[index]


def make_generator():
    return nn.Sequential(nn.Linear(LATENT, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, FEATURES))


def make_discriminator():
    return nn.Sequential(nn.Linear(FEATURES, 32), nn.LeakyReLU(0.2), nn.Linear(32, 1))


@torch.no_grad()
def distance_of_means(generator, dataset):
    generator.eval()
    mean = generator(torch.randn(64, LATENT)).mean(dim=0)
    generator.train()
    dist.all_reduce(mean)
    return (mean / dist.get_world_size() - dataset.points.mean(dim=0)).norm().item()


def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)

    dataset = Blobs(256)
    sampler = DistributedSampler(dataset)
    loader = DataLoader(dataset, batch_size=16, sampler=sampler, drop_last=True)
    generator = DDP(make_generator())
    discriminator = DDP(make_discriminator())
    g_optimizer = torch.optim.Adam(generator.parameters(), lr=1e-3, betas=(0.5, 0.999))
    d_optimizer = torch.optim.Adam(discriminator.parameters(), lr=2e-3, betas=(0.5, 0.999))

    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        for real in loader:
            fake = generator(torch.randn(len(real), LATENT))

            d_optimizer.zero_grad()
            d_loss = F.softplus(-discriminator(real)).mean() + F.softplus(discriminator(fake.detach())).mean()
            d_loss.backward()
            d_optimizer.step()

            g_optimizer.zero_grad()
            g_loss = F.softplus(-discriminator(fake)).mean()
            g_loss.backward()
            g_optimizer.step()
        distance = distance_of_means(generator, dataset)
        if rank == 0:
            print(f"epoch {epoch}: d {d_loss.item():.3f}, g {g_loss.item():.3f}, distance {distance:.3f}")

    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
