"""Predictions for photo files. This module stores nothing."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from teaapp.concurrency import parallel_map
from teaapp.datasets.directories import list_photo_paths
from teaapp.i18n.messages import Message, UserError
from teaapp.inference.abstention import PredictionStatus, check_abstention
from teaapp.inference.pipeline import InferenceResult, run_inference
from teaapp.inference.predictor import Model
from teaapp.prediction.families import FamilyPrediction, find_safe_family
from teaapp.vision.decoding import read_photo_file

ROUNDING_DIGITS = 6


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """The result for one photo, as `--json` and `/predict` report it: see docs/commands.md."""

    file: str
    status: PredictionStatus
    label: str | None = None
    family: str | None = None
    family_prediction: FamilyPrediction | None = None  # if the family is safe and no class is
    probabilities: dict[str, float] | None = None
    leaf_fraction: float | None = None
    affected_fraction: float | None = None
    model_version: str
    message: Message | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the fields under their public JSON keys."""
        return {
            "file": self.file,
            "status": self.status,
            "label": self.label,
            "family": self.family,
            "probabilities": self.probabilities,
            "leaf_share": self.leaf_fraction,
            "affected_share": self.affected_fraction,
            "model": self.model_version,
            "message": str(self.message) if self.message else None,
        }


def build_prediction(result: InferenceResult, name: str) -> Prediction:
    """Apply the abstention rules to `result`. `name` is the file name to report."""
    status, message = check_abstention(result)
    label = result.top_class if status == "ok" else None
    safe_family = find_safe_family(result, message)
    browning = None if status == "rejected" else result.preprocessed.browning
    probabilities = {
        class_name: round(probability, ROUNDING_DIGITS)
        for class_name, probability in result.probabilities.items()
    }
    return Prediction(
        file=name,
        status=status,
        label=label,
        family=safe_family.name if safe_family else result.model.families.get_family(label),
        family_prediction=safe_family,
        probabilities=None if status == "rejected" else probabilities,
        leaf_fraction=round(browning.leaf_fraction, ROUNDING_DIGITS) if browning else None,
        affected_fraction=round(browning.affected_fraction, ROUNDING_DIGITS) if browning else None,
        model_version=result.model.card.version,
        message=safe_family.build_message() if safe_family else message,
    )


def is_rejected(result: InferenceResult) -> bool:
    """Return whether the photo is rejected, and so gets no measurement, heat map or diagnosis."""
    return check_abstention(result)[0] == "rejected"


def predict_file(model: Model, path: Path, name: str) -> tuple[Prediction, InferenceResult | None]:
    """Predict for one file. An unreadable file gives the status `error` and no result."""
    try:
        result = run_inference(model, read_photo_file(path))
        return build_prediction(result, name), result
    except UserError as error:
        return _build_error_prediction(model, name, error.message), None


def predict_paths(model: Model, paths: Iterable[str]) -> Iterator[Prediction]:
    """Yield a prediction for each file, and for each photo below each directory, in order."""

    def predict_path(name: str) -> Prediction:
        if Path(name).is_dir():
            return _build_error_prediction(model, name, Message("The folder holds no photos."))
        return predict_file(model, Path(name), name)[0]

    return parallel_map(
        predict_path, (name for path_name in paths for name in _expand_directory(path_name))
    )


def _expand_directory(path_name: str) -> list[str]:
    photo_paths = list_photo_paths(Path(path_name)) if Path(path_name).is_dir() else []
    return [str(path) for path in photo_paths] or [path_name]


def _build_error_prediction(model: Model, name: str, cause: Message) -> Prediction:
    return Prediction(
        file=name,
        status="error",
        model_version=model.card.version,
        message=cause.with_file_name(name),
    )
