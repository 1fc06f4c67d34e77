"""Prints what torch.compile made of a DDP job."""

import os

import torch
import torch.distributed as dist
from torch._dynamo.utils import counters
from torch.nn.parallel import DistributedDataParallel


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)

    def forward(self, x):
        return self.linear(x).relu().sum()


def mean_over_ranks(value):
    total = value * 0.5
    dist.all_reduce(total)
    return total + 0


def train(rank, address):
    dist.init_process_group("gloo", init_method=address, rank=rank, world_size=2)
    torch.manual_seed(rank)
    model = DistributedDataParallel(Model())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    compiled, step = torch.compile(model, backend="eager"), torch.compile(optimizer.step, backend="eager")
    mean = torch.compile(mean_over_ranks, backend="eager", fullgraph=True)
    for _ in range(4):
        optimizer.zero_grad()
        loss = compiled(torch.randn(4, 4))
        loss.backward()
        step()
        mean(loss.detach())
    if rank == 0:
        print(dict(counters["stats"]), sum(counters["graph_break"].values()), model.module.linear.bias, flush=True)
    dist.barrier()
    os._exit(0)


torch.set_num_threads(1)
torch.multiprocessing.start_processes(train, (f"file://{os.getcwd()}/store-{os.getpid()}",), 2, start_method="fork")
