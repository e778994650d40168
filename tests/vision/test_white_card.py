import numpy as np
import pytest

from teaapp.inference.preprocessing import preprocess_image
from teaapp.vision.config import PreprocessingConfig
from teaapp.vision.white_balance import apply_gains, compute_balance_gains
from teaapp.vision.white_card import find_white_card
from tests.photos import encode_test_image, make_scene

LIGHT_GAINS = {"tungsten": (1, 0.78, 0.5), "blue": (0.72, 0.85, 1), "dim": (0.5, 0.45, 0.38)}


def make_tray_image(seed=3, stage=4, card_color=(235, 235, 235)):
    image = make_scene(seed, stage, "tray").photo.copy()
    if card_color:
        image[30:120, 470:610] = card_color
    return image


def measure_affected_fraction(image):
    return preprocess_image(
        encode_test_image(image), PreprocessingConfig(roi_kind="leaf")
    ).browning.affected_fraction


@pytest.mark.parametrize("light", LIGHT_GAINS)
def test_white_card_makes_the_affected_fraction_independent_of_the_light(light):
    tinted = apply_gains(make_tray_image(), np.array(LIGHT_GAINS[light]))
    assert measure_affected_fraction(tinted) == pytest.approx(
        measure_affected_fraction(make_tray_image()), abs=0.015
    )


def test_warm_light_inflates_the_affected_fraction_without_a_card():
    without_card = make_tray_image(card_color=None)
    assert (
        measure_affected_fraction(apply_gains(without_card, np.array(LIGHT_GAINS["tungsten"])))
        > measure_affected_fraction(without_card) + 0.1
    )


@pytest.mark.parametrize("stage", [1, 6])
def test_full_tray_gets_no_color_cast_correction(stage):
    image = make_tray_image(stage=stage, card_color=None)
    assert find_white_card(image) is None
    for leaf_mask in (make_scene(3, stage, "tray").leaf_mask, np.zeros(image.shape[:2], bool)):
        gains = compute_balance_gains(image, leaf_mask)
        assert np.ptp(gains) < 0.03


@pytest.mark.parametrize("color", [(250, 240, 120), (240, 150, 220), (90, 150, 250)])
def test_colored_rectangle_is_not_a_white_card(color):
    assert find_white_card(make_tray_image(card_color=color)) is None


def test_pale_rectangle_without_leaves_is_not_white_balanced():
    image = np.full((300, 400, 3), 60, np.uint8)
    image[100:200, 150:270] = (240, 225, 190)
    assert not preprocess_image(
        encode_test_image(image), PreprocessingConfig()
    ).photo.is_white_balanced
