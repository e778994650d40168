"""The Read page: one photo's analysis and label, the mask thresholds, and example photos."""

import io

from fastapi import APIRouter
from pydantic import BaseModel

from teaapp.i18n.messages import ConflictError, NotFoundError, prefix_errors
from teaapp.inference.cam import CAM_METHODS, list_explanation_methods
from teaapp.labelling.service import LabelSubmission, label_photo_file, load_label_history
from teaapp.prediction.cropping import CropSelection, build_crop_filename, crop_leaf
from teaapp.prediction.preview import PhotoView
from teaapp.prediction.service import is_rejected
from teaapp.reports.images import build_data_uri, encode_image_uri
from teaapp.storage.consensus import resolve_consensus
from teaapp.storage.repositories.photos import compute_sha256
from teaapp.storage.workspace import Workspace
from teaapp.task_spec import SURVEY_TASK_NAME
from teaapp.tasks.names import get_class_title
from teaapp.tasks.service import find_active_model, load_task_overview, save_thresholds
from teaapp.vision.config import MASK_CONFIGS, MaskConfig
from teaapp.vision.decoding import read_photo_file
from teaapp.vision.overlay import OVERLAY_OPACITY
from teaapp.web.context import AccessLevel
from teaapp.web.dependencies import LabellerContext, PageContext, VisitorContext
from teaapp.web.errors import PAGE_OUTDATED
from teaapp.web.examples import list_example_paths, load_example_thumbnails
from teaapp.web.fragments import LeafCandidates, find_leaf_candidates, render_disease_card
from teaapp.web.photo_analysis import (
    PhotoAnalysis,
    RenderedHeatmap,
    RenderedMasks,
    render_answer,
    render_heatmap,
    render_masks,
    render_tile,
)
from teaapp.web.schemas import HtmlResponse, RequestBody, UploadBody

router = APIRouter()


class MasksBody(UploadBody, frozen=True):
    """An upload, and the thresholds to segment it with: by default the task's saved ones."""

    mask_config: MaskConfig | None = None


class HeatmapBody(UploadBody, frozen=True):
    """An upload, the class to explain, and the explanation method."""

    label: str
    method: str


class CropBody(UploadBody, frozen=True):
    """An upload, and the leaf to cut out of it."""

    selection: CropSelection


class PhotoLabelBody(UploadBody, frozen=True):
    """An upload and its `label`, or None to remove it. The labeller saw `model_version` answer."""

    label: str | None
    labeller: str = ""
    model_version: str | None = None


class ThresholdsBody(RequestBody, frozen=True):
    """The edited thresholds, and the saved ones that they were edited from."""

    mask_config: MaskConfig
    base: MaskConfig


class TileResponse(BaseModel):
    """The HTML of a photo's tile."""

    tile: str


class PhotoLabelResponse(TileResponse):
    """The HTML of a photo's tile, and of its label buttons and history."""

    labels: str


class AnalysisResponse(PhotoLabelResponse):
    """Everything that the page shows of a photo. A rejected photo has no `heatmap`."""

    answer: str
    model_version: str | None
    image: str
    masks: RenderedMasks
    heatmap: RenderedHeatmap | None
    heatmap_options: str


class SavedUpload(BaseModel):
    """An upload that the server made."""

    name: str
    path: str


class ExampleResponse(BaseModel):
    """An example photo, as a data URI."""

    image: str


class SamplesResponse(BaseModel):
    """The sample photos, and the HTML that credits their authors."""

    photos: list[SavedUpload]
    html: str


def render_read_page(context: PageContext) -> str:
    """Render the Read page, which is part of the shell so that its photos outlast navigation."""
    return context.render(
        "read/page",
        is_demo=context.access_level == AccessLevel.VISITOR,
        examples=load_example_thumbnails() if context.spec.is_simulated else {},
        opacity=OVERLAY_OPACITY,
        mask_config=get_thresholds(context).model_dump(),
        presets={name: config.model_dump() for name, config in MASK_CONFIGS.items()},
        threshold_limits=MaskConfig.model_json_schema()["properties"],
    )


@router.post("/read/analysis")
def analyze_photo(context: LabellerContext, body: MasksBody) -> AnalysisResponse:
    """Return everything that the page shows of a photo. Nothing is stored."""
    mask_config = body.mask_config or get_thresholds(context)
    with prefix_errors(body.name):
        view = _open_view(context, body)
        analysis = PhotoAnalysis.from_view(context, view, body.name)
        photo, _ = view.compute_masks(mask_config)
        masks = render_masks(context, view, mask_config)
    heatmap = None
    heatmap_options = ""
    result, prediction = analysis.result, analysis.prediction
    if result and prediction and prediction.status != "rejected":
        heatmap = render_heatmap(context, result, result.top_class, CAM_METHODS[0])
        heatmap_options = context.render(
            "read/heatmap_options", result=result, methods=list_explanation_methods(result.model)
        )
    return AnalysisResponse(
        tile=render_tile(context, analysis),
        labels=context.render("read/labels", analysis=analysis),
        answer=render_answer(context, analysis),
        model_version=prediction.model_version if prediction else None,
        image=encode_image_uri(photo.pixels),
        masks=masks,
        heatmap=heatmap,
        heatmap_options=heatmap_options,
    )


@router.post("/read/tile")
def get_tile(context: LabellerContext, body: UploadBody) -> TileResponse:
    """Return only a photo's tile, for a photo that is not the selected one."""
    with prefix_errors(body.name):
        analysis = PhotoAnalysis.from_view(context, _open_view(context, body), body.name)
    return TileResponse(tile=render_tile(context, analysis))


@router.post("/read/masks")
def get_masks(context: LabellerContext, body: MasksBody) -> RenderedMasks:
    """Return a photo's mask steps and measurements under `body.mask_config`."""
    mask_config = body.mask_config or get_thresholds(context)
    with prefix_errors(body.name):
        return render_masks(context, _open_view(context, body), mask_config)


@router.post("/read/heatmap")
def get_heatmap(context: LabellerContext, body: HeatmapBody) -> RenderedHeatmap:
    """Return a heat map. A class or method that the active model lacks gives 409."""
    with prefix_errors(body.name):
        result = _open_view(context, body).get_inference_result()
        if (
            result is None
            or is_rejected(result)
            or body.label not in result.model.classes
            or body.method not in list_explanation_methods(result.model)
        ):
            raise ConflictError(PAGE_OUTDATED)
        return render_heatmap(context, result, body.label, body.method)


@router.post("/read/diagnosis")
def get_diagnosis(context: LabellerContext, body: UploadBody) -> HtmlResponse:
    """Return the disease card, and the user's labelled photos that are most similar."""
    with prefix_errors(body.name):
        view = _open_view(context, body)
        if (result := view.get_inference_result()) is None:
            return HtmlResponse(html="")
        sha256 = compute_sha256(read_photo_file(view.path))
        history = load_label_history(context.workspace, context.task_name, view.path)
    _, label = resolve_consensus(history)
    return HtmlResponse(html=render_disease_card(context, result, sha256, label))


@router.post("/read/labels", status_code=201)
def label_photo(context: LabellerContext, body: PhotoLabelBody) -> PhotoLabelResponse:
    """Store the photo with a label, and queue a fit."""
    labeller = context.resolve_labeller(body.labeller)
    submission = LabelSubmission(body.label, labeller, model_version=body.model_version)
    with prefix_errors(body.name):
        view = _open_view(context, body)
        label_photo_file(context.workspace, context.task_name, view.path, body.name, submission)
        analysis = PhotoAnalysis.from_view(context, view, body.name)
    return PhotoLabelResponse(
        tile=render_tile(context, analysis), labels=context.render("read/labels", analysis=analysis)
    )


@router.post("/read/leaf-candidates")
def get_leaf_candidates(context: LabellerContext, body: UploadBody) -> LeafCandidates:
    """Return the photo with a point on each separate leaf."""
    with prefix_errors(body.name):
        return find_leaf_candidates(read_photo_file(context.uploads.resolve_path(body.path)))


@router.post("/read/crops", status_code=201)
def create_crop(context: LabellerContext, body: CropBody) -> SavedUpload:
    """Cut the selected leaf out of the photo, and save it as a new upload."""
    name = build_crop_filename(body.name)
    with prefix_errors(body.name):
        crop = crop_leaf(read_photo_file(context.uploads.resolve_path(body.path)), body.selection)
        context.uploads.charge_quota(len(crop))
    return SavedUpload(name=name, path=str(context.uploads.save_upload(io.BytesIO(crop), name)))


@router.get("/thresholds")
def get_thresholds(context: LabellerContext) -> MaskConfig:
    """Return the thresholds that the task's next model will be trained with."""
    return load_task_overview(context.workspace, context.task_name).mask_config


@router.put("/thresholds")
def update_thresholds(context: VisitorContext, body: ThresholdsBody) -> MaskConfig:
    """Merge the edits into the saved thresholds, and return those. A conflict gives 409."""
    return save_thresholds(context.workspace, context.task_name, body.mask_config, body.base)


@router.get("/examples/{name}")
def get_example(_context: LabellerContext, name: str) -> ExampleResponse:
    """Return a simulated example photo."""
    if (path := list_example_paths().get(name)) is None:
        raise NotFoundError(PAGE_OUTDATED)
    return ExampleResponse(image=build_data_uri(path.read_bytes(), "jpeg"))


@router.post("/samples", status_code=201)
def create_sample_uploads(context: LabellerContext) -> SamplesResponse:
    """Download the real sample leaves. Each becomes an upload, named for its published label."""
    from teaapp.datasets.samples import download_sample_photos  # pooch is slow to import

    cache_directory = Workspace().cache_directory / "real_leaves"  # shared by the demo's visitors
    photos = []
    for label, path in download_sample_photos(cache_directory).items():
        name = f"{get_class_title(SURVEY_TASK_NAME, label, context.language)}.jpg"
        context.uploads.charge_quota(0)
        with path.open("rb") as file:
            photos.append(SavedUpload(name=name, path=str(context.uploads.save_upload(file, name))))
    return SamplesResponse(photos=photos, html=context.render("read/credit"))


def _open_view(context: PageContext, body: UploadBody) -> PhotoView:
    path = context.uploads.resolve_path(body.path)
    context.uploads.mark_transient(path.parent)
    return PhotoView(path, find_active_model(context.workspace, context.task_name))
