"""Compositing with shadows, and camera effects."""

import numpy as np
import pytest

from teaapp.simulator.lighting import apply_camera_effects, composite_with_shadow

SURFACE = np.full((90, 121, 3), 200, np.uint8)
LEAF = np.full((90, 121, 3), (50, 120, 40), np.uint8)
ALPHA = np.pad(np.ones((30, 41), np.float32), ((30, 30), (40, 40)))


def test_compositing_preserves_the_foreground_and_only_darkens_the_surface() -> None:
    background_minima = []
    for seed in range(40):
        composite = composite_with_shadow(np.random.default_rng(seed), SURFACE, LEAF, ALPHA)
        assert np.array_equal(composite[ALPHA == 1], LEAF[ALPHA == 1])
        assert composite.max() == 200
        background_minima.append(composite[ALPHA == 0].min())
    assert min(background_minima) < 100
    assert max(background_minima) > 170


def test_mismatched_alpha_size_is_rejected() -> None:
    with pytest.raises(ValueError, match="same size"):
        composite_with_shadow(np.random.default_rng(0), SURFACE, LEAF, ALPHA[1:])


def test_alpha_above_1_is_rejected() -> None:
    with pytest.raises(ValueError, match="alpha"):
        composite_with_shadow(np.random.default_rng(0), SURFACE, LEAF, ALPHA * 255)


def test_camera_effects_keep_green_the_dominant_channel() -> None:
    for seed in range(10):
        photo = apply_camera_effects(np.random.default_rng(seed), LEAF)
        assert not np.array_equal(photo, LEAF)
        assert (photo.argmax(axis=2) == 1).all()


def test_grayscale_image_is_rejected() -> None:
    with pytest.raises(ValueError, match="height x width x 3"):
        apply_camera_effects(np.random.default_rng(0), LEAF[..., 0])
