"""The statistics of a plot's visits, cached so that a trend does not reload their photos."""

from dataclasses import dataclass
from typing import Any, Self

from teaapp.storage import schema
from teaapp.storage.cache_writes import try_save_summaries
from teaapp.storage.repositories import surveys
from teaapp.storage.repositories.surveys import Visit
from teaapp.storage.workspace import Workspace
from teaapp.surveys.incidence import Incidence
from teaapp.surveys.summary import SurveySummary, read_survey_summary
from teaapp.tasks.names import normalize_spelling

TREND_VISIT_COUNT = 24
SUMMARY_VERSION = 1  # increment it when `SurveySummary` computes a statistic differently


@dataclass(frozen=True)
class VisitSummary:
    """The cached subset of a `SurveySummary`."""

    visit: Visit
    leaf_count: int
    overall_incidence: Incidence | None
    disease_index: float | None

    @classmethod
    def from_survey_summary(cls, summary: SurveySummary) -> Self:
        """Extract the statistics to cache."""
        return cls(
            summary.visit, len(summary.leaves), summary.compute_incidence(), summary.disease_index
        )

    @classmethod
    def from_json(cls, visit: Visit, stored: dict[str, Any] | None) -> Self | None:
        """Return None if `stored` is empty or of another `SUMMARY_VERSION`."""
        if not stored or stored["version"] != SUMMARY_VERSION:
            return None
        incidence = Incidence(*stored["incidence"]) if stored["incidence"] else None
        return cls(visit, stored["leaf_count"], incidence, stored["disease_index"])

    def to_json(self) -> dict[str, Any]:
        """Return the stored form that `from_json` reads."""
        return {
            "version": SUMMARY_VERSION,
            "leaf_count": self.leaf_count,
            "incidence": self.overall_incidence,
            "disease_index": self.disease_index,
        }

    def compute_incidence(self) -> Incidence | None:
        """Return the cached incidence, with the same call as `SurveySummary`."""
        return self.overall_incidence


def load_visit_summaries(workspace: Workspace, plot: str | None = None) -> list[VisitSummary]:
    """Return the summaries of all visits, or of those to `plot`, newest first."""
    return _load_summaries(workspace, _list_rows(workspace, plot))


def load_visit_trend(workspace: Workspace, current: SurveySummary) -> list[VisitSummary]:
    """Return the summaries of the plot's visits before `current`, oldest first, then its own."""
    visit = current.visit
    rows = [
        row
        for row in _list_rows(workspace, visit.plot)
        if row.visit.day <= visit.day and row.visit.id != visit.id
    ]
    earlier = _load_summaries(workspace, rows[: TREND_VISIT_COUNT - 1])
    return [*reversed(earlier), VisitSummary.from_survey_summary(current)]


def _list_rows(workspace: Workspace, plot: str | None) -> list[surveys.VisitRow]:
    with workspace.begin_read() as connection:
        rows = surveys.list_visit_rows(connection)
    if plot is None:
        return rows
    plot_key = normalize_spelling(plot)
    names = {
        name for name in {row.visit.plot for row in rows} if normalize_spelling(name) == plot_key
    }
    return [row for row in rows if row.visit.plot in names]


def _load_summaries(workspace: Workspace, rows: list[surveys.VisitRow]) -> list[VisitSummary]:
    summaries = []
    computed = []
    for row in rows:
        summary = VisitSummary.from_json(row.visit, row.summary)
        if summary is None:
            with workspace.begin_read() as connection:
                survey_summary = read_survey_summary(connection, row.visit)
            summary = VisitSummary.from_survey_summary(survey_summary)
            computed.append((row, summary))
        summaries.append(summary)
    if computed:
        cache_rows = [(row.visit.id, row.revision, summary.to_json()) for row, summary in computed]
        try_save_summaries(workspace, schema.visits, cache_rows)
    return summaries
