"""Tracking each `test` avocado as a batch, using only its photos up to each day."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.learning.task import BenchmarkTask
from benchmarks.quality.figures import Row, format_proportion
from teaapp.batches import service as batch_service
from teaapp.batches.importer import import_batches
from teaapp.batches.observations import load_observations
from teaapp.batches.photos import add_batch_photo
from teaapp.batches.status import BatchStatus
from teaapp.storage.schema import get_utc_now
from teaapp.storage.workspace import Workspace

DAY = timedelta(days=1)
# The numbers of earlier batches from which stage durations are estimated.
HISTORY_SIZES = (100, 10, 3, 0)


def measure_batch_tracking(workspace: Workspace, data_directory: Path) -> Iterator[Row]:
    """Yield the stage and forecast errors for each history size, against single photos."""
    directory = data_directory / "ripening"
    task = BenchmarkTask.from_directory(workspace, "ripening", directory, ordered=True)
    metadata = pd.read_csv(directory / "metadata.csv")
    for old_batch in batch_service.load_batches(workspace, task.task_name):
        batch_service.remove_batch(workspace, old_batch.id)
    import_batches(workspace, task.task_name, directory, lambda _: None)
    task.reset_task(task.list_split_ids("test"))  # removes their labels
    task.set_labels(task.get_true_labels(task.list_split_ids("train")))
    task.train_head()

    onset_days = {
        name: _estimate_onset_day(fruit_rows) for name, fruit_rows in metadata.groupby("group")
    }
    mean_onset_day = np.nanmean(
        [onset_days[name] for name in set(metadata[metadata.split == "train"].group)]
    )
    start = get_utc_now() - 40 * DAY
    records = []
    for seed, (name, fruit_rows) in enumerate(metadata[metadata.split == "test"].groupby("group")):
        details = batch_service.BatchDetails(name, started_at=start.astimezone())
        batch = batch_service.start_batch(workspace, task.task_name, details)
        for row in fruit_rows.itertuples():
            taken_at = batch.started_at + (row.day - 1) * DAY
            add_batch_photo(
                workspace,
                task.task_name,
                batch,
                directory / row.file_name,
                row.file_name,
                taken_at=taken_at,
            )
        observations = load_observations(workspace, batch.id)
        single_photo_errors = _compute_single_photo_errors(task, fruit_rows)
        durations = np.random.default_rng(seed).permutation(observations.historical_durations)
        for history_size in HISTORY_SIZES:
            for row, single_photo_error in zip(
                fruit_rows.itertuples(), single_photo_errors, strict=True
            ):
                truncated = replace(observations, historical_durations=durations[:history_size])
                status = BatchStatus.from_observations(
                    truncated, batch.started_at + (row.day - 1) * DAY
                )
                days = [(time - batch.started_at) / DAY + 1 for time in status.forecast or ()]
                days = days or [np.nan] * 3
                error = abs(int(status.stage) - row.label)
                records.append(
                    (history_size, single_photo_error, error, row.day, onset_days[name], *days)
                )
        batch_service.remove_batch(workspace, batch.id)

    columns = ["history_size", "single_error", "error", "day", "onset", "low", "likely", "high"]
    results = pd.DataFrame(records, columns=columns)
    baseline = results[results["history_size"] == HISTORY_SIZES[0]]
    summary = f"{format_proportion(baseline.single_error > 0)}; {baseline.single_error.mean():.3f}"
    yield "One photo alone: wrong; stages off", summary
    for history_size, subset in results.groupby("history_size", sort=False):
        error_reduction = 1 - (subset.error > 0).mean() / (subset.single_error > 0).mean()
        error_rate = format_proportion(subset.error > 0)
        summary = f"{error_rate}; {subset.error.mean():.3f}; {error_reduction:.0%}"
        yield f"With {history_size} earlier batches: wrong; stages off; error cut", summary
        if (before_onset := subset[(subset.day < subset.onset) & subset.likely.notna()]).size:
            forecast_error = (
                (np.maximum(before_onset.likely, before_onset.day) - before_onset.onset)
                .abs()
                .mean()
            )
            baseline_error = (
                (np.maximum(mean_onset_day, before_onset.day) - before_onset.onset).abs().mean()
            )
            coverage = format_proportion(
                (before_onset.low <= before_onset.onset) & (before_onset.onset <= before_onset.high)
            )
            summary = f"{forecast_error:.2f} days; {baseline_error:.2f} days; {coverage}"
            yield "... stage 5's onset: off by; the average schedule; in the 80% interval", summary


def _estimate_onset_day(fruit_rows: pd.DataFrame) -> float:
    """Return the day midway between the last photo before stage 5 and the first at stage 5."""
    return (
        fruit_rows.day[fruit_rows.label < 5].max() + fruit_rows.day[fruit_rows.label == 5].min()
    ) / 2


def _compute_single_photo_errors(task: BenchmarkTask, fruit_rows: pd.DataFrame) -> list[int]:
    ids_by_name = {entry.name: photo_id for photo_id, entry in task.entries.items()}
    return task.compute_rank_errors([ids_by_name[name] for name in fruit_rows.file_name])
