"""`teaapp train`."""

from typing import Annotated

import typer

from teaapp.cli.console import TaskOption, exit_on_errors, print_line, show_progress_bar
from teaapp.jobs.submission import request_training, wait_for_run
from teaapp.networks.registry import ARCHITECTURES
from teaapp.storage.workspace import Workspace


def train_model(
    task: TaskOption,
    full: Annotated[bool, typer.Option("--full", help="Fine-tune the whole network.")] = False,
    arch: Annotated[
        str | None, typer.Option(help=f"Implies --full. One of: {', '.join(ARCHITECTURES)}.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(min=1, max=1000, help="Implies --full.")] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Train here and now, without a worker.")
    ] = False,
) -> None:
    """Enqueue a training run, and with `wait` execute it in this process."""
    workspace = Workspace()
    run = request_training(workspace, task, full=full, arch=arch, epochs=epochs)
    if not wait:
        print_line(
            f"Queued {run.kind} run {run.id}, for `teaapp serve` or `teaapp worker` to carry out."
        )
        return
    with show_progress_bar("Training") as progress:
        run = wait_for_run(workspace, run, lambda run: progress(run.progress))
    if run.status not in ("promoted", "declined"):
        exit_on_errors([run.message])
    version = f" {run.model_version}" if run.model_version else ""
    print_line(f"{run.status.capitalize()}{version}. {run.message}")
