"""Deleting the cached features that no task's active or next model reads."""

from collections.abc import Iterator

from teaapp.inference.artifacts import CorruptModelError
from teaapp.jobs.snapshot import resolve_preprocessing
from teaapp.models.feature_cache import IMAGENET_KEY_SUFFIX, build_cache_key
from teaapp.storage.repositories import runs
from teaapp.storage.repositories.features import delete_cache_chunk, list_cache_keys
from teaapp.storage.repositories.tasks import Task, get_task, list_task_names
from teaapp.storage.repositories.versions import get_active_model_files, get_pretrained_files
from teaapp.storage.workspace import Workspace


def prune_feature_cache(workspace: Workspace) -> None:
    """Delete the unused cache keys.

    It deletes nothing during fine-tuning, whose network no task references yet, or if a model card
    is corrupt.
    """
    with workspace.begin_read() as connection:
        unused_keys = list_cache_keys(connection)
        tasks = [get_task(connection, name) for name in list_task_names(connection)]
        fine_tunes = (
            run for task in tasks for run in runs.list_latest_runs(connection, task, ("full",))
        )
        if any(run.status == "running" for run in fine_tunes):
            return
    try:
        for key in (key for task in tasks for key in _iter_used_keys(workspace, task)):
            unused_keys -= {key, key + IMAGENET_KEY_SUFFIX}
    except CorruptModelError:
        return
    for key in unused_keys:
        has_rows = True
        while has_rows:
            with workspace.begin_write() as connection:
                has_rows = delete_cache_chunk(connection, key)


def _iter_used_keys(workspace: Workspace, task: Task) -> Iterator[str]:
    active_files = get_active_model_files(workspace, task)
    networks = [get_pretrained_files(task.name)]
    if active_files:
        networks += filter(
            None, [active_files.get_network_files(), active_files.get_fallback_files()]
        )
    for card in (files.load_card() for files in networks):
        yield build_cache_key(card, resolve_preprocessing(task, active_files, card))
        yield build_cache_key(
            card, (active_files.load_card() if active_files else card).preprocessing
        )
