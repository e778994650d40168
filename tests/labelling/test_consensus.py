from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import numpy as np
import pytest
from sqlalchemy import func, select

from teaapp.datasets.importer import ImportOptions, import_photos
from teaapp.i18n.messages import Message, UserError
from teaapp.jobs.snapshot import TrainingSnapshot
from teaapp.labelling.queues import (
    build_queue_filter,
    compute_agreements,
    load_annotated_photos,
    load_labeller_names,
)
from teaapp.labelling.service import (
    LabelSubmission,
    annotate_stored_photos,
    label_photo_file,
    undo_labels,
)
from teaapp.storage import schema
from teaapp.storage.repositories import suggestions
from teaapp.storage.repositories.features import insert_cached_features
from teaapp.storage.repositories.photo_filters import PhotoFilter
from teaapp.storage.repositories.photos import compute_sha256, load_thumbnail
from teaapp.storage.repositories.versions import TrainingRecord, get_training_record, insert_version
from teaapp.tasks import classes, trash
from teaapp.tasks.service import load_task
from teaapp.training.out_of_fold import OutOfFoldPredictions
from tests.photos import make_noise_photo, write_file

pytestmark = pytest.mark.all_databases


def add_label(workspace, photo_ids, label, labeller="", **options):
    submission = LabelSubmission(label, labeller, **options)
    return annotate_stored_photos(workspace, "stage", photo_ids, submission).label_ids


def load_training_labels(workspace):
    examples = TrainingSnapshot.load(workspace, "stage").labelled_examples
    return {example.photo_id: example.label for example in examples}


def list_photo_ids(workspace, photo_filter=None, **fields):
    photos = load_annotated_photos(workspace, "stage", photo_filter or PhotoFilter(**fields))
    return [photo.item.photo_id for photo in photos]


def list_queue_ids(workspace, queue, labeller=""):
    return list_photo_ids(workspace, build_queue_filter(queue, labeller))


def test_a_dispute_is_excluded_from_training_until_it_is_settled(workspace, stored_photos):
    add_label(workspace, [1, 2], "2", "Mei")
    add_label(workspace, [1], "3", "Lin")
    add_label(workspace, [2], "2", "LIN")
    assert load_training_labels(workspace) == {2: "2"}
    assert list_queue_ids(workspace, "disputes") == [1]
    review_ids = add_label(workspace, [1], "3", "Mei", source="review")
    assert load_training_labels(workspace) == {1: "3", 2: "2"}
    assert compute_agreements(workspace, "stage")[0].agreement_fraction == 0.5
    undo_labels(workspace, "stage", review_ids)
    assert load_training_labels(workspace) == {2: "2"}


def test_a_correction_overrides_an_import_but_a_blind_label_disputes_it(workspace, stored_photos):
    add_label(workspace, [1, 2], "1", "office", source="import")
    correction_ids = add_label(workspace, [1], "4", "Mei")
    add_label(workspace, [2], "4", "Mei", source="blind")
    assert load_training_labels(workspace) == {1: "4"}
    undo_labels(workspace, "stage", correction_ids)
    assert load_training_labels(workspace) == {1: "1"}
    assert list_queue_ids(workspace, "second", "Mei") == [1]


def test_concurrent_labellers_of_one_photo_lose_no_label_or_note(workspace, stored_photos):
    def submit_label(index):
        submission = LabelSubmission("5", f"master {index}")
        annotate_stored_photos(workspace, "stage", [1], submission, f"note {index}")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(submit_label, range(16)))
    (photo,) = load_annotated_photos(workspace, "stage", PhotoFilter(state="labelled"))
    assert len(photo.active_labels) == len(photo.notes) == 16


def test_each_filter_field_selects_the_matching_photos(workspace, stored_photos):
    add_label(workspace, [1, 2], "1", "Mei")
    add_label(workspace, [3], "2", "Lin")
    add_label(workspace, [4], None, "Lin", unusable=True)
    task = load_task(workspace, "stage")
    today = schema.get_utc_now().date()
    rows = [{"photo": photo_id, "guess_id": task.class_ids["1"]} for photo_id in (1, 3, 5)]
    suggestions.update_suggestions(workspace, task, rows)
    assert list_photo_ids(workspace, label="1") == [2, 1]
    assert list_photo_ids(workspace, labeller="Lin") == [4, 3]
    assert list_photo_ids(workspace, agrees_with_model=True) == [1]
    assert list_photo_ids(workspace, agrees_with_model=False) == [3]
    assert list_photo_ids(workspace, state="unusable") == [4]
    assert list_queue_ids(workspace, "useful") == [5, 6]
    yesterday = today - timedelta(days=1)
    assert len(list_photo_ids(workspace, group="night", since=yesterday, until=today)) == 6
    assert list_photo_ids(workspace, group="day") == []
    assert list_photo_ids(workspace, until=date(2020, 1, 1)) == []


def test_a_class_merge_resolves_a_dispute_and_can_be_undone(workspace, stored_photos):
    add_label(workspace, [1, 2], "5", "Mei")
    add_label(workspace, [1], "6", "Lin")
    classes.rename_class(workspace, "stage", "6", "done")
    classes.merge_class(workspace, "stage", "5", "done")
    assert load_training_labels(workspace) == {1: "done", 2: "done"}
    classes.restore_class(workspace, "stage", "5")
    assert load_training_labels(workspace) == {2: "5"}
    classes.retire_class(workspace, "stage", "Stage 5")
    assert load_training_labels(workspace) == {}
    assert list_photo_ids(workspace, label="5") == [2]


def test_a_former_class_name_still_imports_and_stays_reserved(workspace, tmp_path):
    classes.rename_class(workspace, "stage", "6", "done")
    write_file(tmp_path / "in/6/a.jpg", make_noise_photo(0))
    import_photos(workspace, "stage", tmp_path / "in", ImportOptions())
    assert load_training_labels(workspace) == {1: "done"}
    with pytest.raises(UserError, match="once was"):
        classes.add_class(workspace, "stage", "6")
    classes.rename_class(workspace, "stage", "done", "6")
    classes.move_class(workspace, "stage", "6", 1)
    assert load_task(workspace, "stage").classes == tuple("612345")


def test_emptying_the_bin_erases_a_photo_unless_another_task_has_it(workspace, stored_photos):
    import_photos(workspace, "disease", stored_photos / "2.jpg", ImportOptions(unlabelled=True))
    annotate_stored_photos(workspace, "stage", [1, 2, 3], LabelSubmission("1"), "a note")
    task = load_task(workspace, "stage")
    erased_hash = compute_sha256(make_noise_photo(0))
    shared_hash = compute_sha256(make_noise_photo(1))
    photo_ids = np.array([1, 2, 3])
    load_thumbnail(workspace, erased_hash)
    with workspace.begin_write() as connection:
        insert_cached_features(connection, "key", {1: np.zeros(2)})
        predictions = OutOfFoldPredictions(
            ("1", "2"), photo_ids, photo_ids, np.zeros_like(photo_ids), np.ones((3, 2))
        )
        record = TrainingRecord({1: "1", 3: "1"}, out_of_fold=predictions)
        insert_version(connection, task, "v", "declined", Message(""), record)
    trash.set_photos_trashed(workspace, "stage", [1, 2, 3], trashed=True)
    trash.set_photos_trashed(workspace, "stage", [3], trashed=False)
    assert load_training_labels(workspace) == {3: "1"}
    assert len(list(workspace.directory.rglob(erased_hash))) == 2

    assert trash.empty_task_trash(workspace, "stage") == (2, {erased_hash})
    assert not list(workspace.directory.rglob(erased_hash))
    assert list(workspace.photo_directory.rglob(shared_hash))
    with workspace.begin_read() as connection:
        for table in schema.metadata.tables.values():
            if "photo_id" in table.c:
                row_count = connection.scalar(select(func.count()).where(table.c.photo_id == 1))
                assert row_count == 0, table
        record = get_training_record(connection, task, "v")
    assert list(record.predicted_labels) == record.out_of_fold.photo_ids.tolist() == [3]
    with pytest.raises(UserError, match="deleted meanwhile"):
        add_label(workspace, [1], "1")


@pytest.mark.parametrize("importer", ["Mei", ""])
def test_an_importers_blind_label_disputes_their_unnamed_import(workspace, stored_photos, importer):
    add_label(workspace, [1, 2], "1", importer, source="import")
    add_label(workspace, [1], "4", importer, source="blind")
    assert load_training_labels(workspace) == {2: "1"}
    assert list_queue_ids(workspace, "disputes") == [1]


def test_an_importer_is_asked_for_a_second_opinion_and_is_not_credited(workspace, stored_photos):
    add_label(workspace, [1, 2], "1", "Mei", source="import")
    assert list_queue_ids(workspace, "second", "Mei") == [1, 2]
    assert list_photo_ids(workspace, labeller="Mei") == []
    assert load_labeller_names(workspace, "stage") == [""]
    add_label(workspace, [1, 2], "1", "Mei", source="blind")
    (agreement,) = compute_agreements(workspace, "stage")
    assert (agreement.labellers, agreement.photo_count) == (("", "Mei"), 2)


def test_labelling_a_trashed_photos_file_does_not_restore_it(workspace, stored_photos):
    trash.set_photos_trashed(workspace, "stage", [1], trashed=True)
    with pytest.raises(UserError, match="in the bin"):
        label_photo_file(
            workspace, "stage", stored_photos / "1.jpg", "1.jpg", LabelSubmission("2", "Lin")
        )
    assert list_photo_ids(workspace, trashed=True) == [1]
    assert load_labeller_names(workspace, "stage") == []
