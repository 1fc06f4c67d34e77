"""See a run's tasks through the queue: submit, show progress, and submit again what was cut short."""

import json
import time
from collections import Counter
from collections.abc import Callable, Sequence

from ddp_repros.base.errors import UserError
from ddp_repros.base.files import write_atomically
from ddp_repros.base.words import count
from ddp_repros.run.slurm.slurm import Queue, Resources, State, Unreachable
from ddp_repros.run.slurm.task import ATTEMPTS, Task

# Seconds between two questions to the controller: brief while things change, then longer.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 15
_FORGOTTEN = State("UNKNOWN")


class Follower:
    def __init__(self, queue: Queue, tasks: Sequence[Task], resources: Resources, say: Callable[[str], None]) -> None:
        self._queue, self._resources, self._say = queue, resources, say
        self._tasks = {task.stack.name: task for task in tasks}
        self._file = queue.logs / "jobs.json"
        # Stack name -> its job IDs, the latest last.
        self._jobs: dict[str, list[str]] = json.loads(self._file.read_text()) if self._file.exists() else {}
        self._relayed: Counter[str] = Counter()
        self._open = set(self._tasks)
        # Stack name -> why its task was given up.
        self.lost: dict[str, str] = {}

    def _submit(self, names: list[str]) -> None:
        jobs = self._queue.submit([self._tasks[name] for name in names], self._resources)
        for name, job in zip(names, jobs, strict=True):
            self._jobs.setdefault(name, []).append(job)
        write_atomically(self._file, json.dumps(self._jobs))
        self._say(f"Submitted job {jobs[0].partition('_')[0]}: {count(len(names), 'task')} ({', '.join(names)}).")

    def _relay(self, name: str) -> None:
        file = self._tasks[name].progress_file
        lines = file.read_text(encoding="utf-8", errors="replace").split("\n")[:-1] if file.exists() else []
        for line in lines[self._relayed[name] :]:
            self._say(f"{name}: {line}")
        self._relayed[name] = len(lines)

    def _give_up(self, name: str, reason: str) -> None:
        self._open.remove(name)
        self.lost[name] = f"{reason}\n{self._queue.last_words(self._jobs[name][-1])}"
        self._say(f"{name}: {self.lost[name]}")

    def _is_due(self, name: str, states: dict[str, State]) -> bool:
        """Takes note of a task that has left the queue, and says whether to submit it."""
        jobs = self._jobs.get(name, [])
        state = states.get(jobs[-1], _FORGOTTEN) if jobs else _FORGOTTEN
        if not (state is _FORGOTTEN or state.has_ended):
            return False
        if self._tasks[name].is_finished:
            self._open.remove(name)
        elif state.name == "CANCELLED":
            self._give_up(name, "its Slurm task was cancelled")
        elif len(jobs) >= ATTEMPTS:
            self._give_up(name, f"its Slurm task did not finish in {ATTEMPTS} attempts; the last state was {state}")
        elif jobs:
            self._say(
                f"{name}: job {jobs[-1]} did not finish ({state}); attempt {len(jobs) + 1} of {ATTEMPTS} follows."
            )
        return name in self._open

    def _step(self) -> str:
        """One look at the queue; returns where the run stands."""
        states = self._queue.states()
        noted = {job for jobs in self._jobs.values() for job in jobs}
        if strays := [job for job, state in states.items() if job not in noted and not state.has_ended]:
            # Left by a submitter that was killed; each holds a task's folder until it has gone.
            self._queue.cancel(*strays)
            return f"Slurm: waiting for {count(len(strays), 'cancelled task')} to end."
        waiting = [name for name in self._tasks if name in self._open]
        for name in waiting:
            self._relay(name)
        if due := [name for name in waiting if self._is_due(name, states)]:
            try:
                self._submit(due)
            except UserError as refusal:
                # The tasks in the queue are still worth following.
                if not all(name in self._jobs for name in due):
                    raise
                for name in due:
                    self._give_up(name, str(refusal))
        tally = Counter(str(states.get(self._jobs[name][-1], "pending")) for name in waiting if name in self._open)
        tally.update({"finished": len(self._tasks) - len(self._open) - len(self.lost), "given up": len(self.lost)})
        return f"Slurm: {', '.join(f'{number} {state}' for state, number in tally.items() if number)}."

    def follow(self) -> None:
        said, pause = "", 0.0
        while self._open:
            time.sleep(pause)
            try:
                standing = self._step()
            except Unreachable as error:
                if not self._jobs:
                    raise UserError(f"Slurm does not answer: {error}") from None
                standing = f"Slurm does not answer; still trying: {error}"
            pause = min(pause * 1.1, _LONGEST_PAUSE) if standing == said else _SHORTEST_PAUSE
            if standing != said:
                self._say(said := standing)

    def cancel(self) -> None:
        """Afterwards the same command starts its attempts anew."""
        # First, since nox kills its child soon after Ctrl-C. A job that survives is then cancelled as a stray.
        self._file.unlink(missing_ok=True)
        try:
            self._queue.cancel()
        except Unreachable as error:
            self._say(f"Could not cancel the jobs ({error}); try: scancel --name={self._queue.name}")
        else:
            self._say("Cancelled this run's Slurm jobs.")
