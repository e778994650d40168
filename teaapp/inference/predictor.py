"""A loaded model: a network, a head and the embeddings of its training photos."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from teaapp.array_types import FloatArray, MaskArray
from teaapp.inference.artifacts import HEAD_TENSOR_PREFIXES, ModelCard, ModelFiles
from teaapp.inference.extractors import Network, load_network
from teaapp.inference.head import (
    LinearHead,
    build_class_pooling,
    is_cluttered,
    softmax,
    split_feature_blocks,
)
from teaapp.inference.ood_embedding import GENERIC_FEATURE_COUNT, round_to_cache_precision
from teaapp.task_spec import ClassFamilies


@dataclass(frozen=True, eq=False)
class Model:
    """A model version that is ready to predict.

    Attributes:
        head_classes: The class of each row of the head. Merged classes repeat.
        reference_embeddings: OOD embeddings of the network's reference set, then of the user's
            training photos.
        user_embeddings: The user's rows of `reference_embeddings`.
        cluttered_embeddings: The rows of `user_embeddings` for photos without a clear leaf.
        fallback: Predicts for the photos that `compute_routing_mask` excludes.
        router: A linear classifier on the generic features: the weights, then the bias.
        is_unvalidated: Whether the task requires cross-batch validation and the card lacks it.
    """

    files: ModelFiles
    card: ModelCard
    network: Network
    head: LinearHead
    head_classes: tuple[str, ...]
    reference_embeddings: FloatArray
    user_embeddings: FloatArray
    cluttered_embeddings: FloatArray
    fallback: "Model | None" = None
    router: FloatArray | None = None
    retired_classes: tuple[str, ...] = ()
    is_unvalidated: bool = False
    families: ClassFamilies = field(default_factory=ClassFamilies)  # see `tasks.model_loading`

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The distinct classes, in the head's order."""
        return build_class_pooling(self.head_classes)[0]

    @cached_property
    def skip_generic_features(self) -> bool:
        """Whether the ImageNet pass is unnecessary: no OOD check, router or texture weights."""
        return (
            self.card.synthetic_only
            and self.router is None
            and not split_feature_blocks(self.head.weight)[1].any()
        )

    def compute_routing_mask(self, features: FloatArray, generic_features: FloatArray) -> MaskArray:
        """Return true for photos nearer the user's than the shipped model's training photos.

        The fallback predicts for the others. Cluttered photos bypass the router: they are
        accepted if this model was trained on any.
        """
        if self.router is None:
            return np.ones(features.shape[:-1], bool)
        is_accepted = (
            round_to_cache_precision(generic_features) @ self.router[:-1] + self.router[-1] > 0
        )
        return np.where(is_cluttered(features), len(self.cluttered_embeddings) > 0, is_accepted)

    def predict_probabilities(self, selected_model: "Model", features: FloatArray) -> FloatArray:
        """Return probabilities over `classes` from the head of this model or of its fallback.

        The fallback's head rows correspond to the first rows of this model's head.
        """
        pooling = build_class_pooling(self.head_classes)[1][: len(selected_model.head_classes)]
        return softmax(selected_model.head.compute_logits(features).astype(np.float64)) @ pooling


@lru_cache(maxsize=8)
def load_model(files: ModelFiles) -> Model:
    """Load and cache a model, with its network and its fallback."""
    card = files.load_card()
    network = load_network(files.get_network_files())
    tensors = files.load_tensors(*HEAD_TENSOR_PREFIXES)
    no_embeddings = np.empty((0, tensors["classifier.weight"].shape[1] + GENERIC_FEATURE_COUNT))
    clear = tensors.get("taught.clear", no_embeddings).astype(np.float32)
    cluttered = tensors.get("taught.crowded", no_embeddings).astype(np.float32)
    shipped = [network.reference_set.build_ood_embeddings()] if network.reference_set else []
    reference_embeddings = np.vstack([*shipped, clear, cluttered])
    user_start = len(reference_embeddings) - len(clear) - len(cluttered)
    fallback_files = files.get_fallback_files()
    return Model(
        files=files,
        card=card,
        network=network,
        head=LinearHead.from_tensors(tensors),
        head_classes=card.classes,
        reference_embeddings=reference_embeddings,
        user_embeddings=reference_embeddings[user_start:],
        cluttered_embeddings=cluttered,
        fallback=load_model(fallback_files) if fallback_files else None,
        router=tensors.get("gate"),
    )
