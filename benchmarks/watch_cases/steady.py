"""Train for a number of steps, and print the time of a step and the peak memory. It measures what watching costs."""

import argparse
import json
import resource
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
parser.add_argument("--layers", type=int)
parser.add_argument("--width", type=int)
parser.add_argument("--batch", type=int)
options = parser.parse_args()

dist.init_process_group("gloo")
torch.manual_seed(0)
rows = TensorDataset(torch.randn(8192, options.width), torch.randint(10, (8192,)))
sampler = DistributedSampler(rows)
loader = DataLoader(rows, batch_size=options.batch, sampler=sampler)
layers = [
    part
    for _ in range(options.layers)
    for part in (nn.Linear(options.width, options.width), nn.LayerNorm(options.width))
]
model = DistributedDataParallel(nn.Sequential(*layers, nn.Linear(options.width, 10)))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)


def batches():
    for epoch in range(options.steps):
        sampler.set_epoch(epoch)
        yield from loader


# The time in the hooks is taken by itself too, since it is far less than a run's noise.
hooks, in_hooks = sys.modules.get("ddp_repros.instack.watcher.hooks"), [0.0]
if hooks:
    guarded = hooks.guarded

    def timed(*arguments):
        began = time.thread_time()
        try:
            return guarded(*arguments)
        finally:
            in_hooks[0] += time.thread_time() - began

    hooks.guarded = timed

started = time.perf_counter()
for _, (x, y) in zip(range(options.steps), batches(), strict=False):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    dist.all_reduce(loss.detach())
seconds = time.perf_counter() - started
if dist.get_rank() == 0:
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps({"step": seconds / options.steps, "hooks": in_hooks[0] / options.steps, "megabytes": megabytes}))
dist.barrier()
dist.destroy_process_group()
