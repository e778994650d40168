"""The features of a set of photos."""

from dataclasses import dataclass
from functools import cached_property

from teaapp.array_types import FloatArray
from teaapp.inference.head import get_embeddings
from teaapp.inference.ood_embedding import build_ood_embedding


@dataclass(frozen=True)
class FeatureBatch:
    """The head's inputs and the task-independent features, with one row per photo."""

    features: FloatArray
    generic_features: FloatArray

    @cached_property
    def ood_embeddings(self) -> FloatArray:
        """The vectors that out-of-distribution distances are measured between."""
        return build_ood_embedding(get_embeddings(self.features), self.generic_features)
