"""The fine-tuning job, which produces a new network for `train_head` to fit a head on."""

import json
import math
import shutil
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
import torch

from teaapp.files.atomic import write_atomic
from teaapp.inference.artifacts import ModelFiles
from teaapp.inference.torch_loader import load_module
from teaapp.jobs.finetune_plan import FineTuningPlan
from teaapp.jobs.snapshot import TrainingSnapshot
from teaapp.jobs.train_head import BaseNetwork
from teaapp.models.feature_cache import preprocess_examples
from teaapp.models.onnx_graph import build_onnx_graph
from teaapp.networks.base import Classifier
from teaapp.networks.export import export_weights
from teaapp.networks.registry import ITERATIONVIT_8, is_transformer
from teaapp.progress import ProgressCallback
from teaapp.serialization import compute_digest
from teaapp.storage.repositories.versions import generate_version_name, get_pretrained_files
from teaapp.storage.workspace import Workspace
from teaapp.training.augmentation import PackedRegion
from teaapp.training.early_stopping import CurveCallback, EarlyStopping
from teaapp.training.finetune import (
    DEFAULT_COLOR_JITTER,
    ORDINAL_COLOR_JITTER,
    AugmentedSampler,
    evaluate_network,
    extract_head,
    fine_tune,
    fine_tune_with_replay,
    initialize_network,
)
from teaapp.training.trainer import TrainingConfig
from teaapp.vision.roi import build_model_input

DEFAULT_EPOCH_COUNT = 10
REPLAY_EPOCH_COUNT = 12
MIN_STEP_COUNT = 150  # so that a few photos still get enough updates
MIN_VALIDATION_INTERVAL_STEPS = 15
BATCH_SIZE = 16
# See `TrainingConfig` for these two.
UNFROZEN_STEP_FRACTION = 0.15
LOW_RESOLUTION_STEP_FRACTION = 0.5
REPLAY_LEARNING_RATE = 6e-4
NEW_CLASS_BIAS = -4.0  # initial bias of a class that the shipped head lacks
PREPROCESSING_PROGRESS_FRACTION = 0.05  # of the progress bar


def run_fine_tuning(
    workspace: Workspace,
    snapshot: TrainingSnapshot,
    plan: FineTuningPlan,
    epoch_count: int | None,
    checkpoint_directory: Path,
    progress: ProgressCallback,
    report_curve: CurveCallback,
) -> BaseNetwork:
    """Fine-tune according to `plan`, resuming from a checkpoint if any, and write the model files.

    With `epoch_count` None, it trains for the default number of epochs and at least
    `MIN_STEP_COUNT` steps.
    """
    preprocessing = plan.preprocessing
    pretrained_card = plan.pretrained_model.load_card()
    # A checkpoint is valid only for the classes and settings that it was created with.
    checkpoint_path = checkpoint_directory / compute_digest(
        plan.classes, preprocessing, pretrained_card.version
    )
    is_validation_by_id = _load_or_create_split(
        snapshot, plan, checkpoint_path.with_suffix(".photos")
    )
    used_mask = np.array(
        [example.photo_id in is_validation_by_id for example in snapshot.labelled_examples]
    )
    examples = list(compress(snapshot.labelled_examples, used_mask))
    labels = plan.labels[used_mask]
    regions = []
    validation_mask = np.array([is_validation_by_id[example.photo_id] for example in examples])
    for _, region in preprocess_examples(
        workspace,
        examples,
        preprocessing,
        lambda preprocessed: PackedRegion.from_roi(preprocessed.roi),
    ):
        regions.append(region)
        progress(PREPROCESSING_PROGRESS_FRACTION * len(regions) / len(examples))
    color_jitter = ORDINAL_COLOR_JITTER if snapshot.task.ordered else DEFAULT_COLOR_JITTER
    sampler = AugmentedSampler(
        list(compress(regions, ~validation_mask)),
        labels[~validation_mask],
        preprocessing,
        color_jitter,
    )
    # Patch size 8 has four times as many tokens.
    batch_size = BATCH_SIZE // 4 if plan.arch == ITERATIONVIT_8 else BATCH_SIZE
    default_epoch_count = REPLAY_EPOCH_COUNT if plan.reference_set else DEFAULT_EPOCH_COUNT
    step_count = math.ceil(len(sampler.labels) * (epoch_count or default_epoch_count) / batch_size)
    step_count = step_count if epoch_count else max(step_count, MIN_STEP_COUNT)

    if plan.reference_set:
        network = _load_with_extended_classifier(plan.pretrained_model, len(plan.classes))
        train = partial(
            fine_tune_with_replay,
            network,
            sampler,
            plan.reference_set,
            TrainingConfig(step_count, batch_size, REPLAY_LEARNING_RATE),
        )
    else:
        network = initialize_network(plan.arch, len(plan.classes), plan.pretrained_model, sampler)
        use_low_resolution = step_count > 2 * MIN_STEP_COUNT and not is_transformer(plan.arch)
        low_resolution_fraction = LOW_RESOLUTION_STEP_FRACTION if use_low_resolution else 0.0
        config = TrainingConfig(
            step_count,
            batch_size,
            unfrozen_step_fraction=UNFROZEN_STEP_FRACTION,
            low_resolution_step_fraction=low_resolution_fraction,
        )
        train = partial(fine_tune, network, sampler, config)
    validation_regions = list(compress(regions, validation_mask))
    images = [build_model_input(region.to_roi(), preprocessing) for region in validation_regions]
    validate = partial(
        evaluate_network,
        network,
        images,
        [region.is_center_crop for region in validation_regions],
        labels[validation_mask],
    )
    validation_interval = max(MIN_VALIDATION_INTERVAL_STEPS, len(sampler.labels) // batch_size)
    early_stopping = EarlyStopping(
        network,
        validate if validation_regions else None,
        step_count=step_count,
        validation_interval_steps=validation_interval,
        checkpoint_path=checkpoint_path,
        report_curve=report_curve,
    )
    train(
        checkpoint_path=checkpoint_path,
        progress=lambda fraction: progress(
            PREPROCESSING_PROGRESS_FRACTION + (1 - PREPROCESSING_PROGRESS_FRACTION) * fraction
        ),
        should_stop=early_stopping,
    )
    early_stopping.restore_best_weights()

    training_data = (
        f"{pretrained_card.version}, fine-tuned for {early_stopping.completed_step_count} of "
        f"{step_count} steps, in batches of {batch_size}, on {len(sampler.labels)} photos of the "
        f"task {snapshot.task.name}."
    )
    files = _write_network(workspace, snapshot.task.name, plan, network, training_data)
    return BaseNetwork(files, frozenset(is_validation_by_id), is_new=True)


def _write_network(
    workspace: Workspace,
    task_name: str,
    plan: FineTuningPlan,
    network: Classifier,
    training_data: str,
) -> ModelFiles:
    """Write `network` under a new version name. `training_data` describes the run for its card."""
    pretrained_card = plan.pretrained_model.load_card()
    classes = plan.classes
    fallback = None
    tensors = export_weights(network) | extract_head(network).to_tensors()
    if plan.reference_set:
        classes = pretrained_card.classes
        fallback = plan.pretrained_model.copy_to(workspace.model_directory).name
        tensors |= plan.reference_set.to_tensors()
    card = pretrained_card.replace_fields(
        version=generate_version_name(task_name),
        arch=plan.arch,
        classes=classes,
        fallback=fallback,
        preprocessing=plan.preprocessing,
        thresholds=get_pretrained_files(task_name).load_card().thresholds,
        synthetic_only=False,
        training_data=training_data,
        metrics={},
    )
    files = ModelFiles(workspace.model_directory, card.version)
    files.write_model(card, tensors, build_onnx_graph(network, card))
    return files


def _load_or_create_split(
    snapshot: TrainingSnapshot, plan: FineTuningPlan, path: Path
) -> dict[int, bool]:
    """Map the id of each photo that the run uses to whether it is in the validation set.

    The split is saved at `path`, so that a resumed run ignores labels added meanwhile. If half of
    its photos are gone, the split and the checkpoints are discarded.
    """
    photo_ids = [example.photo_id for example in snapshot.labelled_examples]
    is_validation_by_id: dict[int, bool] = (
        dict(json.loads(path.read_bytes())) if path.exists() else {}
    )
    if (
        sum(photo_id in is_validation_by_id for photo_id in photo_ids)
        <= len(is_validation_by_id) / 2
    ):
        is_validation_by_id = dict(
            compress(zip(photo_ids, plan.validation_mask.tolist(), strict=True), ~plan.test_mask)
        )
        shutil.rmtree(path.parent, ignore_errors=True)
        write_atomic(path, json.dumps(list(is_validation_by_id.items())).encode())
    return is_validation_by_id


@torch.no_grad()
def _load_with_extended_classifier(files: ModelFiles, class_count: int) -> Classifier:
    """Load the network, extending its classifier to `class_count` rows."""
    network = load_module(files)
    original = network.classifier
    network.classifier = torch.nn.Linear(original.in_features, class_count)
    network.classifier.weight.zero_()[: original.out_features] = original.weight
    network.classifier.bias.fill_(NEW_CLASS_BIAS)[: original.out_features] = original.bias
    return network
