from dataclasses import replace

import numpy as np
import pytest
import timm
import torch

from teaapp.inference.session import OnnxSession
from teaapp.networks.export import export_onnx_graph, export_weights, load_weights
from teaapp.networks.iterationvit import (
    INPUT_SIZE_PX,
    SAMPLING_ITERATION_COUNT,
    IterationVIT,
    ViTConfig,
    _BilinearSampler,
)
from teaapp.networks.pretrained_vit import init_from_vit
from teaapp.progress import ignore_progress
from teaapp.studies.networks import TINY_VIT_CONFIG
from teaapp.training.trainer import TrainingConfig, stack_images, train_network
from teaapp.vision.config import PreprocessingConfig
from teaapp.vision.decoding import resize_image
from teaapp.vision.roi import BACKGROUND_COLOR, RegionOfInterest, build_model_input
from tests.photos import make_scene

LEAF_INPUT = build_model_input(
    RegionOfInterest(make_scene(layout="leaf").photo, make_scene(layout="leaf").leaf_mask),
    PreprocessingConfig(),
)


def create_network_and_vit(config):
    """Return an IterationVIT, and the randomly initialized ViT from which it was initialized."""
    torch.manual_seed(0)
    vit = timm.create_model(config.timm_model_name, img_size=INPUT_SIZE_PX).eval()
    network = IterationVIT(3, config)
    for name, weight in vit.named_parameters():
        if "gamma" in name or "cls_token" in name:  # the defaults are too small to reveal a bug
            torch.nn.init.uniform_(weight, 0.2, 1)
    init_from_vit(network, vit)
    return network.eval(), vit


def create_tiny_network(**overrides):
    network, _ = create_network_and_vit(replace(TINY_VIT_CONFIG, **overrides))
    return network


@pytest.mark.parametrize(
    "config", [ViTConfig(), TINY_VIT_CONFIG, replace(TINY_VIT_CONFIG, iterative_sampling=False)]
)
@torch.no_grad()
def test_initial_output_equals_the_source_vit(config):
    network, vit = create_network_and_vit(config)
    images = 255 * torch.rand(1, 3, INPUT_SIZE_PX, INPUT_SIZE_PX)
    mean, std = (torch.tensor(vit.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected_tokens = vit.forward_features((images / 255 - mean) / std)[:, 1:]
    outputs = network.features.forward_intermediates(images, include_layer_maps=True)
    tokens = outputs.layer_maps[-1].flatten(2).transpose(1, 2)
    torch.testing.assert_close(tokens, expected_tokens, atol=2e-4, rtol=1e-3)
    embedding = network.compute_embedding(network.features(images))
    torch.testing.assert_close(embedding, expected_tokens.mean(1))


@pytest.mark.parametrize(("dense_sampling", "grid_size"), [(False, 14), (True, 28)])
@torch.no_grad()
def test_sampling_points_start_at_the_cell_centers(dense_sampling, grid_size):
    encoder = create_tiny_network(dense_sampling=dense_sampling).features
    outputs = encoder.forward_intermediates(torch.rand(1, 3, INPUT_SIZE_PX, INPUT_SIZE_PX))
    centers = (torch.arange(grid_size) + 0.5) / grid_size
    grid = torch.stack(torch.meshgrid(centers, centers, indexing="xy"))
    expected = grid.expand(SAMPLING_ITERATION_COUNT, -1, -1, -1)
    torch.testing.assert_close(outputs.sampling_path[0, :, :2], expected)


@torch.no_grad()
def test_only_foreground_cells_get_tokens_and_batching_does_not_change_the_output():
    encoder = create_tiny_network().features
    batch = stack_images([LEAF_INPUT, make_scene(size=(INPUT_SIZE_PX, INPUT_SIZE_PX)).photo])
    has_token = encoder.forward_intermediates(batch[:1]).sampling_path[0, 0, 2].numpy() > 0
    coverage = (LEAF_INPUT != BACKGROUND_COLOR).any(2).reshape(14, 16, 14, 16).mean((1, 3))
    assert (has_token == (coverage >= 0.1)).all() and 20 < has_token.sum() < 120
    torch.testing.assert_close(encoder(batch)[0], encoder(batch[:1])[0])


def test_trained_offsets_move_the_points_and_lower_the_loss(tmp_path):
    """Only gates and offsets are trainable, so any further drop in loss comes from moved points."""
    image = make_scene(size=(64, 64)).photo
    zoomed = resize_image(image[8:-8, 8:-8], (64, 64))

    def train_parameters(trainable_names):
        """Return the final loss and the largest displacement of a point."""
        network = create_tiny_network()
        for name, weight in network.named_parameters():
            weight.requires_grad = any(part in name for part in trainable_names)
        target = network.features(stack_images([zoomed])).detach()

        def compute_loss(images, _labels):
            return (network.features(images) - target).square().mean()

        train_network(
            network,
            lambda _: (image, 0),
            compute_loss,
            TrainingConfig(60, batch_size=1, learning_rate=5e-3),
            checkpoint_path=tmp_path / trainable_names[-1],
            progress=ignore_progress,
        )
        batch = stack_images([image])
        points = network.features.forward_intermediates(batch).sampling_path[0, :, :2]
        return compute_loss(batch, None).item(), (points[-1] - points[0]).abs().max().item()

    baseline_loss, baseline_displacement = train_parameters(["gates"])
    loss, displacement = train_parameters(["gates", "offsets"])
    assert baseline_displacement == 0 and displacement > 0.05
    assert loss < 0.9 * baseline_loss


@torch.no_grad()
def test_exported_graph_matches_the_module_for_any_token_count():
    network = create_tiny_network()
    for name, weight in network.named_parameters():
        if "gate" in name or "offsets" in name:
            weight.normal_(0, 0.05)
    weights = export_weights(network)
    load_weights(network, weights)
    graph = export_onnx_graph(network, INPUT_SIZE_PX)
    session = OnnxSession(
        graph, [pair for pair in weights.items() if pair[0].startswith("features.")]
    )
    single_pixel = np.full_like(LEAF_INPUT, BACKGROUND_COLOR)
    single_pixel[100, 100] = 0
    assert len(graph) < 200_000
    for image in (
        LEAF_INPUT,
        make_scene(size=(INPUT_SIZE_PX, INPUT_SIZE_PX)).photo,
        single_pixel,
        np.full_like(LEAF_INPUT, BACKGROUND_COLOR),
    ):
        for actual, expected in zip(
            session(image), network.forward_for_export(stack_images([image])), strict=True
        ):
            np.testing.assert_allclose(actual, expected[0], atol=5e-3, rtol=1e-3)


def test_bilinear_sampler_matches_grid_sample():
    torch.manual_seed(0)
    feature_maps = torch.randn(3, 5, 7, 7)
    points = torch.rand(3, 40, 2).mul(1.4).sub(0.2).clamp(0, 1)
    expected = torch.nn.functional.grid_sample(
        feature_maps, 2 * points[:, None] - 1, align_corners=True
    )
    torch.testing.assert_close(
        _BilinearSampler(feature_maps)(points), expected[:, :, 0].transpose(1, 2)
    )
