"""The report of a batch or a visit: one self-contained HTML file, or a CSV table."""

import math
from functools import partial
from pathlib import Path

from teaapp.batches.importer import load_browning_by_label
from teaapp.batches.status import BatchStatus
from teaapp.files.output import write_output_files
from teaapp.i18n.messages import UserError
from teaapp.i18n.translation import translate_message
from teaapp.reports.charts import (
    Chart,
    build_browning_charts,
    build_timeline_charts,
    build_trend_charts,
)
from teaapp.reports.csv_tables import format_batch_csv, format_visit_csv
from teaapp.reports.images import load_thumbnail_uris
from teaapp.reports.templating import Renderer
from teaapp.storage.repositories.tasks import Task
from teaapp.storage.workspace import Workspace
from teaapp.surveys.disease_info import DiagnosisCards, find_diagnosis_cards
from teaapp.surveys.service import load_survey_summary
from teaapp.surveys.summary import DiagnosisGroup, SurveySummary
from teaapp.surveys.trend import load_visit_trend
from teaapp.task_spec import SURVEY_TASK_NAME
from teaapp.tasks.service import load_task

MAX_BATCH_THUMBNAILS = 12
MAX_THUMBNAILS_PER_DIAGNOSIS = 4
MAX_UNDIAGNOSED_THUMBNAILS = 24


def build_batch_charts(
    workspace: Workspace, status: BatchStatus, earlier_status: BatchStatus | None, language: str
) -> dict[str, Chart]:
    """Return every chart of a batch, by name."""
    batch = status.observations.batch
    translate = partial(translate_message, language=language)
    # The simulated batch, whose id is 0, is not compared with stored ones.
    other_samples = load_browning_by_label(workspace, batch.task_name, batch.id) if batch.id else []
    timeline_charts = build_timeline_charts(status, earlier_status, translate)
    return timeline_charts | build_browning_charts(status, other_samples, translate)


def write_batch_report(
    workspace: Workspace,
    status: BatchStatus,
    earlier_status: BatchStatus | None,
    path: Path,
    language: str,
) -> None:
    """Write a batch's report, as HTML or CSV according to the suffix of `path`."""
    if _is_csv_path(path):
        _write_csv(path, format_batch_csv(status))
        return
    observations = status.observations.photo_observations
    stride = math.ceil(len(observations) / MAX_BATCH_THUMBNAILS) or 1
    observations = observations[::-stride][::-1]  # counted from the end, to include the last
    thumbnails = load_thumbnail_uris(workspace, (item.photo.sha256 for item in observations))
    html = Renderer(language, status.observations.batch.task_name).render(
        "batch_report",
        status=status,
        earlier_status=earlier_status,
        charts=build_batch_charts(workspace, status, earlier_status, language),
        photos=list(zip(observations, thumbnails, strict=True)),
    )
    write_output_files({path: html.encode()})


def write_visit_report(workspace: Workspace, visit_id: int, path: Path, language: str) -> None:
    """Write a visit's report, as HTML or CSV according to the suffix of `path`."""
    summary = load_survey_summary(workspace, visit_id)
    if _is_csv_path(path):
        _write_csv(path, format_visit_csv(summary, language))
        return
    task = load_task(workspace, SURVEY_TASK_NAME)
    visits = load_visit_trend(workspace, summary)
    html = Renderer(language, SURVEY_TASK_NAME).render(
        "visit_report",
        summary=summary,
        visits=visits,
        charts=build_trend_charts(visits, partial(translate_message, language=language)),
        cards={group.key: _find_group_cards(task, group) for group in summary.diagnosis_groups},
        thumbnails=_load_visit_thumbnails(workspace, summary),
    )
    write_output_files({path: html.encode()})


def _find_group_cards(task: Task, group: DiagnosisGroup) -> DiagnosisCards:
    """Return a class's card, or a family's, or else that of the family's only class."""
    if not (prediction := group.leaves[0].family_prediction):
        return find_diagnosis_cards(task, [group.diagnosis or ""])
    cards = find_diagnosis_cards(task, [], prediction.name)
    return cards if cards.family_info else find_diagnosis_cards(task, prediction.candidates)


def _load_visit_thumbnails(workspace: Workspace, summary: SurveySummary) -> dict[int, str]:
    """Return data URIs by `source_id`, for a few leaves of each diagnosis, confirmed ones first."""
    selected_leaves = summary.undiagnosed_leaves[:MAX_UNDIAGNOSED_THUMBNAILS]
    for group in summary.diagnosis_groups:
        sorted_leaves = sorted(group.leaves, key=lambda leaf: not leaf.confirmed)
        selected_leaves += sorted_leaves[:MAX_THUMBNAILS_PER_DIAGNOSIS]
    photos = [leaf.photos[0] for leaf in selected_leaves]
    thumbnails = load_thumbnail_uris(workspace, (photo.sha256 for photo in photos))
    return {photo.source_id: uri for photo, uri in zip(photos, thumbnails, strict=True)}


def _is_csv_path(path: Path) -> bool:
    if path.suffix.lower() not in (".csv", ".html", ".htm"):
        raise UserError("Name a file that ends in .html, for the report, or in .csv.")
    return path.suffix.lower() == ".csv"


def _write_csv(path: Path, text: str) -> None:
    write_output_files({path: text.encode("utf-8-sig")})  # Excel needs the BOM to read Chinese
