"""Tensors kept in a nameless temporary file, which goes when its owner does, even if the process is killed."""

import copy
import mmap
import tempfile
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Place(NamedTuple):
    offset: int
    shape: torch.Size
    dtype: torch.dtype


class Spill:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._end = 0
        weakref.finalize(self, self._file.raw.close)  # not the buffer, whose flush may be what failed

    def reserve(self, shape: Sequence[int], dtype: torch.dtype) -> Place:
        """Room for a tensor, which must be filled by `write` before it is read."""
        place = Place(self._end + -self._end % mmap.ALLOCATIONGRANULARITY, torch.Size(shape), dtype)
        self._end = place.offset + place.shape.numel() * dtype.itemsize
        return place

    def write(self, place: Place, tensor: Tensor, n_before: int = 0) -> None:
        """Put the tensor's values after the place's first `n_before`."""
        try:
            self._file.seek(place.offset + n_before * place.dtype.itemsize)
            self._file.write(tensor.cpu().contiguous().flatten().numpy().data)
            self._file.flush()
        except OSError as error:
            advice = "Free some space, or set TMPDIR to a folder that has more."
            raise OSError(f"Cannot spill to {tempfile.gettempdir()}: {error.strerror}. {advice}") from error

    def put(self, tensor: Tensor) -> Place:
        self.write(place := self.reserve(tensor.shape, tensor.dtype), tensor)
        return place

    def get(self, place: Place, device: torch.device) -> Tensor:
        """Mapped, not copied: the system's cache of the file is then the only memory that it takes."""
        if not (n_bytes := place.shape.numel() * place.dtype.itemsize):
            return torch.empty(place.shape, dtype=place.dtype, device=device)
        memory = mmap.mmap(self._file.fileno(), n_bytes, access=mmap.ACCESS_COPY, offset=place.offset)
        return torch.frombuffer(memory, dtype=place.dtype).view(place.shape).to(device)

    def stow(self, holder: Any) -> Any:
        """A copy of an object with places for its tensors, and for those in its dicts."""
        return _converted(holder, Tensor, self.put)

    def fetch(self, stowed: Any, device: torch.device) -> Any:
        return _converted(stowed, Place, lambda place: self.get(place, device))


def _converted(holder: Any, kind: type, convert: Any) -> Any:
    def each(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: each(item) for name, item in value.items()}
        return convert(value) if isinstance(value, kind) else value

    result = copy.copy(holder)
    result.__dict__ = each(vars(holder))
    return result
