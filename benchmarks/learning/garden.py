"""A simulated new garden: real leaves composited onto real bushes, with coffee as a new class."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.quality.figures import Row
from benchmarks.quality.scenes import composite_on_bush
from teaapp.datasets.directories import list_photo_paths
from teaapp.datasets.entries import DatasetEntry
from teaapp.datasets.imagefolder import list_labelled_entries
from teaapp.datasets.importer import ImportOptions, import_photos
from teaapp.jobs import submission
from teaapp.prediction.evaluation import evaluate_model
from teaapp.storage.workspace import Workspace
from teaapp.tasks.service import require_active_model

PHOTOS_PER_CLASS = 20


def write_garden_dataset(
    data_directory: Path, output_directory: Path, *, disjoint_groups: bool
) -> None:
    """Write `taught/` and `new/`, which share no leaf, no bush and, optionally, no group.

    No leaf is from `train`, on which the shipped model was trained.
    """
    indian_entries = [
        entry
        for entry in list_labelled_entries(data_directory / "disease")[0]
        if entry.source_directory == "india"
    ]
    bush_paths = list_photo_paths(data_directory / "on_the_bush")
    rng = np.random.default_rng(0)
    test_entries = [entry for entry in indian_entries if entry.split == "test"]
    for parity, split in enumerate(("taught", "new")):
        paths_by_label = {
            "coffee": sorted((data_directory / "lesion_masks").glob("*/*[0-9].jpg"))[parity::2]
        }
        for label in sorted({entry.label for entry in test_entries}):
            groups = sorted({str(entry.group) for entry in test_entries if entry.label == label})
            group_paths = [entry.path for entry in test_entries if entry.group == groups[parity]]
            paths_by_label[label] = (
                group_paths
                if disjoint_groups
                else [entry.path for entry in test_entries if entry.label == label][parity::2]
            )
        for label, paths in paths_by_label.items():
            (output_directory / split / label).mkdir(parents=True, exist_ok=True)
            for index in rng.permutation(len(paths))[:PHOTOS_PER_CLASS]:
                bush = bush_paths[2 * rng.integers(len(bush_paths) // 2) + parity].read_bytes()
                composite = composite_on_bush(paths[index].read_bytes(), bush)
                (output_directory / split / label / paths[index].name).write_bytes(composite)


def measure_adaptation(
    workspace: Workspace, data_directory: Path, *, disjoint_groups: bool = True, full: bool = False
) -> Iterator[Row]:
    """Yield the accuracy on the new garden, on the shipped test set and on non-tea photos."""
    workspace = Workspace(workspace.directory / f"garden-{disjoint_groups}")
    write_garden_dataset(
        data_directory, directory := workspace.directory / "made", disjoint_groups=disjoint_groups
    )
    import_photos(workspace, "disease", directory / "taught", ImportOptions(add_classes=True))
    run = submission.wait_for_run(workspace, submission.request_training(workspace, "disease"))
    if full:
        run = submission.wait_for_run(
            workspace, submission.request_training(workspace, "disease", full=True)
        )
    yield "Verdict", f"{run.status}: {run.message}"
    model = require_active_model(workspace, "disease")
    shipped_test_entries = [
        entry
        for entry in list_labelled_entries(data_directory / "disease")[0]
        if entry.split == "test"
    ]
    non_tea_entries = [
        DatasetEntry(path, "", "healthy") for path in list_photo_paths(data_directory / "not_tea")
    ]
    for name, entries in {
        "New garden": list_labelled_entries(directory / "new")[0],
        "Old test": shipped_test_entries,
    }.items():
        evaluation = evaluate_model(model, model.classes, entries)
        status_counts = _format_status_counts(evaluation.status_counts)
        yield name, f"{evaluation.scores.accuracy:.1%} of {len(entries)}; {status_counts}"
    yield (
        "Everyday photos",
        _format_status_counts(evaluate_model(model, model.classes, non_tea_entries).status_counts),
    )


def _format_status_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[name]} {name}" for name in ("ok", "unsure", "rejected"))
