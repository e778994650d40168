"""Encoding images as PNG or JPEG."""

import cv2

from teaapp.array_types import ImageArray


def encode_image(image: ImageArray, suffix: str, *, quality: int = 88) -> bytes:
    """Encode a gray, RGB or RGBA image. `suffix` is ".png" or ".jpg"; `quality` is JPEG's."""
    if image.ndim == 3:
        conversion = cv2.COLOR_RGBA2BGRA if image.shape[2] == 4 else cv2.COLOR_RGB2BGR
        image = cv2.cvtColor(image, conversion)
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix == ".jpg" else []
    return cv2.imencode(suffix, image, options)[1].tobytes()
