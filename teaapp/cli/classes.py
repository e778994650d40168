"""`teaapp class`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from teaapp.cli.console import TaskOption, print_line
from teaapp.storage.workspace import Workspace
from teaapp.tasks import classes as class_service
from teaapp.tasks.service import load_task

app = typer.Typer()
UNDO_HINT = "Its labels are kept. `teaapp class restore` brings it back."


@contextmanager
def _edit_classes(task: str) -> Iterator[Workspace]:
    """Yield the workspace, and print the task's classes after the edit."""
    workspace = Workspace()
    yield workspace
    print_line(f"The classes are now: {', '.join(load_task(workspace, task).classes)}.")


@app.command("add")
def add_class(task: TaskOption, name: str) -> None:
    """Add a class, after the others."""
    with _edit_classes(task) as workspace:
        class_service.add_class(workspace, task, name)


@app.command("rename")
def rename_class(task: TaskOption, name: str, new: str) -> None:
    """Rename a class, in its labels and in the models' answers."""
    with _edit_classes(task) as workspace:
        class_service.rename_class(workspace, task, name, new)


@app.command("move")
def move_class(
    task: TaskOption, name: str, position: Annotated[int, typer.Argument(metavar="place", min=1)]
) -> None:
    """Give a class another place in the order."""
    with _edit_classes(task) as workspace:
        class_service.move_class(workspace, task, name, position)


@app.command("merge")
def merge_class(task: TaskOption, name: str, into: str) -> None:
    """Count one class as another."""
    with _edit_classes(task) as workspace:
        class_service.merge_class(workspace, task, name, into)
    print_line(UNDO_HINT)


@app.command("retire")
def retire_class(task: TaskOption, name: str) -> None:
    """Stop offering and teaching a class. Its labels are kept."""
    with _edit_classes(task) as workspace:
        class_service.retire_class(workspace, task, name)
    print_line(UNDO_HINT)


@app.command("restore")
def restore_class(task: TaskOption, name: str) -> None:
    """Undo a merge or a retirement."""
    with _edit_classes(task) as workspace:
        class_service.restore_class(workspace, task, name)
