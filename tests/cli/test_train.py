from itertools import product

import numpy as np
import pytest

from teaapp.inference.artifacts import ModelFiles
from teaapp.jobs.finetune_plan import FineTuningPlan
from teaapp.jobs.snapshot import TrainingSnapshot
from teaapp.jobs.train_network import run_fine_tuning
from teaapp.labelling.service import LabelSubmission, label_photo_file, load_label_history
from teaapp.storage.repositories.versions import get_shipped_files
from teaapp.tasks.service import find_active_model, save_thresholds
from teaapp.vision.config import DEFAULT_MASK_CONFIG, PAPER_MASK_CONFIG, MaskConfig
from tests.photos import make_jpeg, write_class_directories, write_file

STAGE_BY_CLASS = {"green": 1, "red": 6}


@pytest.fixture
def unseen_directory(teaapp, tmp_path):
    """Import training photos into the task 红边, and return a directory of unseen ones."""
    teaapp("task", "add", "红边", "--classes", "green，red", "--ordered")
    teaapp(
        "import", "--task", "红边", write_class_directories(tmp_path / "train", STAGE_BY_CLASS, 12)
    )
    return write_class_directories(tmp_path / "new", STAGE_BY_CLASS, 5, first_seed=500)


def evaluate_accuracy(teaapp, task_name, directory):
    return teaapp("evaluate", "--task", task_name, directory, "--json").json_lines[0]["accuracy"]


def test_a_new_task_learns_from_an_import(teaapp, unseen_directory):
    assert "no model yet" in teaapp("predict", "--task", "红边", unseen_directory, status=1).stderr
    assert teaapp("train", "--task", "红边", "--wait").stdout.startswith("Promoted")
    assert evaluate_accuracy(teaapp, "红边", unseen_directory) >= 0.9
    assert "green (12), red (12)" in teaapp("task", "list").stdout


def test_later_heads_reuse_the_fine_tuned_network(teaapp, workspace, unseen_directory):
    arch = "mobilenetv3+residual"
    assert (
        "Promoted"
        in teaapp("train", "--task", "红边", "--arch", arch, "--epochs", 4, "--wait").stdout
    )
    fine_tuned_card = find_active_model(workspace, "红边").card
    assert fine_tuned_card.arch == arch
    assert evaluate_accuracy(teaapp, "红边", unseen_directory) >= 0.8
    teaapp("train", "--task", "红边", "--wait")
    refitted_card = find_active_model(workspace, "红边").card
    assert refitted_card.base_version == fine_tuned_card.base_version
    assert refitted_card.version != fine_tuned_card.version


def test_shuffled_labels_do_not_replace_a_working_model(
    teaapp, workspace, unseen_directory, tmp_path
):
    teaapp("train", "--task", "红边", "--wait")
    active_version = find_active_model(workspace, "红边").card.version
    paths = sorted((tmp_path / "train").rglob("*.jpg"))
    shuffled = np.random.default_rng(0).permutation([path.parent.name for path in paths])
    for path, label in zip(paths, shuffled.tolist(), strict=True):
        label_photo_file(workspace, "红边", path, path.name, LabelSubmission(label))
    assert teaapp("train", "--task", "红边", "--wait").stdout.startswith("Declined")
    assert find_active_model(workspace, "红边").card.version == active_version


@pytest.mark.parametrize(
    "mask_config", [MaskConfig(max_hue=20), PAPER_MASK_CONFIG], ids=["default", "paper"]
)
def test_saved_thresholds_apply_to_the_next_model_only(
    teaapp, workspace, unseen_directory, mask_config
):
    teaapp("train", "--task", "红边", "--wait")
    save_thresholds(workspace, "红边", mask_config)
    assert (
        find_active_model(workspace, "红边").card.preprocessing.mask_config == DEFAULT_MASK_CONFIG
    )
    teaapp("train", "--task", "红边", "--wait")
    assert find_active_model(workspace, "红边").card.preprocessing.mask_config == mask_config


def test_synthetic_model_is_replaced_after_five_photos_per_stage(teaapp, workspace, tmp_path):
    stages = {str(stage): stage for stage in range(1, 7)}
    teaapp("import", "--task", "stage", write_class_directories(tmp_path / "in", stages, 4))
    assert "Still short: 1, 2, 3, 4, 5, 6" in teaapp("train", "--task", "stage", "--wait").stdout
    assert find_active_model(workspace, "stage").card.synthetic_only
    teaapp("import", "--task", "stage", write_class_directories(tmp_path / "in", stages, 5))
    assert "Promoted" in teaapp("train", "--task", "stage", "--wait").stdout
    unseen_directory = write_class_directories(tmp_path / "new", stages, 2, first_seed=500)
    (scores,) = teaapp("evaluate", "--task", "stage", unseen_directory, "--json").json_lines
    assert scores["within_one"] >= 0.9
    assert scores["statuses"] == {"unsure": 12}  # no second batch


def test_one_correction_changes_the_prediction_and_keeps_every_class(teaapp, workspace, tmp_path):
    path = write_file(tmp_path / "a.jpg", make_jpeg(layout="leaf"))

    def rank_classes():
        probabilities = teaapp("predict", "--task", "disease", path, "--json").json_lines[0][
            "probabilities"
        ]
        return sorted(probabilities, key=probabilities.get, reverse=True)

    correction = rank_classes()[2]
    label_photo_file(workspace, "disease", path, "a.jpg", LabelSubmission(correction))
    assert "Promoted" in teaapp("train", "--task", "disease", "--wait").stdout
    assert rank_classes()[0] == correction
    assert len(rank_classes()) == 9
    assert (
        find_active_model(workspace, "disease").card.licence
        == get_shipped_files("disease").load_card().licence
    )


def test_unknown_label_is_imported_only_with_add_classes(teaapp, tmp_path):
    directory = write_class_directories(tmp_path / "in", {"healthy": 1, "red edge": 6}, 2)
    assert "--add-classes" in teaapp("import", "--task", "disease", directory, status=1).stderr
    assert "Imported 2" in teaapp("import", "--task", "disease", directory, "--add-classes").stdout
    assert "Promoted" in teaapp("train", "--task", "disease", "--wait").stdout
    prediction = teaapp(
        "predict", "--task", "disease", directory / "red edge", "--json"
    ).json_lines[0]
    assert max(prediction["probabilities"], key=prediction["probabilities"].get) == "red edge"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["task", "add", "Stage", "--classes", "a,b"], "already a task"),
        (["task", "add", "Leaf disease", "--classes", "a,b"], "already a task"),
        (["task", "add", "roast", "--classes", "a,"], "at least two"),
        (["task", "add", "roast", "--classes", "a,b,A"], "given twice"),
        (["task", "add", " ", "--classes", "a,b"], "A name needs"),
        (["train", "--task", "stage", "--arch", "resnet"], "Choose from: tgsr"),
        (["import", "--task", "stage", "nowhere"], "does not exist"),
    ],
)
def test_invalid_arguments_report_the_cause(teaapp, command, cause):
    assert cause in teaapp(*command, status=1).stderr


def test_training_without_labels_is_declined(teaapp):
    assert "no labelled photos" in teaapp("train", "--task", "disease", "--full", "--wait").stdout


def test_withdrawn_labels_stop_affecting_predictions(teaapp, workspace, tmp_path):
    paths = [
        write_file(tmp_path / f"{seed}.jpg", make_jpeg(seed, layout="leaf")) for seed in (1, 2)
    ]
    predictions = []
    for label, path in product(("helopeltis", None), paths):
        label_photo_file(workspace, "disease", path, path.name, LabelSubmission(label))
        teaapp("train", "--task", "disease", "--wait")
        predictions += teaapp("predict", "--task", "disease", paths[0], "--json").json_lines
    assert [prediction["label"] == "helopeltis" for prediction in predictions] == [
        True,
        True,
        False,
        False,
    ]
    assert predictions[-1]["model"] == get_shipped_files("disease").load_card().version
    assert [entry.label for entry in load_label_history(workspace, "disease", paths[0])] == [
        "helopeltis",
        None,
    ]


def test_stage_model_trains_with_the_paper_thresholds(teaapp, workspace, tmp_path):
    stages = {str(stage): stage for stage in range(1, 7)}
    teaapp("import", "--task", "stage", write_class_directories(tmp_path / "in", stages, 6))
    save_thresholds(workspace, "stage", PAPER_MASK_CONFIG)
    teaapp("train", "--task", "stage", "--wait")
    unseen_directory = write_class_directories(tmp_path / "new", stages, 2, first_seed=500)
    assert find_active_model(workspace, "stage").card.preprocessing.mask_config == PAPER_MASK_CONFIG
    assert (
        teaapp("evaluate", "--task", "stage", unseen_directory, "--json").json_lines[0][
            "within_one"
        ]
        >= 0.75
    )


def test_import_reports_replaced_labels(teaapp, tmp_path):
    for label, replaced in (("1", False), ("2", True)):
        write_file(tmp_path / label / label / "a.jpg", make_jpeg())
        output = teaapp("import", "--task", "stage", tmp_path / label).stdout
        assert ("replaced: 1" in output) == replaced


@pytest.mark.parametrize("arch", ["iterationvit", "iterationvit-8"])
def test_any_task_can_train_and_explain_with_iterationvit(teaapp, workspace, tmp_path, arch):
    teaapp("task", "add", "edge", "--classes", "green,red")
    teaapp("import", "--task", "edge", write_class_directories(tmp_path / "in", STAGE_BY_CLASS, 6))
    assert (
        "Promoted"
        in teaapp("train", "--task", "edge", "--arch", arch, "--epochs", 1, "--wait").stdout
    )
    model = find_active_model(workspace, "edge")
    unseen_directory = write_class_directories(tmp_path / "new", STAGE_BY_CLASS, 4, first_seed=500)
    assert (model.card.arch, model.card.classes) == (arch, ("green", "red"))
    assert model.network.reference_set is None
    assert evaluate_accuracy(teaapp, "edge", unseen_directory) >= 0.75
    output = teaapp(
        "explain", "--task", "edge", unseen_directory / "red" / "501.jpg", "--out", tmp_path
    ).stdout
    assert "grad-cam.png, cam.png, path.png" in output


def test_fine_tuning_the_disease_model_changes_only_its_last_blocks(teaapp, workspace, tmp_path):
    teaapp(
        "import", "--task", "disease", write_class_directories(tmp_path / "in", {"healthy": 1}, 4)
    )
    snapshot = TrainingSnapshot.load(workspace, "disease")
    base_network = run_fine_tuning(
        workspace,
        snapshot,
        FineTuningPlan.from_snapshot(snapshot, None),
        1,
        tmp_path / "work",
        lambda *_: None,
        lambda *_: None,
    )
    assert (
        base_network.files.get_fallback_files().load_card()
        == get_shipped_files("disease").load_card()
    )
    shipped_tensors = get_shipped_files("disease").load_tensors()
    tuned_tensors = base_network.files.load_tensors()
    changed_names = {
        name
        for name in shipped_tensors
        if not np.array_equal(shipped_tensors[name], tuned_tensors[name])
    }
    trainable_prefixes = (
        "classifier.",
        "features.norm.",
        *(f"features.layers.{n}." for n in (9, 10, 11)),
    )
    assert "features.layers.9.mlp.fc1.weight" in changed_names
    assert all(name.startswith(trainable_prefixes) for name in changed_names)


def test_head_is_refitted_on_a_newly_shipped_network(teaapp, workspace, tmp_path, monkeypatch):
    path = write_file(tmp_path / "a.jpg", make_jpeg(layout="leaf"))
    shipped_files = get_shipped_files("disease")
    previous_files = ModelFiles(tmp_path / "earlier", "disease")
    previous_files.write_model(
        shipped_files.load_card().replace_fields(version="old"),
        shipped_files.load_tensors(),
        shipped_files.read_onnx_graph(),
    )
    label_photo_file(workspace, "disease", path, "a.jpg", LabelSubmission("white_spot"))
    with monkeypatch.context() as patch:
        patch.setattr(
            "teaapp.storage.repositories.versions.get_shipped_files", lambda _: previous_files
        )
        teaapp("train", "--task", "disease", "--wait")
    assert find_active_model(workspace, "disease").card.base_version == "old"
    teaapp("train", "--task", "disease", "--wait")
    assert (
        find_active_model(workspace, "disease").card.base_version
        == shipped_files.load_card().version
    )
