from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from teaapp.datasets.imagefolder import list_labelled_entries
from teaapp.studies import experiments
from teaapp.studies.corruptions import CORRUPTIONS
from teaapp.studies.dataset import StudyDataset
from teaapp.studies.networks import VIT_CONFIGS
from teaapp.studies.recipes import COPIES_PER_PHOTO, TRAINING_RECIPES, create_leaky_split
from teaapp.vision.config import PreprocessingConfig
from tests.photos import make_jpeg, write_class_directories, write_file


@pytest.fixture(autouse=True)
def small_experiments(monkeypatch):
    """Use narrow transformers and one step of two samples: no test here checks an accuracy."""
    for name, vit_config in VIT_CONFIGS.items():
        monkeypatch.setitem(VIT_CONFIGS, name, replace(vit_config, embedding_dim=64))
    for name, recipe in TRAINING_RECIPES.items():
        training_config = replace(recipe.training_config, batch_size=2)
        small_recipe = replace(recipe, epoch_count=1, training_config=training_config)
        monkeypatch.setitem(TRAINING_RECIPES, name, small_recipe)


@pytest.fixture
def dataset_directory(tmp_path):
    rows = ["file_name,label,group,split"]
    for seed in range(24):
        source = ("east", "west")[seed // 12]
        is_diseased = seed % 2
        write_file(
            tmp_path / "in" / source / f"{seed}.jpg",
            make_jpeg(seed, 1 + 5 * is_diseased, size=(200, 150)),
        )
        split = "test" if seed % 12 < 2 else "train"
        rows.append(
            f"{source}/{seed}.jpg,{('Healthy', 'gray blight')[is_diseased]},g{seed // 2},{split}"
        )
    return write_file(tmp_path / "in" / "metadata.csv", "\n".join(rows).encode()).parent


def run_study(teaapp, dataset_directory, *options, **keywords):
    common_options = (
        "--task",
        "disease",
        dataset_directory,
        "--out",
        dataset_directory.parent / "out",
        "--length",
        0.001,
    )
    return teaapp("study", *common_options, "--scratch", *options, **keywords)


def read_table(dataset_directory, name):
    return pd.read_csv(dataset_directory.parent / "out" / f"{name}.csv", index_col="row")


def test_study_resumes_adds_seeds_and_lists_unfinished_rows(teaapp, dataset_directory):
    options = ("--table", "attentions", "--network", "tgsr", "--network", experiments.SE_NETWORK)
    run_study(teaapp, dataset_directory, *options)
    initial_mtimes = {
        path: path.stat().st_mtime_ns for path in dataset_directory.parent.glob("out/runs/*")
    }
    assert "(seed 1)" in run_study(teaapp, dataset_directory, *options, "--seeds", 2).stdout
    assert all(path.stat().st_mtime_ns == mtime for path, mtime in initial_mtimes.items())
    frame = read_table(dataset_directory, "attentions")
    assert frame["seeds"].tolist() == [2, 0, 0, 0, 2]
    assert frame["accuracy"].count() == 2
    assert frame["parameters (M)"].iloc[-1] == pytest.approx(3.02, abs=0.01)
    page = (dataset_directory.parent / "out" / "report.html").read_text(encoding="utf-8")
    assert "se-ica.png" in page
    assert (dataset_directory.parent / "out" / "se-ica.png").exists()


def test_recipe_leakage_and_robustness_tables_run(teaapp, dataset_directory):
    run_study(
        teaapp,
        dataset_directory,
        "--table",
        "recipes",
        "--table",
        "leaking",
        "--table",
        "robustness",
    )
    assert read_table(dataset_directory, "recipes")["seeds"].tolist() == [1] * 4
    assert read_table(dataset_directory, "leaking")["photos"].item() == 20  # a fifth of 4 × 24
    assert list(read_table(dataset_directory, "robustness").index) == ["clean", *CORRUPTIONS]
    assert len(list(dataset_directory.parent.glob("out/runs/*.safetensors"))) == 6
    assert (dataset_directory.parent / "out" / "iterationvit-layers.png").exists()
    assert "LEAKING" in (dataset_directory.parent / "out" / "report.html").read_text(
        encoding="utf-8"
    )


def test_each_source_is_evaluated_on_the_other(teaapp, dataset_directory):
    run_study(
        teaapp,
        dataset_directory,
        "--table",
        "sources",
        "--network",
        "mobilenetv3",
        "--split",
        "test",
    )
    frame = read_table(dataset_directory, "sources").dropna()
    assert len(frame) == 4
    assert set(frame["photos"]) == {2}
    assert "healthy or not" in frame


def test_changed_labels_do_not_reuse_old_results(teaapp, dataset_directory):
    options = ("--table", "data", "--network", "vit-tiny")
    run_study(teaapp, dataset_directory, *options)
    rows = (dataset_directory / "metadata.csv").read_text(encoding="utf-8")
    write_file(
        dataset_directory / "metadata.csv",
        rows.replace("5.jpg,gray blight", "5.jpg,healthy").encode(),
    )
    run_study(teaapp, dataset_directory, *options)
    assert len(list(dataset_directory.parent.glob("out/runs/*.safetensors"))) == 6


@pytest.mark.parametrize("split", ["validation", "test"])
def test_training_set_excludes_evaluation_groups_and_test_photos(dataset_directory, split):
    dataset = StudyDataset(
        list_labelled_entries(dataset_directory)[0], PreprocessingConfig(), split
    )
    test_mask = np.array([entry.split == "test" for entry in dataset.entries])
    assert (dataset.evaluation_mask & test_mask).any() == (split == "test")
    sizes = []
    for fraction in (0.6, 0.8, 1):
        train_indices = dataset.get_train_indices(
            experiments.Experiment("tgsr", train_fraction=fraction)
        )
        assert not test_mask[train_indices].any()
        assert not np.isin(
            dataset.group_ids[train_indices], dataset.group_ids[dataset.evaluation_mask]
        ).any()
        sizes.append(len(train_indices))
    assert sizes == sorted(set(sizes))


@given(st.integers(2, 300), st.integers(0, 9))
def test_leaky_split_partitions_the_copies(photo_count, seed):
    train_indices, test_indices = create_leaky_split(photo_count, seed)
    assert sorted([*train_indices, *test_indices]) == list(range(COPIES_PER_PHOTO * photo_count))
    assert len(test_indices) == pytest.approx(0.2 * COPIES_PER_PHOTO * photo_count, abs=1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--table", "5"], "Choose from: ablation"),
        (["--table", "patch", "--network", "tgsr"], "Choose from: iterationvit-tiny"),
        (["--only", "north"], "Choose from: east, west"),
        (["--only", "east", "--table", "sources"], "two top folders"),
    ],
)
def test_invalid_options_report_the_cause(teaapp, dataset_directory, options, cause):
    assert cause in run_study(teaapp, dataset_directory, *options, status=1).stderr


def test_error_names_the_class_without_training_photos(teaapp, tmp_path):
    dataset_directory = write_class_directories(
        tmp_path / "in", {"anthracnose": 6, "healthy": 1, "white_spot": 4}, 1
    )
    assert "Add photos of: anthracnose." in run_study(teaapp, dataset_directory, status=1).stderr
