"""Predicting the family of a class: it can be safe where no single class is."""

from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass

from teaapp.i18n import codes
from teaapp.i18n.messages import Message
from teaapp.inference.abstention import AbstentionFacts
from teaapp.inference.pipeline import InferenceResult
from teaapp.task_spec import ClassFamilies

MAX_CANDIDATE_COUNT = 2


@dataclass(frozen=True)
class FamilyPrediction:
    """The most probable family.

    Attributes:
        probability: The sum over the family's classes.
        candidates: The titles of its one or two most probable classes by name, in that order.
    """

    name: str
    title: Message
    probability: float
    candidates: dict[str, Message | str]

    def build_headline(self) -> Message:
        """Return a phrase to show above the candidates."""
        if len(self.candidates) == 1:
            (title,) = self.candidates.values()
            return Message("%(name)s, probably", {"name": title})
        return Message("%(family)s, probably one of these two", {"family": self.title})

    def build_message(self) -> Message:
        """Return the headline as a sentence that names the candidates."""
        headline = self.build_headline()
        if len(self.candidates) == 1:
            return Message(
                "%(headline)s. The model is not quite sure, so check by eye.",
                {"headline": headline},
            )
        first, second = self.candidates.values()
        return Message(
            "%(headline)s: %(first)s or %(second)s. Check by eye.",
            {"headline": headline, "first": first, "second": second},
        )


def predict_family(
    probabilities: Mapping[str, float], families: ClassFamilies, retired_classes: Container[str]
) -> FamilyPrediction | None:
    """Return the family with the highest summed probability, without `retired_classes`."""
    classes_by_family: dict[str, list[str]] = defaultdict(list)
    for name in sorted(probabilities, key=probabilities.__getitem__, reverse=True):
        if name not in retired_classes and (family := families.get_family(name)):
            classes_by_family[family].append(name)
    predictions = (
        FamilyPrediction(
            name=family,
            title=families.spec.family_titles[family],
            probability=sum(probabilities[name] for name in classes),
            candidates={
                name: families.spec.class_titles.get(name, name)
                for name in classes[:MAX_CANDIDATE_COUNT]
            },
        )
        for family, classes in classes_by_family.items()
    )
    return max(predictions, key=lambda prediction: prediction.probability, default=None)


def find_safe_family(result: InferenceResult, reason: Message | None) -> FamilyPrediction | None:
    """Return the family that reaches `min_family_confidence`, if only confidence is lacking.

    `reason` is the message of `check_abstention`.
    """
    retired_classes = result.model.retired_classes
    if reason != codes.LOW_CONFIDENCE or result.top_class in retired_classes:
        return None
    prediction = predict_family(result.probabilities, result.model.families, retired_classes)
    threshold = AbstentionFacts(result).thresholds.min_family_confidence
    return prediction if prediction and prediction.probability >= threshold else None
