"""Creating and loading tasks, saving their thresholds, and finding their active models."""

from dataclasses import dataclass

from teaapp.i18n.messages import ConflictError, Message, UserError
from teaapp.i18n.translation import LANGUAGES
from teaapp.inference.artifacts import ModelCard
from teaapp.inference.predictor import Model
from teaapp.storage.repositories import tasks
from teaapp.storage.repositories.examples import count_examples_by_class, has_training_examples
from teaapp.storage.repositories.runs import Run, enqueue_run, list_latest_runs
from teaapp.storage.repositories.tasks import Task
from teaapp.storage.repositories.versions import (
    get_active_model_files,
    get_active_promotion_status,
    get_shipped_files,
)
from teaapp.storage.workspace import Workspace
from teaapp.task_spec import BUILT_IN_TASK_NAMES
from teaapp.tasks.model_loading import load_shipped_model, load_task_model
from teaapp.tasks.names import get_task_title, normalize_spelling, parse_name_list, validate_name
from teaapp.vision.config import DEFAULT_MASK_CONFIG, MaskConfig

MAX_CLASSES = 100


@dataclass(frozen=True)
class TaskOverview:
    """A task with its active model's card, its label counts and its latest runs."""

    task: Task
    card: ModelCard | None  # of the active model
    promotion_status: str | None  # of the active model
    class_counts: dict[str, int]  # labelled photos of each class
    runs: list[Run]

    @property
    def mask_config(self) -> MaskConfig:
        """The thresholds that the next model will be trained with."""
        return self.task.mask_config or (
            self.card.preprocessing.mask_config if self.card else DEFAULT_MASK_CONFIG
        )


def load_task_names(workspace: Workspace) -> list[str]:
    """Return the names of all tasks, oldest first."""
    with workspace.begin_read() as connection:
        return tasks.list_task_names(connection)


def load_task(workspace: Workspace, name: str) -> Task:
    """Return the task called `name`, or raise `NotFoundError`."""
    with workspace.begin_read() as connection:
        return tasks.get_task(connection, name)


def load_task_overview(workspace: Workspace, name: str) -> TaskOverview:
    """Return the overview of the task called `name`."""
    with workspace.begin_read() as connection:
        # Runs first: one that has ended is then never shown beside the model that it replaced.
        runs = list_latest_runs(connection, tasks.get_task(connection, name))
        task = tasks.get_task(connection, name)
        promotion_status = get_active_promotion_status(connection, task)
        class_counts = count_examples_by_class(connection, task)
    files = get_active_model_files(workspace, task)
    card = files.load_card() if files and files.has_valid_files(".json") else None
    return TaskOverview(task, card, promotion_status, class_counts, runs)


def find_active_model(workspace: Workspace, name: str) -> Model | None:
    """Return the task's active model, if any. It is looked up anew, so promotions apply at once."""
    if workspace.exists():
        task = load_task(workspace, name)
        files = get_active_model_files(workspace, task)
        return load_task_model(files, task) if files else None
    if (files := get_shipped_files(name)) is None:  # predicting must not create a data directory
        raise tasks.build_unknown_task_error(name, BUILT_IN_TASK_NAMES)
    return load_shipped_model(files, name)


def require_active_model(workspace: Workspace, name: str) -> Model:
    """Return the task's active model, or raise `UserError` if it has none."""
    model = find_active_model(workspace, name)
    if model is None:
        raise UserError("%(task)s has no model yet. Label some photos and train it.", task=name)
    return model


def create_task_from_text(
    workspace: Workspace, task_name: str, class_list: str, *, ordered: bool
) -> Task:
    """Create a task from `class_list`, which holds names separated by commas or newlines."""
    return create_task_with_classes(
        workspace, task_name, parse_name_list(class_list), ordered=ordered
    )


def create_task_with_classes(
    workspace: Workspace, task_name: str, classes: list[str], *, ordered: bool
) -> Task:
    """Create a task. Raise `ConflictError` if `task_name` matches another's name or title."""
    name = validate_name(task_name)
    if len(classes) < 2:
        raise UserError("Give at least two classes, with commas between them.")
    check_classes(classes)
    with workspace.begin_write(exclusive=True) as connection:
        check_task_name_unused(name, tasks.list_task_names(connection))
        return tasks.insert_task(connection, name, classes, ordered)


def check_task_name_unused(name: str, existing_names: list[str]) -> None:
    """Raise `ConflictError` if `name` matches one of `existing_names`, or its title."""
    titles = [get_task_title(other, language) for other in existing_names for language in LANGUAGES]
    if normalize_spelling(name) in map(normalize_spelling, existing_names + titles):
        raise ConflictError("There is already a task called %(name)s.", name=name)


def check_classes(classes: list[str]) -> None:
    """Raise `UserError` if `classes` has duplicate spellings or more than `MAX_CLASSES` names."""
    if len(classes) > MAX_CLASSES:
        raise UserError("A task can have at most %(limit)s classes.", limit=MAX_CLASSES)
    keys = [normalize_spelling(name) for name in classes]
    for name, key in zip(classes, keys, strict=True):
        if keys.count(key) > 1:
            raise UserError("The class %(name)s is given twice.", name=name)


class ThresholdConflictError(ConflictError):
    """Two users changed the same threshold concurrently."""


def save_thresholds(
    workspace: Workspace, name: str, mask_config: MaskConfig, base: MaskConfig | None = None
) -> MaskConfig:
    """Store `mask_config` for the next model, and queue its training if the task has labels.

    The active model keeps the thresholds that it was trained with.

    Args:
        base: The thresholds that `mask_config` was edited from. Changes saved since then are kept.

    Returns:
        The thresholds that are now stored.
    """
    with workspace.begin_write() as connection:
        task = tasks.lock_task(connection, name)
        if base and task.mask_config:
            mask_config = _merge_mask_configs(base, task.mask_config, mask_config)
        if mask_config != task.mask_config:
            tasks.update_mask_config(connection, task, mask_config)
            if has_training_examples(connection, task):
                enqueue_run(connection, task, "quick")
    return mask_config


def _merge_mask_configs(base: MaskConfig, stored: MaskConfig, edited: MaskConfig) -> MaskConfig:
    """Return the three-way merge. Thresholds of different procedures are never mixed."""
    if stored in (base, edited):
        return edited
    changes = {name: value for name, value in edited if value != getattr(base, name)}
    has_conflict = any(
        getattr(stored, name) not in (getattr(base, name), value) for name, value in changes.items()
    )
    if has_conflict or (changes and stored.procedure != edited.procedure):
        raise ThresholdConflictError(
            Message(
                "Someone else changed these thresholds meanwhile, so yours were not saved. The "
                "sliders now show theirs."
            )
        )
    return stored.replace_fields(**changes)
