"""Filtered and ordered lists of a task's photos, for the Label and Photos pages and exports."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Connection, func, select

from teaapp.storage.consensus import LabelState
from teaapp.storage.repositories.labels import LABEL_AUTHOR
from teaapp.storage.repositories.photos import get_photo_names
from teaapp.storage.repositories.tasks import Task
from teaapp.storage.schema import examples, labels, photos

# useful: by active-learning priority, then least confident first.
# suspect: highest label error score first.
# twins: only near-duplicates, group by group.
PhotoOrder = Literal["newest", "oldest", "useful", "suspect", "twins"]
_PhotoIds = Annotated[tuple[Annotated[int, Field(ge=0, lt=2**31)], ...], Field(max_length=10_000)]
_TIMESTAMP = func.coalesce(photos.c.taken_at, photos.c.added_at)
_SORT_COLUMNS: dict[PhotoOrder, tuple[Any, ...]] = {
    "newest": (examples.c.photo_id.desc(),),
    "oldest": (examples.c.photo_id,),
    "useful": (
        examples.c.priority.nulls_last(),
        examples.c.chance.nulls_last(),
        examples.c.photo_id,
    ),
    "suspect": (examples.c.suspicion.desc().nulls_last(), examples.c.photo_id),
    "twins": (examples.c.twin, examples.c.photo_id),
}


class PhotoFilter(BaseModel, frozen=True):
    """Which photos to list, and in what order. A field that is None matches every photo."""

    state: LabelState | None = None
    label: str | None = None  # a class's current or former name
    group: str | None = None
    labeller: str | None = None
    excluded_labeller: str | None = None  # matches photos that only others have labelled
    since: date | None = None
    until: date | None = None  # inclusive
    agrees_with_model: bool | None = None
    needs_review: bool = False  # has a label error score, and no review
    trashed: bool = False
    included_ids: _PhotoIds | None = None
    excluded_ids: _PhotoIds = ()
    order: PhotoOrder = "newest"


@dataclass(frozen=True)
class PhotoRow:
    """A photo's consensus label in one task, and the model's cached suggestion."""

    photo_id: int
    sha256: str
    name: str
    timestamp: datetime  # when it was taken, or else added
    state: LabelState
    label: str | None
    group: str | None
    split: str | None
    suggestion: str | None
    confidence: float | None  # the probability of `suggestion`
    suggestion_model_version: str | None
    label_error_score: float | None
    duplicate_group: int | None


def count_photos(connection: Connection, task: Task, photo_filter: PhotoFilter) -> int:
    """Return how many photos match `photo_filter`."""
    query = select(func.count()).where(*_build_conditions(task, photo_filter))
    return connection.execute(query).scalar_one()


def list_photo_ids(
    connection: Connection,
    task: Task,
    photo_filter: PhotoFilter,
    limit: int | None = None,
    offset: int = 0,
) -> Sequence[int]:
    """Return the ids of the photos that match `photo_filter`, in its order."""
    query = select(examples.c.photo_id).where(*_build_conditions(task, photo_filter))
    query = query.order_by(*_SORT_COLUMNS[photo_filter.order])
    return connection.scalars(query.limit(limit).offset(offset)).all()


def list_photo_rows(connection: Connection, task: Task, photo_ids: Sequence[int]) -> list[PhotoRow]:
    """Return the existing rows of `photo_ids`, in order. Pass at most `MAX_VALUES_PER_QUERY`."""
    query = select(examples, photos.c.sha256, _TIMESTAMP.label("timestamp")).join(photos)
    query = query.where(examples.c.task_id == task.id, examples.c.photo_id.in_(photo_ids))
    rows_by_id = {row.photo_id: row for row in connection.execute(query)}
    names_by_id = get_photo_names(connection, photo_ids)
    return [
        PhotoRow(
            photo_id=row.photo_id,
            sha256=row.sha256,
            name=names_by_id.get(row.photo_id, ""),
            timestamp=row.timestamp,
            state=row.state,
            label=task.class_names_by_id.get(row.class_id),
            group=row.group_name,
            split=row.split,
            suggestion=task.class_names_by_id.get(row.guess_id),
            confidence=row.chance,
            suggestion_model_version=row.guessed_by,
            label_error_score=row.suspicion,
            duplicate_group=row.twin,
        )
        for row in (rows_by_id[photo_id] for photo_id in photo_ids if photo_id in rows_by_id)
    ]


def list_group_names(connection: Connection, task: Task) -> list[str]:
    """Return the sorted names of the groups that the task's photos are in."""
    query = select(examples.c.group_name).filter_by(task_id=task.id).distinct()
    return sorted(filter(None, connection.scalars(query)))


def get_representative_photo_hashes(connection: Connection, task: Task) -> dict[str, str]:
    """Return, for each class with photos, the hash of the one with the lowest label error score."""
    columns = examples.c
    query = select(photos.c.sha256).join(examples).limit(1)
    query = query.where(columns.task_id == task.id, columns.state == "labelled", ~columns.binned)
    hashes_by_class = {}
    for class_name in task.classes:
        class_query = query.where(columns.class_id == task.class_ids[class_name])
        scored_query = class_query.where(columns.suspicion.is_not(None)).order_by(columns.suspicion)
        if sha256 := connection.scalar(scored_query) or connection.scalar(class_query):
            hashes_by_class[class_name] = sha256
    return hashes_by_class


def _build_conditions(task: Task, photo_filter: PhotoFilter) -> Iterator[ColumnElement[bool]]:
    columns = examples.c
    yield columns.task_id == task.id
    yield columns.binned == photo_filter.trashed
    if photo_filter.state:
        yield columns.state == photo_filter.state
    if photo_filter.label:
        yield columns.state == "labelled"
        yield columns.class_id == task.class_ids.get(task.resolve_class_name(photo_filter.label), 0)
    if photo_filter.group:
        yield columns.group_name == photo_filter.group
    if photo_filter.labeller is not None:
        yield _build_author_condition(task, photo_filter.labeller)
    if photo_filter.excluded_labeller is not None:
        yield columns.state != "unlabelled"
        yield ~_build_author_condition(task, photo_filter.excluded_labeller)
    if photo_filter.since or photo_filter.until:
        start = datetime.combine(photo_filter.since or date.min, time.min)
        end = datetime.combine(photo_filter.until or date.max, time.max)
        yield columns.photo_id.in_(select(photos.c.id).where(_TIMESTAMP.between(start, end)))
    if photo_filter.agrees_with_model is True:
        yield columns.guess_id == columns.class_id
    if photo_filter.agrees_with_model is False:
        yield columns.guess_id != columns.class_id
    if photo_filter.needs_review:
        yield columns.suspicion.is_not(None)
        yield ~columns.checked
    if photo_filter.order == "twins":
        yield columns.twin.is_not(None)
    if photo_filter.included_ids is not None:
        yield columns.photo_id.in_(photo_filter.included_ids)
    if photo_filter.excluded_ids:
        yield columns.photo_id.not_in(photo_filter.excluded_ids)


def _build_author_condition(task: Task, author: str) -> ColumnElement[bool]:
    query = select(labels.c.photo_id).filter_by(task_id=task.id, undone=False)
    if author:  # redundant, but lets the database use the index on `labeller`
        query = query.filter_by(labeller=author)
    return examples.c.photo_id.in_(query.where(LABEL_AUTHOR.in_([author])))
