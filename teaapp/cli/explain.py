"""`teaapp explain`."""

from pathlib import Path
from typing import Annotated

import typer

from teaapp.cli.console import TaskOption, print_line
from teaapp.inference.cam import compute_photo_heatmap
from teaapp.prediction.service import build_prediction
from teaapp.prediction.visualization import write_heatmaps
from teaapp.storage.workspace import Workspace
from teaapp.tasks.names import build_class_spellings, normalize_spelling
from teaapp.tasks.service import require_active_model


def explain_prediction(
    task: TaskOption,
    photo: Path,
    output_directory: Annotated[
        Path, typer.Option("--out", file_okay=False, help="The folder to write PNG files into.")
    ],
    label: Annotated[
        str | None, typer.Option(help="The class to explain. Default: the likeliest.")
    ] = None,
    methods: Annotated[
        list[str] | None,
        typer.Option(
            "--method",
            help="grad-cam, cam, path (IterationVIT's sampling points), grad-cam++, layercam or "
            "score-cam. May be repeated. Default: the first three.",
        ),
    ] = None,
) -> None:
    """Write one heatmap of `photo` for each of `methods`."""
    model = require_active_model(Workspace(), task)
    if label:
        label = build_class_spellings(task, model.classes).get(normalize_spelling(label), label)
    result, paths = write_heatmaps(model, photo, output_directory, label, methods or [])
    label = label or result.top_class
    prediction = build_prediction(result, photo.name)
    if prediction.status == "ok":
        print_line(f"The answer is {result.top_class}.")
    else:
        print_line(f"The answer is {prediction.status}. {prediction.message}")
    filenames = ", ".join(path.name for path in paths)
    print_line(f"Wrote the evidence for {label} to {output_directory}: {filenames}.")
    if not compute_photo_heatmap(result, label).any():
        print_line(f"Grad-CAM finds nothing that speaks for {label}.")
