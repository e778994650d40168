"""Fitting a model's out-of-distribution references and abstention thresholds."""

import numpy as np

from teaapp.array_types import FloatArray, IndexArray
from teaapp.inference.artifacts import AbstentionThresholds
from teaapp.inference.head import is_cluttered
from teaapp.inference.ood_embedding import compute_ood_distance
from teaapp.training.features import FeatureBatch

MAX_REFERENCES_PER_CLASS = 60
# A small sample underestimates its distribution's spread, so the thresholds have minimums.
MIN_OOD_THRESHOLDS = AbstentionThresholds(uncertain_distance=0.3, reject_distance=0.6)
MIN_CALIBRATION_PHOTOS = 20  # fewer photos do not widen a shipped model's thresholds


def subsample_per_class(
    labels: IndexArray, max_per_class: int = MAX_REFERENCES_PER_CLASS
) -> IndexArray:
    """Return sorted indices, evenly spaced within each class and including its last sample."""
    indices = []
    for label in np.unique(labels):
        class_indices = np.flatnonzero(labels == label)
        indices += class_indices[
            np.linspace(
                len(class_indices) - 1, 0, min(max_per_class, len(class_indices)), dtype=int
            )
        ].tolist()
    return np.sort(indices)


def build_reference_tensors(batch: FeatureBatch, labels: IndexArray) -> dict[str, FloatArray]:
    """Return a subsample of the OOD embeddings, under the tensor keys that `load_model` reads."""
    cluttered = is_cluttered(batch.features)
    return {
        name: batch.ood_embeddings[mask][subsample_per_class(labels[mask])].astype(np.float16)
        for name, mask in {"taught.clear": ~cluttered, "taught.crowded": cluttered}.items()
        if mask.any()
    }


def fit_abstention_thresholds(
    batch: FeatureBatch, fold_ids: IndexArray, shipped_thresholds: AbstentionThresholds | None
) -> tuple[AbstentionThresholds, AbstentionThresholds | None]:
    """Return the thresholds for single leaves and for cluttered photos.

    The second is None without `shipped_thresholds`; the first then applies to every photo.
    """
    if shipped_thresholds is None:
        return _widen_thresholds(MIN_OOD_THRESHOLDS, batch.ood_embeddings, fold_ids, 1.25), None
    cluttered_rows = is_cluttered(batch.features)
    single_leaf, cluttered = (
        _widen_thresholds(minimums, batch.ood_embeddings[rows], fold_ids[rows], 1)
        if rows.sum() >= MIN_CALIBRATION_PHOTOS
        else minimums
        for minimums, rows in (
            (shipped_thresholds, ~cluttered_rows),
            (MIN_OOD_THRESHOLDS.replace_fields(min_confidence=0.7), cluttered_rows),
        )
    )
    return single_leaf, cluttered


def _widen_thresholds(
    minimums: AbstentionThresholds,
    embeddings: FloatArray,
    fold_ids: IndexArray,
    uncertain_factor: float,
) -> AbstentionThresholds:
    """Scale the 95th percentile of the distance to the nearest photo in another fold."""
    stride = 1 + len(fold_ids) // 1000
    embeddings = embeddings[::stride]
    fold_ids = fold_ids[::stride]
    distances = compute_ood_distance(embeddings, embeddings, fold_ids[:, None] != fold_ids)
    typical_distance = float(np.quantile(distances, 0.95)) if np.unique(fold_ids).size > 1 else 0
    return minimums.replace_fields(
        uncertain_distance=round(
            max(uncertain_factor * typical_distance, minimums.uncertain_distance), 3
        ),
        reject_distance=round(max(1.5 * typical_distance, minimums.reject_distance), 3),
    )
