"""The `/predict` endpoint, for programs."""

from pathlib import Path
from typing import Any, Optional, cast

import gradio as gr
from fastapi import Request
from gradio import FileData

from teaapp.i18n.errors import explain_error
from teaapp.i18n.messages import UserError
from teaapp.inference.predictor import Model
from teaapp.prediction.service import predict_file
from teaapp.prediction.visualization import write_explanation_images
from teaapp.tasks.service import require_active_model
from teaapp.vision.segmentation import MASK_STEP_NAMES
from teaapp.web.context import CONTEXT_SCOPE_KEY, AccessLevel, RequestContext

File = Optional[FileData]  # noqa: UP045 (Gradio reads the annotation)


def predict(
    photo: FileData, task: str, request: gr.Request
) -> tuple[dict[str, Any], File, File, File, File, File, File, File]:
    """The prediction; the leaf, lab, hsv, fused, cleaned and highlighted masks; a heat map."""
    context = cast(Request, request.request).scope[CONTEXT_SCOPE_KEY]
    try:
        fields, paths = _predict_upload(context, FileData.model_validate(photo), task)
    except (UserError, OSError) as error:
        raise gr.Error(str(explain_error(error)), print_exception=False) from error
    files = [FileData(path=str(path)) if path else None for path in paths]
    return fields, *files  # type: ignore[return-value]


def _predict_upload(
    context: RequestContext, upload: FileData, task_name: str
) -> tuple[dict[str, Any], list[Path | None]]:
    uploads = context.uploads
    uploads.charge_quota(0)  # for the images
    path = uploads.resolve_path(upload.path)
    model = _load_model(context, task_name)
    uploads.mark_transient(path.parent)
    prediction, result = predict_file(model, path, upload.orig_name or path.name)
    if result is None:
        return prediction.to_json(), [None] * (len(MASK_STEP_NAMES) + 1)
    output_directory = uploads.mark_transient(uploads.generate_directory_path())
    return prediction.to_json(), write_explanation_images(result, output_directory)


def _load_model(context: RequestContext, task_name: str) -> Model:
    """An anonymous caller is not told the cause of a failure, which may name tasks or paths."""
    try:
        return require_active_model(context.workspace, task_name)
    except UserError as error:
        if context.access_level != AccessLevel.ANONYMOUS:
            raise
        raise UserError(
            "There is no task called %(name)s with a usable model. `teaapp task list` shows the "
            "tasks, and `teaapp doctor` checks their models.",
            name=task_name,
        ) from error
