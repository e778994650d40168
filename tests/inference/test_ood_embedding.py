import numpy as np
import pytest

from teaapp.inference.ood_embedding import (
    GENERIC_FEATURE_COUNT,
    apply_whitening,
    build_ood_embedding,
    compute_ood_distance,
    fit_whitening,
)

TASK_BASIS = np.eye(8)
GENERIC_BASIS = np.eye(GENERIC_FEATURE_COUNT)
REFERENCES = build_ood_embedding(TASK_BASIS[:2], GENERIC_BASIS[:2])


@pytest.mark.parametrize(
    ("task_index", "generic_index", "expected"), [(0, 0, 0), (0, 1, 0), (0, 2, 1), (2, 0, 1)]
)
def test_distance_is_small_only_if_both_parts_are_near(task_index, generic_index, expected):
    embedding = build_ood_embedding(3 * TASK_BASIS[task_index], 5 * GENERIC_BASIS[generic_index])
    assert compute_ood_distance(REFERENCES, embedding) == pytest.approx(expected, abs=1e-6)


def test_only_allowed_references_count_as_neighbors():
    assert compute_ood_distance(REFERENCES, REFERENCES, ~np.eye(2, dtype=bool)).tolist() == [1, 1]


def test_whitened_outlier_is_distant_even_in_a_reference_direction():
    samples = np.random.default_rng(0).normal(5, np.linspace(0.1, 3, 12), (400, 12))
    whitening = fit_whitening(samples)
    center = samples.mean(0)

    def embed_vectors(vectors):
        whitened = np.stack([apply_whitening(vector, whitening) for vector in vectors])
        return build_ood_embedding(np.ones((len(vectors), 1)), whitened)

    references = embed_vectors(samples[:300])
    inlier_distances = compute_ood_distance(references, embed_vectors(samples[300:]))
    outliers = embed_vectors(center + 6 * (samples[:20] - center))
    assert compute_ood_distance(references, outliers).min() > np.median(inlier_distances)
