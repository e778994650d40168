"""What every page needs: the header, the polled status, operations and upload checks."""

from dataclasses import replace

from fastapi import APIRouter
from markupsafe import Markup, escape
from pydantic import BaseModel

from teaapp.backup.status import get_backup_report
from teaapp.i18n.messages import prefix_errors
from teaapp.i18n.translation import LANGUAGES
from teaapp.task_spec import SIMULATED_TASK_NAME, SURVEY_TASK_NAME
from teaapp.tasks import service as task_service
from teaapp.vision.decoding import MAX_PHOTO_BYTES, check_file_size
from teaapp.web.context import AccessLevel
from teaapp.web.dependencies import LabellerContext
from teaapp.web.operations import OperationStatus
from teaapp.web.routers.models import render_training_fragments
from teaapp.web.routers.read import render_read_page
from teaapp.web.schemas import Download
from teaapp.web.uploads import MAX_UPLOAD_BYTES

MAX_SHOWN_PROBLEMS = 200
router = APIRouter()


class ShellResponse(BaseModel):
    html: str
    task: str
    max_photo_bytes: int = MAX_PHOTO_BYTES
    max_upload_bytes: int = MAX_UPLOAD_BYTES


class StatusResponse(BaseModel):
    model_version: str | None
    is_busy: bool
    is_fine_tuning: bool
    fragments: dict[str, str]


class OperationResponse(BaseModel):
    status: OperationStatus
    progress: float
    html: str = ""
    download: Download | None = None


@router.get("/shell")
def get_shell(context: LabellerContext) -> ShellResponse:
    """Render the header and the Read page. An unknown task gives way to the first one."""
    task_names = task_service.load_task_names(context.workspace)
    if context.task_name not in task_names:
        context = replace(context, task_name=task_names[0])
    html = context.render(
        "shell",
        context=context,
        task=task_service.load_task(context.workspace, context.task_name),
        task_names=task_names,
        languages=LANGUAGES,
        read_page=Markup(render_read_page(context)),
        survey_task_name=SURVEY_TASK_NAME,
        simulated_task_name=SIMULATED_TASK_NAME,
    )
    return ShellResponse(html=html, task=context.task_name)


@router.get("/status")
def get_status(context: LabellerContext) -> StatusResponse:
    """Return the state of the task's training and, for an admin, of the running backup."""
    overview = task_service.load_task_overview(context.workspace, context.task_name)
    fragments = render_training_fragments(context, overview)
    if context.access_level == AccessLevel.ADMIN:
        report = get_backup_report(context.workspace)
        fragments["backup-warning"] = context.render("backup_warning", report=report).strip()
        fragments["backup-summary"] = escape(
            context.translate(report.summary) if report.summary else ""
        )
    return StatusResponse(
        model_version=overview.card.version if overview.card else None,
        is_busy=any(run.is_active for run in overview.runs),
        is_fine_tuning=any(run.is_active and run.kind == "full" for run in overview.runs),
        fragments=fragments,
    )


@router.get("/operations/{operation_id}")
def get_operation(context: LabellerContext, operation_id: str) -> OperationResponse:
    """Return an operation's progress, or its rendered result."""
    operation = context.operations.get_operation(operation_id)
    if (status := operation.status) == "running":
        return OperationResponse(status=status, progress=operation.progress)
    result = operation.result
    download = Download.from_path(result.download_path) if result.download_path else None
    html = context.render(
        "outcome",
        lines=result.lines,
        problems=result.problems[:MAX_SHOWN_PROBLEMS],
        hidden_count=len(result.problems[MAX_SHOWN_PROBLEMS:]),
        download=download,
    )
    return OperationResponse(status=status, progress=1, html=html, download=download)


@router.get("/uploads/size-check", status_code=204)
def check_upload_size(_context: LabellerContext, name: str, size: int) -> None:
    """Refuse a photo of `size` bytes before it is uploaded."""
    with prefix_errors(name):
        check_file_size(size)
