"""`new`."""

import re

from ddp_repros.base import paths
from ddp_repros.base.errors import UserError
from ddp_repros.catalogue import matrix, script

TEMPLATE = '''\
# /// script
# requires-python = "=={python}.*"
# dependencies = ["torch=={torch}", "numpy"]
#
# [tool.uv]
# exclude-newer = "{date}T00:00:00Z"
#
# [tool.ddp-repros]
# id = "{id}"
# kind = "error"
# category = "library-bug"
# library = "torch"
# sources = []
# signature = [{{ message = 'TODO: the distinctive words of the exception' }}]
#
# [tool.ddp-repros.fixes]
# my-fix = "TODO: the change, in a sentence."
# ///
"""TODO: the title

Symptom: TODO

Cause: TODO

Fix: TODO
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--fix", choices=["my-fix"])
fix = parser.parse_args().fix

rank, ranks, gpus = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
if gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

# TODO: make this healthy step fail, unless `fix` is set.
model = torch.nn.Linear(1, 1, bias=False).to(device)
ddp = DistributedDataParallel(model)
ddp(torch.full((1,), rank + 1.0, device=device)).sum().backward()

print(f"gradient: got={{model.weight.grad.item()}} right={{(ranks + 1) / 2}}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
'''


def main(slug: str) -> None:
    if paths.root() == paths.PACKAGED:
        raise UserError("`new` adds a file to repros/: run it in a checkout")
    slug = slug.lower().replace("_", "-")
    if not re.fullmatch(r"(?=.{1,60}$)[a-z0-9]+(-[a-z0-9]+)*", slug):
        raise UserError(f"{slug!r}: a slug is up to 60 letters, digits and hyphens, such as gradient-penalty")
    files = script.catalogue_files()
    for path in files:
        if script.slug(path) == slug:
            raise UserError(f"{paths.from_here(path)} has this slug already")
    # The record counts too: the ID of a repro that was removed is not used again.
    names = (path.name for path in (*files, *paths.recorded().glob("*.json")))
    number = 1 + max((int(found[1]) for name in names if (found := re.match(r"(?i)ddp(\d+)", name))), default=0)
    stack, repro_id = matrix.load().newest, f"DDP{number:03}"
    path = paths.root() / "repros" / f"{repro_id.lower()}_{slug.replace('-', '_')}.py"
    with path.open("x") as file:
        file.write(TEMPLATE.format(id=repro_id, python=stack.python, torch=stack.pins["torch"], date=stack.date))
    print(paths.from_here(path))
