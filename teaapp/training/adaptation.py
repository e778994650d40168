"""Adapting a shipped model to a user's photos, without its training set and without forgetting.

A router separates the user's photos from the shipped model's reference set. A new head predicts for
the former, and the shipped model is the fallback for the rest. A single head for both is less
accurate on each.
"""

import numpy as np

from teaapp.array_types import FloatArray, IndexArray, MaskArray
from teaapp.inference.extractors import ReferenceSet
from teaapp.inference.head import (
    LinearHead,
    get_embeddings,
    is_cluttered,
    softmax,
    split_feature_blocks,
)
from teaapp.training.linear_probe import (
    FittedHead,
    HeadDataset,
    compute_balanced_weights,
    fit_logit_scale,
    upweight_corrections,
)
from teaapp.training.promotion import MIN_HELD_OUT_PHOTOS
from teaapp.training.ridge import RidgeSolver, predict_linear

ROUTER_L2_PENALTY = 0.2
HEAD_L2_PENALTY = 0.1
ROUTER_MARGIN = 0.06  # added to the 98th percentile of the reference set's router scores
REPLAY_WEIGHT = 0.15  # sample weight of a reference whose class has no user labels
TEXTURE_WEIGHT = 1.2
INITIAL_LOGIT_SCALE = 8.0
# A larger drop in accuracy on the reference set counts as forgetting.
MAX_REFERENCE_ACCURACY_DROP = 0.01
# References are in capture order, so they are held out in contiguous blocks.
REFERENCE_BLOCK_SIZE = 20
REFERENCE_FOLD_COUNT = 5


def fit_adapted_head(
    dataset: HeadDataset,
    reference_set: ReferenceSet,
    shipped_probabilities: FloatArray,
    class_rows: IndexArray,
) -> FittedHead:
    """Fit a router and a head on `dataset`, replaying `reference_set`.

    `shipped_probabilities` has a row for each photo of `dataset`, then for each reference.
    `class_rows` maps each shipped class index to its row in the new head.
    """
    user_photo_count = len(dataset.labels)
    cluttered = is_cluttered(dataset.features)
    labels = np.append(dataset.labels, class_rows[reference_set.labels])
    is_user_photo = np.arange(len(labels)) < user_photo_count
    correction_mask = np.pad(dataset.recent_correction_mask, (0, len(reference_set.labels))) & (
        shipped_probabilities.argmax(1) != labels
    )
    block_ids = (
        np.where(is_user_photo, -1, np.arange(len(labels)) - user_photo_count)
        // REFERENCE_BLOCK_SIZE
    )
    reference_folds = [
        ~is_user_photo & (block_ids % REFERENCE_FOLD_COUNT == fold)
        for fold in range(REFERENCE_FOLD_COUNT)
    ]
    user_folds: list[tuple[MaskArray, IndexArray]] = [
        (
            np.pad(train_mask, (0, len(reference_set.labels)), constant_values=True),
            np.flatnonzero(test_rows),
        )
        for train_mask, test_rows in dataset.list_splits()
    ]

    generic_features = np.vstack([dataset.generic_features, reference_set.generic_features]).astype(
        np.float32
    )
    routable_mask = np.pad(~cluttered, (0, len(reference_set.labels)), constant_values=True)
    router, is_routed = _fit_router(
        generic_features, is_user_photo, routable_mask, correction_mask, reference_folds, user_folds
    )
    for train_mask, test_rows in user_folds:
        is_routed[test_rows[cluttered[test_rows]]] = cluttered[train_mask[:user_photo_count]].any()

    embeddings = np.vstack([get_embeddings(dataset.features), reference_set.embeddings])
    center = reference_set.embeddings.mean(0)
    scale = np.sqrt(reference_set.embeddings.var(0).sum())
    x = (embeddings - center) / scale
    targets = np.eye(dataset.class_count)[labels]
    if reference_set.whitening is not None and cluttered.any():  # see `Network.extract_features`
        textures = np.pad(
            split_feature_blocks(dataset.features)[1], ((0, len(reference_set.labels)), (0, 0))
        )
        x = np.hstack([x, TEXTURE_WEIGHT * textures])
    class_counts = np.bincount(dataset.labels, minlength=dataset.class_count)
    weights = np.maximum(REPLAY_WEIGHT / (1 + class_counts[labels]), is_routed)
    weights[:user_photo_count] = compute_balanced_weights(dataset.labels, 0.5)
    solver = RidgeSolver(x, weights, HEAD_L2_PENALTY)

    def find_misclassified(weights: FloatArray) -> MaskArray:
        scores = predict_linear(solver.solve(targets, weights), x)
        return (scores * targets).sum(1) - np.where(targets, -1, scores).max(1) < 0.3

    weights = upweight_corrections(weights, correction_mask, find_misclassified)
    scores = np.zeros_like(targets)
    for train_mask, test_rows in [
        *user_folds,
        *((~fold_mask, fold_mask & is_routed) for fold_mask in reference_folds),
    ]:
        scores[test_rows] = INITIAL_LOGIT_SCALE * predict_linear(
            solver.solve(targets, weights * train_mask), x[test_rows]
        )
    calibration_mask = is_user_photo & is_routed
    logit_scale = (
        fit_logit_scale(scores[calibration_mask], labels[calibration_mask])
        if calibration_mask.sum() >= MIN_HELD_OUT_PHOTOS
        else 1
    )
    probabilities = np.where(
        is_routed[:, None], softmax(logit_scale * scores), shipped_probabilities
    )
    shipped_accuracy, adapted_accuracy = (
        (rows.argmax(1) == labels)[~is_user_photo].mean()
        for rows in (shipped_probabilities, probabilities)
    )

    solution = INITIAL_LOGIT_SCALE * logit_scale * solver.solve(targets, weights)
    weight = np.zeros((dataset.class_count, dataset.features.shape[1]))
    weight[:, : x.shape[1]] = solution[:-1].T
    weight *= np.where(np.arange(weight.shape[1]) < len(center), 1 / scale, TEXTURE_WEIGHT)
    head = LinearHead(weight, solution[-1] - get_embeddings(weight) @ center)
    forgets_classes = bool(shipped_accuracy - adapted_accuracy > MAX_REFERENCE_ACCURACY_DROP)
    return FittedHead(
        head.to_tensors() | {"gate": router},
        probabilities[:user_photo_count][dataset.test_mask],
        forgets_classes,
    )


def _fit_router(
    generic_features: FloatArray,
    is_user_photo: MaskArray,
    routable_mask: MaskArray,
    correction_mask: MaskArray,
    reference_folds: list[MaskArray],
    user_folds: list[tuple[MaskArray, IndexArray]],
) -> tuple[FloatArray, MaskArray]:
    """Return the router (weights, then bias) and each photo's out-of-fold routing decision.

    It is fitted on `routable_mask` only: a cluttered photo never goes to the shipped model.
    """
    if not (is_user_photo & routable_mask).any():
        router = np.append(np.zeros(generic_features.shape[1], "f4"), np.float32(-1))
        return router, np.zeros_like(is_user_photo)
    center = generic_features[~is_user_photo].mean(0)
    # This drops the constant padding columns.
    varying_columns = generic_features[routable_mask].std(0) > 1e-3
    mean_norm = np.linalg.norm(generic_features[~is_user_photo], axis=1).mean()
    x = (generic_features - center)[:, varying_columns] / mean_norm
    targets = is_user_photo[:, None]
    imbalance = float((~is_user_photo).sum() / (is_user_photo & routable_mask).sum())
    weights: FloatArray = np.where(is_user_photo, max(1, imbalance) ** 0.5, 1)
    weights = routable_mask * weights
    solver = RidgeSolver(x, weights, ROUTER_L2_PENALTY)
    weights = upweight_corrections(
        weights, correction_mask, lambda w: predict_linear(solver.solve(targets, w), x)[:, 0] < 0.55
    )
    scores = np.full(len(x), -1.0)
    for train_mask, test_rows in [
        *user_folds,
        *((~fold_mask, fold_mask) for fold_mask in reference_folds),
    ]:
        scores[test_rows] = predict_linear(
            solver.solve(targets, weights * train_mask), x[test_rows]
        )[:, 0]
    threshold = min(0.5, float(np.quantile(scores[~is_user_photo], 0.98)) + ROUTER_MARGIN)
    solution = solver.solve(targets, weights)[:, 0]
    weight = np.zeros(len(center), np.float32)
    weight[varying_columns] = solution[:-1] / mean_norm
    router = np.append(weight, solution[-1] - weight @ center - threshold).astype(np.float32)
    return router, scores > threshold
