"""The cost of the alarm poll, the batch page and a new photo, after 3 and after 300 batches.

Run it as `python -m benchmarks.batch_history`. The past batches' photos are database rows with the
features of simulated photos, and have no files. The model is fitted on the first three batches.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import accumulate, batched, count
from pathlib import Path

import teaapp  # noqa: F401 (it limits the BLAS threads, which must precede NumPy)

# isort: split
import numpy as np
from sqlalchemy import Connection

from teaapp.array_types import FEATURE_STORAGE_DTYPE, FloatArray
from teaapp.batches.events import log_step
from teaapp.batches.photos import add_batch_photo
from teaapp.batches.schedule import PAPER_SCHEDULE
from teaapp.batches.service import BatchDetails, start_batch
from teaapp.models.feature_cache import FeatureCache
from teaapp.simulator.scene import draw_scene
from teaapp.storage import schema
from teaapp.storage.database import MAX_VALUES_PER_QUERY
from teaapp.storage.repositories import batches, labels
from teaapp.storage.repositories.batches import Batch
from teaapp.storage.repositories.examples import ExampleAssignment, upsert_examples
from teaapp.storage.repositories.features import get_cached_features, insert_cached_features
from teaapp.storage.repositories.tasks import Task, get_task
from teaapp.storage.schema import get_utc_now
from teaapp.storage.workspace import Workspace
from teaapp.tasks.service import require_active_model
from teaapp.vision.encoding import encode_image
from teaapp.web.context import AccessLevel
from teaapp.web.dependencies import PageContext
from teaapp.web.operations import BackgroundOperations
from teaapp.web.routers.batch import get_alarms, get_batch_page
from teaapp.web.uploads import UploadStore

TASK_NAME = "stage"
HISTORY_SIZES = (3, 300)
REPEAT_COUNT = 41
ONSET_MINUTES = (0, 53, 240, 435, 675, 735)  # of each stage
PHOTOS_PER_STAGE = 4


def create_running_batch(
    workspace: Workspace, photos_per_stage: int
) -> tuple[Batch, list[FloatArray]]:
    """Return a batch with simulated photos, and their cached features in order of stage."""
    started_at = datetime.now(UTC) - timedelta(minutes=ONSET_MINUTES[-1] + 30)
    batch = start_batch(workspace, TASK_NAME, BatchDetails("tonight", started_at=started_at))
    log_step(workspace, batch.id, "shake", at=started_at)
    for stage, onset in enumerate(ONSET_MINUTES, 1):
        for index in range(photos_per_stage):
            image = draw_scene(10 * stage + index, stage, size=(400, 300), layout="shoot").photo
            path = workspace.directory / "photo.jpg"
            path.write_bytes(encode_image(image, ".jpg"))
            add_batch_photo(
                workspace,
                TASK_NAME,
                batch,
                path,
                path.name,
                taken_at=batch.to_timestamp(onset + 5 * index),
            )
    cache_key = _get_cache_key(workspace)
    with workspace.begin_read() as connection:
        task = get_task(connection, TASK_NAME)
        photos = batches.list_photos_by_batch(connection, task, [batch])[batch.id]
        photo_ids = [photo.photo_id for photo in photos]
        features = get_cached_features(connection, cache_key, photo_ids)
    return batch, [features[photo_id] for photo_id in photo_ids]


def add_past_batches(
    workspace: Workspace, ages_in_days: range, features: Sequence[FloatArray]
) -> None:
    """Add ended batches, each with a full log, five marks and a labelled photo per feature row."""
    cache_key = _get_cache_key(workspace)
    photos_per_stage = len(features) // len(ONSET_MINUTES)
    assignments = []
    photo_ids_by_stage = defaultdict(list)
    vectors = {}
    with workspace.begin_write() as connection:
        task = get_task(connection, TASK_NAME)
        for age in ages_in_days:
            rng = np.random.default_rng(age)
            batch = _insert_past_batch(connection, task, age)
            pace = rng.uniform(0.9, 1.1)
            for stage_index, stage in enumerate(task.classes):
                onset = pace * ONSET_MINUTES[stage_index]
                if stage_index:
                    mark = {"kind": "stage", "class_id": task.class_ids[stage], "labeller": ""}
                    batches.insert_event(connection, batch, at=batch.to_timestamp(onset), **mark)
                for index in range(photos_per_stage):
                    row = {"sha256": rng.bytes(32).hex(), "fingerprint": rng.bytes(32)}
                    insert = schema.photos.insert().values(row).returning(schema.photos.c.id)
                    photo_id = connection.execute(insert).scalar_one()
                    photo_ids_by_stage[stage].append(photo_id)
                    assignments.append(ExampleAssignment(photo_id, batch.name))
                    taken_at = batch.to_timestamp(onset + 5 * index)
                    batches.insert_batch_photo(connection, batch, photo_id, taken_at)
                    vector = features[stage_index * photos_per_stage + index]
                    noisy_vector = vector * rng.normal(1, 0.02, vector.shape)
                    vectors[photo_id] = noisy_vector.astype(FEATURE_STORAGE_DTYPE)
        insert_cached_features(connection, cache_key, vectors)
        for chunk in batched(assignments, MAX_VALUES_PER_QUERY):
            upsert_examples(connection, task, chunk)
        for stage, photo_ids in photo_ids_by_stage.items():
            labels.insert_labels(connection, task, photo_ids, stage, labeller="", source="page")


def _insert_past_batch(connection: Connection, task: Task, age_in_days: int) -> Batch:
    """Insert an ended batch whose steps followed the paper's schedule."""
    started_at = get_utc_now() - timedelta(days=2 + age_in_days)
    batch = batches.insert_batch(
        connection,
        task,
        name=f"night {age_in_days}",
        cultivar="",
        notes="",
        schedule=PAPER_SCHEDULE,
        utc_offset=0,
        started_at=started_at,
        ended_at=started_at + timedelta(minutes=900),
    )
    step_start_minutes = accumulate(np.ravel(PAPER_SCHEDULE)[:-1].tolist(), initial=0)
    for index, minutes in enumerate(step_start_minutes):
        step = {"kind": "rest" if index % 2 else "shake", "step_index": index, "labeller": ""}
        batches.insert_event(connection, batch, at=batch.to_timestamp(minutes), **step)
    return batch


def _get_cache_key(workspace: Workspace) -> str:
    model = require_active_model(workspace, TASK_NAME)
    return FeatureCache(workspace, model.network, model.card.preprocessing).cache_key


def create_page_context(workspace: Workspace) -> PageContext:
    """Return what a route gets for an admin's request, to call it without a server."""
    return PageContext(
        language="en",
        task_name=TASK_NAME,
        workspace=workspace,
        uploads=UploadStore(workspace.directory / "uploads"),
        operations=BackgroundOperations(),
        access_level=AccessLevel.ADMIN,
        user_name=None,
    )


def create_operations(workspace: Workspace, batch: Batch) -> dict[str, Callable[[], object]]:
    """Return the operations to measure, by name. `batch` is from `create_running_batch`."""
    context = create_page_context(workspace)
    path = workspace.directory / "photo.jpg"
    jpeg = path.read_bytes()
    counter = count()
    new_batch = start_batch(workspace, TASK_NAME, BatchDetails("just started"))

    def add_photo() -> object:
        path.write_bytes(jpeg + str(next(counter)).encode())  # a new hash for the same pixels
        return add_batch_photo(workspace, TASK_NAME, batch, path, path.name)

    return {
        "Alarm poll": partial(get_alarms, context, [batch.id]),
        "Batch page": partial(get_batch_page, context, batch.id),
        "Alarm poll, no photos": partial(get_alarms, context, [new_batch.id]),
        "Batch page, no photos": partial(get_batch_page, context, new_batch.id),
        "Adding a photo": add_photo,
    }


def _prepare_workspace(directory: Path, batch_count: int) -> dict[str, Callable[[], object]]:
    workspace = Workspace(directory, force_sqlite=True)
    training_batch_count = min(HISTORY_SIZES)
    batch, features = create_running_batch(workspace, PHOTOS_PER_STAGE)
    add_past_batches(workspace, range(training_batch_count), features)
    environment = os.environ | {"TEAAPP_HOME": str(directory)}
    environment.pop("TEAAPP_DATABASE_URL", None)
    command = [sys.executable, "-m", "teaapp", "train", "--task", TASK_NAME, "--wait"]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    assert require_active_model(workspace, TASK_NAME).card.cross_batch_validated
    add_past_batches(workspace, range(training_batch_count, batch_count), features)
    operations = create_operations(workspace, batch)
    start = time.process_time()
    operations["Alarm poll"]()
    elapsed_ms = 1000 * (time.process_time() - start)
    print(
        f"The first poll, which fills {batch_count} batches' summaries: {elapsed_ms:.0f} ms of CPU"
    )
    return operations


def main() -> None:
    """Print each operation's median cost at both history sizes, as a Markdown table."""
    with tempfile.TemporaryDirectory() as directory:
        operations = {
            size: _prepare_workspace(Path(directory, str(size)), size) for size in HISTORY_SIZES
        }
        print("| Median of | 3 batches, ms | 300 batches, ms | Ratio |\n|---|---|---|---|")
        for name in operations[HISTORY_SIZES[0]]:
            samples: dict[tuple[str, int], list[float]] = defaultdict(list)
            for _ in range(REPEAT_COUNT):
                for size in HISTORY_SIZES:
                    cpu_start = time.process_time()
                    wall_start = time.perf_counter()
                    operations[size][name]()
                    samples["CPU", size].append(time.process_time() - cpu_start)
                    samples["wall", size].append(time.perf_counter() - wall_start)
            for clock in ("CPU", "wall"):
                small, large = (
                    1000 * statistics.median(samples[clock, size]) for size in HISTORY_SIZES
                )
                print(f"| {name}, {clock} time | {small:.1f} | {large:.1f} | {large / small:.2f} |")


if __name__ == "__main__":
    main()
