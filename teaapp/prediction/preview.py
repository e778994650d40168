"""Cached results for a displayed photo, whose mask and heat map settings the user can vary."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from teaapp.array_types import MaskArray
from teaapp.inference.pipeline import InferenceResult, run_inference
from teaapp.inference.predictor import Model
from teaapp.inference.preprocessing import decode_and_segment
from teaapp.vision.config import MASK_CONFIGS, MaskConfig
from teaapp.vision.decoding import DecodedPhoto, read_photo_file
from teaapp.vision.segmentation import BrowningMasks, segment_browning


@dataclass(frozen=True)
class PhotoView:
    """A photo with a model. `path` is the cache key, so it must be content-addressed."""

    path: Path
    model: Model | None

    def get_inference_result(self) -> InferenceResult | None:
        """Return the cached result, or None if there is no model."""
        return _run_inference_cached(self.model, self.path) if self.model else None

    def compute_masks(self, mask_config: MaskConfig) -> tuple[DecodedPhoto, BrowningMasks]:
        """Return the photo and its masks, reusing the model's preprocessing where it applies."""
        result = self.get_inference_result()
        model_config = result.model.card.preprocessing.mask_config if result else None
        if result and model_config == mask_config:
            return result.preprocessed.photo, result.preprocessed.masks
        if result and model_config and model_config.procedure == mask_config.procedure:
            photo = result.preprocessed.photo
            leaf_mask = result.preprocessed.masks.leaf
        else:
            photo, leaf_mask = _segment_cached(self.path, mask_config.procedure)
        return photo, segment_browning(
            photo.pixels, leaf_mask, mask_config, is_white_balanced=photo.is_white_balanced
        )


@lru_cache(maxsize=8)
def _run_inference_cached(model: Model, path: Path) -> InferenceResult:
    return run_inference(model, read_photo_file(path))


@lru_cache(maxsize=2)
def _segment_cached(path: Path, procedure: str) -> tuple[DecodedPhoto, MaskArray]:
    photo, segmentation = decode_and_segment(read_photo_file(path), MASK_CONFIGS[procedure])
    return photo, segmentation.mask
