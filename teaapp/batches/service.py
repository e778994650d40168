"""The batch lifecycle: starting, editing, watching, ending and deleting."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

from sqlalchemy import Connection

from teaapp.batches.schedule import PAPER_SCHEDULE, order_events
from teaapp.batches.timestamps import MAX_CLOCK_SKEW, normalize_timestamp
from teaapp.i18n.messages import ConflictError, NotFoundError, UserError
from teaapp.labelling.service import validate_note
from teaapp.storage.repositories import batches
from teaapp.storage.repositories.batches import Batch, BatchEvent, BatchHeader, ShakeRound
from teaapp.storage.repositories.tasks import Task, get_task, lock_task
from teaapp.storage.schema import get_utc_now
from teaapp.storage.workspace import Workspace
from teaapp.tasks.names import parse_name_list, validate_name
from teaapp.text import normalize_name

ROUND_COUNT_RANGE = (2, 8)
DURATION_RANGE_MINUTES = (0.05, 1440)
PRE_START_TOLERANCE = timedelta(minutes=30)  # fresh leaves are photographed before the first shake


@dataclass(frozen=True)
class BatchDetails:
    """The user-editable fields of a batch."""

    name: str
    cultivar: str = ""
    notes: str = ""
    schedule: Sequence[tuple[float, float]] | None = None  # by default the paper's
    started_at: datetime | None = None  # by default now; its zone, or the machine's, is the batch's
    ended_at: datetime | None = None  # only to correct that of an ended batch


def parse_schedule(text: str) -> list[tuple[float, float]]:
    """Parse (shaking, cooling) minutes per round, written as 3/50,7/180,15/420."""
    try:
        pairs = (part.split("/") for part in parse_name_list(text))
        return [(float(shake), float(rest)) for shake, rest in pairs]
    except ValueError as error:
        raise UserError("Give each round as minutes of shaking/cooling: 3/50,7/180.") from error


def has_schedule(task: Task) -> bool:
    """Return whether the schedule applies: it requires the shipped stages, under any names."""
    return task.spec.has_schedule and task.classes == tuple(
        map(task.resolve_class_name, task.spec.class_titles)
    )


def get_ready_stage(task: Task) -> str | None:
    """Return the spec's `ready_class`, or else the last. None if it is retired."""
    name = task.resolve_class_name(task.spec.ready_class or "")
    if name in task.retired_classes:
        return None
    return name if name in task.classes else task.classes[-1]


def load_batches(workspace: Workspace, task_name: str) -> list[Batch]:
    """Return the task's batches, newest first."""
    with workspace.begin_read() as connection:
        return batches.list_batches(connection, get_task(connection, task_name))


def load_batch_headers(workspace: Workspace, task_name: str) -> list[BatchHeader]:
    """Return a lightweight header for each of the task's batches."""
    with workspace.begin_read() as connection:
        return batches.list_batch_headers(connection, get_task(connection, task_name))


def load_running_batch_ids(workspace: Workspace, batch_ids: Sequence[int]) -> Sequence[int]:
    """Return those of `batch_ids` that have not ended."""
    with workspace.begin_read() as connection:
        return batches.list_running_batch_ids(connection, batch_ids)


def load_previous_batch_id(workspace: Workspace, batch: Batch) -> int | None:
    """Return the id of the batch before `batch` in its task, or None."""
    with workspace.begin_read() as connection:
        return batches.find_previous_batch_id(connection, batch)


def load_event_log(connection: Connection, task: Task, batch: Batch) -> list[BatchEvent]:
    """Return the batch's events that are not deleted, in order."""
    return order_events(batches.list_events(connection, task, batch), task.classes)


def load_batch(workspace: Workspace, batch_id: int) -> Batch:
    """Return the batch with `batch_id`."""
    with workspace.begin_read() as connection:
        return batches.get_batch(connection, batch_id)


def find_batch(workspace: Workspace, task_name: str, name: str) -> Batch:
    """Return the task's batch called `name`, or raise `NotFoundError`."""
    if batch := match_batch_name(load_batches(workspace, task_name), name):
        return batch
    raise NotFoundError("There is no batch called %(name)s.", name=name)


def match_batch_name(candidates: Sequence[Batch], name: str) -> Batch | None:
    """Return the one of `candidates` whose normalized name matches `name`, or None."""
    return next(
        (batch for batch in candidates if normalize_name(batch.name) == normalize_name(name)), None
    )


def start_batch(workspace: Workspace, task_name: str, details: BatchDetails) -> Batch:
    """Create a batch of an ordered task. Its name must be unique in the task."""
    name = validate_name(details.name)
    with workspace.begin_write() as connection:
        task = lock_task(connection, task_name)
        if not task.ordered:
            raise UserError("Only a task whose classes follow one another has batches.")
        if match_batch_name(batches.list_batches(connection, task), name):
            raise ConflictError("There is already a batch called %(name)s.", name=name)
        start = details.started_at or datetime.now()
        values = _validate_details(task, details)
        offset = (start if start.tzinfo else start.astimezone()).utcoffset() or timedelta()
        return batches.insert_batch(
            connection, task, name=name, utc_offset=offset // timedelta(minutes=1), **values
        )


def edit_batch(workspace: Workspace, batch_id: int, details: BatchDetails) -> None:
    """Update all fields except the name, which is the group of the batch's photos."""
    with begin_batch_change(workspace, batch_id) as (connection, task, batch):
        values = _validate_details(
            task, replace(details, started_at=batch.attach_timezone(details.started_at))
        )
        if details.started_at is None:
            del values["started_at"]
        batches.update_batch(connection, batch, **values)
        if details.ended_at and batch.ended_at:
            _set_end(connection, task, batches.get_batch(connection, batch_id), details.ended_at)
        batch = batches.get_batch(connection, batch_id)
        times = [event.occurred_at for event in load_event_log(connection, task, batch)]
        times += [
            photo.taken_at
            for photo in batches.list_photos_by_batch(connection, task, [batch])[batch_id]
        ]
        times += [batch.ended_at or batch.started_at]
        if details.started_at and min(times) < batch.started_at - PRE_START_TOLERANCE:
            raise UserError("The batch has photos or a log from before that start.")


def _validate_details(task: Task, details: BatchDetails) -> dict[str, object]:
    schedule = [
        ShakeRound(*pair)
        for pair in (PAPER_SCHEDULE if details.schedule is None else details.schedule)
    ]
    if details.schedule is not None and not task.spec.has_schedule:
        raise UserError("Only the green-making stage has a schedule.")
    durations = [minutes for pair in schedule for minutes in pair]
    if not (
        ROUND_COUNT_RANGE[0] <= len(schedule) <= ROUND_COUNT_RANGE[1]
        and all(
            DURATION_RANGE_MINUTES[0] <= minutes <= DURATION_RANGE_MINUTES[1]
            for minutes in durations
        )
    ):
        raise UserError(
            "A schedule needs 2 to 8 rounds, each with minutes of shaking and of cooling, "
            "above 0 and up to a day."
        )
    return {
        "cultivar": details.cultivar.strip() and validate_name(details.cultivar),
        "notes": validate_note(details.notes),
        "schedule": schedule if task.spec.has_schedule else [],
        "started_at": normalize_timestamp(details.started_at),
    }


def is_within_batch(batch: Batch, at: datetime) -> bool:
    """Return whether the naive UTC time `at` lies in the batch, within the tolerances."""
    return (
        batch.started_at - PRE_START_TOLERANCE
        <= at
        <= (batch.ended_at or get_utc_now()) + MAX_CLOCK_SKEW
    )


def end_batch(workspace: Workspace, batch_id: int, at: datetime | None = None) -> None:
    """End the batch at `at`, by default now. For an ended batch, `at` corrects the end."""
    with begin_batch_change(workspace, batch_id) as (connection, task, batch):
        if batch.ended_at and not at:
            raise ConflictError("The batch has ended.")
        _set_end(connection, task, batch, at)


def _set_end(connection: Connection, task: Task, batch: Batch, at: datetime | None) -> None:
    """Set the end, even before some photos: a camera left running records an empty tray."""
    end = normalize_timestamp(batch.attach_timezone(at))
    times = [
        batch.started_at,
        *(event.occurred_at for event in load_event_log(connection, task, batch)),
    ]
    # A time in the future was written by a clock that has since been set back.
    if at and any(end + MAX_CLOCK_SKEW < time <= get_utc_now() for time in times):
        raise UserError("The batch has a start or a log entry from after that end.")
    start = min(end, *times) if batch.started_at > end else batch.started_at
    batches.update_batch(
        connection, batch, started_at=start, ended_at=end, watch_minutes=None, watch_folder=None
    )


def reopen_batch(workspace: Workspace, batch_id: int) -> None:
    """Undo `end_batch`."""
    with begin_batch_change(workspace, batch_id) as (connection, _, batch):
        batches.update_batch(connection, batch, ended_at=None)


def configure_batch_watch(
    workspace: Workspace,
    batch_id: int,
    interval_minutes: float | None,
    directory: Path | None = None,
) -> None:
    """Expect a photo every `interval_minutes`, from a camera or in `directory`. None stops."""
    if (
        interval_minutes is not None
        and not DURATION_RANGE_MINUTES[0] <= interval_minutes <= DURATION_RANGE_MINUTES[1]
    ):
        raise UserError("Give the minutes between photos: above 0, and up to a day.")
    if directory and not (directory := directory.expanduser().absolute()).is_dir():
        raise UserError("There is no folder at %(path)s.", path=str(directory))
    with begin_batch_change(workspace, batch_id) as (connection, _, batch):
        if batch.ended_at and interval_minutes:
            raise ConflictError("The batch has ended.")
        watch = {"watch_minutes": interval_minutes, "watch_folder": directory and str(directory)}
        batches.update_batch(
            connection, batch, watched_since=get_utc_now(), watch_problem=None, **watch
        )


def remove_batch_photo(workspace: Workspace, batch_id: int, photo_id: int) -> None:
    """Remove a photo from the batch. It stays in the task."""
    with begin_batch_change(workspace, batch_id) as (connection, _, batch):
        batches.delete_batch_photo(connection, batch, photo_id)


def remove_batch(workspace: Workspace, batch_id: int) -> None:
    """Delete the batch. Its photos and their labels stay in the task."""
    with begin_batch_change(workspace, batch_id) as (connection, _, batch):
        batches.delete_batch(connection, batch)


@contextmanager
def begin_batch_change(
    workspace: Workspace, batch_id: int, photo_ids: Sequence[int] = ()
) -> Iterator[tuple[Connection, Task, Batch]]:
    """Lock the batch. `photo_ids` are the photos whose examples the change goes on to lock."""
    with workspace.begin_write() as connection:
        batch = batches.lock_batch(connection, batch_id, photo_ids)
        yield connection, get_task(connection, batch.task_name), batch
