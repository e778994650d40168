"""The papers' two explanatory figures, drawn from the finished experiments."""

import cv2
import numpy as np
import torch

from teaapp.array_types import FloatArray, ImageArray, IndexArray
from teaapp.files.atomic import write_atomic
from teaapp.inference.cam import project_token_scores
from teaapp.inference.torch_cam import compute_module_cam
from teaapp.networks.iterationvit import LAYER_COUNT, IterationVIT
from teaapp.studies.experiments import SE_NETWORK, Experiment
from teaapp.studies.runner import ExperimentRunner
from teaapp.training.trainer import stack_images
from teaapp.vision.decoding import resize_image
from teaapp.vision.encoding import encode_image
from teaapp.vision.overlay import blend_overlay, normalize_heatmap, render_heatmap_layer

MAX_FIGURE_PHOTOS = 6  # one per class
FIGURE_LAYERS = (1, 2, 4, 6, 8, 10, LAYER_COUNT)


def draw_figures(runner: ExperimentRunner) -> dict[str, str]:
    """Write the figures whose experiments have finished, and return their titles by file name."""
    dataset = runner.dataset
    titles = {}
    evaluation_indices = np.flatnonzero(dataset.evaluation_mask)
    indices = evaluation_indices[
        np.unique(dataset.labels[evaluation_indices], return_index=True)[1][:MAX_FIGURE_PHOTOS]
    ]
    attention_experiments = {
        "SE": Experiment(SE_NETWORK, "painted"),
        "ICA": Experiment("tgsr", "painted"),
    }
    if all(map(runner.load_result, attention_experiments.values())):
        _write_figure(
            runner, "se-ica.png", _draw_attention_columns(runner, attention_experiments, indices)
        )
        titles["se-ica.png"] = "Grad-CAM for the true class, with SE and with ICA"
    for experiment in filter(
        runner.load_result, (Experiment("iterationvit"), Experiment("iterationvit-tiny"))
    ):
        _write_figure(
            runner,
            f"{experiment.network}-layers.png",
            _draw_layer_columns(runner, experiment, indices),
        )
        titles[f"{experiment.network}-layers.png"] = (
            f"CAM for the true class by layer: {experiment.network}"
        )
    return titles


def _draw_attention_columns(
    runner: ExperimentRunner, experiments: dict[str, Experiment], indices: IndexArray
) -> dict[str, list[ImageArray]]:
    images = runner.dataset.build_inputs(indices, experiments["SE"])
    columns = {"input": images}
    for title, experiment in experiments.items():
        network = runner.train_network(experiment)
        columns[title] = [
            _overlay_heatmap(
                image,
                normalize_heatmap(compute_module_cam(network, image, int(label), "Grad-CAM")),
            )
            for image, label in zip(images, runner.dataset.labels[indices], strict=True)
        ]
    return columns


def _draw_layer_columns(
    runner: ExperimentRunner, experiment: Experiment, indices: IndexArray
) -> dict[str, list[ImageArray]]:
    """Draw the CAM that results from applying the head to each layer's output tokens."""
    network = runner.train_network(experiment)
    images = runner.dataset.build_inputs(indices, experiment)
    assert isinstance(network, IterationVIT)
    columns = {"input": images}
    for image, label in zip(images, runner.dataset.labels[indices], strict=True):
        with torch.no_grad():
            intermediates = network.features.forward_intermediates(
                stack_images([image]), include_layer_maps=True
            )
        weight = network.classifier.weight[label].detach()
        layer_outputs = {
            f"layer {layer_number}": (
                intermediates.layer_maps[layer_number - 1],
                intermediates.sampling_path[0, :layer_number],
            )
            for layer_number in FIGURE_LAYERS
        }
        for title, (feature_maps, sampling_path) in (
            layer_outputs
            | {"as shown": (intermediates.feature_maps, intermediates.sampling_path[0])}
        ).items():
            heatmap = project_token_scores(
                torch.einsum("c,chw->hw", weight, feature_maps[0]).numpy(), sampling_path.numpy()
            )
            columns.setdefault(title, []).append(_overlay_heatmap(image, heatmap))
    return columns


def _overlay_heatmap(image: ImageArray, heatmap: FloatArray) -> ImageArray:
    return blend_overlay(
        image, render_heatmap_layer(resize_image(heatmap.astype(np.float32), image.shape[1::-1]))
    )


def _write_figure(
    runner: ExperimentRunner, file_name: str, columns: dict[str, list[ImageArray]]
) -> None:
    strips = []
    for title, images in columns.items():
        heading = np.full((32, images[0].shape[1], 3), 255, np.uint8)
        cv2.putText(
            heading, title, (8, 23), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (0, 0, 0), 1, cv2.LINE_AA
        )
        strips.append(np.vstack([heading, *images]))
    write_atomic(runner.output_directory / file_name, encode_image(np.hstack(strips), ".png"))
