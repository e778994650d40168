"""Rendering the Batch page: a stored batch, the simulated one, or the invitation to start one."""

import os
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from teaapp.batches import service as batch_service
from teaapp.batches.demo import simulate_demo_batches
from teaapp.batches.events import load_log_entries
from teaapp.batches.schedule import PAPER_SCHEDULE
from teaapp.batches.status import BatchStatus, load_batch_status
from teaapp.i18n import codes
from teaapp.i18n.messages import NotFoundError
from teaapp.reports.documents import build_batch_charts
from teaapp.reports.images import build_data_uri, load_thumbnail_uris
from teaapp.storage.repositories.batches import Batch, BatchHeader
from teaapp.storage.workspace import Workspace
from teaapp.web.batch_alarms import compute_status_digest
from teaapp.web.dependencies import PageContext
from teaapp.web.plots import build_chart_figure
from teaapp.web.schemas import Figure, RowId

DEFAULT_PHOTO_LIMIT = 24
MAX_LABEL_PROPOSALS = 48
Comparison = RowId | Literal["none"] | None  # an earlier batch; None is the previous one


class BatchPage(BaseModel):
    """The page's HTML, and its figures by element id. `batch_id` is that of a stored batch."""

    html: str
    figures: dict[str, Figure] = {}
    batch_id: int | None = None
    is_running: bool = False
    digest: str = ""


def render_batch_page(
    context: PageContext, batch_id: int | None, comparison: Comparison, photo_limit: int
) -> BatchPage:
    """Render `batch_id`; by default the newest running batch, or else the newest."""
    workspace = context.workspace
    headers = batch_service.load_batch_headers(workspace, context.task_name)
    if batch_id is None:
        if not headers:
            return BatchPage(html=context.render("batch/empty", default_schedule=PAPER_SCHEDULE))
        batch_id = min(headers, key=lambda header: header.is_ended).id
    elif all(header.id != batch_id for header in headers):
        raise NotFoundError(codes.BATCH_DELETED)
    status = load_batch_status(workspace, batch_id)
    batch = status.observations.batch
    proposals = status.list_label_proposals()[:MAX_LABEL_PROPOSALS]
    photos = [item.photo for item in status.observations.photo_observations[-photo_limit:]]
    photos += [photo for photo, _ in proposals]
    thumbnails = load_thumbnail_uris(workspace, (photo.sha256 for photo in photos))
    html, figures = _render_status(
        context,
        headers,
        status,
        load_comparison_status(workspace, batch, comparison),
        is_simulated=False,
        # Before Python 3.14, `Path.is_dir` raises if permission is denied.
        is_directory_available=os.path.isdir(batch.watch_directory or ""),  # noqa: PTH112
        log_entries=load_log_entries(workspace, batch_id),
        proposals=proposals,
        photo_limit=photo_limit,
        thumbnails={photo.photo_id: uri for photo, uri in zip(photos, thumbnails, strict=True)},
    )
    return BatchPage(
        html=html,
        figures=figures,
        batch_id=batch_id,
        is_running=not batch.ended_at,
        digest=compute_status_digest(status),
    )


def render_simulated_page(context: PageContext) -> BatchPage:
    """Render the simulated batch, if the task has one."""
    if not context.spec.is_simulated:
        raise NotFoundError(codes.BATCH_DELETED)
    status, earlier_status, jpegs = simulate_demo_batches()
    html, figures = _render_status(
        context,
        batch_service.load_batch_headers(context.workspace, context.task_name),
        status,
        earlier_status,
        is_simulated=True,
        proposals=[],
        photo_limit=len(jpegs),
        thumbnails={index: build_data_uri(jpeg, "jpeg") for index, jpeg in enumerate(jpegs)},
    )
    return BatchPage(html=html, figures=figures)


def load_comparison_status(
    workspace: Workspace, batch: Batch, comparison: Comparison
) -> BatchStatus | None:
    """Return the batch to compare `batch` with. None if it is deleted, or of another task."""
    if comparison is None:
        comparison = batch_service.load_previous_batch_id(workspace, batch)
    if not isinstance(comparison, int) or comparison == batch.id:
        return None
    try:
        status = load_batch_status(workspace, comparison)
    except NotFoundError:
        return None
    return status if status.observations.batch.task_name == batch.task_name else None


def _render_status(
    context: PageContext,
    headers: Sequence[BatchHeader],
    status: BatchStatus,
    earlier_status: BatchStatus | None,
    **template_values: object,
) -> tuple[str, dict[str, Figure]]:
    charts = build_batch_charts(context.workspace, status, earlier_status, context.language)
    html = context.render(
        "batch/page",
        headers=headers,
        running_header=next((header for header in headers if not header.is_ended), None),
        batch=status.observations.batch,
        status=status,
        earlier_status=earlier_status,
        charts=charts,
        default_schedule=PAPER_SCHEDULE,
        **template_values,
    )
    return html, {f"{name}-chart": build_chart_figure(chart) for name, chart in charts.items()}
