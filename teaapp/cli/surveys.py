"""`teaapp survey`."""

import json
from datetime import date, datetime
from typing import Annotated, Literal

import typer

from teaapp.cli.console import (
    JsonObjectOption,
    LanguageOption,
    PhotoPathsArgument,
    ReportFileArgument,
    exit_on_errors,
    format_percent,
    print_line,
    show_progress_bar,
)
from teaapp.datasets.directories import expand_photo_paths
from teaapp.storage.workspace import Workspace
from teaapp.surveys import service as survey_service
from teaapp.surveys.severity import format_scale
from teaapp.surveys.summary import SurveySummary
from teaapp.surveys.trend import load_visit_summaries

app = typer.Typer()
DayOption = Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], help="Of the visit.")]


@app.command("add")
def add_photos(
    plot: str,
    paths: PhotoPathsArgument,
    sampling: Annotated[
        Literal["random", "picked"], typer.Option(help="A random sample, or picked suspects.")
    ],
    day: DayOption = None,
    scale: Annotated[
        str | None,
        typer.Option(
            help="narrow, 0-5, horsfall-barratt, or each grade's upper bound in percent. "
            "Default: the scale of that day's visit, or else narrow."
        ),
    ] = None,
    notes: str = "",
    photos_per_leaf: Annotated[
        int,
        typer.Option(
            "--per-leaf", min=1, max=20, help="So many photos in a row, by name, show one leaf."
        ),
    ] = 1,
    as_json: JsonObjectOption = False,
) -> None:
    """Read a visit's photos. More on the same day, sampled and graded alike, join that visit."""
    workspace = Workspace()
    photo_paths = expand_photo_paths(paths)
    details = survey_service.VisitDetails(
        plot, day.date() if day else date.today(), sampling, scale, notes
    )
    with show_progress_bar("Reading") as progress:
        visit, problems = survey_service.import_survey_photos(
            workspace, details, photo_paths, photos_per_leaf, progress
        )
    if visit:
        _print_summary(survey_service.load_survey_summary(workspace, visit.id), as_json)
    exit_on_errors(problems)


@app.command("show")
def show_visit(plot: str, day: DayOption = None, as_json: JsonObjectOption = False) -> None:
    """Give the figures of the plot's newest visit, or of that day's."""
    workspace = Workspace()
    visit = survey_service.find_visit(workspace, plot, day and day.date())
    _print_summary(survey_service.load_survey_summary(workspace, visit.id), as_json)


def _print_summary(summary: SurveySummary, as_json: bool) -> None:
    if as_json:
        print_line(json.dumps(summary.to_json()))
        return
    visit = summary.visit
    print_line(
        f"{visit.plot}, {visit.day}: {len(summary.leaves)} leaves in {summary.photo_count} photos"
    )
    for group in summary.diagnosis_groups:
        name = group.diagnosis or f"{group.family} (family only)"
        print_line(f"{len(group.leaves):5}  {name}")
    if incidence := summary.compute_incidence():
        percentage, low, high = map(format_percent, incidence)
        print_line(f"Incidence: {percentage} (95% interval {low} to {high})")
    elif visit.sampling == "picked":
        print_line(
            "Picked leaves give no incidence, and the figures below are of these leaves only."
        )
    print_line(f"Mean affected share: {format_percent(summary.compute_mean_affected_fraction())}")
    bounds = format_scale(visit.grade_scale)
    index = "-" if summary.disease_index is None else f"{summary.disease_index:.1f}"
    print_line(f"Disease index: {index}, with grades up to {bounds}% of the leaf")
    for message in summary.describe_means():
        print_line(message)
    for leaf in summary.ungraded_leaves:
        print_line(f"Needs your grade: {', '.join(photo.name for photo in leaf.photos)}.")
    for leaf in summary.undiagnosed_leaves:
        print_line(
            f"Needs a look: {', '.join(photo.name for photo in leaf.photos)}. {leaf.message}"
        )


@app.command("list")
def list_visits(plot: Annotated[str | None, typer.Argument()] = None) -> None:
    """List the visits, newest first, with their trend."""
    workspace = Workspace()
    if plot:
        survey_service.find_visit(workspace, plot)
    summaries = load_visit_summaries(workspace, plot)
    scales = list(dict.fromkeys(summary.visit.grade_scale for summary in summaries))
    print_line("day         sampling  leaves  incidence    95% interval  index  scale  plot")
    for summary in summaries:
        visit = summary.visit
        incidence = summary.compute_incidence()
        interval = "-"
        if incidence:
            interval = f"{format_percent(incidence.low)} to {format_percent(incidence.high)}"
        index = "-" if summary.disease_index is None else f"{summary.disease_index:.1f}"
        print_line(
            f"{visit.day}  {visit.sampling:8}  {summary.leaf_count:6}  "
            f"{format_percent(incidence and incidence.fraction):>9} {interval:>15}  {index:>5}  "
            f"{f'[{scales.index(visit.grade_scale) + 1}]':>5}  {visit.plot}"
        )
    for footnote_number, scale in enumerate(scales, 1):
        print_line(f"[{footnote_number}] Grades up to {format_scale(scale)}% of the leaf")
    if len(scales) > 1:
        print_line("Indices on different scales cannot be compared.")


@app.command("report")
def write_report(
    plot: str, file: ReportFileArgument, day: DayOption = None, language: LanguageOption = "en"
) -> None:
    """Write the grower's printable report, or the office's table."""
    from teaapp.reports.documents import write_visit_report  # Jinja would slow the other commands

    workspace = Workspace()
    visit = survey_service.find_visit(workspace, plot, day and day.date())
    write_visit_report(workspace, visit.id, file, language)
    print_line(f"Wrote {file}.")
