"""Deleting files left by a crash, and recovering from a corrupt active model."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from teaapp.files.atomic import PARTIAL_SUFFIX
from teaapp.inference.artifacts import CorruptModelError, ModelFiles, get_shipped_models
from teaapp.storage import schema
from teaapp.storage.checkpoints import delete_stale_checkpoints
from teaapp.storage.repositories import runs
from teaapp.storage.repositories.tasks import get_task, lock_task
from teaapp.storage.repositories.versions import (
    get_pretrained_files,
    list_versions,
    set_active_model,
)
from teaapp.storage.snapshot import list_model_relative_paths
from teaapp.storage.workspace import Workspace

MIN_ORPHAN_AGE_SECONDS = 86400  # a newer file may belong to a run in progress


def delete_orphaned_files(workspace: Workspace) -> None:
    """Delete old partial files and the models that no version uses. Photos are never deleted."""
    delete_stale_checkpoints(workspace)
    _delete_old_files(workspace.directory.rglob(f".*{PARTIAL_SUFFIX}"))
    with workspace.begin_read() as connection:
        used_paths = {
            workspace.directory / name
            for name in list_model_relative_paths(connection, workspace.directory)
        }
    used_models = [
        ModelFiles(workspace.model_directory, path.stem)
        for path in used_paths
        if path.suffix == ".json"
    ]
    # A corrupt card's dependencies are unknown, and a copy of a shipped network may be needed at
    # any time.
    if used_models and all(files.has_valid_files(".json") for files in used_models):
        shipped_models = get_shipped_models()
        _delete_old_files(
            path
            for path in set(workspace.model_directory.glob("*")) - used_paths
            if path.stem not in shipped_models
        )


def _delete_old_files(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > MIN_ORPHAN_AGE_SECONDS:
                path.unlink()


def is_model_valid(files: ModelFiles) -> bool:
    """Return whether the files of a model, its base network and its fallback are intact."""
    try:
        card = files.load_card()
    except CorruptModelError:
        return False
    dependencies = (
        ModelFiles(files.directory, name) for name in {card.base_version, card.fallback} if name
    )
    return files.has_valid_files(*card.file_suffixes) and all(map(is_model_valid, dependencies))


def repair_active_model(workspace: Workspace, task_name: str) -> bool:
    """Return whether the active model was corrupt.

    If its files cannot be restored, the newest valid version is activated and head training is
    enqueued.
    """
    with workspace.begin_read() as connection:
        task = get_task(connection, task_name)
        accepted_versions = {
            version.version: version
            for version in list_versions(connection, task)
            if version.promotion_status != "declined"
        }
    if not task.active_version:
        return False
    active_files = ModelFiles(workspace.model_directory, task.active_version)
    if is_model_valid(active_files):
        return False
    # The copy of the shipped network may be the only corrupt file.
    get_pretrained_files(task_name).copy_to(workspace.model_directory)
    valid_versions = (
        version
        for version in [task.active_version, *accepted_versions]
        if is_model_valid(ModelFiles(workspace.model_directory, version))
    )
    replacement = next(valid_versions, None)
    with workspace.begin_write() as connection:
        is_current = lock_task(connection, task_name).active_version == task.active_version
        if is_current and replacement != task.active_version:
            set_active_model(connection, task, replacement)
            runs.enqueue_run(connection, task, "quick")
            # A trained head can be refitted from the labels. A network or a pulled head may be in a
            # backup, so its row is kept.
            is_refittable = (
                active_files.name in accepted_versions
                and accepted_versions[active_files.name].promotion_status != "pulled"
            )
            if is_refittable and not active_files.has_valid_files(".json", ".safetensors"):
                connection.execute(schema.models.delete().filter_by(version=active_files.name))
    return True
