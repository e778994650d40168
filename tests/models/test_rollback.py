import pytest

from teaapp.jobs.submission import request_training, wait_for_run
from teaapp.jobs.worker import claim_next_run
from teaapp.labelling.service import LabelSubmission, annotate_stored_photos
from teaapp.models.versions import activate_model_version
from teaapp.tasks import classes, trash
from teaapp.tasks.service import load_task, load_task_overview
from tests.faults.workload import create_labelled_task


@pytest.fixture
def older_version(workspace, tmp_path):
    """The version that `edge` was rolled back to while a third run was queued."""
    create_labelled_task(workspace, "edge", tmp_path / "in")
    first, second = (wait_for_run(workspace, request_training(workspace, "edge")) for _ in range(2))
    assert second.status == "promoted"
    request_training(workspace, "edge")
    activate_model_version(workspace, "edge", first.model_version)
    return first.model_version


def test_rollback_pins_the_model_until_the_next_label(workspace, older_version):
    trash.set_photos_trashed(workspace, "edge", [1], trashed=True)
    classes.move_class(workspace, "edge", "red", 1)
    assert claim_next_run(workspace, "quick") is None
    assert load_task(workspace, "edge").active_version == older_version
    annotate_stored_photos(workspace, "edge", [2], LabelSubmission("green"))
    assert claim_next_run(workspace, "quick")
    assert not load_task(workspace, "edge").is_model_pinned


def test_status_omits_the_accuracy_of_the_replaced_model(teaapp, workspace, older_version):
    assert "%" not in teaapp("task", "list").stdout
    replaced_run = wait_for_run(workspace, request_training(workspace, "edge"))
    assert "%" in str(replaced_run.message)
    activate_model_version(workspace, "edge", older_version)
    (run,) = load_task_overview(workspace, "edge").runs
    assert str(run.message) == f"Version {older_version} was put in use by hand."
