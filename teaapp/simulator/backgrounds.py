"""Procedural textures of the surfaces on which leaves are photographed."""

from __future__ import annotations

import colorsys
import math
from collections.abc import Callable

import cv2
import numpy as np

from teaapp.simulator.noise import (
    FloatField,
    ImageArray,
    Shape,
    alpha_blend,
    apply_linear_ramp,
    build_coordinate_grid,
    check_image_size,
    color_to_planes,
    generate_smooth_noise,
    interpolate_color,
    planes_to_image,
)

SURFACES = ("paper", "wood", "bamboo", "cloth", "steel")
_SURFACE_PROBABILITIES = (0.36, 0.18, 0.2, 0.16, 0.1)

_PAPER_TINTS = (
    (186, 168, 214),
    (128, 96, 168),
    (158, 200, 228),
    (70, 115, 185),
    (150, 150, 152),
    (236, 218, 130),
    (184, 146, 102),
    (32, 32, 35),
)
_WOOD_COLORS = ((226, 200, 160), (200, 158, 108), (160, 108, 64), (122, 62, 38), (62, 34, 26))
_BAMBOO_COLORS = ((222, 200, 150), (200, 166, 108), (168, 126, 76), (122, 88, 56))


def draw_surface(
    rng: np.random.Generator, size: tuple[int, int], kind: str | None = None
) -> ImageArray:
    """Draw an empty surface of `size` (width, height). `kind` is in `SURFACES`; None is random."""
    check_image_size(size)
    if kind is None:
        kind = SURFACES[rng.choice(len(SURFACES), p=_SURFACE_PROBABILITIES)]
    if kind not in SURFACES:
        raise ValueError(f"surface must be one of {', '.join(SURFACES)}, not {kind!r}")
    return planes_to_image(_RENDERERS[kind](rng, (size[1], size[0]), math.sqrt(size[0] * size[1])))


def _sample_rotated_coordinates(
    rng: np.random.Generator, shape: Shape
) -> tuple[FloatField, FloatField]:
    """Return pixel coordinates u along and v across a random direction, often near an axis."""
    x, y = build_coordinate_grid(shape)
    axis_aligned_angle = rng.normal(0, 0.06) + int(rng.integers(2)) * math.pi / 2
    angle = axis_aligned_angle if rng.random() < 0.5 else rng.uniform(0, math.pi)
    cos = math.cos(angle)
    sin = math.sin(angle)
    return x * cos + y * sin + rng.uniform(0, 999), y * cos - x * sin + rng.uniform(0, 999)


def _generate_streak_noise(rng: np.random.Generator, u: FloatField, v: FloatField) -> FloatField:
    """Return noise whose correlation length is one unit of `u` and of `v`."""
    grid = rng.standard_normal((256, 256), dtype=np.float32)
    tiled = np.pad(grid, (0, 1), mode="wrap")
    x, y = _get_fractional_part(u / 256) * 256, _get_fractional_part(v / 256) * 256
    return cv2.remap(tiled, x, y, cv2.INTER_LINEAR)


def _get_fractional_part(field: FloatField) -> FloatField:
    remainder: FloatField = field - np.floor(field)
    return remainder


def _sample_value_per_index(rng: np.random.Generator, index: FloatField) -> FloatField:
    """Return a random value from -1 to 1 for each distinct integer in `index`."""
    return rng.uniform(-1, 1, 256).astype(np.float32).take(index.astype(np.int32) & 255)


def _sample_color(rng: np.random.Generator) -> FloatField:
    hue = rng.random()
    saturation = 0.8 * rng.random() ** 1.5
    value = rng.uniform(0.2, 0.95)
    return 255 * color_to_planes(colorsys.hsv_to_rgb(hue, saturation, value))


def _draw_paper(rng: np.random.Generator, shape: Shape, mean_side_px: float) -> FloatField:
    color_draw = rng.random()
    if color_draw < 0.58:
        color = color_to_planes(rng.uniform(205, 245) + rng.normal(0, 2.5, 3))
    elif color_draw < 0.9:
        color = color_to_planes(
            _PAPER_TINTS[rng.integers(len(_PAPER_TINTS))] * rng.normal(1, 0.04, 3)
        )
    else:
        color = _sample_color(rng)
    tone = 1 + rng.uniform(0.003, 0.014) * generate_smooth_noise(rng, shape, 2.5)
    tone += rng.uniform(0.002, 0.012) * generate_smooth_noise(rng, shape, mean_side_px / 5)
    if rng.random() < 0.3:
        _, v = _sample_rotated_coordinates(rng, shape)
        crease = v - float(rng.choice(v[shape[0] // 2]))
        tone += (
            rng.uniform(0.02, 0.06)
            * crease.clip(-1, 1)
            / (1 + np.abs(crease) * (14 / mean_side_px))
        )
    for _ in range(rng.integers(14)):
        speck = (int(rng.integers(shape[1])), int(rng.integers(shape[0])))
        cv2.circle(tone, speck, int(rng.integers(2)), (rng.uniform(0.6, 0.95),), -1)
    return color * tone


def _draw_wood(rng: np.random.Generator, shape: Shape, mean_side_px: float) -> FloatField:
    u, v = _sample_rotated_coordinates(rng, shape)
    tone = np.zeros(shape, np.float32)
    if rng.random() < 0.55:
        pitch_px = mean_side_px * rng.uniform(0.2, 0.6)
        plank = _sample_value_per_index(rng, np.floor(v / pitch_px))
        joint = apply_linear_ramp(
            np.abs(_get_fractional_part(v / pitch_px) - 0.5) * pitch_px,
            pitch_px / 2 - 2.5,
            pitch_px / 2,
        )
        tone += 0.1 * plank - rng.uniform(0.3, 0.7) * joint
        u = u + plank * 3000
        v = v + plank * 700
    v = v + generate_smooth_noise(rng, shape, mean_side_px * 0.7) * (
        mean_side_px * rng.uniform(0.002, 0.014)
    )
    grain_pattern = _generate_streak_noise(rng, u / (mean_side_px * 0.9), v / (mean_side_px * 0.09))
    rings = _get_fractional_part(
        v / (mean_side_px * rng.uniform(0.015, 0.05)) + grain_pattern * rng.uniform(0.4, 1.8)
    )
    tone -= rng.uniform(0.04, 0.22) * (np.minimum(rings * rings, (1 - rings) * 5) - 0.3)
    tone += rng.uniform(0.02, 0.06) * grain_pattern
    tone += rng.uniform(0.02, 0.06) * _generate_streak_noise(rng, u / (mean_side_px * 0.3), v / 4)
    tone += rng.uniform(0.02, 0.05) * _generate_streak_noise(rng, u / 16, v / 1.3)
    color = color_to_planes(interpolate_color(_WOOD_COLORS, rng.random()) * rng.normal(1, 0.025, 3))
    color = alpha_blend(color, color.mean(keepdims=True), rng.uniform(0, 0.3))
    return color * (1 + tone * color_to_planes((0.85, 1.05, 1.2)))


def _draw_bamboo(rng: np.random.Generator, shape: Shape, mean_side_px: float) -> FloatField:
    pitch_px = mean_side_px * rng.uniform(0.025, 0.075)
    strip_u, strip_v = (
        coordinate / pitch_px + 0.07 * generate_smooth_noise(rng, shape, mean_side_px / 4)
        for coordinate in _sample_rotated_coordinates(rng, shape)
    )
    column, row = np.floor(strip_u), np.floor(strip_v)
    # A twill: each strip passes over `run_length` strips, then under as many.
    run_length = int(rng.choice((1, 2, 2, 3)))
    phase = _get_fractional_part((column + row + 0.5) / (2 * run_length)) * (2 * run_length) - 0.5
    is_on_top = phase < run_length - 0.5
    u, v = np.where(is_on_top, strip_u, strip_v), np.where(is_on_top, strip_v, strip_u)
    arch = (phase - run_length * (~is_on_top).astype(np.float32) + _get_fractional_part(u)) * (
        2 / run_length
    ) - 1
    strip = np.floor(v) + is_on_top.astype(np.float32) * 97
    strip_variation = _sample_value_per_index(rng, strip)
    edge_proximity = np.abs(_get_fractional_part(v) - 0.5) * 2
    arch_squared = arch * arch
    tone = rng.uniform(0.04, 0.13) * strip_variation + rng.uniform(-0.08, 0.08) * is_on_top.astype(
        np.float32
    )
    tone += rng.uniform(-0.08, 0.08) * arch - 0.2 * arch_squared * arch_squared
    tone += 0.05 * _generate_streak_noise(rng, u * 0.4 + strip_variation * 90, v * (pitch_px / 1.8))
    tone += 0.04 * generate_smooth_noise(rng, shape, mean_side_px / 5)
    gap = apply_linear_ramp(edge_proximity + 0.04 * strip_variation, rng.uniform(0.74, 0.86), 1.02)
    tone -= gap * (rng.uniform(0.2, 0.42) + 0.25 * arch_squared)
    color = color_to_planes(
        interpolate_color(_BAMBOO_COLORS, rng.random()) * rng.normal(1, 0.02, 3)
    )
    weave: FloatField = color * (1.06 + tone * color_to_planes((0.92, 1, 1.1)))
    return weave


def _draw_cloth(rng: np.random.Generator, shape: Shape, mean_side_px: float) -> FloatField:
    u, v = _sample_rotated_coordinates(rng, shape)
    drape = generate_smooth_noise(rng, shape, mean_side_px * rng.uniform(0.35, 0.7))
    folds = np.sin(v * (rng.uniform(5, 16) / mean_side_px) + 1.6 * drape)
    folds *= (
        apply_linear_ramp(generate_smooth_noise(rng, shape, mean_side_px / 2), -1, 1.5)
        * rng.random()
    )
    u = u + folds * (mean_side_px * 0.01)
    v = v + drape * (mean_side_px * 0.005)
    thread_pitch_px = rng.uniform(3, 7)
    tone = 1 + 0.24 * folds
    weave = np.sin(u * (math.tau / thread_pitch_px)) * np.sin(
        v * (math.tau / thread_pitch_px / 1.3)
    )
    tone += rng.uniform(0.02, 0.09) * weave
    thread_noise = _generate_streak_noise(rng, u / 18, v / 1.6) + _generate_streak_noise(
        rng, u / 1.6, v / 18
    )
    tone += rng.uniform(0.012, 0.045) * thread_noise
    color = _sample_color(rng)
    if rng.random() < 0.4:
        pitch_px = mean_side_px * rng.uniform(0.05, 0.25)
        stripe_threshold = rng.uniform(0, 0.85)
        dye = apply_linear_ramp(
            np.sin(u * (math.tau / pitch_px)), stripe_threshold - 0.1, stripe_threshold + 0.1
        )
        if rng.random() < 0.7:
            dye += apply_linear_ramp(
                np.sin(v * (math.tau / pitch_px)), stripe_threshold - 0.1, stripe_threshold + 0.1
            )
        base_color = color_to_planes((226, 222, 214)) if rng.random() < 0.6 else _sample_color(rng)
        color = alpha_blend(base_color, color, dye / 2)
    return color * tone


def _draw_steel(rng: np.random.Generator, shape: Shape, mean_side_px: float) -> FloatField:
    u, v = _sample_rotated_coordinates(rng, shape)
    # Brushing smears reflections into bands that lie across the grooves.
    bands = np.sin(
        u * (rng.uniform(3, 11) / mean_side_px)
        + 0.5 * generate_smooth_noise(rng, shape, mean_side_px * 0.8)
    )
    tone = 1 + rng.uniform(0.05, 0.2) * bands + rng.uniform(0, 0.3) * np.exp(9 * (bands - 1))
    tone += rng.uniform(0.012, 0.04) * _generate_streak_noise(
        rng, u / (mean_side_px * 0.15), v / 1.2
    )
    tone += 0.02 * generate_smooth_noise(rng, shape, mean_side_px / 5)
    scratches = np.zeros(shape, np.uint8)
    for _ in range(rng.integers(30)):
        start = rng.random(2) * shape[::-1]
        end = start + rng.normal(0, mean_side_px / 9, 2)
        ends = np.array([start, end], np.int32)
        cv2.polylines(scratches, [ends], False, (rng.uniform(60, 255),), 1, cv2.LINE_AA)
    tone += scratches.astype(np.float32) * (0.12 / 255)
    reflection_tint = (
        color_to_planes((1, 0.2, -1))
        * rng.normal(0, 2)
        * generate_smooth_noise(rng, shape, mean_side_px / 2)
    )
    steel: FloatField = (
        color_to_planes(rng.uniform(105, 190) + rng.normal((-2, 0, 3), 1)) + reflection_tint
    ) * tone
    return steel


_RENDERERS: dict[str, Callable[[np.random.Generator, Shape, float], FloatField]] = {
    "paper": _draw_paper,
    "wood": _draw_wood,
    "bamboo": _draw_bamboo,
    "cloth": _draw_cloth,
    "steel": _draw_steel,
}
