"""One leaf with its petiole: outline, veins, relief, color and shading."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from teaapp.array_types import FloatArray
from teaapp.simulator.browning import (
    apply_browning_color,
    generate_blade_browning,
    generate_stalk_browning,
    interpolate_by_stage,
)
from teaapp.simulator.canvas import Sprite
from teaapp.simulator.lighting import LightSource
from teaapp.simulator.noise import (
    FloatField,
    alpha_blend,
    apply_gaussian_blur,
    apply_linear_ramp,
    build_coordinate_grid,
    color_to_planes,
    generate_smooth_noise,
    interpolate_color,
)

PETIOLE_LENGTH_FRACTION = 0.07  # of the blade's length

_GREEN_COLORS = ((116, 142, 42), (82, 122, 34), (56, 108, 38), (43, 84, 32), (30, 58, 30))


@dataclass(frozen=True)
class TissueState:
    """The state of a shoot or leaf. `age` (yellow-green to dark) and `darkness` run 0 to 1."""

    progress: float
    age: float
    darkness: float

    def sample_variation(self, rng: np.random.Generator, progress_std: float) -> TissueState:
        """Return a perturbed copy. `progress_std` is in stages."""
        return replace(
            self,
            progress=self.progress + progress_std * min(max(rng.normal(), -2), 2),
            age=self.age + rng.normal(0, 0.07),
            darkness=self.darkness + rng.normal(0, 0.08),
        )

    @property
    def wilt(self) -> float:
        """0 when turgid, 1 when limp."""
        return interpolate_by_stage(self.progress, 0, 0.16, 0.34, 0.54, 0.76, 1, 1.15)

    @property
    def gloss(self) -> float:
        """1 when fresh, near 0 when matte."""
        return interpolate_by_stage(self.progress, 1, 0.85, 0.58, 0.38, 0.17, 0.08)

    @property
    def blade_color(self) -> FloatField:
        """The color of the blade, which dulls towards olive as it loses water."""
        fresh = color_to_planes(interpolate_color(_GREEN_COLORS, self.age))
        return alpha_blend(fresh, fresh[1] * color_to_planes((0.92, 1, 0.42)), 0.55 * self.wilt)

    @property
    def stalk_color(self) -> FloatField:
        """The color of stems, petioles and veins."""
        return alpha_blend(self.blade_color, color_to_planes((140, 154, 66)), 0.55)


@dataclass(frozen=True)
class _LeafGeometry:
    """Maps from each pixel to the flattened leaf. Distances are in blade lengths."""

    longitudinal: FloatField  # 0 at the base of the blade, 1 at the tip
    lateral: FloatField  # the signed distance from the midrib
    edge_distance: FloatField
    alpha: FloatField
    flap: FloatField  # 1 where a rolled margin shows its underside
    relief: FloatField  # the height map
    half_width: FloatField  # for each column
    anchor: complex  # the end of the petiole, in pixels


def draw_leaf(
    rng: np.random.Generator, length_px: float, tissue: TissueState, light: LightSource
) -> Sprite:
    """Draw a leaf whose blade is `length_px` long, anchored at the end of its petiole."""
    length_px = max(length_px, 6)
    geometry = _sample_geometry(rng, length_px, tissue.wilt)
    shape = geometry.longitudinal.shape
    veins, swelling = _generate_veins(rng, geometry, length_px)
    midrib_radius = np.interp(
        geometry.longitudinal[0],
        (-PETIOLE_LENGTH_FRACTION, 0, 0.2, 1),
        (0.0125, 0.0095, 0.0058, 0.001),
    )
    midrib_radius = midrib_radius.astype(np.float32)
    midrib_distance = np.abs(geometry.lateral)
    midrib = apply_linear_ramp((midrib_radius - midrib_distance) * length_px, -0.6, 0.6)
    midrib *= apply_linear_ramp(
        (geometry.longitudinal + PETIOLE_LENGTH_FRACTION) * length_px, -0.5, 0.5
    ) * apply_linear_ramp(geometry.longitudinal, 0.98, 0.9)
    near_base = apply_linear_ramp(geometry.longitudinal, 0.2, 0)

    # The color of green tissue.
    coarse_noise = generate_smooth_noise(rng, shape, length_px * 0.25)
    grain = generate_smooth_noise(rng, shape, max(length_px * 0.005, 1.5))
    minor_veins = apply_linear_ramp(
        np.abs(generate_smooth_noise(rng, shape, length_px * 0.028)), 0.22, 0
    )
    color = tissue.blade_color * (1 + coarse_noise * color_to_planes((0.1, 0.055, 0.02)))
    pale_fraction = (
        veins * rng.uniform(0.3, 0.65)
        + 0.09 * minor_veins
        + 0.5 * apply_linear_ramp(geometry.edge_distance, 0.007, 0)
    )
    underside = float(rng.random() < 0.1)
    color = alpha_blend(
        color, color_to_planes((122, 142, 72)), 0.45 * np.maximum(geometry.flap, underside)
    )
    color = alpha_blend(color, tissue.stalk_color, np.maximum(pale_fraction, midrib * 0.9))

    # Browning of the blade and the petiole.
    browning = generate_blade_browning(
        rng, geometry.edge_distance, veins + 0.5 * minor_veins, length_px, tissue.progress
    )
    petiole_weight: FloatArray = midrib * near_base
    browning *= 1 - petiole_weight
    petiole_region = np.s_[
        :, : int(geometry.anchor.real + length_px * (PETIOLE_LENGTH_FRACTION + 0.2))
    ]
    base_distance = 1 + geometry.longitudinal[petiole_region] / PETIOLE_LENGTH_FRACTION
    stalk_browning = generate_stalk_browning(rng, base_distance, length_px * 0.02, tissue.progress)
    browning[petiole_region] += stalk_browning * petiole_weight[petiole_region]
    tan_fraction = apply_linear_ramp(geometry.edge_distance + 0.016 * coarse_noise, -0.005, 0.085)
    color = apply_browning_color(rng, color, browning, tissue.darkness, tan_fraction)

    # Shading, from the slopes of the height map.
    crinkle = generate_smooth_noise(rng, shape, length_px * 0.035, length_px * 0.06)
    relief = geometry.relief + swelling * (1 + 0.35 * coarse_noise) * (1 - 2 * underside)
    relief += crinkle * (0.0008 + 0.001 * tissue.wilt) + grain * 0.00011 - minor_veins * 0.00012
    relief += 0.6 * np.sqrt(
        np.maximum(midrib_radius * midrib_radius - midrib_distance * midrib_distance, 0)
    )
    slope_x = cv2.Sobel(relief, cv2.CV_32F, 1, 0, scale=length_px / 8)
    slope_y = cv2.Sobel(relief, cv2.CV_32F, 0, 1, scale=length_px / 8)
    gloss = tissue.gloss * rng.uniform(0.7, 1.1) * (1 - 0.6 * underside)
    gain, highlight = light.compute_shading(slope_x, slope_y, gloss)
    gain *= (
        1
        + 0.018 * grain
        + browning
        * (0.02 * crinkle + 0.012 * grain - 0.4 * veins - 0.3 * midrib - 0.08 * minor_veins)
    )
    gain *= 1 - 0.9 * apply_gaussian_blur(geometry.flap, length_px * 0.012) * (1 - geometry.flap)
    highlight *= (1 + 0.16 * grain) * (1 - 0.5 * browning)
    color = alpha_blend(color * gain, color_to_planes((228, 238, 240)), highlight)
    return Sprite(color, np.maximum(geometry.alpha, midrib), browning, geometry.anchor)


def _sample_half_width(rng: np.random.Generator, longitudinal: FloatField) -> FloatField:
    """Sample an elliptic to lanceolate outline, with a wedge-shaped base and a tapered tip."""
    t = longitudinal.clip(0, 1)
    outline = np.abs(np.sin(math.pi * t ** rng.uniform(0.85, 1.12))) ** rng.uniform(0.68, 0.92)
    tip = 1 - rng.uniform(0.1, 0.4) * np.exp(-(((t - 0.96) / 0.08) ** 2))
    half_width: FloatField = rng.uniform(0.17, 0.245) * outline * tip
    return half_width


def _sample_geometry(rng: np.random.Generator, length_px: float, wilt: float) -> _LeafGeometry:
    """Bend, fold and curl a flat leaf."""
    shape = (int(length_px * 0.62) + 6, int(length_px * (1.02 + PETIOLE_LENGTH_FRACTION)) + 6)
    anchor = complex(3, shape[0] / 2)
    x, y = build_coordinate_grid(shape)
    # t is 0 at the base of the blade and 1 at the tip; total_fraction includes the petiole.
    t = (x - anchor.real) / length_px - PETIOLE_LENGTH_FRACTION
    total_fraction = (t + PETIOLE_LENGTH_FRACTION) / (1 + PETIOLE_LENGTH_FRACTION)
    bow = rng.uniform(-1, 1) * (0.03 + 0.04 * wilt)
    midrib_offset = bow * (np.sin(math.pi * total_fraction) - 0.8 * total_fraction)
    midrib_offset += rng.uniform(-1, 1) * (0.006 + 0.014 * wilt) * np.sin(math.tau * total_fraction)
    projected_lateral = (y - anchor.imag) / length_px - midrib_offset
    longitudinal = t + projected_lateral * (
        rng.normal(0, 0.12) * np.sin(math.pi * total_fraction) * apply_linear_ramp(t, 0, 0.3)
    )
    half_width = _sample_half_width(rng, t)
    edge_cosine = 1 / np.sqrt(1 + np.gradient(half_width[0] * length_px) ** 2)
    is_lower_half = projected_lateral > 0

    def select_by_side(values: list[FloatField]) -> FloatField:
        return np.where(is_lower_half, values[0], values[1])

    def generate_ripple(wavelength: float) -> FloatField:
        return generate_smooth_noise(rng, t.shape, length_px * wavelength)

    # The halves rise from the midrib by different amounts, so each is foreshortened differently.
    folds = [rng.random() ** 2 * (0.2 + 0.25 * wilt) for _ in range(2)]
    midrib_distance = np.abs(projected_lateral) * select_by_side(
        [np.full_like(t, 1 + fold) for fold in folds]
    )
    waves = [generate_ripple(0.11) * half_width * (0.016 + 0.016 * wilt) for _ in range(2)]
    edges = [half_width + wave for wave in waves]
    # A limp margin rolls over along a crease and shows its underside.
    creases = []
    for edge in edges:
        roll_width = max(wilt - rng.uniform(0.4, 1.35), 0) * 0.11
        local_roll_width = roll_width * np.exp(-(((t - rng.uniform(0.3, 0.8)) / 0.25) ** 2))
        creases.append(edge + 0.008 - np.minimum(local_roll_width, 0.35 * edge))
    edge = select_by_side(edges)
    crease = select_by_side(creases)
    tooth_phase = t * rng.uniform(34, 46) + 0.2 * generate_ripple(0.08)
    teeth = (
        (tooth_phase - np.floor(tooth_phase) - 0.6)
        * apply_linear_ramp(t, 0.1, 0.3)
        * rng.uniform(0.006, 0.0095)
    )
    toothed = edge + teeth * (1 + 0.15 * generate_ripple(0.04))
    outline_distance = (np.minimum(toothed, crease) - midrib_distance) * edge_cosine
    alpha = apply_linear_ramp(outline_distance * length_px, -0.6, 0.6) * ((t > 0) & (t < 1))
    flap = apply_linear_ramp((toothed - 2 * crease + midrib_distance) * length_px, -0.6, 0.6)
    flap *= apply_linear_ramp(edge - crease, 0, 0.004)
    unrolled_distance = midrib_distance + flap * (outline_distance > -0.01) * 2 * (
        crease - midrib_distance
    )

    width_fraction = np.minimum(midrib_distance / (half_width + 0.02), 1.2)
    width_fraction_squared = width_fraction * width_fraction
    fold_height = midrib_distance * rng.uniform(0, 0.42)
    relief = fold_height - width_fraction_squared * half_width * rng.uniform(0.03, 0.22)
    relief += projected_lateral * rng.normal(0, 0.1) - rng.uniform(0, 0.35) * (t - 0.5) ** 2
    relief += width_fraction_squared * select_by_side(waves) * 1.5
    relief += generate_smooth_noise(rng, shape, length_px * 0.22) * (0.011 + 0.008 * wilt)
    wrinkles = generate_smooth_noise(rng, shape, length_px * 0.2, length_px * 0.07)
    relief -= np.sqrt(wrinkles * wrinkles + 0.04) * (0.005 * wilt * wilt)
    relief += apply_gaussian_blur(flap, length_px * 0.006) * 0.008
    edge_distance = np.maximum((edge - unrolled_distance) * edge_cosine, 0)
    longitudinal = np.where(t < 0.01, t, longitudinal)
    return _LeafGeometry(
        longitudinal,
        np.copysign(unrolled_distance, projected_lateral),
        edge_distance,
        alpha,
        flap,
        relief,
        half_width[0],
        anchor,
    )


def _generate_veins(
    rng: np.random.Generator, geometry: _LeafGeometry, length_px: float
) -> tuple[FloatField, FloatField]:
    """Return side veins (0 to 1) that loop before the margin, and the relief between them."""
    scale = int(min(max(length_px, 160), 420))
    lines = np.zeros((int(scale * 0.6), scale), np.uint8)
    column_positions = (
        np.arange(geometry.half_width.size) - geometry.anchor.real
    ) / length_px - PETIOLE_LENGTH_FRACTION
    vein_count = int(rng.integers(7, 11))
    sweep = rng.uniform(0.35, 0.75)
    s = np.linspace(0, 1, 14)  # the curve parameter, from the midrib outwards
    width_fractions = np.interp(
        s, (0, 0.3, 0.5, 0.62, 0.75, 0.88, 1), (0, 0.42, 0.67, 0.78, 0.83, 0.8, 0.7)
    )
    for side in (-1, 1):
        for start in (np.arange(vein_count) + rng.uniform(0.2, 0.8, vein_count)) * (
            0.86 / vein_count
        ):
            half_width = np.interp(start + 0.08, column_positions, geometry.half_width)
            longitudinal = start + sweep * half_width * s**0.8 + 0.75 / vein_count * s**3
            lateral = (
                side
                * width_fractions
                * np.interp(longitudinal, column_positions, geometry.half_width)
            )
            points = np.stack([longitudinal, lateral + 0.3], axis=1) + rng.normal(
                0, 0.0013, (s.size, 2)
            )
            fixed_point_coordinates = (points * scale * 16).astype(np.int32)
            cv2.polylines(lines, [fixed_point_coordinates], False, (150,), 1, cv2.LINE_AA, 4)
            cv2.polylines(lines, [fixed_point_coordinates[:7]], False, (255,), 1, cv2.LINE_AA, 4)
    between_veins = (lines < 50).astype(np.uint8)
    between_veins[int(scale * 0.3)] = 0
    distance = cv2.distanceTransform(between_veins, cv2.DIST_L2, 5) / scale
    swelling = apply_gaussian_blur(1 - np.exp(distance * -45), scale * 0.006) * rng.uniform(
        0.004, 0.01
    )
    x, y = geometry.longitudinal * scale, (geometry.lateral + 0.3) * scale
    veins = apply_gaussian_blur(
        lines.astype(np.float32) / 255, 0.45 * scale / min(length_px, scale)
    )
    return (
        cv2.remap(veins, x, y, cv2.INTER_LINEAR),
        cv2.remap(swelling, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE),
    )
