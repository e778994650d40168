"""The disease model's card: training data, credit, licence and metrics."""

from collections.abc import Sequence
from typing import Any

from teaapp.datasets.entries import DatasetEntry
from teaapp.inference.artifacts import AbstentionThresholds, ModelCard
from teaapp.inference.predictor import Model
from teaapp.networks.registry import ITERATIONVIT
from teaapp.prediction.evaluation import evaluate_model
from teaapp.recipes.release import BuildContext
from teaapp.studies.dataset import StudyDataset
from teaapp.studies.experiments import Experiment
from teaapp.studies.runner import ExperimentRunner
from teaapp.training.finetune import DEFAULT_COLOR_JITTER
from teaapp.vision.config import PreprocessingConfig

CROSS_SOURCE_EPOCH_FRACTION = 0.3  # of a study's ten epochs
SOURCE_CREDITS = {
    "kenya": "Kenyan photos: Kimutai and Förster, 2022, doi 10.17632/j32xdt2ff5.2, CC BY 4.0 "
    "(one mirror says CC BY-SA 4.0).",
    "india": "Indian photos: Datta, Kaggle saikatdatta1994/tea-leaf-disease, CC BY-NC 4.0.",
}
PRETRAINING_CREDIT = "Started from DINOv2-S (Meta AI, Apache-2.0)."


def build_disease_card(
    version: str,
    classes: tuple[str, ...],
    preprocessing: PreprocessingConfig,
    thresholds: AbstentionThresholds,
    photo_count: int,
    sources: Sequence[str],
) -> ModelCard:
    """Return the card, without metrics. The credit and the licence depend on `sources`."""
    return ModelCard(
        version=version,
        arch=ITERATIONVIT,
        classes=classes,
        preprocessing=preprocessing,
        thresholds=thresholds,
        training_data=f"{photo_count} single leaves on paper, from the train split, "
        "with their authors' labels. "
        "The probabilities' scale and the limits were set part-way through, on a fifth of the "
        "groups that had been held out until then. The figures are for the test split, which no "
        "run saw. Those for a new garden come from three-epoch runs on one source alone.",
        credit=" ".join(
            [*(SOURCE_CREDITS.get(source, source) for source in sources), PRETRAINING_CREDIT]
        ),
        licence=("CC BY-NC 4.0: non-commercial use only." if "india" in sources else "CC BY 4.0.")
        + " The photos' licences are as third parties report them; the records were not opened.",
    )


def compute_test_metrics(
    model: Model, entries: Sequence[DatasetEntry], sources: Sequence[str]
) -> dict[str, Any]:
    """Return the card's metrics on the test split, overall and for each source."""
    metrics = {}
    for source in ("all", *sources):
        test_entries = [
            entry
            for entry in entries
            if entry.split == "test" and source in ("all", entry.source_directory)
        ]
        evaluation = evaluate_model(model, model.card.classes, test_entries)
        metrics[f"test, {source}"] = {
            "photos": evaluation.scores.photo_count,
            "accuracy": round(evaluation.scores.accuracy, 4),
            "95% interval": [round(bound, 4) for bound in evaluation.scores.accuracy_interval],
            "answered ok": evaluation.status_counts["ok"],
            "of them right": evaluation.correct_ok_count,
            "calibration error": round(evaluation.calibration_error, 4),
        }
    return metrics


def compute_cross_source_metrics(
    context: BuildContext, entries: Sequence[DatasetEntry], preprocessing: PreprocessingConfig
) -> dict[str, Any]:
    """Return the card's metrics for short runs trained on one source and tested on another."""
    dataset = StudyDataset(entries, preprocessing, "test")
    metrics = {}
    runner = ExperimentRunner(
        dataset,
        context.checkpoint_directory,
        DEFAULT_COLOR_JITTER,
        CROSS_SOURCE_EPOCH_FRACTION * context.recipe_fraction,
    )
    for pair in dataset.source_pairs:
        result = runner.run_experiment(Experiment(ITERATIONVIT, source_pair=pair), context.progress)
        metrics[f"to expect in a new garden: taught {pair[0]}, tested on {pair[1]}"] = {
            "photos of shared classes": result["photos"],
            "accuracy": round(result["accuracy"], 4),
            "95% interval": [round(result[bound], 4) for bound in ("low", "high")],
        } | {key: round(result[key], 4) for key in ["healthy or not"] if key in result}
    return metrics
