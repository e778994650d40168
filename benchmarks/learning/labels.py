"""Active learning and label error detection."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.learning.task import BenchmarkTask
from benchmarks.quality.figures import Row, format_mean
from teaapp.labelling.queues import QueueName, build_queue_filter, load_annotated_photos
from teaapp.storage.workspace import Workspace

SEED_COUNT = 5
LABELS_PER_ROUND = 10
LABEL_BUDGETS = (50, 100, 200, 300)


def _list_queue_photo_ids(task: BenchmarkTask, queue: QueueName, count: int) -> list[int]:
    task.run_review()
    return [
        annotated.item.photo_id
        for annotated in load_annotated_photos(
            task.workspace, task.task_name, build_queue_filter(queue), count
        )
    ]


def measure_active_learning(workspace: Workspace, data_directory: Path) -> Iterator[Row]:
    """Yield how many actively selected labels match the accuracy of random ones.

    It uses a new task, since the shipped disease model was trained on these photos.
    """
    task = BenchmarkTask.from_directory(workspace, "leaves", data_directory / "disease")
    pool_ids = task.list_split_ids("train")
    test_ids = task.list_split_ids("test")

    def compute_learning_curve(seed: int, *, use_acquisition: bool) -> list[float]:
        order = np.random.default_rng(seed).permutation(pool_ids).tolist()
        accuracies = []
        task.reset_task(pool_ids)
        for label_count in range(0, LABEL_BUDGETS[-1], LABELS_PER_ROUND):
            selected_ids = (
                _list_queue_photo_ids(task, "useful", LABELS_PER_ROUND)
                if use_acquisition and label_count
                else order[label_count : label_count + LABELS_PER_ROUND]
            )
            task.set_labels(task.get_true_labels(selected_ids))
            task.train_head()
            accuracies.append(100 * task.compute_rank_errors(test_ids).count(0) / len(test_ids))
        return accuracies

    active_curve, random_curve = (
        np.mean(
            [compute_learning_curve(seed, use_acquisition=enabled) for seed in range(SEED_COUNT)], 0
        )
        for enabled in (True, False)
    )
    for budget in LABEL_BUDGETS:
        target_accuracy = random_curve[budget // LABELS_PER_ROUND - 1]
        required_labels = (
            LABELS_PER_ROUND * (1 + np.argmax(active_curve >= target_accuracy))
            if active_curve.max() >= target_accuracy
            else np.inf
        )
        yield (
            f"Labels to match {budget} in random order ({target_accuracy:.1f}%)",
            f"{required_labels} ({budget / required_labels:.1f}x); with {budget}, "
            f"{active_curve[budget // LABELS_PER_ROUND - 1]:.1f}%",
        )


def measure_label_error_recall(workspace: Workspace, data_directory: Path) -> Iterator[Row]:
    """Flip 10% of the labels, and yield how many of them rank in the top 15% to check."""
    for task_name, directory_name in (
        ("leaves", "disease"),
        ("disease", "disease"),
        ("ripening", "ripening"),
    ):
        task = BenchmarkTask.from_directory(
            workspace, task_name, data_directory / directory_name, ordered=task_name == "ripening"
        )
        recalls = []
        for seed in range(SEED_COUNT):
            rng = np.random.default_rng(seed)
            labels = task.get_true_labels(task.list_split_ids("train"))
            flipped_ids = rng.choice(list(labels), len(labels) // 10, replace=False).tolist()
            classes = set(labels.values())
            labels |= {
                photo_id: str(rng.choice(sorted(classes - {labels[photo_id]})))
                for photo_id in flipped_ids
            }
            task.reset_task()
            task.set_labels(labels)
            task.train_head()
            top_ids = _list_queue_photo_ids(task, "check", round(0.15 * len(labels)))
            recalls.append(100 * np.isin(flipped_ids, top_ids).mean())
        yield f"% of flipped labels in the top 15%: {task_name}", format_mean(recalls, 1)
