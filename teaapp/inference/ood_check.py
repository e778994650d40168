"""The out-of-distribution (OOD) check, for new photos and for cached features."""

from collections.abc import Callable, Sequence
from enum import Enum, auto

import numpy as np

from teaapp.array_types import FloatArray
from teaapp.inference.artifacts import AbstentionThresholds, ModelCard
from teaapp.inference.head import get_embeddings, is_cluttered
from teaapp.inference.ood_embedding import (
    build_ood_embedding,
    compute_nearest_distance,
    compute_ood_distance,
    round_to_cache_precision,
)
from teaapp.inference.predictor import Model

# Of `uncertain_distance`. A photo at a larger distance gets the ImageNet recheck.
BORDERLINE_DISTANCE_FRACTION = 0.75


class OodStatus(Enum):
    """How far a photo is from a model's training photos."""

    IN_DISTRIBUTION = auto()
    NEAR_OOD = auto()
    OUT_OF_DISTRIBUTION = auto()
    # For a cluttered photo (no clear leaf) that is far from all cluttered training photos:
    NEAR_OOD_SCENE = auto()  # within `reject_distance` of one
    CLUTTERED_SCENE = auto()  # beyond that, but near another training photo
    UNKNOWN_SCENE = auto()  # near no training photo

    @property
    def is_rejected(self) -> bool:
        """Whether the photo is too far from the training photos to get probabilities."""
        return self in (OodStatus.OUT_OF_DISTRIBUTION, OodStatus.UNKNOWN_SCENE)

    @property
    def is_unfamiliar_scene(self) -> bool:
        """Whether the photo is cluttered and far from all cluttered training photos."""
        return self in (
            OodStatus.NEAR_OOD_SCENE,
            OodStatus.CLUTTERED_SCENE,
            OodStatus.UNKNOWN_SCENE,
        )


def get_abstention_thresholds(card: ModelCard, *, cluttered: bool) -> AbstentionThresholds:
    """Return the center-crop thresholds if they apply to the photo, else the default ones."""
    if cluttered and card.preprocessing.center_crop and card.center_crop_thresholds:
        return card.center_crop_thresholds
    return card.thresholds


def classify_ood(
    model: Model,
    features: FloatArray,
    generic_features: FloatArray,
    get_imagenet_embeddings: Callable[[list[int]], Sequence[FloatArray | None]],
) -> list[OodStatus]:
    """Return the status of each row of `features` and `generic_features`.

    A borderline photo gets a recheck: its ImageNet embedding must also be near the reference set.
    `get_imagenet_embeddings` is called at most once, with the indices of those rows. It returns
    None for an unreadable photo, which is then `NEAR_OOD`.
    """
    card = model.card
    reference_set = model.network.reference_set
    imagenet_references = reference_set.imagenet_embeddings if reference_set else None
    statuses = [OodStatus.IN_DISTRIBUTION] * len(features)
    if card.synthetic_only:
        return statuses
    ood_embeddings = build_ood_embedding(
        round_to_cache_precision(get_embeddings(features)),
        round_to_cache_precision(generic_features),
    )
    references = (model.reference_embeddings, model.cluttered_embeddings)
    distances = np.column_stack(
        [compute_ood_distance(reference, ood_embeddings) for reference in references]
    ).tolist()
    borderline_indices = []
    for index, cluttered in enumerate(is_cluttered(features).tolist()):
        thresholds = get_abstention_thresholds(card, cluttered=cluttered)
        distance, cluttered_distance = distances[index]
        # A leaf model accepts a cluttered photo only if it was trained on similar ones.
        if (
            cluttered
            and card.preprocessing.roi_kind == "leaf"
            and cluttered_distance > thresholds.uncertain_distance
        ):
            if cluttered_distance <= thresholds.reject_distance:
                statuses[index] = OodStatus.NEAR_OOD_SCENE
            elif distance <= thresholds.uncertain_distance:
                statuses[index] = OodStatus.CLUTTERED_SCENE
            else:
                statuses[index] = OodStatus.UNKNOWN_SCENE
        elif distance > thresholds.reject_distance:
            statuses[index] = OodStatus.OUT_OF_DISTRIBUTION
        elif distance > thresholds.uncertain_distance:
            statuses[index] = OodStatus.NEAR_OOD
        elif (
            imagenet_references is not None
            and distance > BORDERLINE_DISTANCE_FRACTION * thresholds.uncertain_distance
            # The recheck covers only the shipped model's photos, not the user's.
            and compute_ood_distance(model.user_embeddings, ood_embeddings[index])
            > thresholds.uncertain_distance
        ):
            borderline_indices.append(index)
    if borderline_indices and imagenet_references is not None:
        embeddings = get_imagenet_embeddings(borderline_indices)
        max_distance = card.thresholds.imagenet_distance
        for index, embedding in zip(borderline_indices, embeddings, strict=True):
            if (
                embedding is None
                or compute_nearest_distance(
                    imagenet_references, round_to_cache_precision(embedding)
                )
                > max_distance
            ):
                statuses[index] = OodStatus.NEAR_OOD
    return statuses
