"""Narrower types for tensors on their way between ranks."""

from typing import Any, Protocol

import torch


class Compressor(Protocol):
    def compress(self, tensor: torch.Tensor, /) -> tuple[torch.Tensor, Any]:
        """Returns what to send, and a context for `decompress`."""

    def decompress(self, tensor: torch.Tensor, context: Any, /) -> torch.Tensor:  # noqa: ANN401
        """Returns the tensor in its original type."""


class _Cast:
    """Sends floating-point tensors as `dtype`, or with None as they are."""

    def __init__(self, dtype: torch.dtype | None) -> None:
        self._dtype = dtype

    def compress(self, tensor: torch.Tensor) -> tuple[torch.Tensor, torch.dtype]:
        narrows = self._dtype is not None and tensor.is_floating_point()
        return tensor.to(self._dtype) if narrows else tensor, tensor.dtype

    def decompress(self, tensor: torch.Tensor, context: torch.dtype) -> torch.Tensor:
        return tensor.to(context)


class Compression:
    """The values for `compression=`. Any object with `compress` and `decompress` will do as well."""

    none: Compressor = _Cast(None)
    fp16: Compressor = _Cast(torch.float16)
    bf16: Compressor = _Cast(torch.bfloat16)
