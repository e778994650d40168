"""Checks of exposure, resolution, noise and blur."""

from typing import Literal

import cv2
import numpy as np

from teaapp.vision.decoding import DecodedPhoto, resize_long_side
from teaapp.vision.geometry import get_long_side
from teaapp.vision.roi import RegionOfInterest
from teaapp.vision.white_balance import compute_brightness

QualityIssue = Literal["dark", "small", "distant", "noisy", "blurred"]

MIN_PEAK_BRIGHTNESS = 60  # the gray level that the 99th percentile must reach
MIN_ROI_LENGTH_PX = 40  # the long side of the region of interest, in original pixels
MAX_NOISE_STD = 6.5  # in gray levels
MIN_SHARPNESS = 0.6  # see `estimate_sharpness`


def find_quality_issue(photo: DecodedPhoto, roi: RegionOfInterest) -> QualityIssue | None:
    """Return the first reason to retake the photo, or None."""
    if np.quantile(compute_brightness(photo.pixels[::8, ::8]), 0.99) < MIN_PEAK_BRIGHTNESS:
        return "dark"
    roi_length_px = get_long_side(roi.box) * photo.original_long_side_px / max(roi.mask.shape)
    if roi_length_px < MIN_ROI_LENGTH_PX:
        return "small"
    if estimate_noise(photo) > MAX_NOISE_STD:
        return "noisy"
    return "blurred" if estimate_sharpness(roi) < MIN_SHARPNESS else None


def estimate_noise(photo: DecodedPhoto) -> float:
    """Return Immerkær's noise estimate in gray levels, using a median to discount edges."""
    gray = cv2.cvtColor(
        resize_long_side(photo.pixels, min(photo.original_long_side_px, 384)), cv2.COLOR_RGB2GRAY
    )
    second_derivative = np.array([1.0, -2, 1])
    response = cv2.sepFilter2D(gray, cv2.CV_32F, second_derivative, second_derivative)
    return float(np.median(np.abs(response[::2, ::2]))) / (6 * 0.6745)


def estimate_sharpness(roi: RegionOfInterest) -> float:
    """Return the ratio of the peak gradient before and after a small blur, minus 1.

    Blurring reduces the gradient of a sharp outline much more than that of a soft one.
    """
    gray = cv2.cvtColor(resize_long_side(roi.image[roi.box], 96), cv2.COLOR_RGB2GRAY)
    gradient, blurred_gradient = (
        np.quantile(np.hypot(*cv2.spatialGradient(image)), 0.99)
        for image in (gray, cv2.GaussianBlur(gray, (0, 0), 2))
    )
    return float(gradient / (blurred_gradient + 1)) - 1
