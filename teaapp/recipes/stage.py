"""Builds `models/stage`: an initial model trained on simulated shoots only."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from teaapp.array_types import IndexArray
from teaapp.inference.artifacts import IMAGENET_FILES, ModelCard
from teaapp.networks.export import export_onnx_graph
from teaapp.recipes.classifier import (
    PreparedPhoto,
    compute_embeddings,
    compute_logits,
    export_calibrated_tensors,
    prepare_photo,
    train_classifier,
)
from teaapp.recipes.release import BuildContext, compute_version_name, map_in_processes
from teaapp.simulator.scene import draw_scene
from teaapp.training.finetune import ORDINAL_COLOR_JITTER, AugmentedSampler, initialize_network
from teaapp.training.linear_probe import fit_logit_scale
from teaapp.training.metrics import compute_scores
from teaapp.training.trainer import TrainingConfig
from teaapp.vision.config import PreprocessingConfig
from teaapp.vision.encoding import encode_image

STAGE_CLASSES = ("1", "2", "3", "4", "5", "6")
PREPROCESSING = PreprocessingConfig(highlight_browning=True, roi_kind="leaf")
TRAINING_STEP_COUNT = 900
# Each photo has a distinct seed, and so distinct shoots: the splits are disjoint.
TRAIN_SEEDS = range(10_000, 11_800)
CALIBRATION_SEEDS = range(20_000, 20_240)
TEST_SEEDS = range(30_000, 30_360)


@dataclass(frozen=True)
class _Split:
    photos: list[PreparedPhoto]
    labels: IndexArray

    @classmethod
    def from_seeds(cls, context: BuildContext, seeds: range) -> Self:
        seeds = seeds[: max(len(STAGE_CLASSES), context.scale_count(len(seeds)))]
        return cls(map_in_processes(_simulate_photo, seeds), np.array(seeds) % len(STAGE_CLASSES))


def build_stage_model(context: BuildContext) -> ModelCard:
    """Train, calibrate, evaluate and write the stage model."""
    train, calibration, test = (
        _Split.from_seeds(context, seeds) for seeds in (TRAIN_SEEDS, CALIBRATION_SEEDS, TEST_SEEDS)
    )
    regions = [photo.region for photo in train.photos]
    sampler = AugmentedSampler(regions, train.labels, PREPROCESSING, ORDINAL_COLOR_JITTER)
    network = initialize_network("tgsr", len(STAGE_CLASSES), IMAGENET_FILES, sampler)
    train_classifier(context, "stage", network, sampler, TrainingConfig(TRAINING_STEP_COUNT))
    calibration_embeddings, test_embeddings = (
        compute_embeddings(network, [photo.image for photo in split.photos])
        for split in (calibration, test)
    )
    tensors = export_calibrated_tensors(
        network,
        fit_logit_scale(compute_logits(network, calibration_embeddings), calibration.labels),
    )
    predicted_labels = [
        STAGE_CLASSES[index] for index in compute_logits(network, test_embeddings).argmax(1)
    ]
    scores = compute_scores(
        [STAGE_CLASSES[index] for index in test.labels],
        predicted_labels,
        STAGE_CLASSES,
        ordered=True,
    )
    card = ModelCard(
        version=compute_version_name("stage", tensors),
        arch="tgsr",
        classes=STAGE_CLASSES,
        ordered=True,
        preprocessing=PREPROCESSING,
        synthetic_only=True,
        training_data=f"{len(regions)} simulated photos, and no real tea. "
        "The figures are for other "
        "simulated photos, and say nothing about real Tieguanyin. Started from ImageNet weights.",
        credit="The network, and the description of the stages: Huang et al., 2026, "
        "doi 10.3390/s26020511.",
        licence="Apache-2.0, as the ImageNet weights that it started from.",
        metrics={
            "simulated photos": scores.photo_count,
            "accuracy on them": round(scores.accuracy, 4),
            "within one stage": round(scores.within_one_accuracy or 0, 4),
        },
    )
    graph = export_onnx_graph(network, PREPROCESSING.input_size_px)
    context.get_model_files("stage").write_model(card, tensors, graph)
    return card


def _simulate_photo(seed: int) -> PreparedPhoto:
    scene = draw_scene(seed, seed % len(STAGE_CLASSES) + 1)
    return prepare_photo(encode_image(scene.photo, ".jpg"), PREPROCESSING)
