"""The alarm poll's response, from which a browser sounds alarms on any page."""

from datetime import timedelta

from pydantic import BaseModel

from teaapp.batches.schedule import STEP_TIMEOUT_MINUTES
from teaapp.batches.status import Alarm, BatchStatus, poll_alarms
from teaapp.i18n.failures import describe_failure
from teaapp.i18n.messages import DatabaseUnavailableError
from teaapp.storage.repositories.batches import Batch
from teaapp.storage.schema import get_utc_now
from teaapp.web.dependencies import PageContext


class ScheduledAlarm(BaseModel):
    """An alarm for a browser to sound.

    Attributes:
        key: Identifies the alarm across polls, so that a dismissal holds.
        due_in_seconds: Relative, since the browser's clock may differ. Negative if overdue.
    """

    key: str
    kind: str
    due_in_seconds: float
    text: str


class BatchAlarms(BaseModel):
    """A running batch's alarms, its `compute_status_digest`, and whether a camera should run."""

    alarms: list[ScheduledAlarm]
    digest: str
    expects_camera: bool


def load_batch_alarms(context: PageContext, batch_id: int) -> BatchAlarms:
    """Report an unreadable batch as an alarm, so that the other batches' alarms still arrive."""
    try:
        status, alarms = poll_alarms(context.workspace, batch_id)
        batch = status.observations.batch
        return BatchAlarms(
            alarms=[
                _schedule_alarm(context, batch, alarm) for alarm in alarms if not _is_expired(alarm)
            ],
            digest=compute_status_digest(status),
            expects_camera=bool(batch.watch_interval_minutes) and not batch.watch_directory,
        )
    except DatabaseUnavailableError:
        raise  # the browser then keeps the timers that it has
    except Exception as error:
        text = context.translate(describe_failure(error))
        alarm = ScheduledAlarm(key=f"{batch_id} error", kind="error", due_in_seconds=0, text=text)
        return BatchAlarms(alarms=[alarm], digest="", expects_camera=True)


def compute_status_digest(status: BatchStatus) -> str:
    """Return a value that changes when the Batch page must be rendered again."""
    observations = status.observations
    state = (
        observations.batch,
        str(observations.batch.watch_error),
        observations.model_card and observations.model_card.version,
        status.stage,
        str(status.uncertainty_reason),
        *observations.events,
        *((item.photo.photo_id, item.photo.label) for item in observations.photo_observations),
    )
    return str(hash(state))


def _is_expired(alarm: Alarm) -> bool:
    overdue_time = get_utc_now() - alarm.due_at
    return alarm.kind == "timer" and overdue_time >= timedelta(minutes=STEP_TIMEOUT_MINUTES)


def _schedule_alarm(context: PageContext, batch: Batch, alarm: Alarm) -> ScheduledAlarm:
    key = f"{batch.started_at} {batch.id} {alarm.kind}"
    if alarm.kind in ("timer", "silence"):  # these recur, and each occurrence must sound
        key += f" {alarm.due_at}"
    return ScheduledAlarm(
        key=key,
        kind=alarm.kind,
        due_in_seconds=(alarm.due_at - get_utc_now()).total_seconds(),
        text=context.translate(alarm.message.with_file_name(batch.name)),
    )
