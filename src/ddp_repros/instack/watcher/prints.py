"""Fingerprints of tensors. They only read, and never wait for a GPU."""

from __future__ import annotations

import ctypes
import hashlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

# Of a weight or a gradient, this many elements count, evenly spread.
ELEMENTS = 1024
# Of a row of a batch. Tokens are taken from the start, so that padding changes nothing.
NUMBERS_OF_A_ROW, TOKENS_OF_A_ROW = 128, 1024
# In the place of a tensor that is absent or cannot be read.
ABSENT = "-" * 8


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=4).hexdigest()


def is_readable(value: Any) -> bool:
    """A subclass, such as DTensor, may talk to other ranks at any operation. FSDP frees a tensor's memory."""
    if type(value) not in (torch.Tensor, torch.nn.Parameter) or value.layout != torch.strided:
        return False
    if value.is_quantized or value.is_nested or not (value.is_cuda or value.device.type == "cpu"):
        return False
    try:
        return bool(value.numel() and value.data_ptr())
    except RuntimeError:
        # One inside torch.func's transforms has no memory of its own.
        return False


def is_capturing() -> bool:
    """Work that is put into a CUDA graph would be replayed for ever."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def leaves(value: Any, depth: int = 5) -> Iterator[Any]:
    """The tensors in a batch or an output, and its lists of texts."""
    is_texts = type(value) in (list, tuple) and value and type(value[0]) is str
    if is_texts or issubclass(type(value), torch.Tensor):
        yield value
    elif depth:
        if issubclass(type(value), (list, tuple)):
            parts = value
        elif issubclass(type(value), dict):
            parts = dict.values(value)
        elif issubclass(type(value), (torch.nn.Module, type)) or not type(value).__dictoffset__:
            return
        else:
            parts = object.__getattribute__(value, "__dict__").values()
        for _, part in zip(range(32), parts):
            yield from leaves(part, depth - 1)


class Copy:
    """A tensor's elements on their way to the host."""

    def __init__(self, tensor: Any) -> None:
        self._event = None
        if tensor.is_cuda:
            self.host = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
            self.host.copy_(tensor, non_blocking=True)
            self._event = torch.cuda.Event()
            self._event.record(torch.cuda.current_stream(tensor.device))
        else:
            self.host = tensor.clone(memory_format=torch.contiguous_format)

    def has_arrived(self) -> bool:
        return self._event is None or bool(self._event.query())

    def data(self) -> bytes:
        return ctypes.string_at(self.host.data_ptr(), self.host.numel() * self.host.element_size())


def _spread(tensor: Any) -> Any:
    size = tensor.numel()
    # An odd stride meets every column of a matrix whose width is a power of two.
    stride = (size // ELEMENTS) | 1
    if tensor.is_contiguous():
        return tensor.as_strided(((size - 1) // stride + 1,), (stride,))
    return tensor.reshape(-1)[::stride]


class Prints:
    """Of many tensors, with one copy for each device and type."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        self._count = len(tensors)
        alike: dict[object, dict[int, Any]] = {}
        with torch.no_grad():
            for index, tensor in enumerate(tensors):
                if is_readable(tensor):
                    alike.setdefault((tensor.device, tensor.dtype), {})[index] = _spread(tensor)
            self.copies = [Copy(torch.cat(list(parts.values()))) for parts in alike.values()]
        self._lengths = [{index: part.numel() for index, part in parts.items()} for parts in alike.values()]

    def text(self) -> str:
        """Eight characters for each tensor."""
        found = [ABSENT] * self._count
        for copy, lengths in zip(self.copies, self._lengths):
            data, width, start = copy.data(), copy.host.element_size(), 0
            for index, length in lengths.items():
                found[index] = digest(data[start : start + length * width])
                start += length * width
        return "".join(found)

    def tilt(self) -> float:
        """Their sum over their norm. It gives away no weight, and unlike a digest it hardly moves with rounding."""
        parts = [copy.host.double() for copy in self.copies if copy.host.is_floating_point()]
        norm = sum(float(part.dot(part)) for part in parts) ** 0.5
        return float(sum(float(part.sum()) for part in parts) / norm) if norm else 0.0


def _without_padding(row: bytes, width: int) -> bytes:
    """Rid of the run of one value at its end, but for the first of them."""
    size = int.from_bytes(row, "little") ^ int.from_bytes(row[-width:] * (len(row) // width), "little")
    return row[: -(-size.bit_length() // (8 * width)) * width] or row[:width]


class Rows:
    """Of a batch: for each of its largest fields, eight characters for each row."""

    FIELDS, ROWS = 6, 512

    def __init__(self, batch: object) -> None:
        found = list(leaves(batch))
        self._texts = [texts[: self.ROWS] for texts in found if type(texts) in (list, tuple)][: self.FIELDS]
        tensors = [each for each in found if is_readable(each) and each.dim()]
        tensors = sorted(tensors, key=lambda tensor: -tensor.numel())[: self.FIELDS]
        self.shape = list(tensors[0].shape) if tensors else []
        with torch.no_grad():
            self.copies = [Copy(self._columns(tensor)) for tensor in tensors]

    def _columns(self, tensor: Any) -> Any:
        table = tensor.reshape(len(tensor), -1)
        if tensor.is_floating_point():
            return table[: self.ROWS, :: (table.shape[1] // NUMBERS_OF_A_ROW) | 1]
        return table[: self.ROWS, :TOKENS_OF_A_ROW]

    def texts(self) -> list[str]:
        fields = []
        for copy in self.copies:
            data, width = copy.data(), copy.host.element_size()
            length = copy.host.shape[1] * width
            rows = [data[start : start + length] for start in range(0, len(data), length)]
            if length > width and not copy.host.is_floating_point():
                rows = [_without_padding(row, width) for row in rows]
            fields.append("".join(map(digest, rows)))
        plain = ([text if type(text) is str else "" for text in texts] for texts in self._texts)
        return fields + ["".join(digest(ascii(text).encode()) for text in texts) for texts in plain]


class Arrivals:
    """Actions that wait for copies. They are looked at from the job's own thread, at its next hook."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[Sequence[Copy], Callable[[], None]]] = deque()

    def then(self, copies: Sequence[Copy], action: Callable[[], None]) -> None:
        self._waiting.append((copies, action))
        self.look()

    def look(self) -> bool:
        """Whether all have come."""
        while self._waiting and not is_capturing() and all(copy.has_arrived() for copy in self._waiting[0][0]):
            self._waiting.popleft()[1]()
        return not self._waiting


def of_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """The numbers among an optimiser's. One that lies on a GPU cannot be read without waiting."""
    found: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, (int, float)) and not isinstance(value, bool):
            found[name] = float(value)
        elif type(value) is tuple and all(isinstance(each, float) for each in value):
            found[name] = value
        elif type(value) is torch.Tensor and value.device.type == "cpu" and value.numel() == 1:
            found[name] = float(value.detach())
    return found
