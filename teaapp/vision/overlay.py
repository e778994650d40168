"""Rendering heat maps and masks over images."""

import cv2
import numpy as np

from teaapp.array_types import FloatArray, ImageArray, MaskArray

OVERLAY_OPACITY = 0.7
# Opacity rises from 0 to full over this range, so that cold regions keep the photo's colors.
HEATMAP_FADE_RANGE = (0.15, 0.75)


def _build_colormap() -> ImageArray:
    """Return an RGBA lookup table from deep blue to pale cyan, monotonic in lightness.

    It avoids red, which would be mistaken for browning.
    """
    stops = np.array([(40, 0, 140), (30, 40, 235), (0, 150, 255), (150, 255, 255)])
    levels = np.linspace(0, 1, 256)
    colors = [np.interp(levels, np.linspace(0, 1, len(stops)), channel) for channel in stops.T]
    alpha = np.interp(levels, HEATMAP_FADE_RANGE, (0, 255))
    return np.column_stack([*colors, alpha]).astype(np.uint8)[:, None]


_COLORMAP = _build_colormap()


def render_heatmap_layer(heatmap: FloatArray) -> ImageArray:
    """Convert a heat map from 0 to 1 to an RGBA overlay."""
    return cv2.LUT(cv2.merge([cv2.convertScaleAbs(heatmap, alpha=255)] * 4), _COLORMAP)


def apply_colormap(heatmap: FloatArray) -> ImageArray:
    """Convert values from 0 to 1 to RGB."""
    return _COLORMAP[(255 * heatmap).astype(np.uint8), 0, :3]


def blend_overlay(image: ImageArray, layer: ImageArray, *, opaque: bool = False) -> ImageArray:
    """Composite an RGBA `layer` over `image`, at `OVERLAY_OPACITY` unless `opaque`."""
    alpha = layer[..., 3] * np.float32((1 if opaque else OVERLAY_OPACITY) / 255)
    return cv2.blendLinear(cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB), image, alpha, 1 - alpha)


def draw_hatching(image: ImageArray, mask: MaskArray) -> ImageArray:
    """Outline and hatch `mask` in white, for viewers who cannot distinguish red from green."""
    line_width_px = max(1, max(mask.shape) // 500)
    interior = cv2.erode(mask.view(np.uint8), np.ones((2 * line_width_px + 1,) * 2, np.uint8))
    indices = np.flatnonzero(mask)
    hatched = image.copy()
    is_on_stripe = (
        np.add(*np.divmod(indices, mask.shape[1])) % (10 * line_width_px) < 2 * line_width_px
    )
    hatched.reshape(-1, 3)[indices[is_on_stripe | (interior.take(indices) == 0)]] = 255
    return hatched


def normalize_heatmap(grid: FloatArray) -> FloatArray:
    """Clip negative scores and rescale to 0 to 1, as pytorch-grad-cam does."""
    positive = np.maximum(grid, 0)
    positive -= positive.min()
    return positive / (positive.max() + 1e-12)
