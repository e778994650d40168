"""The region of interest (ROI), and the transforms between it and the network's square input."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from teaapp.array_types import FloatArray, ImageArray, MaskArray
from teaapp.vision.config import PreprocessingConfig
from teaapp.vision.decoding import resize_image, resize_long_side
from teaapp.vision.geometry import BoundingBox, compute_bounding_box
from teaapp.vision.segmentation import highlight_mask
from teaapp.vision.white_balance import normalize_brightness

BACKGROUND_COLOR = (124, 116, 104)  # ImageNet's mean color, which normalizes to zero
PADDING_FRACTION = 0.04  # of the input's side, on each side of the ROI
CENTER_CROP_FRACTION = 0.8  # of the photo's width and height


@dataclass(frozen=True)
class RegionOfInterest:
    """An image with the mask of the pixels that a model classifies."""

    image: ImageArray
    mask: MaskArray  # never empty
    highlight_mask: MaskArray | None = None  # the pixels that are painted red in the input
    is_center_crop: bool = False  # whether `mask` comes from `build_center_mask`

    @cached_property
    def box(self) -> BoundingBox:
        """The bounding box of `mask`."""
        return compute_bounding_box(self.mask)


def build_model_input(roi: RegionOfInterest, preprocessing: PreprocessingConfig) -> ImageArray:
    """Return the masked ROI, centered on a square of `BACKGROUND_COLOR`.

    Training and serving share this function.
    """
    input_size_px = preprocessing.input_size_px
    box = roi.box
    input_box = _compute_input_box(roi, input_size_px)
    image = roi.image[box]
    if roi.highlight_mask is not None:
        image = highlight_mask(image, roi.highlight_mask[box])
    alpha = _compute_input_alpha(roi, input_size_px)[input_box]
    square = np.full((input_size_px, input_size_px, 3), BACKGROUND_COLOR, np.uint8)
    image = resize_image(image, alpha.shape[::-1])
    if preprocessing.normalize_brightness:
        image = normalize_brightness(image, alpha >= alpha.max() / 2)
    square[input_box] = cv2.blendLinear(image, square[input_box], alpha, 1 - alpha)
    return square


def project_to_photo(grid: FloatArray, roi: RegionOfInterest, input_size_px: int) -> FloatArray:
    """Warp a `grid` over the network's input onto the photo. The result is zero outside the ROI.

    A coarse cell extends past the ROI's outline, over background that was masked out and so cannot
    be evidence. The result fades out there.
    """
    square = cv2.resize(
        grid.astype(np.float32), (input_size_px, input_size_px), interpolation=cv2.INTER_LINEAR
    )
    fade = np.minimum(
        2
        * cv2.GaussianBlur(
            _compute_input_alpha(roi, input_size_px), (0, 0), PADDING_FRACTION * input_size_px / 2.5
        ),
        1,
    )
    return cv2.warpAffine(
        square * fade, compute_input_to_photo_transform(roi, input_size_px), roi.mask.shape[::-1]
    )


def compute_input_to_photo_transform(roi: RegionOfInterest, input_size_px: int) -> FloatArray:
    """Return the 2×3 affine matrix from the input's pixel coordinates to the photo's."""
    rows, columns = roi.box
    input_rows, input_columns = _compute_input_box(roi, input_size_px)
    scale_x = (columns.stop - columns.start) / (input_columns.stop - input_columns.start)
    scale_y = (rows.stop - rows.start) / (input_rows.stop - input_rows.start)
    return np.array(
        [
            [scale_x, 0, columns.start + (0.5 - input_columns.start) * scale_x - 0.5],
            [0, scale_y, rows.start + (0.5 - input_rows.start) * scale_y - 0.5],
        ]
    )


def _compute_input_alpha(roi: RegionOfInterest, input_size_px: int) -> FloatArray:
    """Return the ROI's coverage of each input pixel, from 0 to 1."""
    alpha = np.zeros((input_size_px, input_size_px), np.float32)
    input_box = _compute_input_box(roi, input_size_px)
    alpha[input_box] = resize_image(
        roi.mask[roi.box].astype(np.float32), alpha[input_box].shape[::-1]
    )
    return alpha


def _compute_input_box(roi: RegionOfInterest, input_size_px: int) -> BoundingBox:
    """Return the rows and columns of the input that the ROI's bounding box fills."""
    lengths = [span.stop - span.start for span in roi.box]
    scale = input_size_px * (1 - 2 * PADDING_FRACTION) / max(lengths)
    height, width = (max(1, round(length * scale)) for length in lengths)
    top, left = (input_size_px - height) // 2, (input_size_px - width) // 2
    return slice(top, top + height), slice(left, left + width)


def build_center_mask(image: ImageArray) -> MaskArray:
    """Return a mask of the central rectangle, where a photo of a bush shows the intended leaf."""
    height, width = image.shape[:2]
    top, left = (int(length * (1 - CENTER_CROP_FRACTION) / 2) for length in (height, width))
    mask = np.zeros((height, width), bool)
    mask[top : height - top, left : width - left] = True
    return mask


def segment_foreground(image: ImageArray) -> MaskArray:
    """Segment objects on a plain background by color; all true if the background is not plain."""
    lab = cv2.cvtColor(resize_long_side(image, 192), cv2.COLOR_RGB2LAB).astype(np.float32)
    border = np.concatenate([lab[[0, -1]].reshape(-1, 3), lab[:, [0, -1]].reshape(-1, 3)])
    background = np.median(border, axis=0)
    weights = np.array([0.4, 1, 1])  # shadows mostly change L
    distance = np.linalg.norm((lab - background) * weights, axis=2).clip(0, 255).astype(np.uint8)
    threshold, foreground = cv2.threshold(distance, 0, 1, cv2.THRESH_BINARY | cv2.THRESH_OTSU)
    border_variation = np.quantile(np.linalg.norm((border - background) * weights, axis=1), 0.9)
    if threshold < max(8, border_variation) or foreground.mean() < 0.01:
        return np.ones(image.shape[:2], bool)
    contours, _ = cv2.findContours(foreground, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    largest_area = max(map(cv2.contourArea, contours))
    large_contours = [
        contour for contour in contours if cv2.contourArea(contour) >= 0.05 * largest_area
    ]
    filled = cv2.drawContours(np.zeros_like(foreground), large_contours, -1, (255,), cv2.FILLED)
    return resize_image(filled, image.shape[1::-1]) > 127
