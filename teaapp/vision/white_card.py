"""Detecting a white reference card, which measures the light's color and intensity."""

from dataclasses import dataclass

import cv2
import numpy as np

from teaapp.array_types import FloatArray, ImageArray, MaskArray
from teaapp.vision.decoding import resize_image

SAMPLE_STRIDE_PX = 3
TARGET_CARD_BRIGHTNESS = 235  # the gray level to which the card is scaled
MIN_CARD_BRIGHTNESS = 70
CARD_AREA_FRACTION_RANGE = (0.005, 0.25)  # of the image; a larger area is the background sheet
MIN_RECTANGULARITY = 0.85  # area over the enclosing rectangle's, since a leaf may cover a corner
MIN_ASPECT_RATIO = 0.3  # the short side over the long side
MAX_CARD_GRADIENT = 12  # in gray levels, between adjacent samples
MIN_CONTRAST_RATIO = 1.15  # the card's brightness over that of its surroundings
# Light sources range from blue to orange. Any other tint means that the card is not white.
LOG_RED_BLUE_RATIO_RANGE = (-0.45, 0.9)
MAX_LOG_GREEN_RATIO = 0.16  # green over the geometric mean of red and blue


@dataclass(frozen=True)
class WhiteCard:
    """A detected card."""

    mask: MaskArray
    gains: FloatArray  # the RGB gains that make it white


def find_white_card(image: ImageArray) -> WhiteCard | None:
    """Return the largest uniform, pale rectangle that is brighter than its surroundings, if any."""
    if min(image.shape[:2]) < 8 * SAMPLE_STRIDE_PX:
        return None
    samples = cv2.medianBlur(np.ascontiguousarray(image[::SAMPLE_STRIDE_PX, ::SAMPLE_STRIDE_PX]), 3)
    gray = cv2.cvtColor(samples, cv2.COLOR_RGB2GRAY)
    kernel = np.ones((3, 3), np.uint8)
    is_bright = gray >= max(
        MIN_CARD_BRIGHTNESS, 0.8 * np.quantile(gray, 1 - CARD_AREA_FRACTION_RANGE[0])
    )
    is_uniform = is_bright & (
        cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, kernel) < MAX_CARD_GRADIENT
    )
    _, components, stats, _ = cv2.connectedComponentsWithStats(
        is_uniform.view(np.uint8), connectivity=4
    )
    area_fractions = stats[1:, cv2.CC_STAT_AREA] / gray.size
    for index in np.argsort(-area_fractions)[:3]:
        component = components == index + 1
        if not (
            CARD_AREA_FRACTION_RANGE[0] <= area_fractions[index] <= CARD_AREA_FRACTION_RANGE[1]
            and _is_rectangle(component)
        ):
            continue
        card_mask, neighborhood = (
            cv2.dilate(component.view(np.uint8), kernel, iterations=iterations)
            for iterations in (3, 7)
        )
        color = np.median(samples[component], axis=0) + 1
        red, green, blue = np.log(color)
        if (
            np.median(gray[component])
            > MIN_CONTRAST_RATIO * np.quantile(gray[neighborhood > card_mask], 0.75)
            and LOG_RED_BLUE_RATIO_RANGE[0] <= red - blue <= LOG_RED_BLUE_RATIO_RANGE[1]
            and abs(green - (red + blue) / 2) <= MAX_LOG_GREEN_RATIO
        ):
            return WhiteCard(
                resize_image(card_mask * 255, image.shape[1::-1]) > 127,
                TARGET_CARD_BRIGHTNESS / color,
            )
    return None


def _is_rectangle(component: MaskArray) -> bool:
    """Return whether `component` is a solid rectangle, and not a strip across the image."""
    contours, _ = cv2.findContours(
        component.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    sides = np.array(cv2.minAreaRect(contours[0])[1]) + 1
    filled = cv2.drawContours(np.zeros(component.shape, np.uint8), contours, 0, (1,), cv2.FILLED)
    touched_border_count = sum(
        bool(border.any()) for border in (*component[[0, -1]], *component.T[[0, -1]])
    )
    is_solid = component.sum() >= max(MIN_RECTANGULARITY * sides.prod(), 0.98 * filled.sum())
    return bool(
        is_solid and sides.min() >= MIN_ASPECT_RATIO * sides.max() and touched_border_count <= 2
    )
