"""The image corruptions of IterationVIT's Table 2, applied at a photo's original size."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from teaapp.array_types import ImageArray
from teaapp.vision.decoding import decode_photo
from teaapp.vision.encoding import encode_image
from teaapp.vision.white_balance import apply_gains

BLUR_REFERENCE_SIDE_PIXELS = 1024  # the long side at which a blur has its nominal sigma


def _apply_blur(sigma: float, image: ImageArray) -> ImageArray:
    return cv2.GaussianBlur(image, (0, 0), sigma * max(image.shape) / BLUR_REFERENCE_SIDE_PIXELS)


def _add_noise(sigma: float, image: ImageArray) -> ImageArray:
    noisy = np.random.default_rng(0).normal(image, 255 * sigma)
    return noisy.round().clip(0, 255).astype(np.uint8)


def _apply_gamma(gamma: float, image: ImageArray) -> ImageArray:
    return apply_gains(image, np.ones(3), gamma)


CORRUPTIONS: dict[str, Callable[[ImageArray], ImageArray]] = {
    **{f"blur {n}": partial(_apply_blur, n) for n in (5, 10)},
    **{f"noise {n}": partial(_add_noise, n) for n in (0.005, 0.01, 0.05)},
    **{f"gamma {n}": partial(_apply_gamma, n) for n in (0.5, 2)},
}


def apply_corruption(data: bytes, corruption: str | None) -> bytes:
    """Return the image file `data` as a corrupted PNG, or unchanged if `corruption` is None."""
    if corruption is None:
        return data
    return encode_image(
        CORRUPTIONS[corruption](decode_photo(data, long_side_px=None).pixels), ".png"
    )
