"""The `teaapp` command: the table of subcommands, and the process setup that they share."""

import signal
import sys
from typing import Annotated

import typer

from teaapp import __version__
from teaapp.cli.console import print_error, print_line
from teaapp.cli.lazy_group import LazyCommand, LazyGroup
from teaapp.i18n.errors import explain_error
from teaapp.logging_setup import configure_logging

# In the order of `--help`.
COMMANDS = {
    "serve": LazyCommand("cli.serve:serve_app", "Run the web app and its worker."),
    "deploy": LazyCommand(
        "cli.deploy:deploy_app", "Upload the app, without any data, as a Hugging Face Space."
    ),
    "predict": LazyCommand(
        "cli.predict:predict_photos",
        "Give each photo's class, or say why not.",
        before_import="inference.preload:preload_networks",
    ),
    "masks": LazyCommand("cli.masks:export_masks", "Write a photo's masks, one for each step."),
    "explain": LazyCommand(
        "cli.explain:explain_prediction", "Draw where the model found its evidence."
    ),
    "import": LazyCommand(
        "cli.datasets:import_dataset", "Store photos, and queue a quick fit on their labels."
    ),
    "export": LazyCommand(
        "cli.datasets:export_dataset",
        "Write the labelled photos, with their labels and original names.",
    ),
    "review": LazyCommand(
        "cli.labels:review_labels",
        "List labels by doubt, the photos most useful to label, disputes or near-duplicates.",
    ),
    "agreement": LazyCommand(
        "cli.labels:show_agreement", "Show how well each pair of labellers agrees."
    ),
    "train": LazyCommand("cli.train:train_model", "Queue a quick fit, or a full fine-tune."),
    "evaluate": LazyCommand(
        "cli.evaluate:evaluate_task", "Measure the task's model on labelled photos."
    ),
    "backup": LazyCommand(
        "cli.backup:backup_workspace",
        "Write everything to one new ZIP file. The app may be running.",
    ),
    "restore": LazyCommand(
        "cli.backup:restore_workspace", "Bring a backup back, into an empty data folder."
    ),
    "doctor": LazyCommand(
        "cli.backup:check_workspace",
        "Check the database, every photo and model that it names, and the running backup.",
    ),
    "worker": LazyCommand(
        "cli.worker:run_worker", "Carry out queued training, without the web app."
    ),
    "build": LazyCommand("cli.build:run_recipe", "Make a shipped model, or the examples, again."),
    "study": LazyCommand(
        "cli.studies:run_study",
        "Repeat the papers' comparisons on labelled photos. Run it again to resume.",
    ),
    "batch": LazyCommand("cli.batches:app", "Follow a batch through its stages."),
    "survey": LazyCommand("cli.surveys:app", "Survey a plot for diseases."),
    "task": LazyCommand("cli.tasks:app", "Add, list, rename and delete tasks."),
    "class": LazyCommand("cli.classes:app", "Add, rename, merge and retire classes."),
    "model": LazyCommand("cli.models:app", "List, go back to, export and share models."),
    "user": LazyCommand("cli.users:app", "Add, list and remove the people who may sign in."),
}


class _RootGroup(LazyGroup):
    lazy_commands = COMMANDS


app = typer.Typer(
    cls=_RootGroup,
    help="Read green-making stages and diseases from photos of tea leaves.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback(invoke_without_command=True)
def handle_global_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Handle the options that precede the subcommand."""
    if version:
        print_line(__version__)
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    """Run the command in `arguments`, by default `sys.argv`. Only a bug prints a traceback."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # shut down as on Ctrl-C
    configure_logging()
    try:
        app(arguments, prog_name="teaapp")
    except Exception as error:
        if (message := explain_error(error)) is None:
            raise
        filename = getattr(error, "filename", None)
        print_error(message.with_file_name(str(filename)) if filename else message)
        sys.exit(1)
