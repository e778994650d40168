"""Selecting the photos that a model is evaluated on, without those it was trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from teaapp.datasets.entries import DatasetEntry
from teaapp.i18n.messages import Message
from teaapp.prediction.evaluation import find_training_overlap, select_evaluation_photos
from teaapp.storage.workspace import Workspace
from teaapp.task_spec import get_task_spec
from teaapp.tasks.service import load_task


@dataclass(frozen=True)
class EvaluationSet:
    """The labelled photos to evaluate on."""

    split: str
    classes: Sequence[str]
    entries: list[DatasetEntry]
    excluded_count: int  # training photos that were removed from `entries`
    overlap_count: int  # training photos that remain in `entries`
    problems: list[Message]


def load_evaluation_set(
    workspace: Workspace, task_name: str, path: Path, split: str | None
) -> EvaluationSet:
    """Select `split` of the dataset at `path`, without creating the workspace.

    The active model's training photos are excluded, unless `split` is given or no others remain.
    """
    task = load_task(workspace, task_name) if workspace.exists() else None
    shipped_classes = tuple(get_task_spec(task_name).class_titles)
    classes = task.classes + task.retired_classes if task else shipped_classes
    aliases: Mapping[str, str] = task.class_aliases if task else {}
    resolved_split, entries, problems = select_evaluation_photos(
        path, task_name, classes, aliases, split
    )
    training_paths = find_training_overlap(workspace, task_name, entries) if task else set()
    held_out = [entry for entry in entries if entry.path not in training_paths]
    selected = held_out if held_out and not split else entries
    return EvaluationSet(
        split=resolved_split,
        classes=classes,
        entries=selected,
        excluded_count=len(entries) - len(selected),
        overlap_count=len(selected) - len(held_out),
        problems=problems,
    )
