"""Initializing a network from MobileNetV3-Large's ImageNet weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from teaapp.networks.attention import SqueezeExcite
from teaapp.networks.ica import ICA
from teaapp.networks.tgsr import TGSR, InvertedResidual, TGSRConfig

TIMM_MODEL_NAME = "mobilenetv3_large_100.ra_in1k"
TEXTURE_BLOCK_INDICES = (2, 5, 9, 11, 14)  # one block from each of five stages


class ImageNetBackbone(TGSR):
    """MobileNetV3-Large that also exports texture features: channel means and deviations."""

    def forward_for_export(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return the feature maps and the texture features."""
        block_outputs = self.features.trunk(images)
        textures = []
        for index in TEXTURE_BLOCK_INDICES:
            textures += [block_outputs[index].mean((2, 3)), block_outputs[index].std((2, 3))]
        feature_maps = functional.hardswish(self.features.widen(block_outputs[-1]))
        return feature_maps, torch.cat(textures, dim=1)


def download_backbone() -> ImageNetBackbone:
    """Download timm's pretrained MobileNetV3-Large, and load it into this package's modules."""
    import timm

    timm_state = timm.create_model(TIMM_MODEL_NAME, pretrained=True).state_dict()
    network = ImageNetBackbone(1000, TGSRConfig())
    # Both list the same tensors in the same order; timm's hidden layer is a 1×1 convolution.
    pairs = zip(network.state_dict().items(), timm_state.values(), strict=True)
    network.load_state_dict({name: value.view_as(target) for (name, target), value in pairs})
    return network.eval()


@torch.no_grad()
def init_from_pretrained(network: TGSR, pretrained_model: TGSR, sample_images: Tensor) -> None:
    """Copy all weights but the classifier's, and initialize new modules to change little.

    A module that replaces squeeze-and-excitation starts at that block's mean gate over
    `sample_images`. The adaptive shortcuts output zero as constructed.
    """
    state = network.state_dict()
    weights = {
        name: value
        for name, value in pretrained_model.state_dict().items()
        if name in state and ".attention." not in name and not name.startswith("classifier")
    }
    network.load_state_dict(weights, strict=False)

    hooks = []
    for block, pretrained_block in zip(
        network.features.trunk.blocks, pretrained_model.features.trunk.blocks, strict=True
    ):
        attention = block.attention
        pretrained_attention = pretrained_block.attention
        if isinstance(attention, nn.Module) and isinstance(pretrained_attention, type(attention)):
            attention.load_state_dict(pretrained_attention.state_dict())
        elif isinstance(pretrained_attention, SqueezeExcite):
            hooks.append(
                pretrained_attention.gate.register_forward_hook(
                    lambda _module, _inputs, gate, target=block: _init_attention_from_gate(
                        target, gate.mean((0, 2, 3))
                    )
                )
            )
    pretrained_model.eval().features(sample_images)
    for hook in hooks:
        hook.remove()


def _init_attention_from_gate(block: InvertedResidual, gate: Tensor) -> None:
    if isinstance(block.attention, ICA):
        block.attention.init_from_gate(gate)
    elif block.attention is not None:
        # CBAM and ECA have no output bias to set, so the projection after them is rescaled.
        initial_gate = block.attention(torch.ones_like(gate).view(1, -1, 1, 1), None)
        block.project.get_parameter("0.weight").mul_(gate.view_as(initial_gate) / initial_gate)
