"""Training hyperparameters and augmentation: teaapp's, and those of the two papers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from teaapp.array_types import ImageArray, IndexArray
from teaapp.training.augmentation import apply_color_jitter
from teaapp.training.trainer import TrainingConfig

COPIES_PER_PHOTO = 4
PAN_PIXELS = 6  # less than the input's empty border
LEAKY_TEST_FRACTION = 0.2


@dataclass(frozen=True)
class TrainingRecipe:
    """An epoch count, and a config whose step count and seed are set per experiment."""

    epoch_count: int
    training_config: TrainingConfig

    def build_training_config(
        self, sample_count: int, epoch_fraction: float, seed: int
    ) -> TrainingConfig:
        """Return the config for `epoch_fraction` of the epochs over `sample_count` samples."""
        step_count = math.ceil(
            sample_count * self.epoch_count * epoch_fraction / self.training_config.batch_size
        )
        return replace(self.training_config, step_count=step_count, seed=seed)


TRAINING_RECIPES = {
    "ours": TrainingRecipe(10, TrainingConfig(0)),
    "leaking": TrainingRecipe(10, TrainingConfig(0)),
    "tgsr": TrainingRecipe(100, TrainingConfig(0, batch_size=16, optimizer="adam")),
    "iterationvit": TrainingRecipe(120, TrainingConfig(0, batch_size=32, optimizer="sgd")),
}


def create_augmented_copy(image: ImageArray, copy_number: int) -> ImageArray:
    """Return one of IterationVIT's four copies: original, flipped, mirrored or panned."""
    copies = (
        image,
        image[::-1],
        image[:, ::-1],
        np.roll(image, (PAN_PIXELS, PAN_PIXELS), (0, 1)),
    )
    return np.ascontiguousarray(copies[copy_number])


def create_leaky_split(photo_count: int, seed: int) -> tuple[IndexArray, IndexArray]:
    """Return train and test copy indices, split at random without regard to their photo.

    Copy c of photo p has the index `COPIES_PER_PHOTO * p + c`.
    """
    order = np.random.default_rng(seed).permutation(COPIES_PER_PHOTO * photo_count)
    test_count = math.ceil(LEAKY_TEST_FRACTION * len(order))
    return order[test_count:], order[:test_count]


@dataclass(frozen=True)
class AugmentedCopySampler:
    """Samples the papers' augmented sets, which have no rotation, blur or noise."""

    images: Sequence[ImageArray]
    labels: IndexArray
    copy_indices: IndexArray  # see `create_leaky_split`
    color_jitter: float = 0.0  # T-GSR also varies brightness, contrast and saturation

    def __call__(self, rng: np.random.Generator) -> tuple[ImageArray, int]:
        """Return a random copy and its label."""
        photo_index, copy_number = divmod(int(rng.choice(self.copy_indices)), COPIES_PER_PHOTO)
        image = create_augmented_copy(self.images[photo_index], copy_number)
        if self.color_jitter:
            image = apply_color_jitter(rng, image, self.color_jitter)
        return image, self.labels[photo_index]
