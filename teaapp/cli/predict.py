"""`teaapp predict`."""

import json
from typing import Annotated

import typer

from teaapp.cli.console import TaskOption, exit_on_errors, format_percent, print_line
from teaapp.inference.pipeline import compute_credible_range
from teaapp.inference.predictor import Model
from teaapp.prediction.service import Prediction, predict_paths
from teaapp.storage.workspace import Workspace
from teaapp.task_spec import get_task_spec
from teaapp.tasks.service import require_active_model


def predict_photos(
    task: TaskOption,
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Photos or folders.")],
    as_json: Annotated[bool, typer.Option("--json", help="One JSON line a photo.")] = False,
) -> None:
    """Print a prediction for each photo in `paths`. Nothing is stored."""
    model = require_active_model(Workspace(), task)
    family_cells = map(_format_family, get_task_spec(task).family_titles)
    width = max(len(name) for name in ("1 to 6?", *model.classes, *family_cells))
    if not as_json:
        print_line(f"{'status':8}  {'label':{width}}  {'chance':>6}  {'leaf':>6}  affected  file")
    footnotes: dict[str, int] = {}
    problems = []
    for prediction in predict_paths(model, paths):
        if as_json:
            print_line(json.dumps(prediction.to_json()))
        else:
            print_line(_format_row(prediction, model, width, footnotes))
        if prediction.status == "error":
            problems.append(prediction.message)
    for text, footnote_number in footnotes.items():
        print_line(f"[{footnote_number}] {text}")
    if get_task_spec(task).supports_surveys and not as_json:
        print_line(f"The model knows only: {', '.join(model.classes)}.")
    exit_on_errors(problems)


def _format_family(name: str) -> str:
    return f"({name})"


def _format_row(
    prediction: Prediction, model: Model, label_width: int, footnotes: dict[str, int]
) -> str:
    """Return one table row, and add the reason for an abstention to `footnotes`."""
    probabilities = prediction.probabilities or {}
    probability = probabilities.get(prediction.label or "")
    label = prediction.label or "-"
    if family := prediction.family_prediction:
        label, probability = _format_family(family.name), family.probability
    if model.card.synthetic_only and probabilities and prediction.leaf_fraction:
        label = " to ".join(compute_credible_range(probabilities)) + "?"
    row = (
        f"{prediction.status:8}  {label:{label_width}}  {format_percent(probability):>6}  "
        f"{format_percent(prediction.leaf_fraction):>6}  "
        f"{format_percent(prediction.affected_fraction):>8}  {prediction.file}"
    )
    if prediction.status in ("unsure", "rejected"):
        row += f"  [{footnotes.setdefault(str(prediction.message), len(footnotes) + 1)}]"
    return row
