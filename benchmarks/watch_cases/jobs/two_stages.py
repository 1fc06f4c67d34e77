"""Train a pipeline of two stages with send and recv. Rank 0 takes the features, rank 1 the labels of the same rows."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

WIDTH = 24
MICRO_BATCHES = 2


def make_stage(rank):
    if rank == 0:
        return nn.Sequential(nn.Linear(10, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 3))


def run_first_stage(stage, features):
    outputs = [stage(chunk) for chunk in features.chunk(MICRO_BATCHES)]
    for output in outputs:
        dist.send(output.detach(), dst=1)
    for output in outputs:
        gradient = torch.empty_like(output)
        dist.recv(gradient, src=1)
        output.backward(gradient)
    return 0.0


def run_last_stage(stage, labels):
    pending = []
    for chunk in labels.chunk(MICRO_BATCHES):
        hidden = torch.empty(len(chunk), WIDTH)
        dist.recv(hidden, src=0)
        hidden.requires_grad_()
        pending.append((hidden, F.cross_entropy(stage(hidden), chunk) / MICRO_BATCHES))
    for hidden, loss in pending:
        loss.backward()
        dist.send(hidden.grad, dst=0)
    return sum(loss.item() for _, loss in pending)


def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)
    features = torch.randn(192, 10, generator=torch.Generator().manual_seed(1))
    dataset = TensorDataset(features, features[:, :3].argmax(dim=1))
    loader = DataLoader(dataset, batch_size=16, shuffle=True, generator=torch.Generator().manual_seed(2))
    stage = make_stage(rank)
    optimizer = torch.optim.Adam(stage.parameters(), lr=1e-2)

    for epoch in range(2):
        total = torch.zeros(1)
        for x, y in loader:
            optimizer.zero_grad()
            total += run_first_stage(stage, x) if rank == 0 else run_last_stage(stage, y)
            optimizer.step()
        dist.broadcast(total, src=1)
        if rank == 0:
            print(f"epoch {epoch}: loss {total.item() / len(loader):.3f}")

    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
