"""Start a cell's ranks, note how each ends, and leave no process behind. Both launchers come through here.

The harness prepares a folder with `script` (the path to run), a FIFO `N.out` for each rank's output, and the FIFO
`lifeline`, which it holds open while it wants the ranks alive. Each rank's events are appended to `N.events`.
A byte in the FIFO `N.ask` has a rank write its threads' frames to `N.frames`.
"""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import faulthandler
import gc
import json
import os
import resource
import select
import signal
import sys
import time
import traceback
import types

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
# torchrun's monitor interval, as the harness sets it.
GRACE = 0.1
MAX_TEXT = 1 << 16
prctl = ctypes.CDLL(None).prctl
launcher_main = sys.modules["__main__"]


def note(folder: str, rank: str, **event: object) -> None:
    with open(f"{folder}/{rank}.events", "a") as events:
        events.write(json.dumps({"time": time.monotonic(), **event}) + "\n")


def open_lifeline(path: str) -> int:
    """A descriptor that turns readable when the harness lets go; exits if it already has."""
    with contextlib.suppress(FileNotFoundError):
        lifeline = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.read(lifeline, 1)
        except BlockingIOError:
            return lifeline
    os._exit(1)


def fork_ranks(folder: str, ranks: list[str]) -> str | dict[int, str]:
    """In a new process, its rank. In the supervisor, the rank of each process ID."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    children = {}
    for rank in ranks:
        pid = os.fork()
        if pid == 0:
            prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
            output = os.open(f"{folder}/{rank}.out", os.O_WRONLY | os.O_NONBLOCK)
            os.set_blocking(output, True)
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.close(output)
            return rank
        children[pid] = rank
    return children


def kill_descendants() -> None:
    """Orphans fall to this process, a subreaper, so killing children until none is left reaches them all."""
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for pid in filter(str.isdigit, os.listdir("/proc")):
                with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as stat:
                    if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(pid), signal.SIGKILL)
            os.wait()


def supervise(folder: str, children: dict[int, str], lifeline: int) -> int:
    """Wait for the ranks, and as torchrun does end the others once one fails. Returns the first bad status."""

    def forward(number: int, _: object = None) -> None:
        for pid in children:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    woken, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGTERM, forward)
    signal.signal(signal.SIGALRM, lambda *_: forward(signal.SIGTERM))
    result = 0
    try:
        while children:
            pid, raw = os.waitpid(-1, os.WNOHANG)
            if pid in children:
                status = -os.WTERMSIG(raw) if os.WIFSIGNALED(raw) else os.WEXITSTATUS(raw)
                note(folder, children.pop(pid), status=status)
                if status and not result:
                    result = status
                    signal.setitimer(signal.ITIMER_REAL, GRACE)
            elif not pid:
                if lifeline in select.select([woken, lifeline], [], [])[0]:
                    return 1
                os.read(woken, 4096)
        return result
    finally:
        kill_descendants()


def all_frames(main_thread: int) -> list[list[tuple[str, int, str]]]:
    """Of every other thread, the main one first, each from its innermost frame outwards."""
    # A collection in here deadlocks some releases of Python, and would run the script's finalisers on this thread.
    collecting = gc.isenabled()
    gc.disable()
    try:
        innermost = sys._current_frames()
        del innermost[_thread.get_ident()]
        return [
            [(frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in traceback.walk_stack(top)]
            for _, top in sorted(innermost.items(), key=lambda item: (item[0] != main_thread, item[0]))
        ]
    finally:
        if collecting:
            gc.enable()


def answer_questions(folder: str, rank: str, main_thread: int) -> None:
    """A thread's work. It holds the GIL while it looks; faulthandler does not, and so can crash a running rank."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    with contextlib.suppress(OSError):
        questions = os.open(f"{folder}/{rank}.ask", os.O_RDWR)
        while os.read(questions, 4096):
            with open(f"{folder}/{rank}.partial", "w") as file:
                json.dump(all_frames(main_thread), file)
            os.replace(file.name, f"{folder}/{rank}.frames")


def default_backend() -> str:
    """torch keeps this name after the process group has gone."""
    return str(getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_backend", None) or "")


def run_script(folder: str, rank: str, arguments: list[str]) -> None:
    """Run the script as `python SCRIPT ARGUMENTS` would."""
    with open(f"{folder}/script") as file:
        path = file.read()
    faulthandler.enable()
    # Not through `threading`, where the script would see it.
    _thread.start_new_thread(answer_questions, (folder, rank, _thread.get_ident()))
    pid = os.getpid()
    note(folder, rank, pid=pid)
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = path
    sys.argv = [path, *arguments]
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    try:
        with open(path, "rb") as source:
            code = compile(source.read(), path, "exec", dont_inherit=True)
        exec(code, vars(main))
    except SystemExit as leaving:
        if leaving.code not in (None, 0) and os.getpid() == pid:
            note(folder, rank, exit=str(leaving.code)[:MAX_TEXT] if isinstance(leaving.code, str) else "")
        raise
    except BaseException as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        if os.getpid() == pid:
            raised = time.monotonic()
            message = "".join(traceback.format_exception_only(type(error), error))
            trace = "".join(traceback.format_exception(type(error), error, frames))
            note(folder, rank, time=raised, exception=message[:MAX_TEXT], traceback=trace[-MAX_TEXT:])
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)
    finally:
        if os.getpid() == pid:
            note(folder, rank, backend=default_backend())


def main() -> None:
    """What torchrun starts for each rank. It ends as its rank did, so that torchrun sees the truth."""
    folder = os.environ.pop("DDP_REPROS_CELL")
    lifeline = open_lifeline(f"{folder}/lifeline")
    forked = fork_ranks(folder, [os.environ["RANK"]])
    if isinstance(forked, str):
        os.close(lifeline)
        return run_script(folder, forked, sys.argv[1:])
    status = supervise(folder, forked, lifeline)
    if status < 0:
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


if __name__ == "__main__":
    main()
