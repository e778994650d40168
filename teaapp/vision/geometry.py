"""Bounding boxes of masks, which restrict processing to the occupied region."""

import cv2
import numpy as np

from teaapp.array_types import MaskArray

BoundingBox = tuple[slice, slice]  # rows and columns


def compute_bounding_box(mask: MaskArray, margin_px: int = 0) -> BoundingBox:
    """Return the row and column slices that enclose `mask`, expanded by `margin_px`."""
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return (
        slice(max(0, y - margin_px), y + height + margin_px),
        slice(max(0, x - margin_px), x + width + margin_px),
    )


def get_long_side(box: BoundingBox) -> int:
    """Return the larger of the height and the width of `box`, in pixels."""
    return max(span.stop - span.start for span in box)


def uncrop_mask(cropped_mask: MaskArray, box: BoundingBox, shape: tuple[int, ...]) -> MaskArray:
    """Return a mask of `shape` that equals `cropped_mask` inside `box` and is false elsewhere."""
    mask = np.zeros(shape, bool)
    mask[box] = cropped_mask
    return mask
