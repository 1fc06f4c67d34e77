"""The text of a new repro."""

import ast
from dataclasses import dataclass

from ddp_repros.catalogue import script
from ddp_repros.catalogue.matrix import Stack
from ddp_repros.catalogue.repro import Repro

_HEAD = '''\
# /// script
# requires-python = "=={python}.*"
# dependencies = ["torch=={torch}", "numpy"]
#
# [tool.uv]
# exclude-newer = "{date}T00:00:00Z"
#
# [tool.ddp-repros]
# id = "{id}"
# kind = "{kind}"
# category = "library-bug"
# library = "torch"
# sources = []
# signature = [{signature}]
#
# [tool.ddp-repros.fixes]
# my-fix = "TODO: the change, in a sentence."
# ///
"""TODO: the title

Symptom: TODO

Cause: TODO

Fix: TODO
"""

'''
_CODE = """\
import argparse
import os
from datetime import timedelta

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
backend = "nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo"
dist.init_process_group(backend, timeout=timedelta(seconds=60))

# TODO: {task}, unless `fix` is set.
model = torch.nn.Linear(1, 1, bias=False).to(device)
ddp = DistributedDataParallel(model)
ddp(torch.full((1,), rank + 1.0, device=device)).sum().backward()

print(f"gradient: got={{model.weight.grad.item()}} right={{(ranks + 1) / 2}}")
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
"""
_TO_ADAPT = """\
# TODO: cut this down to about 40 lines, and apply the fix when the script gets `--fix my-fix`.
# TODO: end by printing a check against an independent right answer, such as "gradient: got=1.0 right=1.5".
"""


@dataclass(frozen=True)
class _Kind:
    signature: str
    task: str


_KINDS = {
    "error": _Kind("{ message = 'TODO: the distinctive words of the exception' }", "make this healthy step raise"),
    "crash": _Kind(
        "{ signal = \"SIGSEGV\", frame = 'TODO: the function in which it dies' }", "make this healthy step kill a rank"
    ),
    "hang": _Kind(
        "\n#   { device = \"cpu\", hang = ['TODO: where one rank waits', 'TODO: where the others wait'] },"
        "\n#   { device = \"cuda\", hang = ['OpType=(ALLREDUCE|BARRIER)'] },\n# ",
        "make the ranks wait for each other in this healthy step",
    ),
    "silent": _Kind(
        "{ wrong = \"label == 'TODO: say how the value is wrong, as in close(got, rank + 1)'\" }",
        "make this healthy step give a wrong value",
    ),
}


def _code_of(origin: Repro) -> str:
    """A user's script, whose own block and first line would clash with the header. Its docstring becomes comments."""
    lines = origin.source.splitlines(keepends=True)
    if (docstring := ast.get_docstring(origin.tree)) is not None:
        own, prose = origin.tree.body[0], docstring.splitlines()
        lines[own.lineno - 1 : own.end_lineno] = [f"# {line}".rstrip() + "\n" for line in prose]
    if lines and lines[0].startswith("#!"):
        del lines[0]
    return script.without_block("".join(lines)).strip("\n") + "\n"


def text(repro_id: str, kind: str, stack: Stack, origin: Repro | None = None) -> str:
    """`origin` is a script of the user's, to start from."""
    pins = {"python": stack.python, "torch": stack.pins["torch"], "date": stack.date}
    head = _HEAD.format(id=repro_id, kind=kind, signature=_KINDS[kind].signature, **pins)
    return head + (_CODE.format(task=_KINDS[kind].task) if origin is None else _TO_ADAPT + _code_of(origin))
