"""Running a model on one photo: preprocessing, features and class probabilities."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from teaapp.inference.extractors import NetworkOutput
from teaapp.inference.predictor import Model
from teaapp.inference.preprocessing import PreprocessedImage, preprocess_image

MIN_RANGE_PROBABILITY = 0.9


@dataclass(frozen=True)
class InferenceResult(NetworkOutput):
    """The output of one model for one photo, with everything that its heat maps need."""

    model: Model
    selected_model: Model  # the router's choice: `model` or its fallback
    preprocessed: PreprocessedImage

    @cached_property
    def probabilities(self) -> dict[str, float]:
        """The probability of each class of `model`."""
        probabilities = self.model.predict_probabilities(self.selected_model, self.features)
        return dict(zip(self.model.classes, probabilities.tolist(), strict=True))

    @property
    def top_class(self) -> str:
        """The class with the highest probability."""
        return max(self.probabilities, key=self.probabilities.__getitem__)

    def find_head_index(self, label: str) -> int | None:
        """Return the selected head's highest-scoring row for `label`, or None if it has none."""
        logits = self.selected_model.head.compute_logits(self.features)
        label_rows = [row for row in range(len(logits)) if self.model.head_classes[row] == label]
        return max(label_rows, key=logits.__getitem__, default=None)


def run_inference(model: Model, data: bytes, *, all_features: bool = False) -> InferenceResult:
    """Decode and preprocess a photo file's bytes, then call `run_inference_on_preprocessed`."""
    return run_inference_on_preprocessed(
        model, preprocess_image(data, model.card.preprocessing), all_features=all_features
    )


def run_inference_on_preprocessed(
    model: Model, preprocessed: PreprocessedImage, *, all_features: bool = False
) -> InferenceResult:
    """Extract features, and route the photo to `model` or its fallback.

    `all_features` also computes the features that `model` ignores, which the feature cache needs.
    """
    preprocessing = model.card.preprocessing
    output = model.network.extract_features(
        preprocessed,
        preprocessing,
        skip_generic_features=model.skip_generic_features and not all_features,
    )
    selected_model = model
    if model.fallback and not model.compute_routing_mask(output.features, output.generic_features):
        selected_model = model.fallback
        if selected_model.network is not model.network:
            output = selected_model.network.extract_features(preprocessed, preprocessing)
    return InferenceResult(
        **vars(output), model=model, selected_model=selected_model, preprocessed=preprocessed
    )


def compute_credible_range(probabilities: dict[str, float]) -> tuple[str, str]:
    """Return the first and last class of a range of ordered classes.

    The range starts as the top class and its neighbors, and grows until its total probability
    reaches `MIN_RANGE_PROBABILITY`.
    """
    classes = list(probabilities)
    masses = np.array(list(probabilities.values()))
    top_index = int(masses.argmax())
    low = max(0, top_index - 1)
    high = min(len(classes) - 1, top_index + 1)
    while masses[low : high + 1].sum() < MIN_RANGE_PROBABILITY:
        if masses[:low].sum() > masses[high + 1 :].sum():
            low -= 1
        else:
            high += 1
    return classes[low], classes[high]
