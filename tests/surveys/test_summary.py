import csv
from dataclasses import replace
from datetime import date
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from teaapp.i18n import codes
from teaapp.i18n.messages import UserError
from teaapp.inference.abstention import QUALITY_ISSUE_MESSAGES
from teaapp.reports.csv_tables import format_visit_csv
from teaapp.storage.repositories.surveys import SurveyPhoto, Visit
from teaapp.storage.repositories.tasks import Task
from teaapp.surveys.severity import (
    SEVERITY_SCALES,
    compute_disease_index,
    compute_grade,
    parse_scale,
)
from teaapp.surveys.summary import SurveySummary
from tests.stand_in_model import DISEASE_CLASSES

PHOTO_IDS = count(1)
DISEASE_TASK = Task(
    id=1,
    name="disease",
    classes=DISEASE_CLASSES,
    ordered=False,
    mask_config=None,
    active_version=None,
    retired_classes=(),
    class_aliases={},
    class_ids={},
)


def make_photo(
    disease_probability, affected_fraction=0.1, leaf_id=None, message=None, label=None, grade=None
):
    """Return a photo classified between white spot and healthy; unsure if it has a `message`."""
    photo_id = next(PHOTO_IDS)
    return SurveyPhoto(
        source_id=photo_id,
        photo_id=photo_id,
        sha256="",
        name=f"{photo_id}.jpg",
        leaf_id=leaf_id or str(photo_id),
        grade=grade,
        model_version="model",
        status="unsure" if message else "ok",
        probabilities={"white_spot": disease_probability, "healthy": 1 - disease_probability},
        family=None,
        affected_fraction=affected_fraction,
        message=message,
        label=label,
        is_disputed=False,
    )


def build_summary(*photos, sampling="random"):
    return SurveySummary.from_photos(
        Visit(1, "plot", date(2026, 5, 4), sampling, SEVERITY_SCALES["0-5"], ""),
        photos,
        DISEASE_TASK,
    )


def test_the_tables_account_for_the_undiagnosed_leaves_that_the_means_count():
    summary = build_summary(
        make_photo(0.9, 0.1), make_photo(0.6, 0.7, message=codes.LOW_CONFIDENCE)
    )
    assert summary.undiagnosed_affected_fraction == 0.7
    assert summary.grade_counts == {1: 1, 4: 1} and summary.disease_index == 50
    assert summary.to_json()["grades"] == [0, 1, 0, 0, 1, 0]


def test_disease_index_matches_mckinneys_formula():
    assert compute_disease_index([0] * 2 + [2] * 5 + [4] * 5, (25, 50, 75, 100)) == 62.5


@pytest.mark.parametrize(("fraction", "grade"), [(0, 1), (0.2, 1), (0.2001, 2), (0.6, 3), (1, 5)])
def test_grade_includes_its_upper_bound(fraction, grade):
    assert compute_grade(fraction, SEVERITY_SCALES["0-5"]) == grade


@pytest.mark.parametrize("text", ["5,10,25,50", "5%, 10%, 25%, 50%, 100%", "5，10、25 50"])
def test_scale_accepts_common_separators(text):
    assert parse_scale(text) == (5, 10, 25, 50, 100)


@pytest.mark.parametrize("text", ["", "10,5", "0,1,3,5,7,9", "50,120", "nan", "1-5,6-10"])
def test_invalid_or_non_increasing_scale_is_rejected(text):
    with pytest.raises(UserError, match="rising"):
        parse_scale(text)


def test_incidence_requires_random_sampling():
    photos = [make_photo(0.9, 0.3) for _ in range(10)] + [make_photo(0.1) for _ in range(40)]
    assert build_summary(*photos).compute_incidence() == pytest.approx(
        (0.2, 0.1124, 0.3304), abs=1e-4
    )
    picked = build_summary(*photos, sampling="picked")
    assert picked.compute_incidence() is None and picked.disease_index == 8
    assert picked.compute_mean_affected_fraction() == pytest.approx(0.06)


@given(st.lists(st.sampled_from([0.1, 0.9]), min_size=1), st.lists(st.booleans(), min_size=1))
def test_incidence_interval_covers_any_outcome_of_undiagnosed_leaves(
    disease_probabilities, outcomes
):
    diagnosed = list(map(make_photo, disease_probabilities))
    before = build_summary(
        *diagnosed, *(make_photo(0.5, message=codes.LOW_CONFIDENCE) for _ in outcomes)
    ).compute_incidence()
    after = build_summary(
        *diagnosed, *(make_photo(0.9 if is_diseased else 0.1) for is_diseased in outcomes)
    ).compute_incidence()
    assert before.low <= after.low + 1e-9 and after.high <= before.high + 1e-9


def test_leaf_assessment_ignores_a_low_quality_photo():
    blurred = make_photo(0.01, 0.9, "a", QUALITY_ISSUE_MESSAGES["blurred"])
    (leaf,) = build_summary(
        make_photo(0.95, 0.1, "a"), make_photo(0.55, 0.2, "a", codes.LOW_CONFIDENCE), blurred
    ).leaves
    assert (leaf.diagnosis, leaf.grade) == ("white_spot", 1)
    assert leaf.affected_fraction == pytest.approx(0.15)


def test_conflicting_predictions_leave_a_leaf_undiagnosed_until_labelled():
    assert build_summary(
        make_photo(0.99, leaf_id="a"), make_photo(0.1, leaf_id="a")
    ).undiagnosed_leaves
    (leaf,) = build_summary(
        make_photo(0.99, leaf_id="a", label="healthy"), make_photo(0.9, leaf_id="a")
    ).leaves
    assert (leaf.diagnosis, leaf.confirmed, leaf.grade) == ("healthy", True, 0)


def test_unmeasured_leaf_blocks_the_index_until_graded():
    assert build_summary(make_photo(0.9, None), make_photo(0.1)).disease_index is None
    assert build_summary(make_photo(0.9, None, grade=4), make_photo(0.1)).disease_index == 40


def test_manual_grade_counts_as_its_band_midpoint():
    graded = build_summary(make_photo(0.1), *(make_photo(0.9, None, grade=4) for _ in range(3)))
    assert graded.compute_mean_affected_fraction() == pytest.approx(0.525)
    assert graded.to_json()["affected_share"] == pytest.approx(0.525)
    assert graded.diagnosis_groups[0].mean_affected_fraction == pytest.approx(0.7)
    assert "middle of their grade's band: 3" in str(graded.describe_means()[0])


def test_manual_grade_overrides_the_measured_fraction():
    regraded = build_summary(make_photo(0.9, 0.87, grade=1))
    (row,) = csv.DictReader(format_visit_csv(regraded, "en").splitlines())
    assert regraded.compute_mean_affected_fraction() == 0.1
    assert (row["affected_share"], row["measured_share"]) == ("0.1", "0.87")


@pytest.mark.parametrize("message", [None, codes.PHOTO_BLURRED])
def test_mean_is_none_while_a_leaf_is_unmeasured(message):
    incomplete = build_summary(
        make_photo(0.1), make_photo(0.9, 0.3), missing := make_photo(0.9, None, message=message)
    )
    assert incomplete.compute_mean_affected_fraction() is None and incomplete.disease_index is None
    assert incomplete.diagnosis_groups[0].mean_affected_fraction == (0.3 if message else None)
    assert incomplete.to_json()["unmeasured"] == [missing.name]
    assert "need you" in str(incomplete.describe_means()[0])


@given(st.lists(st.tuples(st.sampled_from([0.2, 0.8]), st.booleans()), min_size=1))
def test_undiagnosed_leaves_are_included_in_the_means(leaves):
    def make_leaf_photo(disease_probability, is_unsure):
        message = codes.LOW_CONFIDENCE if is_unsure else None
        return make_photo(
            disease_probability, 0.5 if disease_probability > 0.5 else 0, message=message
        )

    before = build_summary(*(make_leaf_photo(*leaf) for leaf in leaves))
    after = build_summary(
        *(make_leaf_photo(disease_probability, False) for disease_probability, _ in leaves)
    )
    assert before.compute_mean_affected_fraction() == after.compute_mean_affected_fraction()
    assert before.disease_index == after.disease_index


def test_diagnosis_depends_on_message_codes_and_not_texts():
    reworded = replace(codes.LOW_CONFIDENCE, text="Another sentence.")
    for message in (codes.LOW_CONFIDENCE, reworded):
        assert build_summary(
            make_photo(0.75, leaf_id="a"), make_photo(0.5, leaf_id="a", message=message)
        ).undiagnosed_leaves
    same_text = replace(codes.PHOTO_BLURRED, text=codes.LOW_CONFIDENCE.text)
    assert build_summary(
        make_photo(0.75, leaf_id="a"), make_photo(0.5, leaf_id="a", message=same_text)
    ).diagnosed_leaves
