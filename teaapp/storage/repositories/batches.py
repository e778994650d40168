"""Batches, their process logs and their photos. Times are in UTC."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, Select, func, or_, select

from teaapp.i18n import codes
from teaapp.i18n.messages import Message, NotFoundError
from teaapp.storage.repositories.examples import Example, list_examples
from teaapp.storage.repositories.summaries import invalidate_summaries
from teaapp.storage.repositories.tasks import Task
from teaapp.storage.schema import batches, events, examples, labels, photos, shots, tasks

EventKind = Literal["shake", "rest", "stage"]
logger = logging.getLogger(__name__)


class ShakeRound(NamedTuple):
    """One round of a schedule: shaking, then cooling."""

    shake_minutes: float
    rest_minutes: float


@dataclass(frozen=True)
class Batch:
    """A green-making batch."""

    id: int
    task_name: str
    name: str
    cultivar: str
    notes: str
    schedule: tuple[ShakeRound, ...]
    utc_offset_minutes: int
    started_at: datetime
    ended_at: datetime | None = None
    watch_interval_minutes: float | None = None
    watch_directory: str | None = None
    watched_since: datetime | None = None
    watch_error: Message | None = field(default=None, compare=False)

    def to_elapsed_minutes(self, timestamp: datetime) -> float:
        """Convert a UTC `timestamp` to minutes since the batch started."""
        return (timestamp - self.started_at) / timedelta(minutes=1)

    def to_timestamp(self, minutes: float) -> datetime:
        """Convert `minutes` since the batch started to a UTC timestamp."""
        return self.started_at + timedelta(minutes=minutes)

    def to_local_time(self, timestamp: datetime) -> datetime:
        """Convert a UTC `timestamp` to the workshop's naive local time."""
        return timestamp + timedelta(minutes=self.utc_offset_minutes)

    def attach_timezone(self, time: datetime | None) -> datetime | None:
        """Give a naive `time` the batch's time zone, in which all its times are shown."""
        if time is None or time.tzinfo:
            return time
        return time.replace(tzinfo=timezone(timedelta(minutes=self.utc_offset_minutes)))


class BatchHeader(NamedTuple):
    """The fields of a batch that a list shows."""

    id: int
    name: str
    is_ended: bool


class ConfirmedLabel(NamedTuple):
    """A label that was confirmed from a stage mark."""

    id: int
    photo_id: int
    taken_at: datetime  # of the photo
    stage: str
    labeller: str
    is_undone: bool


@dataclass(frozen=True)
class BatchEvent:
    """An entry in a batch's process log."""

    id: int
    kind: EventKind
    stage: str | None  # the stage that began, if `kind` is "stage"
    occurred_at: datetime
    labeller: str = ""
    step_index: int | None = None  # orders shakes (even) and rests (odd); it may have gaps
    is_deleted: bool = False


@dataclass(frozen=True)
class BatchPhoto:
    """A photo of a batch, with its consensus label."""

    photo_id: int
    sha256: str
    taken_at: datetime
    label: str | None = None
    quality_issue: Message | None = None
    has_white_card: bool = False
    is_unlabelled: bool = True  # false also if its labels are disputed
    declined_label: str | None = None  # the label that was offered for it, and declined


_NEWEST_FIRST = (batches.c.started_at.desc(), batches.c.id.desc())


def list_batches(connection: Connection, task: Task, limit: int | None = None) -> list[Batch]:
    """Return `task`'s batches, newest first."""
    return _fetch_batches(connection, _select_batches().where(tasks.c.id == task.id).limit(limit))


def list_batch_headers(connection: Connection, task: Task) -> list[BatchHeader]:
    """Return the headers of `task`'s batches, newest first."""
    query = select(batches.c.id, batches.c.name, batches.c.ended_at.is_not(None))
    rows = connection.execute(query.filter_by(task_id=task.id).order_by(*_NEWEST_FIRST))
    return list(map(BatchHeader._make, rows.all()))


def list_overlapping_batches(
    connection: Connection, task: Task, earliest: datetime, latest: datetime
) -> list[Batch]:
    """Return the batches that ran at some time between `earliest` and `latest`."""
    ends_later = or_(batches.c.ended_at.is_(None), batches.c.ended_at >= earliest)
    query = _select_batches().where(
        tasks.c.id == task.id, batches.c.started_at <= latest, ends_later
    )
    return _fetch_batches(connection, query)


def find_previous_batch_id(connection: Connection, batch: Batch) -> int | None:
    """Return the id of the newest ended batch that started before `batch`."""
    query = select(batches.c.id).join(tasks).where(tasks.c.name == batch.task_name)
    query = query.where(batches.c.ended_at.is_not(None), batches.c.started_at < batch.started_at)
    return connection.scalar(query.order_by(*_NEWEST_FIRST).limit(1))


def list_running_batch_ids(connection: Connection, batch_ids: Sequence[int]) -> Sequence[int]:
    """Return the `batch_ids` that exist and have not ended."""
    query = select(batches.c.id).where(batches.c.id.in_(batch_ids), batches.c.ended_at.is_(None))
    return connection.scalars(query).all()


def list_watched_batch_ids(connection: Connection) -> Sequence[int]:
    """Return the running batches, of every task, that have a watched directory."""
    query = select(batches.c.id).filter_by(ended_at=None).where(batches.c.watch_folder.is_not(None))
    return connection.scalars(query.order_by(batches.c.id)).all()


def list_batch_summaries(
    connection: Connection, task: Task, *, excluded_id: int, limit: int
) -> Sequence[tuple[int, int, Any]]:
    """Return the id, revision and summary of the newest batches."""
    query = select(batches.c.id, batches.c.revision, batches.c.summary).filter_by(task_id=task.id)
    query = query.where(batches.c.id != excluded_id).order_by(*_NEWEST_FIRST).limit(limit)
    return connection.execute(query).all()


def _fetch_batches(connection: Connection, query: Select[Any]) -> list[Batch]:
    """Run `query`, skipping corrupt rows so that each fails only the calls that name its id."""
    parsed_batches = []
    for row in connection.execute(query.order_by(*_NEWEST_FIRST)):
        try:
            parsed_batches.append(_parse_batch(row))
        except (LookupError, TypeError) as error:
            logger.warning("Batch %s cannot be read: %r", row.id, error)
    return parsed_batches


def lock_batch(connection: Connection, batch_id: int, photo_ids: Sequence[int] = ()) -> Batch:
    """Lock a batch for a change, in one pass with the other batches that hold `photo_ids`."""
    other_batch_ids = connection.scalars(
        select(shots.c.batch_id).where(shots.c.photo_id.in_(photo_ids)).distinct()
    )
    invalidate_summaries(connection, batches, batches.c.id.in_([batch_id, *other_batch_ids]))
    return get_batch(connection, batch_id)


def get_batch(connection: Connection, batch_id: int) -> Batch:
    """Return a batch, or raise `NotFoundError`."""
    if not (row := connection.execute(_select_batches().where(batches.c.id == batch_id)).first()):
        raise NotFoundError(codes.BATCH_DELETED)
    return _parse_batch(row)


def _select_batches() -> Any:
    columns = (column for column in batches.c if column.name != "summary")
    return select(*columns, tasks.c.name.label("task")).join_from(batches, tasks)


def _parse_batch(row: Any) -> Batch:
    return Batch(
        id=row.id,
        task_name=row.task,
        name=row.name,
        cultivar=row.cultivar,
        notes=row.notes,
        utc_offset_minutes=row.utc_offset,
        started_at=row.started_at,
        ended_at=row.ended_at,
        watch_interval_minutes=row.watch_minutes,
        watch_directory=row.watch_folder,
        watched_since=row.watched_since,
        schedule=tuple(ShakeRound(*pair) for pair in row.schedule),
        watch_error=row.watch_problem and codes.deserialize_message(row.watch_problem),
    )


def insert_batch(connection: Connection, task: Task, **values: object) -> Batch:
    """Insert and return a batch with the column `values`."""
    insert = batches.insert().values(task_id=task.id, **values).returning(batches.c.id)
    return get_batch(connection, connection.execute(insert).scalar_one())


def update_batch(connection: Connection, batch: Batch, **values: object) -> None:
    """Set the column `values` of `batch`."""
    connection.execute(batches.update().filter_by(id=batch.id).values(values))


def delete_batch(connection: Connection, batch: Batch) -> None:
    """Delete `batch` and its events. Its photos remain in the task."""
    for table in (events, shots):
        connection.execute(table.delete().filter_by(batch_id=batch.id))
    connection.execute(batches.delete().filter_by(id=batch.id))


def insert_event(connection: Connection, batch: Batch, **values: object) -> None:
    """Add an event with the column `values` to `batch`'s log."""
    connection.execute(events.insert().values(batch_id=batch.id, **values))


def update_event(connection: Connection, event_id: int, **values: object) -> None:
    """Set the column `values` of an event."""
    connection.execute(events.update().filter_by(id=event_id).values(values))


def shift_step_indices(connection: Connection, batch: Batch, first_index: int) -> None:
    """Move the steps from `first_index` on, deleted ones too, one round later."""
    update = events.update().filter_by(batch_id=batch.id).where(events.c.step_index >= first_index)
    connection.execute(update.values(step_index=events.c.step_index + 2))


def purge_deleted_events(connection: Connection, batch: Batch, kept_count: int) -> None:
    """Permanently remove `batch`'s soft-deleted events, except the newest `kept_count`."""
    deleted = select(events.c.id).filter_by(batch_id=batch.id, deleted=True)
    oldest = deleted.order_by(events.c.id.desc()).offset(kept_count)
    connection.execute(events.delete().where(events.c.id.in_(oldest)))


def list_events(connection: Connection, task: Task, batch: Batch) -> list[BatchEvent]:
    """Return the log as it is stored, with its deleted entries: see `schedule.order_events`."""
    rows = connection.execute(select(events).filter_by(batch_id=batch.id).order_by(events.c.id))
    return [
        BatchEvent(
            row.id,
            row.kind,
            task.class_names_by_id.get(row.class_id),
            row.at,
            row.labeller,
            row.step_index,
            row.deleted,
        )
        for row in rows
    ]


def find_batch_by_photo(connection: Connection, task: Task, photo_id: int) -> Batch | None:
    """Return the batch of `task` that contains the photo, if any."""
    query = (
        _select_batches()
        .join_from(batches, shots)
        .where(tasks.c.id == task.id, shots.c.photo_id == photo_id)
    )
    row = connection.execute(query).first()
    return _parse_batch(row) if row else None


def insert_batch_photo(
    connection: Connection,
    batch: Batch,
    photo_id: int,
    taken_at: datetime,
    quality_issue: Message | None = None,
    *,
    has_white_card: bool = False,
) -> None:
    """Add a stored photo to `batch`."""
    values = {
        "at": taken_at,
        "flaw": quality_issue and codes.serialize_message(quality_issue),
        "carded": has_white_card,
    }
    connection.execute(shots.insert().values(batch_id=batch.id, photo_id=photo_id, **values))


def count_batch_photos(connection: Connection, batch: Batch) -> int:
    """Count `batch`'s photos, including trashed and unusable ones."""
    return connection.scalar(select(func.count()).where(shots.c.batch_id == batch.id)) or 0


def delete_batch_photo(connection: Connection, batch: Batch, photo_id: int) -> None:
    """Remove a photo from `batch`. It remains in the task."""
    connection.execute(shots.delete().filter_by(batch_id=batch.id, photo_id=photo_id))


def set_declined_class(
    connection: Connection, batch: Batch, photo_ids: Sequence[int], class_id: int | None
) -> None:
    """Record that the offered `class_id` was declined for `photo_ids`. None clears the record."""
    update = shots.update().filter_by(batch_id=batch.id).where(shots.c.photo_id.in_(photo_ids))
    connection.execute(update.values(declined=class_id))


def set_confirmed_label(connection: Connection, batch: Batch, photo_id: int, label_id: int) -> None:
    """Record that the photo's label `label_id` was confirmed from a stage mark."""
    update = shots.update().filter_by(batch_id=batch.id, photo_id=photo_id)
    connection.execute(update.values(confirmed_label_id=label_id))


def list_confirmed_labels(connection: Connection, task: Task, batch: Batch) -> list[ConfirmedLabel]:
    """Return the labels in `batch` that were confirmed from stage marks, undone ones included."""
    query = select(labels, shots.c.at).join(shots, shots.c.confirmed_label_id == labels.c.id)
    return [
        ConfirmedLabel(
            row.id,
            row.photo_id,
            row.at,
            task.class_names_by_id[row.class_id],
            row.labeller,
            row.undone,
        )
        for row in connection.execute(query.where(shots.c.batch_id == batch.id))
    ]


def list_photos_by_batch(
    connection: Connection,
    task: Task,
    selected_batches: Sequence[Batch],
    *,
    labelled_only: bool = False,
) -> dict[int, list[BatchPhoto]]:
    """Return photos by batch id, oldest first, without trashed or unusable ones."""
    # An outer join makes SQLite start from the batch's rows, and not from all the task's examples.
    same_example = (examples.c.task_id == task.id) & (examples.c.photo_id == shots.c.photo_id)
    query = (
        select(shots, photos.c.sha256, examples.c.class_id, examples.c.state, examples.c.binned)
        .select_from(shots.join(photos).outerjoin(examples, same_example))
        .where(shots.c.batch_id.in_([batch.id for batch in selected_batches]))
    )
    states = ("labelled",) if labelled_only else ("labelled", "unlabelled", "disputed")
    photos_by_batch: dict[int, list[BatchPhoto]] = defaultdict(list)
    for row in connection.execute(query.order_by(shots.c.at, shots.c.photo_id)):
        if row.binned or row.state not in states:
            continue
        batch_photo = BatchPhoto(
            photo_id=row.photo_id,
            sha256=row.sha256,
            taken_at=row.at,
            label=task.class_names_by_id.get(row.class_id),
            quality_issue=row.flaw and codes.deserialize_message(row.flaw),
            has_white_card=row.carded,
            is_unlabelled=row.state == "unlabelled",
            declined_label=task.class_names_by_id.get(row.declined),
        )
        photos_by_batch[row.batch_id].append(batch_photo)
    return photos_by_batch


def get_batch_examples(connection: Connection, task: Task, batch: Batch) -> dict[int, Example]:
    """Return the examples of `batch`'s photos that are not trashed, by photo id."""
    photo_id_query = select(shots.c.photo_id).filter_by(batch_id=batch.id)
    return {
        example.photo_id: example for example in list_examples(connection, task, photo_id_query)
    }


def purge_batch_photos(connection: Connection, task: Task, photo_ids: Sequence[int]) -> None:
    """Remove `photo_ids` from every batch of `task`."""
    in_task = shots.c.batch_id.in_(select(batches.c.id).filter_by(task_id=task.id))
    connection.execute(shots.delete().where(in_task, shots.c.photo_id.in_(photo_ids)))
