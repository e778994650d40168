"""Leaf segmentation with the shipped U-Net."""

from dataclasses import dataclass

import cv2
import numpy as np

from teaapp import paths
from teaapp.array_types import ImageArray, MaskArray
from teaapp.concurrency import cache_once
from teaapp.inference.artifacts import ModelFiles
from teaapp.inference.session import OnnxSession
from teaapp.vision.decoding import resize_image, resize_long_side

MIN_LEAF_AREA_FRACTION = 0.003  # of the image; a smaller component is debris
MIN_COMPONENT_AREA_RATIO = 0.04  # to the largest component
MIN_SECOND_LEAF_AREA_RATIO = 0.4  # to the largest component; a smaller one may be a fragment
# Uncertainty is the area with abs(logit) < MAX_UNCERTAIN_LOGIT, divided by the leaf area. It is
# under 0.2 for one tea leaf on paper, and under 0.35 for simulated trays.
MAX_UNCERTAIN_LOGIT = 2.0
MAX_CLEAR_UNCERTAINTY = 0.25
MAX_UNCERTAINTY = 0.6
MAX_CLEAR_BORDER_FRACTION = 0.35  # of the image border; leaves that cover more fill the image
DISTANT_LEAF_ZOOM_FACTOR = 4
DISTANT_LEAF_SEARCH_SIDE_PX = 192


@dataclass(frozen=True)
class LeafSegmentation:
    """The leaves in one photo."""

    mask: MaskArray  # all false if there is no leaf
    is_clear: bool  # whether the leaves have sharp outlines and background around them
    has_multiple_leaves: bool = False  # whether the mask has more than one large component


def build_segmenter_input(image: ImageArray, input_size_px: int) -> ImageArray:
    """Resize the whole image to a square, and brighten it if it is dark."""
    square = resize_image(image, (input_size_px, input_size_px))
    peak_brightness = np.quantile(square[::4, ::4], 0.995)
    return cv2.convertScaleAbs(square, alpha=float(np.clip(200 / (peak_brightness + 1), 1, 12)))


class LeafSegmenter:
    """`LeafUNet` on ONNX Runtime, with connected-component filtering."""

    def __init__(self, files: ModelFiles) -> None:
        self.card = files.load_card()
        self._session = OnnxSession(files.read_onnx_graph(), files.iter_tensors())

    def __call__(self, image: ImageArray) -> LeafSegmentation:
        """Segment the leaves in an RGB image. The mask has the size of `image`."""
        model_input = build_segmenter_input(image, self.card.preprocessing.input_size_px)
        logits = self._session(model_input)[0][0]
        _, components, stats, _ = cv2.connectedComponentsWithStats((logits > 0).view(np.uint8))
        areas = stats[:, cv2.CC_STAT_AREA]  # component 0 is the background
        largest_area = areas[1:].max(initial=0)
        uncertain_area = np.count_nonzero(np.abs(logits) < MAX_UNCERTAIN_LOGIT)
        uncertainty = uncertain_area / max(1, areas[1:].sum())
        if largest_area < MIN_LEAF_AREA_FRACTION * logits.size or uncertainty > MAX_UNCERTAINTY:
            return LeafSegmentation(np.zeros(image.shape[:2], bool), is_clear=False)

        is_debris = areas < MIN_COMPONENT_AREA_RATIO * largest_area
        is_debris[0] = False
        logits[is_debris[components]] = -5
        border_fraction = (np.concatenate([logits[[0, -1]], logits.T[[0, -1]]]) > 0).mean()
        leaf_count = np.count_nonzero(areas[1:] > MIN_SECOND_LEAF_AREA_RATIO * largest_area)
        return LeafSegmentation(
            mask=resize_image(logits, image.shape[1::-1]) > 0,
            is_clear=bool(
                uncertainty < MAX_CLEAR_UNCERTAINTY and border_fraction < MAX_CLEAR_BORDER_FRACTION
            ),
            has_multiple_leaves=bool(leaf_count > 1),
        )


@cache_once
def get_leaf_segmenter() -> LeafSegmenter:
    """Return the shared segmenter, which is loaded on first use."""
    return LeafSegmenter(ModelFiles(paths.SHIPPED_MODEL_DIRECTORY, "finder"))


def has_distant_leaf(image: ImageArray) -> bool:
    """Return whether a single small object on a plain background is a leaf in a zoomed crop."""
    thumbnail = resize_long_side(image, DISTANT_LEAF_SEARCH_SIDE_PX)
    lab = cv2.blur(cv2.cvtColor(thumbnail, cv2.COLOR_RGB2LAB), (3, 3))
    contrast = np.linalg.norm(cv2.absdiff(lab, cv2.medianBlur(lab, 41)) * [0.4, 1, 1], axis=2)
    if (contrast > contrast.max() / 2).mean() > 10 * MIN_LEAF_AREA_FRACTION:
        return False
    peak = np.array(np.unravel_index(contrast.argmax(), contrast.shape))
    row, column = peak * max(image.shape) // DISTANT_LEAF_SEARCH_SIDE_PX
    radius = max(image.shape) // (2 * DISTANT_LEAF_ZOOM_FACTOR)
    crop = image[max(0, row - radius) : row + radius, max(0, column - radius) : column + radius]
    return get_leaf_segmenter()(crop).is_clear
