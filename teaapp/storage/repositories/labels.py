"""The append-only label history of each photo, and the notes on it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

from sqlalchemy import Connection, bindparam, case, func, select

from teaapp.storage.consensus import LabelEvent, LabelSource, get_active_labels, resolve_consensus
from teaapp.storage.database import MAX_VALUES_PER_QUERY
from teaapp.storage.repositories.examples import begin_example_change
from teaapp.storage.repositories.tasks import Task
from teaapp.storage.schema import examples, get_utc_now, labels, notes
from teaapp.text import normalize_name

# `LabelEvent.author`, as an SQL expression.
LABEL_AUTHOR = case((labels.c.source == "import", ""), else_=labels.c.labeller)


@dataclass(frozen=True)
class Note:
    """A labeller's free text about a photo."""

    id: int
    labeller: str
    text: str

    def is_written_by(self, name: str) -> bool:
        """Return whether `name`, in any letter case, is the note's labeller."""
        return normalize_name(self.labeller) == normalize_name(name)


def insert_labels(
    connection: Connection,
    task: Task,
    photo_ids: Sequence[int],
    label: str | None,
    *,
    labeller: str,
    source: LabelSource,
    model_version: str | None = None,
    unusable: bool = False,
    overrides_earlier: bool = False,
) -> list[int]:
    """Give each of `photo_ids` the same label, and return the new label ids."""
    event = LabelEvent(0, label, unusable, labeller, source, overrides_earlier, get_utc_now())
    return insert_label_events(
        connection, task, [(photo_id, event) for photo_id in photo_ids], model_version
    )


def insert_label_events(
    connection: Connection,
    task: Task,
    events: Sequence[tuple[int, LabelEvent]],
    model_version: str | None = None,
) -> list[int]:
    """Append (photo id, event) pairs in order, and return their new ids. `event.id` is ignored."""
    photo_ids = [photo_id for photo_id, _ in events]
    begin_example_change(connection, task, photo_ids)
    rows = [
        {
            "task_id": task.id,
            "photo_id": photo_id,
            "class_id": task.class_ids[event.label] if event.label else None,
            "labeller": event.labeller,
            "source": event.source,
            "unusable": event.unusable,
            "settles": event.overrides_earlier,
            "created_at": event.created_at,
            "model": model_version,
        }
        for photo_id, event in events
    ]
    statement = labels.insert().returning(labels.c.id, sort_by_parameter_order=True)
    label_ids = list(connection.scalars(statement, rows)) if rows else []
    update_consensus(connection, task, photo_ids)
    return label_ids


def mark_labels_undone(
    connection: Connection, task: Task, label_ids: Sequence[int], only_by: str | None = None
) -> None:
    """Drop `label_ids` from their histories. With `only_by`, skip other labellers' labels."""
    for chunk in batched(label_ids, MAX_VALUES_PER_QUERY):
        is_in_chunk = labels.c.id.in_(chunk)
        photo_ids = connection.scalars(select(labels.c.photo_id).where(is_in_chunk)).all()
        begin_example_change(connection, task, photo_ids)
        statement = labels.update().where(labels.c.task_id == task.id, is_in_chunk)
        if only_by:
            labeller = resolve_labeller_name(only_by, list_labellers(connection, task))
            statement = statement.where(labels.c.labeller == labeller)
        changed_ids = connection.scalars(statement.values(undone=True).returning(labels.c.photo_id))
        update_consensus(connection, task, changed_ids.all())


def get_label_histories(
    connection: Connection, task: Task, photo_ids: Sequence[int]
) -> dict[int, list[LabelEvent]]:
    """Return each photo's events, oldest first. Any other key gives an empty list."""
    histories: dict[int, list[LabelEvent]] = defaultdict(list)
    query = select(labels).filter_by(task_id=task.id, undone=False).order_by(labels.c.id)
    for chunk in batched(photo_ids, MAX_VALUES_PER_QUERY):
        for row in connection.execute(query.where(labels.c.photo_id.in_(chunk))):
            label = task.class_names_by_id.get(row.class_id)
            event = LabelEvent(
                row.id, label, row.unusable, row.labeller, row.source, row.settles, row.created_at
            )
            histories[row.photo_id].append(event)
    return histories


def update_consensus(connection: Connection, task: Task, photo_ids: Sequence[int]) -> None:
    """Store each photo's consensus in `examples`, so that a list need not read every history."""
    histories = get_label_histories(connection, task, photo_ids)
    rows = []
    for photo_id in photo_ids:
        state, label = resolve_consensus(histories[photo_id])
        active_labels = get_active_labels(histories[photo_id])
        manual_label_ids = [event.id for event in active_labels if not event.is_imported]
        rows.append(
            {
                "target_id": photo_id,
                "state": state,
                "class_id": task.class_ids[label] if label else None,
                "checked": any(event.source == "review" for event in active_labels),
                "correction": max(manual_label_ids, default=None),
                "suspicion": None,
            }
        )
    if rows:
        statement = examples.update().filter_by(task_id=task.id, photo_id=bindparam("target_id"))
        connection.execute(statement, rows)


def update_class_consensus(connection: Connection, task: Task, class_names: Sequence[str]) -> None:
    """Recompute the photos ever labelled one of `class_names`, after a merge or its reversal."""
    has_class = labels.c.class_id.in_([task.class_ids[name] for name in class_names])
    photo_ids = connection.scalars(select(labels.c.photo_id).where(has_class).distinct()).all()
    for chunk in batched(photo_ids, MAX_VALUES_PER_QUERY):
        update_consensus(connection, task, chunk)


def list_labellers(connection: Connection, task: Task) -> list[str]:
    """Return the sorted names of everyone who has given or imported a label."""
    query = select(labels.c.labeller).filter_by(task_id=task.id).distinct()
    return sorted(connection.scalars(query))


def list_label_authors(connection: Connection, task: Task) -> list[str]:
    """Return the sorted names that labels are credited to: see `LabelEvent.author`."""
    query = select(LABEL_AUTHOR).where(labels.c.task_id == task.id).distinct()
    return sorted(connection.scalars(query))


def resolve_labeller_name(name: str, known_names: Sequence[str]) -> str:
    """Return `name` as `known_names` spells it, or unchanged if it is new."""
    if name in known_names:
        return name
    normalized_name = normalize_name(name)
    return next((known for known in known_names if normalize_name(known) == normalized_name), name)


def list_multi_author_photo_ids(connection: Connection, task: Task) -> Sequence[int]:
    """Return the sorted ids of the photos, outside the bin, that several authors have labelled."""
    multi_author_query = (
        select(labels.c.photo_id)
        .filter_by(task_id=task.id)
        .group_by(labels.c.photo_id)
        .having(func.min(LABEL_AUTHOR) != func.max(LABEL_AUTHOR))
    )
    trashed_query = select(examples.c.photo_id).filter_by(task_id=task.id, binned=True)
    photo_ids = set(connection.scalars(multi_author_query))
    return sorted(photo_ids.difference(connection.scalars(trashed_query)))


def insert_note(connection: Connection, task: Task, photo_id: int, text: str, labeller: str) -> int:
    """Add a note to a photo, and return the note's id."""
    values = {"task_id": task.id, "photo_id": photo_id, "text": text, "labeller": labeller}
    return int(connection.scalars(notes.insert().values(values).returning(notes.c.id)).one())


def find_note(connection: Connection, task: Task, note_id: int) -> Note | None:
    """Return the note `note_id` of `task`, or None if there is none."""
    row = connection.execute(select(notes).filter_by(task_id=task.id, id=note_id)).first()
    return Note(row.id, row.labeller, row.text) if row else None


def delete_note(connection: Connection, task: Task, note_id: int) -> None:
    """Delete the note `note_id` of `task`, if it exists."""
    connection.execute(notes.delete().filter_by(task_id=task.id, id=note_id))


def get_notes(
    connection: Connection, task: Task, photo_ids: Sequence[int]
) -> dict[int, list[Note]]:
    """Return each photo's notes, oldest first. Any other key gives an empty list."""
    notes_by_photo: dict[int, list[Note]] = defaultdict(list)
    query = select(notes).filter_by(task_id=task.id).order_by(notes.c.id)
    for chunk in batched(photo_ids, MAX_VALUES_PER_QUERY):
        for row in connection.execute(query.where(notes.c.photo_id.in_(chunk))):
            notes_by_photo[row.photo_id].append(Note(row.id, row.labeller, row.text))
    return notes_by_photo
