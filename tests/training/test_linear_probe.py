import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge as Reference

from teaapp.inference.head import LinearHead, pad_embeddings, softmax
from teaapp.inference.predictor import load_model
from teaapp.storage.repositories.versions import get_shipped_files
from teaapp.training.acquisition import select_informative_examples
from teaapp.training.adaptation import fit_adapted_head
from teaapp.training.linear_probe import HeadDataset, fit_linear_probe
from teaapp.training.ridge import RidgeSolver


@pytest.fixture(scope="module")
def disease_model():
    return load_model(get_shipped_files("disease"))


def make_single_leaf_features(embeddings):
    features = pad_embeddings(embeddings).astype(np.float32)
    features[:, -1] = 1
    return features


def make_dataset(features, labels, generic_features=None, class_count=10, is_correction=False):
    fold_ids = np.arange(len(labels)) % 5
    all_rows = np.ones(len(labels), bool)
    test_mask = all_rows & (len(labels) > 10)
    return HeadDataset(
        features,
        generic_features,
        np.array(labels),
        class_count,
        fold_ids,
        test_mask,
        all_rows & is_correction,
    )


def fit_adapted_predictor(disease_model, dataset):
    """Return a function from features to probabilities, and whether the head forgets classes."""
    reference_set = disease_model.network.reference_set

    def predict_shipped(features):
        return np.pad(softmax(disease_model.head.compute_logits(features)), ((0, 0), (0, 1)))

    shipped_probabilities = predict_shipped(np.vstack([dataset.features, reference_set.features]))
    fitted = fit_adapted_head(dataset, reference_set, shipped_probabilities, np.arange(9))
    head = LinearHead.from_tensors(fitted.tensors)
    router = fitted.tensors["gate"]

    def predict(features, generic_features):
        is_routed = generic_features @ router[:-1] + router[-1] > 0
        return np.where(
            is_routed[:, None], softmax(head.compute_logits(features)), predict_shipped(features)
        )

    return predict, fitted.forgets_classes


@pytest.mark.parametrize("shape", [(30, 8), (8, 30)])
def test_ridge_solve_with_new_weights_matches_scikit_learn(shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape)
    targets = rng.normal(size=(shape[0], 2))
    weights = rng.integers(0, 4, shape[0]).astype(float)
    reference = Reference(2, fit_intercept=False).fit(np.c_[x, np.ones(len(x))], targets, weights)
    solution = RidgeSolver(x, np.ones(len(x)), 2).solve(targets, weights)
    np.testing.assert_allclose(solution, reference.coef_.T, atol=1e-3)


@settings(max_examples=8)
@given(st.integers(0, 800), st.integers(0, 9))
def test_single_correction_is_fitted_without_forgetting(disease_model, index, label):
    reference_set = disease_model.network.reference_set
    noise = np.random.default_rng(index).normal(size=(2, 1, 384))
    features = make_single_leaf_features(reference_set.embeddings[[index]] + 0.3 * noise[0])
    generic_features = reference_set.generic_features[[index]] + np.pad(
        0.05 * noise[1], ((0, 0), (0, 576))
    )
    predict, forgets_classes = fit_adapted_predictor(
        disease_model, make_dataset(features, [label], generic_features, is_correction=True)
    )
    assert predict(features, generic_features)[0, label] > 0.6
    assert not forgets_classes


def test_adapting_on_two_classes_preserves_accuracy_on_the_others(disease_model):
    reference_set = disease_model.network.reference_set
    rng = np.random.default_rng(0)
    labels = reference_set.labels[1::2]
    domain_shift = 0.5 * reference_set.embeddings.std(0) * rng.normal(size=384)
    features = make_single_leaf_features(reference_set.embeddings[1::2] + domain_shift)
    labelled_mask = labels < 2
    generic_features = reference_set.generic_features[1::2] + np.pad(
        rng.normal(0, 0.05, 384), (0, 576)
    )
    predict, _ = fit_adapted_predictor(
        disease_model,
        make_dataset(
            features[labelled_mask], labels[labelled_mask], generic_features[labelled_mask]
        ),
    )
    is_correct = predict(features, generic_features).argmax(1) == labels
    assert is_correct[labelled_mask].mean() > 0.98
    assert is_correct[~labelled_mask].mean() > 0.95


def test_ordinal_codes_improve_accuracy_on_ordinal_classes():
    rng = np.random.default_rng(0)
    labels = np.arange(1000) % 5
    features = make_single_leaf_features(
        rng.normal(size=(1000, 200)) + labels[:, None] * rng.normal(0, 0.2, 200)
    )

    def compute_accuracy(ranks):
        fitted = fit_linear_probe(make_dataset(features[:25], labels[:25], class_count=5), ranks)
        return (
            LinearHead.from_tensors(fitted.tensors).compute_logits(features[25:]).argmax(1)
            == labels[25:]
        ).mean()

    assert compute_accuracy(np.arange(5)) > compute_accuracy(None) + 0.05


def test_acquisition_prefers_diverse_unlabelled_and_uncertain_clusters():
    rng = np.random.default_rng(0)
    cluster_ids = np.arange(100) % 5
    features = make_single_leaf_features(
        rng.normal(size=(5, 40))[cluster_ids] + rng.normal(0, 0.05, (100, 40))
    )
    selected_indices = select_informative_examples(
        features, features[cluster_ids == 0], None, 4, ordered=False
    )
    assert sorted(cluster_ids[selected_indices]) == [1, 2, 3, 4]
    probabilities = np.where(cluster_ids[:, None] == 3, [0.5, 0.5], [0.99, 0.01])
    assert (
        cluster_ids[
            select_informative_examples(features, features[:0], probabilities, 1, ordered=False)
        ]
        == 3
    )
