"""A batch's event log: each shake and rest, and the marks at which a stage began.

An event without a time occurs now, and is ordered last even if the clock was set back. An explicit
time must lie between those of the adjacent events. A naive time is in the batch's time zone.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import Connection

from teaapp.batches.mark_labels import begin_mark_change
from teaapp.batches.schedule import compute_step_start_minutes, order_events
from teaapp.batches.service import begin_batch_change, is_within_batch, load_event_log
from teaapp.batches.timestamps import normalize_timestamp
from teaapp.i18n.messages import ConflictError, Message, NotFoundError, UserError, check_choice
from teaapp.storage.repositories import batches
from teaapp.storage.repositories.batches import Batch, BatchEvent, EventKind
from teaapp.storage.repositories.tasks import Task, get_task
from teaapp.storage.schema import get_utc_now
from teaapp.storage.workspace import Workspace
from teaapp.tasks.names import build_class_spellings, normalize_spelling, validate_labeller

MAX_EVENTS = 200
DUPLICATE_STEP_WINDOW = timedelta(minutes=1)  # a repeat within this is a duplicate, not a new round
STEPS_OUT_OF_ORDER = Message("That would put the steps out of order.")
MARKS_OUT_OF_ORDER = Message(
    "Stages only advance. Take the wrong mark back, or add this one to the log at a time between "
    "its neighbours."
)


def load_log_entries(workspace: Workspace, batch_id: int) -> list[BatchEvent]:
    """Return the log, with the deleted entries that no other has replaced."""
    with workspace.begin_read() as connection:
        batch = batches.get_batch(connection, batch_id)
        task = get_task(connection, batch.task_name)
        stored = batches.list_events(connection, task, batch)
    log = order_events(stored, task.classes)
    deleted = [event for event in stored if event.is_deleted and not _is_replaced(event, log)]
    return sorted(log + deleted, key=lambda event: event.occurred_at)


def log_step(
    workspace: Workspace,
    batch_id: int,
    kind: EventKind,
    labeller: str = "",
    at: datetime | None = None,
    expected_step_index: int | None = None,
) -> None:
    """Log that a shake or a rest began.

    Do nothing if `expected_step_index` is already logged, as after a double tap or on two phones.
    """
    with begin_batch_change(workspace, batch_id) as (connection, task, batch):
        log = load_event_log(connection, task, batch)
        time = _resolve_time(batch, at)
        last_step_index = max(compute_step_start_minutes(batch, log), default=-1)
        if expected_step_index is not None and expected_step_index <= last_step_index:
            return
        steps = [event for event in log if event.kind != "stage"]
        position = len(steps) if at is None else _find_position(steps, kind, time)
        earlier, later = steps[:position], steps[position:]
        if any(
            other.kind == kind and abs(other.occurred_at - time) < DUPLICATE_STEP_WINDOW
            for other in earlier[-1:] + later[:1]
        ):
            raise ConflictError("That step is in the log already.")
        index = (earlier[-1].step_index or 0) + 1 if earlier else 0
        if index % 2 != (kind == "rest"):  # the preceding step was not logged
            index += 1
        if later and (next_index := later[0].step_index or 0) <= index:
            batches.shift_step_indices(connection, batch, next_index)
        if at:
            time = _validate_event_time(time, earlier, [], STEPS_OUT_OF_ORDER)
        _add_event(connection, batch, log, labeller, at=time, kind=kind, step_index=index)


def mark_stage(
    workspace: Workspace,
    batch_id: int,
    stage: str,
    labeller: str = "",
    at: datetime | None = None,
    *,
    move_existing: bool = True,
) -> None:
    """Log that `stage` began. An existing mark of it is moved, or left if not `move_existing`."""
    with begin_mark_change(workspace, batch_id) as (connection, task, batch):
        spellings = build_class_spellings(task.name, task.classes, task.class_aliases)
        stage = spellings.get(normalize_spelling(stage), stage)
        check_choice([stage], task.classes)
        stored = batches.list_events(connection, task, batch)
        existing = [event for event in stored if event.stage == stage and not event.is_deleted]
        if existing and not move_existing:
            return
        log = order_events([event for event in stored if event not in existing], task.classes)
        time = _resolve_time(batch, at)
        earlier, later = _split_marks(task, log, stage)
        if at:
            time = _validate_event_time(time, earlier, later, MARKS_OUT_OF_ORDER)
        elif later:
            raise UserError(MARKS_OUT_OF_ORDER)
        for duplicate in existing[1:]:  # of classes that have been merged
            batches.update_event(connection, duplicate.id, deleted=True)
        if existing:
            batches.update_event(
                connection, existing[0].id, at=time, labeller=validate_labeller(labeller)
            )
        else:
            _add_event(
                connection,
                batch,
                log,
                labeller,
                at=time,
                kind="stage",
                class_id=task.class_ids[stage],
            )


def move_event(workspace: Workspace, batch_id: int, event_id: int, at: datetime) -> None:
    """Change an event's time to `at`, which must keep the log in order."""
    with begin_mark_change(workspace, batch_id) as (connection, task, batch):
        event, others = _get_event(connection, task, batch, event_id)
        time = _resolve_time(batch, at)
        if event.is_deleted:
            raise ConflictError("That entry has been removed. Undo that first.")
        if time == event.occurred_at.replace(second=0, microsecond=0):
            return
        time = _validate_event_time(time, *_split_log(task, others, event), _get_order_error(event))
        batches.update_event(connection, event_id, at=time)


def delete_event(workspace: Workspace, batch_id: int, event_id: int) -> None:
    """Soft-delete an event, and undo the labels that only it supported."""
    with begin_mark_change(workspace, batch_id) as (connection, task, batch):
        _get_event(connection, task, batch, event_id)
        batches.purge_deleted_events(connection, batch, MAX_EVENTS)
        batches.update_event(connection, event_id, deleted=True)


def restore_event(workspace: Workspace, batch_id: int, event_id: int) -> None:
    """Undo `delete_event`, with the labels that went with a mark."""
    with begin_mark_change(workspace, batch_id, restore_labels=True) as (connection, task, batch):
        event, others = _get_event(connection, task, batch, event_id)
        if not event.is_deleted:
            return
        if _is_replaced(event, others):
            raise ConflictError("Another entry has replaced that one. Remove it first.")
        earlier, _ = _split_log(task, others, event)
        newer = [
            other
            for other in earlier
            if other.id > event.id and other.occurred_at > event.occurred_at
        ]
        _validate_event_time(event.occurred_at, newer, [], _get_order_error(event))
        _check_capacity(others)
        batches.update_event(connection, event_id, deleted=False)


def _get_event(
    connection: Connection, task: Task, batch: Batch, event_id: int
) -> tuple[BatchEvent, list[BatchEvent]]:
    """Return the entry as it is stored, and the log without it."""
    stored = {event.id: event for event in batches.list_events(connection, task, batch)}
    if event_id not in stored:
        raise NotFoundError("The log has no entry %(id)s.", id=event_id)
    return stored.pop(event_id), order_events(list(stored.values()), task.classes)


def _is_replaced(event: BatchEvent, log: Sequence[BatchEvent]) -> bool:
    return any((other.stage, other.step_index) == (event.stage, event.step_index) for other in log)


def _resolve_time(batch: Batch, at: datetime | None) -> datetime:
    time = normalize_timestamp(batch.attach_timezone(at))
    if (at or batch.ended_at) and not is_within_batch(batch, time):
        raise UserError("That time is before the batch started, or after it ended.")
    return time


def _find_position(steps: Sequence[BatchEvent], kind: EventKind, time: datetime) -> int:
    """Return how many of `steps` precede a new one at `time`."""
    position = sum(step.occurred_at <= time for step in steps)
    if position < len(steps):
        expected_kind = "rest" if position and steps[position - 1].kind == "shake" else "shake"
        # Typed times are whole minutes, and one in the future is wrong, so the kinds decide.
        is_ambiguous = (
            not time + DUPLICATE_STEP_WINDOW <= steps[position].occurred_at <= get_utc_now()
        )
        if is_ambiguous and kind != expected_kind == steps[position].kind:
            position += 1
    return position


def _get_order_error(event: BatchEvent) -> Message:
    return MARKS_OUT_OF_ORDER if event.stage else STEPS_OUT_OF_ORDER


def _split_log(
    task: Task, log: Sequence[BatchEvent], event: BatchEvent
) -> tuple[list[BatchEvent], list[BatchEvent]]:
    """Return the entries that must precede `event`, and those that must follow it."""
    if event.stage:
        return _split_marks(task, log, event.stage)
    steps = [other for other in log if other.kind != "stage"]
    position = sum((step.step_index or 0) < (event.step_index or 0) for step in steps)
    return steps[:position], steps[position:]


def _split_marks(
    task: Task, log: Sequence[BatchEvent], stage: str
) -> tuple[list[BatchEvent], list[BatchEvent]]:
    """Return the marks of the stages before `stage`, and of those after it."""
    if stage not in task.classes:
        return [], []
    index = task.classes.index(stage)
    earlier = [event for event in log if event.stage in task.classes[:index]]
    later = [event for event in log if event.stage in task.classes[index + 1 :]]
    return earlier, later


def _validate_event_time(
    time: datetime,
    earlier: Sequence[BatchEvent],
    later: Sequence[BatchEvent],
    error_message: Message,
) -> datetime:
    """Return `time`, moved behind any `earlier` entry of the same minute."""
    earlier_times = [event.occurred_at for event in earlier if event.occurred_at <= get_utc_now()]
    is_too_early = any(time + DUPLICATE_STEP_WINDOW <= other for other in earlier_times)
    is_too_late = any(event.occurred_at <= time for event in later)
    if is_too_early or is_too_late:
        raise UserError(error_message)
    return max([time, *earlier_times])


def _check_capacity(log: Sequence[BatchEvent]) -> None:
    if len(log) >= MAX_EVENTS:
        raise UserError("A log can have at most %(limit)s entries.", limit=MAX_EVENTS)


def _add_event(
    connection: Connection, batch: Batch, log: Sequence[BatchEvent], labeller: str, **values: object
) -> None:
    _check_capacity(log)
    batches.insert_event(connection, batch, labeller=validate_labeller(labeller), **values)
