import os
import shutil
import sqlite3
import threading
from contextlib import closing
from datetime import timedelta

import pytest
from sqlalchemy import text

from teaapp import hub_client
from teaapp.backup import lease, status
from teaapp.backup.backends import open_backend
from teaapp.backup.status import get_backup_report, read_status
from teaapp.backup.sync import (
    MAX_KEPT_SNAPSHOTS,
    BackupReplicator,
    run_configured_backup,
    run_replication,
)
from teaapp.i18n.messages import UserError
from teaapp.labelling import queues
from teaapp.labelling.service import LabelSubmission, label_photo_file
from teaapp.settings import Settings
from teaapp.storage import schema
from teaapp.storage.repositories.photo_filters import PhotoFilter
from teaapp.storage.repositories.photos import compute_sha256, read_photo_bytes
from teaapp.storage.snapshot import get_photo_relative_path
from teaapp.storage.workspace import Workspace
from teaapp.tasks import trash
from teaapp.tasks.service import create_task_from_text, load_task_names
from teaapp.web.tls import issue_certificates
from tests.hub import run_fake_hub
from tests.photos import make_noise_photo, write_file
from tests.processes import wait_until

DATASET_URL = "hf://datasets/team/backup"
on_both_databases = pytest.mark.parametrize("database", ["sqlite", "postgresql"], indirect=True)
on_postgresql = pytest.mark.parametrize("database", ["postgresql"], indirect=True)


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    monkeypatch.setattr(lease, "POLL_SECONDS", 0.1)
    monkeypatch.setattr(lease, "HANDOVER_TIMEOUT_SECONDS", 0)
    with run_fake_hub(monkeypatch) as hub:
        yield hub


@pytest.fixture
def bucket(tmp_path):
    (tmp_path / "bucket").mkdir()
    return tmp_path / "bucket"


@pytest.fixture(params=["bucket", "dataset"])
def backend(request, bucket):
    return open_backend(str(bucket) if request.param == "bucket" else DATASET_URL)


@pytest.fixture
def space(hub, bucket, monkeypatch):
    volume = {"type": "bucket", "source": "team/data", "mountPath": str(bucket)}
    hub["team/tea"] = {"private": False, "files": {}, "volumes": [volume]}
    hub.buckets["team/data"] = True
    monkeypatch.setenv("SPACE_ID", "team/tea")
    monkeypatch.setenv("TEAAPP_BACKUP", str(bucket))
    return volume


def add_labelled_photo(workspace, seed):
    path = write_file(workspace.directory.parent / "photo", make_noise_photo(seed))
    label_photo_file(workspace, "stage", path, f"{seed}.jpg", LabelSubmission("3"))


def load_photo_rows(workspace):
    photos = queues.load_annotated_photos(workspace, "stage", PhotoFilter(order="oldest"))
    return [photo.item for photo in photos]


def read_photos(workspace):
    return [read_photo_bytes(workspace, row.sha256) for row in load_photo_rows(workspace)]


def erase_oldest_photo(workspace):
    trash.set_photos_trashed(
        workspace, "stage", [load_photo_rows(workspace)[0].photo_id], trashed=True
    )
    trash.empty_task_trash(workspace, "stage")


def start_replicator(workspace, backend):
    """Return an instance that saves only when the test calls it. Abandoning it is a crash."""
    replicator = BackupReplicator(workspace, backend)
    replicator.restore()
    return replicator


def download_all(backend, output_directory):
    output_directory.mkdir()
    for name in backend.list_names():
        backend.download(name, output_directory)
    return {name: (output_directory / name).read_bytes() for name in backend.list_names()}


def get_warnings(workspace):
    return " ".join(map(str, get_backup_report(workspace).warnings))


def advance_clock(monkeypatch):
    monkeypatch.setattr(status, "get_utc_now", lambda: schema.get_utc_now() + timedelta(days=1))


@on_both_databases
def test_restore_recovers_labels_and_omits_deleted_photos(workspace, backend, tmp_path):
    with run_replication(workspace, backend):
        add_labelled_photo(workspace, 1)
        add_labelled_photo(workspace, 2)
    with run_replication(second := Workspace(tmp_path / "second"), backend):
        erase_oldest_photo(second)
    with run_replication(third := Workspace(tmp_path / "third"), backend):
        (row,) = load_photo_rows(third)
    assert (row.label, read_photo_bytes(third, row.sha256)) == ("3", make_noise_photo(2))
    assert sum(name.startswith("photos/") for name in backend.list_names()) == 1


@on_both_databases
def test_snapshots_are_bounded_and_made_only_after_a_change(workspace, backend):
    replicator = start_replicator(workspace, backend)
    for seed in range(MAX_KEPT_SNAPSHOTS + 1):
        add_labelled_photo(workspace, seed)
        replicator.save()
    before = backend.list_names()
    replicator.save()
    assert backend.list_names() == before
    assert sum(name.endswith(".db") for name in before) == MAX_KEPT_SNAPSHOTS


def test_stale_or_unrelated_workspace_cannot_overwrite_the_backup(workspace, backend, tmp_path):
    with run_replication(workspace, backend):
        add_labelled_photo(workspace, 1)
    BackupReplicator(workspace, backend).restore()
    with run_replication(newer := Workspace(tmp_path / "newer"), backend):
        add_labelled_photo(newer, 2)
    add_labelled_photo(other := Workspace(tmp_path / "other"), 3)
    before = backend.list_names()
    for stale in (workspace, other):
        with pytest.raises(UserError, match="lacks"):
            BackupReplicator(stale, backend).restore()
    assert backend.list_names() == before


def test_a_backup_in_the_layout_of_0_4_0_is_restored_and_continued(workspace, bucket, tmp_path):
    add_labelled_photo(workspace, 1)
    workspace.close()
    shutil.copytree(workspace.photo_directory, bucket / "photos")
    name = "databases/00000007-20261201T101500.db"
    write_file(bucket / name, workspace.database_path.read_bytes())
    write_file(workspace.directory / "backup.mark", name.encode())
    shutil.copytree(bucket, tmp_path / "copy")
    for directory, instance in (
        (bucket, workspace),
        (tmp_path / "copy", Workspace(tmp_path / "new")),
    ):
        with run_replication(instance, open_backend(str(directory))):
            assert read_photos(instance) == [make_noise_photo(1)] and not get_warnings(instance)
        assert len(list(directory.glob("databases/00000008-*"))) == 1


# Privacy


def test_a_public_dataset_is_refused(workspace, hub):
    hub["team/open"] = {"private": False, "files": {}}
    with pytest.raises(UserError, match="public"):
        start_replicator(workspace, open_backend("hf://datasets/team/open"))
    assert not hub["team/open"]["files"]


@pytest.mark.parametrize(
    ("is_private", "volume_changes", "expected"),
    [
        (False, {}, "is public"),
        (None, {}, "status 404"),  # as without a token
        (True, {"mountPath": "/elsewhere"}, "no writable bucket"),
        (True, {"readOnly": True}, "no writable bucket"),
        (True, {"type": "dataset"}, "no writable bucket"),
    ],
)
def test_a_space_writes_only_to_a_bucket_confirmed_private(
    workspace, hub, space, bucket, is_private, volume_changes, expected
):
    hub.buckets["team/data"] = is_private
    space.update(volume_changes)
    with pytest.raises(UserError, match=expected), run_configured_backup(workspace, Settings()):
        pass
    assert not list(bucket.iterdir())


def test_a_spaces_data_directory_cannot_be_on_a_volume(space, bucket):
    with pytest.raises(UserError, match="TEAAPP_HOME is on a mounted volume"):
        run_configured_backup(Workspace(bucket / "data"), Settings())


@pytest.mark.parametrize("backend_type", ["bucket", "dataset"])
def test_a_backup_that_turns_public_gets_no_more_data(workspace, hub, space, bucket, backend_type):
    backend = open_backend(str(bucket) if backend_type == "bucket" else DATASET_URL, "team/tea")
    privacy_flags, key = (
        (hub.buckets, "team/data")
        if backend_type == "bucket"
        else (hub[backend.repo_id], "private")
    )
    replicator = start_replicator(workspace, backend)
    before = backend.list_names()
    privacy_flags[key] = False
    with pytest.raises(UserError, match="public"):
        replicator.save()  # while idle
    add_labelled_photo(workspace, 1)
    with pytest.raises(UserError, match="public"):
        replicator.close()
    assert backend.list_names() == before
    privacy_flags[key] = True
    replicator.save()
    assert len(backend.list_names("photos")) == 1


def test_a_directory_backup_is_owner_only_and_holds_no_private_key(workspace, bucket):
    issue_certificates(workspace.certificate_directory, [])
    with run_replication(workspace, open_backend(str(bucket))):
        add_labelled_photo(workspace, 1)
    assert not any(
        b"PRIVATE KEY" in path.read_bytes() for path in bucket.rglob("*") if path.is_file()
    )
    for path in (*bucket.glob("databases/*"), *bucket.glob("photos/*/*")):
        assert os.name == "nt" or path.stat().st_mode & 0o077 == 0


# PostgreSQL


@on_postgresql
def test_a_space_on_postgresql_needs_a_backup_from_its_first_start(workspace, space, monkeypatch):
    monkeypatch.delenv("TEAAPP_BACKUP")
    with pytest.raises(UserError, match="loses its disk"):
        run_configured_backup(workspace, Settings())


@on_postgresql
def test_a_crash_before_the_first_save_does_not_lock_postgresql_out(workspace, backend, tmp_path):
    start_replicator(workspace, backend)
    create_task_from_text(workspace, "edge", "a,b", ordered=False)
    start_replicator(second := Workspace(tmp_path / "second"), backend)
    assert "edge" in load_task_names(second)


@on_postgresql
def test_photo_uploaded_after_the_handover_timeout_is_downloaded(workspace, backend, tmp_path):
    old_replicator = start_replicator(workspace, backend)
    new_replicator = start_replicator(second := Workspace(tmp_path / "second"), backend)
    add_labelled_photo(workspace, 1)
    new_replicator.save()
    old_replicator.save()
    new_replicator.save()
    assert read_photos(second) == [make_noise_photo(1)] and not get_warnings(second)


def test_a_backup_moves_into_an_empty_postgresql_database_only(
    workspace, backend, tmp_path, postgres, monkeypatch
):
    with run_replication(workspace, backend):
        add_labelled_photo(workspace, 1)
    for name in ("from_sqlite", "from_postgresql"):
        monkeypatch.setenv("TEAAPP_DATABASE_URL", postgres())
        with run_replication(restored := Workspace(tmp_path / name), backend):
            assert read_photos(restored) == [make_noise_photo(1)]
    monkeypatch.setenv("TEAAPP_DATABASE_URL", postgres())
    add_labelled_photo(Workspace(tmp_path / "unrelated"), 2)
    with pytest.raises(UserError, match="does not belong"):
        start_replicator(Workspace(tmp_path / "mistyped"), backend)
    monkeypatch.delenv("TEAAPP_DATABASE_URL")
    with pytest.raises(UserError, match="Set TEAAPP_DATABASE_URL"):
        start_replicator(Workspace(tmp_path / "unset"), backend)


@on_postgresql
def test_a_rolled_back_database_erases_nothing(workspace, backend, tmp_path):
    with run_replication(workspace, backend):
        add_labelled_photo(workspace, 1)
    with workspace.begin_write() as connection:
        connection.execute(text("TRUNCATE photos RESTART IDENTITY CASCADE"))
    start_replicator(Workspace(tmp_path / "second"), backend)
    assert len(backend.list_names("photos")) == 1


# Overlapping instances


@on_both_databases
def test_a_redeploy_hands_over_every_acknowledged_write(workspace, backend, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "HANDOVER_TIMEOUT_SECONDS", 90)
    with run_replication(workspace, backend):
        add_labelled_photo(workspace, 1)
        create_task_from_text(workspace, "edge", "a,b", ordered=False)
        with run_replication(second := Workspace(tmp_path / "second"), backend):
            assert "edge" in load_task_names(second) and not get_warnings(second)
            with pytest.raises(UserError, match="read-only"):
                create_task_from_text(Workspace(workspace.directory), "late", "a,b", ordered=False)
            assert wait_until(lambda: "read-only" in get_warnings(workspace))
            add_labelled_photo(second, 2)
    with run_replication(third := Workspace(tmp_path / "third"), backend):
        assert read_photos(third) == [make_noise_photo(1), make_noise_photo(2)]
        assert not get_warnings(third)


@pytest.mark.parametrize("is_uploading", [False, True])
def test_writes_that_miss_the_handover_are_saved_as_a_conflict(
    workspace, backend, tmp_path, monkeypatch, is_uploading
):
    old_replicator = start_replicator(workspace, backend)
    second = Workspace(tmp_path / "second")
    successors = []
    add_labelled_photo(workspace, 1)
    upload = backend.upload

    def start_successor_then_upload(files):
        monkeypatch.setattr(backend, "upload", upload)
        successors.append(start_replicator(second, backend))
        upload(files)

    if is_uploading:
        monkeypatch.setattr(backend, "upload", start_successor_then_upload)
    else:
        successors.append(start_replicator(second, backend))
    old_replicator.save()
    for seed in range(2, MAX_KEPT_SNAPSHOTS + 3):
        add_labelled_photo(second, seed)
        successors[0].save()
    old_replicator.close()
    start_replicator(third := Workspace(tmp_path / "third"), backend)
    (conflict,) = backend.list_names("conflicts")
    assert all(conflict in get_warnings(instance) for instance in (workspace, second, third))
    assert read_photos(third) == read_photos(second)
    download_all(backend, recovered := tmp_path / "recovered")  # as docs/spaces.md describes
    shutil.copy(recovered / conflict, recovered / "teaapp.db")
    assert read_photos(Workspace(recovered)) == [make_noise_photo(1)]


def test_the_old_instance_resumes_if_the_new_one_fails_to_start(
    workspace, backend, tmp_path, monkeypatch
):
    old_replicator = start_replicator(workspace, backend)

    def fail_after_handover(*_):
        old_replicator.save()
        assert workspace.read_only_marker_path.exists()
        raise OSError("No space left on device")

    monkeypatch.setattr("teaapp.backup.sync.restore_data", fail_after_handover)
    with pytest.raises(OSError, match="No space"):
        start_replicator(Workspace(tmp_path / "second"), backend)
    assert old_replicator.has_ownership_changed()
    old_replicator.save()
    add_labelled_photo(workspace, 1)
    assert not get_warnings(workspace)


def test_a_restart_waits_for_no_stopped_instance(workspace, backend, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(lease, "HANDOVER_TIMEOUT_SECONDS", 5)
    start_replicator(workspace, backend)
    start_replicator(workspace, backend).close()
    start_replicator(Workspace(tmp_path / "second"), backend)
    assert "Waiting" not in caplog.text and len(backend.list_names("owners")) == 1


# Failures and status


@pytest.mark.parametrize("mount_point_remains", [False, True])
def test_unmounted_disk_is_reported_and_never_recreated(
    teaapp, workspace, bucket, tmp_path, mount_point_remains
):
    backend = open_backend(str(bucket))
    backend.interval_seconds = 0.05
    with run_replication(workspace, backend):
        bucket.rename(tmp_path / "unplugged")
        if mount_point_remains:
            bucket.mkdir()
        wait_until(lambda: "not mounted" in get_warnings(workspace))  # while idle
        add_labelled_photo(workspace, 1)
    assert "not mounted" in teaapp("doctor", status=1).stderr
    with pytest.raises(UserError, match=r"Mount its disk|folder that exists"):
        start_replicator(workspace, open_backend(str(bucket)))
    assert bucket.exists() == mount_point_remains and not list(bucket.glob("*"))
    shutil.copytree(tmp_path / "unplugged", bucket, dirs_exist_ok=True)
    start_replicator(workspace, backend := open_backend(str(bucket)))
    assert len(backend.list_names("photos")) == 1 and not get_warnings(workspace)


def test_the_loop_survives_an_unexpected_exception(workspace, bucket, monkeypatch):
    backend = open_backend(str(bucket))
    backend.interval_seconds = 0.05
    with run_replication(workspace, backend):
        with monkeypatch.context() as patch:
            patch.setattr(backend, "check_access", lambda: 1 / 0)
            wait_until(lambda: "ZeroDivisionError" in get_warnings(workspace))
        add_labelled_photo(workspace, 1)
        assert wait_until(lambda: backend.list_names("photos") and not read_status(workspace).error)


def test_backups_resume_after_a_stalled_hub(workspace, hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._http.time", ImmediateRetries)
    backend = open_backend(DATASET_URL)
    backend.interval_seconds = 0.05
    with run_replication(workspace, backend):
        with monkeypatch.context() as patch:
            patch.setattr(hub_client, "TIMEOUT_SECONDS", 0.1)
            hub.responding.clear()
            add_labelled_photo(workspace, 1)
            wait_until(lambda: "timed out" in get_warnings(workspace))
        hub.responding.set()
        assert wait_until(lambda: backend.list_names("photos") and not read_status(workspace).error)


class ImmediateRetries:
    """Replaces the `time` module in huggingface_hub's backoff."""

    sleep = staticmethod(lambda _: None)


def test_shutdown_does_not_wait_for_a_stalled_hub(workspace, hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._http.time", ImmediateRetries)
    monkeypatch.setattr("teaapp.backup.sync.SHUTDOWN_TIMEOUT_SECONDS", 0.2)
    with run_replication(workspace, open_backend(DATASET_URL)):
        (backup_thread,) = [
            thread for thread in threading.enumerate() if "_run_backup_loop" in thread.name
        ]
        hub.responding.clear()
    was_stalled = backup_thread.is_alive()
    warnings = get_warnings(workspace)
    hub.responding.set()
    backup_thread.join()  # before the fake Hub's address is unset
    assert was_stalled and "last backup timed out" in warnings


@on_both_databases
def test_doctor_warns_only_of_a_backup_that_lacks_data(teaapp, workspace, bucket, monkeypatch):
    with run_replication(workspace, open_backend(str(bucket))):
        add_labelled_photo(workspace, 1)
    workspace.close()
    advance_clock(monkeypatch)
    assert "Last good running backup: 20" in teaapp("doctor").stdout
    add_labelled_photo(workspace, 2)
    result = teaapp("doctor", status=1)
    assert "is late" in result.stderr and str(bucket) in result.stdout


def test_an_idle_app_is_late_only_if_its_checks_stop(workspace, bucket, monkeypatch):
    replicator = start_replicator(workspace, open_backend(str(bucket)))
    summary = get_backup_report(workspace).summary
    advance_clock(monkeypatch)
    assert "is late" in get_warnings(workspace)
    monkeypatch.setattr("teaapp.backup.sync.get_utc_now", status.get_utc_now)
    replicator.save()
    assert not get_warnings(workspace) and get_backup_report(workspace).summary == summary


def test_a_backup_that_is_no_longer_configured_is_reported(workspace, bucket):
    start_replicator(workspace, open_backend(str(bucket))).close()
    with run_configured_backup(workspace, Settings()):
        assert "no longer set" in get_warnings(workspace)


# Emptying the trash


@on_both_databases
@pytest.mark.parametrize("interruption", [None, "before_save", "during_purge"])
def test_erased_photo_is_purged_from_files_snapshots_and_history(
    workspace, backend, hub, tmp_path, monkeypatch, interruption
):
    replicator = start_replicator(workspace, backend)
    for seed in (1, 2):
        add_labelled_photo(workspace, seed)
        replicator.save()
    erased_hash = compute_sha256(make_noise_photo(1))
    old_snapshots = backend.list_names("databases")
    erase_oldest_photo(workspace)
    if interruption == "during_purge":
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(backend, "purge_history", lambda: 1 / 0)
            replicator.save()
    if interruption:
        start_replicator(workspace, backend)
    else:
        replicator.save()
    files = download_all(backend, tmp_path / "downloaded")
    assert not any(erased_hash.encode() in name.encode() + data for name, data in files.items())
    if dataset := hub.get("team/backup"):
        purged_names = {get_photo_relative_path(erased_hash), *old_snapshots}
        assert not purged_names & dataset["history"]
        assert not purged_names & set(dataset["lfs"].values())
    for name in backend.list_names("databases"):
        with closing(sqlite3.connect(tmp_path / "downloaded" / name)) as snapshot:
            assert snapshot.execute("SELECT count(*) FROM photos").fetchone() == (1,)
    start_replicator(restored := Workspace(tmp_path / "restored"), backend)
    assert read_photos(restored) == [make_noise_photo(2)] and not backend.list_names("purges")
