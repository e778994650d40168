"""Accuracy on an ordinal task, with few labels and with many."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.learning.task import BenchmarkTask
from benchmarks.quality.figures import Row, format_mean, format_proportion
from teaapp.jobs import submission
from teaapp.storage.workspace import Workspace

SEED_COUNT = 10


def measure_fine_tuned_accuracy(workspace: Workspace, data_directory: Path) -> Iterator[Row]:
    """Yield the test accuracy after fine-tuning on the whole train split."""
    task = BenchmarkTask.from_directory(
        workspace, "ripening", data_directory / "ripening", ordered=True
    )
    task.reset_task()
    task.set_labels(task.get_true_labels(task.list_split_ids("train")))
    run = submission.wait_for_run(
        workspace, submission.request_training(workspace, task.task_name, full=True)
    )
    yield "A full fine-tune of T-GSR", f"{run.training_curve[-1].step} steps. {run.message}"
    rank_errors = np.array(task.compute_rank_errors(task.list_split_ids("test")))
    yield (
        "Exact; within one",
        f"{format_proportion(rank_errors == 0)}; {format_proportion(rank_errors <= 1)}",
    )


def measure_head_accuracy(workspace: Workspace, data_directory: Path) -> Iterator[Row]:
    """Yield the test accuracy of heads trained on 20 photos per stage, and on all of them."""
    task = BenchmarkTask.from_directory(
        workspace, "ripening", data_directory / "ripening", ordered=True
    )

    def train_and_evaluate(photo_ids: list[int]) -> list[int]:
        task.reset_task()
        task.set_labels(task.get_true_labels(photo_ids))
        task.train_head()
        return task.compute_rank_errors(task.list_split_ids("test"))

    few_shot_errors = np.array(
        [
            train_and_evaluate(task.sample_per_class(20, np.random.default_rng(seed)))
            for seed in range(SEED_COUNT)
        ]
    )
    yield "20 photos a stage: % exact", format_mean(100 * (few_shot_errors == 0).mean(1), 1)
    yield "20 photos a stage: % within one", format_mean(100 * (few_shot_errors <= 1).mean(1), 1)
    rank_errors = np.array(train_and_evaluate(task.list_split_ids("train")))
    yield "All of `train`: exact", format_proportion(rank_errors == 0)
    yield "All of `train`: within one", format_proportion(rank_errors <= 1)
