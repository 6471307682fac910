"""Tensors as rondo takes them: contiguous and in host memory. Others go through a copy."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

# A DLPack capsule, which is the quickest to pass. An older torch has none that says that it is writable.
Memory: TypeAlias = Any
to_dlpack: Callable[[Tensor], Memory] = getattr(torch._C, "_to_dlpack_versioned", lambda tensor: tensor)


class ArgumentError(Exception):
    """What is wrong with an argument."""


def _dense_cpu_data(tensor: Tensor) -> Tensor:
    if not tensor.is_cpu:
        raise ArgumentError(f"the rondo back end takes only CPU tensors, and this one is on {tensor.device}")
    if tensor.layout != torch.strided:
        raise ArgumentError(f"the rondo back end takes only dense tensors, and this one is {tensor.layout}")
    return tensor.data  # which autograd does not watch


def _contiguous(tensor: Tensor) -> Tensor:
    """The tensor itself if its memory holds its values in order, and otherwise a copy."""
    usable = tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()
    return tensor if usable else tensor.resolve_conj().resolve_neg().contiguous()


def _one_type(tensors: Sequence[Tensor]) -> torch.dtype:
    if len({each.dtype for each in tensors}) != 1:
        raise ArgumentError("a list must have tensors, and all of one dtype")
    return tensors[0].dtype


class Staging:
    """The contiguous copies that one call uses, and the tensors that its results must be copied back to."""

    def __init__(self) -> None:
        self.copies_back: list[tuple[Tensor, Tensor]] = []

    @staticmethod
    def read(tensor: Tensor) -> Memory:
        return to_dlpack(_contiguous(_dense_cpu_data(tensor)))

    def write(self, tensor: Tensor) -> Memory:
        """Memory for a result. It starts with the tensor's values, so it can be the input too."""
        tensor = _dense_cpu_data(tensor)
        if (flat := _contiguous(tensor)) is not tensor:
            self.copies_back.append((tensor, flat))
        return to_dlpack(flat)

    @staticmethod
    def read_joined(tensors: Sequence[Tensor]) -> Memory:
        _one_type(tensors)
        return to_dlpack(_contiguous(torch.cat([_dense_cpu_data(each).reshape(-1) for each in tensors])))

    def write_joined(self, tensors: Sequence[Tensor]) -> Memory:
        counts = counts_of(tensors)
        flat = torch.empty(sum(counts), dtype=_one_type(tensors), device="cpu")
        for each, part in zip(tensors, flat.split(counts), strict=True):
            self.copies_back.append((_dense_cpu_data(each), part.view(each.shape)))
        return to_dlpack(flat)

    def copy_back(self) -> None:
        while self.copies_back:
            with torch.inference_mode():  # in which tensors of either kind can be written
                tensor, result = self.copies_back.pop()
                tensor.copy_(result)


def counts_of(tensors: Sequence[Tensor]) -> list[int]:
    return [each.numel() for each in tensors]


def require_alike(listed: Sequence[Tensor], own: Tensor) -> None:
    """A list is joined into one buffer, in which the library sees no shapes. Axes of length 1 do not count."""
    for each in listed:
        if each.shape != own.shape and each.squeeze().shape != own.squeeze().shape:
            raise ArgumentError(f"a tensor in the list has the shape {tuple(each.shape)}, not {tuple(own.shape)}")
