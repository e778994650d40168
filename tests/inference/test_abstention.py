from types import SimpleNamespace
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from teaapp.i18n import codes
from teaapp.inference import abstention
from teaapp.inference.abstention import check_abstention
from teaapp.inference.leaf_segmenter import get_leaf_segmenter
from teaapp.inference.ood_check import OodStatus
from teaapp.inference.pipeline import compute_credible_range, run_inference
from teaapp.inference.predictor import load_model
from teaapp.simulator.backgrounds import SURFACES, draw_surface
from teaapp.storage.repositories.versions import get_shipped_files
from teaapp.vision.config import PreprocessingConfig
from teaapp.vision.decoding import resize_long_side
from tests.photos import encode_test_image, make_jpeg, make_scene
from tests.vision.file_variants import ENCODERS_BY_FILENAME

DEGRADATIONS = {
    "dark": lambda image: image // 8,
    "blurred": lambda image: cv2.GaussianBlur(image, (0, 0), 12),
    "grainy": lambda image: (
        np.random.default_rng(0).normal(image, 40).clip(0, 255).astype(np.uint8)
    ),
    "too few pixels": lambda image: resize_long_side(image, 40),
}


def run_shipped_model(task, data):
    return run_inference(load_model(get_shipped_files(task)), data)


@pytest.fixture(scope="module")
def stage_result():
    return run_shipped_model("stage", make_jpeg())


@pytest.fixture
def stub_result(monkeypatch):
    """Return a stub to which every rule applies, with mocks of the two expensive facts."""
    thresholds = SimpleNamespace(requires_single_leaf=True, min_confidence=0.6)
    preprocessing = PreprocessingConfig(roi_kind="leaf")
    card = SimpleNamespace(synthetic_only=True, preprocessing=preprocessing, thresholds=thresholds)
    model = SimpleNamespace(card=card, is_unvalidated=True, retired_classes=("a",))
    segmentation = SimpleNamespace(is_clear=True, has_multiple_leaves=True)
    result = SimpleNamespace(
        model=model,
        selected_model=model,
        preprocessed=SimpleNamespace(browning=None, segmentation=segmentation),
        features=np.zeros(1),
        generic_features=np.zeros(1),
        probabilities={"a": 0.55, "b": 0.45},
        top_class="a",
        find_issue=Mock(return_value="dark"),
        classify_ood=Mock(return_value=[OodStatus.NEAR_OOD_SCENE]),
    )
    monkeypatch.setattr(abstention, "find_input_quality_issue", result.find_issue)
    monkeypatch.setattr(abstention, "classify_ood", result.classify_ood)
    return result


def test_first_applicable_rule_decides(stub_result):
    """Each step removes the cause of the previous outcome, which exposes the next rule."""
    result = stub_result
    assert check_abstention(result) == ("unsure", codes.NO_LEAF)
    result.model.card.synthetic_only = False
    assert check_abstention(result) == ("unsure", codes.PHOTO_DARK)
    result.find_issue.return_value = "blurred"  # does not explain the missing leaf
    assert check_abstention(result) == ("unsure", codes.UNFAMILIAR_PHOTO)
    result.classify_ood.return_value = [OodStatus.UNKNOWN_SCENE]
    assert check_abstention(result) == ("rejected", codes.NO_LEAF)
    result.preprocessed.browning = object()
    assert check_abstention(result) == ("unsure", codes.PHOTO_BLURRED)
    result.find_issue.return_value = None
    assert check_abstention(result) == ("rejected", codes.CLUTTERED_SCENE)
    result.classify_ood.return_value = [OodStatus.CLUTTERED_SCENE]
    assert check_abstention(result) == ("unsure", codes.CLUTTERED_SCENE)
    result.classify_ood.return_value = [OodStatus.OUT_OF_DISTRIBUTION]
    assert check_abstention(result) == ("rejected", codes.OUT_OF_DISTRIBUTION)
    result.classify_ood.return_value = [OodStatus.NEAR_OOD]
    assert check_abstention(result) == ("unsure", codes.SEVERAL_LEAVES)
    result.preprocessed.segmentation.has_multiple_leaves = False
    assert check_abstention(result) == ("unsure", codes.UNFAMILIAR_PHOTO)
    result.classify_ood.return_value = [OodStatus.IN_DISTRIBUTION]
    assert check_abstention(result) == ("unsure", codes.MODEL_NOT_VALIDATED)
    result.model.is_unvalidated = False
    assert check_abstention(result) == ("unsure", codes.LOW_CONFIDENCE)
    result.probabilities = {"a": 0.9, "b": 0.1}
    assert check_abstention(result) == ("unsure", codes.RETIRED_CLASS)
    result.model.retired_classes = ()
    assert check_abstention(result) == ("ok", None)


@pytest.mark.parametrize(
    ("synthetic_only", "issue", "expected_call_counts"),
    [(True, None, (0, 0)), (False, "dark", (1, 0)), (False, None, (1, 1))],
)
def test_expensive_facts_are_computed_on_demand_and_once(
    stub_result, synthetic_only, issue, expected_call_counts
):
    stub_result.model.card.synthetic_only = synthetic_only
    stub_result.find_issue.return_value = issue
    stub_result.classify_ood.return_value = [OodStatus.IN_DISTRIBUTION]
    check_abstention(stub_result)
    call_counts = stub_result.find_issue.call_count, stub_result.classify_ood.call_count
    assert call_counts == expected_call_counts


def test_skipping_generic_features_does_not_change_the_stage_probabilities(stage_result):
    model = stage_result.model
    full_output = model.network.extract_features(
        stage_result.preprocessed, model.card.preprocessing
    )
    assert model.skip_generic_features
    assert full_output.generic_features.any() and not stage_result.generic_features.any()
    expected = model.predict_probabilities(model, full_output.features)
    assert list(stage_result.probabilities.values()) == pytest.approx(expected)


@pytest.mark.parametrize("surface", SURFACES)
def test_segmenter_outlines_shoots_on_every_surface(surface):
    scene = make_scene(900_001, surface=surface)
    mask = get_leaf_segmenter()(scene.photo).mask
    assert (mask & scene.leaf_mask).sum() / (mask | scene.leaf_mask).sum() > 0.85


@pytest.mark.parametrize("filename", ENCODERS_BY_FILENAME)
def test_every_file_variant_gets_the_same_prediction(stage_result, filename):
    result = run_shipped_model("stage", ENCODERS_BY_FILENAME[filename](make_scene().photo))
    assert result.top_class == stage_result.top_class
    actual = result.preprocessed.browning
    expected = stage_result.preprocessed.browning
    assert actual.leaf_fraction == pytest.approx(expected.leaf_fraction, abs=0.003)
    assert actual.affected_fraction == pytest.approx(expected.affected_fraction, abs=0.02)


@pytest.mark.parametrize("stage", [1, 4, 6])
def test_synthetic_only_model_is_unsure_and_its_range_contains_the_true_stage(stage):
    result = run_shipped_model("stage", make_jpeg(900_002, stage))
    status, message = check_abstention(result)
    assert status == "unsure" and "never seen real Tieguanyin" in str(message)
    low, high = compute_credible_range(result.probabilities)
    assert low <= str(stage) <= high and int(high) - int(low) <= 3


@pytest.mark.parametrize("degradation", DEGRADATIONS)
def test_degraded_photo_is_unsure_and_the_message_names_the_issue(degradation):
    image = DEGRADATIONS[degradation](make_scene(layout="leaf").photo)
    status, message = check_abstention(run_shipped_model("disease", encode_test_image(image)))
    assert status == "unsure" and degradation in str(message)


@pytest.mark.parametrize("surface", SURFACES)
def test_empty_surface_gets_no_diagnosis(surface):
    image = draw_surface(np.random.default_rng(900_003), (640, 480), surface)
    result = run_shipped_model("disease", encode_test_image(image))
    assert result.preprocessed.browning is None and check_abstention(result)[0] != "ok"


def test_full_tray_gets_no_diagnosis():
    status, message = check_abstention(run_shipped_model("disease", make_jpeg(layout="tray")))
    assert status != "ok" and "plain sheet" in str(message)


@given(st.lists(st.floats(0.001, 1), min_size=2, max_size=8))
def test_credible_range_contains_the_top_class_and_90_percent_of_the_probability(weights):
    probabilities = {str(index): weight / sum(weights) for index, weight in enumerate(weights)}
    low, high = compute_credible_range(probabilities)
    assert low <= max(probabilities, key=probabilities.get) <= high and low < high
    assert sum(value for name, value in probabilities.items() if low <= name <= high) > 0.899


def test_two_leaves_get_no_diagnosis():
    leaf = make_scene(3, 1, layout="leaf").photo
    one_leaf_result = run_shipped_model("disease", encode_test_image(leaf))
    assert not one_leaf_result.preprocessed.segmentation.has_multiple_leaves
    two_leaves = encode_test_image(np.hstack([leaf, leaf[:, ::-1]]))
    status, message = check_abstention(run_shipped_model("disease", two_leaves))
    assert status == "unsure" and "one at a time" in str(message)
