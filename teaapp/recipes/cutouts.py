"""Color-based masks of real leaves on paper, used as labels for the leaf segmenter."""

import cv2
import numpy as np

from teaapp.array_types import FloatArray, ImageArray, MaskArray


def segment_leaf_on_paper(image: ImageArray) -> MaskArray | None:
    """Return the mask of a single leaf on paper, or None if it is inseparable from its shadow.

    A shadow attenuates all three channels equally, whereas a green or brown leaf attenuates blue
    most.
    """
    log_image = np.log(cv2.GaussianBlur(image, (3, 3), 0).astype(np.float32) + 8)
    attenuation = _fit_paper_illumination(log_image) - log_image
    darkness = attenuation.mean(2)
    tint = attenuation[..., 2] - attenuation[..., :2].mean(2)
    score = darkness + 1.5 * tint.clip(0)
    low_threshold_mask = _find_largest_interior_component(score > 0.55)
    high_threshold_mask = _find_largest_interior_component(score > 0.9)
    if (
        low_threshold_mask is None
        or high_threshold_mask is None
        or (low_threshold_mask & high_threshold_mask).sum()
        < 0.85 * (low_threshold_mask | high_threshold_mask).sum()
    ):
        return None  # the outline depends on the threshold, so some of it is shadow
    leaf_mask = _find_largest_interior_component(score > 0.8)
    if leaf_mask is None:
        return None
    # Fill glare and pale lesions, but keep larger holes through which the paper shows.
    closed = cv2.morphologyEx(leaf_mask.view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    paper_mask = (~leaf_mask & (darkness < 0.25)).view(np.uint8)
    holes = cv2.morphologyEx(paper_mask, cv2.MORPH_OPEN, np.ones((7, 7), np.uint8)) > 0
    return _fill_holes(closed > 0) & ~holes


def _fit_paper_illumination(log_image: FloatArray) -> FloatArray:
    """Model the unevenly lit paper as a quadratic surface through the brighter pixels."""
    height, width = log_image.shape[:2]
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    terms = np.stack([np.ones_like(x), x, y, x * y, x * x, y * y], axis=2)
    sampled_terms = terms[::6, ::6].reshape(-1, 6)
    sampled_logs = log_image[::6, ::6].reshape(-1, 3)
    paper_mask = sampled_logs[:, 2] > np.quantile(sampled_logs[:, 2], 0.9) - 0.5
    for _ in range(3):
        coefficients = np.linalg.lstsq(
            sampled_terms[paper_mask], sampled_logs[paper_mask], rcond=None
        )[0]
        paper_mask = (sampled_terms @ coefficients - sampled_logs).max(1) < 0.2
    return terms @ coefficients


def _find_largest_interior_component(mask: MaskArray) -> MaskArray | None:
    """Return the largest component that does not touch the border, as a table's edge would."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    border_labels = {0, *labels[[0, -1]].ravel().tolist(), *labels[:, [0, -1]].ravel().tolist()}
    largest = max(
        set(range(count)) - border_labels, key=lambda i: stats[i, cv2.CC_STAT_AREA], default=0
    )
    return (
        labels == largest
        if largest and stats[largest, cv2.CC_STAT_AREA] > 0.02 * mask.size
        else None
    )


def _fill_holes(mask: MaskArray) -> MaskArray:
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(np.zeros(mask.shape, np.uint8), contours, -1, (1,), cv2.FILLED) > 0
