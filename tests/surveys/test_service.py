from dataclasses import replace
from datetime import date
from unittest.mock import Mock

import pytest
from PIL import Image, ImageFilter

from teaapp.i18n.messages import UserError
from teaapp.labelling import queues
from teaapp.labelling.service import LabelSubmission
from teaapp.prediction.cropping import CropSelection
from teaapp.reports.documents import write_visit_report
from teaapp.storage import schema
from teaapp.storage.repositories import labels, surveys
from teaapp.storage.repositories.photos import get_photo_path, get_thumbnail_path
from teaapp.storage.repositories.tasks import get_task
from teaapp.surveys import corrections
from teaapp.surveys import service as survey_service
from teaapp.tasks import trash
from teaapp.web.context import AccessLevel
from teaapp.web.dependencies import PageContext
from teaapp.web.operations import BackgroundOperations
from teaapp.web.routers.survey import get_leaf
from teaapp.web.uploads import UploadStore
from tests.photos import encode_test_image, make_jpeg, make_multi_leaf_image, make_scene, write_file

EAST_VISIT = survey_service.VisitDetails("East", date(2026, 5, 4), "random")


def create_graded_leaf(workspace, tmp_path, data):
    """Create a visit with one leaf, labelled diseased at grade 3. Return both ids."""
    visit, _ = survey_service.import_survey_photos(
        workspace, EAST_VISIT, [write_file(tmp_path / "a.jpg", data)], 1, print
    )
    source_id = (
        survey_service.load_survey_summary(workspace, visit.id).leaves[0].photos[0].source_id
    )
    corrections.set_diagnosis(workspace, visit.id, source_id, LabelSubmission("gray_blight"))
    corrections.set_grade(workspace, visit.id, source_id, 3)
    return visit.id, source_id


def test_resumed_import_regroups_photos_by_leaf(workspace, tmp_path):
    paths = [write_file(tmp_path / f"{seed}.jpg", make_jpeg(seed, 5, "leaf")) for seed in range(4)]
    survey_service.import_survey_photos(workspace, EAST_VISIT, paths[:3], 3, print)
    for photos_per_leaf in (2, 1):
        visit, _ = survey_service.import_survey_photos(
            workspace, EAST_VISIT, paths, photos_per_leaf, print
        )
        leaves = survey_service.load_survey_summary(workspace, visit.id).leaves
        assert [len(leaf.photos) for leaf in leaves] == [2, 2]


def test_cropping_another_leaf_discards_the_diagnosis_and_grade(workspace, tmp_path):
    visit_id, source_id = create_graded_leaf(
        workspace, tmp_path, encode_test_image(make_multi_leaf_image(1, 2))
    )
    with pytest.raises(survey_service.ConfirmationRequiredError):
        survey_service.crop_survey_photo(
            workspace, visit_id, source_id, CropSelection(corner=(0.25, 0.5))
        )
    survey_service.crop_survey_photo(
        workspace, visit_id, source_id, CropSelection(corner=(0.25, 0.5)), discard=True
    )
    assert not survey_service.load_leaf(workspace, visit_id, source_id).confirmed
    corrections.set_diagnosis(workspace, visit_id, source_id, LabelSubmission("gray_blight"))
    assert survey_service.load_leaf(workspace, visit_id, source_id).grade == 1


def test_a_diagnosis_is_refused_if_the_leaf_is_cropped_meanwhile(workspace, tmp_path, monkeypatch):
    photo = encode_test_image(make_multi_leaf_image(1, 2))
    visit_id, source_id = create_graded_leaf(workspace, tmp_path, photo)
    stale_photos = survey_service.load_leaf(workspace, visit_id, source_id).photos
    selection = CropSelection(corner=(0.25, 0.5))
    survey_service.crop_survey_photo(workspace, visit_id, source_id, selection, discard=True)
    current_photos = survey_service.load_leaf(workspace, visit_id, source_id).photos
    list_photos = Mock(side_effect=[stale_photos, current_photos])  # before and after the lock
    monkeypatch.setattr(surveys, "list_survey_photos", list_photos)
    with pytest.raises(UserError, match="changed meanwhile"):
        corrections.set_diagnosis(workspace, visit_id, source_id, LabelSubmission("healthy"))


def test_only_an_effective_manual_grade_blocks_a_scale_change_and_a_rename_regroups_photos(
    workspace, tmp_path
):
    visit_id, source_id = create_graded_leaf(workspace, tmp_path, make_jpeg(1, 5, "leaf"))
    west_visit = replace(EAST_VISIT, plot="West", scale="horsfall-barratt")
    with pytest.raises(UserError, match="graded"):
        survey_service.save_visit(workspace, west_visit, visit_id)
    corrections.set_diagnosis(workspace, visit_id, source_id, LabelSubmission("healthy"))
    survey_service.save_visit(workspace, west_visit, visit_id)
    corrections.set_diagnosis(workspace, visit_id, source_id, LabelSubmission("gray_blight"))
    assert not survey_service.load_leaf(workspace, visit_id, source_id).has_manual_grade
    assert queues.load_group_names(workspace, "disease") == ["West"]


def test_blurred_photo_has_no_measured_fraction(workspace, tmp_path):
    blurred = Image.fromarray(make_scene(2, 6, "leaf").photo).filter(ImageFilter.GaussianBlur(14))
    visit_id, source_id = create_graded_leaf(workspace, tmp_path, encode_test_image(blurred))
    assert survey_service.load_leaf(workspace, visit_id, source_id).measured_fraction is None


def test_recropping_the_same_leaf_keeps_its_diagnosis_and_grade(workspace, tmp_path):
    visit_id, source_id = create_graded_leaf(
        workspace, tmp_path, encode_test_image(make_multi_leaf_image(1, 2))
    )
    survey_service.crop_survey_photo(
        workspace, visit_id, source_id, CropSelection(corner=(0.75, 0.5)), discard=True
    )
    corrections.set_diagnosis(workspace, visit_id, source_id, LabelSubmission("white_spot", "Lin"))
    corrections.set_grade(workspace, visit_id, source_id, 2)
    box_selection = CropSelection(corner=(0.52, 0.02), opposite=(0.99, 0.98))
    for selection in (
        CropSelection(corner=(0.75, 0.5)),
        box_selection,
        CropSelection(corner=(0.74, 0.52)),
        box_selection,
    ):
        survey_service.crop_survey_photo(workspace, visit_id, source_id, selection)
        leaf = survey_service.load_leaf(workspace, visit_id, source_id)
        assert (leaf.diagnosis, leaf.confirmed, leaf.grade) == ("white_spot", True, 2)
    with workspace.begin_read() as connection:
        (history,) = labels.get_label_histories(
            connection, get_task(connection, "disease"), [leaf.photos[0].photo_id]
        ).values()
    assert [entry.labeller for entry in history] == ["Lin"]
    with pytest.raises(survey_service.ConfirmationRequiredError):
        survey_service.crop_survey_photo(
            workspace, visit_id, source_id, CropSelection(corner=(0.25, 0.5))
        )
    assert survey_service.load_leaf(workspace, visit_id, source_id) == leaf


def test_cropping_the_only_leaf_keeps_its_diagnosis_and_grade(workspace, tmp_path):
    visit_id, source_id = create_graded_leaf(workspace, tmp_path, make_jpeg(1, 5, "leaf"))
    survey_service.crop_survey_photo(
        workspace, visit_id, source_id, CropSelection(corner=(0.5, 0.5))
    )
    leaf = survey_service.load_leaf(workspace, visit_id, source_id)
    assert (leaf.diagnosis, leaf.confirmed, leaf.grade) == ("gray_blight", True, 3)


def test_new_visit_defaults_to_the_narrow_scale_and_an_existing_one_keeps_its_scale(
    teaapp, tmp_path
):
    def add_photo(plot, seed, *options):
        path = write_file(tmp_path / f"{seed}.jpg", make_jpeg(seed, 5, "leaf"))
        command = ("survey", "add", plot, path, "--sampling", "random", "--day", "2026-05-04")
        (fields,) = teaapp(*command, "--json", *options).json_lines
        return fields["photos"], fields["scale"]

    assert add_photo("West", 1) == (1, [5, 10, 25, 50, 100])
    assert add_photo("East", 1, "--scale", "0-5") == (1, [20, 40, 60, 80, 100])
    assert add_photo("East", 2, "--notes", "wet") == (2, [20, 40, 60, 80, 100])
    assert add_photo("East", 2, "--scale", "narrow") == (1, [5, 10, 25, 50, 100])
    assert "cannot be compared" in teaapp("survey", "list", "East").stdout


def test_readding_a_trashed_photo_does_not_restore_it(workspace, tmp_path):
    visit_id, source_id = create_graded_leaf(workspace, tmp_path, make_jpeg(1, 5, "leaf"))
    trash.set_photos_trashed(workspace, "disease", [source_id], trashed=True)
    with pytest.raises(UserError, match="in the bin"):
        survey_service.add_survey_photo(workspace, visit_id, tmp_path / "a.jpg", "a.jpg")
    assert survey_service.load_survey_summary(workspace, visit_id).leaves == []


def test_corrupt_photo_blocks_no_reanalysis_report_or_correction(workspace, tmp_path):
    paths = [write_file(tmp_path / f"{seed}.jpg", make_jpeg(seed, 5, "leaf")) for seed in range(2)]
    visit, _ = survey_service.import_survey_photos(workspace, EAST_VISIT, paths, 1, print)
    with workspace.begin_write() as connection:
        connection.execute(schema.findings.update().values(model="earlier"))
    damaged, intact = survey_service.list_outdated_photos(
        workspace, survey_service.load_survey_summary(workspace, visit.id)
    )
    get_photo_path(workspace, damaged.sha256).write_bytes(b"damaged")
    get_thumbnail_path(workspace, damaged.sha256).unlink()
    (error,) = survey_service.reanalyze_photos(workspace, visit.id, [damaged, intact])
    assert str(error).startswith("0.jpg: The stored photo")
    assert survey_service.list_outdated_photos(
        workspace, survey_service.load_survey_summary(workspace, visit.id)
    ) == [damaged]
    context = PageContext(
        language="en",
        task_name="disease",
        workspace=workspace,
        uploads=UploadStore(workspace.cache_directory),
        operations=BackgroundOperations(),
        access_level=AccessLevel.LABELLER,
        user_name=None,
    )
    assert "damaged" in get_leaf(context, visit.id, damaged.source_id).html
    corrections.set_diagnosis(workspace, visit.id, damaged.source_id, LabelSubmission("white_spot"))
    corrections.set_grade(workspace, visit.id, damaged.source_id, 2)
    write_visit_report(workspace, visit.id, tmp_path / "report.html", "en")
    report = (tmp_path / "report.html").read_text("utf-8")
    assert "0.jpg" in report and "count as the middle of their grade" in report
