"""Active learning: selecting the unlabelled photos whose labels would help most."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from teaapp.array_types import FloatArray, IndexArray
from teaapp.training.linear_probe import fit_feature_scaling

LABEL_NOISE_VARIANCE = 1.0  # relative to features scaled by `fit_feature_scaling`
UNCERTAINTY_TEMPERATURE = 1.5  # softens the preference for a small top-two margin


def select_informative_examples(
    pool_features: FloatArray,
    labelled_features: FloatArray,
    probabilities: FloatArray | None,
    count: int,
    *,
    ordered: bool,
) -> IndexArray:
    """Return up to `count` row indices of `pool_features`, most informative first.

    A ridge head is the mean of a Gaussian process, so the variance that a label removes does not
    depend on its value. Each greedy step maximizes the uncertainty-weighted variance reduction,
    then updates the covariance, which lowers the gain of similar photos.

    `probabilities` are the model's predictions for the pool, or None if there is no model.
    """
    center, scale = fit_feature_scaling(
        np.vstack([pool_features, labelled_features]), ordered=ordered
    )
    x = (pool_features - center) * scale
    labelled_x = (labelled_features - center) * scale
    covariance = x @ x.T + 1
    if len(labelled_x):
        cross_covariance = labelled_x @ x.T + 1
        labelled_covariance = (
            labelled_x @ labelled_x.T
            + 1
            + LABEL_NOISE_VARIANCE * np.eye(len(labelled_x), dtype="f4")
        )
        covariance -= cross_covariance.T @ cho_solve(
            cho_factor(labelled_covariance), cross_covariance
        )
    uncertainty = np.ones(len(x), np.float32)
    if probabilities is not None:
        runner_up_probability, top_probability = np.sort(probabilities)[:, -2:].T
        uncertainty = ((runner_up_probability + 1e-4) / top_probability).astype(np.float32) ** (
            1 / UNCERTAINTY_TEMPERATURE
        )
    selected_indices: list[int] = []
    for _ in range(min(count, len(x))):
        gains = (
            np.square(covariance)
            @ uncertainty
            / (covariance.diagonal() + LABEL_NOISE_VARIANCE)
            * np.sqrt(uncertainty)
        )
        gains[selected_indices] = -1
        selected_indices.append(best_index := int(gains.argmax()))
        covariance -= np.outer(
            covariance[best_index],
            covariance[best_index] / (covariance[best_index, best_index] + LABEL_NOISE_VARIANCE),
        )
    return np.array(selected_indices, int)
