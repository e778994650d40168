import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from teaapp.vision.decoding import decode_photo, resize_image
from teaapp.vision.segmentation import MASK_STEP_NAMES
from tests.photos import (
    encode_test_image,
    make_jpeg,
    make_scene,
    write_class_directories,
    write_file,
)
from tests.processes import REPOSITORY_ROOT
from tests.vision.reference_masks import compute_reference_masks

JSON_FIELDS = [
    *("file", "status", "label", "family", "probabilities"),
    *("leaf_share", "affected_share", "model", "message"),
]
EXAMPLE_PHOTO_PATH = "assets/examples/simulated-stage-5.jpg"
SLOW_LIBRARIES = {"torch", "timm", "gradio", "sklearn", "scipy", "onnx", "huggingface_hub"}


def test_predict_prints_the_json_contract_and_stores_nothing(teaapp, workspace, tmp_path):
    path = write_file(tmp_path / "铁观音.jpg", make_jpeg())
    (line,) = teaapp("predict", "--task", "stage", path, "--json").json_lines
    assert list(line) == JSON_FIELDS
    assert (line["file"], line["status"], line["label"]) == (str(path), "unsure", None)
    assert line["family"] is None and list(line["probabilities"]) == list("123456")
    assert sum(line["probabilities"].values()) == pytest.approx(1, abs=1e-4)
    assert line["leaf_share"] == pytest.approx(make_scene().leaf_mask.mean(), abs=0.01)
    expected_fraction = make_scene().browning_mask.sum() / make_scene().leaf_mask.sum()
    assert line["affected_share"] == pytest.approx(expected_fraction, abs=0.06)
    assert not workspace.directory.exists()


def test_predict_reports_invalid_files_and_continues(teaapp, tmp_path):
    for name, data in {
        "a.jpg": b"",
        "b.jpg": make_jpeg()[:3000],
        "c.jpg": make_jpeg(),
        "d.txt": b"x",
    }.items():
        write_file(tmp_path / "in" / name, data)
    paths = [tmp_path / "in", tmp_path / "gone.jpg"]
    lines = teaapp("predict", "--task", "stage", "--json", *paths, status=1).json_lines
    assert [line["status"] for line in lines] == ["error", "error", "unsure", "error"]
    assert "a.jpg: The file is empty" in lines[0]["message"]
    assert "b.jpg: The file is truncated" in lines[1]["message"]
    assert all(list(line) == JSON_FIELDS for line in lines)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no such name")
def test_predict_escapes_control_characters_in_filenames(teaapp, tmp_path):
    stdout = teaapp(
        "predict", "--task", "stage", write_file(tmp_path / "[red]\x1b[2J.jpg", make_jpeg())
    ).stdout
    assert "[red]\\x1b[2J.jpg  [1]" in stdout and "[1] This starter model" in stdout


def test_unknown_task_error_lists_the_tasks(teaapp):
    assert "stage, disease" in teaapp("predict", "--task", "roast", "a.jpg", status=1).stderr


def test_masks_writes_one_image_per_step(teaapp, tmp_path):
    teaapp(
        "masks", write_file(tmp_path / "a.jpg", make_jpeg()), "--out", tmp_path / "new" / "masks"
    )
    sizes = {path.name: Image.open(path).size for path in (tmp_path / "new" / "masks").iterdir()}
    assert sizes == {f"{step}.png": (768, 576) for step in MASK_STEP_NAMES}


def test_paper_masks_match_the_reference_at_full_size(teaapp, tmp_path):
    photo = make_scene(size=(1200, 900), surface="bamboo").photo
    teaapp(
        "masks",
        write_file(tmp_path / "a.png", encode_test_image(photo, "PNG")),
        "--out",
        tmp_path,
        "--paper",
    )
    for step, expected in compute_reference_masks(photo).items():
        assert expected.any()
        np.testing.assert_array_equal(Image.open(tmp_path / f"{step}.png"), expected)


def test_masks_never_overwrites_the_input(teaapp, tmp_path):
    path = write_file(tmp_path / "leaf.png", make_jpeg())
    assert "leaf.png is in use" in teaapp("masks", path, "--out", tmp_path, status=1).stderr
    assert path.read_bytes() == make_jpeg()


def test_evaluate_counts_a_rejected_photo_as_wrong(teaapp, tmp_path):
    write_file(
        tmp_path / "in" / "healthy" / "blank.png",
        encode_test_image(Image.new("RGB", (99, 99), "white"), "PNG"),
    )
    (fields,) = teaapp("evaluate", "--task", "disease", tmp_path / "in", "--json").json_lines
    assert (fields["photos"], fields["accuracy"], fields["statuses"]) == (1, 0, {"rejected": 1})
    assert fields["confusion"][fields["classes"].index("healthy")][-1] == 1


def test_evaluate_defaults_to_the_test_split(teaapp, tmp_path):
    write_class_directories(tmp_path / "in" / "train", {"1": 1, "6": 6}, 2)
    write_class_directories(tmp_path / "in" / "test", {"1": 1, "6": 6}, 1)
    command = ("evaluate", "--task", "stage", tmp_path / "in")
    stdout = teaapp(*command).stdout
    assert "on 2 photos (split: test)" in stdout and "Confusion matrix" in stdout
    assert "on 6 photos" in teaapp(*command, "--split", "all").stdout


@pytest.mark.parametrize(
    ("command", "unused"),
    [
        (["--help"], {"numpy", "sqlalchemy"}),
        (["predict", "--task", "stage", EXAMPLE_PHOTO_PATH], SLOW_LIBRARIES),
        (["predict", "--task", "disease", EXAMPLE_PHOTO_PATH], SLOW_LIBRARIES),
    ],
)
def test_command_imports_no_unused_slow_library(command, unused):
    python = [sys.executable, "-X", "importtime", "-m", "teaapp"]
    process = subprocess.run(
        [*python, *command], cwd=REPOSITORY_ROOT, capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported and not unused & imported


def test_task_rename_and_delete_are_registered(teaapp):
    teaapp("task", "add", "old", "--classes", "a,b")
    teaapp("task", "rename", "old", "new")
    assert "new: model" in teaapp("task", "list").stdout
    teaapp("task", "delete", "new", "--yes")
    assert "new: model" not in teaapp("task", "list").stdout


def test_command_modules_import_no_slow_library():
    """`worker` and `deploy` are exempt: each is a single command that needs one."""
    script = (
        "import sys, typer; from teaapp.cli.main import app\n"
        "commands = typer.main.get_command(app).commands\n"
        "for name in commands.keys() - {'worker', 'deploy'}: commands[name]\n"
        "print(*sys.modules)"
    )
    stdout = subprocess.check_output([sys.executable, "-c", script], cwd=REPOSITORY_ROOT, text=True)
    modules = set(stdout.split())
    assert "teaapp.cli.batches" in modules and not SLOW_LIBRARIES & modules


def test_disease_prediction_lists_the_model_classes(teaapp, tmp_path):
    stdout = teaapp(
        "predict", "--task", "disease", write_file(tmp_path / "a.jpg", make_jpeg(layout="leaf"))
    ).stdout
    assert "knows only: algal_spot, anthracnose" in stdout


def test_explain_writes_an_overlay_per_method(teaapp, tmp_path):
    path = write_file(tmp_path / "a.jpg", make_jpeg(layout="leaf"))
    output_directory = tmp_path / "out"
    teaapp("explain", "--task", "stage", path, "--out", output_directory / "stage")
    assert {file.name for file in (output_directory / "stage").iterdir()} == {
        "grad-cam.png",
        "cam.png",
    }
    teaapp("explain", "--task", "disease", path, "--out", output_directory, "--method", "Path")
    overlay = np.array(Image.open(output_directory / "path.png"))
    changed_mask = (overlay != decode_photo(path.read_bytes()).pixels).any(2)
    leaf_mask = (
        resize_image(make_scene(layout="leaf").leaf_mask.astype(np.float32), (768, 576)) > 0.5
    )
    assert (
        changed_mask[leaf_mask].mean() > 0.1
        and changed_mask[leaf_mask].sum() > 0.6 * changed_mask.sum()
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--method", "path"], "Choose from: grad-cam"), (["--label", "7"], "Choose from: 1, 2")],
)
def test_explain_error_lists_the_valid_choices(teaapp, tmp_path, options, cause):
    command = (
        "explain",
        "--task",
        "stage",
        write_file(tmp_path / "a.jpg", make_jpeg()),
        "--out",
        tmp_path,
    )
    assert cause in teaapp(*command, *options, status=1).stderr


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["masks", "a.jpg", "--out", "out"], "fused.png"),
        (["explain", "--task", "stage", "a.jpg", "--out", "out"], "cam.png"),
        (["survey", "report", "East", "out/report.html"], "report.html"),
        (["survey", "report", "East", "out/report.csv"], "report.csv"),
        (["batch", "report", "night", "out/report.html"], "report.html"),
        (["batch", "report", "night", "out/report.csv"], "report.csv"),
        (["model", "export", "--task", "stage", "out/model.onnx"], "model.onnx"),
        (["export", "--task", "disease", "out/photos.zip"], "photos.zip"),
        (["backup", "out/backup.zip"], "backup.zip"),
    ],
)
def test_no_command_overwrites_an_existing_file(teaapp, tmp_path, monkeypatch, command, name):
    monkeypatch.chdir(tmp_path)
    write_file(tmp_path / "a.jpg", make_jpeg())
    write_file(tmp_path / "in/healthy/a.jpg", make_jpeg())
    teaapp("import", "--task", "disease", "in")
    teaapp("batch", "start", "night")
    if command[0] == "survey":  # runs inference, which the other commands do not need
        teaapp("survey", "add", "East", "a.jpg", "--sampling", "random")
    path = write_file(tmp_path / "out" / name, b"the user's")
    assert f"{name} is in use" in teaapp(*command, status=1).stderr
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == b"the user's"


def test_masks_overwrites_its_previous_output(teaapp, tmp_path):
    command = ("masks", write_file(tmp_path / "a.jpg", make_jpeg()), "--out", tmp_path / "out")
    teaapp(*command)
    default_mask = (tmp_path / "out" / "lab.png").read_bytes()
    teaapp(*command, "--paper")
    assert (tmp_path / "out" / "lab.png").read_bytes() != default_mask
