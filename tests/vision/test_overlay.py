import numpy as np
import pytest

from teaapp.vision.overlay import apply_colormap, draw_hatching
from teaapp.vision.segmentation import highlight_mask

# Weights on linear RGB for each type of color vision. In protanopia, red is nearly black.
LUMINANCE_WEIGHTS = {
    "normal": (0.21, 0.72, 0.07),
    "protan": (0.11, 0.82, 0.07),
    "deutan": (0.29, 0.67, 0.04),
}


def compute_luminance(colors, color_vision):
    return (colors / 255) ** 2.2 @ LUMINANCE_WEIGHTS[color_vision]


@pytest.mark.parametrize("color_vision", LUMINANCE_WEIGHTS)
def test_colormap_luminance_increases_monotonically(color_vision):
    assert (
        np.diff(compute_luminance(apply_colormap(np.linspace(0, 1, 10)), color_vision)) > 0
    ).all()


@pytest.mark.parametrize("color_vision", LUMINANCE_WEIGHTS)
def test_hatched_browning_contrasts_with_the_leaf_in_luminance(color_vision):
    leaf = np.full((90, 120, 3), (70, 110, 50), np.uint8)
    mask = np.zeros((90, 120), bool)
    mask[30:60, 40:43] = True
    hatched = draw_hatching(highlight_mask(leaf, mask), mask)
    assert compute_luminance(hatched[mask], color_vision).mean() > 4 * compute_luminance(
        leaf[0, 0], color_vision
    )
    assert (hatched[~mask] == leaf[~mask]).all()
