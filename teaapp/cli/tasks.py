"""`teaapp task`."""

from typing import Annotated

import typer

from teaapp.cli.console import exit_on_errors, print_line
from teaapp.storage.workspace import Workspace
from teaapp.tasks import admin
from teaapp.tasks.service import create_task_from_text, load_task_names, load_task_overview

app = typer.Typer()


@app.command("add")
def add_task(
    name: str,
    classes: Annotated[str, typer.Option(help="With commas between them.")],
    ordered: Annotated[
        bool, typer.Option("--ordered", help="The classes follow one another, as stages do.")
    ] = False,
) -> None:
    """Add a task of your own."""
    task = create_task_from_text(Workspace(), name, classes, ordered=ordered)
    print_line(f"Added {task.name}, with the classes {', '.join(task.classes)}.")


@app.command("list")
def list_tasks() -> None:
    """Show each task's model, labelled photos and latest training."""
    workspace = Workspace()
    for name in load_task_names(workspace):
        overview = load_task_overview(workspace, name)
        print_line(f"{name}: model {overview.card.version if overview.card else 'none yet'}")
        counts = ", ".join(f"{label} ({count})" for label, count in overview.class_counts.items())
        print_line(f"  photos: {counts}")
        for run in overview.runs:
            status = f"running {run.progress:.0%}" if run.status == "running" else run.status
            print_line(f"  {run.kind} run {run.id}: {status}. {run.message or ''}".rstrip())


@app.command("rename")
def rename_task(name: str, new: str) -> None:
    """Rename a task of your own."""
    print_line(f"Renamed {name} to {admin.rename_task(Workspace(), name, new)}.")


@app.command("delete")
def delete_task(
    name: str,
    is_confirmed: Annotated[
        bool, typer.Option("--yes", help="Delete it. Without this, only say what would go.")
    ] = False,
) -> None:
    """Delete a task of your own, with its labels, batches, models and photos."""
    workspace = Workspace()
    if not is_confirmed:
        description = admin.describe_task_deletion(workspace, name)
        exit_on_errors([description, "Nothing was deleted. Add --yes to delete it."])
    removed_count, erased_hashes = admin.delete_task(workspace, name)
    print_line(
        f"Deleted {name}. Photos erased: {len(erased_hashes)}. "
        f"Still kept by another task: {removed_count - len(erased_hashes)}."
    )
