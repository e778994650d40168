"""`teaapp import` and `teaapp export`."""

import getpass
from pathlib import Path
from typing import Annotated

import typer

from teaapp.cli.console import TaskOption, exit_on_errors, print_line, show_progress_bar
from teaapp.datasets import importer
from teaapp.datasets.export_formats import ExportFormatName
from teaapp.datasets.exporter import export_photos
from teaapp.storage.workspace import Workspace


def import_dataset(
    task: TaskOption,
    path: Annotated[
        Path,
        typer.Argument(help="Class folders, an imagefolder, a CSV, Label Studio JSON, or a ZIP."),
    ],
    add_classes: Annotated[
        bool, typer.Option("--add-classes", help="Make a class of each label that is new.")
    ] = False,
    labeller: Annotated[
        str, typer.Option(help="Who gave the labels. Default: whoever the table names.")
    ] = "",
    group: Annotated[str, typer.Option(help="The batch or plot of photos that name none.")] = "",
    unlabelled: Annotated[
        bool, typer.Option("--unlabelled", help="Take every photo without a label, to label later.")
    ] = False,
) -> None:
    """Import the dataset at `path`, and print the counts and problems."""
    options = importer.ImportOptions(
        labeller, group, add_classes, unlabelled, labeller or getpass.getuser()
    )
    with show_progress_bar("Importing") as progress:
        report = importer.import_photos(Workspace(), task, path, options, progress)
    for line in report.build_summary():
        print_line(line)
    if report.labelled_count:
        print_line(
            "A quick fit is queued, for `teaapp serve` or `teaapp train --wait` to carry out."
        )
    hint = "To make classes of the new labels, run this again with --add-classes."
    exit_on_errors([*report.problems, hint] if report.has_unknown_labels else report.problems)


def export_dataset(
    task: TaskOption,
    output_path: Annotated[
        Path, typer.Argument(metavar="DIR", help="A new folder, or a .zip file.")
    ],
    format_name: Annotated[ExportFormatName, typer.Option("--format")] = "imagefolder",
    keep_gps: Annotated[
        bool, typer.Option("--keep-gps", help="Leave in where each photo was taken.")
    ] = False,
) -> None:
    """Export the task's labelled photos to `output_path`."""
    as_zip = output_path.suffix.lower() == ".zip"
    if format_name == "zip" and not as_zip:
        output_path /= "photos.zip"
    with show_progress_bar("Exporting") as progress:
        report = export_photos(
            Workspace(),
            task,
            output_path,
            format_name,
            keep_location=keep_gps,
            as_zip=as_zip,
            progress=progress,
        )
    for line in [*report.build_summary(), f"They are in {output_path}."]:
        print_line(line)
    exit_on_errors(report.problems)
