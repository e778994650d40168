"""`teaapp evaluate`."""

import json
from collections.abc import Iterator
from typing import Annotated

import typer

from teaapp.cli.console import (
    DatasetArgument,
    JsonObjectOption,
    TaskOption,
    exit_on_errors,
    format_percent,
    print_line,
    show_progress_bar,
)
from teaapp.prediction.evaluation import Evaluation, evaluate_model
from teaapp.prediction.evaluation_set import load_evaluation_set
from teaapp.storage.workspace import Workspace
from teaapp.tasks.service import require_active_model


def evaluate_task(
    task: TaskOption,
    path: DatasetArgument,
    split: Annotated[
        str | None,
        typer.Option(help="train, validation, test or all. Default: test if marked, else all."),
    ] = None,
    as_json: JsonObjectOption = False,
) -> None:
    """Print the active model's scores on the dataset at `path`."""
    workspace = Workspace()
    model = require_active_model(workspace, task)
    dataset = load_evaluation_set(workspace, task, path, split)
    with show_progress_bar("Reading") as progress:
        evaluation = evaluate_model(model, dataset.classes, dataset.entries, progress)
    if as_json:
        fields = {
            "model": model.card.version,
            "split": dataset.split,
            "statuses": evaluation.status_counts,
            "left_out": dataset.excluded_count,
            "trained_on": dataset.overlap_count,
            **evaluation.scores.to_json(),
            "right_when_ok": evaluation.correct_ok_count,
            "with_family": evaluation.family_count,
            "right_family": evaluation.correct_family_count,
            "calibration_error": evaluation.calibration_error,
        }
        print_line(json.dumps(fields))
    else:
        photo_count = evaluation.scores.photo_count
        print_line(f"Model {model.card.version} on {photo_count} photos (split: {dataset.split})")
        if count := dataset.excluded_count:
            print_line(f"Left out, since it learned from them: {count}. --split keeps them in.")
        if count := dataset.overlap_count:
            print_line(f"It learned from {count} of these, so this is no test of it.")
        for line in _format_evaluation(evaluation, has_families=bool(model.families.memberships)):
            print_line(line)
    exit_on_errors(dataset.problems + evaluation.read_errors)


def _format_evaluation(evaluation: Evaluation, *, has_families: bool) -> Iterator[str]:
    scores = evaluation.scores
    status_counts = evaluation.status_counts
    low, high = map(format_percent, scores.accuracy_interval)
    yield f"Accuracy: {format_percent(scores.accuracy)} (95% interval {low} to {high})"
    if scores.within_one_accuracy is not None:
        yield f"Within one class: {format_percent(scores.within_one_accuracy)}"
    yield (
        f"Macro precision {format_percent(scores.precision)}, "
        f"recall {format_percent(scores.recall)}, F1 {format_percent(scores.f1)}"
    )
    yield (
        f"ok: {status_counts['ok']} ({evaluation.correct_ok_count} right), "
        f"unsure: {status_counts['unsure']}, "
        f"rejected: {status_counts['rejected']} (counted as wrong)"
    )
    if has_families:
        yield f"With a family: {evaluation.family_count} ({evaluation.correct_family_count} right)"
    yield f"Calibration error: {evaluation.calibration_error:.3f}"
    yield ""
    yield "Confusion matrix: a row for each true class, a column for each answer"
    name_width = max(map(len, scores.classes))
    headings = [f"#{index + 1}" for index in range(len(scores.classes))]
    yield " " * (name_width + 5) + "".join(f"{heading:>6}" for heading in headings) + "  rejected"
    for heading, name, row in zip(headings, scores.classes, scores.confusion_matrix, strict=True):
        cells = "".join(f"{count:6}" for count in row[:-1])
        yield f"{heading:<4} {name:{name_width}}{cells}{row[-1]:10}"
