"""Importing photos, with or without labels. Importing is idempotent."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched, chain, islice
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection

from teaapp.concurrency import parallel_map
from teaapp.datasets.class_matching import match_classes
from teaapp.datasets.entries import DatasetEntry
from teaapp.datasets.imagefolder import list_labelled_entries, list_unlabelled_entries
from teaapp.datasets.zip_io import extract_if_zip, find_dataset_path
from teaapp.i18n.messages import Message, UserError, prefix_errors
from teaapp.labelling.queues import load_labeller_names
from teaapp.labelling.service import validate_note
from teaapp.progress import ProgressCallback, ignore_progress
from teaapp.storage.consensus import LabelEvent, LabelSource, resolve_consensus
from teaapp.storage.database import sanitize_text
from teaapp.storage.repositories import labels, photo_filters, tasks
from teaapp.storage.repositories.examples import ExampleAssignment, upsert_examples
from teaapp.storage.repositories.photo_filters import PhotoFilter
from teaapp.storage.repositories.photos import PhotoMetadata, store_photo, upsert_photos
from teaapp.storage.repositories.runs import enqueue_run
from teaapp.storage.repositories.tasks import Task
from teaapp.storage.schema import get_utc_now
from teaapp.storage.workspace import Workspace
from teaapp.tasks.names import validate_labeller
from teaapp.tasks.service import check_classes, load_task
from teaapp.tasks.spellings import find_new_classes
from teaapp.text import normalize_name
from teaapp.vision.decoding import read_photo_file

PHOTOS_PER_TRANSACTION = 200  # small enough that an import never blocks a labeller for long
MAX_GROUP_LENGTH = 200
PHOTOS_PER_CHUNK = 10  # dispatching one small photo to a thread costs as much as reading it


@dataclass(frozen=True)
class ImportOptions:
    """The options of `import_photos`."""

    labeller: str = ""  # overrides the labellers that the table names
    group: str = ""  # the default for entries without one
    add_classes: bool = False
    unlabelled: bool = False
    importer: str = ""  # recorded when no labeller is named


@dataclass
class ImportReport:
    """The counts and problems of an import, and its state between transactions."""

    task: Task
    added_classes: Sequence[str]
    has_unknown_labels: bool  # their photos were skipped
    problems: list[Message]
    labeller_spellings: dict[str, str]  # by normalized name
    labelled_count: int = 0
    relabelled_count: int = 0  # of those, the ones that had another label
    unlabelled_count: int = 0  # new, and without a label
    unchanged_count: int = 0
    trashed_count: int = 0
    disputed_photo_ids: set[int] = field(default_factory=set)
    held_out_splits: dict[int, str] = field(default_factory=dict, repr=False)  # by photo id
    seen_entries: dict[tuple[int, str], DatasetEntry] = field(default_factory=dict, repr=False)

    def build_summary(self) -> list[Message]:
        """Return the lines to show to the user."""
        lines = []
        if self.added_classes:
            classes = {"known": ", ".join(self.task.classes)}
            lines.append(Message("Added classes. They are now, in order: %(known)s.", classes))
        totals = {"new": self.labelled_count + self.unlabelled_count, "old": self.unchanged_count}
        lines.append(Message("Imported %(new)s; already there: %(old)s.", totals))
        optional_lines = [
            (self.trashed_count, Message("In the bin, until restored under Photos: %(count)s.")),
            (self.unlabelled_count, Message("Waiting for a label: %(count)s.")),
            (
                self.relabelled_count,
                Message("Photos whose earlier label this replaced: %(count)s."),
            ),
            (
                len(self.disputed_photo_ids),
                Message("In dispute, and out of training until settled: %(count)s."),
            ),
            (
                len(self.held_out_splits),
                Message("Marked validation or test, and so kept out of training: %(count)s."),
            ),
        ]
        return lines + [line.with_values(count=count) for count, line in optional_lines if count]


class _ImportRow(NamedTuple):
    photo_id: int
    entry: DatasetEntry
    labeller: str


def import_photos(
    workspace: Workspace,
    task_name: str,
    path: Path,
    options: ImportOptions,
    progress: ProgressCallback = ignore_progress,
) -> ImportReport:
    """Import the photo, directory, table or ZIP file at `path`, and queue a run on what is new."""
    task = load_task(workspace, task_name)
    validate_labeller(options.labeller or options.importer)
    with extract_if_zip(workspace, path) as source_path:
        if options.unlabelled:
            entries, problems = list_unlabelled_entries(source_path)
        else:
            entries, problems = list_labelled_entries(
                source_path if source_path == path else find_dataset_path(source_path)
            )
        added_classes: list[str] = []
        if options.add_classes:
            with workspace.begin_write(exclusive=True) as connection:
                task = tasks.get_task(connection, task_name)
                added_classes = find_new_classes((entry.label for entry in entries), task)
                check_classes([*task.classes, *added_classes])
                task = tasks.insert_classes(connection, task, added_classes)
        entries, unknown_label_messages = match_classes(
            entries, task.name, task.classes + task.retired_classes, task.class_aliases
        )
        labeller_spellings = {
            normalize_name(name): name for name in load_labeller_names(workspace, task_name)
        }
        report = ImportReport(
            task,
            added_classes,
            bool(unknown_label_messages),
            problems + unknown_label_messages,
            labeller_spellings,
        )
        try:
            _store_entries(workspace, entries, options, report, progress)
        finally:
            if report.labelled_count or report.unlabelled_count:
                with workspace.begin_write() as connection:
                    enqueue_run(connection, task, "quick" if report.labelled_count else "review")
    return report


def _store_entries(
    workspace: Workspace,
    entries: list[DatasetEntry],
    options: ImportOptions,
    report: ImportReport,
    progress: ProgressCallback,
) -> None:
    def store_file(entry: DatasetEntry) -> PhotoMetadata | Message:
        try:
            with prefix_errors(entry.name):
                validate_labeller(entry.labeller)
                validate_note(entry.note)
                if len(entry.group or options.group) > MAX_GROUP_LENGTH:
                    raise UserError(
                        "A group can have at most %(limit)s characters.", limit=MAX_GROUP_LENGTH
                    )
                return store_photo(workspace, read_photo_file(entry.path))
        except UserError as error:
            return error.message

    def store_files(
        chunk: Sequence[DatasetEntry],
    ) -> list[tuple[DatasetEntry, PhotoMetadata | Message]]:
        return [(entry, store_file(entry)) for entry in chunk]

    results = chain.from_iterable(parallel_map(store_files, batched(entries, PHOTOS_PER_CHUNK)))
    for offset in range(0, len(entries), PHOTOS_PER_TRANSACTION):
        progress(offset / len(entries))
        chunk = list(islice(results, PHOTOS_PER_TRANSACTION))  # all file I/O precedes the lock
        report.problems += [result for _, result in chunk if isinstance(result, Message)]
        stored = [(entry, result) for entry, result in chunk if isinstance(result, PhotoMetadata)]
        named_files = [(metadata, entry.original_name or entry.name) for entry, metadata in stored]
        with workspace.begin_write() as connection:
            photo_ids = upsert_photos(connection, workspace, named_files)
            rows = [
                _ImportRow(photo_id, entry, _resolve_labeller(entry, report, options))
                for photo_id, (entry, _) in zip(photo_ids, stored, strict=True)
            ]
            rows = [row for row in rows if not _report_conflict(report, *row)]
            task = tasks.get_task(connection, report.task.name)  # its classes may have changed
            new_ids = _insert_examples(connection, task, rows, options, report)
            _insert_labels(connection, task, rows, new_ids, options, report)


def _insert_examples(
    connection: Connection,
    task: Task,
    rows: Sequence[_ImportRow],
    options: ImportOptions,
    report: ImportReport,
) -> set[int]:
    """Add the photos to `task` with their groups and splits. Return the ids of the new ones."""
    # A photo that is listed in both the training split and another stays out of training.
    for photo_id, entry, _ in rows:
        if entry.split and entry.split != "train":
            report.held_out_splits[photo_id] = entry.split
    assignments = [
        ExampleAssignment(
            photo_id,
            sanitize_text(entry.group or options.group).strip(),
            report.held_out_splits.get(photo_id, entry.split),
        )
        for photo_id, entry, _ in rows
    ]
    new_ids = upsert_examples(connection, task, assignments)
    trash_filter = PhotoFilter(included_ids=tuple(row.photo_id for row in rows), trashed=True)
    report.trashed_count += photo_filters.count_photos(connection, task, trash_filter)
    return new_ids


def _insert_labels(
    connection: Connection,
    task: Task,
    rows: Sequence[_ImportRow],
    new_ids: set[int],
    options: ImportOptions,
    report: ImportReport,
) -> None:
    """Store the new labels and notes, and count each row's outcome. Consumes `new_ids`."""
    histories = labels.get_label_histories(connection, task, [row.photo_id for row in rows])
    new_events = []
    for photo_id, entry, labeller in rows:
        label = task.resolve_class_name(entry.label)
        history = histories[photo_id]
        is_new = photo_id in new_ids
        new_ids.discard(photo_id)  # a photo can have several rows
        if note := validate_note(entry.note):
            records = labels.get_notes(connection, task, [photo_id])[photo_id]
            if note not in " ".join(record.text for record in records):
                labels.insert_note(connection, task, photo_id, note, labeller or options.importer)
        if not label or _is_label_known(history, label, labeller):
            if is_new:
                report.unlabelled_count += 1
            else:
                report.unchanged_count += 1
            continue
        _, previous_label = resolve_consensus(history)
        recorded_name = labeller or validate_labeller(options.importer)
        source: LabelSource = "signed" if labeller else "import"
        event = LabelEvent(
            0, label, False, recorded_name, source, entry.resolves_dispute, get_utc_now()
        )
        history.append(event)
        new_events.append((photo_id, event))
        state, _ = resolve_consensus(history)
        report.labelled_count += 1
        if state == "labelled" and previous_label not in (None, label):
            report.relabelled_count += 1
        if state == "disputed":
            report.disputed_photo_ids.add(photo_id)
    labels.insert_label_events(connection, task, new_events)


def _resolve_labeller(entry: DatasetEntry, report: ImportReport, options: ImportOptions) -> str:
    name = validate_labeller(options.labeller or entry.labeller)
    return report.labeller_spellings.setdefault(normalize_name(name), name)


def _report_conflict(
    report: ImportReport, photo_id: int, entry: DatasetEntry, labeller: str
) -> bool:
    """Return whether `labeller` gave the photo another label in this import, and report it."""
    first = report.seen_entries.setdefault((photo_id, labeller), entry)
    if first.label != entry.label:
        message = Message(
            "It is the same photo as %(other)s, whose label %(label)s was kept.",
            {"other": first.name, "label": first.label},
        )
        report.problems.append(message.with_file_name(entry.name))
    return first.label != entry.label


def _is_label_known(history: Sequence[LabelEvent], label: str, labeller: str) -> bool:
    """Return whether to skip `label`: reimporting an old table must not undo a correction."""
    events = [event for event in history if not labeller or event.author == labeller]
    imported = [event.label for event in events if event.is_imported]
    return label in [*imported[-1:], *(event.label for event in events if not event.is_imported)]
