"""Loading the estimator's inputs: a batch's log, its classified photos and earlier batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from teaapp.array_types import FloatArray
from teaapp.batches.estimator import ObservationModel
from teaapp.batches.history import load_historical_durations
from teaapp.batches.service import get_ready_stage, has_schedule, load_event_log
from teaapp.batches.timestamps import MAX_CLOCK_SKEW
from teaapp.i18n.messages import Message
from teaapp.inference.artifacts import CorruptModelError, ModelCard
from teaapp.inference.ood_check import OodStatus
from teaapp.inference.predictor import Model
from teaapp.models.feature_cache import FeatureCache, UnreadablePhotosError, classify_examples
from teaapp.progress import ignore_progress
from teaapp.storage.repositories import batches
from teaapp.storage.repositories.batches import Batch, BatchEvent, BatchPhoto
from teaapp.storage.repositories.examples import Example
from teaapp.storage.repositories.tasks import Task, get_task
from teaapp.storage.repositories.versions import get_training_record
from teaapp.storage.schema import get_utc_now
from teaapp.storage.workspace import Workspace
from teaapp.tasks.service import find_active_model
from teaapp.vision.measurements import get_browning_fractions

SYNTHETIC_MODEL_STD = 1.5  # in stages
UNVALIDATED_MODEL_STD = 0.8  # in stages
OUT_OF_DISTRIBUTION_MESSAGE = Message(
    "It is unlike the photos that the model was taught. Label it to teach it."
)
AFTER_END_MESSAGE = Message("It was taken after the batch ended.")
FUTURE_TIME_MESSAGE = Message("Its time has not come yet: the clock has been changed.")
# Cached by model and classes, because the held-out set to fit grows with every labelled batch.
_OBSERVATION_MODELS: WeakKeyDictionary[Model, dict[tuple[str, ...], ObservationModel]] = (
    WeakKeyDictionary()
)


@dataclass(frozen=True)
class PhotoObservation:
    """A batch photo with its prediction and browning measurements."""

    photo: BatchPhoto
    probabilities: FloatArray | None = None  # per task class; None if the estimator ignores it
    browned_fraction: float | None = None
    edge_fraction: float | None = None
    problem: Message | None = None


@dataclass(frozen=True)
class BatchObservations:
    """Everything that a `BatchStatus` is computed from."""

    batch: Batch
    stages: tuple[str, ...]
    has_schedule: bool
    events: list[BatchEvent]
    photo_observations: list[PhotoObservation]
    model_card: ModelCard | None
    observation_model: ObservationModel
    historical_durations: FloatArray  # see `sample_stage_durations`
    ready_stage: str | None
    model_error: Message | None = None


def load_observations(
    workspace: Workspace, batch_id: int, *, use_model: bool = True
) -> BatchObservations:
    """Load a batch's observations. No photo is classified without `use_model` or a valid model."""
    with workspace.begin_read() as connection:
        batch = batches.get_batch(connection, batch_id)
        task = get_task(connection, batch.task_name)
        events = load_event_log(connection, task, batch)
        photos = batches.list_photos_by_batch(connection, task, [batch])[batch_id]
        examples = batches.get_batch_examples(connection, task, batch)
    model = None
    model_error = None
    try:
        model = find_active_model(workspace, task.name) if use_model else None
    except CorruptModelError as error:
        model_error = error.message

    photos = [photo for photo in photos if photo.photo_id in examples]
    problems = {photo.photo_id: _find_problem(batch, photo) for photo in photos}
    observations = {
        photo.photo_id: PhotoObservation(photo, problem=problems[photo.photo_id])
        for photo in photos
    }
    usable = [photo for photo in photos if not problems[photo.photo_id]]
    if model:
        for observation in _classify_photos(workspace, task, model, usable, examples):
            observations[observation.photo.photo_id] = observation
    return BatchObservations(
        batch=batch,
        stages=task.classes,
        has_schedule=has_schedule(task),
        events=events,
        photo_observations=list(observations.values()),
        model_card=model.card if model else None,
        observation_model=_get_observation_model(workspace, task, model),
        historical_durations=load_historical_durations(workspace, task, batch_id),
        ready_stage=get_ready_stage(task),
        model_error=model_error,
    )


def _find_problem(batch: Batch, photo: BatchPhoto) -> Message | None:
    if photo.taken_at > (batch.ended_at or get_utc_now()) + MAX_CLOCK_SKEW:
        return AFTER_END_MESSAGE if batch.ended_at else FUTURE_TIME_MESSAGE
    return photo.quality_issue


def _classify_photos(
    workspace: Workspace,
    task: Task,
    model: Model,
    photos: list[BatchPhoto],
    examples: dict[int, Example],
) -> list[PhotoObservation]:
    """Classify `photos` from cached features, so that a new model covers a whole batch at once."""
    if not photos:
        return []
    selected_examples = [examples[photo.photo_id] for photo in photos]
    preprocessing = model.card.preprocessing
    try:
        probabilities, ood_statuses = classify_examples(
            workspace, model, selected_examples, ignore_progress
        )
        cache = FeatureCache(workspace, model.network, preprocessing)
        features = cache.extract_features(selected_examples, ignore_progress).features
    except UnreadablePhotosError as error:
        damaged = [
            PhotoObservation(photo, problem=error.causes[photo.photo_id])
            for photo in photos
            if photo.photo_id in error.photo_ids
        ]
        readable = [photo for photo in photos if photo.photo_id not in error.photo_ids]
        return damaged + _classify_photos(workspace, task, model, readable, examples)
    fractions = np.column_stack(get_browning_fractions(features)).tolist()
    probabilities = _align_to_task_classes(task, model.classes, probabilities)
    observations = []
    for photo, row, ood_status, measured in zip(
        photos, probabilities, ood_statuses, fractions, strict=True
    ):
        is_measurable = preprocessing.roi_kind == "leaf" and not ood_status.is_rejected
        browned, edge = measured if is_measurable else (None, None)
        if ood_status is OodStatus.IN_DISTRIBUTION:
            observation = PhotoObservation(photo, row, browned, edge)
        else:
            observation = PhotoObservation(photo, None, browned, edge, OUT_OF_DISTRIBUTION_MESSAGE)
        observations.append(observation)
    return observations


def _align_to_task_classes(
    task: Task, classes: Sequence[str], probabilities: FloatArray
) -> FloatArray:
    columns = probabilities @ np.equal.outer(np.array(classes), np.array(task.classes)) + 1e-6
    return columns / columns.sum(1, keepdims=True)


def _get_observation_model(
    workspace: Workspace, task: Task, model: Model | None
) -> ObservationModel:
    if model is None:
        return ObservationModel.from_prior(len(task.classes), UNVALIDATED_MODEL_STD)
    cache = _OBSERVATION_MODELS.setdefault(model, {})
    if task.classes not in cache:
        cache[task.classes] = _fit_observation_model(workspace, task, model)
    return cache[task.classes]


def _fit_observation_model(workspace: Workspace, task: Task, model: Model) -> ObservationModel:
    with workspace.begin_read() as connection:
        out_of_fold = get_training_record(connection, task, model.card.version).out_of_fold
    if model.card.cross_batch_validated and out_of_fold:
        current = out_of_fold.select_rows(
            np.isin(np.array(out_of_fold.classes)[out_of_fold.true_indices], task.classes)
        )
        true_indices = np.array(
            [task.classes.index(out_of_fold.classes[index]) for index in current.true_indices], int
        )
        return ObservationModel.from_predictions(
            true_indices, _align_to_task_classes(task, out_of_fold.classes, current.probabilities)
        )
    std = SYNTHETIC_MODEL_STD if model.card.synthetic_only else UNVALIDATED_MODEL_STD
    return ObservationModel.from_prior(len(task.classes), std)
