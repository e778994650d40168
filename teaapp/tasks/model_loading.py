"""Loading a model with its classes as the task now names them."""

from dataclasses import replace
from functools import lru_cache

from teaapp.inference.artifacts import ModelFiles
from teaapp.inference.predictor import Model, load_model
from teaapp.storage.repositories.tasks import Task
from teaapp.task_spec import ClassFamilies, resolve_class_families


def load_task_model(files: ModelFiles, task: Task) -> Model:
    """Load a model, and apply `task`'s class renames, merges and retirements to it."""
    model = load_model(files)
    is_unvalidated = (
        task.spec.requires_cross_batch_validation and not model.card.cross_batch_validated
    )
    return _relabel_model(
        model,
        tuple(map(task.resolve_class_name, model.head_classes)),
        task.retired_classes,
        is_unvalidated,
        task.families,
    )


def load_shipped_model(files: ModelFiles, task_name: str) -> Model:
    """Load a model of a built-in task without a database: its classes have their shipped names."""
    model = load_model(files)
    return _relabel_model(model, model.head_classes, (), False, resolve_class_families(task_name))


@lru_cache(maxsize=8)
def _relabel_model(
    model: Model,
    head_classes: tuple[str, ...],
    retired_classes: tuple[str, ...],
    is_unvalidated: bool,
    families: ClassFamilies,
) -> Model:
    return replace(
        model,
        head_classes=head_classes,
        retired_classes=retired_classes,
        is_unvalidated=is_unvalidated,
        families=families,
    )
