"""The accuracy, calibration and abstention rates of the disease model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.quality.figures import Row, format_mean, format_proportion
from benchmarks.quality.scenes import composite_on_surface, downscale_photo
from teaapp.concurrency import parallel_map
from teaapp.datasets.directories import list_photo_paths
from teaapp.datasets.entries import DatasetEntry
from teaapp.inference.abstention import check_abstention
from teaapp.inference.cam import compute_input_heatmap, compute_photo_heatmap
from teaapp.inference.head import LinearHead
from teaapp.inference.pipeline import InferenceResult, run_inference
from teaapp.inference.predictor import Model
from teaapp.studies.corruptions import CORRUPTIONS, apply_corruption
from teaapp.training.metrics import compute_calibration_error
from teaapp.vision.decoding import decode_photo, resize_image
from teaapp.vision.roi import BACKGROUND_COLOR


@dataclass(frozen=True)
class _Outcome:
    photo: DatasetEntry
    top_class: str
    is_ok: bool
    is_correct: bool  # false if rejected
    confidence: float


@dataclass(frozen=True)
class _Diagnostics:
    is_ok_without_class: bool  # with the photo's class removed from the model
    photo_heat_in_leaf: float  # the fraction of the displayed heat map that is inside the leaf
    input_heat_in_leaf: float  # the same before the background is faded


def measure_predictions(
    model: Model, data_directory: Path, photos: Sequence[DatasetEntry], coffee_paths: Sequence[Path]
) -> Iterator[Row]:
    """Yield the rows of the table in docs/disease.md."""

    def predict_photos(
        entries: Sequence[DatasetEntry], transform: Callable[[bytes], bytes]
    ) -> list[_Outcome]:
        return list(
            parallel_map(
                lambda photo: _build_outcome(
                    photo, run_inference(model, transform(photo.path.read_bytes()))
                ),
                entries,
            )
        )

    def predict_with_diagnostics(photo: DatasetEntry) -> tuple[_Outcome, _Diagnostics]:
        result = run_inference(model, photo.path.read_bytes())
        return _build_outcome(photo, result), _compute_diagnostics(photo, result)

    clean_outcomes, diagnostics = zip(*parallel_map(predict_with_diagnostics, photos), strict=True)
    on_paper = predict_photos(photos, partial(composite_on_surface, surface="paper"))
    for source in sorted({photo.source_directory for photo in photos}):
        for condition, outcomes in (
            ("", clean_outcomes),
            (", on a random simulated paper", on_paper),
        ):
            outcome_flags = (
                outcome.is_correct
                for outcome in outcomes
                if outcome.photo.source_directory == source
            )
            yield f"Accuracy, {source.title()}{condition}", format_proportion(outcome_flags)

    # Only six camera originals are available, so the 768 px photos substitute for them.
    large = [
        outcome
        for outcome in clean_outcomes
        if decode_photo(outcome.photo.path.read_bytes(), long_side_px=64).original_long_side_px
        >= 768
    ]
    small = predict_photos(
        [outcome.photo for outcome in large], partial(downscale_photo, long_side_px=256)
    )
    for long_side_px, outcomes in ((768, large), (256, small)):
        yield (
            f"Accuracy, the 768 px photos at {long_side_px} px",
            format_proportion(outcome.is_correct for outcome in outcomes),
        )
    originals = [path.read_bytes() for path in list_photo_paths(data_directory / "full_size")]
    is_same_class = (
        run_inference(model, original).top_class
        == run_inference(model, downscale_photo(original, 256)).top_class
        for original in originals
    )
    yield "13 MP originals with the same class at 256 px", format_proportion(is_same_class)

    kenyan_photos = [photo for photo in photos if photo.source_directory == "kenya"]
    for name in CORRUPTIONS:
        outcomes = predict_photos(kenyan_photos, partial(apply_corruption, corruption=name))
        accuracy = format_proportion(outcome.is_correct for outcome in outcomes)
        confident_error_count = sum(
            outcome.is_ok and not outcome.is_correct for outcome in outcomes
        )
        yield (
            f"Accuracy, Kenya, {name}",
            f"{accuracy}; {confident_error_count} wrong and `ok`",
        )

    yield "Tea leaves answered `ok`", format_proportion(outcome.is_ok for outcome in clean_outcomes)
    yield (
        "Accuracy among them",
        format_proportion(outcome.is_correct for outcome in clean_outcomes if outcome.is_ok),
    )
    yield "Calibration error, 15 bins", _format_calibration_error(clean_outcomes)
    ood_paths_by_name = {
        "Everyday photos": list_photo_paths(data_directory / "not_tea"),
        "Coffee leaves": coffee_paths,
        "Shoots on the bush": list_photo_paths(data_directory / "on_the_bush"),
    }
    for name, paths in ood_paths_by_name.items():
        statuses = parallel_map(
            lambda path: check_abstention(run_inference(model, path.read_bytes()))[0], paths
        )
        yield f"{name} answered `ok`", format_proportion(status == "ok" for status in statuses)
    disease_diagnostics = [
        diagnostic
        for diagnostic, photo in zip(diagnostics, photos, strict=True)
        if photo.label != "healthy"
    ]
    yield (
        "A disease left out, answered `ok`",
        format_proportion(diagnostic.is_ok_without_class for diagnostic in disease_diagnostics),
    )
    yield (
        "Heat inside the leaf, as drawn (%)",
        format_mean((100 * diagnostic.photo_heat_in_leaf for diagnostic in diagnostics), 1),
    )
    yield (
        "The same, before it is faded (%)",
        format_mean((100 * diagnostic.input_heat_in_leaf for diagnostic in diagnostics), 1),
    )


def _build_outcome(photo: DatasetEntry, result: InferenceResult) -> _Outcome:
    status = check_abstention(result)[0]
    is_correct = status != "rejected" and result.top_class == photo.label
    return _Outcome(
        photo, result.top_class, status == "ok", is_correct, result.probabilities[result.top_class]
    )


def _compute_diagnostics(photo: DatasetEntry, result: InferenceResult) -> _Diagnostics:
    reduced_model = _remove_class(result.model, photo.label)
    photo_heatmap = compute_photo_heatmap(result, result.top_class)
    foreground = (result.input_image != BACKGROUND_COLOR).any(2)
    input_heatmap = resize_image(
        compute_input_heatmap(result, result.top_class).astype(np.float32), foreground.shape
    )
    return _Diagnostics(
        check_abstention(replace(result, model=reduced_model, selected_model=reduced_model))[0]
        == "ok",
        photo_heatmap[result.preprocessed.roi.mask].sum() / photo_heatmap.sum(),
        input_heatmap[foreground].sum() / input_heatmap.sum(),
    )


def _remove_class(model: Model, label: str) -> Model:
    """Return the shipped model without `label` in its head or its reference set."""
    assert model.network.reference_set
    classes = model.card.classes
    class_index = classes.index(label)
    return replace(
        model,
        head_classes=classes[:class_index] + classes[class_index + 1 :],
        head=LinearHead(
            np.delete(model.head.weight, class_index, 0), np.delete(model.head.bias, class_index)
        ),
        reference_embeddings=model.reference_embeddings[
            model.network.reference_set.labels != class_index
        ],
    )


def _format_calibration_error(outcomes: Sequence[_Outcome]) -> str:
    """Format the error with a bootstrap interval, which resampling biases upwards."""
    confidence_outcomes = [
        (outcome.confidence, outcome.top_class == outcome.photo.label) for outcome in outcomes
    ]
    resamples = np.random.default_rng(0).integers(
        len(confidence_outcomes), size=(500, len(confidence_outcomes))
    )
    low, high = np.quantile(
        [
            compute_calibration_error([confidence_outcomes[index] for index in indices])
            for indices in resamples
        ],
        [0.025, 0.975],
    )
    return f"{compute_calibration_error(confidence_outcomes):.3f} ({low:.3f} to {high:.3f})"
