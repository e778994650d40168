"""A task in a scratch workspace that the learning benchmarks label, train and evaluate."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from teaapp.datasets.entries import DatasetEntry
from teaapp.datasets.imagefolder import list_labelled_entries
from teaapp.datasets.importer import ImportOptions, import_photos
from teaapp.jobs import submission
from teaapp.jobs.snapshot import TrainingSnapshot
from teaapp.labelling.queues import load_annotated_photos
from teaapp.models.feature_cache import predict_with_ood_check
from teaapp.storage.repositories import labels
from teaapp.storage.repositories.examples import Example, update_examples
from teaapp.storage.repositories.photo_filters import PhotoFilter
from teaapp.storage.repositories.photos import get_photo_names
from teaapp.storage.repositories.runs import Run
from teaapp.storage.repositories.versions import set_active_model
from teaapp.storage.workspace import Workspace
from teaapp.tasks.service import (
    create_task_with_classes,
    load_task,
    load_task_names,
    require_active_model,
)
from teaapp.tasks.trash import set_photos_trashed


@dataclass(frozen=True)
class BenchmarkTask:
    """A task whose photos are imported once, so that their features are computed once."""

    workspace: Workspace
    task_name: str
    entries: dict[int, DatasetEntry]
    examples: dict[int, Example]

    @classmethod
    def from_directory(
        cls, workspace: Workspace, task_name: str, directory: Path, *, ordered: bool = False
    ) -> Self:
        """Create the task if necessary, import `directory`, and restore any trashed photos."""
        entries = {entry.name: entry for entry in list_labelled_entries(directory)[0]}
        if task_name not in load_task_names(workspace):
            create_task_with_classes(
                workspace,
                task_name,
                sorted({entry.label for entry in entries.values()}),
                ordered=ordered,
            )
        import_photos(workspace, task_name, directory, ImportOptions(add_classes=True))
        trashed_ids = [
            annotated.item.photo_id
            for annotated in load_annotated_photos(workspace, task_name, PhotoFilter(trashed=True))
        ]
        set_photos_trashed(workspace, task_name, trashed_ids, trashed=False)
        examples = {
            example.photo_id: example
            for example in TrainingSnapshot.load(workspace, task_name).all_examples
        }
        with workspace.begin_read() as connection:
            names = get_photo_names(connection, list(examples))
        entries_by_id = {
            photo_id: entries[name] for photo_id, name in names.items() if name in entries
        }
        return cls(workspace, task_name, entries_by_id, examples)

    def list_split_ids(self, split: str) -> list[int]:
        """Return the ids of the photos in `split`."""
        return [photo_id for photo_id, entry in self.entries.items() if entry.split == split]

    def get_true_labels(self, photo_ids: Sequence[int]) -> dict[int, str]:
        """Return the dataset's label by photo id."""
        return {photo_id: self.entries[photo_id].label for photo_id in photo_ids}

    def sample_per_class(self, count: int, rng: np.random.Generator) -> list[int]:
        """Return the ids of `count` random training photos of each class."""
        true_labels = self.get_true_labels(rng.permutation(self.list_split_ids("train")).tolist())
        by_class = (
            [photo_id for photo_id in true_labels if true_labels[photo_id] == name]
            for name in sorted(set(true_labels.values()))
        )
        return [photo_id for class_photo_ids in by_class for photo_id in class_photo_ids[:count]]

    def reset_task(self, unlabelled_ids: Sequence[int] = ()) -> None:
        """Deactivate the model and trash every photo except `unlabelled_ids`."""
        task = load_task(self.workspace, self.task_name)
        with self.workspace.begin_write() as connection:
            set_active_model(connection, task, None)
            update_examples(connection, task, list(self.examples), binned=True)
        self.set_labels(dict.fromkeys(unlabelled_ids))

    def set_labels(self, labels_by_id: dict[int, str | None] | dict[int, str]) -> None:
        """Restore the photos and set their labels; None removes a label."""
        task = load_task(self.workspace, self.task_name)
        with self.workspace.begin_write() as connection:
            update_examples(connection, task, list(labels_by_id), binned=False)
            for label in set(labels_by_id.values()):
                photo_ids = [
                    photo_id for photo_id in labels_by_id if labels_by_id[photo_id] == label
                ]
                labels.insert_labels(
                    connection, task, photo_ids, label, labeller="", source="import"
                )

    def train_head(self) -> Run:
        """Train a head, and return the finished run."""
        return submission.wait_for_run(
            self.workspace, submission.request_training(self.workspace, self.task_name)
        )

    def run_review(self) -> None:
        """Update the task's suggestions."""
        submission.wait_for_run(
            self.workspace, submission.request_review(self.workspace, self.task_name)
        )

    def compute_rank_errors(self, photo_ids: Sequence[int]) -> list[int]:
        """Return the distance in class order between each prediction and the true label."""
        model = require_active_model(self.workspace, self.task_name)
        classes = load_task(self.workspace, self.task_name).classes
        probabilities, _ = predict_with_ood_check(
            self.workspace,
            model,
            [self.examples[photo_id] for photo_id in photo_ids],
            lambda _: None,
        )
        predicted_ranks = [classes.index(model.classes[index]) for index in probabilities.argmax(1)]
        return [
            abs(rank - classes.index(self.entries[photo_id].label))
            for rank, photo_id in zip(predicted_ranks, photo_ids, strict=True)
        ]
