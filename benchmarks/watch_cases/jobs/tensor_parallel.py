"""Train a block whose hidden units are split over the ranks. All ranks take the same batches, by design."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class EnterShards(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        gradient = gradient.clone()
        dist.all_reduce(gradient)
        return gradient


class SumShards(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        x = x.clone()
        dist.all_reduce(x)
        return x

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class Network(nn.Module):
    def __init__(self, rank, world_size):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Linear(10, 16)
        self.head = nn.Linear(16, 3)
        torch.manual_seed(1 + rank)
        self.up = nn.Linear(16, 64 // world_size)
        self.down = nn.Linear(64 // world_size, 16, bias=False)

    def forward(self, x):
        x = self.stem(x)
        return self.head(x + SumShards.apply(self.down(F.gelu(self.up(EnterShards.apply(x))))))


def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    features = torch.randn(256, 10, generator=torch.Generator().manual_seed(1))
    labels = features[:, :3].argmax(dim=1)
    train_set = TensorDataset(features[:192], labels[:192])
    loader = DataLoader(train_set, batch_size=16, shuffle=True, generator=torch.Generator().manual_seed(2))
    model = Network(rank, dist.get_world_size())
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

    for epoch in range(2):
        for x, y in loader:
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            optimizer.step()
        with torch.no_grad():
            accuracy = (model(features[192:]).argmax(dim=1) == labels[192:]).float().mean()
        if rank == 0:
            print(f"epoch {epoch}: accuracy {accuracy:.3f}")

    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
