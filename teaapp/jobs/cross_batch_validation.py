"""Validating an ordinal model on batches that it was not trained on.

Within one batch the stage correlates with lighting and time of day, which a model may learn
instead.
"""

import numpy as np

from teaapp.array_types import IndexArray, MaskArray
from teaapp.jobs.snapshot import TrainingSnapshot
from teaapp.training.linear_probe import FittedHead, HeadDataset, fit_linear_probe
from teaapp.training.promotion import MIN_HELD_OUT_PHOTOS
from teaapp.training.splits import assign_folds, has_class_in_other_folds

# Both are macro averages over the stages. The test set may lack at most one stage.
MIN_BALANCED_ACCURACY = 0.5
MIN_WITHIN_ONE_ACCURACY = 0.85


def passes_cross_batch_validation(
    snapshot: TrainingSnapshot,
    dataset: HeadDataset,
    fitted_head: FittedHead,
    ranks: IndexArray,
    eligible_mask: MaskArray,
) -> bool:
    """Return whether the head reaches the minimum accuracies on held-out batches.

    Only named batches with several stages are used: an ungrouped photo may be from any batch.
    """
    has_group_name = np.array([bool(example.group) for example in snapshot.labelled_examples])
    pairs = np.unique(np.column_stack([snapshot.group_ids, dataset.labels])[has_group_name], axis=0)
    group_ids, stage_counts = np.unique(pairs[:, 0], return_counts=True)
    batch_mask = has_group_name & np.isin(snapshot.group_ids, group_ids[stage_counts > 1])
    if not batch_mask.any():
        return False
    labels = dataset.labels[batch_mask]
    fold_ids = assign_folds(snapshot.group_ids[batch_mask])
    test_mask = eligible_mask[batch_mask] & has_class_in_other_folds(labels, fold_ids)
    true_labels = labels[test_mask]
    if len(true_labels) < MIN_HELD_OUT_PHOTOS or np.unique(true_labels).size < max(
        2, len(ranks) - 1
    ):
        return False
    if not np.array_equal(fold_ids, dataset.fold_ids):
        batch_dataset = HeadDataset(
            features=dataset.features[batch_mask],
            generic_features=dataset.generic_features[batch_mask],
            labels=labels,
            class_count=len(ranks),
            fold_ids=fold_ids,
            test_mask=test_mask,
            recent_correction_mask=np.zeros_like(test_mask),
        )
        fitted_head = fit_linear_probe(batch_dataset, ranks)
    predicted_ranks = ranks[fitted_head.probabilities.argmax(1)]
    errors = abs(predicted_ranks - ranks[true_labels])
    weights = 1 / np.bincount(true_labels)[true_labels]
    balanced_accuracy, within_one_accuracy = (
        np.average(errors <= tolerance, weights=weights) for tolerance in (0, 1)
    )
    return bool(
        balanced_accuracy >= max(MIN_BALANCED_ACCURACY, 1.5 / len(ranks))
        and within_one_accuracy >= MIN_WITHIN_ONE_ACCURACY
    )
