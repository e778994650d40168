"""Loading a study's dataset, and selecting its experiments."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from teaapp.datasets.class_matching import match_classes
from teaapp.datasets.imagefolder import list_labelled_entries
from teaapp.i18n.messages import Message, UserError, check_choice
from teaapp.storage.repositories.versions import get_pretrained_files
from teaapp.storage.workspace import Workspace
from teaapp.studies.dataset import StudyDataset
from teaapp.studies.experiments import Experiment, ExperimentTable
from teaapp.tasks.service import load_task
from teaapp.training.finetune import DEFAULT_COLOR_JITTER, ORDINAL_COLOR_JITTER


def load_study_dataset(
    workspace: Workspace, task_name: str, path: Path, split: str, source: str | None
) -> tuple[StudyDataset, float, list[Message]]:
    """Return the dataset with the task's preprocessing, its color jitter, and any problems."""
    task = load_task(workspace, task_name)
    (entries, problems) = list_labelled_entries(path)
    check_choice([source] if source else [], sorted({entry.source_directory for entry in entries}))
    entries = [
        entry for entry in entries if entry.label and source in (None, entry.source_directory)
    ]
    entries, unmatched = match_classes(entries, task_name, task.classes, task.class_aliases)
    if not entries:
        cause = next(iter([*unmatched, *problems]), "")
        raise UserError("There is no photo to measure on. %(cause)s", cause=cause)
    dataset = StudyDataset(
        entries, get_pretrained_files(task_name).load_card().preprocessing, split
    )
    return (
        dataset,
        ORDINAL_COLOR_JITTER if task.ordered else DEFAULT_COLOR_JITTER,
        problems + unmatched,
    )


def select_experiments(
    tables: dict[str, ExperimentTable], network_names: Sequence[str], seed_count: int
) -> dict[Experiment, str]:
    """Return each distinct experiment with its title, all first seeds before any second seed."""
    titles = {
        experiment: title for table in tables.values() for title, experiment in table.rows.items()
    }
    check_choice(network_names, dict.fromkeys(experiment.network for experiment in titles))
    return {
        replace(experiment, seed=seed): f"{title} (seed {seed})"
        for seed in range(seed_count)
        for experiment, title in titles.items()
        if not network_names or experiment.network in network_names
    }
