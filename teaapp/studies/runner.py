"""Training and evaluating experiments. Weights and results are saved, so a study can resume."""

import json
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from teaapp.array_types import FloatArray, IndexArray
from teaapp.files.atomic import write_atomic
from teaapp.i18n.messages import UserError
from teaapp.inference.head import softmax
from teaapp.networks.base import Classifier
from teaapp.progress import ProgressCallback
from teaapp.serialization import compute_digest
from teaapp.studies import networks
from teaapp.studies.dataset import StudyDataset
from teaapp.studies.experiments import Experiment
from teaapp.studies.recipes import (
    COPIES_PER_PHOTO,
    TRAINING_RECIPES,
    AugmentedCopySampler,
    create_augmented_copy,
    create_leaky_split,
)
from teaapp.training.finetune import AugmentedSampler, fine_tune, forward_in_batches
from teaapp.training.metrics import compute_scores
from teaapp.training.trainer import SampleFunction, get_loader_worker_count

ExperimentResult = dict[str, float]
HEALTHY_CLASS = "healthy"
COLOR_JITTER = 0.5


@dataclass(frozen=True)
class ExperimentRunner:
    """Runs experiments on `dataset`, caching them in `output_directory/runs`."""

    dataset: StudyDataset
    output_directory: Path
    color_jitter: float  # see `augment_roi`
    epoch_fraction: float = 1.0  # of each recipe's epochs
    from_scratch: bool = False  # random initial weights, which need no download

    def load_result(self, experiment: Experiment) -> ExperimentResult | None:
        """Return the saved result of `experiment`, or None if it has not finished."""
        path = self._build_path(experiment, ".json")
        return json.loads(path.read_bytes()) if path.exists() else None

    def run_experiment(
        self, experiment: Experiment, progress: ProgressCallback
    ) -> ExperimentResult:
        """Return the saved result, or else train, evaluate and save it."""
        if result := self.load_result(experiment):
            return result
        network = self.train_network(experiment, progress)
        dataset = self.dataset
        if experiment.recipe == "leaking":
            inputs = dataset.build_inputs(np.arange(len(dataset.labels)), experiment)
            indices, copy_numbers = np.divmod(
                create_leaky_split(len(inputs), experiment.seed)[1], COPIES_PER_PHOTO
            )
            images = [
                create_augmented_copy(inputs[i], copy_number)
                for i, copy_number in zip(indices, copy_numbers, strict=True)
            ]
        else:
            indices = dataset.get_evaluation_indices(experiment)
            images = dataset.build_inputs(indices, experiment)
        logits = forward_in_batches(network, images)
        true_labels = dataset.labels[indices]
        result = (
            self._score_across_sources(experiment.source_pair, logits, true_labels)
            if experiment.source_pair
            else _score_logits(logits, true_labels)
        )
        write_atomic(self._build_path(experiment, ".json"), json.dumps(result).encode())
        return result

    def train_network(
        self, experiment: Experiment, progress: ProgressCallback = lambda _: None
    ) -> Classifier:
        """Return the trained network, resuming from its checkpoint if there is one."""
        experiment = experiment.training_experiment
        dataset = self.dataset
        indices = (
            np.arange(len(dataset.labels))
            if experiment.recipe == "leaking"
            else dataset.get_train_indices(experiment)
        )
        labels = dataset.labels[indices]
        sample_count = len(indices)
        sampler = AugmentedSampler(
            dataset.load_regions(indices, experiment),
            labels,
            dataset.get_preprocessing(experiment),
            self.color_jitter,
        )
        sample: SampleFunction = sampler
        if experiment.recipe != "ours":
            is_leaky = experiment.recipe == "leaking"
            jitter = COLOR_JITTER if experiment.recipe == "tgsr" else 0.0
            copy_indices = (
                create_leaky_split(sample_count, experiment.seed)[0]
                if is_leaky
                else np.arange(COPIES_PER_PHOTO * sample_count)
            )
            sample = AugmentedCopySampler(
                dataset.build_inputs(indices, experiment), labels, copy_indices, jitter
            )
            sample_count = len(copy_indices)
        network = self._create_network(experiment, sampler)
        config = TRAINING_RECIPES[experiment.recipe].build_training_config(
            sample_count, self.epoch_fraction, experiment.seed
        )
        if config.optimizer != "adamw":
            network.requires_grad_(True)  # the papers freeze nothing
        checkpoint_path = self._build_path(experiment, ".safetensors")
        fine_tune(
            network,
            sample,
            config,
            checkpoint_path=checkpoint_path,
            progress=progress,
            worker_count=get_loader_worker_count(),
        )
        return network

    def measure_costs(self, network_name: str) -> ExperimentResult:
        """Measure on an input of median leaf area, since IterationVIT's cost depends on it."""
        indices = self.dataset.get_evaluation_indices(Experiment(network_name))
        inputs = self.dataset.build_inputs(
            indices[:: 1 + len(indices) // 15], Experiment(network_name)
        )
        inputs.sort(key=lambda image: np.count_nonzero(image != image[0, 0]))
        return networks.measure_network_costs(
            network_name, len(self.dataset.classes), inputs[len(inputs) // 2]
        )

    def _create_network(self, experiment: Experiment, sampler: AugmentedSampler) -> Classifier:
        class_count = len(self.dataset.classes)
        if self.from_scratch or self._build_path(experiment, ".safetensors").exists():
            return networks.create_random_network(experiment.network, class_count, experiment.seed)
        # includes the Hub's and urllib's errors
        try:
            return networks.create_pretrained_network(
                experiment.network, class_count, sampler, experiment.seed
            )
        except OSError as error:
            raise UserError(
                "The weights of %(name)s could not be downloaded: %(cause)s",
                name=experiment.network,
                cause=str(error).partition("\n")[0],
            ) from error

    def _score_across_sources(
        self, pair: tuple[str, str], logits: FloatArray, true_labels: IndexArray
    ) -> ExperimentResult:
        shared_classes = self.dataset.find_shared_classes(pair)
        shared_mask = np.isin(true_labels, shared_classes)
        result = _score_logits(
            logits[shared_mask][:, shared_classes],
            np.searchsorted(shared_classes, true_labels[shared_mask]),
        )
        is_healthy = np.array(self.dataset.classes) == HEALTHY_CLASS
        if is_healthy[shared_classes].any():  # balanced, since healthy leaves are a minority
            result["healthy or not"] = balanced_accuracy_score(
                is_healthy[true_labels], is_healthy[logits.argmax(1)]
            )
        return result

    def _build_path(self, experiment: Experiment, suffix: str) -> Path:
        settings = (
            self.dataset.digest,
            self.color_jitter,
            self.epoch_fraction,
            self.from_scratch,
            astuple(experiment),
        )
        digest = compute_digest(*settings)[:12]
        return self.output_directory / "runs" / f"{experiment.network}-{digest}{suffix}"


def _score_logits(logits: FloatArray, true_labels: IndexArray) -> ExperimentResult:
    names = [str(index) for index in range(logits.shape[1])]
    scores = compute_scores(
        list(map(str, true_labels)), list(map(str, logits.argmax(1))), names, ordered=False
    )
    present_classes = np.unique(true_labels)
    probabilities = softmax(logits)
    areas = [
        roc_auc_score(true_labels == class_index, probabilities[:, class_index])
        for class_index in present_classes
        if len(present_classes) > 1
    ]
    return {
        "photos": scores.photo_count,
        "accuracy": scores.accuracy,
        "low": scores.accuracy_interval[0],
        "high": scores.accuracy_interval[1],
        "precision": scores.precision,
        "recall": scores.recall,
        "F1": scores.f1,
    } | ({"AUC": float(np.mean(areas))} if areas else {})
