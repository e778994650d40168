"""Ids are never reused, so a stale id that a client holds cannot refer to another row."""

import pytest
from sqlalchemy import text

from teaapp.backup import service as backup_service
from teaapp.datasets.importer import ImportOptions, import_photos
from teaapp.i18n.messages import UserError
from teaapp.labelling.queues import load_annotated_photos
from teaapp.labelling.service import LabelSubmission, annotate_stored_photos, undo_labels
from teaapp.storage import schema
from teaapp.storage.repositories.photo_filters import PhotoFilter
from teaapp.storage.workspace import Workspace
from teaapp.tasks import trash
from tests.photos import make_noise_photo, write_file

pytestmark = pytest.mark.all_databases


@pytest.mark.parametrize("is_restored", [False, True])
def test_a_stale_label_or_undo_never_reaches_a_newer_photo(
    workspace, stored_photos, tmp_path, is_restored
):
    stale_label_ids = annotate_stored_photos(
        workspace, "stage", [6], LabelSubmission("1")
    ).label_ids
    trash.set_photos_trashed(workspace, "stage", [6], trashed=True)
    trash.empty_task_trash(workspace, "stage")
    if is_restored:
        backup_service.create_backup(workspace, tmp_path / "backup.zip")
        workspace = Workspace(tmp_path / "restored", force_sqlite=True)
        backup_service.restore_backup(workspace, tmp_path / "backup.zip")
    write_file(tmp_path / "new" / "2" / "a.jpg", make_noise_photo(9))
    import_photos(workspace, "stage", tmp_path / "new", ImportOptions())
    with pytest.raises(UserError, match="deleted meanwhile"):
        annotate_stored_photos(workspace, "stage", [6], LabelSubmission("3"))
    undo_labels(workspace, "stage", stale_label_ids)
    (photo,) = load_annotated_photos(workspace, "stage", PhotoFilter(state="labelled"))
    assert (photo.item.photo_id, photo.item.label) == (7, "2")


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_every_table_with_an_id_is_autoincrement_and_keeps_its_foreign_keys_on(workspace):
    with workspace.begin_read() as connection:
        query = text("SELECT name FROM sqlite_master WHERE sql LIKE '%AUTOINCREMENT%'")
        assert set(connection.scalars(query)) == {table.name for table in schema.TABLES_WITH_IDS}
        assert connection.scalar(text("PRAGMA foreign_keys")) == 1
