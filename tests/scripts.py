"""Small scripts for the harness to run."""

from textwrap import dedent

SET_UP = """
import os, sys, time
import torch
import torch.distributed as dist
rank, fixed = int(os.environ["RANK"]), "--fix" in sys.argv
dist.init_process_group("gloo")
"""
FINISH = """
print("done: got=1 right=1")
dist.barrier()
closing = dist.barrier(async_op=True)  # Held: gloo can deadlock at shutdown if its own thread frees this.
closing.wait()
dist.destroy_process_group()
"""


def header(number, signature="{ message = 'the documented failure' }", extra="", kind="error"):
    table = f"""[tool.ddp-repros]
id = "DDP{number}"
kind = "{kind}"
category = "library-bug"
library = "torch"
signature = [{signature}]
{extra}"""
    return "# /// script\n" + "".join(f"# {line}\n" for line in table.splitlines()) + '# ///\n"""A title"""\n'


def write(project, number, body="", finish=FINISH, **table):
    path = project / "repros" / f"ddp{number}_case_{number}.py"
    path.write_text(header(number, **table) + SET_UP + dedent(body) + finish)
    return path


def plain(path, body, finish=FINISH):
    path.write_text(SET_UP + dedent(body) + finish)
    return path


FIX = 'fixes = { mend = "Mend it." }'
FAILS = "if not fixed: raise RuntimeError('the documented failure')"
