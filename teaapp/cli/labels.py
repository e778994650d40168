"""`teaapp review` and `teaapp agreement`."""

import json
from typing import Annotated, Literal

import typer

from teaapp.cli.console import (
    TaskOption,
    exit_on_errors,
    format_percent,
    print_line,
    show_progress_bar,
)
from teaapp.jobs.submission import request_review, wait_for_run
from teaapp.labelling import queues
from teaapp.storage.workspace import Workspace
from teaapp.tasks.service import load_task_overview

JsonLinesOption = Annotated[bool, typer.Option("--json", help="One JSON line each.")]


def review_labels(
    task: TaskOption,
    queue: Annotated[
        Literal["check", "useful", "disputes", "duplicates"], typer.Option("--list")
    ] = "check",
    limit: Annotated[int | None, typer.Option(min=1, help="Default: all.")] = None,
    as_json: JsonLinesOption = False,
) -> None:
    """Print the photos of the review queue `queue`, after bringing their scores up to date."""
    workspace = Workspace()
    with show_progress_bar("Reading") as progress:
        for run in load_task_overview(workspace, task).runs:
            if run.kind == "quick":  # the queues depend on a fit to the newest labels
                wait_for_run(workspace, run, lambda run: progress(run.progress))
        if queue != "disputes":
            run = request_review(workspace, task)
            run = wait_for_run(workspace, run, lambda run: progress(run.progress))
            if run.status != "done":
                exit_on_errors([run.message])
    photos = queues.load_annotated_photos(workspace, task, queues.build_queue_filter(queue), limit)
    if not as_json:
        header = f"{'label':20}  {'model':20}  {'doubt':>6}  file"
        print_line(header if photos else "There are none.")
    for photo in photos:
        print_line(_format_json(photo) if as_json else _format_row(photo, queue))


def _get_labels_by_author(photo: queues.AnnotatedPhoto) -> dict[str, str | None]:
    return {event.author: event.label for event in photo.active_labels}


def _format_json(photo: queues.AnnotatedPhoto) -> str:
    fields = {
        "file": photo.item.name,
        "label": photo.item.label,
        "guess": photo.item.suggestion,
        "suspicion": photo.item.label_error_score,
        "twin": photo.item.duplicate_group,
        "labels": _get_labels_by_author(photo),
    }
    return json.dumps(fields)


def _format_row(photo: queues.AnnotatedPhoto, queue: str) -> str:
    item = photo.item
    score = format_percent(item.label_error_score)
    row = f"{item.label or '-':20}  {item.suggestion or '-':20}  {score:>6}  {item.name}"
    if queue == "disputes":
        labels = "; ".join(
            f"{author or '?'}: {label or 'not usable'}"
            for author, label in _get_labels_by_author(photo).items()
        )
        return f"{row}  ({labels})"
    return f"{row}  (set {item.duplicate_group})" if queue == "duplicates" else row


def show_agreement(task: TaskOption, as_json: JsonLinesOption = False) -> None:
    """Print the agreement and Cohen's kappa of each pair of labellers."""
    pairs = queues.compute_agreements(Workspace(), task)
    for pair in pairs:
        names = " and ".join(name or "?" for name in pair.labellers)
        agreement = format_percent(pair.agreement_fraction)
        kappa = "-" if pair.kappa is None else f"{pair.kappa:.2f}"
        line = f"{names}: {pair.photo_count} photos, {agreement} the same, kappa {kappa}"
        print_line(json.dumps(pair.to_json()) if as_json else line)
    if not pairs and not as_json:
        print_line("No photo has been labelled by two people yet.")
