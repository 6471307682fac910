"""Tensors as rondo takes them: contiguous and in host memory. Others go through a copy."""

from collections.abc import Sequence

import torch
from torch import Tensor


class UnsuitableError(Exception):
    """What is wrong with an argument."""


def _plain(tensor: Tensor) -> Tensor:
    if not tensor.is_cpu:
        raise UnsuitableError(f"the rondo back end takes only CPU tensors, and this one is on {tensor.device}")
    if tensor.layout != torch.strided:
        raise UnsuitableError(f"the rondo back end takes only dense tensors, and this one is {tensor.layout}")
    return tensor.data  # which autograd does not watch


def _lies_flat(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def _one_type(tensors: Sequence[Tensor]) -> torch.dtype:
    if len({each.dtype for each in tensors}) != 1:
        raise UnsuitableError("a list must have tensors, and all of one dtype")
    return tensors[0].dtype


class Staging:
    """One call's copies."""

    def __init__(self) -> None:
        self.copies_back: list[tuple[Tensor, Tensor]] = []

    @staticmethod
    def read(tensor: Tensor) -> Tensor:
        tensor = _plain(tensor)
        return tensor if _lies_flat(tensor) else tensor.resolve_conj().resolve_neg().contiguous()

    def update(self, tensor: Tensor) -> Tensor:
        flat = self.read(tensor)
        if not _lies_flat(tensor):
            self.copies_back.append((tensor.data, flat))
        return flat

    def write(self, tensor: Tensor) -> Tensor:
        return _plain(tensor) if _lies_flat(_plain(tensor)) else self.write_joined([tensor])

    @staticmethod
    def read_joined(tensors: Sequence[Tensor]) -> Tensor:
        _one_type(tensors)
        return torch.cat([_plain(each).reshape(-1) for each in tensors])

    def write_joined(self, tensors: Sequence[Tensor]) -> Tensor:
        counts = counts_of(tensors)
        flat = torch.empty(sum(counts), dtype=_one_type(tensors), device="cpu")
        for each, part in zip(tensors, flat.split(counts), strict=True):
            self.copies_back.append((_plain(each), part.view(each.shape)))
        return flat

    def copy_back(self) -> None:
        while self.copies_back:
            with torch.inference_mode():  # in which tensors of either kind can be written
                tensor, result = self.copies_back.pop()
                tensor.copy_(result)


def counts_of(tensors: Sequence[Tensor]) -> list[int]:
    return [each.numel() for each in tensors]
