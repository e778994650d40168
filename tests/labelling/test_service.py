from concurrent.futures import ThreadPoolExecutor

import pytest

from teaapp.i18n.messages import ForbiddenError, UserError
from teaapp.labelling.queues import load_annotated_photos
from teaapp.labelling.service import (
    LabelSubmission,
    add_note,
    annotate_stored_photos,
    delete_note,
    label_photo_file,
    load_label_history,
    undo_labels,
)
from teaapp.storage.repositories.photo_filters import PhotoFilter
from teaapp.tasks.service import load_task_overview
from tests.photos import make_jpeg, write_file

JPEG_BYTES = make_jpeg()


def load_notes(workspace, photo_id):
    (photo,) = load_annotated_photos(workspace, "stage", PhotoFilter(included_ids=(photo_id,)))
    return [(note.labeller, note.text) for note in photo.notes]


def test_concurrent_labellers_lose_no_label_and_queue_one_fit(workspace, tmp_path):
    path = write_file(tmp_path / "a.jpg", JPEG_BYTES)

    def submit_label(index):
        submission = LabelSubmission(str(index % 6 + 1), f"master {index}")
        label_photo_file(workspace, "stage", path, "a.jpg", submission)

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(submit_label, range(30)))
    assert len({event.labeller for event in load_label_history(workspace, "stage", path)}) == 30
    overview = load_task_overview(workspace, "stage")
    assert sum(overview.class_counts.values()) == 0  # the photo is disputed
    assert [(run.kind, run.status) for run in overview.runs] == [("quick", "queued")]


@pytest.mark.parametrize(
    ("photo_bytes", "label"),
    [(JPEG_BYTES, "7"), (JPEG_BYTES[:2000], "1")],
    ids=["unknown class", "truncated photo"],
)
def test_a_refused_label_stores_nothing(workspace, tmp_path, photo_bytes, label):
    path = write_file(tmp_path / "a.jpg", photo_bytes)
    with pytest.raises(UserError):
        label_photo_file(workspace, "stage", path, "a.jpg", LabelSubmission(label))
    assert not workspace.photo_directory.exists()
    assert load_task_overview(workspace, "stage").runs == []


def test_a_labeller_cannot_retract_another_labellers_label(workspace, tmp_path):
    path = write_file(tmp_path / "a.jpg", JPEG_BYTES)
    label_photo_file(workspace, "stage", path, "a.jpg", LabelSubmission("2", "Mei"))
    with pytest.raises(UserError, match="someone else's"):
        label_photo_file(workspace, "stage", path, "a.jpg", LabelSubmission(None, "Lin"))
    assert [event.label for event in load_label_history(workspace, "stage", path)] == ["2"]


@pytest.mark.all_databases
def test_undo_deletes_only_the_note_that_was_saved_with_the_label(workspace, stored_photos):
    add_note(workspace, "stage", 1, "earlier", "Mei")
    saved = annotate_stored_photos(workspace, "stage", [1], LabelSubmission("2", "Mei"), "torn")
    undo_labels(workspace, "stage", saved.label_ids, "Lin", note_ids=saved.note_ids)
    assert load_notes(workspace, 1) == [("Mei", "earlier"), ("Mei", "torn")]
    undo_labels(workspace, "stage", saved.label_ids, "MEI", note_ids=saved.note_ids)
    assert load_notes(workspace, 1) == [("Mei", "earlier")]


def test_a_note_is_deleted_only_in_its_task_and_by_its_labeller(workspace, stored_photos):
    (note_id,) = add_note(workspace, "stage", 1, "torn", "Mei")
    delete_note(workspace, "disease", note_id)
    with pytest.raises(ForbiddenError):
        delete_note(workspace, "stage", note_id, only_by="Lin")
    assert load_notes(workspace, 1) == [("Mei", "torn")]
    delete_note(workspace, "stage", note_id, only_by="mei")
    assert load_notes(workspace, 1) == []
