"""A batch's status: its stage, the forecast of when it is ready, alarms and label proposals."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from teaapp.array_types import FloatArray
from teaapp.batches.estimator import (
    StageAnnotation,
    StagePosterior,
    assign_stages,
    estimate_stage_posterior,
    sample_stage_durations,
)
from teaapp.batches.history import build_stage_annotations, compute_batch_planned_durations
from teaapp.batches.observations import BatchObservations, PhotoObservation, load_observations
from teaapp.batches.schedule import ScheduleStep, compute_step_start_minutes, get_current_step
from teaapp.batches.service import PRE_START_TOLERANCE
from teaapp.batches.timestamps import MAX_CLOCK_SKEW
from teaapp.i18n import codes
from teaapp.i18n.failures import describe_failure
from teaapp.i18n.messages import Message, UserError
from teaapp.inference.artifacts import AbstentionThresholds
from teaapp.storage.repositories.batches import BatchPhoto
from teaapp.storage.schema import get_utc_now
from teaapp.storage.workspace import Workspace

FORECAST_QUANTILES = (0.1, 0.5, 0.9)
OVERDONE_PROBABILITY_THRESHOLD = 0.35  # of being past the ready stage, half a stage from now


class Forecast(NamedTuple):
    """The `FORECAST_QUANTILES` of the ready stage's onset."""

    earliest: datetime
    likely: datetime
    latest: datetime


@dataclass(frozen=True)
class Alarm:
    """An alert that is active from `due_at`."""

    kind: Literal["timer", "silence", "ready", "overdone", "error"]
    due_at: datetime  # the page runs a timer until then, even without the server
    message: Message


def load_batch_status(
    workspace: Workspace, batch_id: int, at: datetime | None = None
) -> "BatchStatus":
    """Return the batch's status as of the naive UTC time `at`; by default now, or at its end."""
    return BatchStatus.from_observations(load_observations(workspace, batch_id), at)


def poll_alarms(workspace: Workspace, batch_id: int) -> tuple["BatchStatus", list[Alarm]]:
    """Return the status and alarms. If inference fails, use the log alone and add an error."""
    try:
        status = load_batch_status(workspace, batch_id)
        alarms = status.list_alarms()
        cause = status.observations.model_error
    except Exception as error:
        observations = load_observations(workspace, batch_id, use_model=False)
        status = BatchStatus.from_observations(observations)
        cause = describe_failure(error)
        alarms = status.list_alarms()
    if cause:
        alarms.append(Alarm("error", status.as_of, cause))
    return status, alarms


@dataclass(frozen=True)
class BatchStatus:
    """The estimates for a batch as of one time, each computed on first use."""

    observations: BatchObservations
    as_of: datetime

    @classmethod
    def from_observations(cls, observations: BatchObservations, at: datetime | None = None) -> Self:
        """Build the status from the observations up to `at`; by default now, or the end."""
        if at and at < observations.batch.started_at - PRE_START_TOLERANCE:
            raise UserError("That time is before the batch started, or after it ended.")
        if at:
            events = [event for event in observations.events if event.occurred_at <= at]
            photo_observations = [
                observation
                for observation in observations.photo_observations
                if observation.photo.taken_at <= at
            ]
            return cls(
                replace(observations, events=events, photo_observations=photo_observations), at
            )
        return cls(observations, observations.batch.ended_at or get_utc_now())

    @property
    def target_stage(self) -> str | None:
        """The stage at which the batch is ready, or None if that class is retired."""
        return self.observations.ready_stage

    @cached_property
    def probabilities(self) -> dict[str, float]:
        """The posterior probability of each stage."""
        probabilities = (
            self._posterior.compute_stage_probabilities(self._elapsed_minutes).round(6).tolist()
        )
        return dict(zip(self.observations.stages, probabilities, strict=True))

    @property
    def stage(self) -> str:
        """The most probable stage."""
        return max(self.probabilities, key=self.probabilities.__getitem__)

    @cached_property
    def uncertainty_reason(self) -> Message | None:
        """Why `stage` is unreliable, or None if it is reliable."""
        card = self.observations.model_card
        is_ended = self._is_ended
        if self.observations.model_error:
            return self.observations.model_error
        if any(
            event.occurred_at > self.as_of + MAX_CLOCK_SKEW for event in self.observations.events
        ):
            return Message("The clock has been changed. Correct the newest times in the log.")
        if not card or card.synthetic_only:
            if is_ended:
                return Message("No model has learned from your leaves, so this follows the log.")
            return Message(
                "No model has learned from your leaves yet, so this mostly follows the schedule "
                "and your marks. Mark each stage as it begins, and confirm the labels."
            )
        if not card.cross_batch_validated:
            return codes.MODEL_NOT_VALIDATED
        if not self._classified_photos or self._elapsed_minutes - self._photo_minutes[
            -1
        ] > np.median(self._sampled_durations):
            if is_ended:
                return Message("The model could read no photo from near the batch's end.")
            return Message("There is no recent photo that the model can read. Take one.")
        observed_stage = np.median(self._photo_probabilities[-3:].argmax(1))
        if abs(observed_stage - self.observations.stages.index(self.stage)) >= 2:
            return Message("The newest photos disagree with your marks or the log. Check both.")
        if self.probabilities[self.stage] < AbstentionThresholds().min_confidence:
            if is_ended:
                return Message("The batch ended between two stages.")
            return Message("The batch is between two stages. Check by eye.")
        return None

    @cached_property
    def onset_times(self) -> dict[str, datetime]:
        """The median estimate of each stage's onset, past or future."""
        times = map(
            self.observations.batch.to_timestamp, self._posterior.compute_median_onsets().tolist()
        )
        return dict(zip(self.observations.stages, times, strict=True))

    @cached_property
    def forecast(self) -> Forecast | None:
        """The target stage's onset. Requires a trained model, photos and a duration prior."""
        observations = self.observations
        if (
            not observations.model_card
            or observations.model_card.synthetic_only
            or not (self._classified_photos and self._has_duration_prior)
        ):
            return None
        if self.target_stage is None:
            return None
        times = self._posterior.compute_onset_quantiles(
            observations.stages.index(self.target_stage), FORECAST_QUANTILES
        )
        return Forecast(*map(observations.batch.to_timestamp, times.tolist()))

    @property
    def scheduled_ready_at(self) -> datetime | None:
        """The target stage's onset by the schedule and the logged steps alone."""
        if self._planned_durations is None or self.target_stage is None:
            return None
        return self.observations.batch.to_timestamp(
            float(
                self._planned_durations[: self.observations.stages.index(self.target_stage)].sum()
            )
        )

    @cached_property
    def current_step(self) -> ScheduleStep | None:
        """The last logged shake or rest."""
        batch = self.observations.batch
        return get_current_step(
            batch.schedule, compute_step_start_minutes(batch, self.observations.events)
        )

    @property
    def next_step_index(self) -> int:
        """The `expected_step_index` with which to log the next step."""
        step_starts = compute_step_start_minutes(self.observations.batch, self.observations.events)
        return max(step_starts, default=-1) + 1

    def list_alarms(self) -> list[Alarm]:
        """Return the due and upcoming alarms of a running batch."""
        if self.observations.batch.ended_at:
            return []
        alarms = [self._build_timer_alarm(), self._build_silence_alarm(), self._build_stage_alarm()]
        return [alarm for alarm in alarms if alarm]

    def list_due_alarms(self) -> list[Alarm]:
        """Return the alarms that are active at `as_of`."""
        return [alarm for alarm in self.list_alarms() if alarm.due_at <= self.as_of]

    def list_label_proposals(self) -> list[tuple[BatchPhoto, str]]:
        """Return (photo, stage) for each unlabelled photo, from the marks and not the model."""
        observations = self.observations
        marks = build_stage_annotations(
            observations.batch, observations.stages, observations.events, [], self.as_of
        )
        photos = [
            observation.photo
            for observation in observations.photo_observations
            if observation.photo.taken_at <= self.as_of + MAX_CLOCK_SKEW
        ]
        photos = [photo for photo in photos if photo.is_unlabelled and not photo.quality_issue]
        times = [observations.batch.to_elapsed_minutes(photo.taken_at) for photo in photos]
        return [
            (photo, observations.stages[index])
            for photo, index in zip(
                photos, assign_stages(marks, self.median_stage_minutes, times), strict=True
            )
            if index is not None and observations.stages[index] != photo.declined_label
        ]

    @cached_property
    def median_stage_minutes(self) -> FloatArray:
        """The median duration in minutes of each stage but the last."""
        return np.median(self._sampled_durations, axis=0)

    @cached_property
    def annotations(self) -> list[StageAnnotation]:
        """The photo labels and stage marks, as the estimator takes them."""
        observations = self.observations
        photos = [observation.photo for observation in observations.photo_observations]
        return build_stage_annotations(
            observations.batch, observations.stages, observations.events, photos, self.as_of
        )

    def to_json(self) -> dict[str, Any]:
        """Return the fields of `teaapp batch show --json`: see docs/batches.md."""

        def format_utc(time: datetime) -> str:
            return f"{time:%Y-%m-%dT%H:%M:%S}Z"

        forecast = self.forecast
        reason = self.uncertainty_reason
        card = self.observations.model_card
        return {
            "batch": self.observations.batch.name,
            "at": format_utc(self.as_of),
            "status": "unsure" if reason else "ok",
            "stage": self.stage,
            "probabilities": self.probabilities,
            "ready": forecast
            and {name: format_utc(time) for name, time in forecast._asdict().items()},
            "ready_by_schedule": self.scheduled_ready_at and format_utc(self.scheduled_ready_at),
            "alarms": [alarm.kind for alarm in self.list_due_alarms()],
            "photos": len(self.observations.photo_observations),
            "model": card and card.version,
            "message": reason and str(reason),
        }

    def _build_timer_alarm(self) -> Alarm | None:
        if not self.current_step or self.current_step.due_minutes is None:
            return None
        message = Message("The cooling is over. Time to shake.")
        if self.current_step.kind == "shake":
            message = Message("The shaking is over. Spread the leaves to cool.")
        elif self.current_step.is_last:
            message = Message("The last cooling is over. Look at the leaves.")
        return Alarm(
            "timer", self.observations.batch.to_timestamp(self.current_step.due_minutes), message
        )

    def _build_silence_alarm(self) -> Alarm | None:
        """Ignore low-quality photos, and with a validated model out-of-distribution ones too."""
        batch = self.observations.batch
        if not (batch.watch_interval_minutes and batch.watched_since):
            return None
        usable = (
            self._classified_photos
            if self._is_model_validated
            else [
                observation
                for observation in self.observations.photo_observations
                if not observation.photo.quality_issue
            ]
        )
        times = [batch.watched_since, *(observation.photo.taken_at for observation in usable)]
        # A time from before the clock was set back would postpone the alarm.
        last_photo_time = max(
            (time for time in times if time <= self.as_of + MAX_CLOCK_SKEW),
            default=batch.started_at,
        )
        timeout = timedelta(
            minutes=batch.watch_interval_minutes + min(2 * batch.watch_interval_minutes, 5)
        )
        message = Message("Usable photos have stopped arriving. Check the camera and the light.")
        return Alarm("silence", last_photo_time + timeout, message)

    def _build_stage_alarm(self) -> Alarm | None:
        if not (
            self._is_model_validated
            and self._classified_photos
            and self.forecast
            and self.target_stage
        ):
            return None
        target = self.observations.stages.index(self.target_stage)
        reported_stage = max(self.annotations).stage_index if self.annotations else -1
        if reported_stage > target:
            return None
        if target + 1 < len(self.observations.stages):
            future_probabilities = self._posterior.compute_stage_probabilities(
                self._elapsed_minutes + np.median(self._sampled_durations[:, target]) / 2
            )
            if future_probabilities[target + 1 :].sum() >= OVERDONE_PROBABILITY_THRESHOLD:
                message = Message("The leaves will soon be overdone. Look at them now.")
                return Alarm("overdone", self.as_of, message)
        if self.forecast.likely <= self.as_of and reported_stage < target:
            return Alarm("ready", self.as_of, Message("The batch looks ready. Look at the leaves."))
        return None

    @property
    def _is_model_validated(self) -> bool:
        return bool(
            self.observations.model_card and self.observations.model_card.cross_batch_validated
        )

    @property
    def _has_duration_prior(self) -> bool:
        return self.observations.has_schedule or bool(
            np.isfinite(self.observations.historical_durations).any()
        )

    @property
    def _elapsed_minutes(self) -> float:
        return max(0, self.observations.batch.to_elapsed_minutes(self.as_of))

    @property
    def _is_ended(self) -> bool:
        ended_at = self.observations.batch.ended_at
        return ended_at is not None and ended_at <= self.as_of

    @cached_property
    def _classified_photos(self) -> list[PhotoObservation]:
        return [
            observation
            for observation in self.observations.photo_observations
            if observation.probabilities is not None
        ]

    @property
    def _photo_minutes(self) -> FloatArray:
        return np.array(
            [
                self.observations.batch.to_elapsed_minutes(observation.photo.taken_at)
                for observation in self._classified_photos
            ]
        )

    @property
    def _photo_probabilities(self) -> FloatArray:
        return np.array([observation.probabilities for observation in self._classified_photos])

    @cached_property
    def _planned_durations(self) -> FloatArray | None:
        observations = self.observations
        return (
            compute_batch_planned_durations(observations.batch, observations.events, self.as_of)
            if observations.has_schedule
            else None
        )

    @cached_property
    def _sampled_durations(self) -> FloatArray:
        return sample_stage_durations(
            self._planned_durations, self.observations.historical_durations
        )

    @cached_property
    def _posterior(self) -> StagePosterior:
        return estimate_stage_posterior(
            self._sampled_durations,
            self.annotations,
            self._photo_minutes,
            self._photo_probabilities,
            self.observations.observation_model,
            has_duration_prior=self._has_duration_prior,
        )
