"""T-GSR (Huang et al., 2026): MobileNetV3-Large with three optional modifications.

Section, table and figure numbers are the paper's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

from torch import Tensor, nn
from torch.nn import functional

from teaapp.networks.attention import CBAM, ECA, SqueezeExcite
from teaapp.networks.base import Classifier, normalize_images
from teaapp.networks.ica import ICA, rgb_to_ycrcb

FEATURE_CHANNEL_COUNT = 960
EMBEDDING_DIM = 1280


class BlockConfig(NamedTuple):
    """One bottleneck row of Table 2."""

    kernel_size: int
    expanded_channels: int
    out_channels: int
    has_attention: bool
    stride: int


# Table 2, with the expanded widths of MobileNetV3-Large.
BLOCK_CONFIGS = (
    BlockConfig(3, 16, 16, False, 1),
    BlockConfig(3, 64, 24, False, 2),
    BlockConfig(3, 72, 24, False, 1),
    BlockConfig(5, 72, 40, True, 2),
    BlockConfig(5, 120, 40, True, 1),
    BlockConfig(5, 120, 40, True, 1),
    BlockConfig(3, 240, 80, False, 2),
    BlockConfig(3, 200, 80, False, 1),
    BlockConfig(3, 184, 80, False, 1),
    BlockConfig(3, 184, 80, False, 1),
    BlockConfig(3, 480, 112, True, 1),
    BlockConfig(3, 672, 112, True, 1),
    BlockConfig(5, 672, 160, True, 2),
    BlockConfig(5, 960, 160, True, 1),
    BlockConfig(5, 960, 160, True, 1),
)
RELU_BLOCK_COUNT = 6  # the rest use hard-swish
# The alternatives of Tables 3 and 4. The first of each is MobileNetV3's default.
ACTIVATIONS = {"relu": nn.ReLU, "leakyrelu": nn.LeakyReLU, "relu6": nn.ReLU6, "gelu": nn.GELU}
ATTENTION_MODULES: dict[str, Callable[[int], nn.Module]] = {
    "se": SqueezeExcite,
    "cbam": CBAM,
    "eca": ECA,
    "ca": partial(ICA, use_color=False),
    "ica": ICA,
}


@dataclass(frozen=True)
class TGSRConfig:
    """The paper's three modifications. The defaults give the unmodified MobileNetV3-Large."""

    adaptive_residual: bool = False  # section 3.1
    activation: str = "relu"  # section 3.2
    attention: str = "se"  # section 3.3

    @classmethod
    def from_architecture(cls, arch: str) -> Self:
        """Parse "tgsr", or a name such as "mobilenetv3+residual+cbam"."""
        parts = ["residual", "gelu", "ica"] if arch == "tgsr" else arch.split("+")
        return cls(
            adaptive_residual="residual" in parts,
            activation=next((part for part in parts if part in ACTIVATIONS), cls.activation),
            attention=next((part for part in parts if part in ATTENTION_MODULES), cls.attention),
        )


def build_conv_norm(
    in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    """Return a convolution with "same" padding and no bias, followed by batch normalization."""
    conv = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, kernel_size // 2, groups=groups, bias=False
    )
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels))


class AdaptiveResidual(nn.Module):
    """The shortcut for a block that changes the shape (section 3.1, Figure 6b and 6c)."""

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.pool = nn.MaxPool2d(stride) if stride > 1 else nn.Identity()
        self.conv = nn.Conv2d(in_channels, out_channels, 1, bias=False)
        self.norm = nn.BatchNorm2d(out_channels)
        nn.init.zeros_(self.norm.weight)  # a zero output preserves the pretrained function

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(self.pool(x)))


class InvertedResidual(nn.Module):
    """MobileNetV3's block: expansion, depthwise convolution, attention, projection, shortcut."""

    def __init__(
        self, in_channels: int, block_config: BlockConfig, activation: nn.Module, config: TGSRConfig
    ) -> None:
        super().__init__()
        self.activation = activation
        self.expand = (
            build_conv_norm(in_channels, block_config.expanded_channels)
            if block_config.expanded_channels != in_channels
            else None
        )
        self.depthwise = build_conv_norm(
            block_config.expanded_channels,
            block_config.expanded_channels,
            block_config.kernel_size,
            block_config.stride,
            block_config.expanded_channels,
        )
        self.attention = (
            ATTENTION_MODULES[config.attention](block_config.expanded_channels)
            if block_config.has_attention
            else None
        )
        self.project = build_conv_norm(block_config.expanded_channels, block_config.out_channels)
        self.shortcut: nn.Module | None = None
        if block_config.stride == 1 and in_channels == block_config.out_channels:
            self.shortcut = nn.Identity()
        elif config.adaptive_residual:
            self.shortcut = AdaptiveResidual(
                in_channels, block_config.out_channels, block_config.stride
            )

    def forward(self, x: Tensor, ycrcb: Tensor) -> Tensor:
        """Apply the block to `x`. `ycrcb` is the input image's color, which only ICA uses."""
        y = x if self.expand is None else self.activation(self.expand(x))
        y = self.activation(self.depthwise(y))
        if self.attention is not None:
            y = self.attention(y, ycrcb)
        y = self.project(y)
        return y if self.shortcut is None else y + self.shortcut(x)


class Trunk(nn.Module):
    """The stem and the first `block_count` blocks of Table 2."""

    def __init__(self, config: TGSRConfig, block_count: int = len(BLOCK_CONFIGS)) -> None:
        super().__init__()
        self.stem = build_conv_norm(3, BLOCK_CONFIGS[0].expanded_channels, 3, 2)
        self.blocks = nn.ModuleList()
        in_channels = BLOCK_CONFIGS[0].expanded_channels
        for index, block_config in enumerate(BLOCK_CONFIGS[:block_count]):
            activation = (
                ACTIVATIONS[config.activation] if index < RELU_BLOCK_COUNT else nn.Hardswish
            )
            self.blocks.append(InvertedResidual(in_channels, block_config, activation(), config))
            in_channels = block_config.out_channels

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the output of each block."""
        rgb = images / 255
        ycrcb = rgb_to_ycrcb(functional.avg_pool2d(rgb, 8))  # the first attention has stride 8
        x = functional.hardswish(self.stem(normalize_images(rgb)))
        block_outputs = []
        for block in self.blocks:
            x = block(x, ycrcb)
            block_outputs.append(x)
        return block_outputs


class TGSREncoder(nn.Module):
    """The layers of Table 2 before the pooling. Heat maps are computed from its output."""

    def __init__(self, config: TGSRConfig) -> None:
        super().__init__()
        self.trunk = Trunk(config)
        self.widen = build_conv_norm(BLOCK_CONFIGS[-1].out_channels, FEATURE_CHANNEL_COUNT)

    def forward(self, images: Tensor) -> Tensor:
        """Return feature maps of shape (batch, 960, height / 32, width / 32)."""
        return functional.hardswish(self.widen(self.trunk(images)[-1]))


class TGSR(Classifier):
    """The whole network of Table 2: the encoder, average pooling and two linear layers."""

    def __init__(self, class_count: int, config: TGSRConfig) -> None:
        super().__init__()
        self.features: TGSREncoder = TGSREncoder(config)
        self.hidden = nn.Linear(FEATURE_CHANNEL_COUNT, EMBEDDING_DIM)
        self.dropout = nn.Dropout(0.2)
        self.classifier = nn.Linear(EMBEDDING_DIM, class_count)

    def compute_embedding(self, feature_maps: Tensor) -> Tensor:
        return functional.hardswish(self.hidden(feature_maps.mean((2, 3))))

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.dropout(self.compute_embedding(self.features(images))))

    def get_first_blocks(self) -> list[nn.Module]:
        return [self.features.trunk.stem, self.features.trunk.blocks[:RELU_BLOCK_COUNT]]

    def get_last_blocks(self) -> list[nn.Module]:
        return [self.features.trunk.blocks[-3:], self.features.widen]
