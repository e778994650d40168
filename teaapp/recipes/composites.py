"""Training data for the leaf segmenter: leaves composited onto backgrounds with distractors."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from teaapp.array_types import FloatArray, ImageArray, MaskArray
from teaapp.inference.leaf_segmenter import build_segmenter_input
from teaapp.simulator.lighting import apply_camera_effects, composite_with_shadow
from teaapp.simulator.noise import generate_smooth_noise
from teaapp.training.augmentation import apply_color_jitter, degrade_image
from teaapp.vision.decoding import resize_image
from teaapp.vision.white_balance import apply_gains

MaskedImage = tuple[ImageArray, MaskArray]
# Dead tissue from dark red-brown to bleached grey, and rust.
LESION_COLORS = ((70, 35, 30), (125, 70, 45), (175, 130, 115), (195, 180, 170), (200, 150, 40))
SKIN_COLORS = ((235, 185, 165), (205, 145, 115), (130, 85, 60))


@dataclass(frozen=True)
class CompositeSampler:
    """Samples square images with leaf masks from real and simulated leaves."""

    real_leaves: Sequence[MaskedImage]
    simulated_leaves: Sequence[MaskedImage]
    backgrounds: Sequence[ImageArray]
    side_pixels: int

    def __call__(self, rng: np.random.Generator) -> tuple[ImageArray, MaskArray]:
        """Return a segmenter input and its leaf mask."""
        kind = rng.random()
        if kind < 0.22:
            image, leaf_mask = self._crop_and_rotate(rng, _choose_item(rng, self.simulated_leaves))
        elif kind < 0.40:
            image, leaf_mask = self._crop_and_rotate(
                rng, _add_random_lesions(rng, _choose_item(rng, self.real_leaves))
            )
        else:
            image, leaf_mask = self._composite_leaves(
                rng, int(rng.choice([0, 0, 1, 1, 1, 1, 1, 1, 2, 4]))
            )
        if rng.random() < 0.3:  # the photographer's shadow
            shadow = cv2.blur(self._sample_shape_mask(rng, 0.7), (int(rng.integers(5, 70)),) * 2)
            image = (image * (1 - rng.uniform(0.2, 0.75) * shadow[..., None])).astype(np.uint8)
        if rng.random() < 0.08:
            image = cv2.convertScaleAbs(image, alpha=rng.uniform(0.08, 0.5))
        if rng.random() < 0.08:
            image = cv2.GaussianBlur(image, (0, 0), rng.uniform(2, 6))
        return build_segmenter_input(
            degrade_image(rng, apply_color_jitter(rng, image, 1.2)), self.side_pixels
        ), leaf_mask

    def _sample_background(self, rng: np.random.Generator) -> ImageArray:
        background = np.rot90(_choose_item(rng, self.backgrounds), int(rng.integers(4)))
        return apply_color_jitter(rng, np.ascontiguousarray(background), 1.0)

    def _crop_and_rotate(self, rng: np.random.Generator, masked_image: MaskedImage) -> MaskedImage:
        image, leaf_mask = masked_image
        spans = []
        for length in leaf_mask.shape:
            crop_length = int(length * rng.uniform(0.7, 1))
            start = rng.integers(length - crop_length + 1)
            spans.append(slice(start, start + crop_length))
        channels = np.dstack([image, leaf_mask.view(np.uint8) * 255])[spans[0], spans[1]]
        channels = np.rot90(
            resize_image(channels, (self.side_pixels, self.side_pixels)), int(rng.integers(4))
        )
        return np.ascontiguousarray(channels[..., :3]), channels[..., 3] > 127

    def _composite_leaves(self, rng: np.random.Generator, leaf_count: int) -> MaskedImage:
        image = self._sample_background(rng)
        for _ in range(rng.integers(0, 3) if leaf_count else rng.integers(0, 9)):
            image = self._add_distractor(rng, image)
        leaf_mask = np.zeros(image.shape[:2], bool)
        for _ in range(leaf_count):
            cutout, alpha = self._warp_leaf(
                rng, _add_random_lesions(rng, _choose_item(rng, self.real_leaves)), leaf_count
            )
            image = composite_with_shadow(rng, image, apply_color_jitter(rng, cutout, 1.2), alpha)
            leaf_mask |= alpha > 0.5
        return apply_camera_effects(rng, image), leaf_mask

    def _add_distractor(self, rng: np.random.Generator, image: ImageArray) -> ImageArray:
        """Add a shape that is not a leaf, such as a table's edge, a card or a finger."""
        texture = self._sample_background(rng)
        if rng.random() < 0.25:
            skin = np.array(_choose_item(rng, SKIN_COLORS))
            texture = cv2.transform(texture, np.column_stack([np.full((3, 3), 0.05), 0.88 * skin]))
        elif rng.random() < 0.3:
            texture = apply_gains(texture, rng.uniform(0.1, 1.2, 3))
        alpha = cv2.blur(self._sample_shape_mask(rng, rng.uniform(0.05, 0.6)), (2, 2))
        return cv2.blendLinear(texture, image, alpha, 1 - alpha)

    def _sample_shape_mask(self, rng: np.random.Generator, size_fraction: float) -> FloatArray:
        mask = np.zeros((self.side_pixels, self.side_pixels), np.float32)
        center = rng.uniform(-0.1, 1.1, 2)
        extent = size_fraction * np.exp(rng.uniform(-1, 1, 2))
        box = (
            (self.side_pixels * center).tolist(),
            (self.side_pixels * extent).tolist(),
            rng.uniform(0, 180),
        )
        if rng.random() < 0.3:
            return cv2.ellipse(mask, box, (1,), cv2.FILLED)
        return cv2.fillConvexPoly(mask, cv2.boxPoints(box).astype(np.int32), (1,))

    def _warp_leaf(
        self, rng: np.random.Generator, masked_image: MaskedImage, leaf_count: int
    ) -> tuple[ImageArray, FloatArray]:
        image, leaf_mask = masked_image
        x, y, width, height = cv2.boundingRect(leaf_mask.view(np.uint8))
        scale = self.side_pixels / max(width, height) * rng.uniform(0.22, 1.1) / leaf_count**0.3
        leaf_center = np.array([x + width / 2, y + height / 2])
        transform = cv2.getRotationMatrix2D(leaf_center.tolist(), rng.uniform(0, 360), scale)
        # The segmenter resizes photos to a square, which changes the aspect ratio.
        transform[rng.integers(2)] *= rng.uniform(0.65, 1)
        target = self.side_pixels * (0.5 + rng.uniform(-0.18, 0.18, 2) * leaf_count**0.5)
        transform[:, 2] = target - transform[:, :2] @ leaf_center
        # Erode the edge pixels, which are half paper and would leak the outline.
        eroded_mask = cv2.erode(leaf_mask.view(np.uint8), np.ones((5, 5), np.uint8)).astype(
            np.float32
        )
        size = (self.side_pixels, self.side_pixels)
        alpha = cv2.warpAffine(cv2.blur(eroded_mask, (3, 3)), transform, size).clip(0, 1)
        return cv2.warpAffine(image, transform, size), alpha


def _choose_item[Item](rng: np.random.Generator, items: Sequence[Item]) -> Item:
    return items[int(rng.integers(len(items)))]


def _add_random_lesions(rng: np.random.Generator, masked_image: MaskedImage) -> MaskedImage:
    """Add lesions to 40% of the leaves: a segmenter most often misses pale ones at the margin."""
    image, leaf_mask = masked_image
    if rng.random() < 0.6:
        return masked_image
    field = generate_smooth_noise(
        rng, leaf_mask.shape, rng.uniform(15, 90)
    ) + 0.15 * generate_smooth_noise(rng, leaf_mask.shape, 5)
    alpha = (np.clip((field - rng.uniform(0.2, 1.3)) * 6, 0, 0.95) * leaf_mask).astype(np.float32)
    color = np.array(_choose_item(rng, LESION_COLORS)) * rng.uniform(0.7, 1.1)
    grain = (
        1
        + 0.12 * generate_smooth_noise(rng, leaf_mask.shape, 4)
        + 0.1 * np.sin(field * rng.uniform(0, 25))
    )
    lesion_image = cv2.convertScaleAbs(grain[..., None] * color.astype(np.float32))
    return cv2.blendLinear(lesion_image, image, alpha, 1 - alpha), leaf_mask
