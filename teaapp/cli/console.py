"""Shared by the commands: common parameters, escaped output and a progress bar."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

from teaapp.progress import ProgressCallback

TaskOption = Annotated[
    str, typer.Option("--task", help="stage, disease, or a task of your own.", show_default=False)
]
LanguageOption = Annotated[Literal["en", "zh"], typer.Option(help="English or Simplified Chinese.")]
JsonObjectOption = Annotated[bool, typer.Option("--json", help="One JSON object.")]
DatasetArgument = Annotated[
    Path, typer.Argument(help="Class folders, a folder with metadata.csv, or a CSV or JSON file.")
]
PhotoPathsArgument = Annotated[
    list[Path], typer.Argument(metavar="PATH...", help="Photos or folders.")
]
ReportFileArgument = Annotated[Path, typer.Argument(help="Ending in .html or .csv.")]
RepositoryArgument = Annotated[str, typer.Argument(metavar="OWNER/NAME")]


def print_line(text: object, *, to_stderr: bool = False) -> None:
    """Print one line with control characters escaped, so a filename cannot drive the terminal."""
    line = "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in str(text)
    )
    encoding = (sys.stderr if to_stderr else sys.stdout).encoding
    typer.echo(line.encode(encoding, "backslashreplace").decode(encoding), err=to_stderr)


def print_error(problem: object) -> None:
    """Print one escaped line to stderr."""
    print_line(problem, to_stderr=True)


def exit_on_errors(problems: Sequence[object]) -> None:
    """Print `problems` to stderr and exit with status 1, if there are any."""
    for problem in problems:
        print_error(problem)
    if problems:
        raise typer.Exit(1)


def format_percent(fraction: float | None) -> str:
    """Format a fraction in [0, 1] as a percentage, or None as a dash."""
    return "-" if fraction is None else f"{fraction:.1%}"


@contextmanager
def show_progress_bar(title: str) -> Iterator[ProgressCallback]:
    """Yield a callback that takes the completed fraction. The bar shows only on a terminal."""
    from rich.console import Console  # too slow to import for `--help`
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task_id = bar.add_task(title, total=1)
        yield lambda fraction: bar.update(task_id, completed=fraction)
