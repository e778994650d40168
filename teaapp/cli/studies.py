"""`teaapp study`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from teaapp.cli.console import (
    DatasetArgument,
    TaskOption,
    format_percent,
    print_error,
    print_line,
    show_progress_bar,
)
from teaapp.i18n.messages import UserError, check_choice
from teaapp.storage.workspace import Workspace


class Split(StrEnum):
    """The splits that a study can be evaluated on."""

    validation = "validation"
    test = "test"


def run_study(
    task: TaskOption,
    path: DatasetArgument,
    output_directory: Annotated[
        Path,
        typer.Option("--out", file_okay=False, help="For the report, and the runs to resume from."),
    ],
    table_names: Annotated[
        list[str] | None,
        typer.Option(
            "--table",
            help="ablation, activations, attentions, networks, patch, data, robustness, recipes, "
            "leaking or sources. May be repeated. Default: all.",
        ),
    ] = None,
    network_names: Annotated[
        list[str] | None,
        typer.Option("--network", help="Train only this network's rows. May be repeated."),
    ] = None,
    seed_count: Annotated[
        int, typer.Option("--seeds", min=1, max=100, help="Repeats of each row.")
    ] = 1,
    epoch_scale: Annotated[
        float,
        typer.Option(
            "--length", min=0.001, max=100, help="Scales each recipe's epochs; ours has 10."
        ),
    ] = 1.0,
    split: Annotated[Split, typer.Option(help="The photos to measure on.")] = Split.validation,
    source_name: Annotated[
        str | None, typer.Option("--only", help="One source's folder, such as kenya.")
    ] = None,
    from_scratch: Annotated[
        bool, typer.Option("--scratch", help="Start from random weights, and download none.")
    ] = False,
) -> None:
    """Run the selected experiments that have no result yet, and write the report."""
    # These import torch, which would delay `--help` and usage errors by seconds.
    from teaapp.studies import experiments
    from teaapp.studies.figures import draw_figures
    from teaapp.studies.report import write_study_report
    from teaapp.studies.runner import ExperimentRunner
    from teaapp.studies.study import load_study_dataset, select_experiments

    check_choice(table_names or [], experiments.build_experiment_tables())
    dataset, color_jitter, problems = load_study_dataset(
        Workspace(), task, path, split.value, source_name
    )
    for problem in problems:  # printed first, because the study can take a day
        print_error(problem)
    all_tables = experiments.build_experiment_tables(dataset.source_pairs)
    tables = {name: all_tables[name] for name in table_names or all_tables if all_tables[name].rows}
    if not tables:
        raise UserError("This needs two top folders that have two classes in common.")
    runner = ExperimentRunner(dataset, output_directory, color_jitter, epoch_scale, from_scratch)
    for experiment, title in select_experiments(tables, network_names or [], seed_count).items():
        try:
            with show_progress_bar(title) as progress:
                result = runner.run_experiment(experiment, progress)
            print_line(f"{title}: {format_percent(result['accuracy'])} of {result['photos']}")
        except UserError as error:
            print_error(error)
            problems.append(error.message)
    started_names = {
        name for name in all_tables if any(map(runner.load_result, all_tables[name].rows.values()))
    }
    reported_tables = {
        name: table for name, table in all_tables.items() if name in tables or name in started_names
    }
    write_study_report(runner, reported_tables, seed_count, draw_figures(runner))
    print_line(f"Wrote {output_directory / 'report.html'}, and a CSV file for each table.")
    if problems:
        raise typer.Exit(1)
