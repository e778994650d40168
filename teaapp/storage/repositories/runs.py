"""The durable job queue. All of a run's state is in its row, so a worker's crash loses no job."""

import os
import platform
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from sqlalchemy import Connection, select

from teaapp.i18n import codes
from teaapp.i18n.messages import Message, NotFoundError
from teaapp.storage.database import get_database_time
from teaapp.storage.repositories.tasks import Task
from teaapp.storage.schema import runs, tasks
from teaapp.training.loss_curve import CurvePoint

RunKind = Literal["quick", "full", "review"]
TRAINING_RUN_KINDS: tuple[RunKind, ...] = ("quick", "full")
RUN_KINDS: tuple[RunKind, ...] = (*TRAINING_RUN_KINDS, "review")
# A run ends as promoted, declined, done, cancelled or failed, and may later be superseded.
ACTIVE_RUN_STATUSES = ("queued", "running")
MAX_ATTEMPTS = 3  # consecutive attempts that make no further progress
MIN_PROGRESS_GAIN = 0.01  # the least increase that counts as further progress
MAX_KEPT_RUNS = 1000  # ended runs of each kind
HEARTBEAT_TIMEOUT = timedelta(seconds=20)  # after which a run's worker is presumed dead


@dataclass(frozen=True)
class Run:
    """A queued, running or ended job."""

    id: int
    task_name: str
    kind: RunKind
    arch: str | None
    epoch_count: int | None
    status: str
    attempt_count: int  # also a fencing token: a replaced worker holds a lower count
    progress: float
    message: Message | None
    model_version: str | None
    worker_id: str | None
    training_curve: list[CurvePoint]
    remaining_seconds: float | None
    max_progress: float
    attempts_at_max_progress: int

    @property
    def is_active(self) -> bool:
        """Whether the run is queued or running."""
        return self.status in ACTIVE_RUN_STATUSES


def _select_runs() -> Any:
    return select(runs, tasks.c.name.label("task")).join(tasks)


def _parse_run(row: Any) -> Run:
    return Run(
        id=row.id,
        task_name=row.task,
        kind=row.kind,
        arch=row.arch,
        epoch_count=row.epochs,
        status=row.status,
        attempt_count=row.attempts,
        progress=row.progress,
        model_version=row.model,
        worker_id=row.worker,
        remaining_seconds=row.seconds_left,
        max_progress=row.furthest,
        attempts_at_max_progress=row.forgiven,
        message=row.message and codes.deserialize_message(row.message),
        training_curve=[CurvePoint(*point) for point in row.curve or ()],
    )


def get_run(connection: Connection, run_id: int) -> Run:
    """Return the run `run_id`, or raise `NotFoundError`."""
    row = connection.execute(_select_runs().where(runs.c.id == run_id)).first()
    if row is None:
        raise NotFoundError("Run %(id)s was deleted, with its task.", id=run_id)
    return _parse_run(row)


def list_latest_runs(
    connection: Connection, task: Task, kinds: tuple[RunKind, ...] = TRAINING_RUN_KINDS
) -> list[Run]:
    """Return the running run, or else the newest, of each of `kinds`."""
    latest_rows: list[Any] = []
    for kind in kinds:
        query = _select_runs().where(runs.c.task_id == task.id, runs.c.kind == kind)
        rows = connection.execute(query.order_by(runs.c.id.desc()).limit(2)).all()
        latest_rows += [row for row in rows if row.status == "running"] or rows[:1]
    return [_parse_run(row) for row in latest_rows]


def enqueue_run(
    connection: Connection,
    task: Task,
    kind: RunKind,
    arch: str | None = None,
    epoch_count: int | None = None,
) -> Run:
    """Queue a run, or return an identical one that has not started and so will see new labels.

    Queueing a training run also unpins the task's active model.
    """
    if kind in TRAINING_RUN_KINDS:
        connection.execute(tasks.update().filter_by(id=task.id, pinned=True).values(pinned=False))
    request = {"task_id": task.id, "kind": kind, "arch": arch, "epochs": epoch_count}
    # The lock keeps a worker from starting it before this transaction's labels are visible.
    queued_query = select(runs.c.id).filter_by(status="queued", attempts=0, **request).limit(1)
    run_id = connection.scalar(queued_query.with_for_update(skip_locked=True))
    insert = runs.insert().values(request).returning(runs.c.id)
    return get_run(connection, run_id or connection.execute(insert).scalar_one())


def list_claimable_runs(
    connection: Connection, kind: RunKind, task_name: str | None = None
) -> list[Run]:
    """Return queued and abandoned runs, oldest first, of the tasks that have none running."""
    query = (
        _select_runs()
        .where(runs.c.kind == kind, runs.c.status.in_(ACTIVE_RUN_STATUSES))
        .order_by(runs.c.id)
    )
    rows = connection.execute(query.where(tasks.c.name == task_name) if task_name else query).all()
    now = get_database_time(connection)
    # A heartbeat from the future was written before the clock was set back.
    busy_task_names = {
        row.task
        for row in rows
        if row.status == "running" and abs(now - row.heartbeat) < HEARTBEAT_TIMEOUT
    }
    return [_parse_run(row) for row in rows if row.task not in busy_task_names]


def claim_run(connection: Connection, kind: RunKind, task_name: str | None = None) -> Run | None:
    """Assign the oldest claimable run to this process, failing any that exceed `MAX_ATTEMPTS`."""
    claim_values = {
        "status": "running",
        "heartbeat": get_database_time(connection),
        "worker": f"{platform.node()}:{os.getpid()}",
    }
    while run := _lock_next_run(connection, kind, task_name):
        if run.progress >= run.max_progress + MIN_PROGRESS_GAIN:  # interrupted, not crashing
            _update_claimed_run(connection, run, furthest=run.progress, forgiven=run.attempt_count)
        elif run.attempt_count - run.attempts_at_max_progress >= MAX_ATTEMPTS:
            finish_run(connection, run, "failed", codes.TRAINING_ABANDONED)
        elif _update_claimed_run(connection, run, attempts=run.attempt_count + 1, **claim_values):
            return get_run(connection, run.id)
    return None


def _lock_next_run(connection: Connection, kind: RunKind, task_name: str | None) -> Run | None:
    """Lock the oldest claimable run, and its task so that no other worker starts a second."""
    for candidate in list_claimable_runs(connection, kind, task_name):
        query = select(runs.c.id).join(tasks).where(runs.c.id == candidate.id)
        if connection.scalar(query.with_for_update(key_share=True, skip_locked=True)):
            # Another worker may have committed a claim since the first listing.
            for run in list_claimable_runs(connection, kind, candidate.task_name):
                if run.id == candidate.id:
                    return run
    return None


def update_heartbeat(
    connection: Connection, run: Run, progress: float, message: Message | None
) -> bool:
    """Store a heartbeat. Return False if `run` was cancelled or claimed by another worker."""
    stored_message = message and codes.serialize_message(message)
    return _update_claimed_run(
        connection,
        run,
        heartbeat=get_database_time(connection),
        progress=progress,
        message=stored_message,
    )


def update_training_curve(
    connection: Connection, run: Run, curve: list[CurvePoint], remaining_seconds: float
) -> None:
    """Store a fine-tune's loss curve and its estimated remaining time."""
    _update_claimed_run(connection, run, curve=curve, seconds_left=remaining_seconds)


def has_queued_run(connection: Connection, task: Task, kind: RunKind) -> bool:
    """Return whether `task` has a queued run of `kind`."""
    return bool(
        connection.scalar(select(runs.c.id).filter_by(task_id=task.id, kind=kind, status="queued"))
    )


def finish_run(
    connection: Connection,
    run: Run,
    status: str,
    message: Message,
    model_version: str | None = None,
) -> bool:
    """End `run` with `status`. Return False if it was cancelled or claimed by another worker."""
    return _update_claimed_run(
        connection,
        run,
        status=status,
        progress=1,
        message=codes.serialize_message(message),
        model=model_version,
    )


def release_run(connection: Connection, run: Run) -> None:
    """Requeue `run` at a graceful shutdown, without counting the attempt."""
    _update_claimed_run(connection, run, status="queued", attempts=run.attempt_count - 1)


def requeue_orphaned_runs(connection: Connection, is_alive: Callable[[int], bool]) -> None:
    """Requeue the runs of this host's dead processes, without waiting for `HEARTBEAT_TIMEOUT`."""
    for run in map(
        _parse_run, connection.execute(_select_runs().where(runs.c.status == "running")).all()
    ):
        host_name, _, process_id = (run.worker_id or "").rpartition(":")
        if host_name == platform.node() and not is_alive(int(process_id)):
            _update_claimed_run(connection, run, status="queued")


def list_active_run_ids(connection: Connection) -> set[int]:
    """Return the ids of all queued and running runs."""
    return set(connection.scalars(select(runs.c.id).where(runs.c.status.in_(ACTIVE_RUN_STATUSES))))


def delete_old_runs(connection: Connection, task: Task) -> None:
    """Delete `task`'s ended runs, except the newest `MAX_KEPT_RUNS` of each kind."""
    for kind in RUN_KINDS:
        conditions = (
            runs.c.task_id == task.id,
            runs.c.kind == kind,
            runs.c.status.not_in(ACTIVE_RUN_STATUSES),
        )
        newest_first = select(runs.c.id).where(*conditions).order_by(runs.c.id.desc())
        if newest_obsolete_id := connection.scalar(newest_first.offset(MAX_KEPT_RUNS).limit(1)):
            connection.execute(runs.delete().where(*conditions, runs.c.id <= newest_obsolete_id))


def cancel_runs(connection: Connection, task: Task, kind: RunKind) -> None:
    """Cancel `task`'s active runs of `kind`. A worker notices at its next heartbeat."""
    update = (
        runs.update()
        .filter_by(task_id=task.id, kind=kind)
        .where(runs.c.status.in_(ACTIVE_RUN_STATUSES))
    )
    connection.execute(
        update.values(status="cancelled", message=codes.serialize_message(codes.TRAINING_CANCELLED))
    )


def supersede_results(connection: Connection, task: Task, message: Message) -> None:
    """Replace the results of ended runs, which describe a model that is no longer in use."""
    has_result = runs.c.status.in_(("promoted", "declined", "superseded"))
    update = runs.update().filter_by(task_id=task.id).where(has_result)
    connection.execute(update.values(status="superseded", message=codes.serialize_message(message)))


def _update_claimed_run(connection: Connection, run: Run, **values: Any) -> bool:
    """Set `values` if `run` is still active and not reclaimed. Return whether it was."""
    update = (
        runs.update()
        .filter_by(id=run.id, attempts=run.attempt_count)
        .where(runs.c.status.in_(ACTIVE_RUN_STATUSES))
    )
    return connection.execute(update.values(values)).rowcount == 1
