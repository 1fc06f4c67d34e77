"""What one process keeps from cell to cell: a stack's environments and its warm servers."""

import pickle
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar, cast

from filelock import FileLock

from ddp_repros.base.fingerprint import fingerprint
from ddp_repros.catalogue.matrix import Stack
from ddp_repros.environments import build, store, uv
from ddp_repros.environments.environment import Environment, Facts
from ddp_repros.judge.checks import Tally
from ddp_repros.launch.observation import Launch, Observation
from ddp_repros.launch.observe import observe
from ddp_repros.launch.warm import Servers
from ddp_repros.run.runfolder import Note, RunFolder

T = TypeVar("T")


@dataclass(frozen=True)
class Ready:
    environment: Environment
    facts: Facts
    state: str


class Workbench:
    """`scratch` is shared by all the run's workers. `stacks` are those to be built, in their order."""

    def __init__(self, folder: RunFolder, scratch: Path, stacks: Sequence[Stack] = ()) -> None:
        self.folder, self._scratch, self._stacks = folder, scratch, stacks
        self._servers = Servers(scratch)
        self._held = ExitStack()
        self._stack_name: str | None = None
        self._ready: dict[object, Ready] = {}

    def close(self) -> None:
        self._servers.close()
        self._held.close()
        self._ready.clear()

    def once(self, key: object, compute: Callable[[], T]) -> T:
        """One answer for all the run's workers."""
        memo = self._scratch / fingerprint(key)
        with FileLock(f"{memo}.lock", poll_interval=0.01):
            if not memo.exists():
                memo.with_suffix(".partial").write_bytes(pickle.dumps(compute()))
                memo.with_suffix(".partial").replace(memo)
            return cast(T, pickle.loads(memo.read_bytes()))

    def observe(self, launch: Launch, expressions: Iterable[str] = ()) -> tuple[Observation, Tally]:
        checks = Tally(launch.ranks, expressions)
        return observe(launch, self._servers, self._scratch, checks.feed), checks

    def _note_doubts(self, stack: Stack, facts: Facts) -> None:
        if stack.date and not build.is_dated(stack):
            self.folder.note(Note(f"{stack.name}: {build.UNDATED}"))
        if stack.interpreter:
            return
        fails = self.folder.request.record
        if facts.loads_foreign_nccl:
            text = f"{stack.name} loads NCCL {facts.nccl} in place of its own, so its cells cannot be recorded"
            self.folder.note(Note(f"{text}: see LD_PRELOAD and LD_LIBRARY_PATH", fails))
        for name, pin in stack.pins.items():
            if not facts.meets(f"{name}=={pin}"):
                text = f"{stack.name} has {name} {facts.packages.get(name, 'missing')} in place of its own {pin}"
                self.folder.note(Note(f"{text}: see PYTHONPATH, or `ddp-repros cache --clear`", fails))

    def _inspect(self, stack: Stack, reinstall: tuple[str, ...], is_for_user: bool) -> Ready | uv.BuildError:
        try:
            with build.borrow(stack, reinstall) as borrowed:
                environment = replace(borrowed, is_for_user=is_for_user)
                state = stack.state or environment.state()
                ready = Ready(environment, environment.facts(state), state)
        except uv.BuildError as error:
            return error
        self._note_doubts(stack, ready.facts)
        return ready

    def _build_ahead(self, current: Stack) -> None:
        """The first worker to reach a stack builds the next one meanwhile."""

        def prepare(stack: Stack) -> None:
            # A cell meets the same fault, and reports it.
            with suppress(uv.BuildError, OSError), closing(Workbench(self.folder, self._scratch)) as bench:
                bench.prepare(stack)

        following = {earlier.name: later for earlier, later in zip(self._stacks, self._stacks[1:], strict=False)}
        # Two torches have to fit at once.
        if current.name in following and store.budget(0) > 2 * store.TORCH_BYTES:
            thread = threading.Thread(target=prepare, args=[following[current.name]], daemon=True)
            self.once([current.name, "ahead"], thread.start)

    def prepare(self, stack: Stack, reinstall: tuple[str, ...] = (), is_for_user: bool = False) -> Ready:
        if stack.name != self._stack_name:
            self.close()
            self._stack_name = stack.name
        key = stack.name, stack.extras, reinstall, is_for_user
        if key not in self._ready:
            answer = self.once(key, lambda: self._inspect(stack, reinstall, is_for_user))
            if isinstance(answer, uv.BuildError):
                raise answer
            self._held.enter_context(build.borrow(stack, reinstall))
            self._ready[key] = answer
            self._build_ahead(stack)
        return self._ready[key]
