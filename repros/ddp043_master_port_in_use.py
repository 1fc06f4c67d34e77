# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.16.0", "numpy"]
#
# [tool.uv]
# exclude-newer = "2026-12-31T00:00:00Z"
#
# [tool.ddp-repros]
# id = "DDP043"
# kind = "error"
# category = "pitfall"
# library = "torch"
# sources = ["https://github.com/meta-pytorch/torchtune/issues/1025"]
# needs = { ranks = 1, max-ranks = 2 }
# signature = [{ message = 'The server socket has failed to listen on any local network address.*[Aa]ddress already in use' }]
# decide = "Is the error EADDRINUSE (errno 98), and does `ss -ltnp` show another process on the master port?"
# in-logs = [
#   { message = '(RuntimeError|DistNetworkError): The server socket has failed to listen.{0,200}address already in use', likely = true },
#   { message = 'RuntimeError: Address already in use' },
#   { message = 'Address already in use|EADDRINUSE', context = 'TCPStore|rendezvous|init_process_group|server socket' },
# ]
#
# [tool.ddp-repros.fixes]
# free-port = "Use a port that nobody holds."
# ///
"""The master port is already in use

Symptom: rank 0 fails in `init_process_group`, or torchrun before it starts any rank, because the server socket cannot
listen.

Cause: another job, or what is left of an earlier one, holds the port. Every job defaults to 29500.

Fix: choose a free port.

Note: a listening socket of the script's own, on loopback, stands in for the other job. Each rank forms a group of one.
"""

import argparse
import os
import socket

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["free-port"])
fix = parser.parse_args().fix

gpus = torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
# Under torchrun rank 0 would join the launcher's store instead of opening its own.
os.environ.pop("TORCHELASTIC_USE_AGENT_STORE", None)

with socket.create_server(("127.0.0.1", 0)) as other_job:
    port = other_job.getsockname()[1]
    if fix:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
    dist.init_process_group("nccl" if gpus else "gloo", init_method=f"tcp://127.0.0.1:{port}", rank=0, world_size=1)

sent, received = torch.tensor([1.0, 2.0], device=device), [torch.zeros(2, device=device)]
dist.all_gather(received, sent)

print(f"gathered: got={received[0].tolist()} right={sent.tolist()}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
