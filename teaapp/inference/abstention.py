"""The ordered rules that decide whether a prediction is reported, withheld or rejected."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from teaapp.i18n import codes
from teaapp.i18n.messages import Message
from teaapp.inference.artifacts import AbstentionThresholds, ModelCard
from teaapp.inference.extractors import compute_imagenet_embedding
from teaapp.inference.leaf_segmenter import has_distant_leaf
from teaapp.inference.ood_check import OodStatus, classify_ood, get_abstention_thresholds
from teaapp.inference.pipeline import InferenceResult
from teaapp.inference.preprocessing import PreprocessedImage
from teaapp.vision.config import PreprocessingConfig
from teaapp.vision.geometry import compute_bounding_box, get_long_side
from teaapp.vision.quality import QualityIssue, find_quality_issue

PredictionStatus = Literal["ok", "unsure", "rejected", "error"]
Abstention = tuple[PredictionStatus, Message]

# Of the photo's long side. A shorter leaf spans under 100 px at the working size.
MIN_LEAF_LENGTH_FRACTION = 0.13
QUALITY_ISSUE_MESSAGES = {
    "dark": codes.PHOTO_DARK,
    "small": codes.SUBJECT_SMALL,
    "distant": codes.LEAF_DISTANT,
    "noisy": codes.PHOTO_NOISY,
    "blurred": codes.PHOTO_BLURRED,
}


@dataclass(frozen=True)
class AbstentionFacts:
    """The inputs of the rules. Those that may need a network pass are computed on first use."""

    result: InferenceResult

    @property
    def card(self) -> ModelCard:
        """The card of the model that the router selected."""
        return self.result.selected_model.card

    @property
    def thresholds(self) -> AbstentionThresholds:
        """The card's thresholds for this kind of photo."""
        is_clear = self.result.preprocessed.segmentation.is_clear
        return get_abstention_thresholds(self.card, cluttered=not is_clear)

    @property
    def is_leaf_missing(self) -> bool:
        """Whether the model requires a leaf and the segmenter found none."""
        requires_leaf = self.card.preprocessing.roi_kind == "leaf"
        return requires_leaf and self.result.preprocessed.browning is None

    @cached_property
    def quality_issue(self) -> QualityIssue | None:
        """The reason to retake the photo, if any. May run the segmenter on a zoomed crop."""
        return find_input_quality_issue(self.result.preprocessed, self.card.preprocessing)

    @cached_property
    def ood_status(self) -> OodStatus:
        """The out-of-distribution status. Runs the ImageNet network for a borderline photo."""
        (status,) = classify_ood(
            self.result.selected_model,
            self.result.features[None],
            self.result.generic_features[None],
            lambda _indices: [compute_imagenet_embedding(self.result.input_image)],
        )
        return status


def check_synthetic_only(facts: AbstentionFacts) -> Abstention | None:
    """Abstain if the model was trained on simulated photos only."""
    if facts.card.synthetic_only:
        return "unsure", codes.NO_LEAF if facts.is_leaf_missing else codes.STARTER_MODEL
    return None


def check_photo_quality(facts: AbstentionFacts) -> Abstention | None:
    """Abstain if the photo should be retaken.

    An unfamiliar scene without a leaf is left to the scene rules, unless darkness or distance
    explains why no leaf was found.
    """
    issue = facts.quality_issue
    if issue is None:
        return None
    explains_missing_leaf = issue in ("dark", "distant")
    if facts.is_leaf_missing and not explains_missing_leaf and facts.ood_status.is_unfamiliar_scene:
        return None
    return "unsure", QUALITY_ISSUE_MESSAGES[issue]


def check_near_ood_scene(facts: AbstentionFacts) -> Abstention | None:
    """Abstain on a cluttered photo that is slightly too far from the cluttered training photos."""
    if facts.ood_status is OodStatus.NEAR_OOD_SCENE:
        return "unsure", codes.UNFAMILIAR_PHOTO
    return None


def check_missing_leaf(facts: AbstentionFacts) -> Abstention | None:
    """Reject an unfamiliar scene that contains no leaf."""
    if facts.ood_status.is_unfamiliar_scene and facts.is_leaf_missing:
        return "rejected", codes.NO_LEAF
    return None


def check_cluttered_scene(facts: AbstentionFacts) -> Abstention | None:
    """Abstain on an unfamiliar scene, and reject it if it is near no training photo at all."""
    if facts.ood_status.is_unfamiliar_scene:
        return "rejected" if facts.ood_status.is_rejected else "unsure", codes.CLUTTERED_SCENE
    return None


def check_out_of_distribution(facts: AbstentionFacts) -> Abstention | None:
    """Reject a photo beyond `reject_distance`."""
    if facts.ood_status is OodStatus.OUT_OF_DISTRIBUTION:
        return "rejected", codes.OUT_OF_DISTRIBUTION
    return None


def check_multiple_leaves(facts: AbstentionFacts) -> Abstention | None:
    """Abstain on several separate leaves if the model requires a single leaf."""
    segmentation = facts.result.preprocessed.segmentation
    has_separate_leaves = segmentation.is_clear and segmentation.has_multiple_leaves
    if facts.thresholds.requires_single_leaf and has_separate_leaves:
        return "unsure", codes.SEVERAL_LEAVES
    return None


def check_near_ood(facts: AbstentionFacts) -> Abstention | None:
    """Abstain on a photo beyond `uncertain_distance` or `imagenet_distance`."""
    if facts.ood_status is OodStatus.NEAR_OOD:
        return "unsure", codes.UNFAMILIAR_PHOTO
    return None


def check_model_validation(facts: AbstentionFacts) -> Abstention | None:
    """Abstain until the model has passed the cross-batch validation that its task requires."""
    if facts.result.model.is_unvalidated:
        return "unsure", codes.MODEL_NOT_VALIDATED
    return None


def check_confidence(facts: AbstentionFacts) -> Abstention | None:
    """Abstain if the top probability is below `min_confidence`."""
    if max(facts.result.probabilities.values()) < facts.thresholds.min_confidence:
        return "unsure", codes.LOW_CONFIDENCE
    return None


def check_retired_class(facts: AbstentionFacts) -> Abstention | None:
    """Abstain if the top class is retired."""
    if facts.result.top_class in facts.result.model.retired_classes:
        return "unsure", codes.RETIRED_CLASS
    return None


# In order of precedence. A rule may assume that no earlier rule applies.
ABSTENTION_RULES: tuple[Callable[[AbstentionFacts], Abstention | None], ...] = (
    check_synthetic_only,
    check_photo_quality,
    check_near_ood_scene,
    check_missing_leaf,
    check_cluttered_scene,
    check_out_of_distribution,
    check_multiple_leaves,
    check_near_ood,
    check_model_validation,
    check_confidence,
    check_retired_class,
)


def check_abstention(result: InferenceResult) -> tuple[PredictionStatus, Message | None]:
    """Return the status and message of the first rule that applies, or `("ok", None)`."""
    facts = AbstentionFacts(result)
    for rule in ABSTENTION_RULES:
        if abstention := rule(facts):
            return abstention
    return "ok", None


def find_input_quality_issue(
    preprocessed: PreprocessedImage, preprocessing: PreprocessingConfig
) -> QualityIssue | None:
    """Return the result of `find_quality_issue`, or "distant" if a required leaf is too far."""
    issue = find_quality_issue(preprocessed.photo, preprocessed.roi)
    if preprocessing.roi_kind != "leaf" or issue in ("dark", "small"):
        return issue
    return "distant" if _is_leaf_distant(preprocessed) else issue


def _is_leaf_distant(preprocessed: PreprocessedImage) -> bool:
    pixels = preprocessed.photo.pixels
    if preprocessed.browning is None:
        return has_distant_leaf(pixels)
    box = compute_bounding_box(preprocessed.masks.leaf)
    is_short = get_long_side(box) < MIN_LEAF_LENGTH_FRACTION * max(pixels.shape)
    return preprocessed.segmentation.is_clear and is_short
