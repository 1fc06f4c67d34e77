"""A small job for `watch`. Its arguments name what it does besides training, and with no RANK it forks two ranks."""

import hashlib
import os
import random
import resource
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

SECRET = 1234.5


def hold_until(name):
    while not Path(name).exists():
        time.sleep(0.05)


def misbehave(rank):
    if "full-disk" in sys.argv and rank == 1:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))
    if "broken-hook" in sys.argv:
        sys.modules["ddp_repros.instack.watcher.prints"].digest = None
    if "slow" in sys.argv and rank == 1:
        hold_until("go")
    if "deadlock" in sys.argv:
        dist.recv(torch.zeros(1), src=1 - rank)


def train(rank, address):
    dist.init_process_group("gloo", init_method=address, rank=rank, world_size=2)
    torch.manual_seed(0)
    random.seed(0)
    rows = TensorDataset(torch.randn(64, 8).index_fill(1, torch.tensor(0), SECRET), torch.randn(64, 1))
    sampler = DistributedSampler(rows)
    loader = DataLoader(rows, batch_size=4, sampler=sampler)
    model = DistributedDataParallel(torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(8, 1)))
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(3):
        sampler.set_epoch(epoch)
        for x, y in loader:
            optimizer.zero_grad()
            output = model.module(x) if "past-wrapper" in sys.argv else model(x)
            (output - y).square().mean().backward()
            optimizer.step()
            os.write(1, b"step of rank %d\n" % rank)
        if epoch == 0:
            misbehave(rank)
    if "linger" in sys.argv:
        hold_until("go")
    state = [each.tolist() for each in (*model.parameters(), torch.get_rng_state())], random.getstate()
    os.write(1, f"state of rank {rank}: {hashlib.sha256(repr(state).encode()).hexdigest()}\n".encode())
    closing = dist.barrier(async_op=True)
    closing.wait()
    dist.destroy_process_group()
    os._exit(0)


if __name__ == "__main__":
    torch.set_num_threads(1)
    store = Path(os.environ.get("STORE", f"store-{os.getpid()}")).absolute().as_uri()
    if "RANK" in os.environ:
        train(int(os.environ["RANK"]), store)
    torch.multiprocessing.start_processes(train, (store,), nprocs=2, start_method="fork")
    print("after training")
