"""Training speed, on the disease photos as a user-defined task."""

import json
import random
import statistics

from benchmarks.timing import (
    BASELINE_ARGUMENTS,
    TEAAPP_ARGUMENTS,
    BenchmarkContext,
    measure_seconds,
    print_result_row,
    run_python_process,
    time_command,
)
from teaapp.datasets.entries import DatasetEntry
from teaapp.datasets.imagefolder import list_labelled_entries
from teaapp.files.atomic import write_atomic
from teaapp.jobs.submission import request_training, wait_for_run
from teaapp.labelling.service import LabelSubmission, label_photo_file
from teaapp.storage.workspace import Workspace

LABELLED_PHOTO_COUNT = 2000


def time_correction(task_name: str, entry: DatasetEntry) -> float:
    """Return the seconds from submitting a label to the next model's promotion decision."""
    workspace = Workspace()

    def label_and_train() -> None:
        label_photo_file(workspace, task_name, entry.path, entry.name, LabelSubmission(entry.label))
        wait_for_run(workspace, request_training(workspace, task_name))

    return measure_seconds(label_and_train)


def run_benchmark(context: BenchmarkContext) -> None:
    """Print the durations of fine-tuning, a first head and a correction, against the baseline."""
    directory = context.data_directory / "disease"
    task_option = ("--task", "leaves")
    baseline = run_python_process(*BASELINE_ARGUMENTS, "tune", directory)
    entries, _ = list_labelled_entries(directory)
    time_command(
        *TEAAPP_ARGUMENTS,
        "task",
        "add",
        "leaves",
        "--classes",
        ",".join({entry.label for entry in entries}),
    )
    time_command(*TEAAPP_ARGUMENTS, "import", *task_option, directory)
    elapsed_seconds = time_command(*TEAAPP_ARGUMENTS, "train", *task_option, "--full", "--wait")
    accuracy = json.loads(
        run_python_process(*TEAAPP_ARGUMENTS, "evaluate", *task_option, directory, "--json").stdout
    )["accuracy"]
    accuracy_note = f"{accuracy:.1%} right, against {float(baseline.stdout):.1%}"
    print_result_row(
        "A full fine-tune on 1,576 photos",
        elapsed_seconds,
        accuracy_note,
        plain=baseline.elapsed_seconds,
    )

    context.create_workspace_directory()  # a new workspace: all its photos are for training
    random.Random(0).shuffle(entries)
    for entry in entries[:LABELLED_PHOTO_COUNT]:
        copy_path = (
            context.scratch_directory / "labelled" / entry.label / entry.name.replace("/", "-")
        )
        write_atomic(copy_path, entry.path.read_bytes())
    time_command(
        *TEAAPP_ARGUMENTS, "import", "--task", "disease", context.scratch_directory / "labelled"
    )
    first_fit_seconds = time_command(*TEAAPP_ARGUMENTS, "train", "--task", "disease", "--wait")
    print_result_row(
        f"The first fit on {LABELLED_PHOTO_COUNT:,} imported photos",
        first_fit_seconds,
        plain=baseline.elapsed_seconds,
    )
    elapsed_seconds = statistics.median(
        time_correction("disease", entry) for entry in entries[LABELLED_PHOTO_COUNT:][:7]
    )
    print_result_row(
        "A correction to the next model", elapsed_seconds, plain=baseline.elapsed_seconds
    )
