"""Sprites of leaves and stems, and the canvas on which they are composited."""

from __future__ import annotations

import cmath
from dataclasses import dataclass

import cv2
import numpy as np

from teaapp.simulator.lighting import LightSource
from teaapp.simulator.noise import FloatField, ImageArray, apply_gaussian_blur, planes_to_image


@dataclass(frozen=True)
class Sprite:
    """A leaf or stem along the x axis. `anchor` is its base, as x + yj in pixels."""

    color: FloatField
    alpha: FloatField
    browning: FloatField
    anchor: complex


class Canvas:
    """A transparent image. Each composited sprite casts a shadow on the earlier ones."""

    def __init__(self, size: tuple[int, int], light: LightSource) -> None:
        self.size = size
        self.light = light
        # Red, green, blue and browning, premultiplied by the last plane, which is alpha.
        self._planes = np.zeros((5, size[1], size[0]), np.float32)

    def composite_sprite(
        self, sprite: Sprite, position: complex, angle_radians: float, elevation_px: float
    ) -> None:
        """Composite `sprite`, rotated by `angle_radians`, with its anchor at `position`.

        `elevation_px` is its height above the earlier sprites, which sets its shadow.
        """
        rotation = cmath.rect(1, angle_radians)
        height, width = sprite.alpha.shape
        origin = position - sprite.anchor * rotation
        corners = origin + rotation * np.array([0, width, height * 1j, width + height * 1j])
        left, top = (
            max(int(coordinates.min() - elevation_px), 0)
            for coordinates in (corners.real, corners.imag)
        )
        right = min(int(corners.real.max() + elevation_px) + 1, self.size[0])
        bottom = min(int(corners.imag.max() + elevation_px) + 1, self.size[1])
        if right <= left or bottom <= top:
            return

        def warp_plane(plane: FloatField, shift: complex = 0) -> FloatField:
            translation = origin + shift - complex(left, top)
            matrix = np.array(
                [
                    [rotation.real, -rotation.imag, translation.real],
                    [rotation.imag, rotation.real, translation.imag],
                ]
            )
            return cv2.warpAffine(plane, matrix, (right - left, bottom - top))

        region = self._planes[:, top:bottom, left:right]
        shadow = warp_plane(
            sprite.alpha, -cmath.rect(elevation_px * 0.7, self.light.azimuth_radians)
        )
        region[:3] *= 1 - 0.55 * apply_gaussian_blur(
            shadow, elevation_px * (0.9 - 0.5 * self.light.hardness)
        )
        alpha = warp_plane(sprite.alpha)
        region *= 1 - alpha
        for plane, values in zip(region, (*sprite.color, sprite.browning), strict=False):
            plane += warp_plane(values * sprite.alpha)
        region[4] += alpha

    def scale_brightness(self, gain: float) -> None:
        """Multiply the current colors by `gain`, to darken the lower layers of a heap."""
        self._planes[:3] *= gain

    def render_layers(self) -> tuple[ImageArray, FloatField, FloatField]:
        """Return the RGB image, its alpha and its browning."""
        alpha = self._planes[4].clip(0, 1)
        planes = self._planes[:4] / np.maximum(alpha, 1e-3)
        return planes_to_image(planes[:3]), alpha, planes[3]
