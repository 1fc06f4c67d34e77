"""Which of torch's functions get which hook. Nothing here imports torch, which may be half way through its import."""

from __future__ import annotations

import atexit
import os
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ddp_repros.instack.imports import after_import
from ddp_repros.instack.watcher import Settings, callers, hooks
from ddp_repros.instack.watcher.hooks import Around, State, wrap
from ddp_repros.instack.watcher.trace import Trace

_INIT_ARGUMENTS = ("backend", "init_method", "timeout", "world_size", "rank", "store")


def _end() -> None:
    if State.watcher:
        hooks.guarded(State.watcher.end)


def _begin(settings: Settings, rank: int, size: int, meeting: str | None) -> None:
    import multiprocessing.util

    from ddp_repros.instack.watcher.rank import Watcher

    _end()
    State.watcher = Watcher(settings, Trace(settings, rank, size, meeting))
    if meeting is not None:
        State.watcher.meet()
    atexit.unregister(_end)
    atexit.register(_end)
    # A process that multiprocessing has forked runs no exit handlers but these.
    multiprocessing.util.Finalize(None, _end, exitpriority=0)


def _meeting(given: dict[str, Any]) -> str:
    """The host is left out, since each node may know it by another name."""
    if (store := given.get("store")) is not None:
        store = getattr(store, "underlying_store", store)
        return str(getattr(store, "port", None) or getattr(store, "path", "store"))
    address = re.sub(r"\?.*", "", given.get("init_method") or "env://")
    return os.environ.get("MASTER_PORT", "") if address == "env://" else re.split(r"[:/]", address)[-1]


def _number(given: dict[str, Any], name: str) -> int:
    text = os.environ.get(name.upper(), "")
    value = given.get(name)
    return int(value) if value is not None and value >= 0 else int(text) if text.isdigit() else -1


def _attach_to_c10d(c10d: Any, settings: Settings) -> None:
    def on_init(_: object, /, *arguments: Any, **options: Any) -> Around:
        if c10d.is_initialized():
            return
        given = {**dict(zip(_INIT_ARGUMENTS, arguments)), **options}
        rank, size = _number(given, "rank"), _number(given, "world_size")
        # Where the numbers are known beforehand, a rank that never comes can be named.
        if is_known := 0 <= rank < size:
            _begin(settings, rank, size, _meeting(given))
        yield
        if not is_known or (rank, size) != (c10d.get_rank(), c10d.get_world_size()):
            _begin(settings, c10d.get_rank(), c10d.get_world_size(), _meeting(given))

    def on_destroy(_: object, /, group: Any = None) -> None:
        if group is None or group is c10d.group.WORLD:
            _end()

    wrap(c10d, "init_process_group", on_init, is_always=True)
    wrap(c10d, "destroy_process_group", on_destroy)
    for name in ("init_process_group", "destroy_process_group"):
        setattr(sys.modules["torch.distributed"], name, getattr(c10d, name))
    os.register_at_fork(after_in_child=lambda: setattr(State, "watcher", None))


def _attach_to_calls(distributed: Any) -> None:
    from ddp_repros.instack.watcher.calls import METHODS

    def handler_of(method: str) -> Callable[..., None]:
        def on_call(watcher: Any, group: Any, /, *arguments: Any, **options: Any) -> None:
            watcher.calls.on_method(method, group, (*arguments, *options.values()))

        return on_call

    def on_verify(watcher: Any, group: Any, tensors: Any, /, *_: Any, **__: Any) -> None:
        watcher.calls.note(group, "ddp_constructor", callers.places(), sized=tensors)

    def on_broadcast(watcher: Any, group: Any, tensors: Any, /, *_: Any, **__: Any) -> None:
        watcher.calls.note(group, "ddp_broadcast", callers.places(), sized=tensors)

    for method in METHODS.keys() & vars(distributed.ProcessGroup).keys():
        wrap(distributed.ProcessGroup, method, handler_of(method))
    wrap(distributed, "_verify_params_across_processes", on_verify)
    wrap(distributed, "_broadcast_coalesced", on_broadcast)


def _attach_to_ddp(ddp: Any) -> None:
    def on_init(watcher: Any, wrapper: Any, /, *_: Any, **__: Any) -> Around:
        yield
        watcher.wrappers.add(wrapper)

    def on_forward(watcher: Any, wrapper: Any, /, *inputs: Any, **named: Any) -> Any:
        return watcher.wrappers.on_forward(wrapper, (inputs, named))

    wrap(ddp, "__init__", on_init)
    wrap(ddp, "_run_ddp_forward", on_forward)
    wrap(ddp, "register_comm_hook", lambda watcher, wrapper, /, *_, **__: watcher.wrappers.on_comm_hook(wrapper))


def _attach_to_optimizers(base: Any, settings: Settings) -> None:
    from ddp_repros.instack.watcher.rank import optimizers

    def on_init(watcher: Any, optimizer: Any, /, *_: Any, **__: Any) -> None:
        optimizers[optimizer] = watcher.taken if watcher else 0
        if not hasattr(type(optimizer).step, "is_watched"):
            wrap(type(optimizer), "step", lambda watcher, optimizer, /, *_, **__: watcher.on_step(optimizer))
        # --steps holds for a process with no process group too.
        if settings.steps and not watcher:
            _begin(settings, 0, 1, None)

    wrap(base, "__init__", on_init, is_always=True)


def _attach_to_loaders(loaders: Any) -> None:
    from ddp_repros.instack.watcher.data import made_at

    def on_loader(_: object, loader: Any, /, *__: Any, **___: Any) -> None:
        made_at[loader] = callers.places()

    def on_init(watcher: Any, iterator: Any, /, loader: Any) -> None:
        watcher.data.begin_pass(iterator, loader)

    def on_reset(watcher: Any, iterator: Any, /, loader: Any, first_iter: bool = False) -> None:
        if not first_iter:
            watcher.data.begin_pass(iterator, loader)

    wrap(loaders.DataLoader, "__init__", on_loader, is_always=True)
    base = loaders._BaseDataLoaderIter
    wrap(base, "__init__", on_init)
    wrap(base, "_reset", on_reset)
    wrap(base, "_next_index", lambda watcher, iterator: watcher.data.on_index(iterator))
    wrap(base, "__next__", lambda watcher, iterator: watcher.data.on_batch(iterator))


def _attach_to_join(module: Any) -> None:
    def on_enter(watcher: Any, join: Any) -> None:
        if join._enable:
            watcher.trace.note("by-design", reason="Join lets the ranks take different numbers of steps")
            watcher.calls.is_joining = True

    def on_exit(watcher: Any, *_: Any) -> Around:
        try:
            yield
        finally:
            watcher.calls.is_joining = False

    wrap(module.Join, "__enter__", on_enter)
    wrap(module.Join, "__exit__", on_exit)


def _declare_local_sgd(module_name: str, class_name: str) -> None:
    def on_use(watcher: Any, /, *_: Any, **__: Any) -> None:
        watcher.trace.note("by-design", reason=f"{class_name} lets the ranks' weights differ between averagings")

    after_import(module_name, lambda module: hooks.guarded(lambda: wrap(vars(module)[class_name], "__init__", on_use)))


def _attach_to_torch(torch: Any, settings: Settings) -> None:
    if not torch.distributed.is_available():
        return
    _attach_to_calls(torch.distributed)
    _attach_to_ddp(torch.nn.parallel.DistributedDataParallel)
    _attach_to_optimizers(torch.optim.Optimizer, settings)
    _attach_to_loaders(torch.utils.data.dataloader)
    _attach_to_join(sys.modules["torch.distributed.algorithms.join"])
    _declare_local_sgd("torch.distributed.algorithms.model_averaging.averagers", "ModelAverager")
    _declare_local_sgd("accelerate.local_sgd", "LocalSGD")


def attach(name: str, module: ModuleType, settings: Settings) -> None:
    actions: dict[str, Callable[[], None]] = {
        "torch.autograd": lambda: wrap(module, "backward", lambda watcher, /, *_, **__: watcher.on_backward()),
        "torch.distributed.distributed_c10d": lambda: _attach_to_c10d(module, settings),
        "torch": lambda: _attach_to_torch(module, settings),
        "torch._dynamo": lambda: hooks.hide_from(module, sys.modules["torch"]),
    }
    hooks.guarded(actions[name])
