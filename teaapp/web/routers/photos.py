"""The Photos page: a filtered grid of the task's photos, and the bin."""

import math
from dataclasses import dataclass
from datetime import date
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from teaapp.i18n.messages import Message
from teaapp.labelling import queues
from teaapp.models import versions
from teaapp.progress import ProgressCallback
from teaapp.reports.images import load_thumbnail_uris
from teaapp.storage.consensus import LabelState
from teaapp.storage.repositories.photo_filters import PhotoFilter, PhotoOrder
from teaapp.storage.repositories.tasks import Task
from teaapp.tasks import trash
from teaapp.tasks.service import load_task
from teaapp.web.dependencies import LabellerContext, PageContext, VisitorContext
from teaapp.web.operations import OperationResult, StartedOperation
from teaapp.web.schemas import MAX_TEXT_LENGTH, HtmlResponse, PhotoIds, RequestBody

PAGE_SIZE = 48
router = APIRouter()


class GridQuery(BaseModel, frozen=True, str_max_length=MAX_TEXT_LENGTH):
    """The page's address: fields of `PhotoFilter`, or else a cell of a confusion matrix."""

    state: LabelState | None = None
    label: str | None = None
    group: str | None = None
    labeller: str | None = None
    agrees_with_model: bool | None = None
    since: date | None = None
    until: date | None = None
    order: PhotoOrder = "newest"
    trashed: bool = False
    version: str | None = None
    truth: str = ""
    answer: str = ""
    page_index: Annotated[int, Field(ge=0)] = 0


class GridResponse(HtmlResponse):
    """The grid, the index of the page that it shows, and the filtered class's current name."""

    page_index: int
    label: str | None


class TrashBody(RequestBody, frozen=True):
    """Moves photos to the bin, or restores them."""

    photo_ids: PhotoIds
    trashed: bool


@dataclass(frozen=True)
class ConfusionCell:
    """The photos of class `truth` that `version` predicted as `answer` when they were held out."""

    version: str
    truth: str
    answer: str
    photo_ids: list[int]
    has_predictions: bool


@router.get("/photos")
def get_photos_page(context: LabellerContext, query: Annotated[GridQuery, Query()]) -> GridResponse:
    """Render one page of the grid. A `page_index` past the end gives the last page."""
    workspace = context.workspace
    task = load_task(workspace, context.task_name)
    label = task.resolve_class_name(query.label) if query.label else None
    filter_fields = query.model_dump(include=set(PhotoFilter.model_fields))
    photo_filter = PhotoFilter.model_validate(filter_fields | {"label": label})
    cell = _load_confusion_cell(context, task, query)
    if cell:
        total_count = len(cell.photo_ids)
    else:
        total_count = queues.count_matching_photos(workspace, task.name, photo_filter)
    page_count = max(1, math.ceil(total_count / PAGE_SIZE))
    page_index = min(query.page_index, page_count - 1)
    offset = page_index * PAGE_SIZE
    if cell:
        photo_filter = PhotoFilter(included_ids=tuple(cell.photo_ids[offset : offset + PAGE_SIZE]))
        offset = 0
    photos = queues.load_annotated_photos(workspace, task.name, photo_filter, PAGE_SIZE, offset)
    thumbnails = load_thumbnail_uris(workspace, (photo.item.sha256 for photo in photos))
    html = context.render(
        "photos/page",
        task=task,
        photo_filter=photo_filter,
        active_filter_count=len(photo_filter.model_dump(exclude_defaults=True)),
        cell=cell,
        tiles=zip(photos, thumbnails, strict=True),
        group_names=queues.load_group_names(workspace, task.name),
        labeller_names=queues.load_labeller_names(workspace, task.name),
        total_count=total_count,
        page_index=page_index,
        page_count=page_count,
    )
    return GridResponse(html=html, page_index=page_index, label=label)


@router.patch("/photos", status_code=HTTPStatus.NO_CONTENT)
def set_photos_trashed(context: VisitorContext, body: TrashBody) -> None:
    """Move photos to the bin, or restore them."""
    trash.set_photos_trashed(
        context.workspace, context.task_name, body.photo_ids, trashed=body.trashed
    )


@router.delete("/trash", status_code=HTTPStatus.ACCEPTED)
def empty_trash(context: VisitorContext) -> StartedOperation:
    """Start deleting the photos in the task's bin, and any uploaded copies of them."""

    def purge_photos(_report_progress: ProgressCallback) -> OperationResult:
        removed_count, erased_hashes = trash.empty_task_trash(context.workspace, context.task_name)
        context.uploads.purge_photos(erased_hashes)
        lines = [Message("Deleted for good: %(count)s.", {"count": len(erased_hashes)})]
        if shared_count := removed_count - len(erased_hashes):
            lines.append(Message("Still kept by another task: %(count)s.", {"count": shared_count}))
        return OperationResult(lines)

    return context.operations.start(purge_photos)


def _load_confusion_cell(
    context: PageContext, task: Task, query: GridQuery
) -> ConfusionCell | None:
    if not query.version:
        return None
    truth = task.resolve_class_name(query.truth)
    answer = task.resolve_class_name(query.answer)
    predictions = versions.load_out_of_fold_predictions(context.workspace, task.name, query.version)
    if predictions is None:
        return ConfusionCell(query.version, truth, answer, [], has_predictions=False)
    photo_ids = versions.list_confusion_cell_photo_ids(predictions, truth, answer)
    return ConfusionCell(query.version, truth, answer, photo_ids, has_predictions=True)
