"""The browning masks, step by step (T-GSR, section 2.3.2)."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from teaapp.array_types import ImageArray, MaskArray
from teaapp.vision.config import MaskConfig
from teaapp.vision.geometry import compute_bounding_box, uncrop_mask
from teaapp.vision.white_balance import apply_gains, compute_balance_gains

MASK_STEP_NAMES = ("leaf", "lab", "hsv", "fused", "cleaned", "highlighted")
HIGHLIGHT_COLOR = (255, 0, 0)
# A component needs this fraction of core pixels: those at least CORE_HUE_MARGIN below `max_hue`, or
# as bright as rust (MIN_CORE_VALUE).
MIN_CORE_FRACTION = 0.25
CORE_HUE_MARGIN = 4
MIN_CORE_VALUE = 150
_ELLIPSE = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))


@dataclass(frozen=True)
class BrowningMasks:
    """The leaf mask and the output of each step (T-GSR, Figure 3), at the size of `image`."""

    leaf: MaskArray
    lab: MaskArray  # thresholds on Lab a and b
    hsv: MaskArray  # thresholds on hue, saturation and value
    fused: MaskArray  # `lab & hsv`
    cleaned: MaskArray  # `fused` after morphology and area filtering
    image: ImageArray

    @cached_property
    def highlighted(self) -> ImageArray:
        """`image` with `cleaned` painted red."""
        return highlight_mask(self.image, self.cleaned)

    def render_steps(self) -> dict[str, ImageArray]:
        """Return an image for each of `MASK_STEP_NAMES`, with masks as white on black."""
        steps = {name: getattr(self, name) for name in MASK_STEP_NAMES}
        return {
            name: step.view(np.uint8) * 255 if step.dtype == bool else step
            for name, step in steps.items()
        }


def segment_browning(
    image: ImageArray,
    leaf_mask: MaskArray,
    mask_config: MaskConfig,
    *,
    is_white_balanced: bool = False,
) -> BrowningMasks:
    """Compute the browning masks by `mask_config.procedure`.

    `is_white_balanced` skips the color cast correction, since a white card has already been used.
    """
    if mask_config.procedure == "paper":
        lab, hsv, fused, cleaned = _compute_step_masks(image, leaf_mask, mask_config)
    else:
        box = compute_bounding_box(leaf_mask, margin_px=2 * len(_ELLIPSE))
        balanced = apply_gains(
            image[box], compute_balance_gains(image, leaf_mask, is_white_balanced=is_white_balanced)
        )
        # The gains amplify noise and JPEG artifacts; the blur keeps them from becoming spots.
        steps = _compute_step_masks(
            cv2.GaussianBlur(balanced, (5, 5), 0), leaf_mask[box], mask_config
        )
        lab, hsv, fused, cleaned = (uncrop_mask(step, box, leaf_mask.shape) for step in steps)
    return BrowningMasks(leaf_mask, lab, hsv, fused, cleaned, image)


def _compute_step_masks(
    image: ImageArray, leaf_mask: MaskArray, mask_config: MaskConfig
) -> tuple[MaskArray, MaskArray, MaskArray, MaskArray]:
    is_paper_procedure = mask_config.procedure == "paper"
    hue, saturation, value = _extract_channels(image, cv2.COLOR_RGB2HSV, 0, 1, 2)
    lab = _threshold_lab(image, mask_config)
    hsv = _threshold_hue(hue, mask_config.min_hue, mask_config.max_hue)
    hsv &= (saturation >= mask_config.min_saturation) & (value >= mask_config.min_value)
    if not is_paper_procedure:
        # Outline pixels mix leaf and background, so on wood they would count as a red edge.
        interior = cv2.erode(leaf_mask.view(np.uint8), _ELLIPSE) > 0
        lab, hsv = lab & interior, hsv & interior
    fused = lab & hsv
    cleaned = _clean_mask(fused, mask_config)
    if not is_paper_procedure:
        cleaned = _remove_olive_components(cleaned & leaf_mask, hue, value, mask_config)
    return lab, hsv, fused, cleaned


def highlight_mask(image: ImageArray, mask: MaskArray) -> ImageArray:
    """Return a copy of `image` with `mask` painted in `HIGHLIGHT_COLOR`."""
    red = cv2.merge([np.full(mask.shape, level, np.uint8) for level in HIGHLIGHT_COLOR])
    return cv2.copyTo(red, mask.view(np.uint8), image.copy())


def _extract_channels(image: ImageArray, conversion: int, *indices: int) -> list[ImageArray]:
    converted = cv2.cvtColor(image, conversion)
    return [cv2.extractChannel(converted, index) for index in indices]  # `split` is slower


def _threshold_lab(image: ImageArray, mask_config: MaskConfig) -> MaskArray:
    a, b = _extract_channels(image, cv2.COLOR_RGB2LAB, 1, 2)
    if mask_config.procedure == "paper":
        clahe = cv2.createCLAHE(clipLimit=2.0, tileGridSize=(8, 8))
        a, b = clahe.apply(a), clahe.apply(b)
    return (a > mask_config.lab_a_threshold) & (b > mask_config.lab_b_threshold)


def _threshold_hue(hue: ImageArray, min_hue: int, max_hue: int) -> MaskArray:
    return ((hue >= min_hue) & (hue <= max_hue)) | (hue >= 180 + min_hue)


def _remove_olive_components(
    mask: MaskArray, hue: ImageArray, value: ImageArray, mask_config: MaskConfig
) -> MaskArray:
    """Remove, in place, the components that are only olive, as a green leaf is in warm light."""
    label_count, components = cv2.connectedComponents(mask.view(np.uint8))
    pixel_indices = np.flatnonzero(mask)
    labels = components.take(pixel_indices).astype(np.intp)
    is_core = _threshold_hue(
        hue.take(pixel_indices), mask_config.min_hue, mask_config.max_hue - CORE_HUE_MARGIN
    )
    is_core |= value.take(pixel_indices) >= MIN_CORE_VALUE
    areas = np.bincount(labels, minlength=label_count)
    has_core = np.bincount(labels, is_core, label_count) >= MIN_CORE_FRACTION * areas
    mask.put(pixel_indices, has_core[labels])
    return mask


def _clean_mask(fused: MaskArray, mask_config: MaskConfig) -> MaskArray:
    is_paper_procedure = mask_config.procedure == "paper"
    closed = cv2.morphologyEx(fused.view(np.uint8), cv2.MORPH_CLOSE, _ELLIPSE)
    # At the working size a young red edge is thinner than the paper's kernel.
    opened = cv2.morphologyEx(
        closed, cv2.MORPH_OPEN, _ELLIPSE if is_paper_procedure else np.ones((3, 3), np.uint8)
    )
    contours, _ = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    large_contours = [
        contour for contour in contours if cv2.contourArea(contour) >= mask_config.min_area
    ]
    filled = cv2.drawContours(np.zeros_like(opened), large_contours, -1, (1,), cv2.FILLED) > 0
    # An unbroken red edge is one contour, and filling it would include the green center.
    return filled if is_paper_procedure else filled & (opened > 0)
