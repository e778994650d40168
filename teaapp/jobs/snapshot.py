"""A consistent snapshot of everything that a training run reads from the database."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from teaapp.array_types import IndexArray
from teaapp.i18n import codes
from teaapp.i18n.messages import Message
from teaapp.inference.artifacts import ModelCard, ModelFiles
from teaapp.inference.extractors import Network
from teaapp.inference.predictor import Model
from teaapp.storage.repositories.examples import Example, list_examples
from teaapp.storage.repositories.tasks import Task, get_task
from teaapp.storage.repositories.versions import (
    TrainingRecord,
    get_active_model_files,
    get_active_promotion_status,
    get_training_record,
)
from teaapp.storage.workspace import Workspace
from teaapp.tasks.model_loading import load_task_model
from teaapp.training.splits import compute_group_ids
from teaapp.vision.config import PreprocessingConfig

MIN_PHOTOS_PER_CLASS_TO_REPLACE_SYNTHETIC = 5  # of each class


@dataclass(frozen=True)
class TrainingSnapshot:
    """A task, its examples and its active model, read in one transaction."""

    task: Task
    all_examples: list[Example]  # including those without a usable label
    active_model_files: ModelFiles | None
    active_record: TrainingRecord
    is_pulled: bool  # whether the active model was trained in another workspace

    @classmethod
    def load(
        cls, workspace: Workspace, task_name: str, excluded_photo_ids: Container[int] = ()
    ) -> Self:
        """Read the task's current state, without the photos in `excluded_photo_ids`."""
        with workspace.begin_read() as connection:
            task = get_task(connection, task_name)
            record = get_training_record(connection, task, task.active_version)
            promotion_status = get_active_promotion_status(connection, task)
            examples = [
                example
                for example in list_examples(connection, task)
                if example.photo_id not in excluded_photo_ids
            ]
        return cls(
            task,
            examples,
            get_active_model_files(workspace, task),
            record,
            promotion_status == "pulled",
        )

    @cached_property
    def labelled_examples(self) -> list[Example]:
        """The examples that have a label to train on."""
        return [example for example in self.all_examples if example.label]

    @cached_property
    def group_ids(self) -> IndexArray:
        """The group id of each labelled example.

        Unlabelled examples take part in the grouping, so that labelling them changes no id.
        """
        return compute_group_ids(self.all_examples)[
            np.array([bool(example.label) for example in self.all_examples])
        ]

    @cached_property
    def incumbent(self) -> Model | None:
        """The active model, unless it was trained on synthetic photos only."""
        files = self.active_model_files
        if not files or files.load_card().synthetic_only:
            return None
        return load_task_model(files, self.task)

    @property
    def all_labels_withdrawn(self) -> bool:
        """Whether every training label was withdrawn. Disputed or trashed photos do not count."""
        trained_photos = self.active_record.predicted_labels
        unlabelled_count = sum(
            example.is_unlabelled
            for example in self.all_examples
            if example.photo_id in trained_photos
        )
        return not self.labelled_examples and 0 < len(trained_photos) == unlabelled_count

    def build_preprocessing(self, network_card: ModelCard) -> PreprocessingConfig:
        """Return the preprocessing for a new model on the network of `network_card`."""
        return resolve_preprocessing(self.task, self.active_model_files, network_card)

    def list_head_classes(self, reference_classes: tuple[str, ...]) -> tuple[str, ...]:
        """Return a head's classes: `reference_classes`, then the others that have labels."""
        reference_classes = tuple(map(self.task.resolve_class_name, reference_classes))
        labelled = {example.label for example in self.labelled_examples} - set(reference_classes)
        return reference_classes + tuple(name for name in self.task.classes if name in labelled)

    def check_enough_labels(self, reference_classes: tuple[str, ...]) -> Message | None:
        """Return why the labels are insufficient for training, or None."""
        counts = Counter(example.label for example in self.labelled_examples)
        if not counts:
            return codes.NO_LABELS
        if self.active_model_files and not self.incumbent:
            stages = set(
                map(self.task.resolve_class_name, self.active_model_files.load_card().classes)
            )
            required_classes = (name for name in self.task.classes if name in stages)
            if short_classes := [
                name
                for name in required_classes
                if counts[name] < MIN_PHOTOS_PER_CLASS_TO_REPLACE_SYNTHETIC
            ]:
                return codes.TOO_FEW_STAGE_LABELS.with_values(stages=", ".join(short_classes))
        if len(self.list_head_classes(reference_classes)) < 2:
            return codes.TOO_FEW_CLASSES
        return None

    def encode_labels(self, head_classes: tuple[str, ...]) -> IndexArray:
        """Return each labelled example's index in `head_classes`."""
        return np.array([head_classes.index(example.label) for example in self.labelled_examples])

    def drops_classes(self, head_classes: tuple[str, ...]) -> bool:
        """Return whether `head_classes` lacks a class that the incumbent learned elsewhere."""
        if not self.incumbent:
            return False
        external_classes = (
            self.incumbent.classes
            if self.is_pulled
            else get_reference_classes(self.incumbent.network)
        )
        available_classes = {*head_classes, *self.task.retired_classes}
        return not set(map(self.task.resolve_class_name, external_classes)) <= available_classes


def resolve_preprocessing(
    task: Task, active_files: ModelFiles | None, network_card: ModelCard
) -> PreprocessingConfig:
    """Return the network's preprocessing, with the task's mask config or else the active one."""
    active_mask_config = (
        active_files.load_card() if active_files else network_card
    ).preprocessing.mask_config
    return network_card.preprocessing.replace_fields(
        mask_config=task.mask_config or active_mask_config,
        center_crop=network_card.thresholds.requires_single_leaf,
    )


def get_reference_classes(network: Network) -> tuple[str, ...]:
    """Return the classes of the network's reference set, or () if it has none."""
    return network.card.classes if network.reference_set else ()
