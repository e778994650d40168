"""Simulated scenes are deterministic, and their masks match their pixels."""

from typing import Any

import cv2
import numpy as np
import pytest

from teaapp.simulator.backgrounds import SURFACES
from teaapp.simulator.scene import LAYOUTS, draw_scene

SMALL_SIZE = (192, 144)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_same_arguments_give_same_pixels(layout: str) -> None:
    first, repeated, other_seed = (
        draw_scene(seed, 4, size=SMALL_SIZE, layout=layout) for seed in (7, 7, 8)
    )
    assert np.array_equal(first.photo, repeated.photo)
    assert np.array_equal(first.browning_mask, repeated.browning_mask)
    assert not np.array_equal(first.photo, other_seed.photo)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_browning_mask_is_inside_the_leaf_mask(layout: str) -> None:
    scene = draw_scene(3, 6, size=SMALL_SIZE, layout=layout)
    assert scene.browning_mask.any()
    assert not (scene.browning_mask & ~scene.leaf_mask).any()


def test_browned_fraction_increases_with_stage() -> None:
    fractions = []
    for stage in range(1, 7):
        scenes = [draw_scene(seed, stage, size=SMALL_SIZE, layout="shoot") for seed in range(8)]
        fractions.append(
            np.mean([scene.browning_mask.sum() / scene.leaf_mask.sum() for scene in scenes])
        )
    assert (np.diff(fractions) > 0).all()
    assert fractions[1] < 0.01
    assert 0.2 < fractions[4] < 0.4


def test_browned_pixels_are_red_and_the_rest_of_the_leaf_green() -> None:
    scene = draw_scene(1, 5, surface="paper", layout="shoot")
    is_red = scene.photo[..., 0] > scene.photo[..., 1]
    assert is_red[scene.browning_mask].mean() > 0.9
    assert is_red[scene.leaf_mask & ~scene.browning_mask].mean() < 0.15


@pytest.mark.parametrize("seed", range(4))
def test_a_seed_keeps_its_shoot_surface_and_light_at_every_stage(seed: int) -> None:
    fresh, late = (draw_scene(seed, stage, size=SMALL_SIZE, layout="shoot") for stage in (1, 6))
    assert (fresh.leaf_mask & late.leaf_mask).sum() > 0.5 * late.leaf_mask.sum()
    assert (fresh.photo == late.photo).all(axis=2).mean() > 0.4


@pytest.mark.parametrize("seed", range(8))
def test_curled_leaf_is_one_connected_component(seed: int) -> None:
    leaf_mask = draw_scene(seed, 6, size=(384, 288), layout="leaf").leaf_mask
    label_count, _ = cv2.connectedComponents(
        cv2.dilate(leaf_mask.astype(np.uint8), np.ones((3, 3)))
    )
    assert label_count - 1 == 1


def test_numpy_and_python_integers_give_the_same_scene() -> None:
    seed, stage, width, height = np.array([2, 5, *SMALL_SIZE])
    scene = draw_scene(seed, stage, size=(width, height))
    assert np.array_equal(scene.photo, draw_scene(2, 5, size=SMALL_SIZE).photo)


def test_tray_layout_covers_most_of_the_image() -> None:
    assert draw_scene(0, 3, size=SMALL_SIZE, layout="tray").leaf_mask.mean() > 0.85


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [(16, 16), (97, 131), (301, 33)])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("surface", SURFACES)
def test_every_surface_and_layout_draws_at_odd_sizes(
    surface: str, layout: str, size: tuple[int, int]
) -> None:
    scene = draw_scene(SURFACES.index(surface), 5, size=size, surface=surface, layout=layout)
    assert scene.photo.shape == (size[1], size[0], 3)
    assert scene.photo.dtype == np.uint8
    assert scene.leaf_mask.shape == scene.browning_mask.shape == (size[1], size[0])
    assert scene.leaf_mask.dtype == scene.browning_mask.dtype == bool
    assert scene.leaf_mask.any()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("seed", -1),
        ("seed", 1.5),
        ("stage", 0),
        ("stage", 7),
        ("stage", float("nan")),
        ("size", (0, 100)),
        ("size", (64.5, 64)),
        ("surface", "marble"),
        ("layout", "bush"),
    ],
)
def test_invalid_argument_error_names_the_parameter(name: str, value: Any) -> None:
    arguments: dict[str, Any] = {"seed": 0, "stage": 1, name: value}
    with pytest.raises(ValueError, match=name):
        draw_scene(**arguments)
