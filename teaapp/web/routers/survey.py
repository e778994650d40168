"""The Survey page: visits to a plot, their photos, and the agent's corrections to each leaf."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from markupsafe import Markup
from pydantic import BaseModel, Field

from teaapp.i18n.messages import Message, UserError, prefix_errors
from teaapp.inference.cam import CAM_METHODS, render_explanation
from teaapp.inference.pipeline import run_inference
from teaapp.labelling.service import LabelSubmission
from teaapp.prediction.cropping import CropSelection
from teaapp.prediction.service import is_rejected
from teaapp.reports import charts, documents
from teaapp.reports.images import encode_image_uri, load_thumbnail_uris
from teaapp.storage.repositories.photos import read_photo_bytes
from teaapp.storage.repositories.surveys import SurveyPhoto, Visit, get_visit
from teaapp.surveys import corrections
from teaapp.surveys import service as survey_service
from teaapp.surveys.leaf_assessment import LeafAssessment
from teaapp.surveys.severity import SEVERITY_SCALES
from teaapp.surveys.summary import SurveySummary
from teaapp.surveys.trend import load_visit_trend
from teaapp.task_spec import SURVEY_TASK_NAME
from teaapp.tasks.service import load_task, require_active_model
from teaapp.web import plots
from teaapp.web.dependencies import LabellerContext, PageContext, VisitorContext
from teaapp.web.fragments import LeafCandidates, find_leaf_candidates, render_disease_card
from teaapp.web.schemas import Download, Figure, RequestBody, RowId, RowIds, UploadBody

LEAF_PAGE_SIZE = 48
REANALYSIS_CHUNK_SIZE = 8  # photos in one request
HEATMAP_SIDE_PX = 256  # the map is smooth, so the browser can enlarge it
MAX_LEAF_ID_LENGTH = 100
ALL_LEAVES = ""  # the `diagnosis` filter that excludes nothing

LeafId = Annotated[str, Field(max_length=MAX_LEAF_ID_LENGTH)]
router = APIRouter()


class SurveyQuery(BaseModel, frozen=True):
    """What the Survey page shows.

    Attributes:
        visit: A visit's id, as the address has it; by default the newest visit.
        diagnosis: A `DiagnosisGroup.key` or `ALL_LEAVES`; by default the leaves that wait for the
            agent, if any.
        limit: The number of leaves to show.
        partial_leaf_id: The leaf whose photos are being taken one at a time.
    """

    visit: str | None = None
    diagnosis: str | None = None
    limit: Annotated[int, Field(ge=1)] = LEAF_PAGE_SIZE
    partial_leaf_id: LeafId | None = None


class VisitBody(RequestBody, frozen=True):
    """The details of a new or edited visit."""

    details: survey_service.VisitDetails


class SurveyPhotoBody(UploadBody, frozen=True):
    """Photos with the same `leaf_id` show one leaf. Without it, the photo is a leaf of its own."""

    leaf_id: LeafId | None = None


class ReanalysisBody(RequestBody, frozen=True):
    """`offset` is the number of photos that failed in earlier requests, and so remain outdated."""

    offset: Annotated[int, Field(ge=0)] = 0


class MergeBody(RequestBody, frozen=True):
    """The first photo of each leaf to merge."""

    source_ids: RowIds


class DiagnosisBody(RequestBody, frozen=True):
    """A `label` of None withdraws the labeller's diagnosis."""

    label: str | None
    labeller: str


class GradeBody(RequestBody, frozen=True):
    """A `grade` of None restores the measured grade."""

    grade: RowId | None


class CropBody(RequestBody, frozen=True):
    """`discard` allows dropping a diagnosis and a grade that may be of another leaf."""

    selection: CropSelection
    discard: bool = False


class ReportBody(RequestBody, frozen=True):
    """The HTML report, or the table."""

    suffix: Literal[".html", ".csv"]


class SurveyPageResponse(BaseModel):
    """`source_ids` has the first photo of every leaf that matches the filter, shown or not."""

    html: str
    visit_id: int | None = None
    source_ids: list[int] = []
    partial_leaf_photo_count: int = 0
    figures: dict[str, Figure] = {}


class VisitResponse(BaseModel):
    """The id of the saved visit."""

    visit_id: int


class PhotoCountResponse(BaseModel):
    """The number of photos that show one leaf."""

    photo_count: int


class SurveyPhotoResponse(BaseModel):
    """`is_new` is false if the visit had the photo already."""

    is_new: bool


class ReanalysisResponse(BaseModel):
    """One sentence for each photo that could not be read."""

    problems: list[str]


class LeafResponse(BaseModel):
    """The leaf's dialog, and the ids of its photos."""

    html: str
    source_ids: list[int]


class CropResponse(BaseModel):
    """With a `question`, nothing has changed: ask it, and repeat the request with `discard`."""

    question: str | None = None


@dataclass(frozen=True)
class _PhotoView:
    image_uri: str
    heatmap_uri: str | None = None
    disease_card_html: str = ""
    problem: Message | None = None


@router.get("/survey")
def get_survey_page(
    context: LabellerContext, query: Annotated[SurveyQuery, Query()]
) -> SurveyPageResponse:
    """Render a visit. If `query.visit` names none, say so, and never show another in its place."""
    visits = survey_service.load_visits(context.workspace)
    visit = next((visit for visit in visits if query.visit in (None, str(visit.id))), None)
    if visit:
        return _render_visit(context, visit, visits, query)
    html = context.render(
        "survey/empty", visits=visits, scales=SEVERITY_SCALES, is_missing=query.visit is not None
    )
    return SurveyPageResponse(html=html)


def _render_visit(
    context: PageContext, visit: Visit, visits: Sequence[Visit], query: SurveyQuery
) -> SurveyPageResponse:
    workspace = context.workspace
    summary = survey_service.load_survey_summary(workspace, visit.id)
    pending_leaves = summary.undiagnosed_leaves + summary.ungraded_leaves
    leaves_by_filter: dict[str | None, list[LeafAssessment]] = {ALL_LEAVES: summary.leaves}
    for group in summary.diagnosis_groups:
        leaves_by_filter[group.key] = group.leaves
    if pending_leaves:
        leaves_by_filter[None] = pending_leaves
    default_filter = None if pending_leaves else ALL_LEAVES
    diagnosis_filter = query.diagnosis if query.diagnosis in leaves_by_filter else default_filter
    matching_leaves = leaves_by_filter[diagnosis_filter]
    shown_leaves = matching_leaves[: query.limit]
    thumbnails = load_thumbnail_uris(workspace, (leaf.photos[0].sha256 for leaf in shown_leaves))
    trend = load_visit_trend(workspace, summary)
    trend_charts = charts.build_trend_charts(trend, context.translate)
    html = context.render(
        "survey/page",
        visits=visits,
        scales=SEVERITY_SCALES,
        summary=summary,
        trend=trend,
        has_trend_chart=bool(trend_charts),
        diagnosis_filter=diagnosis_filter,
        pending_count=len(pending_leaves),
        matching_count=len(matching_leaves),
        tiles=list(zip(shown_leaves, thumbnails, strict=True)),
        outdated_count=len(survey_service.list_outdated_photos(workspace, summary)),
        reanalysis_chunk_size=REANALYSIS_CHUNK_SIZE,
    )
    return SurveyPageResponse(
        html=html,
        visit_id=visit.id,
        source_ids=[leaf.photos[0].source_id for leaf in matching_leaves],
        partial_leaf_photo_count=_count_leaf_photos(summary, query.partial_leaf_id),
        figures={name: plots.build_chart_figure(chart) for name, chart in trend_charts.items()},
    )


def _count_leaf_photos(summary: SurveySummary, leaf_id: str | None) -> int:
    return sum(len(leaf.photos) for leaf in summary.leaves if leaf.photos[0].leaf_id == leaf_id)


@router.post("/visits", status_code=201)
def create_visit(context: LabellerContext, body: VisitBody) -> VisitResponse:
    """Create a visit without photos."""
    return VisitResponse(visit_id=survey_service.save_visit(context.workspace, body.details).id)


@router.put("/visits/{visit_id}")
def update_visit(context: LabellerContext, visit_id: RowId, body: VisitBody) -> VisitResponse:
    """Replace a visit's details."""
    visit = survey_service.save_visit(context.workspace, body.details, visit_id)
    return VisitResponse(visit_id=visit.id)


@router.delete("/visits/{visit_id}", status_code=204)
def delete_visit(context: VisitorContext, visit_id: RowId) -> None:
    """Delete a visit. Its photos and labels stay in the task."""
    survey_service.remove_visit(context.workspace, visit_id)


@router.get("/visits/{visit_id}/capacity-check", status_code=204)
def check_visit_capacity(
    context: LabellerContext,
    visit_id: RowId,
    photo_count: int,
    photos_per_leaf: Annotated[int, Query(ge=1)] = 1,
) -> None:
    """Refuse a selection of photos before any of them is uploaded."""
    with context.workspace.begin_read() as connection:
        get_visit(connection, visit_id)
    survey_service.check_visit_capacity(photo_count, photos_per_leaf)


@router.get("/visits/{visit_id}/photo-count")
def count_leaf_photos(
    context: LabellerContext, visit_id: RowId, leaf_id: LeafId
) -> PhotoCountResponse:
    """Count the stored photos of the leaf `leaf_id`."""
    summary = survey_service.load_survey_summary(context.workspace, visit_id)
    return PhotoCountResponse(photo_count=_count_leaf_photos(summary, leaf_id))


@router.post("/visits/{visit_id}/photos", status_code=201)
def add_survey_photo(
    context: LabellerContext, visit_id: RowId, body: SurveyPhotoBody
) -> SurveyPhotoResponse:
    """Diagnose an uploaded photo, and store it in the visit."""
    with prefix_errors(body.name), context.uploads.consume_upload(body.path) as path:
        is_new = survey_service.add_survey_photo(
            context.workspace, visit_id, path, body.name, body.leaf_id
        )
    return SurveyPhotoResponse(is_new=is_new)


@router.post("/visits/{visit_id}/reanalyses")
def reanalyze_photos(
    context: LabellerContext, visit_id: RowId, body: ReanalysisBody
) -> ReanalysisResponse:
    """Run the active model on the next `REANALYSIS_CHUNK_SIZE` photos that an earlier one read."""
    summary = survey_service.load_survey_summary(context.workspace, visit_id)
    outdated_photos = survey_service.list_outdated_photos(context.workspace, summary)
    chunk = outdated_photos[body.offset : body.offset + REANALYSIS_CHUNK_SIZE]
    errors = survey_service.reanalyze_photos(context.workspace, visit_id, chunk)
    return ReanalysisResponse(problems=[context.translate(error) for error in errors])


@router.post("/visits/{visit_id}/reports", status_code=201)
def create_visit_report(context: LabellerContext, visit_id: RowId, body: ReportBody) -> Download:
    """Write the visit's report or table, for download."""
    visit = survey_service.load_survey_summary(context.workspace, visit_id).visit
    path = context.uploads.create_download_path(f"{visit.plot} {visit.day}{body.suffix}")
    documents.write_visit_report(context.workspace, visit_id, path, context.language)
    return Download.from_path(path)


@router.post("/visits/{visit_id}/merges", status_code=204)
def merge_leaves(context: LabellerContext, visit_id: RowId, body: MergeBody) -> None:
    """Count several leaves' photos as photos of one leaf."""
    corrections.merge_leaves(context.workspace, visit_id, body.source_ids)


@router.get("/visits/{visit_id}/leaves/{source_id}")
def get_leaf(context: LabellerContext, visit_id: RowId, source_id: RowId) -> LeafResponse:
    """Render the leaf that the photo `source_id` shows, with the active model's heat map."""
    summary = survey_service.load_survey_summary(context.workspace, visit_id)
    leaf, photo = survey_service.find_leaf(summary, source_id)
    thumbnails = load_thumbnail_uris(context.workspace, (item.sha256 for item in leaf.photos))
    view = _build_photo_view(context, leaf, photo, thumbnails[leaf.photos.index(photo)])
    html = context.render(
        "survey/leaf",
        task=load_task(context.workspace, SURVEY_TASK_NAME),
        scale=summary.visit.grade_scale,
        leaf=leaf,
        photo=photo,
        tiles=list(zip(leaf.photos, thumbnails, strict=True)),
        view=view,
        disease_card=Markup(view.disease_card_html),
    )
    return LeafResponse(html=html, source_ids=[item.source_id for item in leaf.photos])


def _build_photo_view(
    context: PageContext, leaf: LeafAssessment, photo: SurveyPhoto, thumbnail_uri: str
) -> _PhotoView:
    """A damaged photo is shown by `thumbnail_uri`, without a heat map or a disease card."""
    model = require_active_model(context.workspace, SURVEY_TASK_NAME)
    try:
        result = run_inference(model, read_photo_bytes(context.workspace, photo.sha256))
    except UserError as error:
        return _PhotoView(thumbnail_uri, problem=error.message)
    is_accepted = photo.status != "rejected" and not is_rejected(result)
    heatmap_uri = None
    if is_accepted:
        label = leaf.diagnosis if leaf.diagnosis in model.classes else None
        heatmap_uri = encode_image_uri(
            render_explanation(result, label or result.top_class, CAM_METHODS[0], HEATMAP_SIDE_PX)
        )
    card_html = ""
    if leaf.is_diagnosed or is_accepted:
        card_html = render_disease_card(
            context, result, photo.sha256, leaf.diagnosis, leaf.family_prediction
        )
    return _PhotoView(encode_image_uri(result.preprocessed.photo.pixels), heatmap_uri, card_html)


@router.delete("/visits/{visit_id}/leaves/{source_id}", status_code=204)
def remove_leaf(context: LabellerContext, visit_id: RowId, source_id: RowId) -> None:
    """Take a leaf out of the visit. Its photos stay in the task."""
    corrections.remove_leaf(context.workspace, visit_id, source_id)


@router.put("/visits/{visit_id}/leaves/{source_id}/diagnosis", status_code=204)
def set_diagnosis(
    context: LabellerContext, visit_id: RowId, source_id: RowId, body: DiagnosisBody
) -> None:
    """Label every photo of the leaf."""
    submission = LabelSubmission(body.label, context.resolve_labeller(body.labeller))
    corrections.set_diagnosis(context.workspace, visit_id, source_id, submission)


@router.put("/visits/{visit_id}/leaves/{source_id}/grade", status_code=204)
def set_grade(context: LabellerContext, visit_id: RowId, source_id: RowId, body: GradeBody) -> None:
    """Override the leaf's measured grade."""
    corrections.set_grade(context.workspace, visit_id, source_id, body.grade)


@router.post("/visits/{visit_id}/leaves/{source_id}/splits", status_code=204)
def split_leaf(context: LabellerContext, visit_id: RowId, source_id: RowId) -> None:
    """Count each photo of the leaf as a leaf of its own."""
    corrections.split_leaf(context.workspace, visit_id, source_id)


@router.get("/visits/{visit_id}/leaves/{source_id}/candidates")
def get_leaf_candidates(
    context: LabellerContext, visit_id: RowId, source_id: RowId
) -> LeafCandidates:
    """Return the uncropped photo, with a point on each leaf in it."""
    photo_bytes = survey_service.read_source_photo(context.workspace, visit_id, source_id)
    return find_leaf_candidates(photo_bytes)


@router.put("/visits/{visit_id}/leaves/{source_id}/crop")
def crop_survey_photo(
    context: LabellerContext, visit_id: RowId, source_id: RowId, body: CropBody
) -> CropResponse:
    """Crop the photo to one leaf, and diagnose the crop."""
    context.uploads.charge_quota(0)
    try:
        survey_service.crop_survey_photo(
            context.workspace, visit_id, source_id, body.selection, discard=body.discard
        )
    except survey_service.ConfirmationRequiredError as error:
        return CropResponse(question=context.translate(error.message))
    return CropResponse()
