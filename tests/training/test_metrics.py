import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from teaapp.training.metrics import (
    bootstrap_metrics,
    compute_calibration_error,
    compute_cohen_kappa,
)
from teaapp.training.out_of_fold import OutOfFoldPredictions


def test_calibration_error_is_the_mean_absolute_gap():
    overconfident = [(0.9, n < 7) for n in range(10)]
    underconfident = [(0.5, n < 6) for n in range(10)]
    assert compute_calibration_error(overconfident + underconfident) == pytest.approx(
        (0.2 + 0.1) / 2
    )
    assert compute_calibration_error([(1.0, True)]) == compute_calibration_error([]) == 0


@given(st.integers(0, 1000))
def test_metrics_match_scikit_learn_and_lie_within_their_intervals(seed):
    rng = np.random.default_rng(seed)
    true_labels = np.append([0, 1, 2], rng.integers(3, size=37))
    photo_ids = np.arange(40)
    probabilities = (rng.random((40, 3)) + 0.4 * np.eye(3)[true_labels]).round(1)  # with ties
    intervals = bootstrap_metrics(
        OutOfFoldPredictions(tuple("abc"), photo_ids, photo_ids // 4, true_labels, probabilities)
    )
    predicted_labels = probabilities.argmax(1)
    macro = metrics.precision_recall_fscore_support(
        true_labels, predicted_labels, average="macro", zero_division=0
    )
    auc = metrics.roc_auc_score(np.eye(3)[true_labels], probabilities)
    expected = [np.mean(true_labels == predicted_labels), *macro[:3], auc]
    assert [value for value, _, _ in intervals.values()] == pytest.approx(expected)
    assert all(low <= value <= high and low < high for value, low, high in intervals.values())
    for ordered, weights in ((True, "quadratic"), (False, None)):
        expected_kappa = metrics.cohen_kappa_score(true_labels, predicted_labels, weights=weights)
        assert compute_cohen_kappa(
            list(zip(true_labels, predicted_labels, strict=True)), 3, ordered=ordered
        ) == pytest.approx(expected_kappa)
