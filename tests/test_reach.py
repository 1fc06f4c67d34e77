"""Which threads could still set a stuck rank going, on real threads and a stand-in for torch.distributed."""

import functools
import logging
import os
import queue
import sys
import threading
import traceback
import types

import pytest
from conftest import wait_for

from ddp_repros.instack.reach import may_release

dist = types.ModuleType("torch.distributed")
exec("def send(): pass\ndef get_rank(): return 0", vars(dist))
jobs = queue.Queue()
jobs.put(dist.send)


class Reporter:
    def log(self):
        logging.getLogger("beat").debug("rank %d", dist.get_rank())

    def tell(self):
        dist.send()


def logs(gate):
    gate.wait()
    Reporter().log()


def tells(gate):
    gate.wait()
    Reporter().tell()


def calls(gate, action):
    gate.wait()
    action()


def works_off_a_queue(gate):
    gate.wait()
    jobs.get()()


def signals(gate):
    if not gate.wait():
        os.kill(os.getpid(), 0)


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (logs, False),
        (functools.partial(calls, action=Reporter().log), False),
        (tells, True),
        (functools.partial(calls, action=lambda: dist.send()), True),
        (works_off_a_queue, True),
        (signals, True),
    ],
)
def test_the_names_in_a_threads_code_are_followed(work, expected):
    gate = threading.Event()
    thread = threading.Thread(target=work, args=[gate])
    thread.start()
    try:
        wait_for(lambda: sys._current_frames()[thread.ident].f_code.co_name == "wait")
        assert may_release(frame for frame, _ in traceback.walk_stack(sys._current_frames()[thread.ident])) == expected
    finally:
        gate.set()
        thread.join()
