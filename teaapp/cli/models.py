"""`teaapp model`. onnx and the Hub client are slow to import, so only their commands do."""

from pathlib import Path
from typing import Annotated

import typer

from teaapp.cli.console import RepositoryArgument, TaskOption, print_line
from teaapp.models.versions import activate_model_version, list_model_versions
from teaapp.storage.workspace import Workspace

app = typer.Typer()
VersionOption = Annotated[str | None, typer.Option(help="Default: the one in use.")]


@app.command("list")
def list_models(task: TaskOption) -> None:
    """Show the versions, newest first. A star marks the one in use."""
    for version in list_model_versions(Workspace(), task):
        details = "shipped"
        if row := version.row:
            details = (
                f"{row.created_at:%Y-%m-%d %H:%M} UTC, {row.labelled_count} labels, "
                f"{row.promotion_status}. {row.reason or ''}"
            )
        marker = "*" if version.is_active else " "
        print_line(f"{marker} {version.card.version} ({version.card.arch}): {details}".rstrip())


@app.command("use")
def activate_model(task: TaskOption, version: str) -> None:
    """Put a version in use."""
    activate_model_version(Workspace(), task, version)
    print_line(f"{version} is in use, until a fit on a new label does at least as well.")


@app.command("export")
def export_onnx_model(
    task: TaskOption,
    file: Annotated[Path, typer.Argument(dir_okay=False)],
    version: VersionOption = None,
) -> None:
    """Write a model as one ONNX file."""
    from teaapp.models.onnx_export import export_model

    print_line(f"Wrote {export_model(Workspace(), task, version, file)} to {file}.")


@app.command("push")
def push_model(
    task: TaskOption,
    repository: RepositoryArgument,
    version: VersionOption = None,
    public: Annotated[bool, typer.Option("--public", help="Let anyone download it.")] = False,
) -> None:
    """Send a model to a private repository on the Hugging Face Hub."""
    from teaapp.models import hub

    url = hub.push_to_hub(Workspace(), task, repository, version, public=public)
    print_line(f"Pushed to {url}.")


@app.command("pull")
def pull_model(task: TaskOption, repository: RepositoryArgument) -> None:
    """Fetch a model from the Hub and put it in use."""
    from teaapp.models import hub

    print_line(f"{hub.pull_from_hub(Workspace(), task, repository)} is in use.")
