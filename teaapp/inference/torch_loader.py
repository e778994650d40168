"""Networks as torch modules, for training and for the heat maps of pytorch-grad-cam."""

from torch import Tensor

from teaapp.inference.artifacts import ModelFiles
from teaapp.inference.pooling import compute_center_weights
from teaapp.networks.base import Classifier
from teaapp.networks.export import load_weights
from teaapp.networks.registry import ITERATIONVIT_8, is_transformer
from teaapp.networks.tgsr import TGSR, TGSRConfig


def create_module(arch: str, class_count: int) -> Classifier:
    """Create an untrained network of the architecture `arch`."""
    if is_transformer(arch):
        from teaapp.networks.iterationvit import (  # timm takes seconds to import
            IterationVIT,
            ViTConfig,
        )

        return IterationVIT(class_count, ViTConfig(dense_sampling=arch == ITERATIONVIT_8))
    return TGSR(class_count, TGSRConfig.from_architecture(arch))


def apply_center_weights(feature_maps: Tensor) -> Tensor:
    """Multiply `feature_maps` by their center weights, which are constants for autograd."""
    return feature_maps * feature_maps.new_tensor(
        compute_center_weights(feature_maps.detach().cpu().numpy())
    )


def load_module(files: ModelFiles) -> Classifier:
    """Load a stored network in evaluation mode, or raise `CorruptModelError`."""
    tensors = files.load_tensors()
    network = create_module(files.load_card().arch, len(tensors.get("classifier.bias", [0])))
    try:
        load_weights(network, tensors, without_classifier=not files.load_card().classes)
    except ValueError as error:
        raise files.build_corruption_error(".safetensors") from error
    return network.eval()
