"""Combining the photos of one leaf into a diagnosis and a severity grade."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from teaapp.i18n import codes
from teaapp.i18n.messages import Message
from teaapp.prediction.families import FamilyPrediction, predict_family
from teaapp.storage.repositories.surveys import SurveyPhoto
from teaapp.storage.repositories.tasks import Task
from teaapp.surveys.severity import compute_grade, get_band_midpoint

HEALTHY_CLASS = "healthy"
MIN_MEAN_PROBABILITY = 0.7  # of the diagnosis or the family, over a leaf's several photos
# Of one photo's stored family. A later merge or retirement can take it below this.
MIN_FAMILY_PROBABILITY = 0.5


@dataclass(frozen=True)
class LeafAssessment:
    """The result for one leaf.

    Attributes:
        diagnosis: The class. While it is None, `message` gives the reason.
        family: The family of `diagnosis`, or that of `family_prediction`.
        family_prediction: Set if the family is safe and no class is.
        confirmed: Whether the diagnosis is a person's label.
        affected_fraction: The value in the plot's means: 0 if healthy, else the midpoint of a
            manual grade's band, else `measured_fraction`.
        effective_grade: The value in the disease index: `grade`, or an estimate while the leaf
            needs review.
    """

    photos: list[SurveyPhoto]
    diagnosis: str | None
    family: str | None
    family_prediction: FamilyPrediction | None
    confirmed: bool
    probabilities: dict[str, float]
    message: Message | None
    is_healthy: bool
    affected_fraction: float | None
    grade: int | None
    has_manual_grade: bool
    measured_fraction: float | None
    effective_grade: int | None

    @property
    def is_diagnosed(self) -> bool:
        """Whether the leaf has a class or a family. Any other leaf needs review."""
        return bool(self.diagnosis or self.family)


def assess_leaf(photos: list[SurveyPhoto], scale: Sequence[float], task: Task) -> LeafAssessment:
    """Assess a leaf from its reliable photos, or from all of them if none is reliable."""
    reliable_photos = [photo for photo in photos if _is_reliable(photo)]
    probabilities = _compute_mean_probabilities(reliable_photos or photos)
    diagnosis, message = _diagnose_leaf(photos, reliable_photos, probabilities)
    family = task.families.get_family(diagnosis)
    family_prediction = None
    if not (diagnosis or any(photo.label or photo.is_disputed for photo in photos)):
        family_prediction = _find_leaf_family(reliable_photos, probabilities, task)
    if family_prediction:
        family, message = family_prediction.name, family_prediction.build_message()
    is_diagnosed = bool(diagnosis or family)
    fractions = [
        photo.affected_fraction
        for photo in reliable_photos or photos
        if photo.status != "rejected" and photo.affected_fraction is not None
    ]
    measured_fraction = fmean(fractions) if fractions else None
    affected_fraction = measured_fraction
    grade = None if measured_fraction is None else compute_grade(measured_fraction, scale)
    manual_grade = next((photo.grade for photo in photos if photo.grade), None)
    healthy_class = task.resolve_class_name(HEALTHY_CLASS)
    is_healthy = healthy_class in (
        family_prediction.candidates if family_prediction else [diagnosis]
    )
    if is_healthy:
        affected_fraction = 0
        grade = 0
    elif manual_grade:
        affected_fraction = get_band_midpoint(manual_grade, scale)
        grade = manual_grade
    elif grade and not is_diagnosed and probabilities.get(healthy_class, 0) > 0.5:
        grade = 0
    return LeafAssessment(
        photos=photos,
        diagnosis=diagnosis,
        family=family,
        family_prediction=family_prediction,
        confirmed=bool(diagnosis) and any(photo.label for photo in photos),
        probabilities=probabilities,
        message=message,
        is_healthy=is_healthy,
        affected_fraction=affected_fraction,
        grade=grade if is_diagnosed else None,
        has_manual_grade=bool(manual_grade) and not is_healthy,
        measured_fraction=measured_fraction,
        effective_grade=grade,
    )


def _is_reliable(photo: SurveyPhoto) -> bool:
    """Return False for low quality, out of distribution or several leaves; not low confidence."""
    is_low_confidence = photo.message and photo.message.code == codes.LOW_CONFIDENCE.code
    return photo.status == "ok" or bool(is_low_confidence)


def _compute_mean_probabilities(photos: Sequence[SurveyPhoto]) -> dict[str, float]:
    rows = [photo.probabilities for photo in photos if photo.probabilities]
    class_names = dict.fromkeys(name for row in rows for name in row)
    return {name: fmean(row.get(name, 0) for row in rows) for name in class_names}


def _get_top_class(probabilities: dict[str, float]) -> str:
    return max(probabilities, key=probabilities.__getitem__)


def _diagnose_leaf(
    photos: Sequence[SurveyPhoto],
    reliable_photos: Sequence[SurveyPhoto],
    mean_probabilities: dict[str, float],
) -> tuple[str | None, Message | None]:
    """Return the diagnosis, or None and the reason. Labels take precedence over predictions."""
    labels = {photo.label for photo in photos if photo.label}
    if len(labels) > 1 or any(photo.is_disputed for photo in photos):
        return None, Message("Its labels disagree. Give the right one, or settle it under Label.")
    if labels:
        return labels.pop(), None
    if not reliable_photos:
        return None, photos[0].message
    top_class = _get_top_class(mean_probabilities)
    predicted_classes = {
        _get_top_class(photo.probabilities) for photo in reliable_photos if photo.status == "ok"
    }
    if len(predicted_classes) > 1:
        return None, Message("Its photos give different answers. Check by eye.")
    is_confident = (
        len(reliable_photos) == 1 or mean_probabilities[top_class] >= MIN_MEAN_PROBABILITY
    )
    if predicted_classes == {top_class} and is_confident:
        return top_class, None
    return None, Message("The model is not sure enough. Check by eye.")


def _find_leaf_family(
    reliable_photos: Sequence[SurveyPhoto], mean_probabilities: dict[str, float], task: Task
) -> FamilyPrediction | None:
    """Return the family that is safe in one photo, unless a confident photo contradicts it."""
    families = {photo.family for photo in reliable_photos if photo.family or photo.status == "ok"}
    if len(families) != 1:
        return None
    prediction = predict_family(mean_probabilities, task.families, task.retired_classes)
    threshold = MIN_MEAN_PROBABILITY if len(reliable_photos) > 1 else MIN_FAMILY_PROBABILITY
    is_safe = prediction and prediction.name in families and prediction.probability >= threshold
    return prediction if is_safe else None
