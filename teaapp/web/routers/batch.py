"""The Batch page, and the alarms that sound on every page."""

from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field, NaiveDatetime

from teaapp.batches import events
from teaapp.batches import service as batch_service
from teaapp.batches.mark_labels import confirm_label_proposals
from teaapp.batches.photos import add_batch_photo
from teaapp.batches.service import BatchDetails
from teaapp.batches.status import load_batch_status
from teaapp.i18n.messages import prefix_errors
from teaapp.reports.documents import write_batch_report
from teaapp.storage.schema import get_utc_now
from teaapp.tasks.service import MAX_CLASSES
from teaapp.web.batch_alarms import BatchAlarms, load_batch_alarms
from teaapp.web.batch_page import (
    DEFAULT_PHOTO_LIMIT,
    BatchPage,
    Comparison,
    load_comparison_status,
    render_batch_page,
    render_simulated_page,
)
from teaapp.web.context import AccessLevel
from teaapp.web.dependencies import LabellerContext, RequestAge, VisitorContext
from teaapp.web.schemas import Download, RequestBody, RowId, RowIds, UploadBody

MAX_POLLED_BATCHES = 20
UNIX_EPOCH = datetime(1970, 1, 1)
PhotoIdsByLabel = Annotated[dict[str, RowIds], Field(max_length=MAX_CLASSES)]
router = APIRouter()


class BatchBody(RequestBody, frozen=True):
    """A batch's details. Its times are in the batch's time zone."""

    name: str
    cultivar: str = ""
    notes: str = ""
    schedule: tuple[tuple[float, float], ...] | None = None  # minutes of shaking and of cooling
    started_at: NaiveDatetime | None = None

    def build_details(
        self, started_at: datetime | None, ended_at: datetime | None = None
    ) -> BatchDetails:
        """Return these fields, with the given times, as the service takes them."""
        return BatchDetails(
            self.name, self.cultivar, self.notes, self.schedule, started_at, ended_at
        )


class CreateBatchBody(BatchBody, frozen=True):
    utc_offset_minutes: Annotated[int, Field(gt=-1440, lt=1440)]


class UpdateBatchBody(BatchBody, frozen=True):
    ended_at: NaiveDatetime | None = None


class LabellerBody(RequestBody, frozen=True):
    labeller: str = ""


class MarkBody(LabellerBody, frozen=True):
    stage: str


class CreateEventBody(LabellerBody, frozen=True):
    kind: Literal["shake", "rest", "stage"]
    stage: str = ""
    occurred_at: NaiveDatetime


class MoveEventBody(RequestBody, frozen=True):
    occurred_at: NaiveDatetime


class PhotoBody(UploadBody, frozen=True):
    """A file has `modified_at`, in Unix time. A frame from the live camera has `age_seconds`."""

    modified_at: Annotated[float, Field(ge=0, lt=2**36)] | None = None
    age_seconds: Annotated[float, Field(ge=0, lt=10**7)] | None = None


class ProposalsBody(LabellerBody, frozen=True):
    confirmed: PhotoIdsByLabel
    declined: PhotoIdsByLabel


class WatchBody(RequestBody, frozen=True):
    """Without a `directory`, the photos come from a browser's camera."""

    interval_minutes: float
    directory: str = ""


class ReportBody(RequestBody, frozen=True):
    format: Literal["html", "csv"]
    earlier: Comparison = None


class CreatedBatch(BaseModel):
    batch_id: int


class AddedPhoto(BaseModel):
    messages: list[str]


class AlarmsResponse(BaseModel):
    """The alarms by batch id. A batch that has ended or is deleted is absent."""

    batches: dict[int, BatchAlarms]


@router.get("/alarms")
def get_alarms(
    context: LabellerContext,
    batch_ids: Annotated[list[RowId], Query(alias="batch", max_length=MAX_POLLED_BATCHES)],
) -> AlarmsResponse:
    """Return the alarms of those of `batch_ids` that are running, whatever their task."""
    running_ids = batch_service.load_running_batch_ids(context.workspace, batch_ids)
    return AlarmsResponse(
        batches={batch_id: load_batch_alarms(context, batch_id) for batch_id in running_ids}
    )


@router.get("/batches")
def get_default_batch_page(context: LabellerContext) -> BatchPage:
    """Render the page for an address that names no batch."""
    return render_batch_page(context, None, None, DEFAULT_PHOTO_LIMIT)


@router.get("/batches/simulated")
def get_simulated_batch_page(context: LabellerContext) -> BatchPage:
    """Render the simulated batch."""
    return render_simulated_page(context)


@router.get("/batches/{batch_id}")
def get_batch_page(
    context: LabellerContext,
    batch_id: RowId,
    earlier: Comparison = None,
    photo_limit: Annotated[int, Query(ge=1)] = DEFAULT_PHOTO_LIMIT,
) -> BatchPage:
    """Render a batch beside the `earlier` one, with its newest `photo_limit` photos."""
    return render_batch_page(context, batch_id, earlier, photo_limit)


@router.post("/batches", status_code=201)
def create_batch(context: LabellerContext, body: CreateBatchBody, age: RequestAge) -> CreatedBatch:
    """Start a batch in the browser's time zone, by default at the time of the tap."""
    zone = timezone(timedelta(minutes=body.utc_offset_minutes))
    start = body.started_at.replace(tzinfo=zone) if body.started_at else datetime.now(zone) - age
    details = body.build_details(start)
    batch = batch_service.start_batch(context.workspace, context.task_name, details)
    return CreatedBatch(batch_id=batch.id)


@router.put("/batches/{batch_id}", status_code=204)
def update_batch(context: LabellerContext, batch_id: RowId, body: UpdateBatchBody) -> None:
    """Change a batch's details. A time that is not given stays as it is."""
    details = body.build_details(body.started_at, body.ended_at)
    batch_service.edit_batch(context.workspace, batch_id, details)


@router.delete("/batches/{batch_id}", status_code=204)
def delete_batch(context: VisitorContext, batch_id: RowId) -> None:
    """Delete a batch and its log. Its photos and labels stay."""
    batch_service.remove_batch(context.workspace, batch_id)


@router.put("/batches/{batch_id}/end", status_code=204)
def end_batch(context: LabellerContext, batch_id: RowId) -> None:
    """End a batch now."""
    batch_service.end_batch(context.workspace, batch_id)


@router.delete("/batches/{batch_id}/end", status_code=204)
def reopen_batch(context: LabellerContext, batch_id: RowId) -> None:
    """Make an ended batch run again."""
    batch_service.reopen_batch(context.workspace, batch_id)


@router.put("/batches/{batch_id}/steps/{step_index}", status_code=204)
def log_step(
    context: LabellerContext,
    batch_id: RowId,
    step_index: RowId,
    body: LabellerBody,
    age: RequestAge,
) -> None:
    """Log a shake (even `step_index`) or a cooling (odd), unless it is logged already."""
    events.log_step(
        context.workspace,
        batch_id,
        "rest" if step_index % 2 else "shake",
        context.resolve_labeller(body.labeller),
        _compute_tap_time(age),
        expected_step_index=step_index,
    )


@router.post("/batches/{batch_id}/marks", status_code=204)
def mark_stage(context: LabellerContext, batch_id: RowId, body: MarkBody, age: RequestAge) -> None:
    """Log that a stage has begun, unless it is marked already."""
    labeller = context.resolve_labeller(body.labeller)
    tap_time = _compute_tap_time(age)
    events.mark_stage(
        context.workspace, batch_id, body.stage, labeller, tap_time, move_existing=False
    )


@router.post("/batches/{batch_id}/events", status_code=204)
def insert_event(context: LabellerContext, batch_id: RowId, body: CreateEventBody) -> None:
    """Add a missed entry to the log. A stage that is marked already has its mark moved."""
    labeller = context.resolve_labeller(body.labeller)
    if body.kind == "stage":
        events.mark_stage(context.workspace, batch_id, body.stage, labeller, body.occurred_at)
    else:
        events.log_step(context.workspace, batch_id, body.kind, labeller, body.occurred_at)


@router.patch("/batches/{batch_id}/events/{event_id}", status_code=204)
def move_event(
    context: LabellerContext, batch_id: RowId, event_id: RowId, body: MoveEventBody
) -> None:
    """Change the time of a log entry."""
    events.move_event(context.workspace, batch_id, event_id, body.occurred_at)


@router.delete("/batches/{batch_id}/events/{event_id}", status_code=204)
def delete_event(context: LabellerContext, batch_id: RowId, event_id: RowId) -> None:
    """Remove a log entry, so that it can be restored."""
    events.delete_event(context.workspace, batch_id, event_id)


@router.post("/batches/{batch_id}/events/{event_id}/restore", status_code=204)
def restore_event(context: LabellerContext, batch_id: RowId, event_id: RowId) -> None:
    """Undo the removal of a log entry."""
    events.restore_event(context.workspace, batch_id, event_id)


@router.post("/batches/{batch_id}/photos", status_code=201)
def add_photo(
    context: LabellerContext, batch_id: RowId, body: PhotoBody, age: RequestAge
) -> AddedPhoto:
    """Add an upload to this batch, or to the one that was running when it was taken."""
    batch = batch_service.load_batch(context.workspace, batch_id)
    taken_at = None
    if body.age_seconds is not None:
        taken_at = get_utc_now() - age - timedelta(seconds=body.age_seconds)
    modified_at = UNIX_EPOCH + timedelta(seconds=body.modified_at) if body.modified_at else None
    with prefix_errors(body.name), context.uploads.consume_upload(body.path) as path:
        result = add_batch_photo(
            context.workspace,
            batch.task_name,
            batch,
            path,
            body.name,
            taken_at=taken_at,
            modified_at=modified_at,
        )
    messages = [message.with_file_name(body.name) for message in result.build_messages(batch)]
    return AddedPhoto(messages=list(map(context.translate, messages)))


@router.delete("/batches/{batch_id}/photos/{photo_id}", status_code=204)
def remove_photo(context: LabellerContext, batch_id: RowId, photo_id: RowId) -> None:
    """Take a photo out of a batch. It stays in the task."""
    batch_service.remove_batch_photo(context.workspace, batch_id, photo_id)


@router.post("/batches/{batch_id}/labels", status_code=204)
def confirm_labels(context: LabellerContext, batch_id: RowId, body: ProposalsBody) -> None:
    """Confirm or decline the labels that the stage marks propose."""
    labeller = context.resolve_labeller(body.labeller)
    confirm_label_proposals(context.workspace, batch_id, body.confirmed, body.declined, labeller)


@router.put("/batches/{batch_id}/watch", status_code=204)
def start_watch(context: LabellerContext, batch_id: RowId, body: WatchBody) -> None:
    """Expect a photo every `interval_minutes`."""
    directory = body.directory.strip().strip('"')  # Windows quotes a copied path
    if directory:  # it reads the server's files
        context.require_access(AccessLevel.ADMIN)
    batch_service.configure_batch_watch(
        context.workspace, batch_id, body.interval_minutes, Path(directory) if directory else None
    )


@router.delete("/batches/{batch_id}/watch", status_code=204)
def stop_watch(context: LabellerContext, batch_id: RowId) -> None:
    """Stop expecting photos."""
    batch_service.configure_batch_watch(context.workspace, batch_id, None)


@router.post("/batches/{batch_id}/reports", status_code=201)
def create_report(context: LabellerContext, batch_id: RowId, body: ReportBody) -> Download:
    """Write a batch's report or CSV table, for download."""
    status = load_batch_status(context.workspace, batch_id)
    batch = status.observations.batch
    earlier_status = load_comparison_status(context.workspace, batch, body.earlier)
    path = context.uploads.create_download_path(f"{batch.name}.{body.format}")
    write_batch_report(context.workspace, status, earlier_status, path, context.language)
    return Download.from_path(path)


def _compute_tap_time(age: timedelta) -> datetime | None:
    """Return None for a request that did not wait: its entry goes last, whatever the clock says."""
    return datetime.now(UTC) - age if age else None
