"""The Label page: the next photos of a queue, and the labels and notes that are saved on them."""

from functools import partial
from http import HTTPStatus
from typing import Annotated, Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from teaapp.concurrency import parallel_map
from teaapp.i18n.messages import Message, NotFoundError, UserError
from teaapp.labelling import queues
from teaapp.labelling import service as label_service
from teaapp.labelling.queues import AnnotatedPhoto, QueueName
from teaapp.labelling.service import LabelSubmission, SavedAnnotations
from teaapp.reports.images import encode_image_uri, load_thumbnail_uris
from teaapp.storage.consensus import LabelSource
from teaapp.storage.repositories.labels import resolve_labeller_name
from teaapp.storage.repositories.photo_filters import PhotoFilter
from teaapp.storage.repositories.photos import read_photo_bytes
from teaapp.storage.repositories.tasks import Task
from teaapp.tasks.names import validate_labeller
from teaapp.tasks.service import load_task
from teaapp.vision.decoding import decode_photo
from teaapp.web.context import AccessLevel
from teaapp.web.dependencies import LabellerContext, PageContext
from teaapp.web.examples import load_example_thumbnails
from teaapp.web.schemas import HtmlResponse, PhotoIds, RequestBody, RowId

CARD_SIDE_PX = 1000
ZOOM_SIDE_PX = 3200
REVIEW_QUEUES = ("disputes", "check")
PHOTO_MISSING = Message("This photo was deleted, or moved to the bin.")

EditorQueue = QueueName | Literal["chosen"]  # "chosen" lists photos opened from the Photos page
router = APIRouter()


class QueueBody(RequestBody, frozen=True):
    """Who labels which queue, and whether other labels and suggestions are hidden from them."""

    queue: EditorQueue = "useful"
    labeller: str = ""
    blind: bool = False

    @property
    def source(self) -> LabelSource:
        """The source of a label that is given in this queue."""
        if self.queue in REVIEW_QUEUES:
            return "review"
        return "blind" if self.blind or self.queue == "second" else "page"


class CardsBody(QueueBody, frozen=True):
    """Asks for the first `count` photos of a queue, other than `excluded_ids`."""

    chosen_ids: PhotoIds = ()
    excluded_ids: PhotoIds = ()
    count: Annotated[int, Field(ge=1, le=8)] = 1


class LabelsBody(QueueBody, frozen=True):
    """One label, and an optional note, for each of `photo_ids`."""

    photo_ids: PhotoIds
    label: str | None = None
    unusable: bool = False
    note: str = ""
    model_version: str | None = None
    settles_dispute: bool = False


class NoteBody(RequestBody, frozen=True):
    """A note without a label."""

    photo_id: RowId
    note: str
    labeller: str = ""


class UndoBody(RequestBody, frozen=True):
    """The ids that saving a label or a note returned."""

    label_ids: PhotoIds = ()
    note_ids: PhotoIds = ()


class Card(BaseModel):
    """One photo as the editor shows it. Blind labelling leaves the optional fields empty."""

    photo_id: int
    image: str  # a data URI; empty if the file is damaged
    details_html: str
    is_missing: bool = False
    settles_dispute: bool = False
    name: str = ""
    label: str | None = None
    suggestion: str | None = None
    model_version: str | None = None
    suggestion_title: str | None = None  # shown after the label is saved, even if it is blind


class CardsResponse(BaseModel):
    """The next cards, and how many more photos the queue holds."""

    cards: list[Card]
    remaining_count: int


class NoteResponse(BaseModel):
    """The id of the new note; none if its text was blank."""

    note_ids: list[int]


class ImageResponse(BaseModel):
    """A photo as a data URI."""

    image: str


@router.get("/label")
def get_label_page(
    context: LabellerContext, queue: EditorQueue = "useful", blind: bool = False
) -> HtmlResponse:
    """Render the editor without a photo. Its script fills it from `list_cards`."""
    task = load_task(context.workspace, context.task_name)
    disputes = queues.build_queue_filter("disputes")
    html = context.render(
        "label/page",
        task=task,
        queue=queue,
        blind=blind,
        review_queues=REVIEW_QUEUES,
        can_review=_can_review(context),
        thumbnails=_load_class_thumbnails(context, task),
        dispute_count=queues.count_matching_photos(context.workspace, task.name, disputes),
        max_note_length=label_service.MAX_NOTE_LENGTH,
    )
    return HtmlResponse(html=html)


@router.post("/label/cards")
def list_cards(context: LabellerContext, body: CardsBody) -> CardsResponse:
    """Return the next photos of a queue. It changes nothing: the ids are too many for a URL."""
    if body.queue == "chosen":
        waiting_ids = [id_ for id_ in body.chosen_ids if id_ not in body.excluded_ids]
        total_count = len(waiting_ids)
        photo_ids = waiting_ids[: body.count]
        photos = _load_photos(context, PhotoFilter(included_ids=tuple(photo_ids)))
    else:
        photo_filter = queues.build_queue_filter(body.queue, _resolve_author(context, body))
        photo_filter = photo_filter.model_copy(update={"excluded_ids": body.excluded_ids})
        photos = _load_photos(context, photo_filter, body.count)
        photo_ids = list(photos)
        total_count = queues.count_matching_photos(
            context.workspace, context.task_name, photo_filter
        )
    build_card = partial(_build_card, context, photos, is_blind=body.source == "blind")
    cards = list(parallel_map(build_card, photo_ids))
    return CardsResponse(cards=cards, remaining_count=max(0, total_count - len(cards)))


@router.get("/photos/{photo_id}/image")
def get_zoomed_image(context: LabellerContext, photo_id: RowId) -> ImageResponse:
    """Return a stored photo at the size of the zoom dialog."""
    photo = _load_photos(context, PhotoFilter(included_ids=(photo_id,))).get(photo_id)
    if photo is None:
        raise NotFoundError(PHOTO_MISSING.text)
    return ImageResponse(image=_encode_photo(context, photo, ZOOM_SIDE_PX))


@router.post("/labels", status_code=HTTPStatus.CREATED)
def create_labels(context: LabellerContext, body: LabelsBody) -> SavedAnnotations:
    """Label stored photos. A review overrides other labellers, so a labeller may not give one."""
    source: LabelSource = "review" if body.settles_dispute else body.source
    if source == "review":
        context.require_access(AccessLevel.VISITOR)
    submission = LabelSubmission(
        label=body.label,
        labeller=context.resolve_labeller(body.labeller),
        source=source,
        model_version=body.model_version,
        unusable=body.unusable,
    )
    return label_service.annotate_stored_photos(
        context.workspace, context.task_name, body.photo_ids, submission, body.note
    )


@router.post("/labels/undo", status_code=HTTPStatus.NO_CONTENT)
def undo_labels(context: LabellerContext, body: UndoBody) -> None:
    """Undo labels with their notes. A signed-in user can undo only their own."""
    label_service.undo_labels(
        context.workspace,
        context.task_name,
        body.label_ids,
        only_by=context.user_name,
        note_ids=body.note_ids,
    )


@router.post("/notes", status_code=HTTPStatus.CREATED)
def create_note(context: LabellerContext, body: NoteBody) -> NoteResponse:
    """Add a note to a stored photo."""
    labeller = context.resolve_labeller(body.labeller)
    note_ids = label_service.add_note(
        context.workspace, context.task_name, body.photo_id, body.note, labeller
    )
    return NoteResponse(note_ids=note_ids)


@router.delete("/notes/{note_id}", status_code=HTTPStatus.NO_CONTENT)
def delete_note(context: LabellerContext, note_id: RowId) -> None:
    """Delete a note: a labeller's own, or any for an admin."""
    only_by = None if _can_review(context) else context.resolve_labeller("")
    label_service.delete_note(context.workspace, context.task_name, note_id, only_by)


def _can_review(context: PageContext) -> bool:
    return context.access_level >= AccessLevel.VISITOR


def _resolve_author(context: PageContext, body: QueueBody) -> str:
    """Return the caller's name as their labels spell it, if the queue depends on it."""
    if body.queue != "second":
        return ""
    name = validate_labeller(context.resolve_labeller(body.labeller))
    known_names = queues.load_labeller_names(context.workspace, context.task_name)
    return resolve_labeller_name(name, known_names)


def _load_photos(
    context: PageContext, photo_filter: PhotoFilter, limit: int | None = None
) -> dict[int, AnnotatedPhoto]:
    photos = queues.load_annotated_photos(context.workspace, context.task_name, photo_filter, limit)
    return {photo.item.photo_id: photo for photo in photos}


def _load_class_thumbnails(context: PageContext, task: Task) -> dict[str, str]:
    """Return a data URI for each class: of a labelled photo, or else of a simulated example."""
    thumbnails = {}
    if task.spec.is_simulated:
        for stage, thumbnail in enumerate(load_example_thumbnails().values(), start=1):
            thumbnails[task.resolve_class_name(str(stage))] = thumbnail
    hashes = queues.load_representative_photos(context.workspace, task.name)
    stored_thumbnails = load_thumbnail_uris(context.workspace, hashes.values())
    return thumbnails | dict(zip(hashes, stored_thumbnails, strict=True))


def _build_card(
    context: PageContext, photos: dict[int, AnnotatedPhoto], photo_id: int, *, is_blind: bool
) -> Card:
    render_details = partial(
        context.render,
        "label/photo_details",
        can_review=_can_review(context),
        user_name=context.resolve_labeller(""),
    )
    photo = photos.get(photo_id)
    if photo is None:
        html = render_details(photo=None, problem=PHOTO_MISSING)
        return Card(photo_id=photo_id, image="", details_html=html, is_missing=True)
    image = ""
    problem = None
    try:
        image = _encode_photo(context, photo, CARD_SIDE_PX)
    except UserError as error:
        problem = error.message
    row = photo.item
    card = Card(
        photo_id=photo_id,
        image=image,
        details_html=render_details(photo=None if is_blind else photo, problem=problem),
        suggestion_title=row.suggestion and context.get_class_title(row.suggestion),
    )
    if not is_blind:
        card.settles_dispute = row.state == "disputed" and _can_review(context)
        card.name = row.name
        card.label = row.label
        card.suggestion = row.suggestion
        card.model_version = row.suggestion_model_version
    return card


def _encode_photo(context: PageContext, photo: AnnotatedPhoto, side_px: int) -> str:
    photo_bytes = read_photo_bytes(context.workspace, photo.item.sha256)
    decoded = decode_photo(photo_bytes, long_side_px=side_px)
    return encode_image_uri(decoded.pixels, min(side_px, decoded.original_long_side_px))
