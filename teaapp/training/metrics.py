"""Classification metrics and their confidence intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from teaapp.array_types import FloatArray, IndexArray, MaskArray
from teaapp.training.out_of_fold import OutOfFoldPredictions

REJECTED_LABEL = ""  # never a class's name
BOOTSTRAP_RESAMPLE_COUNT = 200
MIN_BOOTSTRAP_GROUPS = 8  # with fewer groups, single photos are resampled
MAX_BOOTSTRAP_PHOTOS = 4000


@dataclass(frozen=True)
class ClassificationScores:
    """Top-1 scores over all photos, with a rejected photo counted as an error."""

    photo_count: int
    accuracy: float
    accuracy_interval: tuple[float, float]  # 95% Wilson interval
    # Precision, recall and F1 are macro averages over the classes that have photos.
    precision: float
    recall: float
    f1: float
    within_one_accuracy: float | None  # for ordered classes
    classes: tuple[str, ...]
    # One row per true class; the last column counts rejections.
    confusion_matrix: list[list[int]]

    def to_json(self) -> dict[str, object]:
        """Return the fields of `teaapp evaluate --json`."""
        return {
            "photos": self.photo_count,
            "accuracy": self.accuracy,
            "interval": self.accuracy_interval,
            "precision": self.precision,
            "recall": self.recall,
            "f1": self.f1,
            "within_one": self.within_one_accuracy,
            "classes": self.classes,
            "confusion": self.confusion_matrix,
        }


def compute_scores(
    true_labels: Sequence[str],
    predicted_labels: Sequence[str],
    classes: Sequence[str],
    *,
    ordered: bool,
) -> ClassificationScores:
    """Score `predicted_labels`, each of which is in `classes` or is `REJECTED_LABEL`."""
    columns = [*classes, REJECTED_LABEL]
    indices = ([columns.index(name) for name in names] for names in (true_labels, predicted_labels))
    matrix = compute_confusion_matrix(*indices, class_count=len(columns))
    confusion = matrix[:-1].astype(int)
    (_, precision, recall, f1) = _score_confusion_matrix(matrix)
    correct_count, within_one_count = (
        sum(int(confusion[:, :-1].trace(offset)) for offset in offsets)
        for offsets in ([0], [-1, 0, 1])
    )
    return ClassificationScores(
        photo_count=len(true_labels),
        accuracy=correct_count / len(true_labels),
        accuracy_interval=compute_wilson_interval(correct_count, len(true_labels)),
        precision=float(precision),
        recall=float(recall),
        f1=float(f1),
        within_one_accuracy=within_one_count / len(true_labels) if ordered else None,
        classes=tuple(classes),
        confusion_matrix=confusion.tolist(),
    )


def compute_confusion_matrix(
    true_labels: Sequence[int] | IndexArray,
    predicted_labels: Sequence[int] | IndexArray,
    *,
    class_count: int,
    weights: FloatArray | None = None,
) -> FloatArray:
    """Return the (weighted) counts, with a row per true class and a column per predicted class."""
    cells = np.asarray(true_labels, int) * class_count + np.asarray(predicted_labels, int)
    return np.bincount(cells, weights, class_count * class_count).reshape(class_count, class_count)


def _score_confusion_matrix(matrix: FloatArray) -> tuple[float, ...]:
    """Return accuracy, and macro precision, recall and F1 over the classes that have photos."""
    true_positives = matrix.diagonal()
    true_counts = matrix.sum(1)
    predicted_counts = matrix.sum(0)
    ratios = (
        true_positives / np.maximum(denominator, 1e-9)
        for denominator in (predicted_counts, true_counts, (predicted_counts + true_counts) / 2)
    )
    return (
        true_positives.sum() / true_counts.sum(),
        *(ratio[true_counts > 0].mean() for ratio in ratios),
    )


def compute_roc_curves(
    positive_mask: MaskArray, probabilities: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the false and true positive rates by decreasing threshold.

    `weights` has shape (resample_count, sample_count), and each result has a row per resample.
    """
    order = np.argsort(-probabilities)
    threshold_indices = np.append(np.flatnonzero(np.diff(probabilities[order])), len(order) - 1)

    def compute_rates(mask: MaskArray) -> FloatArray:
        masked_weights: FloatArray = weights[:, order] * mask[order]
        sums: FloatArray = masked_weights.cumsum(axis=1)[:, threshold_indices]
        with np.errstate(invalid="ignore"):  # a resample may have no positives or no negatives
            rates: FloatArray = sums / sums[:, -1:]
        return np.pad(rates, ((0, 0), (1, 0)))

    return compute_rates(~positive_mask), compute_rates(positive_mask)


def bootstrap_metrics(out_of_fold: OutOfFoldPredictions) -> dict[str, tuple[float, float, float]]:
    """Return each metric's (value, low, high) at 95%, resampling whole groups if enough exist."""
    rng = np.random.default_rng(0)
    class_count = len(out_of_fold.classes)
    point_estimates = _compute_weighted_metrics(
        out_of_fold, np.ones((1, len(out_of_fold.photo_ids))), class_count
    )
    sample = out_of_fold.select_rows(
        np.sort(rng.permutation(len(out_of_fold.photo_ids))[:MAX_BOOTSTRAP_PHOTOS])
    )
    groups = np.unique(sample.group_ids, return_inverse=True)[1]
    groups = groups if groups.max() >= MIN_BOOTSTRAP_GROUPS - 1 else np.arange(len(groups))
    group_count = groups.max() + 1
    weights = rng.multinomial(
        group_count, np.full(group_count, 1 / group_count), BOOTSTRAP_RESAMPLE_COUNT
    )[:, groups]
    intervals = {}
    for name, values in _compute_weighted_metrics(
        sample, weights.astype(np.float32), class_count
    ).items():
        if not np.isnan(value := float(point_estimates[name][0])) and not np.isnan(values).all():
            low, high = np.nanquantile(values, [0.025, 0.975]).tolist()
            # The bootstrap of a perfect score has zero width, so Wilson's bound widens it.
            wilson_low = compute_wilson_interval(len(sample.photo_ids), len(sample.photo_ids))[0]
            intervals[name] = value, min(low, value, wilson_low), max(high, value)
    return intervals


def _compute_weighted_metrics(
    out_of_fold: OutOfFoldPredictions, weights: FloatArray, class_count: int
) -> dict[str, FloatArray]:
    true_labels = out_of_fold.true_indices
    predicted_labels = out_of_fold.predicted_indices
    rows = [
        _score_confusion_matrix(
            compute_confusion_matrix(
                true_labels, predicted_labels, class_count=class_count, weights=row_weights
            )
        )
        for row_weights in weights
    ]
    curves = (
        compute_roc_curves(
            true_labels == class_index, out_of_fold.probabilities[:, class_index], weights
        )
        for class_index in np.unique(true_labels)
    )
    areas = np.ma.masked_invalid(
        [np.trapezoid(true_rates, false_rates) for false_rates, true_rates in curves]
    )
    names = ("accuracy", "precision", "recall", "f1")
    return dict(zip(names, np.array(rows).T, strict=True)) | {"auc": areas.mean(0).filled(np.nan)}


def compute_cohen_kappa(
    pairs: Sequence[tuple[int, int]], class_count: int, *, ordered: bool
) -> float | None:
    """Return Cohen's kappa, with quadratic weights if `ordered`, or None if it is undefined."""
    observed = compute_confusion_matrix(*zip(*pairs, strict=True), class_count=class_count)
    squared_distances = np.subtract.outer(np.arange(class_count), np.arange(class_count)) ** 2
    costs = squared_distances if ordered else squared_distances > 0
    expected_cost = (costs * np.outer(observed.sum(1), observed.sum(0))).sum() / observed.sum()
    return float(1 - (costs * observed).sum() / expected_cost) if expected_cost else None


def compute_calibration_error(
    predictions: Sequence[tuple[float, bool]], bin_count: int = 15
) -> float:
    """Return the expected calibration error of (confidence, is_correct) pairs."""
    confidences, is_correct = np.reshape(predictions, (-1, 2)).T
    gaps, _ = np.histogram(confidences, bin_count, (0, 1), weights=confidences - is_correct)
    return float(np.abs(gaps).sum() / max(1, len(predictions)))


def compute_wilson_interval(
    success_count: int, trial_count: int, z: float = 1.96
) -> tuple[float, float]:
    """Return the Wilson score interval of a proportion; the default `z` gives 95%."""
    center = (success_count + z * z / 2) / (trial_count + z * z)
    half_width = (
        z
        * math.sqrt(success_count * (trial_count - success_count) / trial_count + z * z / 4)
        / (trial_count + z * z)
    )
    return max(0, center - half_width), min(1, center + half_width)
