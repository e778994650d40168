"""Browning measurements and color features, computed from the masks."""

from dataclasses import dataclass

import cv2
import numpy as np

from teaapp.array_types import FloatArray, ImageArray, MaskArray
from teaapp.vision.decoding import WORKING_SIDE_PX
from teaapp.vision.geometry import compute_bounding_box
from teaapp.vision.segmentation import BrowningMasks

LEAF_EDGE_WIDTH_PX = 6  # the width of the leaf margin, at the working size
COLOR_QUANTILES = (0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97)
COLOR_FEATURE_COUNT = 4 * len(COLOR_QUANTILES) + 4
LAB_A_BIN_EDGES = np.arange(-40, 33, 4)
LAB_B_BIN_EDGES = np.arange(-10, 55, 4)
HISTOGRAM_BIN_COUNT = (len(LAB_A_BIN_EDGES) - 1) * (len(LAB_B_BIN_EDGES) - 1)


@dataclass(frozen=True)
class BrowningMeasurements:
    """The extent of the leaves and of their browning. Fractions are from 0 to 1."""

    leaf_fraction: float  # leaf area over photo area
    affected_fraction: float  # browned area over leaf area
    edge_fraction: float  # browned part of the leaves' margin
    spot_count: int  # browned patches that do not reach the margin


def measure_browning(masks: BrowningMasks) -> BrowningMeasurements | None:
    """Measure the browning inside the leaves. Return None if there is no leaf."""
    leaf_area = int(np.count_nonzero(masks.leaf))
    if not leaf_area:
        return None
    box = compute_bounding_box(masks.leaf, margin_px=1)
    leaf = masks.leaf[box]
    browned = masks.cleaned[box] & leaf
    margin_width_px = round(LEAF_EDGE_WIDTH_PX * max(masks.leaf.shape) / WORKING_SIDE_PX)
    kernel = np.ones((2 * margin_width_px + 1, 2 * margin_width_px + 1), np.uint8)
    margin = leaf & (cv2.erode(leaf.view(np.uint8), kernel) == 0)
    label_count, components = cv2.connectedComponents(browned.view(np.uint8))
    margin_labels = components[browned & margin]
    return BrowningMeasurements(
        leaf_fraction=leaf_area / masks.leaf.size,
        affected_fraction=int(np.count_nonzero(browned)) / leaf_area,
        edge_fraction=margin_labels.size / max(1, int(np.count_nonzero(margin))),
        spot_count=label_count - 1 - np.unique(margin_labels).size,
    )


def compute_color_features(
    image: ImageArray, mask: MaskArray, browning: BrowningMeasurements | None, is_clear: bool
) -> FloatArray:
    """Return the color features of the pixels in `mask`, each scaled to order 1.

    The layout is a histogram of Lab a and b (`HISTOGRAM_BIN_COUNT` values), then quantiles of L, a,
    b and hue, three browning measurements and `is_clear` (`COLOR_FEATURE_COUNT` values).
    """
    pixels = _sample_pixels(image, mask)
    lab = cv2.cvtColor(pixels[None].astype(np.float32) / 255, cv2.COLOR_RGB2LAB)[0]
    a = lab[:, 1].clip(*LAB_A_BIN_EDGES[[0, -1]])
    b = lab[:, 2].clip(*LAB_B_BIN_EDGES[[0, -1]])
    histogram = np.sqrt(np.histogram2d(a, b, [LAB_A_BIN_EDGES, LAB_B_BIN_EDGES])[0] / len(lab))
    hue_cosine = lab[:, 1] / (np.hypot(lab[:, 1], lab[:, 2]) + 4)  # tends to 0 for gray
    channels = np.column_stack([lab / [20, 10, 10], 2 * hue_cosine])
    quantiles = np.quantile(channels, COLOR_QUANTILES, axis=0)
    browning_features = [0.0, 0.0, 0.0]
    if browning:
        browning_features = [
            3 * browning.affected_fraction**0.5,
            3 * browning.edge_fraction,
            np.log1p(browning.spot_count) / 2,
        ]
    blocks = histogram, quantiles, [*browning_features, is_clear]
    return np.concatenate(blocks, axis=None, dtype=np.float32)


def get_browning_fractions(features: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Recover the affected and edge fractions from rows that end in `compute_color_features`."""
    return (features[..., -4] / 3) ** 2, features[..., -3] / 3


def _sample_pixels(image: ImageArray, mask: MaskArray) -> ImageArray:
    indices = np.flatnonzero(mask)
    return image.reshape(-1, 3)[indices[:: max(1, indices.size // 4096)]]
