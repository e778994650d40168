"""A batch or a visit as a CSV table."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from teaapp.batches.status import BatchStatus
from teaapp.datasets.csv_io import format_csv
from teaapp.i18n.translation import translate_message
from teaapp.surveys.leaf_assessment import LeafAssessment
from teaapp.surveys.summary import SurveySummary
from teaapp.task_spec import SURVEY_TASK_NAME
from teaapp.tasks.names import get_class_title

_BATCH_HEADER = "batch,time,minutes,entry,label,model_stage,browned_share,edge_share,labeller"
_VISIT_HEADER = (
    "plot,day,sampling,leaf,files,status,diagnosis,diagnosis_name,chance,affected_share,"
    "grade,graded_by,scale,model,message,measured_share,family"
)


def format_batch_csv(status: BatchStatus) -> str:
    """Return a row for each photo and each log entry, in chronological order."""
    observations = status.observations
    batch = observations.batch
    entries: list[tuple[datetime, tuple[object, ...]]] = [
        (event.occurred_at, (event.kind, event.stage, None, None, None, event.labeller))
        for event in observations.events
    ]
    for item in observations.photo_observations:
        predicted_stage = None
        if item.probabilities is not None:
            predicted_stage = observations.stages[item.probabilities.argmax()]
        fractions = item.browned_fraction, item.edge_fraction
        entries.append(
            (item.photo.taken_at, ("photo", item.photo.label, predicted_stage, *fractions, ""))
        )
    rows = [
        (
            batch.name,
            f"{batch.to_local_time(time):%Y-%m-%d %H:%M:%S}",
            round(batch.to_elapsed_minutes(time), 1),
            *cells,
        )
        for time, cells in sorted(entries, key=lambda entry: entry[0])
    ]
    return _format_table(_BATCH_HEADER, rows)


def format_visit_csv(summary: SurveySummary, language: str) -> str:
    """Return a row for each leaf, with its diagnosis's name and its message in `language`."""
    visit = summary.visit
    rows = [
        (
            visit.plot,
            visit.day,
            visit.sampling,
            leaf_number,
            "; ".join(photo.name for photo in leaf.photos),
            *_build_diagnosis_cells(leaf, language),
            leaf.affected_fraction,
            leaf.grade,
            None if leaf.grade is None else "agent" if leaf.has_manual_grade else "measure",
            "; ".join(map(_format_cell, visit.grade_scale)),
            "; ".join(dict.fromkeys(photo.model_version for photo in leaf.photos)),
            leaf.message and translate_message(leaf.message, language),
            leaf.measured_fraction,
            leaf.family,
        )
        for leaf_number, leaf in enumerate(summary.leaves, 1)
    ]
    return _format_table(_VISIT_HEADER, rows)


def _build_diagnosis_cells(leaf: LeafAssessment, language: str) -> tuple[object, ...]:
    """Return the cells of the columns `status`, `diagnosis`, `diagnosis_name` and `chance`."""
    if family := leaf.family_prediction:
        return "family", None, translate_message(family.title, language), family.probability
    if not leaf.diagnosis:
        return "unsure", None, None, None
    return (
        "confirmed" if leaf.confirmed else "ok",
        leaf.diagnosis,
        get_class_title(SURVEY_TASK_NAME, leaf.diagnosis, language),
        leaf.probabilities.get(leaf.diagnosis),
    )


def _format_table(header: str, rows: Iterable[Sequence[object]]) -> str:
    return format_csv([header.split(","), *(map(_format_cell, row) for row in rows)])


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}".rstrip("0").rstrip(".")
    return "" if value is None else str(value)
