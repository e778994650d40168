import os
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from teaapp import paths
from teaapp.accounts import save_user
from teaapp.backup import service as backup_service
from teaapp.files.atomic import write_atomic
from teaapp.i18n.messages import UserError
from teaapp.inference.artifacts import ModelFiles
from teaapp.labelling.service import LabelSubmission, annotate_stored_photos
from teaapp.storage import archive, schema
from teaapp.storage.database import open_sqlite_engine
from teaapp.storage.snapshot import (
    SNAPSHOT_EXCLUDED_TABLES,
    compute_database_digest,
    write_snapshot,
)
from teaapp.storage.workspace import Workspace
from teaapp.tasks.service import create_task_from_text, load_task_names
from teaapp.tasks.trash import empty_task_trash, set_photos_trashed
from teaapp.web.tls import issue_certificates
from tests.photos import make_noise_photo, make_tinted_photo, write_file

pytestmark = pytest.mark.all_databases

RELEASED_ARCHIVES = sorted((Path(__file__).parents[1] / "released").glob("format-*.zip"))


def read_all_rows(workspace):
    with workspace.begin_read() as connection:
        tables = [
            table
            for table in schema.metadata.sorted_tables
            if table.name not in SNAPSHOT_EXCLUDED_TABLES
        ]
        return {
            table.name: connection.execute(table.select().order_by(*table.primary_key)).all()
            for table in tables
        }


def read_all_files(directory, *subdirectories):
    file_paths = (
        path for name in subdirectories or ["."] for path in (directory / name).rglob("*")
    )
    return {path.relative_to(directory): path.read_bytes() for path in file_paths if path.is_file()}


def extract_release(path, directory):
    """Extract an archive, and add the shipped ImageNet network, which it omits for size."""
    with zipfile.ZipFile(path) as zip_file:
        zip_file.extractall(directory)
    ModelFiles(paths.SHIPPED_MODEL_DIRECTORY, "imagenet").copy_to(directory / "models")


@pytest.fixture
def switch_workspace(monkeypatch, tmp_path, request):
    """A function that points the environment at a new workspace, and returns it."""

    def switch(database, name="new"):
        monkeypatch.setenv("TEAAPP_HOME", str(tmp_path / name))
        monkeypatch.delenv("TEAAPP_DATABASE_URL", raising=False)
        if database == "postgresql":
            monkeypatch.setenv("TEAAPP_DATABASE_URL", request.getfixturevalue("postgres")())
        return Workspace()

    return switch


@pytest.mark.parametrize("release", RELEASED_ARCHIVES, ids=lambda path: path.stem)
def test_released_data_directory_migrates_without_loss(teaapp, workspace, tmp_path, release):
    extract_release(release, workspace.directory)
    with closing(sqlite3.connect(workspace.database_path)) as connection:
        tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        tables &= schema.metadata.tables.keys() - set(SNAPSHOT_EXCLUDED_TABLES)
        counts = {
            name: connection.execute(f"SELECT count(*) FROM {name}").fetchone()[0]
            for name in tables
        }
        (version,) = connection.execute("SELECT version_num FROM alembic_version").fetchone()
        if int(version) < 6:
            counts["classes"] += 2  # green_mirid_bug and red_spider
        (active_version,) = connection.execute(
            "SELECT live_model FROM tasks WHERE name = '红边'"
        ).fetchone()
    assert {
        name: len(rows) for name, rows in read_all_rows(workspace).items()
    }.items() >= counts.items()
    assert "green (6), red edge (6)" in teaapp("task", "list").stdout
    photo = write_file(tmp_path / "a.jpg", make_tinted_photo(99, "red"))
    (prediction,) = teaapp("predict", "--task", "红边", photo, "--json").json_lines
    assert prediction["model"] == active_version and prediction["probabilities"]["red edge"] > 0.9
    assert "Promoted" in teaapp("train", "--task", "红边", "--wait").stdout
    teaapp("doctor")


def test_current_schema_version_has_a_released_archive():
    assert RELEASED_ARCHIVES[-1].stem == f"format-{schema.SCHEMA_VERSION}"


@pytest.mark.parametrize("target", ["sqlite", "postgresql"])
def test_backup_round_trips_to_either_database(
    teaapp, workspace, tmp_path, switch_workspace, target
):
    extract_release(RELEASED_ARCHIVES[-1], workspace.directory)
    before = read_all_rows(workspace)
    directory_names = ("photos", "models")
    assert all(before.values())  # every table has a row
    teaapp("backup", path := tmp_path / "all.zip")
    assert "in use" in teaapp("backup", path, status=1).stderr
    assert "holds data" in teaapp("restore", path, status=1).stderr
    assert os.name == "nt" or path.stat().st_mode & 0o077 == 0
    new_workspace = switch_workspace(target)
    load_task_names(new_workspace)  # as when the app has been started once
    teaapp("restore", path)
    assert read_all_rows(new_workspace) == before
    assert read_all_files(new_workspace.directory, *directory_names) == read_all_files(
        workspace.directory, *directory_names
    )
    create_task_from_text(new_workspace, "next", "a,b", ordered=False)
    saved = annotate_stored_photos(new_workspace, "红边", [1, 2], LabelSubmission("green", "Wu"))
    assert len(saved.label_ids) == 2


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_migration_writes_a_backup_first(
    teaapp, workspace, switch_workspace, tmp_path, monkeypatch
):
    extract_release(RELEASED_ARCHIVES[0], workspace.directory)
    migrated = read_all_rows(workspace)
    (path,) = (workspace.directory / "backups").iterdir()
    with (
        zipfile.ZipFile(path) as zip_file,
        closing(
            sqlite3.connect(zip_file.extract("teaapp.db", workspace.cache_directory))
        ) as connection,
    ):
        expected = RELEASED_ARCHIVES[0].stem.removeprefix("format-")
        assert connection.execute("SELECT * FROM alembic_version").fetchall() == [(expected,)]
    new_workspace = switch_workspace("sqlite")
    moved_path = write_file(tmp_path / path.name, path.read_bytes())
    assert "has no photos" in teaapp("restore", moved_path, status=1).stderr
    monkeypatch.chdir(path.parent)
    teaapp("restore", path.name)
    teaapp("doctor")
    assert read_all_rows(new_workspace) == migrated


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_newer_format_is_rejected_without_modification(
    teaapp, workspace, tmp_path, switch_workspace
):
    extract_release(RELEASED_ARCHIVES[-1], workspace.directory)
    with closing(sqlite3.connect(workspace.database_path)) as connection, connection:
        connection.execute(
            "UPDATE alembic_version SET version_num = ?", [str(schema.SCHEMA_VERSION + 1)]
        )
    before = read_all_files(workspace.directory)
    for command in (["serve"], ["doctor"], ["task", "list"], ["backup", tmp_path / "a.zip"]):
        assert "newer teaapp" in teaapp(*command, status=1).stderr
    assert read_all_files(workspace.directory) == before
    with zipfile.ZipFile(tmp_path / "newer.zip", "w") as zip_file:
        zip_file.write(workspace.database_path, "teaapp.db")
    switch_workspace("sqlite")
    assert "newer teaapp" in teaapp("restore", tmp_path / "newer.zip", status=1).stderr


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_corrupt_backup_is_rejected_or_restored_completely(
    teaapp,
    workspace,
    stored_photos,
    tmp_path,
    tmp_path_factory,
    switch_workspace,
    position_fraction,
    is_truncated,
):
    directory = tmp_path_factory.mktemp("corrupt")
    valid_path = tmp_path / "valid.zip"
    if not valid_path.exists():  # Hypothesis shares the fixtures between examples
        backup_service.create_backup(workspace, valid_path)
    data = bytearray(valid_path.read_bytes())
    offset = int(position_fraction * len(data))
    data[offset] ^= 0x10
    new_workspace = switch_workspace("sqlite", directory / "home")
    try:
        assert backup_service.restore_backup(
            new_workspace,
            write_file(directory / "bad.zip", data[:offset] if is_truncated else data),
        )
    except UserError as error:
        assert "bad.zip" in str(error)
        backup_service.restore_backup(new_workspace, valid_path)
    assert read_all_rows(new_workspace) == read_all_rows(workspace)
    assert read_all_files(new_workspace.photo_directory) == read_all_files(
        workspace.photo_directory
    )


def test_restore_rejects_path_traversal(
    teaapp, workspace, stored_photos, tmp_path, switch_workspace
):
    teaapp("backup", tmp_path / "a.zip")
    with workspace.begin_write() as connection:
        connection.execute(schema.photos.update().filter_by(id=1).values(sha256="../../secret"))
    teaapp("backup", tmp_path / "b.zip", status=1)
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as zip_file:
        for name in ("../escaped", "models/../../escaped", "postgresql.mark"):
            zip_file.writestr(name, make_noise_photo(0))
    switch_workspace("sqlite")
    assert "not a backup" in teaapp("restore", tmp_path / "b.zip", status=1).stderr
    teaapp("restore", tmp_path / "a.zip")
    assert not list(tmp_path.rglob("escaped")) and not list(tmp_path.rglob("new/*.mark"))


def test_restore_overwrites_no_user_and_reports_a_corrupt_photo(
    teaapp, workspace, stored_photos, tmp_path, switch_workspace
):
    photo = next(workspace.photo_directory.glob("*/*"))
    photo.write_bytes(b"junk")
    assert "no folder" in teaapp("backup", tmp_path / "usb" / "a.zip", status=1).stderr
    teaapp("backup", path := tmp_path / "a.zip", status=1)
    save_user(switch_workspace("sqlite", "used"), "Zhao", "admin", "a long password")
    assert "holds data" in teaapp("restore", path, status=1).stderr
    with switch_workspace("sqlite").hold_app_lock():
        assert "already running" in teaapp("restore", path, status=1).stderr
    assert photo.name in teaapp("restore", path, status=1).stderr


def test_photo_deleted_during_a_backup_is_not_reported_missing(workspace, stored_photos, tmp_path):
    def delete_photo_midway(fraction):
        if 0 < fraction < 0.2:
            set_photos_trashed(workspace, "stage", [6], trashed=True)
            empty_task_trash(workspace, "stage")

    summary = backup_service.create_backup(workspace, tmp_path / "a.zip", delete_photo_midway)
    assert summary == archive.ArchiveSummary(5, [])


def test_no_backup_holds_a_private_key(teaapp, workspace, tmp_path):
    issue_certificates(workspace.certificate_directory, [])
    assert b"PRIVATE KEY" in (workspace.certificate_directory / "authority.pem").read_bytes()
    load_task_names(workspace)
    teaapp("backup", tmp_path / "full.zip")
    with workspace.open_scratch_directory() as scratch:  # as before a migration
        archive.write_archive(
            workspace.engine,
            workspace.directory,
            scratch,
            tmp_path / "old.zip",
            include_photos=False,
        )
    for path in (tmp_path / "full.zip", tmp_path / "old.zip"):
        with zipfile.ZipFile(path) as zip_file:
            assert zip_file.namelist() == ["teaapp.db"]


def test_an_old_backup_restores_without_its_private_key(
    teaapp, workspace, stored_photos, tmp_path, switch_workspace
):
    teaapp("backup", path := tmp_path / "old.zip")
    with zipfile.ZipFile(path, "a") as zip_file:
        zip_file.writestr("certificates/authority.pem", b"PRIVATE KEY")
    restored = switch_workspace("sqlite")
    assert "new certificate" in teaapp("restore", path).stdout
    assert (
        read_all_rows(restored) == read_all_rows(workspace)
        and not restored.certificate_directory.exists()
    )


def test_a_snapshot_has_the_digest_of_its_database(workspace, tmp_path):
    extract_release(RELEASED_ARCHIVES[-1], workspace.directory)
    write_snapshot(workspace.engine, workspace.directory, tmp_path / "snapshot.db")
    with open_sqlite_engine(tmp_path / "snapshot.db") as engine:
        digest = compute_database_digest(engine)
    assert compute_database_digest(workspace.engine) == digest
    create_task_from_text(workspace, "next", "a,b", ordered=False)
    assert compute_database_digest(workspace.engine) != digest


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_write_creates_directories_only_below_its_root(tmp_path):
    root = tmp_path / "mount" / "backup"
    for path in (root / "file", root / "photos" / "ab" / "file"):
        with pytest.raises(FileNotFoundError):
            write_atomic(path, b"data", root=root)
    assert not root.parent.exists()
    root.mkdir(parents=True)
    write_atomic(path, b"data", root=root)
    assert path.read_bytes() == b"data"
