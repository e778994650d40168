"""Initializing IterationVIT so that it computes exactly what a pretrained ViT does."""

from typing import Any

import timm
import torch

from teaapp.networks.iterationvit import INPUT_SIZE_PX, IterationVIT, ViTConfig


def create_pretrained_iterationvit(class_count: int, config: ViTConfig) -> IterationVIT:
    """Create an IterationVIT from `config.timm_model_name`, downloading it on first use."""
    network = IterationVIT(class_count, config)
    init_from_vit(
        network, timm.create_model(config.timm_model_name, pretrained=True, img_size=INPUT_SIZE_PX)
    )
    return network


@torch.no_grad()
def init_from_vit(network: IterationVIT, vit: Any) -> None:
    """Copy the weights of timm's `VisionTransformer`, and zero the classifier's weight."""
    encoder = network.features
    encoder.patches.load_state_dict(vit.patch_embed.proj.state_dict())
    encoder.layers.load_state_dict(vit.blocks.state_dict())
    encoder.norm.load_state_dict(vit.norm.state_dict())
    encoder.class_token.copy_(vit.cls_token + vit.pos_embed[:, :1])
    encoder.positions.copy_(vit.pos_embed[:, 1:].transpose(1, 2).reshape_as(encoder.positions))
    network.classifier.weight.zero_()
