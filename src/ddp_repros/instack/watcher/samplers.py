"""What a loader's samplers and data set say of themselves. None of the user's code is run for it but `len`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import data

from ddp_repros.instack.watcher import prints

# The libraries' own, which between them draw each row once.
_PLAIN = {
    "BatchSampler",
    "BatchSamplerShard",
    "DistributedSampler",
    "RandomSampler",
    "SeedableRandomSampler",
    "SequentialSampler",
}
_LIBRARIES = ("torch.", "accelerate.", "transformers.", "lightning", "pytorch_lightning.", "datasets.")


def _own(value: object) -> dict[str, Any]:
    return getattr(value, "__dict__", {})


def _is_of_a_library(value: object) -> bool:
    return type(value).__module__.startswith(_LIBRARIES)


def _layers(sampler: Any) -> Iterator[Any]:
    """From the outermost inwards. Lightning keeps the sampler that it wraps in a data set."""
    for _ in range(8):
        yield sampler
        own = _own(sampler)
        inner = (own.get("batch_sampler"), own.get("sampler"), _own(own.get("dataset")).get("_sampler"))
        if (sampler := next((each for each in inner if each is not None), None)) is None:
            return


def _parts(layer: Any) -> int:
    """Into how many shards it cuts what it is given."""
    if isinstance(layer, data.DistributedSampler):
        return int(_own(layer).get("num_replicas", 1))
    return int(_own(layer).get("num_processes", 1)) if type(layer).__name__ == "BatchSamplerShard" else 1


def _draws(layer: Any) -> bool:
    """Whether it picks rows at random, with no promise to cover them."""
    own = _own(layer)
    return (
        isinstance(layer, data.WeightedRandomSampler) or own.get("replacement") is True or bool(own.get("_num_samples"))
    )


def _shuffles(layer: Any) -> bool:
    if isinstance(layer, (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)):
        return True
    if isinstance(shuffle := _own(layer).get("shuffle"), bool):
        return shuffle
    return hasattr(type(layer), "set_epoch") and not _is_of_a_library(layer)


def _seed(layer: Any) -> int | None:
    own = _own(layer)
    if type(layer) is data.DistributedSampler and own["shuffle"]:
        return int(own["seed"] + own["epoch"])
    return own.get("initial_seed") if type(layer).__name__ == "SeedableRandomSampler" else None


def _selection(indices: Any, whole: int) -> dict[str, Any]:
    return {"digest": prints.digest(repr(sorted(map(int, indices[:64]))).encode()), "share": len(indices) / whole}


def _part_taken(dataset: Any, sampler: Any, length: int) -> dict[str, Any] | None:
    """Which part of some larger data the rank has picked for itself, where that shows."""
    indices: Any = _own(sampler).get("indices") if type(sampler) is data.SubsetRandomSampler else sampler
    if type(indices) in (list, range, torch.Tensor) and len(indices) and not isinstance(indices[0], (list, tuple, str)):
        return _selection(indices, length)
    if isinstance(dataset, data.Subset):
        return _selection(dataset.indices, len(dataset.dataset))
    for value in (*_own(dataset).get("tensors", ()), *_own(dataset).values()):
        if type(value) is torch.Tensor and value.dim() and len(value) == length and value._base is not None:
            return {"digest": str(value.storage_offset()), "share": value.numel() / value._base.numel()}
    if type(dataset).__module__ == "datasets.arrow_dataset" and dataset._indices is not None:
        return {**_selection(dataset._indices.column(0)[:64].to_pylist(), 1), "share": length / len(dataset._data)}
    return None


def describe(dataset: Any, sampler: Any) -> dict[str, Any]:
    if isinstance(dataset, data.IterableDataset):
        return {"samplers": [type(dataset).__name__], "shuffles": _shuffles(dataset)}
    layers = list(_layers(sampler))
    is_plain = all(type(layer).__name__ in _PLAIN and _is_of_a_library(layer) for layer in layers)
    length = len(dataset) if hasattr(type(dataset), "__len__") else 0
    draws = any(map(_draws, layers))
    sources = (_own(layer).get(name) for layer in layers for name in ("dataset", "data_source"))
    return {
        "samplers": [type(layer).__name__ for layer in layers],
        "length": length,
        "batches_due": len(sampler) if is_plain else None,
        "is_whole": is_plain and not draws and all(len(each) == length for each in sources if each is not None),
        "draws": draws,
        "shuffles": any(map(_shuffles, layers)),
        "parts": [parts for parts in map(_parts, layers) if parts > 1],
        "seed": next((seed for seed in map(_seed, layers) if seed is not None), None),
        "part_taken": _part_taken(dataset, layers[-1], length) if length else None,
    }
