"""A visit's summary: its leaves, incidence, mean affected fraction and disease index."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, Self

from sqlalchemy import Connection

from teaapp.i18n.messages import Message
from teaapp.storage.repositories import surveys
from teaapp.storage.repositories.surveys import SurveyPhoto, Visit
from teaapp.storage.repositories.tasks import Task, get_task
from teaapp.surveys.incidence import Incidence, estimate_incidence
from teaapp.surveys.leaf_assessment import LeafAssessment, assess_leaf
from teaapp.surveys.severity import compute_disease_index
from teaapp.task_spec import SURVEY_TASK_NAME
from teaapp.tasks.names import natural_sort_key

_NEEDS_GRADE = Message(
    "The mean share and the index need your grade for the diseased leaves that could not be "
    "measured: %(count)s."
)
_NEEDS_DIAGNOSIS = Message(
    "The mean share and the index need you to diagnose or remove the leaves that could not be "
    "read: %(count)s."
)
_COUNTED_BY_BAND = Message(
    "Leaves that a person graded by eye (✎) count as the middle of their grade's band: %(count)s."
)
_COUNTED_PROVISIONALLY = Message(
    "Leaves that need a look count by their measured share, and as grade 0 if probably healthy: "
    "%(count)s."
)


@dataclass(frozen=True)
class DiagnosisGroup:
    """The leaves of one class or, if `diagnosis` is None, those that have only `family`."""

    diagnosis: str | None
    family: str | None
    leaves: list[LeafAssessment]

    @property
    def key(self) -> str:
        """An identifier for URLs. A family may have the name of a class."""
        return self.diagnosis or f"family:{self.family}"

    @property
    def is_healthy(self) -> bool:
        """Whether its leaves count as healthy."""
        return self.leaves[0].is_healthy

    @property
    def mean_affected_fraction(self) -> float | None:
        """The mean over its leaves. None if one is unmeasured."""
        return _compute_mean_fraction(self.leaves)


@dataclass(frozen=True)
class SurveySummary:
    """A visit's assessed leaves, and the statistics over them."""

    visit: Visit
    leaves: list[LeafAssessment]

    @classmethod
    def from_photos(cls, visit: Visit, photos: Sequence[SurveyPhoto], task: Task) -> Self:
        """Group `photos` by leaf, in filename order, and assess each leaf."""
        photos_by_leaf: dict[str, list[SurveyPhoto]] = defaultdict(list)
        for photo in sorted(photos, key=lambda photo: natural_sort_key(photo.name)):
            photos_by_leaf[photo.leaf_id].append(photo)
        leaves = [assess_leaf(group, visit.grade_scale, task) for group in photos_by_leaf.values()]
        return cls(visit, leaves)

    @property
    def photo_count(self) -> int:
        """The number of photos over all leaves."""
        return sum(len(leaf.photos) for leaf in self.leaves)

    @cached_property
    def diagnosed_leaves(self) -> list[LeafAssessment]:
        """The leaves with a class or a family, healthy ones included."""
        return [leaf for leaf in self.leaves if leaf.is_diagnosed]

    @cached_property
    def undiagnosed_leaves(self) -> list[LeafAssessment]:
        """The leaves that need review."""
        return [leaf for leaf in self.leaves if not leaf.is_diagnosed]

    @cached_property
    def diagnosis_groups(self) -> list[DiagnosisGroup]:
        """The diagnosed leaves: the most frequent disease first, and healthy leaves last."""
        leaves_by_key: dict[tuple[str | None, str | None], list[LeafAssessment]] = defaultdict(list)
        for leaf in self.diagnosed_leaves:
            leaves_by_key[leaf.diagnosis, leaf.family].append(leaf)
        groups = (DiagnosisGroup(*key, leaves) for key, leaves in leaves_by_key.items())
        return sorted(groups, key=lambda group: (group.is_healthy, -len(group.leaves)))

    @cached_property
    def family_counts(self) -> Counter[str | None]:
        """The number of leaves that have a family and no class, by family."""
        return Counter(leaf.family for leaf in self.leaves if leaf.family_prediction)

    def compute_incidence(self, group: DiagnosisGroup | None = None) -> Incidence | None:
        """Return the incidence of `group`, or of any disease. Requires a random sample.

        A class's interval allows for the leaves that have only its family.
        """
        if self.visit.sampling != "random" or not self.diagnosed_leaves:
            return None
        diseased_leaves = [leaf for leaf in self.diagnosed_leaves if not leaf.is_healthy]
        return estimate_incidence(
            len(group.leaves if group else diseased_leaves),
            len(self.diagnosed_leaves),
            len(self.undiagnosed_leaves),
            self.family_counts[group.family] if group and group.diagnosis else 0,
        )

    def compute_mean_affected_fraction(self) -> float | None:
        """Return the mean over all leaves. None if one is unmeasured."""
        return _compute_mean_fraction(self.leaves)

    @property
    def undiagnosed_affected_fraction(self) -> float | None:
        """The mean over the leaves that need review. None if one is unmeasured."""
        return _compute_mean_fraction(self.undiagnosed_leaves)

    @property
    def unmeasured_leaves(self) -> list[LeafAssessment]:
        """The leaves with no measurement and no manual grade. They block the mean and the index."""
        return [leaf for leaf in self.leaves if leaf.affected_fraction is None]

    def describe_means(self) -> list[Message]:
        """Return which leaves the mean and the index are missing, and which they estimate."""
        manual_count = sum(leaf.has_manual_grade for leaf in self.leaves)
        counts = [
            (_NEEDS_GRADE, len(self.ungraded_leaves)),
            (_NEEDS_DIAGNOSIS, len(self.unmeasured_leaves) - len(self.ungraded_leaves)),
            (_COUNTED_BY_BAND, manual_count),
            (_COUNTED_PROVISIONALLY, 0 if self.unmeasured_leaves else len(self.undiagnosed_leaves)),
        ]
        return [message.with_values(count=count) for message, count in counts if count]

    @property
    def ungraded_leaves(self) -> list[LeafAssessment]:
        """The diseased leaves that could not be measured, such as those on the bush."""
        return [leaf for leaf in self.diagnosed_leaves if leaf.grade is None]

    @cached_property
    def grade_counts(self) -> Counter[int]:
        """The number of leaves in each grade that the index counts, diagnosed or not."""
        return Counter(
            leaf.effective_grade for leaf in self.leaves if leaf.effective_grade is not None
        )

    @property
    def disease_index(self) -> float | None:
        """The index from 0 to 100. None while a leaf has no grade: omitting it would bias low."""
        grades = list(self.grade_counts.elements())
        return (
            None
            if self.unmeasured_leaves
            else compute_disease_index(grades, self.visit.grade_scale)
        )

    def to_json(self) -> dict[str, Any]:
        """Return the fields of `teaapp survey show --json`: see docs/surveys.md."""
        visit = self.visit
        incidence = self.compute_incidence()
        return {
            "plot": visit.plot,
            "day": visit.day.isoformat(),
            "sampling": visit.sampling,
            "photos": self.photo_count,
            "leaves": len(self.leaves),
            "counts": {
                group.diagnosis: len(group.leaves)
                for group in self.diagnosis_groups
                if group.diagnosis
            },
            "family_counts": dict(self.family_counts.most_common()),
            "unsure": [photo.name for leaf in self.undiagnosed_leaves for photo in leaf.photos],
            "incidence": incidence
            and {"share": incidence.fraction, "low": incidence.low, "high": incidence.high},
            "affected_share": self.compute_mean_affected_fraction(),
            "unmeasured": [photo.name for leaf in self.unmeasured_leaves for photo in leaf.photos],
            "scale": visit.grade_scale,
            "grades": [self.grade_counts[grade] for grade in range(len(visit.grade_scale) + 1)],
            "disease_index": self.disease_index,
        }


def read_survey_summary(connection: Connection, visit: Visit) -> SurveySummary:
    """Return the visit's leaves and statistics, from the current labels."""
    task = get_task(connection, SURVEY_TASK_NAME)
    photos = surveys.list_survey_photos(connection, task, visit)
    return SurveySummary.from_photos(visit, photos, task)


def _compute_mean_fraction(leaves: Sequence[LeafAssessment]) -> float | None:
    fractions = [leaf.affected_fraction for leaf in leaves if leaf.affected_fraction is not None]
    return fmean(fractions) if fractions and len(fractions) == len(leaves) else None
