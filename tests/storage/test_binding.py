import pytest
from sqlalchemy import text

from teaapp.accounts import ensure_admin
from teaapp.i18n.messages import UserError
from teaapp.jobs.snapshot import TrainingSnapshot
from teaapp.labelling.queues import compute_agreements
from teaapp.labelling.service import LabelSubmission, annotate_stored_photos
from teaapp.storage.database import begin_write_transaction, create_sqlite_engine, migrate_schema
from teaapp.storage.workspace import Workspace
from teaapp.tasks.service import create_task_from_text, load_task_names
from tests.processes import find_free_port

pytestmark = pytest.mark.all_databases

FORMAT_1_ROWS = """
INSERT INTO photos VALUES (1, 'a', NULL, x'00', '2027-01-01'),
  (2, 'b', NULL, x'00', '2027-01-01');
INSERT INTO examples (task_id, photo_id, group_name, split)
  VALUES (1, 1, 'night', NULL), (1, 2, NULL, NULL);
INSERT INTO labels (task_id, photo_id, class_id, labeller, source, created_at) VALUES
  (1, 1, 2, 'Mei', 'page', '2027-01-01'), (1, 1, 3, 'Lin', 'page', '2027-01-02'),
  (1, 2, 4, 'Mei', 'page', '2027-01-01'), (1, 2, NULL, 'Lin', 'page', '2027-01-02');
INSERT INTO models (version, task_id, verdict, answers, network, network_photos, created_at)
  VALUES ('old', 1, 'declined', '{"1": "2"}', NULL, '[]', '2027-01-02')
"""


def load_training_labels(workspace):
    return {
        example.photo_id: example.label
        for example in TrainingSnapshot.load(workspace, "stage").labelled_examples
    }


def test_newest_label_of_format_1_remains_the_consensus(workspace):
    workspace.directory.mkdir()
    engine = create_sqlite_engine(workspace.database_path)
    migrate_schema(engine, target_version=1)
    with begin_write_transaction(engine) as connection:
        for statement in FORMAT_1_ROWS.split(";"):
            connection.exec_driver_sql(statement)
    engine.dispose()
    assert load_training_labels(workspace) == {1: "3"}
    assert compute_agreements(workspace, "stage")[0].labellers == ("Lin", "Mei")
    annotate_stored_photos(workspace, "stage", [1], LabelSubmission("3", "Wu"))
    assert load_training_labels(workspace) == {1: "3"}
    with workspace.begin_read() as connection:
        assert connection.scalar(text("SELECT labelled FROM models")) == 1


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_database_url_moves_sqlite_data_to_postgresql(
    workspace, stored_photos, postgres, monkeypatch, tmp_path
):
    annotate_stored_photos(workspace, "stage", [1, 2], LabelSubmission("2", "Mei"))
    monkeypatch.setenv("TEAAPP_DATABASE_URL", postgres())
    with pytest.raises(UserError, match="Stop the app"):  # its later labels would be left behind
        load_task_names(Workspace(workspace.directory))
    workspace.close()
    migrated = Workspace(workspace.directory)
    annotate_stored_photos(migrated, "stage", [3], LabelSubmission("4", "Mei"))
    create_task_from_text(migrated, "roast", "light,dark", ordered=True)
    assert load_training_labels(migrated) == {1: "2", 2: "2", 3: "4"}
    with pytest.raises(UserError, match="does not belong"):
        load_task_names(Workspace(tmp_path / "elsewhere"))
    monkeypatch.setenv("TEAAPP_DATABASE_URL", postgres())
    with pytest.raises(UserError, match="does not belong"):
        load_task_names(Workspace(workspace.directory))
    monkeypatch.delenv("TEAAPP_DATABASE_URL")
    workspace.database_path.with_suffix(".before-postgresql.db").rename(workspace.database_path)
    with pytest.raises(UserError, match="Set TEAAPP_DATABASE_URL"):
        load_task_names(Workspace(workspace.directory))


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    "url", ["secret", "mysql://a:secret@b/c", "postgresql://a:secret@127.0.0.1:{}/c"]
)
def test_invalid_database_url_error_omits_the_password(teaapp, monkeypatch, url):
    monkeypatch.setenv("TEAAPP_DATABASE_URL", url.format(find_free_port()))
    stderr = teaapp("task", "list", status=1).stderr
    assert "secret" not in stderr and "postgresql" in stderr.lower()


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize("has_sqlite_data", [False, True])
def test_mistyped_data_directory_does_not_pair_with_the_database(
    workspace, postgres, monkeypatch, tmp_path, has_sqlite_data
):
    if has_sqlite_data:
        create_task_from_text(workspace, "roast", "light,dark", ordered=True)
        workspace.close()
    monkeypatch.setenv("TEAAPP_DATABASE_URL", postgres())
    mistyped = Workspace(tmp_path / "hmoe")
    intended = Workspace(workspace.directory)
    assert load_task_names(mistyped) == ["stage", "disease"]
    ensure_admin(mistyped, "a password")
    create_task_from_text(intended, "grade", "a,b", ordered=False)
    expected = ["roast", "grade"] if has_sqlite_data else ["grade"]
    assert load_task_names(Workspace(workspace.directory))[2:] == expected
    with pytest.raises(UserError, match="does not belong"):
        create_task_from_text(mistyped, "other", "a,b", ordered=False)
    with pytest.raises(UserError, match="does not belong"):
        load_task_names(Workspace(mistyped.directory))
