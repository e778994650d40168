"""Builds `models/finder`: the network that segments leaves from the background."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from teaapp.array_types import ImageArray
from teaapp.datasets.imagefolder import list_labelled_entries
from teaapp.inference.artifacts import IMAGENET_FILES, ModelCard
from teaapp.inference.leaf_segmenter import LeafSegmenter
from teaapp.inference.torch_loader import load_module
from teaapp.networks.export import export_onnx_graph, export_weights, load_weights
from teaapp.networks.segmenter import LeafUNet
from teaapp.recipes.composites import CompositeSampler, MaskedImage
from teaapp.recipes.cutouts import segment_leaf_on_paper
from teaapp.recipes.release import BuildContext, compute_version_name, map_in_processes
from teaapp.simulator.backgrounds import draw_surface
from teaapp.simulator.scene import draw_scene
from teaapp.training.trainer import TrainingConfig, get_loader_worker_count, train_network
from teaapp.vision.config import PreprocessingConfig
from teaapp.vision.decoding import decode_photo, read_photo_file

INPUT_SIDE_PIXELS = 320
SOURCE_SIDE_PIXELS = 448
TRAINING_STEP_COUNT = 2000
TEST_SEEDS = range(1_000_000, 1_000_120)  # disjoint from the training seeds


def build_segmenter(context: BuildContext, data_directory: Path) -> ModelCard:
    """Train and write the segmenter. `data_directory` has `disease/` and `lesion_masks/`."""
    network = LeafUNet()
    trunk = load_module(IMAGENET_FILES).get_submodule("features.trunk")
    load_weights(network.trunk, export_weights(trunk))

    def compute_loss(images: Tensor, leaf_mask: Tensor) -> Tensor:
        logits = network(images)[:, 0]
        leaf_mask = leaf_mask.float()
        probabilities = logits.sigmoid()
        soft_iou = ((probabilities * leaf_mask).sum((1, 2)) + 50) / (
            torch.maximum(probabilities, leaf_mask).sum((1, 2)) + 50
        )
        return (
            functional.binary_cross_entropy_with_logits(logits, leaf_mask)
            + 0.5 * (1 - soft_iou).mean()
        )

    train_network(
        network.train(),
        _create_sampler(context, data_directory),
        compute_loss,
        TrainingConfig(context.scale_count(TRAINING_STEP_COUNT), batch_size=16, learning_rate=2e-3),
        checkpoint_path=context.checkpoint_directory / "finder.safetensors",
        progress=context.progress,
        worker_count=get_loader_worker_count(),
    )
    weights = export_weights(network)
    files = context.get_model_files("finder")
    graph = export_onnx_graph(network, INPUT_SIDE_PIXELS)
    card = ModelCard(
        version=compute_version_name("finder", weights),
        arch="finder",
        preprocessing=PreprocessingConfig(input_size_px=INPUT_SIDE_PIXELS),
        training_data="Simulated shoots; the Kenyan tea leaves of the train split, "
        "outlined by a colour "
        "rule; the coffee leaves of lesion_masks/train, with their authors' masks. Real leaves "
        "were also laid on simulated surfaces. Started from ImageNet weights.",
        credit="Tea leaves: Kimutai and Förster, 2022, doi 10.17632/j32xdt2ff5.2. Coffee leaves: "
        "Esgario et al., github.com/esgario/lara2018.",
        licence="CC BY 4.0. The photos' licences (CC BY 4.0, and MIT) are as third parties "
        "report them; one mirror gives CC BY-SA 4.0 for the tea leaves.",
    )
    files.write_model(card, weights, graph)
    segmenter = LeafSegmenter(files)
    test_sets = {
        "mean IoU, lesion_masks/test": map(
            _load_coffee_leaf, _list_coffee_paths(data_directory, "test")
        ),
        "mean IoU, unseen simulated photos": map(
            _simulate_leaves, TEST_SEEDS[: context.scale_count(120)]
        ),
    }
    metrics = {
        name: _compute_mean_iou(segmenter, list(samples)) for name, samples in test_sets.items()
    }
    card = card.replace_fields(metrics=metrics)
    files.write_model(card, weights, graph)
    return card


def _create_sampler(context: BuildContext, data_directory: Path) -> CompositeSampler:
    entries, _ = list_labelled_entries(data_directory / "disease")
    # Excluding the Indian photos keeps the segmenter's licence open to commercial use.
    kenyan_paths = [
        entry.path
        for entry in entries
        if entry.split == "train" and entry.name.startswith("kenya/")
    ]
    tea_leaves = [sample for sample in map_in_processes(_load_tea_leaf, kenyan_paths) if sample]
    return CompositeSampler(
        real_leaves=[
            *tea_leaves,
            *map(_load_coffee_leaf, _list_coffee_paths(data_directory, "train")),
        ],
        simulated_leaves=map_in_processes(_simulate_leaves, range(context.scale_count(1500))),
        backgrounds=map_in_processes(
            partial(_draw_background, INPUT_SIDE_PIXELS), range(context.scale_count(2000))
        ),
        side_pixels=INPUT_SIDE_PIXELS,
    )


def _list_coffee_paths(data_directory: Path, split: str) -> list[Path]:
    return sorted((data_directory / "lesion_masks" / split).glob("*.jpg"))


def _load_image(path: Path) -> ImageArray:
    return decode_photo(read_photo_file(path), long_side_px=SOURCE_SIDE_PIXELS).pixels


def _load_coffee_leaf(path: Path) -> MaskedImage:
    annotation = _load_image(path.with_name(f"{path.stem}_mask.png"))
    return _load_image(path), annotation.sum(2) > 90


def _load_tea_leaf(path: Path) -> MaskedImage | None:
    image = _load_image(path)
    leaf_mask = segment_leaf_on_paper(image)
    return None if leaf_mask is None else (image, leaf_mask)


def _simulate_leaves(seed: int) -> MaskedImage:
    scene = draw_scene(seed, seed % 6 + 1, size=(SOURCE_SIDE_PIXELS, SOURCE_SIDE_PIXELS * 3 // 4))
    return scene.photo, scene.leaf_mask


def _draw_background(side_px: int, seed: int) -> ImageArray:
    return draw_surface(np.random.default_rng(seed), (side_px, side_px))


def _compute_mean_iou(segmenter: LeafSegmenter, samples: list[MaskedImage]) -> float:
    mask_pairs = [(segmenter(image).mask, leaf_mask) for image, leaf_mask in samples]
    return round(float(np.mean([(a & b).sum() / (a | b).sum() for a, b in mask_pairs])), 4)
