"""A perceptual hash, which is similar for copies of a photo in any size or format."""

import cv2
import numpy as np

from teaapp.array_types import ImageArray


def compute_perceptual_hash(image: ImageArray) -> bytes:
    """Return 256 bits: whether each low-frequency DCT coefficient exceeds their median."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    low_frequencies = cv2.dct(cv2.resize(gray, (64, 64), interpolation=cv2.INTER_AREA))[:16, :16]
    return np.packbits(low_frequencies > np.median(low_frequencies)).tobytes()
