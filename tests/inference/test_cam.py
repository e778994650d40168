from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from teaapp.inference import torch_cam
from teaapp.inference.cam import (
    CAM_METHODS,
    compute_grad_cam,
    compute_photo_heatmap,
    project_token_scores,
)
from teaapp.inference.pipeline import run_inference
from teaapp.inference.predictor import load_model
from teaapp.inference.torch_cam import compute_library_cam
from teaapp.storage.repositories.versions import get_shipped_files
from teaapp.vision.overlay import normalize_heatmap
from tests.photos import encode_test_image, make_jpeg, make_scene


def run_shipped_model(task="disease", data=None):
    return run_inference(load_model(get_shipped_files(task)), data or make_jpeg(layout="leaf"))


@pytest.mark.parametrize("task", ["disease", "stage"])
def test_closed_form_grad_cam_matches_the_library(task):
    result = run_shipped_model(task)
    for index in range(len(result.model.card.classes)):
        expected = compute_library_cam(result, index, "Grad-CAM")
        np.testing.assert_allclose(
            normalize_heatmap(compute_grad_cam(result, index)), expected, atol=0.02
        )


@pytest.mark.parametrize("task", ["disease", "stage"])
@pytest.mark.parametrize("method", CAM_METHODS)
def test_heatmap_is_concentrated_on_an_off_center_leaf(monkeypatch, method, task):
    monkeypatch.setattr(torch_cam, "MAX_SCORE_CAM_CHANNELS", 16)  # each costs a forward pass
    scene = make_scene(layout="leaf", size=(320, 240))
    photo = cv2.copyMakeBorder(scene.photo, 300, 36, 20, 428, cv2.BORDER_REPLICATE)
    result = run_shipped_model(task, encode_test_image(photo))
    heatmap = compute_photo_heatmap(result, result.top_class, method)
    assert heatmap.shape == photo.shape[:2] and heatmap.min() >= 0 and 0.5 < heatmap.max() <= 1
    assert heatmap[280:560, :360].sum() > 0.9 * heatmap.sum()


@pytest.mark.parametrize("method", ["Grad-CAM", "CAM"])
def test_disease_heatmap_peaks_at_a_synthetic_lesion(method):
    scene = make_scene(3, 1, layout="leaf", size=(768, 576))
    edge_distance = cv2.distanceTransform(scene.leaf_mask.view(np.uint8), cv2.DIST_L2, 3)
    interior_points = np.argwhere(edge_distance > 45)
    for row, column in (interior_points[0], interior_points[-1]):
        photo = scene.photo.copy()
        for radius, color in ((40, (70, 40, 30)), (32, (150, 125, 110)), (14, (110, 85, 70))):
            cv2.circle(photo, (int(column), int(row)), radius, color, -1, cv2.LINE_AA)
        heatmap = compute_photo_heatmap(
            run_shipped_model(data=encode_test_image(photo)), "gray_blight", method
        )
        peak = np.unravel_index(heatmap.argmax(), heatmap.shape)
        assert np.hypot(peak[0] - row, peak[1] - column) < 50


@pytest.mark.parametrize("method", ["Grad-CAM", "LayerCAM"])
def test_concurrent_heatmaps_match_serial_heatmaps(method):
    def compute_heatmap(seed):
        result = run_shipped_model(data=make_jpeg(seed, layout="leaf"))
        return compute_photo_heatmap(result, result.top_class, method)

    serial_heatmaps = [compute_heatmap(seed) for seed in range(3)]
    with ThreadPoolExecutor(6) as pool:
        for index, concurrent_heatmap in enumerate(pool.map(compute_heatmap, [0, 1, 2] * 3)):
            np.testing.assert_allclose(concurrent_heatmap, serial_heatmaps[index % 3], atol=1e-3)


@pytest.mark.parametrize(("gate", "peak"), [(0.1, (10, 22)), (10, (42, 54))])
def test_token_score_peaks_at_its_highest_weighted_sampling_point(gate, peak):
    grid = np.zeros((16, 16))
    grid[2, 5] = 1
    sampling_path = np.zeros((2, 3, 16, 16))
    sampling_path[..., 2, 5] = [[22.5 / 64, 10.5 / 64, 1], [54.5 / 64, 42.5 / 64, gate]]
    heatmap = project_token_scores(grid, sampling_path)
    assert np.unravel_index(heatmap.argmax(), heatmap.shape) == peak
