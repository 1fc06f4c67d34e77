"""What a job's own collectives say of its design. Each function gives the reason why its ranks may differ, if any."""

from collections.abc import Iterator, Sequence
from math import prod

from ddp_repros.judge.traces.events import Kind
from ddp_repros.judge.traces.ranks import Ranks

# A flat tensor of this many elements is taken for a bucket of weights or gradients, whatever the model's size.
BUCKET = 1 << 18
# More than a few metrics.
_ACTIVATIONS = 16


def _in_training(ranks: Ranks) -> Iterator[Kind]:
    return (kind for kind in ranks.made if kind.is_training and ("float" in kind.dtype or "complex" in kind.dtype))


def reduces_by_hand(ranks: Ranks) -> bool:
    return any(kind.holds == "gradients" for kind in _in_training(ranks))


def of_weights(ranks: Ranks) -> str | None:
    if ranks.by_design:
        return ranks.by_design
    if any(kind.holds == "weights" for kind in _in_training(ranks)):
        return "the job sends its weights between the ranks itself, as local SGD and ZeRO do"
    return None


def of_copies(ranks: Ranks, shapes: Sequence[Sequence[int]]) -> str | None:
    """`shapes` are the parameters'."""
    total, largest = sum(map(prod, shapes)), tuple(max(shapes, key=prod))
    for kind in _in_training(ranks):
        is_flat = kind.shape is not None and len(kind.shape) == 1 and kind.elements > 1
        is_whole = kind.elements == total or (kind.operation != "all_gather" and kind.elements >= min(total, BUCKET))
        if not kind.holds and ((is_flat and is_whole) or (kind.shape == largest and kind.elements > 1)):
            return "the ranks exchange tensors as large as their weights, as local SGD and sharded training do"
    return None


def of_activations(ranks: Ranks, unseen_calls: int = 0) -> str | None:
    """`unseen_calls` is how many more there were at the last sample than at the first."""
    steps = max(rank.steps for rank in ranks.values())
    kinds = [kind for kind in ranks.made if not kind.holds and "float" in kind.dtype]
    is_parallel = any(kind.operation in ("send", "recv", "all_to_all", "reduce_scatter") for kind in kinds)
    large = (kind for kind in kinds if kind.elements > _ACTIVATIONS and len(kind.shape or ()) > 1)
    if (
        is_parallel
        or unseen_calls >= max(1, steps / 2)
        or sum(ranks.made[kind] for kind in large) >= steps * len(ranks) / 2 > 0
    ):
        return "the ranks exchange more than gradients, as in tensor, pipeline and sharded training"
    return None
