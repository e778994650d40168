"""Real leaves composited onto other backgrounds, or downscaled."""

import zlib

import cv2
import numpy as np

from teaapp.array_types import FloatArray, ImageArray, MaskArray
from teaapp.inference.leaf_segmenter import get_leaf_segmenter
from teaapp.simulator.backgrounds import draw_surface
from teaapp.simulator.lighting import composite_with_shadow
from teaapp.vision.decoding import decode_photo
from teaapp.vision.encoding import encode_image
from teaapp.vision.white_balance import normalize_brightness

SKIN_COLOR = (215, 160, 130)


def composite_on_surface(data: bytes, surface: str, leaf_mask: MaskArray | None = None) -> bytes:
    """Return a JPEG of the leaf with a shadow on one of `SURFACES`, or on "hand".

    `leaf_mask` defaults to the segmenter's output.
    """
    image = decode_photo(data).pixels
    rng = np.random.default_rng(zlib.crc32(data))
    leaf_mask = get_leaf_segmenter()(image).mask if leaf_mask is None else leaf_mask
    background = draw_surface(
        rng, (leaf_mask.shape[1], leaf_mask.shape[0]), None if surface == "hand" else surface
    )
    if surface == "hand":
        background = _draw_hand(rng, background)
    # The outline pixels are partly the original background.
    interior = cv2.erode(leaf_mask.view(np.uint8), np.ones((3, 3), np.uint8))
    alpha = cv2.blur(interior.astype(np.float32), (3, 3)).clip(0, 1)
    return encode_image(composite_with_shadow(rng, background, image, alpha), ".jpg", quality=95)


def _draw_hand(rng: np.random.Generator, background: ImageArray) -> ImageArray:
    """Draw a shaded palm and four fingers over `background`."""
    height, width = background.shape[:2]
    hand_mask = np.zeros((height, width), np.uint8)
    cv2.ellipse(hand_mask, ((0.3 * width, 0.5 * height), (0.7 * width, 0.85 * height), 0), (1,), -1)
    for row_fraction in (0.2, 0.4, 0.6, 0.8):
        row = round(row_fraction * height)
        cv2.line(
            hand_mask, (width // 3, row), (round(0.88 * width), row), (1,), round(0.17 * height)
        )
    depth = cv2.distanceTransform(hand_mask, cv2.DIST_L2, 3) / (0.08 * height)
    shading = (0.65 + 0.35 * np.sqrt(depth.clip(0, 1))) * rng.normal(1, 0.02, depth.shape)
    skin = shading[..., None] * SKIN_COLOR * rng.uniform(0.5, 1.05)
    return composite_with_shadow(
        rng, background, skin.clip(0, 255).astype(np.uint8), hand_mask.astype(np.float32)
    )


def downscale_photo(data: bytes, long_side_px: int) -> bytes:
    """Return a JPEG of the photo with its long side scaled to `long_side_px`."""
    return encode_image(decode_photo(data, long_side_px=long_side_px).pixels, ".jpg", quality=95)


def composite_on_bush(data: bytes, bush_data: bytes, leaf_mask: MaskArray | None = None) -> bytes:
    """Return a JPEG of the leaf on a real bush: rotated, off center, 55 to 90% of the frame."""
    image = decode_photo(data).pixels
    rng = np.random.default_rng(zlib.crc32(data))
    leaf_mask = get_leaf_segmenter()(image).mask if leaf_mask is None else leaf_mask
    background = decode_photo(bush_data).pixels
    image = normalize_brightness(image, leaf_mask)  # white paper makes a camera underexpose
    x, y, width, height = cv2.boundingRect(leaf_mask.view(np.uint8))
    center = (x + width / 2, y + height / 2)
    size = background.shape[1::-1]
    scale = rng.uniform(0.55, 0.9) * min(size) / max(width, height, 1)
    transform: FloatArray = cv2.getRotationMatrix2D(center, rng.uniform(0, 360), scale)
    transform[:, 2] += rng.uniform(0.42, 0.58, 2) * size - center
    interior = cv2.erode(leaf_mask.view(np.uint8), np.ones((3, 3), np.uint8)).astype(np.float32)
    warped: ImageArray = cv2.warpAffine(image, transform, size)
    alpha = cv2.warpAffine(interior, transform, size)
    return encode_image(
        composite_with_shadow(
            rng, background, warped, cv2.blur(alpha, (3, 3)).astype("f4").clip(0, 1)
        ),
        ".jpg",
    )
