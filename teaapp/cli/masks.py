"""`teaapp masks`."""

from pathlib import Path
from typing import Annotated

import typer

from teaapp.cli.console import format_percent, print_line
from teaapp.prediction.visualization import write_masks
from teaapp.vision.config import DEFAULT_MASK_CONFIG, PAPER_MASK_CONFIG


def export_masks(
    photo: Path,
    output_directory: Annotated[
        Path, typer.Option("--out", file_okay=False, help="The folder to write six PNG files into.")
    ],
    paper: Annotated[
        bool, typer.Option("--paper", help="The published procedure, at full size.")
    ] = False,
    task: Annotated[str | None, typer.Option(help="Use this task's saved thresholds.")] = None,
) -> None:
    """Write the segmentation masks of `photo`, and print its browning measurements."""
    if task and paper:
        raise typer.BadParameter("Give --paper or --task, not both.")
    mask_config = PAPER_MASK_CONFIG if paper else DEFAULT_MASK_CONFIG
    if task:  # importing the database layer would slow every other call
        from teaapp.storage.workspace import Workspace
        from teaapp.tasks.service import load_task_overview

        mask_config = load_task_overview(Workspace(), task).mask_config
    measurements = write_masks(photo, mask_config, output_directory)
    print_line(f"Wrote six masks to {output_directory}.")
    if measurements is None:
        print_line("No leaf was found.")
        return
    print_line(
        f"Leaf: {format_percent(measurements.leaf_fraction)} of the photo. "
        f"Browned: {format_percent(measurements.affected_fraction)} of the leaf, "
        f"{format_percent(measurements.edge_fraction)} of its edge. "
        f"Spots: {measurements.spot_count}."
    )
