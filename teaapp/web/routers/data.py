"""The Data page: imports, exports, backups, tasks, classes and users."""

from dataclasses import replace
from datetime import date
from pathlib import Path, PureWindowsPath
from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, Field

from teaapp import accounts
from teaapp.backup import service as backup_service
from teaapp.datasets import exporter, importer, zip_io
from teaapp.i18n.messages import Message
from teaapp.labelling import queues
from teaapp.progress import ProgressCallback
from teaapp.storage.repositories.users import Role
from teaapp.tasks import admin as task_admin
from teaapp.tasks import classes
from teaapp.tasks import service as task_service
from teaapp.web.context import AccessLevel
from teaapp.web.dependencies import AdminContext, LabellerContext, VisitorContext
from teaapp.web.operations import OperationResult, StartedOperation
from teaapp.web.schemas import HtmlResponse, RequestBody, RowId

router = APIRouter()


class ImportBody(RequestBody, frozen=True):
    """`files` maps each relative path in the user's selection to the path of its upload."""

    files: Annotated[dict[str, str], Field(min_length=1, max_length=zip_io.MAX_ZIP_ENTRIES)]
    options: importer.ImportOptions


class ExportBody(RequestBody, frozen=True):
    """`format` is one of `exporter.EXPORT_FORMATS`."""

    format: str
    keep_location: bool


class NameBody(RequestBody, frozen=True):
    """The name of a task or of a class."""

    name: str


class NewTaskBody(NameBody, frozen=True):
    """`classes` holds the class names as typed, separated by commas."""

    classes: str
    ordered: bool


class ClassRenameBody(NameBody, frozen=True):
    """Renames the class `name`."""

    new_name: str


class ClassMoveBody(NameBody, frozen=True):
    """Moves the class `name` to `position`, which counts from 1."""

    position: RowId


class ClassMergeBody(NameBody, frozen=True):
    """Merges the class `name` into the class `target`."""

    target: str


class UserBody(RequestBody, frozen=True):
    """An absent `role` or an empty `password` leaves the stored one unchanged."""

    name: str
    role: Role | None = None
    password: str = ""


class TaskResponse(BaseModel):
    """The task's name as stored, after normalization."""

    task: str


@router.get("/data")
def get_data_page(context: VisitorContext) -> HtmlResponse:
    """Render the Data page. Only an admin's lists the users."""
    workspace = context.workspace
    overview = task_service.load_task_overview(workspace, context.task_name)
    dispute_filter = queues.build_queue_filter("disputes")
    is_admin = context.access_level == AccessLevel.ADMIN
    deletion_warning = None
    if not task_admin.is_built_in_task(context.task_name):
        deletion_warning = task_admin.describe_task_deletion(workspace, context.task_name)
    html = context.render(
        "data/page",
        task=overview.task,
        class_counts=overview.class_counts,
        agreements=queues.compute_agreements(workspace, context.task_name),
        dispute_count=queues.count_matching_photos(workspace, context.task_name, dispute_filter),
        users=accounts.load_users(workspace) if is_admin else [],
        deletion_warning=deletion_warning,
    )
    return HtmlResponse(html=html)


@router.post("/imports", status_code=202)
def start_import(context: LabellerContext, body: ImportBody) -> StartedOperation:
    """Import uploads. A labeller may add only unlabelled photos, and only an admin a ZIP file."""
    upload_paths = {name: context.uploads.resolve_path(path) for name, path in body.files.items()}
    options = replace(body.options, importer=context.resolve_labeller(body.options.importer))
    # Imported labels can name any labeller, and a ZIP file would unpack past a visitor's quota.
    if options != importer.ImportOptions(unlabelled=True, importer=options.importer):
        context.require_access(AccessLevel.VISITOR)
    if any(PureWindowsPath(name).suffix.lower() == ".zip" for name in upload_paths):
        context.require_access(AccessLevel.ADMIN)

    def run_import(progress: ProgressCallback) -> OperationResult:
        with context.workspace.open_scratch_directory() as scratch_directory:
            source_path = _assemble_dataset(
                upload_paths, scratch_directory / "upload", is_labelled=not options.unlabelled
            )
            report = importer.import_photos(
                context.workspace, context.task_name, source_path, options, progress
            )
        return OperationResult(report.build_summary(), report.problems)

    return context.operations.start(run_import)


def _assemble_dataset(upload_paths: dict[str, Path], directory: Path, *, is_labelled: bool) -> Path:
    """Move each upload to its relative path under `directory`, and return the path to import."""
    paths = [
        upload_path.replace(zip_io.prepare_entry_path(directory, name))
        for name, upload_path in upload_paths.items()
    ]
    if len(paths) == 1 and paths[0].suffix.lower() == ".zip":
        return paths[0]
    return zip_io.find_dataset_path(directory) if is_labelled else directory


@router.post("/exports", status_code=202)
def start_export(context: VisitorContext, body: ExportBody) -> StartedOperation:
    """Write the task's labelled photos to a ZIP file, for download."""

    def run_export(progress: ProgressCallback) -> OperationResult:
        path = context.uploads.create_download_path(f"{context.task_name}-{body.format}.zip")
        report = exporter.export_photos(
            context.workspace,
            context.task_name,
            path,
            body.format,
            keep_location=body.keep_location,
            as_zip=True,
            progress=progress,
        )
        return OperationResult(report.build_summary(), report.problems, path)

    return context.operations.start(run_export)


@router.post("/backups", status_code=202)
def start_backup(context: AdminContext) -> StartedOperation:
    """Write the whole workspace to a ZIP file, for download."""

    def run_backup(progress: ProgressCallback) -> OperationResult:
        path = context.uploads.create_download_path(f"teaapp-{date.today()}.zip")
        contents = backup_service.create_backup(context.workspace, path, progress)
        summary = Message("Backed up. Photos: %(count)s.", {"count": contents.photo_count})
        problems = list(map(backup_service.describe_invalid_file, contents.invalid_files))
        return OperationResult([summary], problems, path)

    return context.operations.start(run_backup)


@router.post("/tasks", status_code=201)
def create_task(context: VisitorContext, body: NewTaskBody) -> TaskResponse:
    """Create a task with at least two classes."""
    task = task_service.create_task_from_text(
        context.workspace, body.name, body.classes, ordered=body.ordered
    )
    return TaskResponse(task=task.name)


@router.patch("/tasks")
def rename_task(context: VisitorContext, body: NameBody) -> TaskResponse:
    """Rename the request's task, unless it is built in."""
    return TaskResponse(
        task=task_admin.rename_task(context.workspace, context.task_name, body.name)
    )


@router.delete("/tasks", status_code=202)
def delete_task(context: VisitorContext) -> StartedOperation:
    """Permanently delete the request's task, unless it is built in."""
    task_admin.check_not_built_in(context.task_name)

    def run_deletion(_progress: ProgressCallback) -> OperationResult:
        removed_count, erased_hashes = task_admin.delete_task(context.workspace, context.task_name)
        context.uploads.purge_photos(erased_hashes)
        summary = Message(
            "The task %(name)s is deleted. Photos erased: %(erased)s. "
            "Still kept by another task: %(shared)s.",
            {
                "name": context.task_name,
                "erased": len(erased_hashes),
                "shared": removed_count - len(erased_hashes),
            },
        )
        return OperationResult([summary])

    return context.operations.start(run_deletion)


@router.post("/classes", status_code=201)
def add_class(context: VisitorContext, body: NameBody) -> None:
    """Append a class to the task."""
    classes.add_class(context.workspace, context.task_name, body.name)


@router.put("/classes/name", status_code=204)
def rename_class(context: VisitorContext, body: ClassRenameBody) -> None:
    """Rename a class, in its labels and in the models' answers."""
    classes.rename_class(context.workspace, context.task_name, body.name, body.new_name)


@router.put("/classes/position", status_code=204)
def move_class(context: VisitorContext, body: ClassMoveBody) -> None:
    """Change a class's position in the task's order."""
    classes.move_class(context.workspace, context.task_name, body.name, body.position)


@router.post("/classes/merges", status_code=204)
def merge_class(context: VisitorContext, body: ClassMergeBody) -> None:
    """Count one class's labels as another's."""
    classes.merge_class(context.workspace, context.task_name, body.name, body.target)


@router.post("/classes/retirements", status_code=204)
def retire_class(context: VisitorContext, body: NameBody) -> None:
    """Stop offering and training on a class. Its labels are kept."""
    classes.retire_class(context.workspace, context.task_name, body.name)


@router.post("/classes/restorations", status_code=204)
def restore_class(context: VisitorContext, body: NameBody) -> None:
    """Undo a merge or a retirement."""
    classes.restore_class(context.workspace, context.task_name, body.name)


@router.put("/users", status_code=204)
def save_user(context: AdminContext, body: UserBody) -> None:
    """Create a user, or change their role or password."""
    accounts.save_user(context.workspace, body.name, body.role, body.password or None)


@router.delete("/users", status_code=204)
def remove_user(context: AdminContext, name: str) -> None:
    """Delete the user `name`. Their labels are kept."""
    accounts.remove_user(context.workspace, name)
