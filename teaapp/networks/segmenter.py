"""The leaf segmenter: a small U-Net on the first twelve blocks of MobileNetV3-Large."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from teaapp.networks.tgsr import BLOCK_CONFIGS, TGSRConfig, Trunk, build_conv_norm

ENCODER_BLOCK_COUNT = 12
SKIP_BLOCK_INDICES = (5, 2, 0)  # the last blocks at strides 8, 4 and 2
DECODER_CHANNELS = (48, 32, 16, 16)


class LeafUNet(nn.Module):
    """Maps images to one leaf logit for each pixel: (batch, 1, height, width)."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = Trunk(TGSRConfig(), ENCODER_BLOCK_COUNT)
        self.narrow = build_conv_norm(
            BLOCK_CONFIGS[ENCODER_BLOCK_COUNT - 1].out_channels, DECODER_CHANNELS[0]
        )
        self.merges = nn.ModuleList(
            nn.Sequential(
                build_conv_norm(in_channels + BLOCK_CONFIGS[skip_index].out_channels, out_channels),
                nn.ReLU(),
                build_conv_norm(out_channels, out_channels, 3),
                nn.ReLU(),
            )
            for skip_index, in_channels, out_channels in zip(
                SKIP_BLOCK_INDICES, DECODER_CHANNELS[:-1], DECODER_CHANNELS[1:], strict=True
            )
        )
        self.subpixels = nn.Conv2d(DECODER_CHANNELS[-1], 4, 1)

    def forward(self, images: Tensor) -> Tensor:
        block_outputs = self.trunk(images)
        x = self.narrow(block_outputs[-1]).relu()
        for skip_index, merge in zip(SKIP_BLOCK_INDICES, self.merges, strict=True):
            x = merge(
                torch.cat(
                    [functional.interpolate(x, scale_factor=2), block_outputs[skip_index]], dim=1
                )
            )
        return functional.pixel_shuffle(self.subpixels(x), 2)
