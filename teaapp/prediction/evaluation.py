"""Evaluating a model on labelled photos."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from teaapp.datasets.class_matching import match_classes
from teaapp.datasets.entries import SPLIT_ALIASES, DatasetEntry
from teaapp.datasets.imagefolder import list_labelled_entries
from teaapp.i18n.messages import Message, UserError
from teaapp.inference.predictor import Model
from teaapp.prediction.service import Prediction, predict_paths
from teaapp.progress import ProgressCallback, ignore_progress
from teaapp.storage.repositories.photos import compute_sha256, find_photo_id
from teaapp.storage.repositories.tasks import get_task
from teaapp.storage.repositories.versions import get_training_record
from teaapp.storage.workspace import Workspace
from teaapp.training.metrics import (
    REJECTED_LABEL,
    ClassificationScores,
    compute_calibration_error,
    compute_scores,
)
from teaapp.vision.decoding import read_photo_file


@dataclass(frozen=True)
class Evaluation:
    """The metrics of one model on one set of photos."""

    scores: ClassificationScores
    status_counts: Counter[str]
    correct_ok_count: int
    family_count: int  # photos that got a family, with or without a class
    correct_family_count: int
    calibration_error: float  # over the photos that got probabilities
    read_errors: list[Message]


def select_evaluation_photos(
    path: Path,
    task_name: str,
    classes: Sequence[str],
    aliases: Mapping[str, str],
    split: str | None,
) -> tuple[str, list[DatasetEntry], list[Message]]:
    """Return the split's name, its labelled entries and any warnings.

    `split` defaults to "test" if the dataset has such a split, else to "all".
    """
    entries, listing_warnings = list_labelled_entries(path)
    split = split or ("test" if any(entry.split == "test" for entry in entries) else "all")
    if split != "all":
        entries = [entry for entry in entries if entry.split == SPLIT_ALIASES.get(split, split)]
    labelled_entries = [entry for entry in entries if entry.label]
    matched_entries, class_warnings = match_classes(labelled_entries, task_name, classes, aliases)
    warnings = listing_warnings + class_warnings
    if not matched_entries:
        empty_split = Message("None has the split %(name)s.", {"name": split})
        raise _build_no_photos_error([*warnings, empty_split])
    return split, matched_entries, warnings


def find_training_overlap(
    workspace: Workspace, task_name: str, photos: Sequence[DatasetEntry]
) -> set[Path]:
    """Return the paths of the `photos` that the active model was trained on."""
    with workspace.begin_read() as connection:
        task = get_task(connection, task_name)
        record = get_training_record(connection, task, task.active_version)
        training_ids = {*record.predicted_labels, *record.network_photo_ids}

        def is_training_photo(path: Path) -> bool:
            with suppress(UserError):  # `evaluate_model` reports it
                return (
                    find_photo_id(connection, compute_sha256(read_photo_file(path))) in training_ids
                )
            return False

        return {photo.path for photo in photos if training_ids and is_training_photo(photo.path)}


def evaluate_model(
    model: Model,
    classes: Sequence[str],
    photos: Sequence[DatasetEntry],
    progress: ProgressCallback = ignore_progress,
) -> Evaluation:
    """Score the top class of each readable photo. A rejected photo counts as incorrect."""
    true_labels = []
    predictions = []
    read_errors = []
    for index, prediction in enumerate(predict_paths(model, (str(photo.path) for photo in photos))):
        progress(index / len(photos))
        if prediction.status == "error" and prediction.message:
            read_errors.append(prediction.message)
        else:
            true_labels.append(photos[index].label)
            predictions.append(prediction)
    if not true_labels:
        raise _build_no_photos_error(read_errors)
    confidence_outcomes = [
        (max(prediction.probabilities.values()), _get_top_class(prediction) == label)
        for prediction, label in zip(predictions, true_labels, strict=True)
        if prediction.probabilities
    ]
    top_classes = [_get_top_class(prediction) for prediction in predictions]
    family_outcomes = [
        prediction.family == model.families.get_family(label)
        for prediction, label in zip(predictions, true_labels, strict=True)
        if prediction.family
    ]
    return Evaluation(
        scores=compute_scores(true_labels, top_classes, classes, ordered=model.card.ordered),
        status_counts=Counter(prediction.status for prediction in predictions),
        correct_ok_count=sum(
            prediction.label == label
            for prediction, label in zip(predictions, true_labels, strict=True)
        ),
        family_count=len(family_outcomes),
        correct_family_count=sum(family_outcomes),
        calibration_error=compute_calibration_error(confidence_outcomes),
        read_errors=read_errors,
    )


def _get_top_class(prediction: Prediction) -> str:
    probabilities = prediction.probabilities
    return max(probabilities, key=probabilities.__getitem__) if probabilities else REJECTED_LABEL


def _build_no_photos_error(causes: list[Message]) -> UserError:
    return UserError("There is no photo to measure on. %(cause)s", cause=next(iter(causes), ""))
