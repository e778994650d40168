from unittest import mock

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from teaapp.vision.config import DEFAULT_MASK_CONFIG, PAPER_MASK_CONFIG, MaskConfig
from teaapp.vision.measurements import measure_browning
from teaapp.vision.segmentation import segment_browning
from tests.photos import make_scene
from tests.vision.reference_masks import compute_reference_masks

GREEN = (60, 120, 45)
DARK_RED_BROWN = (48, 20, 18)


@given(st.integers(0, 10**6), st.integers(16, 300), st.integers(16, 300))
def test_paper_procedure_matches_the_reference_implementation(seed, width, height):
    blobs = np.random.default_rng(seed).integers(0, 256, (7, 7, 3), dtype=np.uint8)
    image = cv2.resize(blobs, (width, height), interpolation=cv2.INTER_CUBIC)
    actual_steps = segment_browning(
        image, np.zeros((height, width), bool), PAPER_MASK_CONFIG
    ).render_steps()
    for step, expected in compute_reference_masks(image).items():
        np.testing.assert_array_equal(actual_steps[step], expected, step)


@given(st.integers(90, 150), st.integers(-60, 20), st.integers(0, 60), st.integers(0, 300))
def test_default_masks_stay_inside_the_leaves_even_on_wood(
    lab_a_threshold, min_hue, max_hue, min_area
):
    scene = make_scene(surface="wood")
    mask_config = MaskConfig(
        lab_a_threshold=lab_a_threshold, min_hue=min_hue, max_hue=max_hue, min_area=min_area
    )
    masks = segment_browning(scene.photo, scene.leaf_mask, mask_config)
    assert not ((masks.lab | masks.hsv | masks.cleaned) & ~scene.leaf_mask).any()
    assert (masks.fused == (masks.lab & masks.hsv)).all()
    assert (masks.highlighted[~masks.cleaned] == scene.photo[~masks.cleaned]).all()


def make_red_edged_leaf():
    """Return the image and the mask of a disc with an unbroken red edge and two spots."""
    image = np.full((576, 768, 3), 230, np.uint8)
    leaf_mask = np.zeros((576, 768), np.uint8)
    cv2.circle(leaf_mask, (384, 288), 200, 1, -1)
    image[leaf_mask > 0] = DARK_RED_BROWN
    cv2.circle(image, (384, 288), 180, GREEN, -1)
    for center in ((340, 250), (430, 330)):
        cv2.circle(image, center, 10, (130, 70, 40), -1)
    return image, leaf_mask > 0


def test_unbroken_dark_red_edge_is_measured_and_not_filled():
    browning = measure_browning(segment_browning(*make_red_edged_leaf(), DEFAULT_MASK_CONFIG))
    assert browning.leaf_fraction == pytest.approx(np.pi * 200**2 / (768 * 576), abs=0.002)
    assert browning.affected_fraction == pytest.approx(1 - 0.9**2 + 2 * 0.05**2, abs=0.03)
    assert browning.edge_fraction > 0.6
    assert browning.spot_count == 2


def test_affected_fraction_increases_with_stage():
    scenes = [make_scene(stage=stage) for stage in (1, 4, 5, 6)]
    fractions = [
        measure_browning(
            segment_browning(scene.photo, scene.leaf_mask, DEFAULT_MASK_CONFIG)
        ).affected_fraction
        for scene in scenes
    ]
    assert fractions == sorted(fractions) and fractions[0] < 0.02 and fractions[-1] > 0.2


def test_measurements_are_none_without_a_leaf():
    image, leaf_mask = make_red_edged_leaf()
    assert (
        measure_browning(segment_browning(image, np.zeros_like(leaf_mask), DEFAULT_MASK_CONFIG))
        is None
    )


@pytest.mark.parametrize(
    ("color", "is_browned"),
    [((70, 28, 25), True), ((200, 170, 40), True), ((95, 85, 30), False)],
    ids=["dark red-brown", "rust", "olive"],
)
def test_dark_and_rust_components_are_browned_and_olive_is_not(color, is_browned):
    image = np.full((300, 300, 3), 230, np.uint8)
    leaf_mask = np.zeros((300, 300), bool)
    leaf_mask[50:250, 50:250] = True
    image[leaf_mask] = (55, 110, 40)
    image[100:150, 100:150] = color
    masks = segment_browning(image, leaf_mask, DEFAULT_MASK_CONFIG)
    assert masks.fused[125, 125] and masks.cleaned[125, 125] == is_browned


@given(st.integers(-250, 250), st.integers(-200, 200))
def test_cropping_to_the_leaf_box_does_not_change_the_masks(shift_x, shift_y):
    scene = make_scene(3, 6)
    image, leaf_mask = (
        np.roll(array, (shift_y, shift_x), (0, 1)) for array in (scene.photo, scene.leaf_mask)
    )
    cropped_masks = segment_browning(image, leaf_mask, DEFAULT_MASK_CONFIG)
    with mock.patch(
        "teaapp.vision.segmentation.compute_bounding_box", return_value=(slice(None), slice(None))
    ):
        uncropped_masks = segment_browning(image, leaf_mask, DEFAULT_MASK_CONFIG)
    actual_steps = cropped_masks.render_steps()
    for name, step in uncropped_masks.render_steps().items():
        assert (actual_steps[name] == step).all(), name
