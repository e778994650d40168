"""White balance and exposure correction, so that fixed color thresholds suit every photo."""

import cv2
import numpy as np

from teaapp.array_types import FloatArray, ImageArray, MaskArray

TARGET_LEAF_BRIGHTNESS = 100  # the median brightness to which a dark leaf is raised
MAX_BRIGHTNESS_GAIN = 3.0
# Tint is the largest absolute log gain that would make the background gray. Up to the first limit
# it is attributed to the light; beyond the second, to colored paper.
MAX_FULLY_CORRECTED_TINT = 0.17
MAX_CORRECTED_TINT = 0.30
MAX_BACKGROUND_GRADIENT = 3.0  # the median difference of adjacent samples, in gray levels
SAMPLE_STRIDE_PX = 6


def compute_balance_gains(
    image: ImageArray, leaf_mask: MaskArray, *, is_white_balanced: bool = False
) -> FloatArray:
    """Return RGB gains that remove a plain pale background's cast, and brighten a dark leaf."""
    samples = image[::SAMPLE_STRIDE_PX, ::SAMPLE_STRIDE_PX]
    is_leaf = leaf_mask[::SAMPLE_STRIDE_PX, ::SAMPLE_STRIDE_PX]
    gains = np.ones(3) if is_white_balanced else _compute_cast_gains(samples, ~is_leaf)
    if is_leaf.any():
        median = np.median(compute_brightness(samples)[is_leaf])
        gains = gains * np.clip(TARGET_LEAF_BRIGHTNESS / max(median, 1), 1, MAX_BRIGHTNESS_GAIN)
    return gains


def compute_brightness(image: ImageArray) -> ImageArray:
    """Return each pixel's largest channel. `max` over a short last axis is ten times slower."""
    brightness: ImageArray = np.maximum(image[..., 0], image[..., 1])
    return np.maximum(brightness, image[..., 2])


def normalize_brightness(image: ImageArray, mask: MaskArray) -> ImageArray:
    """Gamma-correct `image` so that the median brightness in `mask` is `TARGET_LEAF_BRIGHTNESS`."""
    median = np.clip(np.median(compute_brightness(image)[mask]), 2, 240)
    return apply_gains(
        image, np.ones(3), np.log(TARGET_LEAF_BRIGHTNESS / 255) / np.log(median / 255)
    )


def apply_gains(image: ImageArray, gains: FloatArray, gamma: float = 1.0) -> ImageArray:
    """Apply `gamma`, then multiply each channel by its gain and clip to 8 bits."""
    lookup_table = 255 * np.linspace(0, 1, 256)[:, None, None] ** gamma * gains
    return cv2.LUT(image, lookup_table.clip(0, 255).round().astype(np.uint8))


def _compute_cast_gains(samples: ImageArray, is_background: MaskArray) -> FloatArray:
    """Return RGB gains that make a plain pale background gray; ones for any other background."""
    pairs = is_background[1:, 1:] & is_background[:-1, :-1]  # of diagonal neighbors
    if pairs.sum() < 0.1 * is_background.size or not pairs.any():
        return np.ones(3)  # a full tray shows no background, and is not gray on average
    green = samples[..., 1].astype(np.int16)
    gradient = np.median(np.abs(green[1:, 1:] - green[:-1, :-1])[pairs])
    color = np.array([np.median(samples[..., channel][is_background]) for channel in range(3)]) + 1
    if gradient > MAX_BACKGROUND_GRADIENT or color.max() < 90:
        return np.ones(3)
    log_gains = np.log(color).mean() - np.log(color)
    tint = np.abs(log_gains).max()
    strength = np.interp(tint, [MAX_FULLY_CORRECTED_TINT, MAX_CORRECTED_TINT], [1, 0])
    return np.exp(log_gains * strength)
