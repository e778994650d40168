"""What the Read page and a survey both show of one leaf."""

from pydantic import BaseModel

from teaapp.inference.pipeline import InferenceResult
from teaapp.prediction.cropping import find_leaf_centers
from teaapp.prediction.families import FamilyPrediction
from teaapp.prediction.service import build_prediction
from teaapp.prediction.similarity import find_similar_photos
from teaapp.reports.images import encode_image_uri, load_thumbnail_uris
from teaapp.surveys.disease_info import find_diagnosis_cards
from teaapp.tasks.service import load_task
from teaapp.vision.decoding import decode_photo
from teaapp.web.dependencies import PageContext


class LeafCandidates(BaseModel):
    """A photo to pick a leaf from, with a point (x, y from 0 to 1) on each leaf that lies apart."""

    image: str
    points: list[tuple[float, float]]


def render_disease_card(
    context: PageContext,
    result: InferenceResult,
    sha256: str,
    label: str | None,
    family: FamilyPrediction | None = None,
) -> str:
    """Render the cards of `label`, `family` or else `result`, with the user's similar photos."""
    prediction = build_prediction(result, "")
    family = None if label else family or prediction.family_prediction
    if prediction.status == "rejected" and not (label or family):
        return ""
    items = find_similar_photos(context.workspace, context.task_name, result, sha256)
    thumbnails = load_thumbnail_uris(context.workspace, (item.sha256 for item in items))
    task = load_task(context.workspace, context.task_name)
    class_names = family.candidates if family else [label or result.top_class]
    return context.render(
        "read/diagnosis",
        family=family,
        guess=bool(family) or not (label or prediction.label),
        cards=find_diagnosis_cards(task, class_names, family.name if family else None),
        similar=list(zip(items, thumbnails, strict=True)),
    )


def find_leaf_candidates(photo_bytes: bytes) -> LeafCandidates:
    """Return the photo and the center of each leaf in it."""
    pixels = decode_photo(photo_bytes).pixels
    return LeafCandidates(image=encode_image_uri(pixels), points=find_leaf_centers(pixels))
