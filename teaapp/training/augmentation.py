"""Mask-aware augmentation: random geometry, background, lighting and camera degradation."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from teaapp.array_types import ImageArray
from teaapp.vision.decoding import resize_image, resize_long_side
from teaapp.vision.encoding import encode_image
from teaapp.vision.roi import RegionOfInterest
from teaapp.vision.white_balance import apply_gains

PACKED_LONG_SIDE_PX = 384


@dataclass(frozen=True)
class PackedRegion:
    """A region of interest compressed to about 30 kB, so that thousands fit in memory."""

    image_jpeg: bytes
    masks_png: bytes  # the leaf mask and the highlight mask, as PNG channels 0 and 1
    has_highlight_mask: bool
    is_center_crop: bool

    @classmethod
    def from_roi(cls, roi: RegionOfInterest) -> Self:
        """Crop `roi` to its bounding box and compress it."""
        box = roi.box
        highlight = roi.mask if roi.highlight_mask is None else roi.highlight_mask
        masks = np.dstack([roi.mask[box], highlight[box], highlight[box]]).view(np.uint8) * 255
        return cls(
            encode_image(resize_long_side(roi.image[box], PACKED_LONG_SIDE_PX), ".jpg", quality=95),
            encode_image(
                (resize_long_side(masks, PACKED_LONG_SIDE_PX) > 127).view(np.uint8) * 255, ".png"
            ),
            roi.highlight_mask is not None,
            roi.is_center_crop,
        )

    def to_roi(self) -> RegionOfInterest:
        """Decompress the region."""
        return _build_roi(
            _decode_rgb(self.image_jpeg), _decode_rgb(self.masks_png), self.has_highlight_mask
        )


def _decode_rgb(data: bytes) -> ImageArray:
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    assert image is not None
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def _build_roi(image: ImageArray, masks: ImageArray, has_highlight_mask: bool) -> RegionOfInterest:
    mask = masks[..., 0] > 127
    return RegionOfInterest(
        image, mask if mask.any() else ~mask, masks[..., 1] > 127 if has_highlight_mask else None
    )


def augment_roi(
    rng: np.random.Generator, region: PackedRegion, color_jitter: float
) -> RegionOfInterest:
    """Return a random augmentation of `region`.

    `color_jitter` scales the lighting changes; keep it low where color determines the class.
    """
    image = _decode_rgb(region.image_jpeg)
    masks = _decode_rgb(region.masks_png)
    # Replace the background, so that pixels at the outline do not leak the original surface.
    background = np.full_like(image, rng.integers(60, 256, 3) if rng.random() < 0.5 else 215)
    image = cv2.copyTo(image, masks[..., 0], background)
    transform, size = _sample_affine_transform(rng, image.shape[1::-1])
    image = cv2.warpAffine(image, transform, size, borderMode=cv2.BORDER_REPLICATE)
    masks = cv2.warpAffine(masks, transform, size)
    if rng.random() < 0.5:  # the segmenter's outline varies by a few pixels
        outline = cv2.blur(masks[..., 0], (int(rng.integers(3, 9)),) * 2)
        masks[..., 0] = (outline > rng.uniform(70, 220)) * np.uint8(255)
    return _build_roi(
        degrade_image(rng, apply_color_jitter(rng, image, color_jitter)),
        masks,
        region.has_highlight_mask,
    )


def _sample_affine_transform(
    rng: np.random.Generator, size: tuple[int, ...]
) -> tuple[ImageArray, tuple[int, int]]:
    """Return a random 2×3 flip, stretch and rotation, and the (width, height) of its output."""
    angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.5 else rng.integers(4) * np.pi / 2
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    stretch = np.exp(rng.uniform(-0.16, 0.16))
    linear = rotation @ np.diag([rng.choice([-1, 1]) * stretch, 1 / stretch]) * 0.85
    canvas_size = np.abs(linear) @ size + 8
    return np.column_stack([linear, (canvas_size - linear @ size) / 2]), (
        int(canvas_size[0]),
        int(canvas_size[1]),
    )


def apply_color_jitter(rng: np.random.Generator, image: ImageArray, strength: float) -> ImageArray:
    """Randomize exposure, white balance, gamma and saturation; `strength` 0 changes nothing."""
    gains = np.exp(strength * (rng.uniform(-0.35, 0.35) + rng.normal(0, 0.06, 3)))
    image = apply_gains(image, gains, gamma=np.exp(strength * rng.uniform(-0.3, 0.3)))
    saturation = np.exp(strength * rng.uniform(-0.35, 0.3))
    color_matrix = saturation * np.eye(3) + (1 - saturation) * np.array([0.299, 0.587, 0.114])
    return cv2.transform(image, color_matrix)


def degrade_image(rng: np.random.Generator, image: ImageArray) -> ImageArray:
    """Apply blur, downsampling, noise and JPEG compression, each with its own probability."""
    size = image.shape[1::-1]
    if rng.random() < 0.2:
        image = cv2.GaussianBlur(image, (0, 0), max(size) * np.exp(rng.uniform(-6, -4)))
    if rng.random() < 0.35:
        image = resize_long_side(image, max(8, int(max(size) * rng.uniform(0.14, 0.7))))
    if rng.random() < 0.2:
        noise = rng.integers(-40, 41, image.shape, dtype=np.int8)
        image = cv2.addWeighted(image, 1, noise, rng.uniform(0.05, 0.6), 0, dtype=cv2.CV_8U)
    if rng.random() < 0.2:
        image = _decode_rgb(encode_image(image, ".jpg", quality=int(rng.integers(25, 90))))
    return resize_image(image, size)
