"""Rendering one photo's answer, labels, masks and heat map for the Read page."""

import math
from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel

from teaapp.i18n import codes
from teaapp.i18n.messages import Message
from teaapp.inference.cam import render_explanation
from teaapp.inference.ood_check import get_abstention_thresholds
from teaapp.inference.pipeline import InferenceResult, compute_credible_range
from teaapp.labelling.service import load_label_history
from teaapp.prediction.preview import PhotoView
from teaapp.prediction.service import Prediction, build_prediction, is_rejected
from teaapp.reports.images import INLINE_THUMBNAIL_SIDE_PX, encode_image_uri
from teaapp.reports.templating import format_percent
from teaapp.storage.consensus import LabelEvent, LabelState, resolve_consensus
from teaapp.storage.repositories.tasks import Task
from teaapp.tasks.service import load_task
from teaapp.vision.config import DEFAULT_MASK_CONFIG, MaskConfig
from teaapp.vision.decoding import DecodedPhoto
from teaapp.vision.measurements import measure_browning
from teaapp.vision.overlay import draw_hatching
from teaapp.web.dependencies import PageContext

HEATMAP_SIDE_PX = 256  # the map is smooth, so the browser can enlarge it


class RenderedMasks(BaseModel):
    """The data URI of each mask step, and the HTML of what was measured on those masks."""

    images: dict[str, str]
    measurements: str
    figures: str


class RenderedHeatmap(BaseModel):
    """An RGBA layer as a data URI, with a `note` if it is fully transparent."""

    image: str
    note: str


@dataclass(frozen=True)
class PhotoAnalysis:
    """A photo's prediction and labels. `result` and `prediction` are None without a model."""

    name: str
    task: Task
    photo: DecodedPhoto
    result: InferenceResult | None
    prediction: Prediction | None
    history: list[LabelEvent]
    label_state: LabelState
    label: str | None

    @classmethod
    def from_view(cls, context: PageContext, view: PhotoView, name: str) -> Self:
        """Run the task's model on the photo, or reuse its cached result, and load the labels."""
        result = view.get_inference_result()
        photo = result.preprocessed.photo if result else view.compute_masks(DEFAULT_MASK_CONFIG)[0]
        prediction = build_prediction(result, name) if result else None
        task = load_task(context.workspace, context.task_name)
        history = load_label_history(context.workspace, context.task_name, view.path)
        return cls(name, task, photo, result, prediction, history, *resolve_consensus(history))

    @property
    def suggested_classes(self) -> list[str]:
        """The classes to offer for confirmation: the predicted one, or a safe family's two."""
        if self.label or not self.prediction:
            return []
        if family := self.prediction.family_prediction:
            return list(family.candidates)
        return [self.prediction.label] if self.prediction.label else []

    @property
    def credible_range(self) -> tuple[str, str] | None:
        """The first and last likely class, if the classes are ordered and a leaf was measured."""
        result = self.result
        probabilities = self.prediction.probabilities if self.prediction else None
        if result and probabilities and result.model.card.ordered and result.preprocessed.browning:
            return compute_credible_range(probabilities)
        return None


def render_answer(context: PageContext, analysis: PhotoAnalysis) -> str:
    """Render the answer card."""
    message = analysis.prediction.message if analysis.prediction else None
    if analysis.result and message == codes.LOW_CONFIDENCE:
        message = _describe_low_confidence(context, analysis.result)
    return context.render("read/answer", analysis=analysis, message=message)


def render_tile(context: PageContext, analysis: PhotoAnalysis) -> str:
    """Render the content of the photo's button in the strip."""
    thumbnail = encode_image_uri(analysis.photo.pixels, INLINE_THUMBNAIL_SIDE_PX)
    return context.render("read/tile", analysis=analysis, thumbnail=thumbnail)


def render_masks(context: PageContext, view: PhotoView, mask_config: MaskConfig) -> RenderedMasks:
    """Render the mask steps. The answer's figures are measured here, to agree with the masks."""
    result = view.get_inference_result()
    _, masks = view.compute_masks(mask_config)
    browning = measure_browning(masks)
    is_photo_rejected = result is not None and is_rejected(result)
    figures = ""
    # The figures of a center crop, as of a leaf on the bush, would describe all the foliage.
    if result and browning and not is_photo_rejected and not result.preprocessed.roi.is_center_crop:
        preprocessing = result.model.card.preprocessing
        if preprocessing.roi_kind == "leaf":
            is_adjusted = mask_config != preprocessing.mask_config
            figures = context.render("read/figures", browning=browning, is_adjusted=is_adjusted)
    steps = masks.render_steps() | {"highlighted": draw_hatching(masks.highlighted, masks.cleaned)}
    return RenderedMasks(
        images={step: encode_image_uri(image) for step, image in steps.items()},
        measurements=context.render(
            "read/measurements", browning=browning, is_rejected=is_photo_rejected
        ),
        figures=figures,
    )


def render_heatmap(
    context: PageContext, result: InferenceResult, label: str, method: str
) -> RenderedHeatmap:
    """Render the evidence for the class `label`, by the explanation `method`."""
    layer = render_explanation(result, label, method, HEATMAP_SIDE_PX)
    note = Message(
        "The heat map is empty, because no part of this photo points to %(name)s.",
        {"name": context.get_class_title(label)},
    )
    is_empty = not layer[..., 3].any()
    return RenderedHeatmap(
        image=encode_image_uri(layer), note=context.translate(note) if is_empty else ""
    )


def format_below_threshold(probability: float, threshold: float) -> str:
    """Format `probability` as a percentage that does not round up to `threshold`."""
    if format_percent(probability) != format_percent(threshold):
        return format_percent(probability)
    return f"{math.floor(1000 * probability) / 1000:.1%}"


def _describe_low_confidence(context: PageContext, result: InferenceResult) -> Message:
    threshold = get_abstention_thresholds(
        result.selected_model.card, cluttered=not result.preprocessed.segmentation.is_clear
    ).min_confidence
    return Message(
        "%(name)s is the most likely, at %(probability)s, but the model answers only from "
        "%(threshold)s. Check by eye, or photograph another from the same lot.",
        {
            "name": context.get_class_title(result.top_class),
            "probability": format_below_threshold(max(result.probabilities.values()), threshold),
            "threshold": format_percent(threshold),
        },
    )
