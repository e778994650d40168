"""The steps that the stage and disease recipes share: preparation, training and export."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from teaapp.array_types import FloatArray, ImageArray
from teaapp.inference.preprocessing import preprocess_image
from teaapp.networks.base import Classifier
from teaapp.networks.export import export_weights
from teaapp.recipes.release import BuildContext
from teaapp.training.augmentation import PackedRegion
from teaapp.training.finetune import AugmentedSampler, extract_head, fine_tune, forward_in_batches
from teaapp.training.trainer import TrainingConfig, get_loader_worker_count
from teaapp.vision.config import PreprocessingConfig
from teaapp.vision.roi import build_model_input


@dataclass(frozen=True)
class PreparedPhoto:
    """A preprocessed photo, for both training and evaluation."""

    region: PackedRegion  # the source of augmented training inputs
    image: ImageArray  # the network input at inference, without augmentation
    has_leaf: bool


def prepare_photo(data: bytes, preprocessing: PreprocessingConfig) -> PreparedPhoto:
    """Decode, segment and crop the image file `data`."""
    preprocessed = preprocess_image(data, preprocessing)
    image = build_model_input(preprocessed.roi, preprocessing)
    return PreparedPhoto(
        PackedRegion.from_roi(preprocessed.roi), image, preprocessed.browning is not None
    )


def train_classifier(
    context: BuildContext,
    checkpoint_name: str,
    network: Classifier,
    sampler: AugmentedSampler,
    config: TrainingConfig,
) -> None:
    """Fine-tune `network`, with the step count scaled by `context.recipe_fraction`."""
    fine_tune(
        network,
        sampler,
        replace(config, step_count=context.scale_count(config.step_count)),
        checkpoint_path=context.checkpoint_directory / f"{checkpoint_name}.safetensors",
        progress=context.progress,
        worker_count=get_loader_worker_count(),
    )


def compute_embeddings(network: Classifier, images: Sequence[ImageArray]) -> FloatArray:
    """Return the network's embeddings, with one row per image."""
    return forward_in_batches(
        lambda batch: network.compute_embedding(network.features(batch)), images
    )


@torch.no_grad()
def compute_logits(network: Classifier, embeddings: FloatArray) -> FloatArray:
    """Apply the network's classifier to `embeddings`."""
    return network.classifier(torch.tensor(embeddings)).numpy()


def export_calibrated_tensors(network: Classifier, logit_scale: float) -> dict[str, FloatArray]:
    """Return the network's tensors, with the head's logits multiplied by `logit_scale`."""
    return export_weights(network) | extract_head(network).scale_logits(logit_scale).to_tensors()
