"""A whole photo: shoots arranged on a surface, lit and photographed."""

from __future__ import annotations

import cmath
import math
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from teaapp.simulator.backgrounds import draw_surface
from teaapp.simulator.canvas import Canvas
from teaapp.simulator.leaf import TissueState
from teaapp.simulator.lighting import (
    apply_camera_effects,
    composite_with_shadow,
    sample_light_source,
)
from teaapp.simulator.noise import ImageArray
from teaapp.simulator.shoot import (
    ShootGeometry,
    build_leaf_geometry,
    draw_shoot,
    sample_shoot_geometry,
)

LAYOUTS = ("leaf", "shoot", "several", "tray")
_LAYOUT_PROBABILITIES = (0.2, 0.45, 0.25, 0.1)


@dataclass(frozen=True)
class Scene:
    """An RGB photo and its ground truth. `leaf_mask` includes stems and petioles, not shadows."""

    photo: ImageArray
    leaf_mask: npt.NDArray[np.bool_]
    browning_mask: npt.NDArray[np.bool_]


def draw_scene(
    seed: int,
    stage: float,
    *,
    size: tuple[int, int] = (768, 576),
    surface: str | None = None,
    layout: str | None = None,
) -> Scene:
    """Simulate a photo of `size` (width, height) at a green-making stage from 1 to 6.

    `surface` is one of `backgrounds.SURFACES` and `layout` one of `LAYOUTS`; None lets the seed
    choose. One seed shows the same shoots, surface and light at every stage, so keep all the
    stages of a seed on the same side of a train/test split.
    """
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ValueError(f"seed must be a non-negative integer, not {seed!r}")
    if not 1 <= stage <= 6:
        raise ValueError(f"stage must be from 1 to 6, not {stage!r}")
    if layout is not None and layout not in LAYOUTS:
        raise ValueError(f"layout must be one of {', '.join(LAYOUTS)}, not {layout!r}")
    # Separate streams, so that fixing the surface or the layout changes nothing else.
    layout_rng, surface_rng, shoot_rng, light_rng = map(
        np.random.default_rng, np.random.SeedSequence(seed).spawn(4)
    )
    background = draw_surface(surface_rng, size, surface)
    layout = layout or LAYOUTS[layout_rng.choice(len(LAYOUTS), p=_LAYOUT_PROBABILITIES)]
    canvas = Canvas((int(size[0]), int(size[1])), sample_light_source(light_rng))
    batch_tissue = TissueState(
        float(stage), shoot_rng.uniform(0.15, 0.95), shoot_rng.uniform(0.1, 0.9)
    )
    batch_tissue = batch_tissue.sample_variation(shoot_rng, 0.23)
    if layout == "tray":
        _draw_tray(shoot_rng, canvas, batch_tissue)
    elif layout == "several":
        _draw_scattered_shoots(shoot_rng, canvas, batch_tissue)
    else:
        _draw_centered_shoot(
            shoot_rng,
            canvas,
            batch_tissue,
            build_leaf_geometry() if layout == "leaf" else sample_shoot_geometry(shoot_rng),
        )
    image, alpha, browning = canvas.render_layers()
    photo = apply_camera_effects(
        light_rng, composite_with_shadow(light_rng, background, image, alpha, light=canvas.light)
    )
    leaf_mask = alpha > 0.5
    return Scene(photo, leaf_mask, leaf_mask & (browning > 0.5))


def _compute_bounds(geometry: ShootGeometry, angle_radians: float) -> tuple[complex, complex]:
    """Return the center and the size of the rotated shoot's bounding box, as x + yj."""
    points = np.array(geometry.compute_outline_points()) * cmath.rect(1, angle_radians)
    low = complex(points.real.min(), points.imag.min())
    high = complex(points.real.max(), points.imag.max())
    return (low + high) / 2, high - low


def _draw_centered_shoot(
    rng: np.random.Generator, canvas: Canvas, batch_tissue: TissueState, geometry: ShootGeometry
) -> None:
    """Draw one shoot or leaf near the center."""
    width, height = canvas.size
    angle_radians = rng.uniform(0, math.tau)
    center, extent = _compute_bounds(geometry, angle_radians)
    scale = min(width / extent.real, height / extent.imag) * rng.uniform(0.66, 0.94)
    free_space = complex(width, height) - extent * scale
    offset = complex(
        free_space.real * rng.uniform(-0.25, 0.25), free_space.imag * rng.uniform(-0.25, 0.25)
    )
    shoot = draw_shoot(
        rng, geometry, scale, batch_tissue, canvas.light.to_local_frame(angle_radians)
    )
    shoot.composite_onto(
        canvas, complex(width, height) / 2 + offset - center * scale, angle_radians
    )


def _draw_scattered_shoots(
    rng: np.random.Generator, canvas: Canvas, batch_tissue: TissueState
) -> None:
    """Draw 2 to 5 shoots around the center."""
    width, height = canvas.size
    shoot_count = int(rng.integers(2, 6))
    start_angle = rng.uniform(0, math.tau)
    base_scale = math.sqrt(width * height) * rng.uniform(0.38, 0.52) / shoot_count**0.35
    for index in range(shoot_count):
        geometry = sample_shoot_geometry(rng)
        angle_radians = rng.uniform(0, math.tau)
        scale = base_scale * rng.uniform(0.85, 1.15)
        offset = cmath.rect(rng.uniform(0.16, 0.3), start_angle + math.tau * index / shoot_count)
        position = complex(width * (0.5 + offset.real), height * (0.5 + offset.imag))
        tissue = batch_tissue.sample_variation(rng, 0.12)
        shoot = draw_shoot(rng, geometry, scale, tissue, canvas.light.to_local_frame(angle_radians))
        shoot.composite_onto(
            canvas, position - _compute_bounds(geometry, angle_radians)[0] * scale, angle_radians
        )


def _draw_tray(rng: np.random.Generator, canvas: Canvas, batch_tissue: TissueState) -> None:
    """Fill the canvas with layers of shoots. Six are rendered, and each is reused many times."""
    width, height = canvas.size
    scale = math.sqrt(width * height) * rng.uniform(0.25, 0.38)
    rendered_shoots = []
    for _ in range(6):
        geometry = sample_shoot_geometry(rng)
        angle_radians = rng.uniform(0, math.tau)
        light = canvas.light.to_local_frame(angle_radians)
        rendered_shoots.append(
            (
                geometry,
                angle_radians,
                draw_shoot(rng, geometry, scale, batch_tissue.sample_variation(rng, 0.12), light),
            )
        )
    columns, rows = (max(round(side / (0.8 * scale)), 1) for side in canvas.size)
    for _ in range(int(rng.integers(3, 5))):
        canvas.scale_brightness(0.8)
        for cell in rng.permutation(columns * rows).tolist():
            geometry, angle_radians, shoot = rendered_shoots[rng.integers(len(rendered_shoots))]
            angle_radians += rng.uniform(-1, 1)
            x = (cell % columns + rng.uniform(-0.1, 1.1)) * width / columns
            y = (cell // columns + rng.uniform(-0.1, 1.1)) * height / rows
            shoot.composite_onto(
                canvas,
                complex(x, y) - _compute_bounds(geometry, angle_radians)[0] * scale,
                angle_radians,
            )
