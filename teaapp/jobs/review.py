"""The review job: suggested labels, label errors, duplicates and labelling priority."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import batched

import numpy as np

from teaapp.inference.extractors import load_network
from teaapp.jobs.snapshot import TrainingSnapshot
from teaapp.models.feature_cache import (
    FeatureCache,
    UnreadablePhotosError,
    predict_probabilities,
    predict_with_ood_check,
)
from teaapp.progress import ProgressCallback
from teaapp.storage.database import MAX_VALUES_PER_QUERY
from teaapp.storage.repositories import suggestions
from teaapp.storage.repositories.examples import Example
from teaapp.storage.repositories.versions import (
    get_pretrained_files,
    get_training_record,
    list_versions,
)
from teaapp.storage.workspace import Workspace
from teaapp.training.acquisition import select_informative_examples
from teaapp.training.duplicates import find_duplicate_groups
from teaapp.training.out_of_fold import OutOfFoldPredictions

MAX_POOL_SIZE = 1200  # candidates for one ranking
MAX_RANKED_PHOTOS = 40
# Photos whose features are extracted between rankings; the size doubles each time.
INITIAL_CHUNK_SIZE = 24
MAX_CHUNK_SIZE = 400


def review_examples(
    workspace: Workspace,
    snapshot: TrainingSnapshot,
    progress: ProgressCallback,
    is_superseded: Callable[[], bool],
) -> None:
    """Update the task's suggestions, returning early once `is_superseded()` is true.

    Features are extracted in chunks, so that the first suggestions appear early.
    """
    if not snapshot.all_examples:
        return
    _store_duplicate_groups(workspace, snapshot)
    with workspace.begin_read() as connection:
        # The newest version, even if declined, was tested on the latest labels.
        newest_versions = [
            version.version for version in list_versions(connection, snapshot.task)[:1]
        ]
        out_of_fold = (
            get_training_record(connection, snapshot.task, newest_versions[0]).out_of_fold
            if newest_versions
            else None
        )
    if out_of_fold:
        _store_label_error_scores(workspace, snapshot, out_of_fold)
    active_files = snapshot.active_model_files
    network = load_network(
        active_files.get_network_files()
        if active_files
        else get_pretrained_files(snapshot.task.name)
    )
    card = active_files.load_card() if active_files else network.card
    cache = FeatureCache(workspace, network, card.preprocessing)
    cached_ids = cache.list_cached_photo_ids()
    chunk_size = INITIAL_CHUNK_SIZE
    examples = random.Random(len(snapshot.labelled_examples)).sample(
        snapshot.all_examples, len(snapshot.all_examples)
    )
    cached_examples = [example for example in examples if example.photo_id in cached_ids]
    pending = sorted(
        (example for example in examples if example.photo_id not in cached_ids),
        key=lambda example: not example.is_unlabelled,
    )
    while True:
        progress(len(cached_examples) / len(examples))
        cached_examples += _cache_readable_examples(
            cache, pending[:chunk_size], lambda _: progress(0)
        )
        pending = pending[chunk_size:]
        chunk_size = min(2 * chunk_size, MAX_CHUNK_SIZE)
        priorities = _store_priorities(workspace, snapshot, cache, cached_examples, progress)
        _store_predictions(
            workspace,
            snapshot,
            sorted(cached_examples, key=lambda example: example.photo_id not in priorities),
            progress,
            is_superseded,
        )
        if not pending or is_superseded():
            return


def compute_label_error_scores(out_of_fold: OutOfFoldPredictions) -> list[float]:
    """Return a score from 0 to 1 per photo, above 0.5 if another class beats its label."""
    label_mask = np.eye(len(out_of_fold.classes), dtype=bool)[out_of_fold.true_indices]
    best_other = np.where(label_mask, 0, out_of_fold.probabilities).max(1)
    return (
        (best_other + 1e-9) / (best_other + out_of_fold.probabilities[label_mask] + 2e-9)
    ).tolist()


def _store_duplicate_groups(workspace: Workspace, snapshot: TrainingSnapshot) -> None:
    examples = snapshot.all_examples
    first_indices = find_duplicate_groups([example.phash for example in examples]).tolist()
    group_sizes = Counter(first_indices)
    duplicate_groups = {
        example.photo_id: examples[i].photo_id
        for example, i in zip(examples, first_indices, strict=True)
        if group_sizes[i] > 1
    }
    suggestions.replace_suggestion_column(workspace, snapshot.task, "twin", duplicate_groups)


def _store_label_error_scores(
    workspace: Workspace, snapshot: TrainingSnapshot, out_of_fold: OutOfFoldPredictions
) -> None:
    class_ids = [snapshot.task.class_ids[name] for name in out_of_fold.classes]
    rows = [
        {
            "photo": photo_id,
            "given": class_ids[true_index],
            "guess_id": class_ids[predicted_index],
            "chance": confidence,
            "suspicion": error_score,
        }
        for photo_id, true_index, predicted_index, confidence, error_score in zip(
            out_of_fold.photo_ids.tolist(),
            out_of_fold.true_indices.tolist(),
            out_of_fold.predicted_indices.tolist(),
            out_of_fold.probabilities.max(1).tolist(),
            compute_label_error_scores(out_of_fold),
            strict=True,
        )
    ]
    suggestions.update_suggestions(workspace, snapshot.task, rows)


def _cache_readable_examples(
    cache: FeatureCache, examples: Sequence[Example], progress: ProgressCallback
) -> list[Example]:
    """Cache the features of `examples`, and return those whose files could be read."""
    try:
        return list(examples) if examples and cache.extract_features(examples, progress) else []
    except UnreadablePhotosError as error:
        return [example for example in examples if example.photo_id not in error.photo_ids]


def _store_priorities(
    workspace: Workspace,
    snapshot: TrainingSnapshot,
    cache: FeatureCache,
    cached_examples: list[Example],
    progress: ProgressCallback,
) -> dict[int, int]:
    """Store and return the labelling rank of the most informative photos, by photo id."""
    ranks = {}
    if unlabelled := [example for example in cached_examples if example.is_unlabelled][
        :MAX_POOL_SIZE
    ]:
        features = cache.extract_features(
            [
                *unlabelled,
                *[example for example in cached_examples if example.label][:MAX_POOL_SIZE],
            ],
            progress,
        ).features
        probabilities = (
            predict_probabilities(workspace, snapshot.incumbent, unlabelled, progress)
            if snapshot.incumbent
            else None
        )
        pool_features, labelled_features = np.split(features, [len(unlabelled)])
        selected_indices = select_informative_examples(
            pool_features,
            labelled_features,
            probabilities,
            MAX_RANKED_PHOTOS,
            ordered=snapshot.task.ordered,
        )
        ranks = {
            unlabelled[index].photo_id: rank for rank, index in enumerate(selected_indices.tolist())
        }
    suggestions.replace_suggestion_column(workspace, snapshot.task, "priority", ranks)
    return ranks


def _store_predictions(
    workspace: Workspace,
    snapshot: TrainingSnapshot,
    cached_examples: list[Example],
    progress: ProgressCallback,
    is_superseded: Callable[[], bool],
) -> None:
    """Store the incumbent's predictions, except where an out-of-fold prediction is stored."""
    if not (model := snapshot.incumbent):
        return
    version = model.card.version
    class_ids = [snapshot.task.class_ids[name] for name in model.classes]
    with workspace.begin_read() as connection:
        predicting_versions = suggestions.get_suggestion_column(
            connection, snapshot.task, "guessed_by"
        )
        error_scores = suggestions.get_suggestion_column(connection, snapshot.task, "suspicion")
    stale = [
        example
        for example in cached_examples
        if predicting_versions.get(example.photo_id) != version
        and example.photo_id not in error_scores
    ]
    for chunk in batched(stale, MAX_VALUES_PER_QUERY):
        probabilities, in_distribution_mask = predict_with_ood_check(
            workspace, model, chunk, progress
        )
        rows = [
            {
                "photo": example.photo_id,
                "guess_id": class_ids[row.argmax()] if in_distribution else None,
                "chance": float(row.max()) if in_distribution else 0,
                "guessed_by": version,
            }
            for example, row, in_distribution in zip(
                chunk, probabilities, in_distribution_mask, strict=True
            )
        ]
        suggestions.update_suggestions(workspace, snapshot.task, rows)
        if is_superseded():
            return
