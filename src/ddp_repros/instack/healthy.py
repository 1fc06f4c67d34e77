"""One ordinary DDP step, which a stack must get right before its cells count. The argument is the backend."""

import os
import sys
from datetime import timedelta

import torch
import torch.distributed as dist

if __name__ == "__main__":
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    device = torch.device("cpu")
    if os.environ["CUDA_VISIBLE_DEVICES"]:
        # A repro that saw fewer GPUs would fall back to gloo or the CPU, under the name of a CUDA cell.
        gpus = len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))
        print(f"GPUs: got={torch.cuda.device_count()} right={gpus}")
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus)
        torch.cuda.set_device(device)
    dist.init_process_group(sys.argv[1], timeout=timedelta(seconds=60))
    model = torch.nn.Linear(1, 1, bias=False).to(device)
    ddp = torch.nn.parallel.DistributedDataParallel(model)
    ddp(torch.full((1,), rank + 1.0, device=device)).sum().backward()
    print(f"gradient: got={model.weight.grad.item()} right={(ranks + 1) / 2}")
    closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
    closing.wait()
    dist.destroy_process_group()
