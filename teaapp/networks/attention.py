"""Squeeze-and-excitation, and two alternatives that T-GSR's Table 4 compares with ICA.

Each `forward` takes and ignores the YCrCb image, so that it is interchangeable with ICA's.
"""

import math

import torch
from torch import Tensor, nn


class SqueezeExcite(nn.Module):
    """MobileNetV3's channel attention (SE): a gate for each channel, from the channel means."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = math.ceil(channels / 32) * 8  # a quarter, rounded up to a multiple of 8
        self.reduce = nn.Conv2d(channels, hidden_channels, 1)
        self.expand = nn.Conv2d(hidden_channels, channels, 1)
        self.gate = nn.Hardsigmoid()

    def forward(self, x: Tensor, _ycrcb: Tensor) -> Tensor:
        return x * self.gate(self.expand(self.reduce(x.mean((2, 3), keepdim=True)).relu()))


class CBAM(nn.Module):
    """Channel attention, then spatial attention (Woo et al., 2018). All gates start at 0.5."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = nn.Conv2d(channels, max(8, channels // 16), 1)
        self.expand = nn.Conv2d(self.reduce.out_channels, channels, 1, bias=False)
        self.places = nn.Conv2d(2, 1, 7, padding=3, bias=False)  # spatial attention
        nn.init.zeros_(self.expand.weight)
        nn.init.zeros_(self.places.weight)

    def forward(self, x: Tensor, _ycrcb: Tensor) -> Tensor:
        pooled = torch.cat([x.mean((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)], dim=2)
        x = x * self.expand(self.reduce(pooled).relu()).sum(2, keepdim=True).sigmoid()
        pooled = torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], dim=1)
        return x * self.places(pooled).sigmoid()


class ECA(nn.Module):
    """Channel attention from adjacent channels' means (Wang et al., 2020). Gates start at 0.5."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        kernel_size = int((math.log2(channels) + 1) / 2) | 1  # rounded up to an odd number
        self.neighbours = nn.Conv1d(1, 1, kernel_size, padding=kernel_size // 2, bias=False)
        nn.init.zeros_(self.neighbours.weight)

    def forward(self, x: Tensor, _ycrcb: Tensor) -> Tensor:
        return x * self.neighbours(x.mean((2, 3))[:, None]).sigmoid().view(len(x), -1, 1, 1)
