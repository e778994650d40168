"""Group-aware splits, which keep related photos on the same side."""

import hashlib
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Protocol

import numpy as np

from teaapp.array_types import IndexArray, MaskArray
from teaapp.text import normalize_name
from teaapp.training.duplicates import (
    find_connected_components,
    find_duplicate_groups,
    find_first_indices,
)
from teaapp.training.promotion import MIN_HELD_OUT_PHOTOS

MAX_BURST_INTERVAL = timedelta(seconds=3)
FOLD_COUNT = 10


class GroupedPhoto(Protocol):
    """The attributes that determine a photo's group."""

    @property
    def group(self) -> str | None:
        """The name of the photo's batch or plot, as entered."""

    @property
    def taken_at(self) -> datetime | None:
        """The capture time."""

    @property
    def phash(self) -> bytes:
        """The 256-bit perceptual hash."""

    @property
    def sha256(self) -> str:
        """The hex digest of the file."""


def compute_group_ids(examples: Sequence[GroupedPhoto]) -> IndexArray:
    """Return each photo's group id, which is stable as photos are added.

    Photos with the same normalized group name share a group. Photos without a name are grouped by
    burst. Near-duplicates always share a group, which merges their groups.
    """
    first_index_by_name: dict[str, int] = {}
    named_photos = [
        (i, normalize_name(example.group)) for i, example in enumerate(examples) if example.group
    ]
    edges = [(i, first_index_by_name.setdefault(name, i)) for i, name in named_photos]
    timed_photos = sorted(
        (example.taken_at, i)
        for i, example in enumerate(examples)
        if example.taken_at and not example.group
    )
    edges += [
        (i, j)
        for (before, i), (after, j) in pairwise(timed_photos)
        if after - before <= MAX_BURST_INTERVAL
    ]
    edges += enumerate(find_duplicate_groups([example.phash for example in examples]).tolist())
    first_indices = find_first_indices(
        find_connected_components(np.array(edges).T, len(examples))
    ).tolist()
    keys = {
        i: compute_stable_hash(examples[i].group or examples[i].sha256) for i in set(first_indices)
    }
    return np.array([keys[index] for index in first_indices])


def compute_stable_hash(name: str) -> int:
    """Return a 56-bit hash of `name` that is the same in every process."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:7], "big")


def assign_folds(group_ids: IndexArray) -> IndexArray:
    """Return fold ids: one fold per group, or the id modulo `FOLD_COUNT` if there are more."""
    return group_ids if np.unique(group_ids).size <= FOLD_COUNT else group_ids % FOLD_COUNT


def plan_cross_validation(
    examples: Sequence[GroupedPhoto],
    labels: IndexArray,
    group_ids: IndexArray,
    eligible_mask: MaskArray,
) -> tuple[IndexArray, MaskArray, bool]:
    """Return the fold ids, the test mask, and whether groups had to be split across folds.

    A photo of `eligible_mask` is tested only if another fold has its class. If whole groups leave
    too few such photos, as when each class is one batch, only near-duplicates stay together.
    """
    fold_ids = assign_folds(group_ids)
    test_mask = eligible_mask & has_class_in_other_folds(labels, fold_ids)
    if test_mask.sum() >= max(MIN_HELD_OUT_PHOTOS, eligible_mask.sum() / 2):
        return fold_ids, test_mask, False
    duplicate_groups = find_duplicate_groups([example.phash for example in examples])
    leaky_fold_ids = assign_folds(
        np.array([compute_stable_hash(examples[index].sha256) for index in duplicate_groups])
    )
    return leaky_fold_ids, eligible_mask & has_class_in_other_folds(labels, leaky_fold_ids), True


def has_class_in_other_folds(labels: IndexArray, fold_ids: IndexArray) -> MaskArray:
    """Return a mask of the photos whose class occurs in more than one fold."""
    pairs = np.unique(np.column_stack([labels, fold_ids]), axis=0)
    return (np.bincount(pairs[:, 0]) > 1)[labels]


def select_validation_groups(group_names: Sequence[str]) -> MaskArray:
    """Return a fixed validation mask: every fifth group, in order of name."""
    return np.isin(group_names, sorted(set(group_names))[::5])


def select_held_out_groups(
    group_ids: IndexArray, labels: IndexArray, fraction: float, offset_fraction: float = 0
) -> MaskArray:
    """Return a mask of about `fraction` of the groups, selected by id and so stable over time.

    If that gives too few photos, the next groups in the same order are added. No class loses its
    last group, and at least half of the photos remain. `offset_fraction` rotates the order.
    """
    positions = (group_ids // FOLD_COUNT % 1000 / 1000 - offset_fraction) % 1
    held_out_mask = np.zeros(len(group_ids), bool)
    class_counts = np.bincount(labels)
    for position in np.unique(positions):
        if position >= fraction and held_out_mask.sum() >= max(
            MIN_HELD_OUT_PHOTOS, fraction * len(group_ids) / 2
        ):
            break
        extended_mask = held_out_mask | (positions == position)
        remaining_counts = np.bincount(labels[~extended_mask], minlength=len(class_counts))
        if extended_mask.mean() <= 0.5 and remaining_counts[class_counts > 0].all():
            held_out_mask = extended_mask
    return held_out_mask
