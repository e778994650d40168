"""The light source, shadows and camera effects."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from teaapp.simulator.noise import (
    FloatField,
    ImageArray,
    alpha_blend,
    apply_gaussian_blur,
    apply_linear_ramp,
    build_coordinate_grid,
    check_rgb_image,
    color_to_planes,
    generate_smooth_noise,
    image_to_planes,
    planes_to_image,
)


@dataclass(frozen=True)
class LightSource:
    """The main light. Azimuth is from the x axis, zenith from overhead; `hardness` is 0 to 1."""

    azimuth_radians: float
    zenith_radians: float
    hardness: float

    def to_local_frame(self, angle_radians: float) -> LightSource:
        """Return this light in the coordinates of an object rotated by `angle_radians`."""
        return replace(self, azimuth_radians=self.azimuth_radians - angle_radians)

    def compute_shading(
        self, slope_x: FloatField, slope_y: FloatField, gloss: float
    ) -> tuple[FloatField, FloatField]:
        """Return a surface's diffuse gain (about 1 where flat) and specular highlight (0 to 1)."""
        normal_z = 1 / np.sqrt(1 + slope_x * slope_x + slope_y * slope_y)
        slope_to_light = slope_x * math.cos(self.azimuth_radians) + slope_y * math.sin(
            self.azimuth_radians
        )
        diffuse = np.maximum(normal_z * (1 - slope_to_light * math.tan(self.zenith_radians)), 0)
        direct_fraction = 0.5 + 0.25 * self.hardness
        specular_alignment = (
            normal_z
            * (
                math.cos(self.zenith_radians / 2)
                - slope_to_light * math.sin(self.zenith_radians / 2)
            )
            - 1
        )
        specular_alignment = np.maximum(specular_alignment, -0.25)
        highlight = np.exp(specular_alignment * (25 + gloss * (65 + 80 * self.hardness)))
        return 1 - direct_fraction + direct_fraction * diffuse, highlight * (0.05 + 0.45 * gloss)


def sample_light_source(rng: np.random.Generator) -> LightSource:
    """Sample a light, from soft (an overcast window) to hard (a bare bulb)."""
    return LightSource(rng.uniform(0, math.tau), rng.uniform(0.5, 0.9), rng.random())


def composite_with_shadow(
    rng: np.random.Generator,
    surface: ImageArray,
    image: ImageArray,
    alpha: FloatField,
    *,
    light: LightSource | None = None,
) -> ImageArray:
    """Composite `image` onto `surface`, with a contact shadow and a cast shadow.

    `alpha` is the opacity of `image`, 0 to 1. Pass `light` to match its shading; None is random.
    """
    check_rgb_image("surface", surface)
    check_rgb_image("image", image)
    if image.shape != surface.shape or alpha.shape != surface.shape[:2]:
        raise ValueError(
            f"surface {surface.shape}, image {image.shape} and alpha {alpha.shape} "
            "must be the same size"
        )
    if not (alpha.min() >= 0 and alpha.max() <= 1.001):
        raise ValueError(f"alpha must lie from 0 to 1, not {alpha.min()} to {alpha.max()}")
    alpha = alpha.astype(np.float32)
    shadow = _generate_shadow(rng, alpha, light or sample_light_source(rng))
    # Shadows are lit by the room or the sky, so they run warmer or bluer than the light.
    warmth = rng.uniform(-0.1, 0.14)
    shaded_surface = image_to_planes(surface) * (
        1 - shadow * color_to_planes((1 - warmth, 1, 1 + warmth))
    )
    return planes_to_image(alpha_blend(shaded_surface, image_to_planes(image), alpha))


def _generate_shadow(rng: np.random.Generator, alpha: FloatField, light: LightSource) -> FloatField:
    unit_px = math.sqrt(alpha.size) / 100
    x, y = build_coordinate_grid(alpha.shape)
    # Where a leaf arches above the surface, its shadow is more offset and more blurred.
    elevation = apply_linear_ramp(generate_smooth_noise(rng, alpha.shape, 30 * unit_px), -2.2, 2.2)
    offset_px = elevation * (unit_px * rng.uniform(1, 4.5) * math.tan(light.zenith_radians))
    cast_shadow = cv2.remap(
        alpha,
        x + offset_px * math.cos(light.azimuth_radians),
        y + offset_px * math.sin(light.azimuth_radians),
        cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_REPLICATE,
    )
    blur_sigma = unit_px * (0.2 + 2.0 * (1 - light.hardness) ** 1.5)
    cast_shadow = alpha_blend(
        apply_gaussian_blur(cast_shadow, blur_sigma * 0.6),
        apply_gaussian_blur(cast_shadow, blur_sigma * 1.6),
        elevation,
    )
    strength = rng.uniform(0.15, 0.45) + 0.3 * light.hardness
    contact_shadow = (
        apply_gaussian_blur(alpha, 0.6 * unit_px) * (1.1 - elevation) * rng.uniform(0.3, 0.8)
    )
    shadow: FloatField = 1 - (1 - strength * cast_shadow) * (1 - contact_shadow)
    return shadow * float(rng.random() > 0.08)


def apply_camera_effects(rng: np.random.Generator, image: ImageArray) -> ImageArray:
    """Add uneven light, vignette, color cast, exposure, slight blur and sensor noise."""
    check_rgb_image("image", image)
    shape = image.shape[:2]
    x, y = build_coordinate_grid((48, 48))
    x, y = x / 23.5 - 1, y / 23.5 - 1
    gain = 1 + rng.normal(0, 0.055) * x + rng.normal(0, 0.055) * y
    gain += rng.uniform(0, 0.04) * generate_smooth_noise(rng, (48, 48), 28)
    gain *= (1 - rng.uniform(0, 0.13) * (x * x + y * y)) * rng.uniform(0.86, 1.14)
    warmth = rng.uniform(-0.06, 0.07)
    tint = rng.uniform(-0.02, 0.02)
    blur_sigma = rng.uniform(0.3, 0.7) * max(1, math.sqrt(shape[0] * shape[1]) / 700)
    planes = image_to_planes(apply_gaussian_blur(image, blur_sigma))
    planes *= cv2.resize(gain, shape[::-1])
    planes *= color_to_planes((1 + warmth, 1 + tint, 1 - warmth))
    # Cameras roll highlights off instead of clipping them.
    planes -= 0.55 * np.maximum(planes - 225, 0)
    noise_level = rng.uniform(0.5, 2.6)
    planes += (rng.random(shape, dtype=np.float32) - 0.5) * (3.5 * noise_level)
    for plane in planes[::2]:
        plane += generate_smooth_noise(rng, shape, 4) * (0.4 * noise_level)
    return planes_to_image(planes)
