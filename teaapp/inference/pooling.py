"""Center-weighted pooling, which emphasizes the central leaf in a photo of a bush."""

import numpy as np

from teaapp.array_types import FloatArray

# Standard deviations of Gaussians around the center, as fractions of the feature map's side.
CORE_SIGMA_FRACTION = 0.095
WINDOW_SIGMA_FRACTION = 0.21
SIMILARITY_SCALE = 10.0  # the log weight of a cell whose features equal the core's
POOLED_TARGET_RMS = 2.0  # the root mean square of the pooled channels


def build_gaussian_window(grid_size: int, sigma_fraction: float) -> FloatArray:
    """Return a centered Gaussian of shape (grid_size, grid_size)."""
    window_1d = np.exp(
        -(((np.arange(grid_size) + 0.5) / grid_size - 0.5) ** 2) / (2 * sigma_fraction**2)
    )
    return np.outer(window_1d, window_1d).astype(np.float32)


def compute_center_weights(feature_maps: FloatArray) -> FloatArray:
    """Weight each cell by its proximity and its cosine similarity to the center.

    `feature_maps` has shape (..., channels, height, width), and the result (..., 1, height, width).
    """
    channel_count, grid_size = feature_maps.shape[-3:-1]
    unit_maps = feature_maps / _compute_channel_norm(feature_maps)
    core_window = build_gaussian_window(grid_size, CORE_SIGMA_FRACTION)
    core = (unit_maps * core_window).mean((-2, -1), keepdims=True)
    similarity = (unit_maps * core / _compute_channel_norm(core)).sum(-3, keepdims=True)
    window = build_gaussian_window(grid_size, WINDOW_SIGMA_FRACTION)
    weights = np.exp(SIMILARITY_SCALE * similarity) * window
    pooled = (feature_maps * weights).mean((-2, -1), keepdims=True)
    return weights * (POOLED_TARGET_RMS * channel_count**0.5) / _compute_channel_norm(pooled)


def _compute_channel_norm(feature_maps: FloatArray) -> FloatArray:
    return np.linalg.norm(feature_maps, axis=-3, keepdims=True) + 1e-9
