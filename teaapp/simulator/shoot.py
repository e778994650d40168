"""A plucked shoot: a stem with leaves on alternate sides, smaller and paler towards its tip."""

from __future__ import annotations

import cmath
import math
from dataclasses import dataclass, replace

import numpy as np

from teaapp.simulator.browning import apply_browning_color, generate_stalk_browning
from teaapp.simulator.canvas import Canvas, Sprite
from teaapp.simulator.leaf import PETIOLE_LENGTH_FRACTION, TissueState, draw_leaf
from teaapp.simulator.lighting import LightSource
from teaapp.simulator.noise import (
    FloatField,
    alpha_blend,
    apply_linear_ramp,
    build_coordinate_grid,
    color_to_planes,
    generate_smooth_noise,
)


@dataclass(frozen=True)
class LeafNode:
    """A leaf's attachment point (x + yj), direction and blade length."""

    position: complex
    angle_radians: float
    length: float


@dataclass(frozen=True)
class ShootGeometry:
    """A shoot along the x axis, with its cut end at 0 and its largest blade about 1 long."""

    nodes: tuple[LeafNode, ...]

    def compute_outline_points(self) -> list[complex]:
        """Return points on the shoot's outline, from which to compute its bounds."""
        outline = (
            0,
            0.4 + 0.22j,
            0.4 - 0.22j,
            0.75 + 0.2j,
            0.75 - 0.2j,
            1 + PETIOLE_LENGTH_FRACTION,
        )
        return [0j] + [
            node.position + cmath.rect(node.length, node.angle_radians) * point
            for node in self.nodes
            for point in outline
        ]


@dataclass(frozen=True)
class RenderedShoot:
    """(sprite, offset, angle) triples from bottom to top. `scale` is pixels per unit."""

    sprites: tuple[tuple[Sprite, complex, float], ...]
    scale: float

    def composite_onto(self, canvas: Canvas, position: complex, angle_radians: float) -> None:
        """Composite the shoot, rotated by `angle_radians`, with its cut end at `position`."""
        for sprite, offset, sprite_angle in self.sprites:
            sprite_position = position + offset * cmath.rect(1, angle_radians)
            canvas.composite_sprite(
                sprite, sprite_position, angle_radians + sprite_angle, 0.035 * self.scale
            )


def build_leaf_geometry() -> ShootGeometry:
    """Return the geometry of a single leaf without a stem."""
    return ShootGeometry((LeafNode(0j, 0, 1),))


def sample_shoot_geometry(rng: np.random.Generator) -> ShootGeometry:
    """Sample a stem with 2 to 4 leaves."""
    leaf_count = int(rng.choice((2, 3, 3, 4)))
    side = float(rng.choice((-1, 1)))
    curvature = rng.uniform(-0.13, 0.13)
    x = rng.uniform(0.16, 0.36)
    length = 1.0
    nodes = []
    for index in range(leaf_count):
        branch_angle = (
            rng.uniform(0.05, 0.45) if index == leaf_count - 1 else rng.uniform(0.55, 1.1)
        )
        position = complex(x, curvature * x * x - 0.012 * side)
        nodes.append(LeafNode(position, side * branch_angle + 2 * curvature * x, length))
        x += rng.uniform(0.18, 0.33) * length
        length *= rng.uniform(0.76, 0.95)
        side = -side
    return ShootGeometry(tuple(nodes))


def draw_shoot(
    rng: np.random.Generator,
    geometry: ShootGeometry,
    scale: float,
    tissue: TissueState,
    light: LightSource,
) -> RenderedShoot:
    """Render `geometry` at `scale` pixels per unit. `light` is in the shoot's coordinates."""
    sprites = []
    has_stem = len(geometry.nodes) > 1
    for node in geometry.nodes:
        leaf_tissue = tissue.sample_variation(rng, 0.14)
        leaf_tissue = replace(leaf_tissue, age=leaf_tissue.age - 0.6 * (1 - node.length))
        droop = math.copysign(leaf_tissue.wilt, node.angle_radians) * rng.uniform(-0.15, 0.45)
        angle_radians = node.angle_radians + (droop if has_stem else 0.0)
        leaf = draw_leaf(rng, node.length * scale, leaf_tissue, light.to_local_frame(angle_radians))
        sprites.append((leaf, node.position * scale, angle_radians))
    if has_stem:
        sprites.append((_draw_stem(rng, geometry, scale, tissue, light), 0j, 0.0))
    return RenderedShoot(tuple(sprites), scale)


def _draw_stem(
    rng: np.random.Generator,
    geometry: ShootGeometry,
    scale: float,
    tissue: TissueState,
    light: LightSource,
) -> Sprite:
    joints = np.array([0j] + [node.position * scale for node in geometry.nodes])
    length = float(joints[-1].real)
    diameter_px = scale * rng.uniform(0.03, 0.042)
    anchor = complex(2 + diameter_px, float(np.abs(joints.imag).max()) + diameter_px + 2)
    shape = (int(2 * anchor.imag), int(length + 2 * anchor.real))
    x, y = build_coordinate_grid(shape)
    x, y = x - anchor.real, y - anchor.imag
    radius: FloatField = diameter_px / 2 * (1 - 0.38 * apply_linear_ramp(x, 0, length))
    for joint in joints[1:-1].real.tolist():
        radius += diameter_px * 0.14 * np.exp(-np.minimum(((x - joint) / diameter_px) ** 2, 20))
    axis_distance = y - np.interp(x, joints.real, joints.imag).astype(np.float32)
    cut_distance = x + axis_distance * rng.uniform(-0.5, 0.5)
    tip_overshoot = np.maximum(x - length, 0)
    alpha = apply_linear_ramp(
        radius - np.hypot(axis_distance, tip_overshoot), -0.6, 0.6
    ) * apply_linear_ramp(cut_distance, -0.6, 0.6)

    # Stems stay green longer than petioles, except at the wound left by plucking.
    base_distance = np.broadcast_to(x * (2.5 / length), shape)
    browning = generate_stalk_browning(rng, base_distance, diameter_px, tissue.progress - 0.4)
    wound = apply_linear_ramp(cut_distance, diameter_px * 0.6, 0) * min(0.3 + 2 * tissue.wilt, 1)
    browning = np.maximum(browning, wound)
    fibers = generate_smooth_noise(rng, shape, diameter_px * 4, diameter_px / 5)
    color = apply_browning_color(
        rng, tissue.stalk_color, browning, tissue.darkness, apply_linear_ramp(fibers, -1, 3)
    )
    radial_position = (axis_distance / radius).clip(-0.93, 0.93)
    slope = -radial_position / np.sqrt(1 - radial_position * radial_position) + 0.12 * fibers
    gain, highlight = light.compute_shading(0 * slope, slope, 0.6 * tissue.gloss)
    color = alpha_blend(
        color * gain * (1 + 0.04 * fibers), color_to_planes((228, 238, 230)), highlight
    )
    return Sprite(color, alpha, browning, anchor)
