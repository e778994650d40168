"""Permanently deleting a task's trashed photos."""

from sqlalchemy import select

from teaapp.storage import schema
from teaapp.storage.repositories.batches import purge_batch_photos
from teaapp.storage.repositories.photos import get_photo_path, get_thumbnail_path
from teaapp.storage.repositories.surveys import purge_survey_photos
from teaapp.storage.repositories.tasks import Task
from teaapp.storage.repositories.versions import purge_photos_from_versions
from teaapp.storage.schema import examples, photos
from teaapp.storage.workspace import Workspace

MAX_PHOTOS_PER_TRANSACTION = 200


def purge_trashed_photos(workspace: Workspace, task: Task) -> tuple[int, set[str]]:
    """Delete `task`'s trashed photos, with their labels and notes.

    Returns:
        The number of photos removed from `task`, and the hashes of those whose files were erased
        because no other task contains them.
    """
    trashed_query = select(examples.c.photo_id).filter_by(task_id=task.id, binned=True)
    removed_count = 0
    erased_hashes: set[str] = set()
    while True:
        with workspace.begin_write(exclusive=True) as connection:
            if not (
                photo_ids := connection.scalars(
                    trashed_query.limit(MAX_PHOTOS_PER_TRANSACTION)
                ).all()
            ):
                break
            purge_photos_from_versions(connection, task, set(photo_ids))
            for table in (schema.labels, schema.notes, examples):
                connection.execute(
                    table.delete().filter_by(task_id=task.id).where(table.c.photo_id.in_(photo_ids))
                )
            purge_batch_photos(connection, task, photo_ids)
            purge_survey_photos(connection, task, photo_ids)
            shared_ids = connection.scalars(
                select(examples.c.photo_id).where(examples.c.photo_id.in_(photo_ids))
            )
            orphan_ids = set(photo_ids) - set(shared_ids)
            for table in (schema.features, schema.photo_names, schema.photo_copies):
                connection.execute(table.delete().where(table.c.photo_id.in_(orphan_ids)))
            delete = photos.delete().where(photos.c.id.in_(orphan_ids)).returning(photos.c.sha256)
            hashes = set(connection.scalars(delete))
        # Delete files only after the commit, and under the lock, so that a photo that was added
        # again meanwhile keeps its file.
        with workspace.begin_write(exclusive=True) as connection:
            hashes -= set(
                connection.scalars(select(photos.c.sha256).where(photos.c.sha256.in_(hashes)))
            )
            for sha256 in hashes:
                get_photo_path(workspace, sha256).unlink(missing_ok=True)
                get_thumbnail_path(workspace, sha256).unlink(missing_ok=True)
        removed_count += len(photo_ids)
        erased_hashes |= hashes
    return removed_count, erased_hashes
