"""Batch normalization by the statistics of all ranks' batches together."""

from __future__ import annotations

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from ..._world import Sum, size
from .reductions import allreduce


class SyncBatchNorm(_BatchNorm):
    """It takes the arguments of torch.nn.BatchNorm2d, and inputs with any number of axes after the channels.

    In training every rank must run it, forward and backward. The ranks' batches may differ in size, or be empty.
    """

    def _check_input_dim(self, input: torch.Tensor) -> None:
        if input.dim() < 2 or input.shape[1] != self.num_features:
            raise ValueError(f"the input has the shape {tuple(input.shape)}, and needs (N, {self.num_features}, ...)")

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if size() == 1 or (not self.training and self.running_mean is not None):
            return super().forward(input)
        self._check_input_dim(input)
        other_axes = [0, *range(2, input.dim())]
        per_channel = [1, -1] + [1] * (input.dim() - 2)
        wide = input.to(torch.promote_types(input.dtype, torch.float32))

        # The variance is taken in a second pass, since a sum of squares loses it when the mean is large.
        own_count = wide.new_full((1,), input.numel() // self.num_features, dtype=torch.float64)
        totals = allreduce(torch.cat([wide.sum(other_axes).double(), own_count]), op=Sum)
        count = int(totals[-1].item())
        if count < 2:
            raise ValueError(f"it needs more than one value for each channel, and all ranks together have {count}")
        mean = (totals[:-1] / count).to(wide.dtype)
        centered = wide - mean.view(per_channel)
        variance = allreduce(centered.square().sum(other_axes), op=Sum) / count

        if self.training and self.track_running_stats:
            self._update_running_statistics(mean.detach(), variance.detach() * (count / (count - 1)))
        scale = (variance + self.eps).rsqrt()
        output = centered * (scale if self.weight is None else scale * self.weight).view(per_channel)
        return (output if self.bias is None else output + self.bias.view(per_channel)).to(input.dtype)

    def _update_running_statistics(self, mean: torch.Tensor, variance: torch.Tensor) -> None:
        self.num_batches_tracked.add_(1)
        weight = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean.to(self.running_mean.dtype), weight)
        self.running_var.lerp_(variance.to(self.running_var.dtype), weight)
