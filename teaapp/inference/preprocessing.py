"""Decoding, segmentation and region-of-interest selection, shared by training and serving."""

from dataclasses import dataclass, replace

from teaapp.array_types import FloatArray
from teaapp.inference.leaf_segmenter import LeafSegmentation, get_leaf_segmenter
from teaapp.vision.config import MaskConfig, PreprocessingConfig
from teaapp.vision.decoding import DecodedPhoto, decode_photo
from teaapp.vision.measurements import (
    BrowningMeasurements,
    compute_color_features,
    measure_browning,
)
from teaapp.vision.roi import RegionOfInterest, build_center_mask, segment_foreground
from teaapp.vision.segmentation import BrowningMasks, segment_browning
from teaapp.vision.white_balance import apply_gains
from teaapp.vision.white_card import find_white_card

MAX_FULL_SIZE_PIXELS = 65_000_000  # the masks of such a photo take about 2 GB
# Part of the feature cache's key. Increment it when the numeric output of preprocessing changes.
PREPROCESSING_REVISION = 4


@dataclass(frozen=True)
class PreprocessedImage:
    """Everything that is computed from a photo before the classification network runs."""

    photo: DecodedPhoto
    masks: BrowningMasks
    browning: BrowningMeasurements | None  # None if there is no leaf
    roi: RegionOfInterest
    color_features: FloatArray
    segmentation: LeafSegmentation


def decode_and_segment(
    data: bytes, mask_config: MaskConfig
) -> tuple[DecodedPhoto, LeafSegmentation]:
    """Decode a photo at the size that `mask_config` requires, and segment its leaves.

    The default procedure also white-balances on a white card, if the photo has one.
    """
    if mask_config.procedure == "paper":
        photo = decode_photo(data, long_side_px=None, max_pixels=MAX_FULL_SIZE_PIXELS)
        return photo, get_leaf_segmenter()(photo.pixels)
    photo = decode_photo(data)
    if white_card := find_white_card(photo.pixels):
        pixels = apply_gains(photo.pixels, white_card.gains)
        segmentation = get_leaf_segmenter()(pixels)
        leaf_mask = segmentation.mask & ~white_card.mask
        if leaf_mask.any():  # without leaves, the card may itself be the object to classify
            photo = replace(photo, pixels=pixels, is_white_balanced=True)
            return photo, replace(segmentation, mask=leaf_mask)
    return photo, get_leaf_segmenter()(photo.pixels)


def preprocess_image(data: bytes, preprocessing: PreprocessingConfig) -> PreprocessedImage:
    """Compute the masks, measurements, region of interest and color features of a photo file."""
    photo, segmentation = decode_and_segment(data, preprocessing.mask_config)
    masks = segment_browning(
        photo.pixels,
        segmentation.mask,
        preprocessing.mask_config,
        is_white_balanced=photo.is_white_balanced,
    )
    browning = measure_browning(masks)
    is_center_crop = preprocessing.center_crop and not segmentation.is_clear
    if is_center_crop:
        roi_mask = build_center_mask(photo.pixels)
    elif preprocessing.roi_kind == "leaf" and browning:
        roi_mask = segmentation.mask
    else:
        roi_mask = segment_foreground(photo.pixels)
    highlight_mask = masks.cleaned if preprocessing.highlight_browning else None
    roi = RegionOfInterest(photo.pixels, roi_mask, highlight_mask, is_center_crop)
    color_features = compute_color_features(photo.pixels, roi_mask, browning, segmentation.is_clear)
    return PreprocessedImage(photo, masks, browning, roi, color_features, segmentation)
