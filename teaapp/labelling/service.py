"""Saving and undoing labels and notes. Each change of a label commits, and queues a quick fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection

from teaapp.i18n.messages import ForbiddenError, UserError
from teaapp.storage.consensus import LabelEvent, LabelSource, get_active_labels
from teaapp.storage.repositories import labels
from teaapp.storage.repositories.examples import check_not_trashed, upsert_example
from teaapp.storage.repositories.photo_filters import PhotoFilter, count_photos
from teaapp.storage.repositories.photos import (
    compute_sha256,
    find_photo_id,
    store_photo,
    upsert_photo,
)
from teaapp.storage.repositories.runs import enqueue_run
from teaapp.storage.repositories.tasks import Task, get_task
from teaapp.storage.workspace import Workspace
from teaapp.tasks.names import validate_labeller
from teaapp.tasks.service import load_task
from teaapp.vision.decoding import read_photo_file

MAX_NOTE_LENGTH = 2000  # characters


@dataclass(frozen=True)
class LabelSubmission:
    """A label as a user gives it, before validation."""

    label: str | None  # None retracts the labeller's label, unless `unusable`
    labeller: str = ""
    source: LabelSource = "page"
    model_version: str | None = None  # the version whose answer the labeller saw
    unusable: bool = False


@dataclass(frozen=True)
class SavedAnnotations:
    """The ids that `undo_labels` takes, and how many of the photos are now disputed."""

    label_ids: list[int]
    note_ids: list[int]
    disputed_count: int


def label_photo_file(
    workspace: Workspace, task_name: str, path: Path, name: str, submission: LabelSubmission
) -> None:
    """Label the photo at `path`, and store it under `name` if it is new."""
    _validate_submission(load_task(workspace, task_name), submission)
    stored_file = store_photo(workspace, read_photo_file(path))
    with workspace.begin_write() as connection:
        task = get_task(connection, task_name)
        photo_id = upsert_photo(connection, workspace, stored_file, name)
        upsert_example(connection, task, photo_id)
        check_not_trashed(connection, task, photo_id)
        labels_before = get_active_labels(_get_history(connection, task, photo_id))
        insert_submission(connection, task, [photo_id], submission)
        labels_after = get_active_labels(_get_history(connection, task, photo_id))
        if labels_before and labels_before == labels_after:
            raise UserError("That label is someone else's. Give your own to dispute it.")


def annotate_stored_photos(
    workspace: Workspace,
    task_name: str,
    photo_ids: Sequence[int],
    submission: LabelSubmission,
    note: str = "",
) -> SavedAnnotations:
    """Give all of `photo_ids` the label and any `note`, or none of them if one was deleted."""
    with workspace.begin_write() as connection:
        task = get_task(connection, task_name)
        _check_photos_exist(connection, task, photo_ids)
        note_ids = _insert_notes(connection, task, photo_ids, note, submission.labeller)
        label_ids = insert_submission(connection, task, photo_ids, submission)
        disputed = PhotoFilter(included_ids=tuple(photo_ids), state="disputed")
        return SavedAnnotations(label_ids, note_ids, count_photos(connection, task, disputed))


def undo_labels(
    workspace: Workspace,
    task_name: str,
    label_ids: Sequence[int],
    only_by: str | None = None,
    *,
    note_ids: Sequence[int] = (),
) -> None:
    """Undo `label_ids` and delete `note_ids`. With `only_by`, skip those of other labellers."""
    with workspace.begin_write() as connection:
        task = get_task(connection, task_name)
        labels.mark_labels_undone(connection, task, label_ids, only_by)
        for note_id in note_ids:
            note = labels.find_note(connection, task, note_id)
            if note and (not only_by or note.is_written_by(only_by)):
                labels.delete_note(connection, task, note_id)
        if label_ids:
            enqueue_run(connection, task, "quick")


def add_note(
    workspace: Workspace, task_name: str, photo_id: int, note: str, labeller: str
) -> list[int]:
    """Add `note` to a photo, and return the new ids: none if `note` is blank."""
    with workspace.begin_write() as connection:
        task = get_task(connection, task_name)
        _check_photos_exist(connection, task, [photo_id])
        return _insert_notes(connection, task, [photo_id], note, labeller)


def delete_note(
    workspace: Workspace, task_name: str, note_id: int, only_by: str | None = None
) -> None:
    """Delete a note, if it still exists. With `only_by`, refuse another labeller's note."""
    with workspace.begin_write() as connection:
        task = get_task(connection, task_name)
        note = labels.find_note(connection, task, note_id)
        if note and only_by is not None and not note.is_written_by(only_by):
            raise ForbiddenError("That note is someone else's. Ask them, or an admin.")
        labels.delete_note(connection, task, note_id)


def load_label_history(workspace: Workspace, task_name: str, path: Path) -> list[LabelEvent]:
    """Return the label history of the photo at `path`, oldest first."""
    sha256 = compute_sha256(read_photo_file(path))
    with workspace.begin_read() as connection:
        task = get_task(connection, task_name)
        photo_id = find_photo_id(connection, sha256)
        return _get_history(connection, task, photo_id) if photo_id else []


def validate_note(text: str) -> str:
    """Return `text` as one line of printable characters, at most `MAX_NOTE_LENGTH` long."""
    note = "".join(filter(str.isprintable, " ".join(text.split())))
    if len(note) > MAX_NOTE_LENGTH:
        raise UserError("A note can have at most %(limit)s characters.", limit=MAX_NOTE_LENGTH)
    return note


def _get_history(connection: Connection, task: Task, photo_id: int) -> list[LabelEvent]:
    return labels.get_label_histories(connection, task, [photo_id])[photo_id]


def _validate_submission(task: Task, submission: LabelSubmission) -> tuple[str | None, str]:
    """Return the class's current name, and the labeller's normalized name."""
    label = submission.label and task.resolve_class_name(submission.label)
    if label is not None and label not in task.classes:
        raise UserError("%(name)s is not a class of this task.", name=label)
    return label, validate_labeller(submission.labeller)


def _check_photos_exist(connection: Connection, task: Task, photo_ids: Sequence[int]) -> None:
    existing_count = count_photos(connection, task, PhotoFilter(included_ids=tuple(photo_ids)))
    if existing_count != len(set(photo_ids)):
        raise UserError("A photo was deleted meanwhile. Nothing was saved.")


def _insert_notes(
    connection: Connection, task: Task, photo_ids: Sequence[int], text: str, labeller: str
) -> list[int]:
    if not (note := validate_note(text)):
        return []
    labeller = validate_labeller(labeller)
    return [
        labels.insert_note(connection, task, photo_id, note, labeller) for photo_id in photo_ids
    ]


def insert_submission(
    connection: Connection, task: Task, photo_ids: Sequence[int], submission: LabelSubmission
) -> list[int]:
    """Label `photo_ids` in the caller's transaction, queue head training, and return the ids."""
    label, labeller = _validate_submission(task, submission)
    label_ids = labels.insert_labels(
        connection,
        task,
        photo_ids,
        label,
        labeller=labels.resolve_labeller_name(labeller, labels.list_labellers(connection, task)),
        source=submission.source,
        model_version=submission.model_version,
        unusable=submission.unusable,
        overrides_earlier=submission.source == "review",
    )
    enqueue_run(connection, task, "quick")
    return label_ids
