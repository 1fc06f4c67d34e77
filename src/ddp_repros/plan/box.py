"""The GPUs that a request will run on, and which stacks they can run."""

from ddp_repros.base.errors import UserError
from ddp_repros.catalogue.matrix import Stack
from ddp_repros.environments import cuda_builds
from ddp_repros.machine import gpus
from ddp_repros.plan.request import Request


def require_gpus() -> tuple[gpus.Gpu, ...]:
    if found := gpus.visible():
        return tuple(found)
    hidden = " that CUDA_VISIBLE_DEVICES allows" if gpus.installed() else ""
    raise UserError(f"no NVIDIA GPU found{hidden}; to run on CPU, use `nox -s cpu_matrix` or `--device cpu`")


class Box:
    def __init__(self, device: str, ask_index: bool = True) -> None:
        self._gpus = require_gpus() if device == "cuda" else ()
        self._ask_index = ask_index
        self._reasons: dict[str, str | None] = {}

    def _why_unfit(self, stack: Stack) -> str | None:
        if self._gpus and stack.name not in self._reasons:
            self._reasons[stack.name] = cuda_builds.why_unfit(stack, self._gpus, self._ask_index)
        return self._reasons.get(stack.name)

    def fits(self, stack: Stack) -> bool:
        return not self._why_unfit(stack)

    def take(self, request: Request) -> Request:
        unfit = {stack.name: reason for stack in request.stacks if (reason := self._why_unfit(stack))}
        return request.replace(gpus=self._gpus, unfit=unfit)
