"""Match queries to documents with a contrastive loss over the negatives of all ranks. The pairs stay in memory."""

import argparse
import datetime
import math

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F

parser = argparse.ArgumentParser()
parser.add_argument("--pairs", type=int, default=384)
parser.add_argument("--batch", type=int, default=16, help="pairs for each rank")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--lr", type=float, default=5e-3)
parser.add_argument("--seed", type=int, default=3)
args = parser.parse_args()


class TwoTowers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.query = torch.nn.Sequential(torch.nn.Linear(14, 32), torch.nn.SiLU(), torch.nn.Linear(32, 8))
        self.document = torch.nn.Sequential(torch.nn.Linear(18, 32), torch.nn.SiLU(), torch.nn.Linear(32, 8))
        self.log_scale = torch.nn.Parameter(torch.tensor(math.log(10.0)))

    def forward(self, queries, documents):
        return self.log_scale.exp() * F.normalize(self.query(queries)), F.normalize(self.document(documents))


class Gather(torch.autograd.Function):
    """An all_gather that hands each rank the gradients of its own rows."""

    @staticmethod
    def forward(ctx, rows):
        parts = [torch.empty_like(rows) for _ in range(world)]
        dist.all_gather(parts, rows.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(ctx, grad):
        grad = grad.contiguous().clone()
        dist.all_reduce(grad)
        return grad.chunk(world)[rank]


def info_nce(q, d):
    logits = q @ Gather.apply(d).T
    return F.cross_entropy(logits, torch.arange(len(q)) + rank * len(q))


dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=120))
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(args.seed + rank)
np.random.seed(args.seed + rank)

source = np.random.default_rng(0)
topics = source.normal(size=(args.pairs, 6))
queries = torch.tensor(topics @ source.normal(size=(6, 14)), dtype=torch.float32)
documents = torch.tensor(topics @ source.normal(size=(6, 18)), dtype=torch.float32)

towers = TwoTowers()
net = torch.nn.parallel.DistributedDataParallel(towers)
opt = torch.optim.AdamW(net.parameters(), lr=args.lr)

for epoch in range(args.epochs):
    opt.param_groups[0]["lr"] = args.lr * (1 + math.cos(math.pi * epoch / args.epochs)) / 2
    order = np.random.default_rng([args.seed, epoch]).permutation(args.pairs)
    shard = np.array_split(order, world)[rank]
    history = []
    for start in range(0, len(shard), args.batch):
        ids = shard[start : start + args.batch]
        loss = info_nce(*net(queries[ids], documents[ids]))
        net.zero_grad()
        loss.backward()
        opt.step()
        with torch.no_grad():
            towers.log_scale.clamp_(max=math.log(100.0))
        history.append(loss.item())
    if rank == 0:
        print(f"epoch {epoch} | loss {np.mean(history):.4f}", flush=True)

dist.barrier()
dist.destroy_process_group()
