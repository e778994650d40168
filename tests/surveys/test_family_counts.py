"""Leaves that have a safe family and no safe class, from the stored visit to its outputs."""

import csv
from dataclasses import replace
from datetime import date

import pytest

from teaapp.i18n import codes
from teaapp.labelling.service import LabelSubmission
from teaapp.storage import schema
from teaapp.surveys import corrections
from teaapp.surveys import service as survey_service
from teaapp.surveys.trend import load_visit_summaries
from teaapp.tasks import classes
from tests.photos import make_jpeg, write_file
from tests.stand_in_model import TWO_BLIGHTS, activate_stand_in_model
from tests.surveys.test_summary import build_summary, make_photo

VISIT = survey_service.VisitDetails("East", date(2026, 5, 4), "random")
FAMILY_TITLE = "A fungal leaf spot or blight"


def make_family_photo(probabilities=TWO_BLIGHTS, family="fungal", **options):
    photo = make_photo(0, **{"message": codes.LOW_CONFIDENCE} | options)
    return replace(photo, probabilities=probabilities, family=family)


@pytest.fixture
def visit_id(workspace, tmp_path):
    """A visit with a healthy leaf, a fungal leaf without a class, and an undiagnosed leaf."""
    visit = survey_service.save_visit(workspace, VISIT)
    for seed, probabilities in enumerate(
        [{"healthy": 0.95}, TWO_BLIGHTS, {"algal_spot": 0.5, "white_spot": 0.4}]
    ):
        activate_stand_in_model(workspace, probabilities)
        path = write_file(tmp_path / f"{seed}.jpg", make_jpeg(seed, 5, "leaf"))
        survey_service.add_survey_photo(workspace, visit.id, path, path.name)
    return visit.id


def load_family_leaf(workspace, visit_id):
    return survey_service.load_survey_summary(workspace, visit_id).leaves[1]


def test_family_leaf_is_counted_as_affected_in_every_output(teaapp, workspace, visit_id, tmp_path):
    (fields,) = teaapp("survey", "show", "East", "--json").json_lines
    assert (fields["counts"], fields["family_counts"]) == ({"healthy": 1}, {"fungal": 1})
    assert (fields["unsure"], fields["incidence"]["share"]) == (["2.jpg"], 0.5)
    assert "1  fungal (family only)" in teaapp("survey", "show", "East").stdout
    assert load_visit_summaries(workspace)[0].overall_incidence.fraction == 0.5
    for name in ("visit.csv", "visit.html"):
        teaapp("survey", "report", "East", tmp_path / name)
    rows = list(csv.DictReader((tmp_path / "visit.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["status"], row["diagnosis"], row["family"]) for row in rows] == [
        ("ok", "healthy", "healthy"),
        ("family", "", "fungal"),
        ("unsure", "", ""),
    ]
    assert rows[1]["diagnosis_name"] == FAMILY_TITLE and int(rows[1]["grade"]) > 0
    assert "Brown blight or Grey blight" in rows[1]["message"]
    report = (tmp_path / "visit.html").read_text("utf-8")
    assert f"{FAMILY_TITLE} (1)" in report and "clean the shears" in report
    assert "counted under that family: 1." in report


def test_report_gives_the_class_card_for_a_family_of_one_class(teaapp, workspace, tmp_path):
    activate_stand_in_model(workspace, {"red_spider": 0.92}, min_confidence=0.95)
    path = write_file(tmp_path / "leaf.jpg", make_jpeg(layout="leaf"))
    teaapp("survey", "add", "East", path, "--sampling", "random")
    teaapp("survey", "report", "East", tmp_path / "visit.html", "--language", "zh")
    report = (tmp_path / "visit.html").read_text("utf-8")
    assert "螨类为害 (1)" in report and "Oligonychus coffeae" in report


def test_agent_can_grade_a_family_leaf_and_set_its_class(workspace, visit_id):
    source_id = load_family_leaf(workspace, visit_id).photos[0].source_id
    corrections.set_grade(workspace, visit_id, source_id, 5)
    assert load_family_leaf(workspace, visit_id).grade == 5
    for label, expected_family in (("red_spider", "mite"), (None, "fungal")):
        corrections.set_diagnosis(workspace, visit_id, source_id, LabelSubmission(label))
        leaf = load_family_leaf(workspace, visit_id)
        assert (leaf.diagnosis, leaf.family, leaf.grade) == (label, expected_family, 5)
        assert leaf.confirmed == bool(label)


def test_stored_family_follows_a_rename_and_lapses_with_a_merge_across_families(
    workspace, visit_id
):
    classes.rename_class(workspace, "disease", "gray_blight", "轮斑")
    assert "Brown blight or 轮斑" in str(load_family_leaf(workspace, visit_id).message)
    classes.merge_class(workspace, "disease", "brown_blight", "healthy")
    assert not load_family_leaf(workspace, visit_id).is_diagnosed


def test_visit_stored_without_families_keeps_its_figures_until_it_is_reanalyzed(
    workspace, visit_id
):
    with workspace.begin_write() as connection:
        connection.execute(schema.findings.update().values(family=None))
    summary = survey_service.load_survey_summary(workspace, visit_id)
    assert summary.to_json()["unsure"] == ["1.jpg", "2.jpg"]
    assert summary.compute_incidence().fraction == 0
    activate_stand_in_model(workspace, TWO_BLIGHTS)
    survey_service.reanalyze_photos(workspace, visit_id, summary.leaves[1].photos)
    assert load_family_leaf(workspace, visit_id).family == "fungal"


def test_class_interval_allows_for_the_leaves_that_have_only_its_family():
    others = [make_photo(0.9), *(make_photo(0.1) for _ in range(5))]
    before = build_summary(*others, *(make_family_photo() for _ in range(4)))
    after = build_summary(*others, *(make_photo(0.9) for _ in range(4)))
    assert before.compute_incidence() == after.compute_incidence()
    assert [group.key for group in before.diagnosis_groups] == [
        *("family:fungal", "white_spot", "healthy")
    ]
    incidence = before.compute_incidence(before.diagnosis_groups[1])
    assert incidence.fraction == 0.1
    assert incidence.high == after.compute_incidence(after.diagnosis_groups[0]).high


def test_leaf_of_the_healthy_family_is_not_affected():
    summary = build_summary(make_family_photo({"healthy": 0.92, "white_spot": 0.08}, "healthy"))
    assert summary.compute_incidence().fraction == summary.disease_index == 0
    assert (summary.to_json()["counts"], summary.family_counts) == ({}, {"healthy": 1})


def test_unmeasured_family_leaf_needs_a_grade():
    summary = build_summary(make_family_photo(affected_fraction=None))
    assert summary.ungraded_leaves == summary.leaves and summary.disease_index is None


@pytest.mark.parametrize(
    ("other_photo", "expected_family"),
    [
        (make_family_photo({"gray_blight": 0.9}, message=None), "fungal"),
        (make_family_photo({"white_spot": 0.6, "healthy": 0.4}, None), "fungal"),
        (make_family_photo({"healthy": 0.9}, None, message=codes.PHOTO_BLURRED), "fungal"),
        (make_family_photo({"white_spot": 0.2, "healthy": 0.8}, None), None),
        (make_family_photo({"healthy": 0.9}, "healthy", message=None), None),
        (replace(make_family_photo(), is_disputed=True), None),
    ],
    ids=["confident", "weak", "blurred", "low mean", "another family", "disputed"],
)
def test_several_photos_must_agree_on_the_family(other_photo, expected_family):
    photos = make_family_photo(leaf_id="a"), replace(other_photo, leaf_id="a")
    (leaf,) = build_summary(*photos).leaves
    assert (leaf.diagnosis, leaf.family) == (None, expected_family)


def test_confident_photos_of_two_classes_give_their_common_family():
    (leaf,) = build_summary(
        make_family_photo({"brown_blight": 0.95}, leaf_id="a", message=None),
        make_family_photo({"gray_blight": 0.9}, leaf_id="a", message=None),
    ).leaves
    assert list(leaf.family_prediction.candidates) == ["brown_blight", "gray_blight"]
