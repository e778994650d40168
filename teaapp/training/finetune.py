"""Fine-tuning a classifier on labelled regions of interest."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from teaapp.array_types import FloatArray, ImageArray, IndexArray
from teaapp.inference.artifacts import ModelFiles
from teaapp.inference.extractors import ReferenceSet
from teaapp.inference.head import LinearHead, pad_embeddings
from teaapp.inference.torch_loader import apply_center_weights, create_module, load_module
from teaapp.networks.base import Classifier
from teaapp.networks.export import load_weights
from teaapp.networks.pretrained_mobilenet import init_from_pretrained
from teaapp.networks.tgsr import TGSR
from teaapp.progress import ProgressCallback
from teaapp.training.augmentation import PackedRegion, augment_roi
from teaapp.training.trainer import (
    SampleFunction,
    StopCallback,
    TrainingConfig,
    select_device,
    stack_images,
    train_network,
)
from teaapp.vision.config import PreprocessingConfig
from teaapp.vision.roi import build_model_input

LABEL_SMOOTHING = 0.05
# Strengths for `augment_roi`. Ordinal classes, such as stages, differ by color.
DEFAULT_COLOR_JITTER = 0.7
ORDINAL_COLOR_JITTER = 0.25
DISTILLATION_WEIGHT = 30.0


@dataclass(frozen=True)
class AugmentedSampler:
    """Samples augmented inputs, each with a weight of 1 / sqrt(its class's size)."""

    regions: Sequence[PackedRegion]
    labels: IndexArray
    preprocessing: PreprocessingConfig
    color_jitter: float  # see `augment_roi`

    def __call__(self, rng: np.random.Generator) -> tuple[ImageArray, int]:
        """Return an augmented network input and its label."""
        image, index = self.sample_with_index(rng)
        return image, int(self.labels[index])

    def sample_with_index(self, rng: np.random.Generator) -> tuple[ImageArray, int]:
        """Return an augmented network input and its index in `regions`."""
        weights = np.bincount(self.labels)[self.labels] ** -0.5
        index = rng.choice(len(weights), p=weights / weights.sum())
        roi = augment_roi(rng, self.regions[index], self.color_jitter)
        return build_model_input(roi, self.preprocessing), index


def extract_head(network: Classifier) -> LinearHead:
    """Return the network's last layer as a `LinearHead`."""
    weight, bias = (parameter.detach().numpy() for parameter in network.classifier.parameters())
    return LinearHead(pad_embeddings(weight), bias)


@torch.no_grad()
def forward_in_batches(
    forward: Callable[[Tensor], Tensor], images: Sequence[ImageArray]
) -> FloatArray:
    """Apply `forward` to `images` without gradients, and stack the outputs."""
    return np.vstack([forward(stack_images(batch)).numpy() for batch in batched(images, 16)])


def initialize_network(
    arch: str,
    class_count: int,
    pretrained_files: ModelFiles,
    sampler: AugmentedSampler,
    seed: int = 0,
) -> Classifier:
    """Create an `arch` network with pretrained weights and a zero-weight classifier."""
    torch.manual_seed(seed)
    network = create_module(arch, class_count)
    rng = np.random.default_rng(seed)
    if isinstance(network, TGSR) and isinstance(pretrained := load_module(pretrained_files), TGSR):
        init_from_pretrained(network, pretrained, stack_images(sampler(rng)[0] for _ in range(24)))
    else:
        load_weights(network, pretrained_files.load_tensors(), without_classifier=True)
    torch.nn.init.zeros_(network.classifier.weight)
    return network


def fine_tune(
    network: Classifier,
    sampler: SampleFunction,
    config: TrainingConfig,
    *,
    checkpoint_path: Path,
    progress: ProgressCallback,
    worker_count: int = 0,
    should_stop: StopCallback | None = None,
) -> None:
    """Train `network` in place with label-smoothed cross-entropy. See `train_network`."""

    def compute_loss(images: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(network(images), labels, label_smoothing=LABEL_SMOOTHING)

    train_network(
        network.train(),
        sampler,
        compute_loss,
        config,
        checkpoint_path=checkpoint_path,
        progress=progress,
        worker_count=worker_count,
        should_stop=should_stop,
    )


def fine_tune_with_replay(
    network: Classifier,
    sampler: AugmentedSampler,
    reference_set: ReferenceSet,
    config: TrainingConfig,
    *,
    checkpoint_path: Path,
    progress: ProgressCallback,
    should_stop: StopCallback,
) -> None:
    """Fine-tune a shipped network whose training set is unavailable.

    Only the last blocks are trained, and batch norm keeps its statistics. For single leaves, like
    those of `reference_set`, the embedding is distilled from the original network. The classifier
    also replays `reference_set`.
    """
    device = select_device()
    teacher = copy.deepcopy(network).eval().requires_grad_(False).to(device)
    replay_embeddings = torch.tensor(reference_set.embeddings, device=device)
    replay_labels = torch.tensor(reference_set.labels, device=device)
    network.features.requires_grad_(False)
    for block in network.get_last_blocks():
        block.requires_grad_(True)

    def sample(rng: np.random.Generator) -> tuple[ImageArray, IndexArray]:
        image, index = sampler.sample_with_index(rng)
        return image, np.array([sampler.labels[index], sampler.regions[index].is_center_crop])

    def compute_loss(images: Tensor, targets: Tensor) -> Tensor:
        labels = targets[:, 0]
        center_crop_mask = targets[:, 1].bool()
        embeddings = compute_embeddings(network, images, center_crop_mask)
        classification_loss = functional.cross_entropy(
            network.classifier(embeddings), labels, label_smoothing=LABEL_SMOOTHING
        )
        replay_loss = functional.cross_entropy(network.classifier(replay_embeddings), replay_labels)
        if center_crop_mask.all():
            return classification_loss + replay_loss
        teacher_embeddings = teacher.compute_embedding(teacher.features(images[~center_crop_mask]))
        distillation_loss = (
            embeddings[~center_crop_mask] - teacher_embeddings
        ).square().mean() / teacher_embeddings.square().mean()
        return classification_loss + replay_loss + DISTILLATION_WEIGHT * distillation_loss

    train_network(
        network.eval(),
        sample,
        compute_loss,
        config,
        checkpoint_path=checkpoint_path,
        progress=progress,
        should_stop=should_stop,
    )


def compute_embeddings(network: Classifier, images: Tensor, center_crop_mask: Tensor) -> Tensor:
    """Return embeddings as `Network.extract_features` does, center-weighted where masked."""
    feature_maps = network.features(images)
    return network.compute_embedding(
        torch.where(
            center_crop_mask[:, None, None, None], apply_center_weights(feature_maps), feature_maps
        )
    )


@torch.no_grad()
def evaluate_network(
    network: Classifier,
    images: Sequence[ImageArray],
    center_crop_mask: Sequence[bool],
    labels: IndexArray,
) -> tuple[float, float]:
    """Return the loss and the accuracy, leaving each module's training mode unchanged."""
    modes = [(module, module.training) for module in network.modules()]
    device = network.classifier.weight.device
    network.eval()
    embeddings = [
        compute_embeddings(
            network, stack_images(batch).to(device), torch.tensor(mask_batch, device=device)
        )
        for batch, mask_batch in zip(
            batched(images, 16), batched(center_crop_mask, 16), strict=True
        )
    ]
    logits = network.classifier(torch.cat(embeddings)).cpu()
    targets = torch.tensor(labels)
    for module, mode in modes:
        module.training = mode
    loss = functional.cross_entropy(logits, targets, label_smoothing=LABEL_SMOOTHING)
    return loss.item(), (logits.argmax(1) == targets).float().mean().item()
