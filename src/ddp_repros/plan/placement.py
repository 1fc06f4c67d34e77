"""How a cell's ranks are spread over nodes and GPUs. Pure: it reserves and starts nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from ddp_repros.base.model import Backend
from ddp_repros.base.words import count
from ddp_repros.catalogue.header import Needs
from ddp_repros.machine.gpus import Gpu


@dataclass(frozen=True)
class Placement:
    # The ranks of each node.
    nodes: tuple[int, ...]
    backend: Backend
    gpus: int = 0
    # Why this box or request cannot run the cell.
    obstacle: str | None = None

    @property
    def ranks(self) -> int:
        return sum(self.nodes)

    @property
    def shares_gpu(self) -> bool:
        return 0 < self.gpus < self.ranks

    @property
    def shares_over_nccl(self) -> bool:
        """NCCL takes ranks on one GPU only where it sees them as on different hosts."""
        return self.shares_gpu and self.backend == "nccl" and len(self.nodes) > 1

    def gpus_of_nodes(self) -> list[list[int]]:
        """For each node, its GPUs' places among the cell's. They are dealt out in turn."""
        return [
            [place % self.gpus for place in range(end - size, end)][: self.gpus] if self.gpus else []
            for size, end in zip(self.nodes, accumulate(self.nodes), strict=True)
        ]


def split(ranks: int, nodes: int) -> tuple[int, ...]:
    """As evenly as can be, the first nodes taking the rest."""
    return tuple(ranks // nodes + (node < ranks % nodes) for node in range(nodes))


def left_to_the_script(needs: Needs, gpus: Sequence[Gpu]) -> Placement:
    """It gets all the GPUs, as it would by hand. Its rank count is known only once it has run."""
    return Placement((len(gpus),), "nccl", len(gpus)) if gpus else Placement((needs.ranks,), "gloo")


def on_cpu(needs: Needs, ranks: int | None, nodes: int | None) -> Placement:
    """`ranks` and `nodes` are what was asked for, if anything."""
    agents = nodes or needs.node_count or 1
    total = ranks or max(needs.ranks, agents)
    asked = Placement(split(total, min(agents, total)), "gloo")
    if needs.node_count not in (None, agents):
        return replace(asked, obstacle=f"does not run on {count(agents, 'node')}")
    if total not in needs.rank_counts:
        return replace(asked, obstacle=f"does not run on {count(total, 'rank')}")
    return replace(asked, nodes=tuple(node.ranks for node in needs.listed_nodes) or asked.nodes)


def on_cuda(
    needs: Needs, ranks: int | None, nodes: int | None, gpus: Sequence[Gpu], nccl_can_share: bool = True
) -> Placement:
    """With fewer GPUs than ranks: NCCL on shared GPUs, or else fewer ranks, or else gloo on shared GPUs."""
    asked = on_cpu(needs, ranks, nodes)
    asked = replace(asked, backend=needs.backend or "nccl", gpus=min(asked.ranks, len(gpus)))
    exclusive = any(gpu.exclusive for gpu in gpus)
    if asked.obstacle:
        return asked
    if exclusive and needs.shares_gpu:
        return replace(asked, obstacle="puts several processes on one GPU, which exclusive compute mode forbids")
    if not asked.shares_gpu:
        return asked

    fewest = min(needs.gpus or asked.ranks, asked.ranks)
    is_free_to_move = not (nodes or needs.node_count)
    if asked.backend == "nccl" and nccl_can_share and not exclusive and len(gpus) >= (needs.gpus or 1):
        if is_free_to_move:
            return replace(asked, nodes=(1,) * asked.ranks)
        if len(gpus) >= max(asked.nodes):
            return asked
    if len(asked.nodes) == 1 and not ranks and len(gpus) in needs.rank_counts:
        return replace(asked, nodes=(len(gpus),))
    # A script turns to gloo when its own node is short of GPUs, so on several nodes it would not.
    if not exclusive and len(gpus) >= fewest and (len(asked.nodes) == 1 or needs.backend == "gloo"):
        return replace(asked, backend=needs.backend or "gloo")
    wanted = fewest if len(gpus) < fewest and not exclusive else asked.ranks
    return replace(asked, obstacle=f"needs {wanted} GPUs" + (", as these are in exclusive mode" if exclusive else ""))
