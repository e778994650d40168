"""The Models page: scores and plots, versions, fine-tuning, and sharing a model."""

import math
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from teaapp.i18n import codes
from teaapp.i18n.messages import ConflictError, Message
from teaapp.jobs import submission
from teaapp.jobs.finetune_plan import TEST_FRACTION
from teaapp.jobs.snapshot import MIN_PHOTOS_PER_CLASS_TO_REPLACE_SYNTHETIC
from teaapp.models import versions
from teaapp.networks.registry import ITERATIONVIT, ITERATIONVIT_8
from teaapp.progress import ProgressCallback
from teaapp.storage.repositories.versions import get_default_arch
from teaapp.tasks.service import TaskOverview
from teaapp.training.metrics import bootstrap_metrics
from teaapp.training.out_of_fold import OutOfFoldPredictions
from teaapp.training.promotion import MIN_HELD_OUT_PHOTOS
from teaapp.web import plots
from teaapp.web.context import AccessLevel
from teaapp.web.dependencies import AdminContext, LabellerContext, PageContext, VisitorContext
from teaapp.web.operations import OperationResult, StartedOperation
from teaapp.web.schemas import MAX_TEXT_LENGTH, Figure, RequestBody

ARCHITECTURE_TITLES = {
    "tgsr": "T-GSR",
    ITERATIONVIT: "IterationVIT",
    ITERATIONVIT_8: "IterationVIT/8",
}
MIN_FINE_TUNE_PHOTOS = math.ceil(MIN_HELD_OUT_PHOTOS / TEST_FRACTION)  # to fill its test split
VersionQuery = Annotated[str | None, Query(max_length=MAX_TEXT_LENGTH)]
router = APIRouter()


class VersionBody(RequestBody, frozen=True):
    """Names one of the task's model versions."""

    version: str


class FineTuneBody(RequestBody, frozen=True):
    """Names the network architecture to fine-tune."""

    architecture: str


class HubPullBody(RequestBody, frozen=True):
    """Names a Hub repository, as `owner/name`."""

    repository: str


class HubPushBody(HubPullBody, frozen=True):
    """Names a Hub repository, and the version to push: by default the active one."""

    version: str | None = None
    public: bool = False


class ModelsResponse(BaseModel):
    """The page, its `figures` by element id, and the confusion matrix's version and classes."""

    html: str
    figures: dict[str, Figure]
    version: str | None
    classes: list[str]


class FineTuneResponse(BaseModel):
    """The run that was queued, or the equal one that was already active."""

    run_id: int


class LossCurveResponse(BaseModel):
    """The last fine-tune's loss curve, if it has one."""

    figure: Figure | None


def render_training_fragments(context: PageContext, overview: TaskOverview) -> dict[str, str]:
    """Render the polled parts of the training status, by their `data-fragment` names."""
    required_count = MIN_PHOTOS_PER_CLASS_TO_REPLACE_SYNTHETIC
    fragments = {
        "model-status": context.render(
            "read/model_status", overview=overview, required_count=required_count
        ),
        "training-summary": context.render(
            "models/training_summary",
            overview=overview,
            required_count=required_count,
            unvalidated_message=codes.MODEL_NOT_VALIDATED,
        ),
        "runs": context.render(
            "models/runs", overview=overview, min_fine_tune_photos=MIN_FINE_TUNE_PHOTOS
        ),
    }
    if context.access_level == AccessLevel.ADMIN:
        fragments["fine-tune"] = context.render(
            "models/fine_tune",
            overview=overview,
            architectures=ARCHITECTURE_TITLES,
            default_architecture=get_default_arch(context.task_name),
        )
    return fragments


@router.get("/models")
def get_models_page(
    context: LabellerContext, version: VersionQuery = None, other: VersionQuery = None
) -> ModelsResponse:
    """Render `version`, by default the active one, and its comparison with `other`."""
    model_versions = versions.list_model_versions(context.workspace, context.task_name)
    versions_by_name = {item.card.version: item for item in model_versions}
    active = next((item for item in model_versions if item.is_active), None)
    selected = versions_by_name.get(version) if version else active
    compared = versions_by_name.get(other) if other and selected else None
    predictions = _load_predictions(context, selected)
    compared_predictions = _load_predictions(context, compared)
    shared_predictions = None
    if predictions and compared_predictions:
        shared_predictions = versions.intersect_predictions(predictions, compared_predictions)
    figures = _build_figures(context, predictions)
    html = context.render(
        "models/page",
        versions=model_versions,
        missing_versions=[
            name for name in (version, other) if name and name not in versions_by_name
        ],
        selected=selected,
        network_card=selected.files.get_network_files().load_card() if selected else None,
        scores=bootstrap_metrics(predictions) if predictions else None,
        photo_count=len(predictions.photo_ids) if predictions else 0,
        compared=compared,
        compared_scores=[bootstrap_metrics(side) for side in shared_predictions or ()],
        shared_photo_count=len(shared_predictions[0].photo_ids) if shared_predictions else 0,
        figures=figures,
    )
    return ModelsResponse(
        html=html,
        figures=figures,
        version=selected.card.version if selected else None,
        classes=list(predictions.classes) if predictions else [],
    )


@router.put("/models/active", status_code=204)
def activate_version(context: VisitorContext, body: VersionBody) -> None:
    """Make a version the one that answers."""
    versions.activate_model_version(context.workspace, context.task_name, body.version)


@router.post("/models/exports", status_code=202)
def export_version(context: VisitorContext, body: VersionBody) -> StartedOperation:
    """Start exporting a version as one ONNX file."""

    def run_export(_progress: ProgressCallback) -> OperationResult:
        from teaapp.models.onnx_export import export_model  # onnx is slow to import

        output_path = context.uploads.create_download_path(f"{body.version}.onnx")
        export_model(context.workspace, context.task_name, body.version, output_path)
        return OperationResult(download_path=output_path)

    return context.operations.start(run_export)


@router.post("/models/hub-pushes", status_code=202)
def push_version(context: AdminContext, body: HubPushBody) -> StartedOperation:
    """Start pushing a version to the Hugging Face Hub."""

    def run_push(_progress: ProgressCallback) -> OperationResult:
        from teaapp.models.hub import push_to_hub  # the Hub's client is slow to import

        repository = body.repository.strip()
        name = push_to_hub(
            context.workspace, context.task_name, repository, body.version, public=body.public
        )
        return OperationResult([Message("Pushed to %(name)s.", {"name": name})])

    return context.operations.start(run_push)


@router.post("/models/hub-pulls", status_code=202)
def pull_version(context: AdminContext, body: HubPullBody) -> StartedOperation:
    """Start pulling a model from the Hugging Face Hub, to make it the active one."""

    def run_pull(_progress: ProgressCallback) -> OperationResult:
        from teaapp.models.hub import pull_from_hub  # the Hub's client is slow to import

        repository = body.repository.strip()
        pull_from_hub(context.workspace, context.task_name, repository)
        return OperationResult([codes.MODEL_PULLED.with_values(name=repository)])

    return context.operations.start(run_pull)


@router.post("/fine-tune", status_code=202)
def start_fine_tune(context: AdminContext, body: FineTuneBody) -> FineTuneResponse:
    """Queue a fine-tune. An active one is joined, or gives 409 if its architecture differs."""
    run = versions.find_last_fine_tune_run(context.workspace, context.task_name)
    if run is None or not run.is_active:
        run = submission.request_training(
            context.workspace, context.task_name, arch=body.architecture
        )
    elif (run.arch or get_default_arch(context.task_name)) != body.architecture:
        raise ConflictError("Another thorough retraining is under way. Stop it, or let it finish.")
    return FineTuneResponse(run_id=run.id)


@router.delete("/fine-tune", status_code=204)
def cancel_fine_tune(context: AdminContext) -> None:
    """Cancel the task's queued and running fine-tunes."""
    submission.cancel_training(context.workspace, context.task_name)


@router.get("/fine-tune/loss-curve")
def get_loss_curve(context: LabellerContext) -> LossCurveResponse:
    """Plot the running fine-tune's loss, or else the last one's."""
    run = versions.find_last_fine_tune_run(context.workspace, context.task_name)
    if run is None or not run.training_curve:
        return LossCurveResponse(figure=None)
    return LossCurveResponse(figure=plots.plot_loss_curve(run.training_curve, context.translate))


def _load_predictions(
    context: PageContext, version: versions.ModelVersion | None
) -> OutOfFoldPredictions | None:
    if version is None:
        return None
    return versions.load_out_of_fold_predictions(
        context.workspace, context.task_name, version.card.version
    )


def _build_figures(
    context: PageContext, predictions: OutOfFoldPredictions | None
) -> dict[str, Figure]:
    figures = {}
    if predictions:
        titles = [context.get_class_title(name) for name in predictions.classes]
        figures["confusion"] = plots.plot_confusion_matrix(predictions, titles, context.translate)
        figures["roc"] = plots.plot_roc_curves(predictions, titles, context.translate)
    if points := versions.load_learning_curve(context.workspace, context.task_name):
        figures["learning-curve"] = plots.plot_learning_curve(points, context.translate)
    return figures
