"""Importing finished batches, and loading their browned fractions for comparison."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from teaapp.batches.photos import check_batch_capacity
from teaapp.batches.service import (
    BatchDetails,
    begin_batch_change,
    load_batches,
    match_batch_name,
    start_batch,
)
from teaapp.batches.timestamps import normalize_timestamp, parse_timestamp
from teaapp.datasets.csv_io import read_csv
from teaapp.datasets.entries import SPLIT_ALIASES
from teaapp.datasets.imagefolder import METADATA_FILENAME
from teaapp.datasets.importer import ImportOptions, import_photos
from teaapp.i18n.messages import ConflictError, Message, UserError, prefix_errors
from teaapp.models.feature_cache import FeatureCache
from teaapp.progress import ProgressCallback
from teaapp.storage.repositories import batches
from teaapp.storage.repositories.examples import lock_examples
from teaapp.storage.repositories.tasks import get_task
from teaapp.storage.schema import get_utc_now
from teaapp.storage.workspace import Workspace
from teaapp.tasks.names import validate_name
from teaapp.tasks.service import find_active_model, load_task
from teaapp.text import normalize_name
from teaapp.vision.measurements import get_browning_fractions

MAX_CHARTED_BATCHES = 12  # of the newest batches
MAX_DAY_OFFSET = 1000


def import_batches(
    workspace: Workspace, task_name: str, path: Path, progress: ProgressCallback
) -> tuple[list[Message], list[Message]]:
    """Import labelled photos, with a batch per `train` group. Return the summary and problems."""
    if not load_task(workspace, task_name).ordered:
        raise UserError("Only a task whose classes follow one another has batches.")
    table_path = path / METADATA_FILENAME if path.is_dir() else path
    rows = read_csv(table_path, ("file_name", "label", "group"), ("time", "day", "split"))
    if not any(row["time"] or row["day"] for _, row in rows):
        raise UserError("%(file)s needs a column called time or day.", file=table_path.name)
    groups: dict[str, list[dict[str, str]]] = defaultdict(list)
    for line, row in rows:
        if SPLIT_ALIASES.get(row["split"].lower(), "train") == "train":
            with prefix_errors(f"{table_path.name}:{line}"):
                groups[normalize_name(validate_name(row["group"]))].append(row)
    times = {}
    existing = load_batches(workspace, task_name)
    for key, group_rows in groups.items():  # before anything is stored
        with prefix_errors(group_rows[0]["group"]):
            check_batch_capacity(len(group_rows))
            times[key] = _parse_row_times(group_rows)
        if (existing_batch := match_batch_name(existing, key)) and not existing_batch.ended_at:
            raise ConflictError(
                "There is already a batch called %(name)s.", name=existing_batch.name
            )
    report = import_photos(workspace, task_name, table_path, ImportOptions(), progress)
    photo_ids_by_name = {
        photo.name: photo_id for (photo_id, _), photo in report.seen_entries.items()
    }
    problems = list(report.problems)
    added_count = 0
    for key, group_rows in groups.items():
        photo_ids = (
            photo_ids_by_name.get(row["file_name"].replace("\\", "/")) for row in group_rows
        )
        times_by_photo_id = {
            photo_id: time for photo_id, time in zip(photo_ids, times[key], strict=True) if photo_id
        }
        if not times_by_photo_id:
            continue
        try:
            if _store_batch(workspace, task_name, group_rows[0]["group"], times_by_photo_id):
                added_count += 1
        except UserError as error:
            problems.append(error.message)
    return [
        *report.build_summary(),
        Message("New batches: %(count)s.", {"count": added_count}),
    ], problems


def _parse_row_times(rows: list[dict[str, str]]) -> list[datetime]:
    """Return each row's time. Day offsets are anchored before today: only their gaps matter."""
    if any(row["time"] for row in rows):
        return [normalize_timestamp(parse_timestamp(row["time"])) for row in rows]
    try:
        days = [float(row["day"]) for row in rows]
        if not all(0 <= day <= MAX_DAY_OFFSET for day in days):
            raise ValueError
    except ValueError as error:
        raise UserError(
            "Give each photo a time, as 2026-05-04 21:30, or else a day, as a number."
        ) from error
    first = get_utc_now() - timedelta(days=1 + max(days))
    return [first + timedelta(days=day) for day in days]


def _store_batch(
    workspace: Workspace, task_name: str, name: str, times: dict[int, datetime]
) -> bool:
    """Create or extend a batch, and return whether it is new.

    `times` is keyed by photo id. An existing batch is extended only if it has one of those photos.
    """
    existing = match_batch_name(load_batches(workspace, task_name), name)
    start = min(times.values()).replace(tzinfo=UTC).astimezone()
    batch = existing or start_batch(workspace, task_name, BatchDetails(name, started_at=start))
    with begin_batch_change(workspace, batch.id) as (connection, task, batch):
        lock_examples(connection, task, list(times))
        existing_photos = batches.list_photos_by_batch(connection, task, [batch])[batch.id]
        offsets = [
            batch_photo.taken_at - times[batch_photo.photo_id]
            for batch_photo in existing_photos
            if batch_photo.photo_id in times
        ]
        if existing and not offsets:
            raise ConflictError("There is already a batch called %(name)s.", name=existing.name)
        offset = offsets[0] if offsets else timedelta()
        times = {photo_id: time + offset for photo_id, time in times.items()}
        span = [batch.started_at, batch.ended_at or batch.started_at, *times.values()]
        batches.update_batch(connection, batch, started_at=min(span), ended_at=max(span))
        for photo_id, time in times.items():
            if not batches.find_batch_by_photo(connection, task, photo_id):
                batches.insert_batch_photo(connection, batch, photo_id, time)
    return not existing


def load_browning_by_label(
    workspace: Workspace, task_name: str, excluded_batch_id: int
) -> list[tuple[str, float]]:
    """Return (label, browned fraction) for the newest batches' photos with cached features."""
    model = find_active_model(workspace, task_name)
    if not model or model.card.preprocessing.roi_kind != "leaf":
        return []
    with workspace.begin_read() as connection:
        task = get_task(connection, task_name)
        newest = batches.list_batches(connection, task, limit=MAX_CHARTED_BATCHES + 1)
        others = [batch for batch in newest if batch.id != excluded_batch_id][:MAX_CHARTED_BATCHES]
        photos_by_batch = batches.list_photos_by_batch(connection, task, others, labelled_only=True)
    labels = {
        photo.photo_id: photo.label or ""
        for photos in photos_by_batch.values()
        for photo in photos
        if not photo.quality_issue
    }
    cache = FeatureCache(workspace, model.network, model.card.preprocessing)
    features = cache.get_cached_features(list(labels))
    if not features:
        return []
    fractions = get_browning_fractions(np.stack(list(features.values())))[0].tolist()
    return [
        (labels[photo_id], fraction) for photo_id, fraction in zip(features, fractions, strict=True)
    ]
