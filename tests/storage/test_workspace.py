from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from teaapp.i18n.messages import UserError
from teaapp.storage import schema
from teaapp.storage.repositories.versions import get_shipped_files
from teaapp.storage.workspace import Workspace
from teaapp.tasks.service import load_task, load_task_names

pytestmark = pytest.mark.all_databases


def test_the_migrations_build_the_schema_that_the_code_uses(workspace):
    with workspace.begin_read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
        if connection.engine.name == "sqlite":
            assert connection.scalar(text("PRAGMA journal_mode")) == "wal"


@pytest.mark.parametrize("name", ["stage", "disease"])
def test_a_built_in_task_has_its_specs_classes_which_cover_its_shipped_models(workspace, name):
    task = load_task(workspace, name)
    assert task.classes == tuple(task.spec.class_titles)
    assert set(get_shipped_files(name).load_card().classes) <= set(task.classes)


def test_concurrent_first_starts_all_succeed(workspace):
    with ThreadPoolExecutor(4) as pool:
        results = list(
            pool.map(lambda _: load_task_names(Workspace(workspace.directory)), range(4))
        )
    assert results == [["stage", "disease"]] * 4


def test_a_newer_format_is_refused(workspace):
    with workspace.begin_write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '99'"))
    with pytest.raises(UserError, match="newer teaapp"):
        load_task_names(Workspace(workspace.directory))


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_corrupt_database_is_reported_and_not_modified(workspace):
    workspace.directory.mkdir()
    workspace.database_path.write_bytes(b"not a database" * 100)
    with pytest.raises(UserError, match=r"teaapp\.db"):
        load_task_names(workspace)
    assert workspace.database_path.read_bytes() == b"not a database" * 100


def test_directory_name_may_contain_url_special_characters(tmp_path):
    assert load_task_names(Workspace(tmp_path / "茶 100% ?#@")) == ["stage", "disease"]
