"""The location and extent of browned tissue (T-GSR, section 2.2).

`progress` is the stage as a continuous number. The paper gives no measurements, so the widths
here are estimates; stage 5 aims at the trade's "three parts red, seven parts green".
Random draws never depend on `progress`, so a seed browns in the same regions at every stage.
"""

from __future__ import annotations

import numpy as np

from teaapp.simulator.noise import (
    FloatField,
    alpha_blend,
    apply_linear_ramp,
    color_to_planes,
    generate_fractal_noise,
    generate_smooth_noise,
    interpolate_color,
)

_BROWN_COLORS = ((160, 98, 46), (136, 70, 36), (110, 50, 30), (78, 37, 26))
_TAN_COLORS = ((156, 110, 58), (134, 86, 44), (106, 62, 36))


def interpolate_by_stage(progress: float, *stage_values: float) -> float:
    """Interpolate values given for stages 1, 2 and so on."""
    return float(np.interp(progress, range(1, len(stage_values) + 1), stage_values))


def generate_blade_browning(
    rng: np.random.Generator,
    edge_distance: FloatField,
    veins: FloatField,
    length_px: float,
    progress: float,
) -> FloatField:
    """Return a blade's browning, from 0 to 1. `edge_distance` is in blade lengths."""
    coarse_noise = generate_smooth_noise(rng, edge_distance.shape, length_px * 0.17)
    fine_noise = generate_fractal_noise(rng, edge_distance.shape, length_px * 0.045)
    edge_width = interpolate_by_stage(progress, -0.03, -0.025, -0.007, 0.011, 0.033, 0.07, 0.11)
    width_variation = interpolate_by_stage(progress, 0.002, 0.004, 0.008, 0.009, 0.007, 0.02, 0.03)
    tanning = interpolate_by_stage(progress, 0, 0, 0, 0, 0, 1, 1) * float(
        progress > rng.uniform(5.6, 7.2)
    )
    transition_width = 0.006 + 0.4 * max(edge_width, 0)
    extent = (
        edge_width
        + 0.26 * tanning
        + width_variation * coarse_noise
        + transition_width * (0.33 * fine_noise + 0.4 * veins)
    )
    edge_browning = apply_linear_ramp(extent - edge_distance, -transition_width, transition_width)
    bruises = (
        0.8 * generate_smooth_noise(rng, edge_distance.shape, length_px * 0.035)
        + 0.5 * fine_noise
        + 0.3 * coarse_noise
    )
    threshold = interpolate_by_stage(progress, 5, 4, 2.15, 2.05, 2.0, 1.7, 1.5)
    browning: FloatField = np.maximum(
        edge_browning, apply_linear_ramp(bruises, threshold - 0.6, threshold + 0.6)
    )
    return browning


def generate_stalk_browning(
    rng: np.random.Generator, base_distance: FloatField, diameter_px: float, progress: float
) -> FloatField:
    """Return a stalk's browning, from 0 to 1. `base_distance` is 0 at the base and 1 at the end."""
    flecks = 0.8 * generate_smooth_noise(
        rng, base_distance.shape, diameter_px * 1.8, diameter_px * 0.5
    )
    flecks += 0.55 * generate_smooth_noise(
        rng, base_distance.shape, diameter_px * 0.4, diameter_px * 0.2
    )
    threshold = interpolate_by_stage(progress, 5, 3.5, 1.2, 0.6, 0.45, 0.0, -0.4)
    extent = interpolate_by_stage(progress, -0.4, -0.25, 0, 0.15, 0.65, 1.0, 1.3)
    base_browning = apply_linear_ramp(extent - base_distance + 0.07 * flecks, -0.15, 0.15)
    browning: FloatField = np.maximum(
        base_browning, apply_linear_ramp(flecks, threshold - 0.8, threshold + 0.8)
    )
    return browning


def apply_browning_color(
    rng: np.random.Generator,
    base_color: FloatField,
    browning: FloatField,
    darkness: float,
    tan_fraction: FloatField,
) -> FloatField:
    """Color browned tissue: amber at its boundary, then red, or tan by `tan_fraction`."""
    red = color_to_planes(interpolate_color(_BROWN_COLORS, darkness + rng.normal(0, 0.08)))
    tan = color_to_planes(interpolate_color(_TAN_COLORS, darkness + rng.normal(0, 0.15)))
    amber = 0.5 * tan + color_to_planes((46, 44, 8))
    stained = alpha_blend(base_color, amber, apply_linear_ramp(browning, 0, 0.6) * 0.75)
    blotches = 1 + 0.07 * generate_fractal_noise(rng, browning.shape, max(browning.shape) / 12)
    return alpha_blend(
        stained,
        alpha_blend(red, tan, tan_fraction) * blotches,
        apply_linear_ramp(browning, 0.25, 0.9),
    )
