"""The initial weights and the data split of a fine-tuning run. It does not import torch."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from teaapp.array_types import IndexArray, MaskArray
from teaapp.i18n import codes
from teaapp.i18n.messages import Message
from teaapp.inference.artifacts import IMAGENET_FILES, PRETRAINED_VIT_FILES, ModelFiles
from teaapp.inference.extractors import ReferenceSet, load_network
from teaapp.jobs.snapshot import TrainingSnapshot, get_reference_classes
from teaapp.networks.registry import is_transformer
from teaapp.storage.repositories.versions import get_default_arch, get_pretrained_files
from teaapp.training.promotion import MIN_HELD_OUT_PHOTOS
from teaapp.training.splits import select_held_out_groups
from teaapp.vision.config import PreprocessingConfig

TEST_FRACTION = 0.2
VALIDATION_FRACTION = 0.12  # of the groups
MIN_EARLY_STOPPING_PHOTOS = 100  # with fewer photos, there is no validation set


@dataclass(frozen=True)
class FineTuningPlan:
    """The inputs of a fine-tuning run. Each array has one row per labelled example."""

    arch: str
    pretrained_model: ModelFiles
    reference_set: ReferenceSet | None
    preprocessing: PreprocessingConfig
    classes: tuple[str, ...]
    labels: IndexArray
    test_mask: MaskArray  # held out for the promotion decision
    validation_mask: MaskArray  # held out for early stopping

    @classmethod
    def from_snapshot(cls, snapshot: TrainingSnapshot, arch: str | None) -> Self:
        """Plan a run from shipped weights, so that drift does not accumulate across runs."""
        pretrained_files = get_pretrained_files(snapshot.task.name)
        arch = arch or get_default_arch(snapshot.task.name)
        shipped_network = load_network(pretrained_files)
        reference_set = shipped_network.reference_set
        reference_classes = get_reference_classes(shipped_network)
        if shipped_network.card.arch != arch:
            pretrained_files = PRETRAINED_VIT_FILES if is_transformer(arch) else IMAGENET_FILES
            reference_set = None
            reference_classes = ()
        classes = snapshot.list_head_classes(reference_classes)
        group_ids = snapshot.group_ids
        labels = snapshot.encode_labels(classes)
        test_mask = select_held_out_groups(group_ids, labels, TEST_FRACTION)
        validation_mask = np.zeros_like(test_mask)
        if (train_mask := ~test_mask).sum() >= MIN_EARLY_STOPPING_PHOTOS:
            validation_mask[train_mask] = select_held_out_groups(
                group_ids[train_mask], labels[train_mask], VALIDATION_FRACTION, offset_fraction=0.5
            )
        preprocessing = snapshot.build_preprocessing(shipped_network.card)
        return cls(
            arch,
            pretrained_files,
            reference_set,
            preprocessing,
            classes,
            labels,
            test_mask,
            validation_mask,
        )

    def find_rejection_reason(self, snapshot: TrainingSnapshot) -> Message | None:
        """Return why the result would be declined regardless of its accuracy, or None."""
        if snapshot.drops_classes(self.classes):
            return codes.FORGETS_CLASSES
        if snapshot.incumbent and self.test_mask.sum() < MIN_HELD_OUT_PHOTOS:
            return codes.TOO_FEW_HELD_OUT
        return None
