from teaapp.jobs.submission import request_training, wait_for_run
from teaapp.storage.repositories.features import list_cache_keys
from teaapp.storage.repositories.tasks import get_task, update_mask_config
from teaapp.vision.config import MaskConfig
from tests.faults.workload import create_labelled_task


def train_and_list_keys(workspace, task_name):
    assert wait_for_run(workspace, request_training(workspace, task_name)).status == "promoted"
    with workspace.begin_read() as connection:
        return list_cache_keys(connection)


def test_new_thresholds_prune_stale_cache_keys_but_not_those_of_other_tasks(workspace, tmp_path):
    create_labelled_task(workspace, "other", tmp_path / "in", 8)
    create_labelled_task(workspace, "edge", tmp_path / "in", 8)
    (other_key,) = train_and_list_keys(workspace, "other")
    all_keys = set()
    for min_area in (21, 22, 23):
        with workspace.begin_write() as connection:
            update_mask_config(
                connection, get_task(connection, "edge"), MaskConfig(min_area=min_area)
            )
        keys = train_and_list_keys(workspace, "edge")
        assert len(keys) == 2
        assert other_key in keys
        all_keys |= keys
    assert len(all_keys) == 4
