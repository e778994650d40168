"""The head training job: fitting a head on cached features, and testing it on held-out groups."""

from dataclasses import dataclass

import numpy as np

from teaapp.array_types import FloatArray, MaskArray
from teaapp.inference.artifacts import ModelCard, ModelFiles
from teaapp.inference.extractors import load_network
from teaapp.inference.head import is_cluttered, softmax
from teaapp.inference.predictor import load_model
from teaapp.jobs.cross_batch_validation import passes_cross_batch_validation
from teaapp.jobs.snapshot import TrainingSnapshot, get_reference_classes
from teaapp.models.feature_cache import FeatureCache, predict_probabilities
from teaapp.progress import ProgressCallback
from teaapp.storage.repositories.versions import (
    TrainingRecord,
    generate_version_name,
    get_pretrained_files,
)
from teaapp.storage.workspace import Workspace
from teaapp.training.adaptation import fit_adapted_head
from teaapp.training.features import FeatureBatch
from teaapp.training.linear_probe import FittedHead, HeadDataset, fit_linear_probe
from teaapp.training.ood_thresholds import build_reference_tensors, fit_abstention_thresholds
from teaapp.training.out_of_fold import OutOfFoldPredictions
from teaapp.training.promotion import (
    PairedPrediction,
    PromotionContext,
    PromotionDecision,
    decide_promotion,
)
from teaapp.training.splits import plan_cross_validation

MAX_RECENT_CORRECTIONS = 10


@dataclass(frozen=True)
class BaseNetwork:
    """The network whose features a head is fitted on."""

    files: ModelFiles
    # The photos that the network was trained on, which cannot be used to test it.
    training_photo_ids: frozenset[int] = frozenset()
    is_shipped: bool = False
    is_new: bool = False

    @classmethod
    def list_candidates(cls, snapshot: TrainingSnapshot) -> list["BaseNetwork"]:
        """Return the active model's network, preceded by a newer shipped one if there is any."""
        shipped = cls(get_pretrained_files(snapshot.task.name), is_shipped=True)
        record = snapshot.active_record
        if not snapshot.active_model_files:
            return [shipped]
        active = cls(
            snapshot.active_model_files.get_network_files(),
            record.network_photo_ids,
            is_shipped=not record.network_version,
        )
        is_outdated = (
            active.is_shipped
            and active.files.load_card().version != shipped.files.load_card().version
        )
        return [shipped, active] if is_outdated else [active]


@dataclass(frozen=True)
class CandidateModel:
    """A trained head that is not stored yet, with its promotion decision."""

    card: ModelCard
    tensors: dict[str, FloatArray]
    record: TrainingRecord
    decision: PromotionDecision


def train_head(
    workspace: Workspace,
    snapshot: TrainingSnapshot,
    base_network: BaseNetwork,
    progress: ProgressCallback,
) -> CandidateModel:
    """Fit and cross-validate a head on `base_network`, and decide on its promotion."""
    network = load_network(base_network.files)
    examples = snapshot.labelled_examples
    task = snapshot.task
    preprocessing = snapshot.build_preprocessing(network.card)
    head_classes = snapshot.list_head_classes(get_reference_classes(network))
    labels = snapshot.encode_labels(head_classes)
    photo_ids = np.array([example.photo_id for example in examples])
    batch = FeatureCache(workspace, network, preprocessing).extract_features(examples, progress)
    network_train_mask = np.isin(photo_ids, list(base_network.training_photo_ids))
    eligible_mask = ~np.isin(snapshot.group_ids, snapshot.group_ids[network_train_mask])
    fold_ids, test_mask, has_group_leakage = plan_cross_validation(
        examples, labels, snapshot.group_ids, eligible_mask
    )
    dataset = HeadDataset(
        batch.features,
        batch.generic_features,
        labels,
        len(head_classes),
        fold_ids,
        test_mask,
        _select_recent_corrections(snapshot),
    )
    fallback = (
        (base_network.files.get_fallback_files() or base_network.files)
        if network.reference_set
        else None
    )
    cross_batch_validated = False
    if fallback:
        fitted_head = _fit_head_with_fallback(
            workspace, snapshot, fallback, base_network, dataset, head_classes, batch, progress
        )
    else:
        ranks = (
            np.array([task.classes.index(name) for name in head_classes]) if task.ordered else None
        )
        fitted_head = fit_linear_probe(dataset, ranks)
        if ranks is not None:
            cross_batch_validated = passes_cross_batch_validation(
                snapshot, dataset, fitted_head, ranks, eligible_mask
            )

    out_of_fold = OutOfFoldPredictions(
        head_classes,
        photo_ids[test_mask],
        snapshot.group_ids[test_mask],
        labels[test_mask],
        fitted_head.probabilities,
    )
    out_of_fold = out_of_fold.remap_classes(task.resolve_class_name)
    predicted_names = [out_of_fold.classes[index] for index in out_of_fold.predicted_indices]
    candidate_labels = dict(zip(out_of_fold.photo_ids.tolist(), predicted_names, strict=True))
    incumbent_labels = _predict_with_incumbent(
        workspace, snapshot, progress, has_group_leakage=has_group_leakage
    )
    pairs = [
        PairedPrediction(
            example.label,
            candidate_labels[example.photo_id],
            incumbent_labels.get(example.photo_id),
        )
        for example in examples
        if example.photo_id in candidate_labels
    ]
    context = PromotionContext(
        has_incumbent=snapshot.incumbent is not None,
        forgets_classes=fitted_head.forgets_classes or snapshot.drops_classes(head_classes),
        adds_class=snapshot.incumbent is not None
        and not set(head_classes) <= set(snapshot.incumbent.classes),
        strict=base_network.is_new or snapshot.is_pulled,
        has_group_leakage=has_group_leakage,
        cumulative_regression=snapshot.active_record.cumulative_regression,
    )
    decision = decide_promotion(pairs, context)
    is_correct = [pair.candidate_label == pair.true_label for pair in pairs]
    metrics = {"held-out photos": len(is_correct), "of them right": sum(is_correct)}
    center_crop = preprocessing.center_crop and bool(is_cluttered(batch.features).any())
    thresholds, center_crop_thresholds = fit_abstention_thresholds(
        batch, fold_ids, network.card.thresholds if fallback else None
    )
    card = network.card.replace_fields(
        version=generate_version_name(task.name),
        base_version=network.card.version,
        fallback=fallback and fallback.load_card().version,
        classes=head_classes,
        ordered=task.ordered,
        preprocessing=preprocessing.replace_fields(center_crop=center_crop),
        synthetic_only=False,
        cross_batch_validated=cross_batch_validated,
        thresholds=thresholds,
        center_crop_thresholds=center_crop_thresholds or network.card.center_crop_thresholds,
        training_data=f"{len(examples)} labelled photos of the task {task.name}.",
        metrics={} if has_group_leakage else metrics,
    )
    record = TrainingRecord(
        predicted_labels={
            photo_id: candidate_labels.get(photo_id) for photo_id in photo_ids.tolist()
        },
        network_photo_ids=base_network.training_photo_ids,
        network_version=None if base_network.is_shipped else network.card.version,
        out_of_fold=out_of_fold if pairs else None,
        has_group_leakage=has_group_leakage,
        cumulative_regression=decision.cumulative_regression,
    )
    return CandidateModel(
        card, fitted_head.tensors | build_reference_tensors(batch, labels), record, decision
    )


def _select_recent_corrections(snapshot: TrainingSnapshot) -> MaskArray:
    correction_ids = np.array(
        [example.correction_id or 0 for example in snapshot.labelled_examples]
    )
    return correction_ids >= max(1, int(np.sort(correction_ids)[-MAX_RECENT_CORRECTIONS:][0]))


def _fit_head_with_fallback(
    workspace: Workspace,
    snapshot: TrainingSnapshot,
    fallback: ModelFiles,
    base_network: BaseNetwork,
    dataset: HeadDataset,
    head_classes: tuple[str, ...],
    batch: FeatureBatch,
    progress: ProgressCallback,
) -> FittedHead:
    """Fit a router and a head for the photos that `fallback` should not classify."""
    model = load_model(fallback)
    assert model.network.reference_set
    if fallback != base_network.files:
        cache = FeatureCache(workspace, model.network, snapshot.build_preprocessing(model.card))
        batch = cache.extract_features(snapshot.labelled_examples, progress)
    probabilities = softmax(
        model.head.compute_logits(np.vstack([batch.features, model.network.reference_set.features]))
    )
    # Merged classes all map to the first row with their name.
    class_rows = np.array(
        [head_classes.index(snapshot.task.resolve_class_name(name)) for name in model.head_classes]
    )
    return fit_adapted_head(
        dataset,
        model.network.reference_set,
        probabilities @ np.eye(len(head_classes))[class_rows],
        class_rows,
    )


def _predict_with_incumbent(
    workspace: Workspace,
    snapshot: TrainingSnapshot,
    progress: ProgressCallback,
    *,
    has_group_leakage: bool,
) -> dict[int, str | None]:
    """Return the incumbent's label by photo id, each predicted without training on that photo."""
    if not snapshot.incumbent:
        return {}
    model = snapshot.incumbent
    record = snapshot.active_record
    comparable = [
        example for example in snapshot.labelled_examples if example.label in model.classes
    ]
    is_record_comparable = has_group_leakage or not record.has_group_leakage
    predicted_labels = {
        example.photo_id: record.predicted_labels[example.photo_id]
        for example in comparable
        if is_record_comparable and example.photo_id in record.predicted_labels
    }
    if new_examples := [
        example for example in comparable if example.photo_id not in record.predicted_labels
    ]:
        class_indices = predict_probabilities(workspace, model, new_examples, progress).argmax(1)
        predicted_labels |= {
            example.photo_id: model.classes[i]
            for example, i in zip(new_examples, class_indices, strict=True)
        }
    return predicted_labels
