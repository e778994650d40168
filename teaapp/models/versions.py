"""Listing, comparing and activating a task's model versions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from teaapp.i18n import codes
from teaapp.i18n.messages import UserError
from teaapp.inference.artifacts import ModelCard, ModelFiles
from teaapp.inference.predictor import load_model
from teaapp.storage.repositories import versions
from teaapp.storage.repositories.runs import (
    Run,
    cancel_runs,
    enqueue_run,
    list_latest_runs,
    supersede_results,
)
from teaapp.storage.repositories.tasks import get_task, lock_task
from teaapp.storage.repositories.versions import (
    VersionRow,
    get_active_model_files,
    get_shipped_files,
)
from teaapp.storage.workspace import Workspace
from teaapp.tasks.service import load_task
from teaapp.training.out_of_fold import OutOfFoldPredictions
from teaapp.training.promotion import compute_regression_tolerance


@dataclass(frozen=True)
class ModelVersion:
    """A trained, pulled or shipped model of a task."""

    files: ModelFiles
    card: ModelCard
    row: VersionRow | None  # None for the shipped model
    is_active: bool


def list_model_versions(workspace: Workspace, task_name: str) -> list[ModelVersion]:
    """Return the task's versions, newest first, followed by the shipped model."""
    with workspace.begin_read() as connection:
        task = get_task(connection, task_name)
        rows = versions.list_versions(connection, task)
    stored_models: list[tuple[ModelFiles | None, VersionRow | None]]
    stored_models = [
        (ModelFiles(workspace.model_directory, version.version), version) for version in rows
    ]
    return [
        ModelVersion(
            files, files.load_card(), version, files == get_active_model_files(workspace, task)
        )
        for files, version in [*stored_models, (get_shipped_files(task_name), None)]
        if files and files.has_valid_files(".json")  # it may have been pruned just now
    ]


def get_model_version(workspace: Workspace, task_name: str, version: str | None) -> ModelVersion:
    """Return `version`, or the active one if it is None. Raise `UserError` if there is none."""
    for model_version in list_model_versions(workspace, task_name):
        if model_version.card.version == version or (version is None and model_version.is_active):
            return model_version
    if version is None:
        raise UserError(
            "%(task)s has no model yet. Label some photos and train it.", task=task_name
        )
    raise UserError("This task has no version %(name)s, or has it no more.", name=version)


def activate_model_version(workspace: Workspace, task_name: str, version: str) -> None:
    """Activate and pin `version`, cancelling any pending head training."""
    model_version = get_model_version(workspace, task_name, version)
    load_model(model_version.files)  # raises if the files are corrupt
    with workspace.begin_write() as connection:
        task = lock_task(connection, task_name)
        if model_version.row and model_version.row not in versions.list_versions(connection, task):
            raise UserError("This task has no version %(name)s, or has it no more.", name=version)
        versions.set_active_model(
            connection, task, version if model_version.row else None, pinned=True
        )
        cancel_runs(connection, task, "quick")
        supersede_results(connection, task, codes.MODEL_SELECTED.with_values(name=version))
        # Use up the tolerance, so that no worse candidate replaces a manually selected model.
        versions.set_cumulative_regression(
            connection,
            version,
            compute_regression_tolerance(
                model_version.row.labelled_count if model_version.row else 0
            ),
        )
        enqueue_run(connection, task, "review")


def load_out_of_fold_predictions(
    workspace: Workspace, task_name: str, version: str
) -> OutOfFoldPredictions | None:
    """Return the cross-validation predictions of `version`, or None if it has none."""
    with workspace.begin_read() as connection:
        return versions.get_training_record(
            connection, get_task(connection, task_name), version
        ).out_of_fold


def load_learning_curve(workspace: Workspace, task_name: str) -> Sequence[tuple[int, int, int]]:
    """Return (labelled, held-out, correct) photo counts, ordered by the first."""
    task = load_task(workspace, task_name)
    with workspace.begin_read() as connection:
        return versions.list_learning_curve_points(connection, task)


def find_last_fine_tune_run(workspace: Workspace, task_name: str) -> Run | None:
    """Return the task's latest fine-tuning run, or None."""
    with workspace.begin_read() as connection:
        return next(
            iter(list_latest_runs(connection, get_task(connection, task_name), ("full",))), None
        )


def intersect_predictions(
    first: OutOfFoldPredictions, second: OutOfFoldPredictions
) -> tuple[OutOfFoldPredictions, OutOfFoldPredictions] | None:
    """Restrict both to the photos that they share with equal labels; None if there are none."""
    _, first_rows, second_rows = np.intersect1d(
        first.photo_ids, second.photo_ids, return_indices=True
    )
    same_label = (
        np.array(first.classes)[first.true_indices[first_rows]]
        == np.array(second.classes)[second.true_indices[second_rows]]
    )
    return (
        (first.select_rows(first_rows[same_label]), second.select_rows(second_rows[same_label]))
        if same_label.any()
        else None
    )


def list_confusion_cell_photo_ids(
    out_of_fold: OutOfFoldPredictions, true_label: str, predicted_label: str
) -> list[int]:
    """Return the ids of the photos in one cell of the confusion matrix."""
    names = np.array(out_of_fold.classes)
    cell_mask = (names[out_of_fold.true_indices] == true_label) & (
        names[out_of_fold.predicted_indices] == predicted_label
    )
    return out_of_fold.photo_ids[cell_mask].tolist()
