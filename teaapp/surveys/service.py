"""Visits to a plot: their details, and adding, analyzing and cropping their photos.

A photo is identified by `source_id`, the id of the uploaded photo, which cropping does not change.
"""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from teaapp.concurrency import parallel_map
from teaapp.i18n import codes
from teaapp.i18n.messages import ConflictError, Message, NotFoundError, UserError
from teaapp.inference.abstention import QUALITY_ISSUE_MESSAGES
from teaapp.inference.pipeline import InferenceResult, run_inference
from teaapp.labelling.service import validate_note
from teaapp.models.feature_cache import FeatureCache
from teaapp.prediction.cropping import (
    CropSelection,
    build_crop_filename,
    crop_leaf,
    is_same_leaf_crop,
)
from teaapp.prediction.service import build_prediction
from teaapp.progress import ProgressCallback
from teaapp.storage.database import sanitize_text
from teaapp.storage.repositories import labels, photo_filters, surveys
from teaapp.storage.repositories.examples import check_not_trashed, update_examples, upsert_example
from teaapp.storage.repositories.photos import (
    MAX_PHOTO_NAME_LENGTH,
    compute_sha256,
    find_photo_id,
    load_thumbnail,
    read_photo_bytes,
    store_photo,
    upsert_photo,
)
from teaapp.storage.repositories.runs import enqueue_run
from teaapp.storage.repositories.surveys import SamplingMethod, SurveyPhoto, Visit
from teaapp.storage.repositories.tasks import Task, get_task, lock_task
from teaapp.storage.workspace import Workspace
from teaapp.surveys.leaf_assessment import LeafAssessment
from teaapp.surveys.severity import DEFAULT_SEVERITY_SCALE, parse_scale
from teaapp.surveys.summary import SurveySummary, read_survey_summary
from teaapp.task_spec import SURVEY_TASK_NAME
from teaapp.tasks.names import normalize_spelling, validate_name
from teaapp.tasks.service import require_active_model
from teaapp.vision.decoding import read_photo_file

MAX_VISIT_PHOTOS = 500
PHOTO_DELETED = Message("A photo was deleted meanwhile. Nothing was saved.")
_QUALITY_ISSUE_CODES = {message.code for message in QUALITY_ISSUE_MESSAGES.values()}


class ConfirmationRequiredError(ConflictError):
    """The change would discard a person's work."""


@dataclass(frozen=True)
class VisitDetails:
    """The user-editable fields of a visit."""

    plot: str
    day: date
    sampling: SamplingMethod
    scale: str | None = None  # None: the stored visit's, or `DEFAULT_SEVERITY_SCALE`
    notes: str = ""


def load_visits(workspace: Workspace, plot: str | None = None) -> list[Visit]:
    """Return all visits, or those to `plot`, newest first."""
    with workspace.begin_read() as connection:
        return [
            visit
            for visit in surveys.list_visits(connection)
            if plot is None or _is_same_plot(visit.plot, plot)
        ]


def _is_same_plot(plot: str, other: str) -> bool:
    return normalize_spelling(plot) == normalize_spelling(other)


def find_visit(workspace: Workspace, plot: str, day: date | None = None) -> Visit:
    """Return the newest visit to `plot`, on `day` if given, or raise `NotFoundError`."""
    if visit := next(
        (visit for visit in load_visits(workspace, plot) if day in (None, visit.day)), None
    ):
        return visit
    raise NotFoundError("There is no such visit to %(name)s.", name=plot)


def save_visit(workspace: Workspace, details: VisitDetails, visit_id: int | None = None) -> Visit:
    """Create a visit, or update the one with `visit_id`."""
    with workspace.begin_write() as connection:
        lock_task(connection, SURVEY_TASK_NAME)
        return _save_details(connection, details, visit_id)


def _save_details(connection: Connection, details: VisitDetails, visit_id: int | None) -> Visit:
    """The caller has locked the task, which keeps one spelling for each plot."""
    plot = validate_name(details.plot)
    visit = None
    if details.day > date.today() + timedelta(days=1):
        raise UserError(
            "That time has not come yet, or is long past. Check the date and the clock."
        )
    others = (other.plot for other in surveys.list_visits(connection) if other.id != visit_id)
    plot = next((other for other in others if _is_same_plot(other, plot)), plot)
    scale = parse_scale(DEFAULT_SEVERITY_SCALE if details.scale is None else details.scale)
    if visit_id is not None:
        photo_ids = surveys.get_photo_ids_by_source(
            connection, surveys.get_visit(connection, visit_id)
        )
        visit = surveys.begin_visit_change(
            connection, visit_id, [*{*photo_ids, *photo_ids.values()}]
        )
        scale = visit.grade_scale if details.scale is None else scale
        _apply_visit_edit(connection, visit, plot, scale)
    values = {"day": details.day, "sampling": details.sampling, "scale": scale}
    return surveys.upsert_visit(
        connection, visit, plot=plot, notes=validate_note(details.notes), **values
    )


def _find_or_create_visit(workspace: Workspace, details: VisitDetails) -> tuple[Visit, bool]:
    """Return the newest visit that matches `details`, or a new one, and whether it is new."""
    scale = None if details.scale is None else parse_scale(details.scale)
    with workspace.begin_write() as connection:
        lock_task(connection, SURVEY_TASK_NAME)
        for visit in surveys.list_visits(connection):
            matches = (visit.day, visit.sampling) == (details.day, details.sampling)
            if (
                matches
                and scale in (None, visit.grade_scale)
                and _is_same_plot(visit.plot, details.plot)
            ):
                if details.notes:
                    return _save_details(connection, details, visit.id), False
                return visit, False
        return _save_details(connection, details, None), True


def _apply_visit_edit(
    connection: Connection, visit: Visit, plot: str, scale: tuple[float, ...]
) -> None:
    """Update the visit's photos for a new `plot` name or `scale`."""
    task = get_task(connection, SURVEY_TASK_NAME)
    photos = surveys.list_survey_photos(connection, task, visit)
    if visit.grade_scale != scale:
        summary = SurveySummary.from_photos(visit, photos, task)
        if any(leaf.has_manual_grade for leaf in summary.leaves):
            raise ConflictError(
                "You have graded leaves on this scale. Take those grades back first."
            )
        source_ids = list(surveys.list_source_ids(connection, visit))
        surveys.update_survey_photos(connection, visit, source_ids, grade=None)
    plot_filter = photo_filters.PhotoFilter(group=visit.plot)
    plot_ids = photo_filters.list_photo_ids(connection, task, plot_filter, None, 0)
    visit_photo_ids = {photo.photo_id for photo in photos} | {photo.source_id for photo in photos}
    update_examples(connection, task, list(visit_photo_ids.intersection(plot_ids)), group_name=plot)


def remove_visit(workspace: Workspace, visit_id: int) -> None:
    """Delete the visit. Its photos and their labels stay in the task."""
    with begin_visit_transaction(workspace, visit_id) as (connection, visit):
        surveys.delete_visit(connection, visit)


def check_visit_capacity(photo_count: int, photos_per_leaf: int = 1) -> None:
    """Require `photo_count` to be a multiple of `photos_per_leaf`, up to `MAX_VISIT_PHOTOS`."""
    if photo_count % photos_per_leaf:
        raise UserError(
            "%(count)s photos do not make whole leaves of %(each)s.",
            count=photo_count,
            each=photos_per_leaf,
        )
    if photo_count > MAX_VISIT_PHOTOS:
        raise UserError(
            "A visit can have at most %(limit)s photos. Make another for the rest.",
            limit=MAX_VISIT_PHOTOS,
        )


def generate_leaf_id() -> str:
    """Return a random id with which to group the photos of one leaf."""
    return secrets.token_hex(8)


def add_survey_photo(
    workspace: Workspace, visit_id: int, path: Path, name: str, leaf_id: str | None = None
) -> bool:
    """Analyze and store a photo. Return False for a duplicate, which only moves to `leaf_id`."""
    data = read_photo_file(path)
    with workspace.begin_read() as connection:  # before the file is stored, and again when locked
        source_ids = surveys.list_source_ids(connection, surveys.get_visit(connection, visit_id))
        check_visit_capacity(
            len(source_ids) + (find_photo_id(connection, compute_sha256(data)) not in source_ids)
        )
    result = run_inference(require_active_model(workspace, SURVEY_TASK_NAME), data)
    metadata = store_photo(workspace, data)
    prediction_columns = _build_prediction_columns(result)
    load_thumbnail(workspace, metadata.sha256, result.preprocessed.photo.pixels)
    with workspace.begin_write() as connection:
        task = get_task(connection, SURVEY_TASK_NAME)
        photo_id = upsert_photo(connection, workspace, metadata, name)
        visit = surveys.begin_visit_change(connection, visit_id, [photo_id])
        photo_ids = surveys.get_photo_ids_by_source(connection, visit)
        _add_example(connection, workspace, visit, photo_id, result)
        check_not_trashed(connection, task, photo_ids.get(photo_id, photo_id))  # its crop
        if photo_id not in photo_ids:
            check_visit_capacity(len(photo_ids) + 1)
            identity_columns = {
                "name": sanitize_text(name)[-MAX_PHOTO_NAME_LENGTH:],
                "leaf": sanitize_text(leaf_id or generate_leaf_id()),
            }
            surveys.insert_survey_photo(
                connection, visit, photo_id, **identity_columns, **prediction_columns
            )
        elif leaf_id:
            surveys.update_survey_photos(connection, visit, [photo_id], leaf=sanitize_text(leaf_id))
        enqueue_run(connection, task, "review")
    return photo_id not in photo_ids


def import_survey_photos(
    workspace: Workspace,
    details: VisitDetails,
    paths: Sequence[Path],
    photos_per_leaf: int,
    progress: ProgressCallback,
) -> tuple[Visit | None, list[Message]]:
    """Add `paths` to the visit that matches `details`, and return it with the problems.

    A visit is created if none matches, unless no photo can be read; the visit is then None.
    """
    check_visit_capacity(len(paths), photos_per_leaf)
    visit, is_new = _find_or_create_visit(workspace, details)
    leaf_id_prefix = generate_leaf_id()

    def add_photo(index: int) -> Message | None:
        path = paths[index]
        leaf_id = f"{leaf_id_prefix}-{index // photos_per_leaf}" if photos_per_leaf > 1 else None
        try:
            add_survey_photo(workspace, visit.id, path, path.name, leaf_id)
        except UserError as error:
            return error.message.with_file_name(str(path))
        return None

    problems = []
    for done_count, problem in enumerate(parallel_map(add_photo, range(len(paths))), 1):
        if problem:
            problems.append(problem)
        progress(done_count / len(paths))
    if is_new and len(problems) == len(paths):
        with begin_visit_transaction(workspace, visit.id) as (connection, _):
            if not surveys.list_source_ids(connection, visit):  # another process may have joined it
                surveys.delete_visit(connection, visit)
        return None, problems
    return visit, problems


def _build_prediction_columns(result: InferenceResult) -> dict[str, Any]:
    prediction = build_prediction(result, "")
    segmentation = result.preprocessed.segmentation
    has_quality_issue = prediction.message and prediction.message.code in _QUALITY_ISSUE_CODES
    # On the bush, or with several leaves, the fraction would be of all the foliage.
    is_single_leaf = segmentation.is_clear and not segmentation.has_multiple_leaves
    is_measurable = is_single_leaf and not has_quality_issue
    # A family's sentence names classes, so it is built when the visit is loaded.
    message = codes.LOW_CONFIDENCE if prediction.family_prediction else prediction.message
    return {
        "model": prediction.model_version,
        "family": prediction.family,
        "status": prediction.status,
        "chances": prediction.probabilities,
        "affected": prediction.affected_fraction if is_measurable else None,
        "message": message and codes.serialize_message(message),
    }


def _add_example(
    connection: Connection,
    workspace: Workspace,
    visit: Visit,
    photo_id: int,
    result: InferenceResult,
) -> None:
    """Add the photo to the task, grouped by plot so that no data split divides a plot."""
    task = get_task(connection, SURVEY_TASK_NAME)
    if upsert_example(connection, task, photo_id):
        update_examples(connection, task, [photo_id], group_name=visit.plot)
    check_not_trashed(connection, task, photo_id)
    # Training crops any other photo differently, and it needs the generic features too.
    preprocessed = result.preprocessed
    has_training_crop = preprocessed.roi.is_center_crop or preprocessed.segmentation.is_clear
    if has_training_crop and not result.model.skip_generic_features:
        cache = FeatureCache(
            workspace, result.selected_model.network, result.model.card.preprocessing
        )
        cache.store_features(connection, photo_id, result)


def load_survey_summary(workspace: Workspace, visit_id: int) -> SurveySummary:
    """Return the visit's leaves and statistics, from the current labels."""
    with workspace.begin_read() as connection:
        return read_survey_summary(connection, surveys.get_visit(connection, visit_id))


def load_leaf(workspace: Workspace, visit_id: int, source_id: int) -> LeafAssessment:
    """Return the assessment of the leaf that photo `source_id` shows."""
    return find_leaf(load_survey_summary(workspace, visit_id), source_id)[0]


def find_leaf(summary: SurveySummary, source_id: int) -> tuple[LeafAssessment, SurveyPhoto]:
    """Return the leaf that photo `source_id` shows, and that photo."""
    for leaf in summary.leaves:
        for survey_photo in leaf.photos:
            if survey_photo.source_id == source_id:
                return leaf, survey_photo
    raise NotFoundError(PHOTO_DELETED)


def list_outdated_photos(workspace: Workspace, summary: SurveySummary) -> list[SurveyPhoto]:
    """Return the photos of unconfirmed leaves that another model version analyzed."""
    version = require_active_model(workspace, SURVEY_TASK_NAME).card.version
    unconfirmed = (photo for leaf in summary.leaves if not leaf.confirmed for photo in leaf.photos)
    return [photo for photo in unconfirmed if photo.model_version != version]


def reanalyze_photos(
    workspace: Workspace, visit_id: int, photos: Sequence[SurveyPhoto]
) -> list[Message]:
    """Rerun the active model on `photos`. Return the errors of those left unchanged."""
    model = require_active_model(workspace, SURVEY_TASK_NAME)

    def analyze_photo(photo: SurveyPhoto) -> dict[str, Any] | Message:
        try:
            return _build_prediction_columns(
                run_inference(model, read_photo_bytes(workspace, photo.sha256))
            )
        except UserError as error:
            return error.message.with_file_name(photo.name)

    errors = []
    for photo, result in zip(photos, parallel_map(analyze_photo, photos), strict=True):
        if isinstance(result, Message):
            errors.append(result)
            continue
        with begin_visit_transaction(workspace, visit_id) as (connection, visit):
            photo_ids = surveys.get_photo_ids_by_source(connection, visit)
            if photo_ids.get(photo.source_id) == photo.photo_id:  # not cropped again meanwhile
                surveys.update_survey_photos(connection, visit, [photo.source_id], **result)
    return errors


def read_source_photo(workspace: Workspace, visit_id: int, source_id: int) -> bytes:
    """Return the bytes of the uploaded photo, before any crop."""
    load_leaf(workspace, visit_id, source_id)  # raises if the photo is not in this visit
    with workspace.begin_read() as connection:
        return read_photo_bytes(workspace, surveys.get_photo_sha256(connection, source_id))


def crop_survey_photo(
    workspace: Workspace,
    visit_id: int,
    source_id: int,
    selection: CropSelection,
    *,
    discard: bool = False,
) -> None:
    """Crop a leaf from the photo. The crop is stored as a separate photo, which takes the labels.

    A new crop of the same leaf inherits the labels and the grade. One of another leaf does not.

    Raises:
        ConfirmationRequiredError: If that would drop a label or a grade, and `discard` is false.
    """
    previous = find_leaf(load_survey_summary(workspace, visit_id), source_id)[1]
    original = read_source_photo(workspace, visit_id, source_id)
    data = crop_leaf(original, selection)
    try:
        previous_crop = (
            None if previous.photo_id == source_id else read_photo_bytes(workspace, previous.sha256)
        )
        is_same_leaf = is_same_leaf_crop(original, previous_crop, data)
    except UserError:  # the previous crop's file is damaged
        is_same_leaf = compute_sha256(data) == previous.sha256
    if not (is_same_leaf or discard):
        _check_unreviewed(previous)  # before the file is stored, and again when locked
    result = run_inference(require_active_model(workspace, SURVEY_TASK_NAME), data)
    metadata = store_photo(workspace, data)
    prediction_columns = _build_prediction_columns(result)
    with workspace.begin_write() as connection:
        task = get_task(connection, SURVEY_TASK_NAME)
        crop_id = upsert_photo(connection, workspace, metadata, build_crop_filename(previous.name))
        visit = surveys.begin_visit_change(connection, visit_id, [crop_id])
        current = find_leaf(read_survey_summary(connection, visit), source_id)[1]
        is_same_leaf = current.photo_id == crop_id or (
            is_same_leaf and current.photo_id == previous.photo_id
        )
        if not (is_same_leaf or discard):
            _check_unreviewed(current)
        _add_example(connection, workspace, visit, crop_id, result)
        grade = current.grade if is_same_leaf else None
        surveys.update_survey_photos(
            connection, visit, [source_id], photo_id=crop_id, grade=grade, **prediction_columns
        )
        if is_same_leaf and _copy_labels(connection, task, current.photo_id, crop_id):
            enqueue_run(connection, task, "quick")
        enqueue_run(connection, task, "review")


def _check_unreviewed(photo: SurveyPhoto) -> None:
    if photo.label or photo.is_disputed or photo.grade:
        raise ConfirmationRequiredError(
            Message(
                "The diagnosis and the grade may be of another leaf. Pick this one without them?"
            )
        )


def _copy_labels(connection: Connection, task: Task, from_id: int, to_id: int) -> list[int]:
    """Append the labels that photo `to_id` lacks, with their labellers. Return the new ids."""
    histories = labels.get_label_histories(connection, task, [from_id, to_id])
    existing = {(event.labeller, event.created_at) for event in histories[to_id]}
    missing = [
        event for event in histories[from_id] if (event.labeller, event.created_at) not in existing
    ]
    return labels.insert_label_events(connection, task, [(to_id, event) for event in missing])


@contextmanager
def begin_visit_transaction(
    workspace: Workspace, visit_id: int
) -> Iterator[tuple[Connection, Visit]]:
    """Yield a write transaction and the visit, which is locked."""
    with workspace.begin_write() as connection:
        yield connection, surveys.begin_visit_change(connection, visit_id)
