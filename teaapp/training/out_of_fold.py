"""Cross-validation predictions, and their stored format."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import safetensors.numpy

from teaapp.array_types import FloatArray, IndexArray, MaskArray
from teaapp.inference.head import build_class_pooling


@dataclass(frozen=True)
class OutOfFoldPredictions:
    """Each photo's probabilities from a model that was fitted without its group."""

    classes: tuple[str, ...]
    photo_ids: IndexArray
    group_ids: IndexArray
    true_indices: IndexArray  # into `classes`
    probabilities: FloatArray  # photos × classes

    @property
    def predicted_indices(self) -> IndexArray:
        """Each photo's most probable class, as an index into `classes`."""
        return self.probabilities.argmax(1)

    def select_rows(self, rows: MaskArray | IndexArray) -> "OutOfFoldPredictions":
        """Return the subset that a boolean mask or an index array selects."""
        columns = (self.photo_ids, self.group_ids, self.true_indices, self.probabilities)
        return OutOfFoldPredictions(self.classes, *(column[rows] for column in columns))

    def remap_classes(self, resolve_class_name: Callable[[str], str]) -> "OutOfFoldPredictions":
        """Return a copy with renamed classes, summing the probabilities of merged ones."""
        classes, pooling = build_class_pooling(tuple(map(resolve_class_name, self.classes)))
        true_indices = pooling.argmax(1)[self.true_indices]
        probabilities = self.probabilities @ pooling
        return replace(
            self, classes=classes, true_indices=true_indices, probabilities=probabilities
        )

    def to_bytes(self) -> bytes:
        """Serialize to safetensors. The keys are a stored format."""
        names = np.frombuffer(json.dumps(self.classes).encode(), np.uint8)
        tensors = {
            "classes": names,
            "photos": self.photo_ids,
            "groups": self.group_ids,
            "truth": self.true_indices,
            "chances": self.probabilities.astype(np.float32),
        }
        return safetensors.numpy.save(
            {key: np.ascontiguousarray(tensor) for key, tensor in tensors.items()}
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Parse the output of `to_bytes`."""
        tensors = safetensors.numpy.load(data)
        return cls(
            classes=tuple(json.loads(tensors["classes"].tobytes())),
            photo_ids=tensors["photos"],
            group_ids=tensors["groups"],
            true_indices=tensors["truth"],
            probabilities=tensors["chances"],
        )
