"""Survey visits to plots, and the predictions for their photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, or_, select

from teaapp.i18n import codes
from teaapp.i18n.messages import Message, NotFoundError
from teaapp.storage.repositories.summaries import invalidate_summaries
from teaapp.storage.repositories.tasks import Task
from teaapp.storage.schema import batches, examples, findings, photos, shots, visits

SamplingMethod = Literal["random", "picked"]


@dataclass(frozen=True)
class Visit:
    """A survey of one plot on one day."""

    id: int
    plot: str
    day: date
    sampling: SamplingMethod
    grade_scale: tuple[float, ...]
    notes: str


@dataclass(frozen=True)
class SurveyPhoto:
    """A photo of a visit, with its prediction and its label."""

    source_id: int  # the photo as uploaded, which identifies this row in its visit
    photo_id: int  # the photo that was classified: the source, or a crop of it
    sha256: str
    name: str
    leaf_id: str
    grade: int | None  # the severity grade that the surveyor entered
    model_version: str
    status: str
    probabilities: dict[str, float]
    family: str | None  # the predicted family, if it was safe
    affected_fraction: float | None
    message: Message | None
    label: str | None  # the labellers' consensus
    is_disputed: bool


class VisitRow(NamedTuple):
    """A visit with its cached summary."""

    visit: Visit
    revision: int
    summary: dict[str, Any] | None  # see `summaries`


def list_visits(connection: Connection) -> list[Visit]:
    """Return all visits, newest first."""
    return [row.visit for row in list_visit_rows(connection)]


def list_visit_rows(connection: Connection) -> list[VisitRow]:
    """Return all visits with their cached summaries, newest first."""
    query = select(visits).order_by(visits.c.day.desc(), visits.c.id.desc())
    return [
        VisitRow(_parse_visit(row), row.revision, row.summary) for row in connection.execute(query)
    ]


def get_visit(connection: Connection, visit_id: int) -> Visit:
    """Return a visit, or raise `NotFoundError`."""
    if not (row := connection.execute(select(visits).filter_by(id=visit_id)).first()):
        raise NotFoundError("That visit has been deleted.")
    return _parse_visit(row)


def _parse_visit(row: Any) -> Visit:
    return Visit(row.id, row.plot, row.day, row.sampling, tuple(row.scale), row.notes)


def begin_visit_change(
    connection: Connection, visit_id: int, photo_ids: Sequence[int] = ()
) -> Visit:
    """Lock the visit and clear its summary.

    The batches and visits that hold `photo_ids` are locked with it, in the order that `locks`
    requires, so that those photos can be changed afterwards without a deadlock.
    """
    condition = visits.c.id == visit_id
    if photo_ids:
        batch_ids = select(shots.c.batch_id).where(shots.c.photo_id.in_(photo_ids))
        invalidate_summaries(connection, batches, batches.c.id.in_(batch_ids))
        visit_ids = select(findings.c.visit_id).where(findings.c.photo_id.in_(photo_ids))
        condition |= visits.c.id.in_(visit_ids)
    invalidate_summaries(connection, visits, condition)
    return get_visit(connection, visit_id)


def upsert_visit(connection: Connection, visit: Visit | None, **values: object) -> Visit:
    """Set the column `values` of `visit`, or of a new visit if it is None. Return the result."""
    if visit:
        begin_visit_change(connection, visit.id)
    statement = visits.update().filter_by(id=visit.id) if visit else visits.insert()
    visit_id = connection.execute(statement.values(values).returning(visits.c.id)).scalar_one()
    return get_visit(connection, visit_id)


def delete_visit(connection: Connection, visit: Visit) -> None:
    """Delete `visit` and its predictions. Its photos remain in the task."""
    connection.execute(findings.delete().filter_by(visit_id=visit.id))
    connection.execute(visits.delete().filter_by(id=visit.id))


def list_source_ids(connection: Connection, visit: Visit) -> set[int]:
    """Return the ids of the photos that were uploaded to `visit`."""
    return set(connection.scalars(select(findings.c.source_id).filter_by(visit_id=visit.id)))


def get_photo_ids_by_source(connection: Connection, visit: Visit) -> dict[int, int]:
    """Map each source in `visit`, trashed or not, to the photo that was classified."""
    query = select(findings.c.source_id, findings.c.photo_id).filter_by(visit_id=visit.id)
    return dict(connection.execute(query).all())


def get_photo_sha256(connection: Connection, photo_id: int) -> str:
    """Return the hash of the photo `photo_id`, which must exist."""
    return connection.execute(select(photos.c.sha256).filter_by(id=photo_id)).scalar_one()


def insert_survey_photo(
    connection: Connection, visit: Visit, photo_id: int, **values: object
) -> None:
    """Add an uncropped photo to `visit`, with the column `values`."""
    connection.execute(
        findings.insert().values(visit_id=visit.id, source_id=photo_id, photo_id=photo_id, **values)
    )


def update_survey_photos(
    connection: Connection, visit: Visit, source_ids: Sequence[int], **values: object
) -> None:
    """Set the column `values` of `source_ids` in `visit`."""
    update = (
        findings.update().filter_by(visit_id=visit.id).where(findings.c.source_id.in_(source_ids))
    )
    connection.execute(update.values(values))


def delete_survey_photos(connection: Connection, visit: Visit, source_ids: Sequence[int]) -> None:
    """Remove `source_ids` from `visit`. The photos remain in the task."""
    delete = findings.delete().filter_by(visit_id=visit.id)
    connection.execute(delete.where(findings.c.source_id.in_(source_ids)))


def list_survey_photos(
    connection: Connection, task: Task, visit: Visit, *, same_leaf_as: int | None = None
) -> list[SurveyPhoto]:
    """Return `visit`'s photos by ascending source id, without trashed or unusable ones.

    `same_leaf_as` is a source id, and limits them to the photos of its leaf.
    """
    query = (
        select(findings, photos.c.sha256, examples.c.class_id, examples.c.state)
        .select_from(findings.join(photos, findings.c.photo_id == photos.c.id).join(examples))
        .where(findings.c.visit_id == visit.id, examples.c.task_id == task.id)
        .where(~examples.c.binned, examples.c.state != "unusable")
    )
    if same_leaf_as is not None:
        source = findings.alias()
        leaf_id = select(source.c.leaf).filter_by(visit_id=visit.id, source_id=same_leaf_as)
        query = query.where(findings.c.leaf == leaf_id.scalar_subquery())
    return [
        _parse_survey_photo(row, task)
        for row in connection.execute(query.order_by(findings.c.source_id))
    ]


def _parse_survey_photo(row: Any, task: Task) -> SurveyPhoto:
    probabilities: dict[str, float] = {}
    for name, probability in (row.chances or {}).items():
        class_name = task.resolve_class_name(name)
        probabilities[class_name] = probabilities.get(class_name, 0) + probability
    return SurveyPhoto(
        source_id=row.source_id,
        photo_id=row.photo_id,
        probabilities=probabilities,
        family=row.family,
        message=row.message and codes.deserialize_message(row.message),
        label=task.class_names_by_id.get(row.class_id),
        is_disputed=row.state == "disputed",
        sha256=row.sha256,
        name=row.name,
        leaf_id=row.leaf,
        grade=row.grade,
        model_version=row.model,
        status=row.status,
        affected_fraction=row.affected,
    )


def purge_survey_photos(connection: Connection, task: Task, photo_ids: Sequence[int]) -> None:
    """Remove `photo_ids` from all visits. A crop of a removed source becomes its own source."""
    if not task.spec.supports_surveys:
        return
    affected = or_(findings.c.photo_id.in_(photo_ids), findings.c.source_id.in_(photo_ids))
    invalidate_summaries(
        connection, visits, visits.c.id.in_(select(findings.c.visit_id).where(affected))
    )
    connection.execute(findings.delete().where(findings.c.photo_id.in_(photo_ids)))
    for row in connection.execute(
        select(findings).where(findings.c.source_id.in_(photo_ids))
    ).all():
        same_visit = findings.c.visit_id == row.visit_id
        same_photo = or_(findings.c.source_id == row.photo_id, findings.c.photo_id == row.photo_id)
        connection.execute(findings.delete().where(same_visit, same_photo))
        connection.execute(findings.insert().values({**row._mapping, "source_id": row.photo_id}))
