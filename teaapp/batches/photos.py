"""Adding a photo to the batch that was running at its capture time."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from teaapp.batches.service import PRE_START_TOLERANCE, is_within_batch
from teaapp.batches.timestamps import MAX_CLOCK_SKEW, format_local_time
from teaapp.i18n import codes
from teaapp.i18n.messages import Message, UserError
from teaapp.inference.abstention import QUALITY_ISSUE_MESSAGES, find_input_quality_issue
from teaapp.inference.pipeline import InferenceResult, run_inference
from teaapp.models.feature_cache import FeatureCache
from teaapp.storage.repositories import batches
from teaapp.storage.repositories.batches import Batch
from teaapp.storage.repositories.examples import check_not_trashed, upsert_example
from teaapp.storage.repositories.photos import (
    compute_sha256,
    find_photo_id,
    load_thumbnail,
    store_photo,
    upsert_photo,
)
from teaapp.storage.repositories.runs import enqueue_run
from teaapp.storage.repositories.tasks import get_task
from teaapp.storage.schema import get_utc_now
from teaapp.storage.workspace import Workspace
from teaapp.tasks.service import find_active_model
from teaapp.vision.decoding import DecodedPhoto, decode_photo, read_photo_file

MAX_BATCH_PHOTOS = 2000
MAX_UTC_OFFSET = timedelta(days=1)


@dataclass(frozen=True)
class AddPhotoResult:
    """The outcome of `add_batch_photo`."""

    batch: Batch
    taken_at: datetime
    is_new: bool
    has_capture_time: bool  # False if `taken_at` is the file's modification time
    quality_issue: Message | None

    def build_messages(self, selected_batch: Batch | None) -> list[Message]:
        """Return the notices for a user who added the photo to `selected_batch`."""
        values = {"name": self.batch.name, "time": format_local_time(self.batch, self.taken_at)}
        if not self.is_new:
            return [Message("It is already in the batch %(name)s.", values)]
        messages = []
        if selected_batch and selected_batch.id != self.batch.id:
            messages.append(
                Message("It was taken at %(time)s, and so joined the batch %(name)s.", values)
            )
        if not self.has_capture_time:
            messages.append(
                Message("It has no capture time, so the file's date was used: %(time)s.", values)
            )
        if self.quality_issue:
            messages.append(self.quality_issue)
        return messages


def add_batch_photo(
    workspace: Workspace,
    task_name: str,
    selected_batch: Batch | None,
    path: Path,
    name: str,
    *,
    taken_at: datetime | None = None,
    modified_at: datetime | None = None,
) -> AddPhotoResult:
    """Add a photo to `selected_batch` if that was running then, else to the only batch that was.

    The photo's time is the first available of `taken_at`, the EXIF capture time, `modified_at`
    and the file's modification time. Both parameters are naive UTC.
    """
    data = read_photo_file(path)
    model = find_active_model(workspace, task_name)
    result = run_inference(model, data, all_features=True) if model else None
    photo = result.preprocessed.photo if result else decode_photo(data)
    modified_at = modified_at or get_modified_time(path)
    approximate_time = taken_at or _get_capture_time(photo) or modified_at
    times = {
        batch: taken_at or _get_utc_capture_time(photo, batch) or modified_at
        for batch in _list_candidates(workspace, task_name, selected_batch, approximate_time)
    }
    batch = _select_batch(times, selected_batch)
    quality_issue = get_quality_message(result) if result else None
    with workspace.begin_read() as connection:  # before the file is stored, and again when locked
        task = get_task(connection, task_name)
        photo_id = find_photo_id(connection, compute_sha256(data)) or 0
        if not batches.find_batch_by_photo(connection, task, photo_id):
            check_batch_capacity(batches.count_batch_photos(connection, batch) + 1)
    time = min(times[batch], get_utc_now())  # a camera's clock can be slightly ahead
    metadata = store_photo(workspace, data)
    load_thumbnail(workspace, metadata.sha256, photo.pixels)
    feature_cache = result and FeatureCache(
        workspace, result.selected_model.network, result.model.card.preprocessing
    )
    with workspace.begin_write() as connection:
        task = get_task(connection, task_name)
        photo_id = upsert_photo(connection, workspace, metadata, name)
        batches.lock_batch(connection, batch.id, [photo_id])
        upsert_example(connection, task, photo_id)  # locks it, so no other batch can add it now
        check_not_trashed(connection, task, photo_id)
        existing_batch = batches.find_batch_by_photo(connection, task, photo_id)
        upsert_example(connection, task, photo_id, (existing_batch or batch).name)
        if not existing_batch:
            check_batch_capacity(batches.count_batch_photos(connection, batch) + 1)
            batches.insert_batch_photo(
                connection,
                batch,
                photo_id,
                time,
                quality_issue,
                has_white_card=photo.is_white_balanced,
            )
            enqueue_run(connection, task, "review")
        if result and feature_cache:
            feature_cache.store_features(connection, photo_id, result)
    return AddPhotoResult(
        batch=existing_batch or batch,
        taken_at=time,
        is_new=not existing_batch,
        has_capture_time=bool(taken_at or photo.taken_at),
        quality_issue=quality_issue,
    )


def _list_candidates(
    workspace: Workspace, task_name: str, selected_batch: Batch | None, time: datetime
) -> list[Batch]:
    """Return the batches that can cover `time` in any time zone, or one for the error message."""
    margin = MAX_UTC_OFFSET + PRE_START_TOLERANCE
    with workspace.begin_read() as connection:
        task = get_task(connection, task_name)
        candidates = batches.list_overlapping_batches(
            connection, task, time - margin, time + margin
        )
        if selected_batch and all(batch.id != selected_batch.id for batch in candidates):
            candidates.append(batches.get_batch(connection, selected_batch.id))
        return candidates or batches.list_batches(connection, task, limit=1)


def check_batch_capacity(photo_count: int) -> None:
    """Raise `UserError` if `photo_count` exceeds `MAX_BATCH_PHOTOS`."""
    if photo_count > MAX_BATCH_PHOTOS:
        raise UserError(codes.BATCH_FULL, limit=MAX_BATCH_PHOTOS)


def get_modified_time(path: Path) -> datetime:
    """Return the file's modification time as naive UTC."""
    return datetime.fromtimestamp(path.stat().st_mtime, UTC).replace(tzinfo=None)


def get_quality_message(result: InferenceResult) -> Message | None:
    """Return why the photo is unusable for estimating the stage, or None."""
    preprocessing = result.model.card.preprocessing
    if quality_issue := find_input_quality_issue(result.preprocessed, preprocessing):
        return QUALITY_ISSUE_MESSAGES[quality_issue]
    return (
        codes.NO_LEAF
        if preprocessing.roi_kind == "leaf" and not result.preprocessed.browning
        else None
    )


def _get_capture_time(photo: DecodedPhoto) -> datetime | None:
    return photo.taken_at if photo.taken_at and 1 < photo.taken_at.year < 9999 else None


def _get_utc_capture_time(photo: DecodedPhoto, batch: Batch) -> datetime | None:
    """Return the capture time. Without an EXIF UTC offset, assume the batch's time zone."""
    if not (capture_time := _get_capture_time(photo)):
        return None
    utc_offset = photo.utc_offset
    return capture_time - (
        timedelta(minutes=batch.utc_offset_minutes) if utc_offset is None else utc_offset
    )


def _select_batch(times: dict[Batch, datetime], selected_batch: Batch | None) -> Batch:
    """Return the batch to add to. `times` has the photo's time in each candidate's time zone."""
    if not times:
        raise UserError(codes.NO_BATCHES)
    running = [batch for batch, time in times.items() if is_within_batch(batch, time)]
    preferred = next(
        (batch for batch in times if selected_batch and batch.id == selected_batch.id), None
    )
    if preferred and preferred in running:
        return preferred
    if len(running) == 1:
        return running[0]
    reference = preferred or next(iter(times))
    local_time = format_local_time(reference, times[reference])
    if running:
        raise UserError(codes.SEVERAL_BATCHES_AT_TIME, time=local_time)
    if times[reference] > get_utc_now() + MAX_CLOCK_SKEW:
        raise UserError(codes.CAPTURE_TIME_IN_FUTURE, time=local_time)
    raise UserError(codes.NO_BATCH_AT_TIME, time=local_time)
