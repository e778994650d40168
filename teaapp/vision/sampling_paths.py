"""Rendering IterationVIT's sampling points, as a heat map and as paths on the photo."""

import cv2
import numpy as np

from teaapp.array_types import FloatArray, ImageArray
from teaapp.vision.overlay import apply_colormap

HEATMAP_UPSAMPLING_FACTOR = 4  # relative to the grid on which the points start
POINT_SIGMA_CELLS = 0.5  # the standard deviation of each point's Gaussian
SUBPIXEL_BITS = 4  # fractional bits of the coordinates in OpenCV's drawing functions


def compute_point_heatmap(points: FloatArray, scores: FloatArray, grid_size: int) -> FloatArray:
    """Return the sum of Gaussians at `points`, (x, y) from 0 to 1, weighted by `scores`."""
    heatmap_size = grid_size * HEATMAP_UPSAMPLING_FACTOR
    cell_centers = (np.arange(heatmap_size) + 0.5) / heatmap_size
    z_scores = (cell_centers - points.T[..., None]) * grid_size / POINT_SIGMA_CELLS
    x_weights, y_weights = np.exp(-0.5 * z_scores**2)
    return (y_weights.T * scores) @ x_weights


def render_path_layer(
    paths: FloatArray, scores: FloatArray, shape: tuple[int, ...], cell_size_px: float
) -> ImageArray:
    """Return an RGBA overlay: a line for each path, and a dot at its start, colored by its score.

    `paths` is (points, iterations, 2) in (x, y) pixels. `cell_size_px` is the points' spacing.
    """
    layer = np.zeros((*shape[:2], 4), np.uint8)
    lines = list(np.round(paths * 2**SUBPIXEL_BITS).astype(np.int32))
    width = max(1, round(cell_size_px / 22))
    radius = round(max(1.5, cell_size_px / 9) * 2**SUBPIXEL_BITS)
    for color, thickness in (((0, 0, 0, 150), width + 2), ((255, 255, 255, 255), width)):
        cv2.polylines(layer, lines, False, color, thickness, cv2.LINE_AA, SUBPIXEL_BITS)
    for line, fill in zip(lines, apply_colormap(scores).tolist(), strict=True):
        start = line[0].tolist()
        cv2.circle(layer, start, radius, (*fill, 255), cv2.FILLED, cv2.LINE_AA, SUBPIXEL_BITS)
        cv2.circle(layer, start, radius, (255, 255, 255, 255), 1, cv2.LINE_AA, SUBPIXEL_BITS)
    return layer
