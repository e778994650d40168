"""Fitting a linear head from scratch on cached features."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from teaapp.array_types import FloatArray, IndexArray, MaskArray
from teaapp.inference.head import LinearHead, softmax, split_feature_blocks
from teaapp.training.promotion import MIN_HELD_OUT_PHOTOS
from teaapp.training.ridge import RidgeSolver, predict_linear

# Weights of the feature blocks: embedding, textures, color histogram and color features. Ordinal
# classes, such as stages, differ by color, and their labels are noisier.
DEFAULT_BLOCK_WEIGHTS = (1.5, 1.5, 0.6, 0.7)
ORDINAL_BLOCK_WEIGHTS = (0.7, 1.5, 1.2, 1.5)
DEFAULT_L2_PENALTY = 0.8
ORDINAL_L2_PENALTY = 2.0
ONE_HOT_WEIGHT = 0.4  # of the one-hot part of an ordinal code, against its cumulative part
# Converts scores to logits; out-of-fold calibration then rescales it.
INITIAL_LOGIT_SCALE = 6.0
CORRECTION_WEIGHT_FACTOR = 6.0
MAX_REWEIGHTING_ITERATIONS = 3


@dataclass(frozen=True)
class HeadDataset:
    """The training data of a head. Each array has one row per photo."""

    features: FloatArray
    generic_features: FloatArray
    labels: IndexArray
    class_count: int
    fold_ids: IndexArray
    test_mask: MaskArray
    # The latest corrections, which the next predictions should reproduce.
    recent_correction_mask: MaskArray

    def list_splits(self) -> list[tuple[MaskArray, MaskArray]]:
        """Return a (train mask, test mask) pair for each fold that has test photos."""
        return [
            (self.fold_ids != fold, (self.fold_ids == fold) & self.test_mask)
            for fold in np.unique(self.fold_ids[self.test_mask])
        ]


@dataclass(frozen=True)
class FittedHead:
    """A head's tensors, with its cross-validation results."""

    tensors: dict[str, FloatArray]
    probabilities: FloatArray  # out of fold, for the photos of `HeadDataset.test_mask`
    forgets_classes: bool = False


def fit_feature_scaling(features: FloatArray, *, ordered: bool) -> tuple[FloatArray, FloatArray]:
    """Return the per-feature center and scale that give each feature block its weight."""
    block_deviations = split_feature_blocks(features.std(0))
    # Fractions of each block's mean deviation. Infinity scales the block uniformly.
    floors = (np.inf, 0.3, np.inf, 0.1)
    scales = []
    for deviations, floor, weight in zip(
        block_deviations,
        floors,
        ORDINAL_BLOCK_WEIGHTS if ordered else DEFAULT_BLOCK_WEIGHTS,
        strict=True,
    ):
        column_scales = (
            np.ones_like(deviations)
            if floor == np.inf
            else 1 / (deviations + floor * deviations.mean() + 1e-4)
        )
        scales.append(weight * column_scales / (np.linalg.norm(deviations * column_scales) + 1e-3))
    return features.mean(0), np.concatenate(scales)


def fit_linear_probe(dataset: HeadDataset, ranks: IndexArray | None) -> FittedHead:
    """Fit ridge regression to one code vector per class; the nearest code is the prediction.

    `ranks` gives each class's position in an ordinal task. The codes are then cumulative (one
    element per threshold), so that every photo informs every threshold.
    """
    labels = dataset.labels
    ordered = ranks is not None
    center, scale = fit_feature_scaling(dataset.features, ordered=ordered)
    x = (dataset.features - center) * scale
    codes = np.eye(dataset.class_count)
    if ranks is not None:
        cumulative_codes: MaskArray = ranks[:, None] > np.sort(ranks)[:-1]
        codes = np.hstack([cumulative_codes, ONE_HOT_WEIGHT * codes])
    codes -= codes.mean(0)
    targets = codes[labels]
    weights = compute_balanced_weights(labels, 1 if ordered else 0.5)
    solver = RidgeSolver(
        x, weights, ORDINAL_L2_PENALTY if ordered else DEFAULT_L2_PENALTY, intercept_scaling=3
    )

    def compute_logits(scores: FloatArray, shrinkage: float) -> FloatArray:
        return INITIAL_LOGIT_SCALE * (scores @ codes.T - shrinkage / 2 * np.square(codes).sum(1))

    def find_misclassified(weights: FloatArray) -> MaskArray:
        predicted_codes = predict_linear(solver.solve(targets, weights), x)
        return np.any(
            [
                compute_logits(predicted_codes, shrinkage).argmax(1) != labels
                for shrinkage in (0.5, 1)
            ],
            axis=0,
        )

    weights = upweight_corrections(weights, dataset.recent_correction_mask, find_misclassified)
    scores = np.zeros_like(targets)
    for train_mask, test_mask in dataset.list_splits():
        scores[test_mask] = predict_linear(
            solver.solve(targets, weights * train_mask), x[test_mask]
        )
    scores = scores[dataset.test_mask]
    test_targets = targets[dataset.test_mask]
    # The L2 penalty shrinks scores towards the middle classes, so the codes shrink to match.
    shrinkage = 0.7
    logit_scale = 1.0
    if len(scores) >= MIN_HELD_OUT_PHOTOS:
        shrinkage = float(
            np.clip((scores * test_targets).sum() / np.square(test_targets).sum(), 0.5, 1)
        )
        logit_scale = fit_logit_scale(compute_logits(scores, shrinkage), labels[dataset.test_mask])
    solution = solver.solve(targets, weights)
    weight = INITIAL_LOGIT_SCALE * codes @ solution[:-1].T * scale
    head = LinearHead(weight, compute_logits(solution[-1], shrinkage) - weight @ center)
    return FittedHead(
        head.scale_logits(logit_scale).to_tensors(),
        softmax(logit_scale * compute_logits(scores, shrinkage)),
    )


def compute_balanced_weights(labels: IndexArray, power: float) -> FloatArray:
    """Return each sample's inverse class frequency, raised to `power` (0 gives uniform weights)."""
    counts = np.bincount(labels)
    return (len(labels) / np.count_nonzero(counts) / counts[labels]) ** power


def upweight_corrections(
    weights: FloatArray,
    correction_mask: MaskArray,
    find_misclassified: Callable[[FloatArray], MaskArray],
) -> FloatArray:
    """Raise the weights of misclassified corrections until they fit, or the iterations run out."""
    if not correction_mask.any():
        return weights
    for _ in range(MAX_REWEIGHTING_ITERATIONS):
        if not (error_mask := find_misclassified(weights) & correction_mask).any():
            break
        weights = np.where(error_mask, CORRECTION_WEIGHT_FACTOR * weights, weights)
    return weights


def fit_logit_scale(logits: FloatArray, labels: IndexArray) -> float:
    """Return the inverse temperature that minimizes label-smoothed cross-entropy.

    `logits` must be held out, with shape (sample_count, class_count).
    """
    class_count = logits.shape[1]
    # Laplace's rule: a perfect score on few photos is not certainty.
    smoothing = 1 / (len(labels) + 2)
    targets = np.eye(class_count)[labels] * (1 - smoothing) + smoothing / class_count

    def compute_loss(logit_scale: float) -> float:
        return -float((targets * np.log(softmax(logit_scale * logits) + 1e-6)).sum())

    return float(minimize_scalar(compute_loss, bounds=(0.1, 6), method="bounded").x)
