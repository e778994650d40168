"""Embeddings and nearest-neighbor distances for out-of-distribution (OOD) detection.

A fine-tuned network maps any object on a plain sheet close to one of its classes, while generic
features do not separate the classes. An OOD embedding therefore concatenates both, and each part
must be near a training photo. The generic part comes from the ImageNet network or, for the shipped
IterationVIT, from its intermediate layer, which also separates tea from other leaves.
"""

import numpy as np

from teaapp.array_types import FEATURE_STORAGE_DTYPE, FloatArray, MaskArray

GENERIC_FEATURE_COUNT = 960  # the length of the generic part, which comes last
_PART_SLICES = (slice(-GENERIC_FEATURE_COUNT), slice(-GENERIC_FEATURE_COUNT, None))
# Of the mean variance. It keeps whitening from amplifying nearly constant directions.
VARIANCE_FLOOR_FRACTION = 0.1
PADDING_NORM = 1.4  # relative to the mean norm of a whitened vector


def fit_whitening(vectors: FloatArray) -> FloatArray:
    """Return the affine transform that whitens rows of `vectors`. Its last row is the offset."""
    center = vectors.mean(0)
    variances, eigenvectors = np.linalg.eigh(np.cov(vectors.T))
    matrix = eigenvectors / np.sqrt(variances + VARIANCE_FLOOR_FRACTION * variances.mean())
    matrix /= np.linalg.norm((vectors - center) @ matrix, axis=1).mean()
    return np.vstack([matrix, -center @ matrix]).astype(np.float32)


def apply_whitening(vector: FloatArray, whitening: FloatArray) -> FloatArray:
    """Whiten `vector` and pad it to `GENERIC_FEATURE_COUNT`.

    The constant padding makes the cosine distance sensitive to the whitened vector's norm.
    """
    padding_length = GENERIC_FEATURE_COUNT - len(vector)
    return np.append(
        vector @ whitening[:-1] + whitening[-1],
        np.full(padding_length, PADDING_NORM / padding_length**0.5),
    )


def build_ood_embedding(embeddings: FloatArray, generic_features: FloatArray) -> FloatArray:
    """Concatenate the L2-normalized `embeddings` and `generic_features`."""
    return np.hstack(
        [l2_normalize(part.astype(np.float32)) for part in (embeddings, generic_features)]
    )


def round_to_cache_precision(vectors: FloatArray) -> FloatArray:
    """Round to the feature cache's precision, so that a threshold treats both copies alike."""
    return vectors.astype(FEATURE_STORAGE_DTYPE).astype(np.float32)


def l2_normalize(vectors: FloatArray) -> FloatArray:
    """Scale the last axis to unit length."""
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


def compute_nearest_distance(
    references: FloatArray, unit_vectors: FloatArray, allowed: MaskArray | bool = True
) -> FloatArray:
    """Return the cosine distance to the nearest `allowed` row of `references`; 2 if none."""
    return 1 - (unit_vectors @ references.T).max(-1, initial=-1, where=allowed)


def compute_ood_distance(
    references: FloatArray, ood_embeddings: FloatArray, allowed: MaskArray | bool = True
) -> FloatArray:
    """Return the larger of the nearest-neighbor distances of the two embedding parts."""
    return np.max(
        [
            compute_nearest_distance(references[:, part], ood_embeddings[..., part], allowed)
            for part in _PART_SLICES
        ],
        axis=0,
    )
