"""The linear classification head, and the layout of its feature vector.

The vector concatenates four blocks: the network's embedding, ImageNet texture features, a color
histogram and color features. The last three are the auxiliary features.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from teaapp.array_types import FloatArray, MaskArray
from teaapp.vision.measurements import COLOR_FEATURE_COUNT, HISTOGRAM_BIN_COUNT

TEXTURE_FEATURE_COUNT = 832  # see `networks.pretrained_mobilenet.ImageNetBackbone`
AUXILIARY_FEATURE_COUNT = TEXTURE_FEATURE_COUNT + HISTOGRAM_BIN_COUNT + COLOR_FEATURE_COUNT


def softmax(logits: FloatArray) -> FloatArray:
    """Convert the last axis of `logits` to probabilities."""
    exponentials = np.exp(logits - logits.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def get_embeddings(features: FloatArray) -> FloatArray:
    """Return the embedding block of `features`."""
    return features[..., :-AUXILIARY_FEATURE_COUNT]


def split_feature_blocks(features: FloatArray) -> list[FloatArray]:
    """Return the embedding, texture, histogram and color blocks of `features`."""
    texture_start = -AUXILIARY_FEATURE_COUNT
    histogram_start = texture_start + TEXTURE_FEATURE_COUNT
    return np.split(features, [texture_start, histogram_start, -COLOR_FEATURE_COUNT], axis=-1)


def pad_embeddings(embeddings: FloatArray) -> FloatArray:
    """Append zero auxiliary features to rows of embeddings, or of weights on embeddings."""
    return np.pad(embeddings, ((0, 0), (0, AUXILIARY_FEATURE_COUNT)))


def is_cluttered(features: FloatArray) -> MaskArray:
    """Return whether each photo lacks a clear leaf, as on a tray: see `compute_color_features`."""
    return features[..., -1] == 0


@dataclass(frozen=True)
class LinearHead:
    """A linear classifier on features."""

    weight: FloatArray  # (classes, features)
    bias: FloatArray

    def compute_logits(self, features: FloatArray) -> FloatArray:
        """Return the logits for one feature vector, or for each row."""
        return features @ self.weight.T + self.bias

    def scale_logits(self, scale: float) -> "LinearHead":
        """Return a head whose logits are multiplied by `scale`, an inverse temperature."""
        return LinearHead(self.weight * scale, self.bias * scale)

    def to_tensors(self) -> dict[str, FloatArray]:
        """Return the tensors to store. Texture and histogram weights are omitted if all zero."""
        embedding, textures, histogram, colors = split_feature_blocks(self.weight)
        blocks = {"weight": embedding, "colours": colors, "bias": self.bias}
        if textures.any() or histogram.any():
            blocks["surface"] = np.hstack([textures, histogram])
        return {
            f"classifier.{name}": np.ascontiguousarray(block, np.float32)
            for name, block in blocks.items()
        }

    @classmethod
    def from_tensors(cls, tensors: dict[str, FloatArray]) -> Self:
        """Load a head from the output of `to_tensors`."""
        bias = tensors["classifier.bias"]
        zeros = np.zeros((len(bias), TEXTURE_FEATURE_COUNT + HISTOGRAM_BIN_COUNT), np.float32)
        blocks = [
            tensors["classifier.weight"],
            tensors.get("classifier.surface", zeros),
            tensors["classifier.colours"],
        ]
        return cls(np.hstack(blocks), bias)


def build_class_pooling(head_classes: tuple[str, ...]) -> tuple[tuple[str, ...], FloatArray]:
    """Return the distinct classes, and a (head rows, classes) matrix that sums probabilities.

    After classes are merged, several rows of a head have the same class.
    """
    classes = tuple(dict.fromkeys(head_classes))
    class_indices = [classes.index(name) for name in head_classes]
    return classes, np.eye(len(classes), dtype=np.float32)[class_indices]
