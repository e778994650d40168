"""`teaapp batch`."""

import json
import time
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from teaapp.batches import events
from teaapp.batches import service as batch_service
from teaapp.batches.photos import AddPhotoResult, add_batch_photo
from teaapp.batches.status import BatchStatus, load_batch_status, poll_alarms
from teaapp.batches.timestamps import format_local_time, normalize_timestamp, parse_timestamp
from teaapp.batches.watcher import POLL_SECONDS, DirectoryWatcher
from teaapp.cli.console import (
    JsonObjectOption,
    LanguageOption,
    PhotoPathsArgument,
    ReportFileArgument,
    exit_on_errors,
    format_percent,
    print_error,
    print_line,
    show_progress_bar,
)
from teaapp.concurrency import parallel_map
from teaapp.datasets.directories import expand_photo_paths
from teaapp.i18n.failures import describe_failure
from teaapp.i18n.messages import DatabaseUnavailableError, Message, UserError
from teaapp.storage.workspace import Workspace
from teaapp.task_spec import SIMULATED_TASK_NAME

app = typer.Typer()
OrderedTaskOption = Annotated[
    str, typer.Option("--task", help="stage, or an ordered task of your own.")
]


TimeOption = Annotated[
    datetime | None,
    typer.Option(
        parser=parse_timestamp,
        metavar="TIME",
        help="As 2026-05-04T21:30. Without a zone, in the batch's.",
    ),
]
EntryIdArgument = Annotated[
    int, typer.Argument(min=0, max=2**31 - 1, help="Its id in `batch entries`.")
]


def _find_batch_id(workspace: Workspace, task_name: str, name: str) -> int:
    return batch_service.find_batch(workspace, task_name, name).id


@app.command("start")
def start_batch(
    name: str,
    task: OrderedTaskOption = SIMULATED_TASK_NAME,
    cultivar: str = "",
    notes: str = "",
    schedule: Annotated[
        str | None, typer.Option(help="Minutes of shaking/cooling. Default: 3/50,7/180,15/420.")
    ] = None,
    at: TimeOption = None,
) -> None:
    """Start a batch."""
    rounds = None if schedule is None else batch_service.parse_schedule(schedule)
    batch = batch_service.start_batch(
        Workspace(), task, batch_service.BatchDetails(name, cultivar, notes, rounds, at)
    )
    print_line(f"Started {batch.name} at {format_local_time(batch, batch.started_at)}.")


@app.command("log")
def log_step(
    name: str,
    kind: Literal["shake", "rest"],
    task: OrderedTaskOption = SIMULATED_TASK_NAME,
    at: TimeOption = None,
) -> None:
    """Log that a shake or a rest began. With --at, it can go between earlier entries."""
    workspace = Workspace()
    events.log_step(workspace, _find_batch_id(workspace, task, name), kind, at=at)
    print_line(f"Logged the {kind}.")


@app.command("mark")
def mark_stage(
    name: str, stage: str, task: OrderedTaskOption = SIMULATED_TASK_NAME, at: TimeOption = None
) -> None:
    """Log that a stage began."""
    workspace = Workspace()
    events.mark_stage(workspace, _find_batch_id(workspace, task, name), stage, at=at)
    print_line(f"Marked stage {stage}.")


@app.command("entries")
def list_entries(name: str, task: OrderedTaskOption = SIMULATED_TASK_NAME) -> None:
    """List the log, with each entry's id."""
    workspace = Workspace()
    batch = batch_service.find_batch(workspace, task, name)
    entries = events.load_log_entries(workspace, batch.id)
    for entry in entries:
        title = f"stage {entry.stage}" if entry.stage else entry.kind
        suffix = "  (removed)" if entry.is_deleted else ""
        print_line(f"{entry.id:>4}  {format_local_time(batch, entry.occurred_at)}  {title}{suffix}")
    if not entries:
        print_line("The log is empty.")


@app.command("move")
def move_entry(
    name: str,
    entry: EntryIdArgument,
    task: OrderedTaskOption = SIMULATED_TASK_NAME,
    at: TimeOption = None,
) -> None:
    """Correct the time of a log entry."""
    if at is None:
        raise typer.BadParameter("Give the entry's new time.", param_hint="--at")
    workspace = Workspace()
    events.move_event(workspace, _find_batch_id(workspace, task, name), entry, at)
    print_line(f"Moved entry {entry}.")


@app.command("remove")
def remove_entry(
    name: str, entry: EntryIdArgument, task: OrderedTaskOption = SIMULATED_TASK_NAME
) -> None:
    """Remove a log entry, and the labels that only it supported."""
    workspace = Workspace()
    events.delete_event(workspace, _find_batch_id(workspace, task, name), entry)
    print_line(f"Removed entry {entry}. `batch restore` undoes that.")


@app.command("restore")
def restore_entry(
    name: str, entry: EntryIdArgument, task: OrderedTaskOption = SIMULATED_TASK_NAME
) -> None:
    """Undo the removal of a log entry."""
    workspace = Workspace()
    events.restore_event(workspace, _find_batch_id(workspace, task, name), entry)
    print_line(f"Restored entry {entry}.")


@app.command("add")
def add_photos(
    name: str,
    paths: PhotoPathsArgument,
    task: OrderedTaskOption = SIMULATED_TASK_NAME,
    at: TimeOption = None,
) -> None:
    """Add photos, each at its capture time unless --at gives one."""
    workspace = Workspace()
    batch = batch_service.find_batch(workspace, task, name)
    taken_at = at and normalize_timestamp(batch.attach_timezone(at))

    def add_photo(path: Path) -> AddPhotoResult | Message:
        try:
            return add_batch_photo(workspace, task, batch, path, path.name, taken_at=taken_at)
        except Exception as error:
            return describe_failure(error).with_file_name(str(path))

    photo_paths = expand_photo_paths(paths)
    problems = []
    added_count = 0
    for path, result in zip(photo_paths, parallel_map(add_photo, photo_paths), strict=True):
        if isinstance(result, Message):
            problems.append(result)
            continue
        added_count += result.is_new
        for message in result.build_messages(batch):
            print_line(message.with_file_name(str(path)))
    print_line(f"Added {added_count}.")
    exit_on_errors(problems)


@app.command("watch")
def watch_directory(
    name: str,
    directory: Annotated[Path, typer.Argument(metavar="folder")],
    interval_minutes: Annotated[
        float, typer.Option("--every", help="Minutes between photos.")
    ] = 10,
    task: OrderedTaskOption = SIMULATED_TASK_NAME,
) -> None:
    """Add each new photo in a folder until the batch ends, and ring the terminal's bell."""
    workspace = Workspace()
    batch_id = _find_batch_id(workspace, task, name)
    batch_service.configure_batch_watch(workspace, batch_id, interval_minutes, directory)
    watcher = DirectoryWatcher(workspace)
    printed_alarms: set[str] = set()
    while True:
        try:
            batch = batch_service.load_batch(workspace, batch_id)
            if not batch.watch_directory:
                return
            for message in watcher.scan_batch(batch):
                print_line(message)
            status, alarms = poll_alarms(workspace, batch_id)
            due_alarms = {str(alarm.message) for alarm in alarms if alarm.due_at <= status.as_of}
        except Exception as error:
            if isinstance(error, UserError) and not isinstance(error, DatabaseUnavailableError):
                raise  # permanent, such as a deleted batch
            due_alarms = {str(describe_failure(error))}
        for text in due_alarms - printed_alarms:
            print_error(text)
        if due_alarms:
            typer.echo("\a", nl=False, err=True)
        printed_alarms = due_alarms
        time.sleep(POLL_SECONDS)


@app.command("show")
def show_status(
    name: str,
    task: OrderedTaskOption = SIMULATED_TASK_NAME,
    at: TimeOption = None,
    as_json: JsonObjectOption = False,
) -> None:
    """Give the batch's stage, now or from what was known at a time."""
    workspace = Workspace()
    batch = batch_service.find_batch(workspace, task, name)
    as_of = at and normalize_timestamp(batch.attach_timezone(at))
    status = load_batch_status(workspace, batch.id, as_of)
    for line in [json.dumps(status.to_json())] if as_json else _format_status(status):
        print_line(line)


def _format_status(status: BatchStatus) -> Iterator[str]:
    format_time = partial(format_local_time, status.observations.batch)
    photo_count = len(status.observations.photo_observations)
    yield f"Stage {status.stage} at {format_time(status.as_of)}, from {photo_count} photos."
    if status.uncertainty_reason:
        yield f"Unsure. {status.uncertainty_reason}"
    else:
        yield f"Chance: {format_percent(status.probabilities[status.stage])}"
    target = status.target_stage
    if status.forecast:
        earliest, likely, latest = map(format_time, status.forecast)
        yield f"Stage {target} at about {likely} (80% interval {earliest} to {latest})."
    if status.scheduled_ready_at:
        yield f"By the schedule, stage {target} at {format_time(status.scheduled_ready_at)}."
    for alarm in status.list_due_alarms():
        yield str(alarm.message)


@app.command("end")
def end_batch(
    name: str, task: OrderedTaskOption = SIMULATED_TASK_NAME, at: TimeOption = None
) -> None:
    """End a batch, or with --at correct the time at which it ended."""
    workspace = Workspace()
    batch_service.end_batch(workspace, _find_batch_id(workspace, task, name), at)
    print_line(f"Ended {name}.")


@app.command("list")
def list_batches(task: OrderedTaskOption = SIMULATED_TASK_NAME) -> None:
    """List the batches, newest first."""
    for batch in batch_service.load_batches(Workspace(), task):
        state = "ended" if batch.ended_at else "running"
        print_line(f"{format_local_time(batch, batch.started_at)}  {state:7}  {batch.name}")


@app.command("report")
def write_report(
    name: str,
    file: ReportFileArgument,
    task: OrderedTaskOption = SIMULATED_TASK_NAME,
    earlier: Annotated[str | None, typer.Option(help="A batch to lay over it.")] = None,
    language: LanguageOption = "en",
) -> None:
    """Write the printable report, or the table."""
    from teaapp.reports.documents import write_batch_report  # Jinja would slow the other commands

    workspace = Workspace()
    earlier_status = None
    if earlier:
        earlier_status = load_batch_status(workspace, _find_batch_id(workspace, task, earlier))
    status = load_batch_status(workspace, _find_batch_id(workspace, task, name))
    write_batch_report(workspace, status, earlier_status, file, language)
    print_line(f"Wrote {file}.")


@app.command("import")
def import_batches(
    path: Annotated[Path, typer.Argument(help="A CSV file, or a folder with metadata.csv.")],
    task: OrderedTaskOption = SIMULATED_TASK_NAME,
) -> None:
    """Store past batches, from a table of file_name, label, group, and time or day."""
    from teaapp.batches import importer  # the dataset readers would slow the other commands

    with show_progress_bar("Importing") as progress:
        lines, problems = importer.import_batches(Workspace(), task, path, progress)
    for line in lines:
        print_line(line)
    exit_on_errors(problems)
