import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from teaapp.vision.config import PreprocessingConfig
from teaapp.vision.roi import (
    RegionOfInterest,
    build_model_input,
    project_to_photo,
    segment_foreground,
)
from teaapp.vision.white_balance import apply_gains
from tests.photos import make_scene


@given(st.integers(0, 300), st.integers(0, 200), st.integers(90, 400), st.integers(90, 300))
def test_input_marker_projects_back_to_its_photo_position(left, top, width, height):
    image = np.zeros((500, 700, 3), np.uint8)
    mask = np.zeros((500, 700), bool)
    mask[top : top + height, left : left + width] = True
    row = top + height // 4
    column = left + 2 * width // 3
    image[row - 4 : row + 5, column - 4 : column + 5, 0] = 255
    roi = RegionOfInterest(image, mask)
    model_input = build_model_input(roi, PreprocessingConfig()).astype(np.float32)
    projected = project_to_photo((model_input[..., 0] - model_input[..., 1] - 20).clip(0), roi, 224)
    rows, columns = np.indices(projected.shape)
    assert abs(np.average(rows, weights=projected) - row) < 1
    assert abs(np.average(columns, weights=projected) - column) < 1


def test_model_input_is_independent_of_the_background():
    scene = make_scene(layout="leaf")
    on_blue = np.where(scene.leaf_mask[..., None], scene.photo, np.uint8([60, 120, 230]))
    expected, actual = (
        build_model_input(RegionOfInterest(photo, scene.leaf_mask), PreprocessingConfig()).astype(
            int
        )
        for photo in (scene.photo, on_blue)
    )
    assert np.abs(expected - actual).mean() < 0.3  # only the outline pixels differ


def test_foreground_is_segmented_on_a_plain_background_and_is_the_whole_image_otherwise():
    scene = make_scene(layout="leaf")
    foreground = segment_foreground(scene.photo)
    assert (foreground & scene.leaf_mask).sum() / (foreground | scene.leaf_mask).sum() > 0.8
    assert segment_foreground(make_scene(layout="tray").photo).all()


def test_projection_is_preserved_on_the_leaf_and_zero_on_the_background():
    scene = make_scene()
    projected = project_to_photo(
        np.ones((7, 7)), RegionOfInterest(scene.photo, scene.leaf_mask), 224
    )
    assert np.median(projected[scene.leaf_mask]) > 0.99
    distances = cv2.distanceTransform((~scene.leaf_mask).view(np.uint8), cv2.DIST_L2, 3)
    assert projected[distances > 30].max() < 0.01


@given(st.floats(0.5, 2))
def test_brightness_normalized_input_is_independent_of_gamma(gamma):
    scene = make_scene()
    preprocessing = PreprocessingConfig(normalize_brightness=True)
    photos = scene.photo, apply_gains(scene.photo, np.ones(3), gamma)
    expected, actual = (
        build_model_input(RegionOfInterest(photo, scene.leaf_mask), preprocessing).astype(int)
        for photo in photos
    )
    assert np.abs(expected - actual).mean() < 1
