"""Accuracy targets on real photos. They are skipped unless TEAAPP_TEST_PHOTOS is set."""

import csv
from collections import Counter

import numpy as np
import pytest

from teaapp.datasets.imagefolder import list_labelled_entries
from teaapp.inference.cam import compute_grad_cam
from teaapp.inference.pipeline import run_inference
from teaapp.inference.predictor import load_model
from teaapp.inference.preprocessing import preprocess_image
from teaapp.inference.torch_cam import compute_module_cam
from teaapp.inference.torch_loader import load_module
from teaapp.storage.repositories.versions import get_shipped_files
from teaapp.vision.config import PreprocessingConfig
from teaapp.vision.decoding import decode_photo
from teaapp.vision.overlay import normalize_heatmap
from tests.photos import encode_test_image, write_file


def count_statuses(teaapp, directory):
    return Counter(
        prediction["status"]
        for prediction in teaapp("predict", "--task", "disease", directory, "--json").json_lines
    )


def test_disease_accuracy_matches_the_model_card(teaapp, real_photos):
    (scores,) = teaapp(
        "evaluate", "--task", "disease", real_photos / "disease", "--json"
    ).json_lines
    card_metrics = get_shipped_files("disease").load_card().metrics["test, all"]
    assert scores["photos"] == card_metrics["photos"] == 513
    assert scores["accuracy"] == pytest.approx(card_metrics["accuracy"], abs=0.005)
    assert scores["accuracy"] >= 0.88


def test_everyday_photos_and_bushes_get_no_diagnosis(teaapp, real_photos):
    everyday, bushes = (
        count_statuses(teaapp, real_photos / name) for name in ("not_tea", "on_the_bush")
    )
    print(everyday, bushes)
    assert everyday["ok"] <= 2 and bushes["ok"] == 0


def test_a_fruit_on_a_plain_sheet_gets_no_diagnosis(teaapp, real_photos):
    fruits = sorted((real_photos / "ripening" / "images").iterdir())[::40]
    lines = teaapp("predict", "--task", "disease", *fruits, "--json").json_lines
    assert len(lines) > 50 and {line["status"] for line in lines} <= {"unsure", "rejected"}


def test_the_default_masks_measure_coffee_lesions(real_photos):
    errors = []
    for path in sorted((real_photos / "lesion_masks" / "test").glob("*.jpg")):
        annotation = decode_photo(path.with_name(f"{path.stem}_mask.png").read_bytes()).pixels
        expected_fraction = (annotation[..., 0] > 127).sum() / (annotation.sum(2) > 90).sum()
        errors.append(
            preprocess_image(path.read_bytes(), PreprocessingConfig()).browning.affected_fraction
            - expected_fraction
        )
    print(f"{len(errors)} leaves, mean error {np.abs(errors).mean():.4f}")
    assert np.abs(errors).mean() < 0.03


def test_camera_original_and_downscaled_copy_give_similar_measurements(
    teaapp, real_photos, tmp_path
):
    for path in sorted((real_photos / "full_size").iterdir()):
        copy = write_file(
            tmp_path / path.name,
            encode_test_image(decode_photo(path.read_bytes(), long_side_px=512).pixels),
        )
        large, small = teaapp("predict", "--task", "disease", path, copy, "--json").json_lines
        assert small["leaf_share"] == pytest.approx(large["leaf_share"], rel=0.03)
        assert small["affected_share"] == pytest.approx(large["affected_share"], abs=0.02)


def test_ordered_task_is_learned_from_twelve_fruits(teaapp, real_photos, tmp_path):
    ripening = real_photos / "ripening"
    with (ripening / "metadata.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "train"]
    fruits = sorted({row["group"] for row in rows})
    selected_fruits = {fruits[index * len(fruits) // 12] for index in range(12)}
    csv_lines = ["file_name,label,group"]
    for row in (row for row in rows if row["group"] in selected_fruits):
        write_file(tmp_path / "in" / row["file_name"], (ripening / row["file_name"]).read_bytes())
        csv_lines.append("{file_name},{label},{group}".format(**row))
    teaapp("task", "add", "ripening", "--classes", "1,2,3,4,5", "--ordered")
    csv_file = write_file(tmp_path / "in" / "metadata.csv", "\n".join(csv_lines).encode())
    teaapp("import", "--task", "ripening", csv_file)
    assert "Promoted" in teaapp("train", "--task", "ripening", "--wait").stdout
    (scores,) = teaapp("evaluate", "--task", "ripening", ripening, "--json").json_lines
    print(
        {
            name: scores[name]
            for name in ("photos", "accuracy", "interval", "within_one", "statuses")
        }
    )
    assert scores["accuracy"] >= 0.55


def test_flipped_labels_rank_first_in_the_review_list(teaapp, real_photos, tmp_path):
    entries, _ = list_labelled_entries(real_photos / "disease")
    photos = [entry for entry in entries if entry.split == "train"][::4]
    classes = sorted({photo.label for photo in photos})
    rng = np.random.default_rng(0)
    flipped = {photos[index].name for index in rng.permutation(len(photos))[: len(photos) // 10]}
    csv_lines = ["file_name,label,group"]
    for photo in photos:
        write_file(tmp_path / "in" / photo.name, photo.path.read_bytes())
        candidate_labels = [
            name for name in classes if (name != photo.label) == (photo.name in flipped)
        ]
        csv_lines.append(f"{photo.name},{rng.choice(candidate_labels)},{photo.group}")
    teaapp("task", "add", "leaves", "--classes", ",".join(classes))
    teaapp(
        "import",
        "--task",
        "leaves",
        write_file(tmp_path / "in/t.csv", "\n".join(csv_lines).encode()),
    )
    review_lines = teaapp(
        "review", "--task", "leaves", "--limit", round(0.15 * len(photos)), "--json"
    ).json_lines
    assert len(flipped & {line["file"] for line in review_lines}) >= 0.8 * len(flipped)


@pytest.mark.parametrize("task", ["stage", "disease"])
def test_grad_cam_correlates_with_the_library(real_photos, task):
    entries, _ = list_labelled_entries(real_photos / "disease")
    model = load_model(get_shipped_files(task))
    module = load_module(model.files)
    for photo in [photo for photo in entries if photo.split == "train"][::40]:
        result = run_inference(model, photo.path.read_bytes())
        class_index = result.find_head_index(result.top_class)
        actual = normalize_heatmap(compute_grad_cam(result, class_index))
        expected = compute_module_cam(module, result.input_image, class_index, "Grad-CAM")
        assert actual.any() == expected.any()
        assert not actual.any() or np.corrcoef(actual.ravel(), expected.ravel())[0, 1] >= 0.99
