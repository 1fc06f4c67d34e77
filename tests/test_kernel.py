"""What is read of a sleeping thread, on real threads."""

import queue
import select
import socket
import struct
import threading
import time

import pytest
from conftest import wait_for

from ddp_repros.instack import kernel


def receive(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("qq", 50, 0))
    connection.recv(1)


def poll(connection):
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    poller.poll(50_000)


@pytest.mark.parametrize(
    ("sleep", "timeout"),
    [
        (lambda _: time.sleep(50), 50),
        (lambda _: threading.Event().wait(50), 50),
        (lambda connection: select.select([connection], [], [], 50), 50),
        (poll, 50),
        (receive, 50),
        (lambda connection: connection.recv(1), None),
        (lambda _: queue.SimpleQueue().get(), None),
    ],
)
def test_a_wait_gives_its_timeout_and_is_not_taken_for_torchs(sleep, timeout):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        thread, code = threading.Thread(target=sleep, args=[theirs], daemon=True), kernel.Code()
        thread.start()

        def settled():
            before = kernel.wait_of(thread.native_id, code)
            time.sleep(0.05)
            after = kernel.wait_of(thread.native_id, code)
            return after if after["call"] != "running" and after["sleeps"] == before["sleeps"] else None

        wait = wait_for(settled)
        assert wait["timeout"] == (timeout and pytest.approx(timeout, abs=20))
        assert wait["python_callers"] > wait["torch_callers"] == 0
