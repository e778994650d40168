"""The spellings that name a task's classes, and the labels that name none."""

from collections.abc import Iterable

from teaapp.storage.repositories.tasks import Task
from teaapp.tasks.names import (
    build_class_spellings,
    natural_sort_key,
    normalize_spelling,
    validate_name,
)


def build_task_spellings(task: Task) -> dict[str, str]:
    """Map each normalized spelling of `task`'s classes, retired ones included, to its class."""
    return build_class_spellings(task.name, task.classes + task.retired_classes, task.class_aliases)


def find_new_classes(labels: Iterable[str], task: Task) -> list[str]:
    """Return the distinct `labels` that match no class, in natural order ("day 2", "day 10")."""
    spellings = build_task_spellings(task)
    new_classes: dict[str, str] = {}
    for label in labels:
        if label and (key := normalize_spelling(label)) not in spellings:
            new_classes.setdefault(key, validate_name(label))
    return [new_classes[key] for key in sorted(new_classes, key=natural_sort_key)]
