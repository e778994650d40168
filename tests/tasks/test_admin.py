import pytest
from sqlalchemy import func, select

from teaapp.batches.photos import add_batch_photo
from teaapp.batches.service import BatchDetails, start_batch
from teaapp.datasets.importer import ImportOptions, import_photos
from teaapp.i18n import codes
from teaapp.i18n.messages import NotFoundError, UserError
from teaapp.inference.artifacts import get_shipped_models
from teaapp.jobs.runner import execute_run
from teaapp.jobs.submission import request_training
from teaapp.jobs.worker import claim_next_run
from teaapp.labelling.service import add_note
from teaapp.storage import schema
from teaapp.storage.repositories import runs
from teaapp.storage.repositories.photos import compute_sha256, get_photo_path
from teaapp.tasks import admin, classes
from teaapp.tasks.service import (
    create_task_from_text,
    find_active_model,
    load_task_names,
    load_task_overview,
)
from tests.photos import make_jpeg, make_tinted_photo, write_file, write_tinted_dataset

pytestmark = pytest.mark.all_databases


@pytest.fixture
def roast_task(workspace, tmp_path):
    """The task "roast", with six labelled photos and a queued quick fit."""
    create_task_from_text(workspace, "roast", "green,red", ordered=True)
    dataset_directory = write_tinted_dataset(tmp_path / "roast", range(6))
    import_photos(workspace, "roast", dataset_directory, ImportOptions())
    request_training(workspace, "roast")


def count_rows(workspace):
    with workspace.begin_read() as connection:
        return {
            table.name: connection.scalar(select(func.count()).select_from(table))
            for table in schema.metadata.sorted_tables
            if table not in (schema.folder, schema.features, schema.photo_names)
        }


def test_delete_removes_all_rows_and_files_except_shared_photos(workspace, tmp_path, request):
    shared_photo = make_tinted_photo(0, "green")
    write_file(tmp_path / "shared" / "0.jpg", shared_photo)
    import_photos(workspace, "stage", tmp_path / "shared", ImportOptions(unlabelled=True))
    initial_counts = count_rows(workspace)
    request.getfixturevalue("roast_task")
    execute_run(workspace, claim_next_run(workspace, "quick", "roast"))
    assert find_active_model(workspace, "roast")
    batch = start_batch(workspace, "roast", BatchDetails("night"))
    add_batch_photo(workspace, "roast", batch, write_file(tmp_path / "a.jpg", make_jpeg()), "a.jpg")
    add_note(workspace, "roast", 1, "a note", "Mei")
    classes.rename_class(workspace, "roast", "red", "dark")
    description = str(admin.describe_task_deletion(workspace, "roast"))
    assert "labels (6), batches (1), models (1) and photos (7)" in description

    removed_count, erased_hashes = admin.delete_task(workspace, "roast")

    assert (removed_count, len(erased_hashes)) == (7, 6)
    assert count_rows(workspace) == initial_counts
    assert not any(get_photo_path(workspace, sha256).exists() for sha256 in erased_hashes)
    assert get_photo_path(workspace, compute_sha256(shared_photo)).exists()
    assert {path.stem for path in workspace.model_directory.iterdir()} <= set(get_shipped_models())


def test_delete_revokes_a_running_run(workspace, roast_task):
    run = claim_next_run(workspace, "quick", "roast")
    admin.delete_task(workspace, "roast")
    with workspace.begin_write() as connection:
        assert not runs.update_heartbeat(connection, run, 0.5, None)
    execute_run(workspace, run)  # the worker survives
    assert load_task_names(workspace) == ["stage", "disease"]


def test_rename_keeps_the_labels_and_requeues_a_running_run(workspace, roast_task):
    stale_run = claim_next_run(workspace, "quick", "roast")
    assert admin.rename_task(workspace, "roast", " Roast  level ") == "Roast level"
    assert load_task_overview(workspace, "Roast level").class_counts == {"green": 3, "red": 3}
    with workspace.begin_write() as connection:
        assert not runs.finish_run(connection, stale_run, "failed", codes.TRAINING_CANCELLED)
    run = claim_next_run(workspace, "quick")
    assert (run.id, run.task_name) == (stale_run.id, "Roast level")


def test_built_in_unknown_and_taken_names_are_refused(workspace):
    create_task_from_text(workspace, "roast", "green,red", ordered=False)
    for name in ("stage", "disease"):
        with pytest.raises(UserError, match="built-in"):
            admin.rename_task(workspace, name, "other")
        with pytest.raises(UserError, match="built-in"):
            admin.delete_task(workspace, name)
    with pytest.raises(NotFoundError):
        admin.delete_task(workspace, "absent")
    for new_name in ("Stage", "leaf disease"):
        with pytest.raises(UserError, match="already a task"):
            admin.rename_task(workspace, "roast", new_name)
    assert admin.rename_task(workspace, "roast", "Roast") == "Roast"


def test_delete_command_needs_confirmation(teaapp, workspace, roast_task):
    teaapp("task", "rename", "roast", "oven")
    assert "photos (6)" in teaapp("task", "delete", "oven", status=1).stderr
    assert "oven" in load_task_names(workspace)
    assert "Photos erased: 6." in teaapp("task", "delete", "oven", "--yes").stdout
    assert "oven" not in load_task_names(workspace)
