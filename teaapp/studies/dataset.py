"""A study's photos: decoded once, grouped, and split before any augmentation."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from itertools import permutations

import numpy as np

from teaapp.array_types import ImageArray, IndexArray, MaskArray
from teaapp.concurrency import parallel_map
from teaapp.datasets.entries import DatasetEntry
from teaapp.i18n.messages import UserError, prefix_errors
from teaapp.inference.preprocessing import preprocess_image
from teaapp.serialization import compute_digest
from teaapp.storage.repositories.examples import Example
from teaapp.storage.repositories.photos import extract_photo_metadata
from teaapp.studies.corruptions import apply_corruption
from teaapp.studies.experiments import Experiment
from teaapp.training.augmentation import PackedRegion
from teaapp.training.splits import compute_group_ids, select_validation_groups
from teaapp.vision.config import PreprocessingConfig
from teaapp.vision.decoding import read_photo_file
from teaapp.vision.roi import RegionOfInterest, build_model_input


@dataclass(frozen=True)
class _PhotoRegions:
    leaf_region: PackedRegion  # with its browning mask
    whole_image: PackedRegion


class StudyDataset:
    """Labelled photos, with a `train_mask` and an `evaluation_mask` that share no group."""

    def __init__(
        self, entries: Sequence[DatasetEntry], preprocessing: PreprocessingConfig, split: str
    ) -> None:
        self.entries = entries
        self.preprocessing = preprocessing
        self.split = split
        examples = list(parallel_map(_load_example, entries))
        self.classes = tuple(sorted({entry.label for entry in entries}))
        self.labels = np.array([self.classes.index(entry.label) for entry in entries])
        self.sources = np.array([entry.source_directory for entry in entries])
        self.group_ids = compute_group_ids(examples)
        self.train_mask, self.evaluation_mask = self._compute_split_masks()
        content = (
            list(map(astuple, examples)),
            [(entry.split, entry.source_directory) for entry in entries],
        )
        self.digest = compute_digest(content, preprocessing, split)
        self._region_cache: dict[tuple[int, str | None], _PhotoRegions] = {}

    def _compute_split_masks(self) -> tuple[MaskArray, MaskArray]:
        splits = np.array([entry.split or "train" for entry in self.entries])
        train_mask = splits == "train"
        evaluation_mask = splits == self.split
        if self.split == "validation" and not evaluation_mask.any():
            # Each group is named after its first photo, so that every class contributes.
            _, first_indices, inverse = np.unique(
                self.group_ids, return_index=True, return_inverse=True
            )
            names = [
                self.entries[i].group or self.entries[i].name
                for i in first_indices[inverse][train_mask]
            ]
            evaluation_mask[train_mask] = select_validation_groups(names)
        train_mask &= ~np.isin(self.group_ids, self.group_ids[evaluation_mask])
        if not evaluation_mask.any():
            raise UserError("No photo is marked with the split %(name)s.", name=self.split)
        untrainable_labels = np.setdiff1d(self.labels, self.labels[train_mask])
        if untrainable_labels.size or len(self.classes) < 2:
            raise UserError(
                "A study needs two classes or more, each with separate photos left to train on. "
                "Add photos of: %(classes)s.",
                classes=", ".join(self.classes[index] for index in untrainable_labels) or "…",
            )
        return train_mask, evaluation_mask

    @cached_property
    def source_pairs(self) -> list[tuple[str, str]]:
        """The (train source, evaluation source) pairs that share at least two classes."""
        pairs = permutations(sorted(set(self.sources.tolist())), 2)
        return [pair for pair in pairs if len(self.find_shared_classes(pair)) > 1]

    def find_shared_classes(self, pair: tuple[str, str]) -> IndexArray:
        """Return the classes in both `pair[0]`'s training set and `pair[1]`'s evaluation set."""
        train_mask = self.train_mask & (self.sources == pair[0])
        source_mask = self.sources == pair[1]
        return np.intersect1d(
            self.labels[train_mask], self.labels[self.evaluation_mask & source_mask]
        )

    def get_train_indices(self, experiment: Experiment) -> IndexArray:
        """Return the indices of the training photos, subsampled by whole groups."""
        mask = (
            self.train_mask & (self.sources == experiment.source_pair[0])
            if experiment.source_pair
            else self.train_mask
        )
        groups: IndexArray = np.unique(self.group_ids[mask])
        shuffled_groups = np.random.default_rng(experiment.seed).permutation(groups)
        selected_groups = shuffled_groups[
            : max(1, round(experiment.train_fraction * len(shuffled_groups)))
        ]
        return np.flatnonzero(mask & np.isin(self.group_ids, selected_groups))

    def get_evaluation_indices(self, experiment: Experiment) -> IndexArray:
        """Return the indices of the photos that `experiment` is evaluated on."""
        source_mask = self.sources == experiment.source_pair[1] if experiment.source_pair else True
        return np.flatnonzero(self.evaluation_mask & source_mask)

    def load_regions(self, indices: IndexArray, experiment: Experiment) -> list[PackedRegion]:
        """Return the regions for the experiment's input mode and corruption, with caching."""
        keys = [(index, experiment.corruption) for index in indices.tolist()]
        missing_keys = [key for key in keys if key not in self._region_cache]
        self._region_cache.update(
            zip(missing_keys, parallel_map(self._preprocess_photo, missing_keys), strict=True)
        )
        if experiment.input_mode == "photo":
            return [self._region_cache[key].whole_image for key in keys]
        return [
            replace(
                self._region_cache[key].leaf_region,
                has_highlight_mask=experiment.input_mode == "painted",
            )
            for key in keys
        ]

    def get_preprocessing(self, experiment: Experiment) -> PreprocessingConfig:
        """Return the experiment's preprocessing. Whole photos are not brightness-normalized."""
        normalize_brightness = (
            self.preprocessing.normalize_brightness and experiment.input_mode != "photo"
        )
        return self.preprocessing.replace_fields(normalize_brightness=normalize_brightness)

    def build_inputs(self, indices: IndexArray, experiment: Experiment) -> list[ImageArray]:
        """Return the network inputs at `indices`, without augmentation."""
        preprocessing = self.get_preprocessing(experiment)
        return [
            build_model_input(region.to_roi(), preprocessing)
            for region in self.load_regions(indices, experiment)
        ]

    def _preprocess_photo(self, key: tuple[int, str | None]) -> _PhotoRegions:
        index, corruption = key
        data = apply_corruption(read_photo_file(self.entries[index].path), corruption)
        preprocessed = preprocess_image(data, self.preprocessing)
        roi = replace(preprocessed.roi, highlight_mask=preprocessed.masks.cleaned)
        whole_image = RegionOfInterest(roi.image, np.ones_like(roi.mask))
        return _PhotoRegions(PackedRegion.from_roi(roi), PackedRegion.from_roi(whole_image))


def _load_example(entry: DatasetEntry) -> Example:
    with prefix_errors(entry.name):
        metadata = extract_photo_metadata(read_photo_file(entry.path))
    return Example(0, metadata.sha256, entry.label, entry.group, metadata.taken_at, metadata.phash)
