"""The `family` of a prediction, in `predict`, `explain` and `evaluate`."""

import pytest
from PIL import Image, ImageFilter

from teaapp.i18n import codes
from teaapp.i18n.translation import translate_message
from teaapp.prediction.service import predict_file
from teaapp.surveys.disease_info import DISEASE_INFO, FAMILY_INFO, find_disease_info
from teaapp.task_spec import get_task_spec
from teaapp.tasks import classes
from teaapp.tasks.service import load_task, require_active_model
from tests.photos import encode_test_image, make_jpeg, make_scene, write_file
from tests.stand_in_model import FORMAT_5_DISEASE_CLASSES, TWO_BLIGHTS, activate_stand_in_model


@pytest.fixture
def leaf_path(tmp_path):
    return write_file(tmp_path / "leaf.jpg", make_jpeg(layout="leaf"))


@pytest.fixture
def predict_leaf(teaapp, leaf_path):
    """A function that returns the status, label, family and message that `predict` prints."""

    def run_predict():
        (line,) = teaapp("predict", "--task", "disease", leaf_path, "--json").json_lines
        return line["status"], line["label"], line["family"], line["message"]

    return run_predict


def test_every_disease_class_has_a_family_and_a_card():
    spec = get_task_spec("disease")
    assert spec.class_titles.keys() == spec.class_families.keys() == DISEASE_INFO.keys()
    families = list(spec.class_families.values())
    assert set(families) == spec.family_titles.keys()
    assert {family for family in families if families.count(family) > 1} == FAMILY_INFO.keys()


@pytest.mark.parametrize(
    ("label", "family"),
    [
        ("healthy", "healthy"),
        ("algal_spot", "algal"),
        ("helopeltis", "sucking_bug"),
        ("green_mirid_bug", "sucking_bug"),
        ("red_spider", "mite"),
        ("white_spot", "fungal"),
    ],
)
def test_safe_class_has_its_family_even_below_the_family_threshold(
    workspace, predict_leaf, label, family
):
    activate_stand_in_model(workspace, {label: 0.86}, min_family_confidence=0.99)
    assert predict_leaf() == ("ok", label, family, None)


def test_safe_family_names_its_two_most_probable_classes(
    teaapp, workspace, predict_leaf, leaf_path, tmp_path
):
    activate_stand_in_model(workspace, {"gray_blight": 0.45, "white_spot": 0.2, "anthracnose": 0.3})
    message = (
        "A fungal leaf spot or blight, probably one of these two: Grey blight or Anthracnose. "
        "Check by eye."
    )
    assert predict_leaf() == ("unsure", None, "fungal", message)
    table = teaapp("predict", "--task", "disease", leaf_path).stdout
    assert table.splitlines()[1].split()[:3] == ["unsure", "(fungal)", "96.9%"]
    assert f"[1] {message}" in table
    assert message in teaapp("explain", "--task", "disease", leaf_path, "--out", tmp_path).stdout
    prediction, _ = predict_file(require_active_model(workspace, "disease"), leaf_path, "")
    assert translate_message(prediction.message, "zh") == (
        "真菌性叶斑病或叶枯病，很可能是这两种之一：茶轮斑病或茶炭疽病。请用肉眼核对。"
    )


@pytest.mark.parametrize(
    ("thresholds", "expected_family"), [({}, None), ({"min_family_confidence": 0.8}, "sucking_bug")]
)
def test_the_cards_threshold_decides_whether_a_family_is_safe(
    workspace, predict_leaf, thresholds, expected_family
):
    activate_stand_in_model(workspace, {"helopeltis": 0.5, "green_mirid_bug": 0.39}, **thresholds)
    status, label, family, message = predict_leaf()
    assert (status, label, family) == ("unsure", None, expected_family)
    assert (message == str(codes.LOW_CONFIDENCE)) == (expected_family is None)


def test_family_of_one_class_names_that_class(workspace, predict_leaf):
    activate_stand_in_model(workspace, {"red_spider": 0.92}, min_confidence=0.95)
    message = "Red spider mite, probably. The model is not quite sure, so check by eye."
    assert predict_leaf() == ("unsure", None, "mite", message)


def test_no_family_is_safe_if_the_model_abstains_for_another_reason(
    workspace, predict_leaf, leaf_path
):
    activate_stand_in_model(workspace, TWO_BLIGHTS)
    blurred = Image.fromarray(make_scene(layout="leaf").photo).filter(ImageFilter.GaussianBlur(14))
    write_file(leaf_path, encode_test_image(blurred))
    assert predict_leaf() == ("unsure", None, None, str(codes.PHOTO_BLURRED))


@pytest.mark.parametrize("retired_class", ["brown_blight", "gray_blight"])
def test_retired_class_counts_towards_no_family(workspace, predict_leaf, retired_class):
    activate_stand_in_model(workspace, TWO_BLIGHTS)
    classes.retire_class(workspace, "disease", retired_class)
    assert predict_leaf()[:3] == ("unsure", None, None)


def test_family_survives_a_rename_and_a_merge_within_it(workspace, predict_leaf):
    activate_stand_in_model(workspace, TWO_BLIGHTS)
    classes.rename_class(workspace, "disease", "brown_blight", "云纹")
    assert predict_leaf()[2] == "fungal" and "云纹 or Grey blight" in predict_leaf()[3]
    classes.merge_class(workspace, "disease", "gray_blight", "云纹")
    assert predict_leaf() == ("ok", "云纹", "fungal", None)


def test_merge_across_families_has_no_family_until_it_is_undone(workspace, predict_leaf):
    activate_stand_in_model(workspace, {"brown_blight": 0.95})
    classes.merge_class(workspace, "disease", "algal_spot", "brown_blight")
    assert predict_leaf() == ("ok", "brown_blight", None, None)
    classes.restore_class(workspace, "disease", "algal_spot")
    assert predict_leaf() == ("ok", "brown_blight", "fungal", None)


def test_user_added_class_has_no_family_even_if_named_like_one(workspace, predict_leaf):
    classes.add_class(workspace, "disease", "fungal")
    activate_stand_in_model(workspace, {"fungal": 0.95}, (*FORMAT_5_DISEASE_CLASSES, "fungal"))
    assert predict_leaf() == ("ok", "fungal", None, None)
    assert find_disease_info(load_task(workspace, "disease"), "fungal") is None


def test_shipped_model_has_families_without_a_data_directory(workspace):
    assert require_active_model(workspace, "disease").families.get_family("white_spot") == "fungal"
    assert require_active_model(workspace, "stage").families.get_family("1") is None
    assert not workspace.exists()


def test_evaluate_counts_families_also_of_classes_that_the_model_lacks(teaapp, workspace, tmp_path):
    activate_stand_in_model(workspace, {"helopeltis": 0.95}, FORMAT_5_DISEASE_CLASSES)
    for seed, label in enumerate(("helopeltis", "green_mirid_bug", "red_spider")):
        write_file(tmp_path / "in" / label / "leaf.jpg", make_jpeg(seed, 5, "leaf"))
    command = ("evaluate", "--task", "disease", tmp_path / "in")
    (fields,) = teaapp(*command, "--json").json_lines
    assert (fields["right_when_ok"], fields["with_family"], fields["right_family"]) == (1, 3, 2)
    assert "With a family: 3 (2 right)" in teaapp(*command).stdout
    activate_stand_in_model(workspace, {"helopeltis": 0.5, "healthy": 0.45})
    assert "With a family: 0 (0 right)" in teaapp(*command).stdout
