"""Cropping one leaf out of a photo of several, selected by a tap or a rectangle."""

from pathlib import PurePath
from typing import Annotated

import cv2
import numpy as np
from pydantic import BaseModel, Field

from teaapp.array_types import FloatArray, ImageArray, IndexArray, MaskArray
from teaapp.inference.leaf_segmenter import get_leaf_segmenter
from teaapp.vision.decoding import WORKING_SIDE_PX, decode_photo, resize_image, resize_long_side
from teaapp.vision.encoding import encode_image

MAX_DECODE_SIDE_PX = 2560  # a crop of a quarter of the photo still fills the working size
CROP_MARGIN_FRACTION = 0.2  # of the leaf's length, added on each side
TAP_RADIUS_FRACTION = 0.2  # of the photo's long side; used if no leaf is clearly segmented
MIN_CROP_SIDE_PX = 16
TEMPLATE_MATCH_SIDE_PX = 512  # the long side of the photo in which a crop is located
NormalizedCoordinate = Annotated[float, Field(ge=0, le=1)]


class CropSelection(BaseModel, frozen=True):
    """A rectangle in (x, y) fractions of the photo's size. Without `opposite`, it is a tap."""

    corner: tuple[NormalizedCoordinate, NormalizedCoordinate]
    opposite: tuple[NormalizedCoordinate, NormalizedCoordinate] | None = None


def find_leaf_centers(image: ImageArray) -> list[tuple[float, float]]:
    """Return the innermost point of each separate leaf, in (x, y) fractions of the image size."""
    components = _label_leaves(image)
    height, width = image.shape[:2]
    centers = []
    for label in range(1, components.max() + 1):
        distances = cv2.distanceTransform((components == label).view(np.uint8), cv2.DIST_L2, 3)
        x, y = cv2.minMaxLoc(distances)[3]
        centers.append((x / width, y / height))
    return sorted(centers)


def crop_leaf(data: bytes, selection: CropSelection) -> bytes:
    """Return a JPEG of the selected rectangle, or of the leaf nearest to a tap."""
    image = _decode_without_upscaling(data).copy()
    size = np.array(image.shape[1::-1])
    point = np.array(selection.corner) * (size - 1)
    if selection.opposite:
        start, end = np.sort([point, np.array(selection.opposite) * (size - 1)], axis=0)
    elif (components := _label_leaves(resize_long_side(image, WORKING_SIDE_PX))).any():
        components = cv2.resize(components, tuple(size), interpolation=cv2.INTER_NEAREST)
        leaf_mask = _find_nearest_component(components, point)
        _erase_other_leaves(image, components, leaf_mask)
        x, y, width, height = cv2.boundingRect(leaf_mask.view(np.uint8))
        margin = CROP_MARGIN_FRACTION * max(width, height)
        start = np.array([x, y]) - margin
        end = np.array([x + width, y + height]) + margin
    else:
        start = point - TAP_RADIUS_FRACTION * size.max()
        end = point + TAP_RADIUS_FRACTION * size.max()
    start = start.clip(0, (size - MIN_CROP_SIDE_PX).clip(0)).astype(int)
    end = np.maximum(end, start + MIN_CROP_SIDE_PX).astype(int) + 1
    crop = image[start[1] : end[1], start[0] : end[0]]
    return encode_image(np.ascontiguousarray(crop), ".jpg", quality=95)


def _find_nearest_component(components: IndexArray, point: FloatArray) -> MaskArray:
    """Return the mask of the component that is nearest to the (x, y) `point`."""
    coordinates = np.argwhere(components.T)
    x, y = coordinates[np.square(coordinates - point).sum(1).argmin()]
    return components == components[y, x]


def _erase_other_leaves(image: ImageArray, components: IndexArray, leaf_mask: MaskArray) -> None:
    """Fill the other leaves and their outlines with the background color, in place."""
    kernel_size = max(components.shape) // 60 | 1
    kernel = np.ones((kernel_size, kernel_size), np.uint8)
    other_leaves = cv2.dilate(((components > 0) & ~leaf_mask).view(np.uint8), kernel) > 0
    background_color = np.median(image[::4, ::4][components[::4, ::4] == 0], axis=0)
    image[other_leaves & ~leaf_mask] = background_color


def is_same_leaf_crop(original: bytes, previous_crop: bytes | None, crop: bytes) -> bool:
    """Return whether two results of `crop_leaf` contain each other's centers in `original`.

    A `previous_crop` of None is the whole photo, which matches unless it has several leaves.
    """
    image = _decode_without_upscaling(original)
    if previous_crop is None:
        return bool(_label_leaves(resize_long_side(image, WORKING_SIDE_PX)).max() <= 1)
    previous_center, previous_size = _locate_crop(image, previous_crop)
    center, size = _locate_crop(image, crop)
    return bool((abs(center - previous_center) <= np.minimum(size, previous_size) / 2).all())


def _locate_crop(image: ImageArray, crop: bytes) -> tuple[FloatArray, FloatArray]:
    """Return the (x, y) center and size of `crop` in `image`, at `TEMPLATE_MATCH_SIDE_PX`."""
    scale = min(1, TEMPLATE_MATCH_SIDE_PX / max(image.shape[:2]))

    def shrink_image(pixels: ImageArray) -> ImageArray:
        height, width = (max(1, int(length * scale)) for length in pixels.shape[:2])
        return resize_image(pixels, (width, height))

    template = shrink_image(_decode_without_upscaling(crop))
    corner = cv2.minMaxLoc(cv2.matchTemplate(shrink_image(image), template, cv2.TM_SQDIFF))[2]
    size = np.array(template.shape[1::-1], np.float32)
    return np.array(corner, np.float32) + size / 2, size


def _decode_without_upscaling(data: bytes) -> ImageArray:
    photo = decode_photo(data, long_side_px=MAX_DECODE_SIDE_PX)
    return resize_long_side(photo.pixels, min(MAX_DECODE_SIDE_PX, photo.original_long_side_px))


def build_crop_filename(name: str) -> str:
    """Return the file name for a crop of the photo called `name`."""
    return f"{PurePath(name).stem}-leaf.jpg"


def _label_leaves(image: ImageArray) -> IndexArray:
    """Return connected-component labels from 1; all 0 unless the segmentation is clear."""
    segmentation = get_leaf_segmenter()(image)
    mask = segmentation.mask & segmentation.is_clear
    return cv2.connectedComponents(mask.view(np.uint8), ltype=cv2.CV_16U)[1]
