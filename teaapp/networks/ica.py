"""Improved coordinate attention (T-GSR, section 3.3)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

REDUCTION_RATIO = 32  # r in the paper
MIN_HIDDEN_CHANNELS = 8  # not in the paper, but it reproduces Table 5's parameter counts


def rgb_to_ycrcb(rgb: Tensor) -> Tensor:
    """Convert RGB from 0 to 1 to BT.601 luma and chroma, centered on zero."""
    red, green, blue = rgb.split(1, dim=1)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    return torch.cat([luma - 0.5, 0.713 * (red - luma), 0.564 * (blue - luma)], dim=1)


class ICA(nn.Module):
    """Gates each channel by row and by column, from the features and the input's color.

    The paper converts "the feature map" to YCrCb, but a feature map has no RGB. The three extra
    channels are the input image's YCrCb, pooled to the block's size. With `use_color=False` this
    is plain coordinate attention (CA in Table 4).
    """

    def __init__(self, channels: int, *, use_color: bool = True) -> None:
        super().__init__()
        self.color_channel_count = 3 if use_color else 0
        in_channels = channels + self.color_channel_count
        hidden_channels = max(MIN_HIDDEN_CHANNELS, in_channels // REDUCTION_RATIO)
        self.reduce = nn.Conv2d(in_channels, hidden_channels, 1)
        self.norm = nn.BatchNorm2d(hidden_channels)
        self.to_rows = nn.Conv2d(hidden_channels, channels, 1)
        self.to_columns = nn.Conv2d(hidden_channels, channels, 1)

    def forward(self, x: Tensor, ycrcb: Tensor) -> Tensor:
        """Apply steps (1) to (4) of section 3.3 to `x`, of shape (batch, C, H, W)."""
        height, width = x.shape[2:]
        # (1) The color channels, at the size of `x`.
        color = functional.avg_pool2d(ycrcb, ycrcb.shape[2] // height)
        color = color[:, : self.color_channel_count]
        # (2) Pooling along each axis. Concatenating afterwards is equivalent, and copies less.
        rows = torch.cat([x.mean(3, keepdim=True), color.mean(3, keepdim=True)], dim=1)
        columns = torch.cat([x.mean(2, keepdim=True), color.mean(2, keepdim=True)], dim=1)
        # (3) The fused vector f, of length H + W, split into f_h and f_w.
        fused = torch.cat([rows, columns.transpose(2, 3)], dim=2)
        fused = functional.hardswish(self.norm(self.reduce(fused)))
        rows, columns = fused.split([height, width], dim=2)
        # (4) The attention weights g_h and g_w.
        row_gates = self.to_rows(rows).sigmoid()
        column_gates = self.to_columns(columns.transpose(2, 3)).sigmoid()
        return x * row_gates * column_gates

    @torch.no_grad()
    def init_from_gate(self, gate: Tensor) -> None:
        """Initialize the module to scale each channel by `gate`, independently of the input."""
        for conv in (self.to_rows, self.to_columns):
            assert conv.bias is not None
            conv.weight.zero_()
            conv.bias.copy_(gate.sqrt().logit(eps=0.02))
