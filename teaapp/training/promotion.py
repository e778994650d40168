"""The policy that decides whether a candidate model replaces the active one."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from teaapp.i18n import codes
from teaapp.i18n.messages import Message

MIN_HELD_OUT_PHOTOS = 10  # an accuracy on fewer photos is uninformative
MIN_CHANCE_TEST_PHOTOS = 20


class PairedPrediction(NamedTuple):
    """The candidate's and the incumbent's predictions for one held-out photo."""

    true_label: str
    candidate_label: str
    # None if the incumbent was fitted on this photo, or lacks its class.
    incumbent_label: str | None


@dataclass(frozen=True)
class PromotionDecision:
    """The outcome for a candidate. A provisional one is activated without a conclusive test."""

    status: Literal["promoted", "provisional", "declined"]
    reason: Message
    cumulative_regression: int = 0  # see `TrainingRecord.cumulative_regression`


@dataclass(frozen=True)
class PromotionContext:
    """What `decide_promotion` considers besides the predictions."""

    has_incumbent: bool = True  # a model trained on synthetic photos only does not count
    forgets_classes: bool = False
    adds_class: bool = False
    # For a new network or a pulled incumbent: no tolerance, and no provisional promotion on too few
    # photos.
    strict: bool = False
    # Scores from split groups are optimistic, so they can only decline a candidate.
    has_group_leakage: bool = False
    cumulative_regression: int = 0  # the incumbent's


def decide_promotion(
    predictions: Sequence[PairedPrediction], context: PromotionContext
) -> PromotionDecision:
    """Promote, provisionally promote or decline the candidate."""
    comparable = [pair for pair in predictions if pair.incumbent_label is not None]
    message_values = {
        "count": len(predictions),
        "new": _compute_percent([pair.candidate_label == pair.true_label for pair in predictions]),
    }
    if context.forgets_classes:
        return PromotionDecision("declined", codes.FORGETS_CLASSES)
    if context.has_incumbent and _is_at_chance_level(predictions):
        reason = codes.ACCURACY_AT_CHANCE.with_values(**message_values)
        return PromotionDecision("declined", reason)
    comparison = (
        _compare_with_incumbent(comparable, context)
        if context.has_incumbent and len(comparable) >= MIN_HELD_OUT_PHOTOS
        else None
    )
    if comparison and (comparison.status == "declined" or not context.has_group_leakage):
        return comparison
    if context.has_incumbent and context.strict:
        return PromotionDecision("declined", codes.TOO_FEW_HELD_OUT)
    if len(predictions) < MIN_HELD_OUT_PHOTOS:
        reason = codes.TOO_FEW_PHOTOS
    elif context.has_group_leakage:
        reason = codes.TOO_FEW_GROUPS
    else:
        reason = codes.ACCURACY_MEASURED.with_values(**message_values)
    return PromotionDecision(
        "provisional",
        reason,
        comparison.cumulative_regression if comparison else context.cumulative_regression,
    )


def compute_regression_tolerance(photo_count: int) -> int:
    """Return how many of `photo_count` held-out predictions one new label may flip by chance."""
    return max(1, photo_count // 100)


def _compare_with_incumbent(
    predictions: Sequence[PairedPrediction], context: PromotionContext
) -> PromotionDecision:
    """Accumulate regressions across versions, so that small ones cannot pass one at a time."""
    candidate_correct = [pair.candidate_label == pair.true_label for pair in predictions]
    incumbent_correct = [pair.incumbent_label == pair.true_label for pair in predictions]
    reason = codes.ACCURACY_COMPARED.with_values(
        count=len(predictions),
        new=_compute_percent(candidate_correct),
        old=_compute_percent(incumbent_correct),
    )
    extra_errors = sum(incumbent_correct) - sum(candidate_correct)
    cumulative_regression = max(0, context.cumulative_regression + extra_errors)
    if extra_errors > 0 and (
        context.strict or cumulative_regression > compute_regression_tolerance(len(predictions))
    ):
        return PromotionDecision("declined", reason)
    if _compute_percent(candidate_correct) < _compute_percent(incumbent_correct):
        reason = codes.GAP_WITHIN_CHANCE.with_values(scores=reason)
    return PromotionDecision(
        "provisional" if context.adds_class else "promoted", reason, cumulative_regression
    )


def _compute_percent(is_correct: list[bool]) -> int:
    return round(100 * sum(is_correct) / max(1, len(is_correct)))


def _is_at_chance_level(predictions: Sequence[PairedPrediction]) -> bool:
    """Return whether accuracy is at most 2.5 standard errors above that on shuffled labels."""
    count = len(predictions)
    class_counts = Counter(pair.true_label for pair in predictions)
    if count < MIN_CHANCE_TEST_PHOTOS or max(class_counts.values()) > 0.8 * count:
        return False  # shuffling barely changes labels that are nearly all one class
    chance_accuracy = sum(class_counts[pair.candidate_label] for pair in predictions) / count**2
    correct_count = sum(pair.candidate_label == pair.true_label for pair in predictions)
    standard_error = math.sqrt(count * chance_accuracy * (1 - chance_accuracy))
    return correct_count <= count * chance_accuracy + 2.5 * standard_error
