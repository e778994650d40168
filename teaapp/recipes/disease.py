"""Builds `models/disease`: IterationVIT on leaves segmented from their paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from teaapp.array_types import FloatArray, ImageArray, IndexArray, MaskArray
from teaapp.datasets.imagefolder import list_labelled_entries
from teaapp.i18n.messages import UserError
from teaapp.inference.artifacts import AbstentionThresholds, ModelCard
from teaapp.inference.extractors import ReferenceSet, compute_imagenet_embedding
from teaapp.inference.head import LinearHead, pad_embeddings
from teaapp.inference.ood_embedding import (
    apply_whitening,
    compute_nearest_distance,
    compute_ood_distance,
    fit_whitening,
)
from teaapp.inference.predictor import load_model
from teaapp.networks.base import Classifier
from teaapp.networks.export import export_onnx_graph, export_weights
from teaapp.networks.iterationvit import ViTConfig
from teaapp.networks.pretrained_vit import create_pretrained_iterationvit
from teaapp.recipes.classifier import PreparedPhoto, prepare_photo, train_classifier
from teaapp.recipes.disease_card import (
    build_disease_card,
    compute_cross_source_metrics,
    compute_test_metrics,
)
from teaapp.recipes.release import BuildContext, compute_version_name, map_in_processes
from teaapp.training.augmentation import augment_roi
from teaapp.training.finetune import DEFAULT_COLOR_JITTER, AugmentedSampler
from teaapp.training.linear_probe import fit_logit_scale
from teaapp.training.ood_thresholds import subsample_per_class
from teaapp.training.splits import select_validation_groups
from teaapp.training.trainer import TrainingConfig, stack_images
from teaapp.vision.config import PreprocessingConfig
from teaapp.vision.decoding import read_photo_file
from teaapp.vision.roi import build_model_input

PREPROCESSING = PreprocessingConfig(roi_kind="leaf", normalize_brightness=True)
# The first phase holds out a fifth of the groups for calibration. The second continues on all of
# them.
CALIBRATION_TRAINING_CONFIG = TrainingConfig(1100)
FINAL_TRAINING_CONFIG = TrainingConfig(700, learning_rate=6e-4, seed=1)
MAX_REFERENCES_PER_CLASS = 100
# the fraction of validation leaves within `uncertain_distance`
IN_DISTRIBUTION_QUANTILE = 0.92


@dataclass(frozen=True)
class _LeafDataset:
    photos: Sequence[PreparedPhoto]
    labels: IndexArray

    def select_rows(self, mask: MaskArray) -> "_LeafDataset":
        return _LeafDataset(
            [self.photos[i] for i in np.flatnonzero(mask).tolist()], self.labels[mask]
        )

    def create_sampler(self) -> AugmentedSampler:
        regions = [photo.region for photo in self.photos]
        return AugmentedSampler(regions, self.labels, PREPROCESSING, DEFAULT_COLOR_JITTER)


def build_disease_model(
    context: BuildContext, directory: Path, source_name: str | None = None
) -> ModelCard:
    """Train on the `train` rows of `directory/metadata.csv`, and evaluate on the `test` rows.

    `source_name` restricts both to one top-level directory.
    """
    entries = [
        photo
        for photo in list_labelled_entries(directory)[0]
        if source_name in (None, photo.source_directory)
    ]
    train_entries = [photo for photo in entries if photo.split == "train"]
    if not train_entries:
        raise UserError(
            "There are no photos in %(path)s.", path=str(directory / (source_name or ""))
        )
    classes = tuple(sorted({photo.label for photo in train_entries}))
    prepared = map_in_processes(_load_photo, [photo.path for photo in train_entries])
    leaves = _LeafDataset(
        prepared, np.array([classes.index(photo.label) for photo in train_entries])
    )
    # a few photos show only paper
    has_leaf = np.array([photo.has_leaf for photo in prepared])
    validation_mask = select_validation_groups(
        [photo.group or photo.name for photo in train_entries]
    )

    torch.manual_seed(0)
    network = create_pretrained_iterationvit(len(classes), ViTConfig())
    train_leaves = leaves.select_rows(has_leaf & ~validation_mask)
    train_classifier(
        context,
        "disease-check",
        network,
        train_leaves.create_sampler(),
        CALIBRATION_TRAINING_CONFIG,
    )
    logit_scale, thresholds = _calibrate_on_validation(
        network, train_leaves, leaves.select_rows(has_leaf & validation_mask)
    )
    leaves = leaves.select_rows(has_leaf)
    train_classifier(context, "disease", network, leaves.create_sampler(), FINAL_TRAINING_CONFIG)

    reference_set = _build_reference_set(network, leaves)
    tensors = (
        export_weights(network)
        | _fit_logistic_head(reference_set).scale_logits(logit_scale).to_tensors()
        | reference_set.to_tensors()
    )
    sources = sorted({photo.source_directory for photo in train_entries})
    graph = export_onnx_graph(network, PREPROCESSING.input_size_px)
    version = compute_version_name("disease", tensors)
    card = build_disease_card(
        version, classes, PREPROCESSING, thresholds, len(leaves.labels), sources
    )
    files = context.get_model_files("disease")
    files.write_model(card, tensors, graph)
    metrics = compute_test_metrics(load_model(files), entries, sources)
    if len(sources) > 1:
        metrics |= compute_cross_source_metrics(context, entries, PREPROCESSING)
    card = card.replace_fields(metrics=metrics)
    files.write_model(card, tensors, graph)
    return card


def _load_photo(path: Path) -> PreparedPhoto:
    return prepare_photo(read_photo_file(path), PREPROCESSING)


def _calibrate_on_validation(
    network: Classifier, train_leaves: _LeafDataset, validation_leaves: _LeafDataset
) -> tuple[float, AbstentionThresholds]:
    """Return the logit scale and the abstention thresholds, fitted on `validation_leaves`."""
    reference_set = _build_reference_set(network, train_leaves)
    validation_set = _embed_images(
        network,
        [photo.image for photo in validation_leaves.photos],
        validation_leaves.labels,
        reference_set.whitening,
    )
    typical_distance = float(
        np.quantile(
            compute_ood_distance(
                reference_set.build_ood_embeddings(), validation_set.build_ood_embeddings()
            ),
            IN_DISTRIBUTION_QUANTILE,
        )
    )
    assert (
        reference_set.imagenet_embeddings is not None
        and validation_set.imagenet_embeddings is not None
    )
    imagenet_distance = float(
        np.quantile(
            compute_nearest_distance(
                reference_set.imagenet_embeddings, validation_set.imagenet_embeddings
            ),
            0.97,
        )
    )
    thresholds = AbstentionThresholds(
        min_confidence=0.85,
        uncertain_distance=round(typical_distance, 3),
        reject_distance=round(2.5 * typical_distance, 3),
        imagenet_distance=round(imagenet_distance, 3),
        requires_single_leaf=True,
    )
    return fit_logit_scale(
        _fit_logistic_head(reference_set).compute_logits(validation_set.features),
        validation_leaves.labels,
    ), thresholds


def _fit_logistic_head(reference_set: ReferenceSet) -> LinearHead:
    """Fit a new head: the network's, trained with label smoothing, is as confident in errors."""
    center = reference_set.embeddings.mean(0)
    scale = np.sqrt(reference_set.embeddings.var(0).sum())
    regression = LogisticRegression(alpha=0.5, class_weight="balanced", max_iter=500)
    regression.fit((reference_set.embeddings - center) / scale, reference_set.labels)
    weight = regression.coef_ / scale
    bias = regression.intercept_
    if len(weight) == 1:  # with two classes, scikit-learn returns only the second's logit
        weight = np.pad(weight, ((1, 0), (0, 0)))
        bias = np.pad(bias, (1, 0))
    return LinearHead(pad_embeddings(weight), bias - weight @ center)


def _build_reference_set(network: Classifier, leaves: _LeafDataset) -> ReferenceSet:
    """Augment half of the references, which moves them closer to where unseen leaves fall."""
    rng = np.random.default_rng(0)
    indices = subsample_per_class(leaves.labels, MAX_REFERENCES_PER_CLASS)
    images = []
    for photo in (leaves.photos[index] for index in indices):
        augmented = build_model_input(
            augment_roi(rng, photo.region, DEFAULT_COLOR_JITTER), PREPROCESSING
        )
        images.append(augmented if rng.random() < 0.5 else photo.image)
    return _embed_images(network, images, leaves.labels[indices], None)


@torch.no_grad()
def _embed_images(
    network: Classifier,
    images: Sequence[ImageArray],
    labels: IndexArray,
    whitening: FloatArray | None,
) -> ReferenceSet:
    """Embed `images`. If `whitening` is None, it is fitted on them."""
    embeddings = []
    intermediates = []
    for image in images:
        feature_maps, _, intermediate = network.forward_for_export(stack_images([image]))
        embeddings.append(network.compute_embedding(feature_maps)[0].numpy())
        intermediates.append(intermediate[0].numpy())
    whitening = fit_whitening(np.stack(intermediates)) if whitening is None else whitening
    generic_features = np.stack(
        [apply_whitening(intermediate, whitening) for intermediate in intermediates]
    )
    imagenet_embeddings = np.stack(list(map(compute_imagenet_embedding, images))).astype(np.float16)
    return ReferenceSet(
        np.stack(embeddings), generic_features, labels, whitening, imagenet_embeddings
    )
