"""The heat maps that pytorch-grad-cam provides."""

from typing import Any

import numpy as np
import pytorch_grad_cam
import torch
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

from teaapp.array_types import FloatArray, ImageArray
from teaapp.inference.head import get_embeddings
from teaapp.inference.pipeline import InferenceResult
from teaapp.inference.torch_loader import apply_center_weights, load_module
from teaapp.networks.base import Classifier

MAX_SCORE_CAM_CHANNELS = 64


class _TopChannelScoreCAM(pytorch_grad_cam.ScoreCAM):  # type: ignore[misc]
    """Score-CAM on the channels with the highest variance, since each costs a forward pass."""

    def get_cam_weights(
        self, inputs: torch.Tensor, layer: Any, targets: Any, activations: FloatArray, grads: Any
    ) -> FloatArray:
        top_channels = np.argsort(activations[0].std((1, 2)))[-MAX_SCORE_CAM_CHANNELS:]
        weights = np.zeros(activations.shape[:2], np.float32)
        # Score-CAM assumes positive activations, but a transformer's channels have either sign.
        signs = np.sign(activations[:, top_channels].mean((2, 3)))
        weights[:, top_channels] = signs * super().get_cam_weights(
            inputs, layer, targets, activations[:, top_channels] * signs[..., None, None], grads
        )
        return weights


_CAM_CLASSES = {
    "Grad-CAM": pytorch_grad_cam.GradCAM,
    "Grad-CAM++": pytorch_grad_cam.GradCAMPlusPlus,
    "LayerCAM": pytorch_grad_cam.LayerCAM,
    "Score-CAM": _TopChannelScoreCAM,
}


def compute_library_cam(result: InferenceResult, class_index: int, method: str) -> FloatArray:
    """Return the library's map for the selected model: 0 to 1 for each feature map cell."""
    # The library's hooks keep their state on the module, so every call builds its own.
    module = load_module(result.selected_model.files.get_network_files())
    weight = torch.tensor(get_embeddings(result.selected_model.head.weight))
    module.classifier = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    module.classifier.weight.data = weight
    if result.preprocessed.roi.is_center_crop:
        module.features.register_forward_hook(
            lambda _module, _inputs, feature_maps: apply_center_weights(feature_maps)
        )
    return compute_module_cam(module, result.input_image, class_index, method)


def compute_module_cam(
    module: Classifier, image: ImageArray, class_index: int, method: str
) -> FloatArray:
    """Return the library's map for `module` on `image`: 0 to 1 for each feature map cell."""
    explainer = _CAM_CLASSES[method](module, [module.features])
    hooks = explainer.activations_and_grads
    # Disable upsampling to the image size, because tokens move from their initial grid cells.
    explainer.get_target_width_height = lambda _: hooks.activations[0].shape[:1:-1]
    batch = torch.tensor(image).permute(2, 0, 1)[None].float()
    try:  # not `with`: the library's __exit__ swallows IndexError
        return explainer(batch, [ClassifierOutputTarget(class_index)])[0]
    finally:
        hooks.release()
