import json
import pickle
import shutil

import numpy as np
import onnxruntime
import pytest

from teaapp.datasets.importer import ImportOptions, import_photos
from teaapp.inference.abstention import check_abstention
from teaapp.inference.cam import compute_grad_cam
from teaapp.inference.pipeline import run_inference
from teaapp.inference.torch_cam import compute_library_cam
from teaapp.jobs.submission import request_training, wait_for_run
from teaapp.models.onnx_export import inputs_for
from teaapp.storage.repositories.versions import get_shipped_files
from teaapp.storage.workspace import Workspace
from teaapp.tasks.service import create_task_from_text, find_active_model
from teaapp.vision.decoding import decode_photo
from teaapp.vision.overlay import normalize_heatmap
from tests.hub import run_fake_hub
from tests.photos import encode_test_image, make_jpeg, write_class_directories, write_file


def make_tray_photo(seed, stage):
    return make_jpeg(seed, stage, layout="tray", size=(400, 300))


@pytest.fixture(scope="module")
def edge_template(tmp_path_factory):
    """A directory with photos in `edge/`, and in `home/` a workspace trained on them."""
    root = tmp_path_factory.mktemp("edge_template")
    workspace = Workspace(root / "home", force_sqlite=True)
    create_task_from_text(workspace, "edge", "green,spotted,red,unused", ordered=True)
    directory = write_class_directories(root / "edge", {"green": 1, "spotted": 4, "red": 6}, 8)
    import_photos(workspace, "edge", directory, ImportOptions(labeller="Mei"))
    assert wait_for_run(workspace, request_training(workspace, "edge")).status == "promoted"
    workspace.close()
    return root


@pytest.fixture
def edge_directory(workspace, edge_template, tmp_path):
    """Copy the trained task `edge` into the workspace, and return a copy of its photos."""
    shutil.copytree(edge_template / "home", workspace.directory)
    return shutil.copytree(edge_template / "edge", tmp_path / "edge")


@pytest.fixture
def adapted_disease_model(teaapp, tmp_path):
    """Train the disease task on cluttered photos that include a new class."""
    for seed in range(12):
        label, stage = [("healthy", 1), ("red edge", 6)][seed % 2]
        write_file(tmp_path / "garden" / label / f"{seed}.jpg", make_tray_photo(seed, stage))
    teaapp("import", "--task", "disease", tmp_path / "garden", "--add-classes")
    assert "Promoted" in teaapp("train", "--task", "disease", "--wait").stdout


def predict_probabilities(teaapp, task_name, path):
    return teaapp("predict", "--task", task_name, path, "--json").json_lines[0]["probabilities"]


def assert_onnx_export_matches(teaapp, workspace, task_name, path, photos):
    teaapp("model", "export", "--task", task_name, path)
    session = onnxruntime.InferenceSession(path)
    metadata = session.get_modelmeta().custom_metadata_map
    for photo in photos:
        expected = run_inference(find_active_model(workspace, task_name), photo).probabilities
        assert json.loads(metadata["classes"]) == list(expected)
        (actual,) = session.run(None, inputs_for(photo, metadata))[0]
        np.testing.assert_allclose(actual, list(expected.values()), atol=2e-3)


def test_adapted_model_learns_cluttered_photos_and_keeps_shipped_predictions(
    teaapp, workspace, adapted_disease_model, tmp_path
):
    model = find_active_model(workspace, "disease")
    leaf = make_jpeg(layout="leaf")
    for label, stage in (("healthy", 1), ("red edge", 6)):
        inference = run_inference(model, make_tray_photo(50, stage))
        assert inference.preprocessed.roi.is_center_crop
        assert inference.top_class == label
        assert check_abstention(inference)[0] != "rejected"
    head_index = inference.find_head_index("red edge")
    expected_cam = compute_library_cam(inference, head_index, "Grad-CAM")
    np.testing.assert_allclose(
        normalize_heatmap(compute_grad_cam(inference, head_index)), expected_cam, atol=0.02
    )
    assert_onnx_export_matches(
        teaapp, workspace, "disease", tmp_path / "m.onnx", [leaf, make_tray_photo(50, 4)]
    )

    adapted_probabilities = run_inference(model, leaf).probabilities
    teaapp("model", "use", "--task", "disease", get_shipped_files("disease").load_card().version)
    assert adapted_probabilities == run_inference(
        find_active_model(workspace, "disease"), leaf
    ).probabilities | {"red edge": 0}


def test_class_changes_apply_to_the_next_prediction(teaapp, workspace, edge_directory, tmp_path):
    photo = next((edge_directory / "red").iterdir())
    before = predict_probabilities(teaapp, "edge", photo)
    assert list(before) == ["green", "spotted", "red"]  # "unused" has no photos
    teaapp("class", "rename", "--task", "edge", "red", "红边")
    teaapp("class", "merge", "--task", "edge", "spotted", "红边")
    expected = {"green": before["green"], "红边": before["red"] + before["spotted"]}
    assert predict_probabilities(teaapp, "edge", photo) == pytest.approx(expected, abs=1e-5)
    assert_onnx_export_matches(teaapp, workspace, "edge", tmp_path / "m.onnx", [make_jpeg(7, 3)])
    assert "Promoted" in teaapp("train", "--task", "edge", "--wait").stdout
    teaapp("class", "retire", "--task", "edge", "红边")
    assert (
        "retired" in teaapp("predict", "--task", "edge", photo, "--json").json_lines[0]["message"]
    )
    assert "at least two" in teaapp("class", "retire", "--task", "edge", "green", status=1).stderr


def test_synthetic_model_exports_to_onnx(teaapp, workspace, tmp_path):
    assert_onnx_export_matches(teaapp, workspace, "stage", tmp_path / "m.onnx", [make_jpeg(7, 3)])


def test_review_lists_label_errors_duplicates_and_informative_photos(
    teaapp, edge_directory, tmp_path
):
    write_file(tmp_path / "more/green/wrong.jpg", make_jpeg(900, 6, size=(400, 300)))
    original = min((edge_directory / "red").iterdir())
    write_file(
        tmp_path / "new/copy.jpg",
        encode_test_image(decode_photo(original.read_bytes(), long_side_px=300).pixels),
    )
    teaapp("import", "--task", "edge", tmp_path / "more")
    teaapp("import", "--task", "edge", tmp_path / "new", "--unlabelled")

    def list_queue(name):
        return teaapp("review", "--task", "edge", "--list", name, "--json").json_lines

    assert list_queue("check")[0]["file"] == "green/wrong.jpg"
    assert [line["file"] for line in list_queue("duplicates")] == [
        f"red/{original.name}",
        "copy.jpg",
    ]
    assert [(line["file"], line["guess"]) for line in list_queue("useful")] == [("copy.jpg", "red")]


def test_shuffled_labels_from_one_batch_do_not_replace_the_shipped_model(
    teaapp, workspace, tmp_path
):
    for seed in range(24):
        label = np.random.default_rng(seed).choice(["healthy", "white_spot", "helopeltis"])
        write_file(
            tmp_path / "in" / label / f"{seed}.jpg", make_jpeg(seed, layout="leaf", size=(400, 300))
        )
    teaapp("import", "--task", "disease", tmp_path / "in", "--group", "one plot")
    assert "guessing" in teaapp("train", "--task", "disease", "--wait").stdout
    declined, shipped = teaapp("model", "list", "--task", "disease").stdout.splitlines()
    assert "declined" in declined
    assert shipped.startswith("*")


@pytest.mark.parametrize(
    ("task_name", "fixture_name"),
    [("edge", "edge_directory"), ("disease", "adapted_disease_model")],
)
def test_push_is_private_and_the_pulled_model_predicts_identically(
    teaapp, tmp_path, monkeypatch, request, task_name, fixture_name
):
    request.getfixturevalue(fixture_name)
    photo = write_file(tmp_path / "a.jpg", make_tray_photo(50, 4))
    before = predict_probabilities(teaapp, task_name, photo)
    with run_fake_hub(monkeypatch) as hub:
        teaapp("model", "push", "--task", task_name, "coop/tea")
        assert hub["coop/tea"]["private"]
        monkeypatch.setenv("TEAAPP_HOME", str(tmp_path / "other"))
        teaapp("model", "pull", "--task", task_name, "coop/tea")
    assert predict_probabilities(teaapp, task_name, photo) == before
    pulled_card = find_active_model(Workspace(), task_name).card
    label = pulled_card.classes[0]
    teaapp(
        "import",
        "--task",
        task_name,
        write_file(tmp_path / "few" / label / "a.jpg", make_jpeg()).parents[1],
    )
    assert "Declined" in teaapp("train", "--task", task_name, "--wait").stdout


def test_public_missing_and_invalid_repositories_are_rejected(teaapp, workspace, monkeypatch):
    def run_failing_command(*command):
        return teaapp("model", *command, "--task", "stage", status=1).stderr

    with run_fake_hub(monkeypatch) as hub:
        hub["coop/open"] = {"private": False, "files": {}}
        assert "is public" in run_failing_command("push", "coop/open")
        assert not hub["coop/open"]["files"]
        assert "status 404" in run_failing_command("pull", "coop/absent")
        teaapp("model", "push", "--task", "stage", "coop/open", "--public")
        files = hub["coop/open"]["files"]
        files["model.json"] = files["model.json"].replace(b'"network"', b'"../../models/x"')
        assert "does not hold a model" in run_failing_command("pull", "coop/open")
    assert find_active_model(workspace, "stage").card.synthetic_only


def test_disputing_every_label_keeps_the_active_model(teaapp, workspace, edge_directory):
    active_version = find_active_model(workspace, "edge").card.version
    for old, new in (("green", "unused"), ("red", "green"), ("spotted", "red")):
        (edge_directory / old).rename(edge_directory / new)
    assert (
        "until settled: 24"
        in teaapp("import", "--task", "edge", edge_directory, "--labeller", "Lin").stdout
    )
    assert "Declined" in teaapp("train", "--task", "edge", "--wait").stdout
    assert find_active_model(workspace, "edge").card.version == active_version


def test_evaluate_excludes_training_photos(teaapp, edge_directory):
    def get_counts(*options):
        (scores,) = teaapp(
            "evaluate", "--task", "edge", edge_directory, "--json", *options
        ).json_lines
        return scores["photos"], scores["left_out"], scores["trained_on"]

    assert get_counts() == (24, 0, 24)
    assert "no test" in teaapp("evaluate", "--task", "edge", edge_directory).stdout
    write_file(edge_directory / "red" / "new.jpg", make_jpeg(900, 6))
    assert get_counts() == (1, 24, 0)
    assert get_counts("--split", "all") == (25, 0, 24)


def test_pull_never_runs_a_downloaded_graph_or_pickle(teaapp, tmp_path, monkeypatch):
    photo = write_file(tmp_path / "a.jpg", make_jpeg())
    before = predict_probabilities(teaapp, "stage", photo)
    with run_fake_hub(monkeypatch) as hub:
        teaapp("model", "push", "--task", "stage", "coop/tea")
        hub["coop/tea"]["files"]["network.onnx"] = b"anything"
        # For this task the weights are not the shipped ones, so the graph is built locally.
        teaapp("model", "pull", "--task", "theirs", "coop/tea")
        assert predict_probabilities(teaapp, "theirs", photo) == pytest.approx(before, abs=1e-4)
        hub["coop/tea"]["files"]["network.safetensors"] = pickle.dumps(print)
        assert (
            "does not hold"
            in teaapp("model", "pull", "--task", "stage", "coop/tea", status=1).stderr
        )
