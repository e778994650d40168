"""Importing the photos that a camera or a sync program saves into a watched directory."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NoReturn

from teaapp.allocator import is_out_of_memory
from teaapp.batches.photos import add_batch_photo, get_modified_time
from teaapp.batches.service import PRE_START_TOLERANCE, begin_batch_change, load_batch
from teaapp.datasets.directories import list_photo_paths
from teaapp.i18n import codes
from teaapp.i18n.failures import describe_failure
from teaapp.i18n.messages import DatabaseUnavailableError, Message
from teaapp.inference.artifacts import CorruptModelError
from teaapp.storage.database import sanitize_text
from teaapp.storage.repositories.batches import Batch, list_watched_batch_ids, update_batch
from teaapp.storage.repositories.photo_filters import PhotoFilter, count_photos
from teaapp.storage.repositories.photos import compute_sha256, find_photo_id
from teaapp.storage.repositories.tasks import get_task
from teaapp.storage.schema import get_utc_now
from teaapp.storage.workspace import Workspace
from teaapp.vision.decoding import read_photo_file

POLL_SECONDS = 2
MIN_FILE_AGE = timedelta(seconds=1)  # a file unmodified for this long is assumed complete
FileSignature = tuple[datetime, int]  # modification time and size in bytes
logger = logging.getLogger(__name__)


class DirectoryWatcher:
    """Polls the batches' watched directories, and tracks the files that it has processed."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        # A camera may save each photo under one name, so a file counts as new when it changes.
        self._processed_signatures: dict[tuple[int, Path], FileSignature] = {}
        self._errors: dict[tuple[int, Path], Message] = {}  # of the files that are being retried

    def scan_batch(self, batch: Batch) -> Iterator[Message]:
        """Add the batch's new or changed files, and yield a message for each outcome."""
        for path, signature in list(self._iter_changed_files(batch)):
            try:
                # After a restart, a photo that was removed from the batch must not be re-added.
                if not self._is_already_imported(batch, path):
                    result = add_batch_photo(
                        self._workspace, batch.task_name, batch, path, path.name
                    )
                    if result.is_new:
                        yield (result.quality_issue or Message("Added.")).with_file_name(path.name)
            except Exception as error:
                problem = describe_failure(error).with_file_name(sanitize_text(path.name))
                # These errors are not caused by the file, so the next poll retries it.
                if isinstance(
                    error, DatabaseUnavailableError | OSError | CorruptModelError
                ) or is_out_of_memory(error):
                    if self._errors.get((batch.id, path)) == problem:
                        continue
                    self._errors[batch.id, path] = problem
                else:
                    self._processed_signatures[batch.id, path] = signature
                with (
                    suppress(DatabaseUnavailableError),
                    begin_batch_change(self._workspace, batch.id) as (connection, _, _),
                ):
                    update_batch(connection, batch, watch_problem=codes.serialize_message(problem))
                yield problem
            else:
                self._processed_signatures[batch.id, path] = signature
                self._errors.pop((batch.id, path), None)

    def _is_already_imported(self, batch: Batch, path: Path) -> bool:
        sha256 = compute_sha256(read_photo_file(path))
        with self._workspace.begin_read() as connection:
            task = get_task(connection, batch.task_name)
            photo_ids = (find_photo_id(connection, sha256) or 0,)
            filters = (
                PhotoFilter(included_ids=photo_ids, group=batch.name),
                PhotoFilter(included_ids=photo_ids, trashed=True),
            )
            return any(count_photos(connection, task, photo_filter) for photo_filter in filters)

    def _iter_changed_files(self, batch: Batch) -> Iterator[tuple[Path, FileSignature]]:
        if not batch.watch_directory:
            return
        # A memory card can be removed, or a file moved. The silence alarm reports a lasting gap.
        with suppress(OSError):
            for path in list_photo_paths(Path(batch.watch_directory)):
                with suppress(OSError):
                    modified_at = get_modified_time(path)
                    signature = (modified_at, path.stat().st_size)
                    is_ready = (
                        modified_at >= batch.started_at - PRE_START_TOLERANCE
                        and abs(get_utc_now() - modified_at) >= MIN_FILE_AGE
                    )
                    if is_ready and self._processed_signatures.get((batch.id, path)) != signature:
                        yield path, signature

    def poll(self) -> None:
        """Scan every watched batch once. A failure in one does not stop the others."""
        with self._workspace.begin_read() as connection:
            batch_ids = list_watched_batch_ids(connection)
        for batch_id in batch_ids:
            try:
                for message in self.scan_batch(load_batch(self._workspace, batch_id)):
                    logger.info("%s", message)
            except Exception as error:
                logger.warning("Batch %s: %s", batch_id, describe_failure(error))

    def run(self) -> NoReturn:
        """Poll forever, every `POLL_SECONDS`."""
        while True:
            try:
                self.poll()
            except Exception as error:
                logger.warning("%s", describe_failure(error))
            time.sleep(POLL_SECONDS)
