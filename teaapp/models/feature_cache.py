"""The features of stored photos, computed once for each network and preprocessing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import compress

import numpy as np
from sqlalchemy import Connection

from teaapp.array_types import FEATURE_STORAGE_DTYPE, FloatArray, MaskArray
from teaapp.concurrency import parallel_map
from teaapp.i18n.messages import Message, UserError
from teaapp.inference import preprocessing as inference_preprocessing
from teaapp.inference.artifacts import IMAGENET_FILES, ModelCard
from teaapp.inference.extractors import Network, NetworkOutput, compute_imagenet_embedding
from teaapp.inference.leaf_segmenter import get_leaf_segmenter
from teaapp.inference.ood_check import OodStatus, classify_ood
from teaapp.inference.ood_embedding import GENERIC_FEATURE_COUNT
from teaapp.inference.pipeline import InferenceResult
from teaapp.inference.predictor import Model
from teaapp.progress import ProgressCallback
from teaapp.serialization import compute_digest
from teaapp.storage.repositories.examples import Example
from teaapp.storage.repositories.features import (
    get_cached_features,
    insert_cached_features,
    list_cached_photo_ids,
)
from teaapp.storage.repositories.photos import read_photo_bytes
from teaapp.storage.workspace import Workspace
from teaapp.training.features import FeatureBatch
from teaapp.vision.config import PreprocessingConfig
from teaapp.vision.roi import build_model_input

CACHE_WRITE_BATCH_SIZE = 32
IMAGENET_KEY_SUFFIX = ":imagenet"  # appended to a cache key for the ImageNet embeddings


class UnreadablePhotosError(UserError):
    """Lists the unreadable photos. It is raised after all the others have been processed."""

    def __init__(self, causes: dict[int, Message]) -> None:
        self.causes = causes
        self.photo_ids = set(causes)
        super().__init__(next(iter(causes.values())))


def preprocess_examples[Result](
    workspace: Workspace,
    examples: Sequence[Example],
    preprocessing: PreprocessingConfig,
    transform: Callable[[inference_preprocessing.PreprocessedImage], Result],
) -> Iterator[tuple[int, Result]]:
    """Yield each photo's id and `transform` of its preprocessed image, computed in parallel."""
    causes = {}

    def preprocess_example(example: Example) -> tuple[int, Result] | None:
        try:
            data = read_photo_bytes(workspace, example.sha256)
            return example.photo_id, transform(
                inference_preprocessing.preprocess_image(data, preprocessing)
            )
        except UserError as error:
            causes[example.photo_id] = error.message
            return None

    yield from filter(None, parallel_map(preprocess_example, examples))
    if causes:
        raise UnreadablePhotosError(causes)


def build_cache_key(network_card: ModelCard, preprocessing: PreprocessingConfig) -> str:
    """Return the key of the features that the network of `network_card` gives."""
    shared_versions = (
        inference_preprocessing.PREPROCESSING_REVISION,
        get_leaf_segmenter().card.version,
        IMAGENET_FILES.load_card().version,
    )
    digest = compute_digest(shared_versions, _normalize_preprocessing(network_card, preprocessing))
    return f"{network_card.version}:{digest[:16]}"


def _normalize_preprocessing(
    network_card: ModelCard, preprocessing: PreprocessingConfig
) -> PreprocessingConfig:
    """Return the next model's preprocessing, so that one pass serves it and the active model."""
    return preprocessing.replace_fields(center_crop=network_card.thresholds.requires_single_leaf)


class FeatureCache:
    """The database cache of features for one network and one preprocessing config."""

    def __init__(
        self, workspace: Workspace, network: Network, preprocessing: PreprocessingConfig
    ) -> None:
        self._workspace = workspace
        self._network = network
        self._preprocessing = _normalize_preprocessing(network.card, preprocessing)
        self.cache_key = build_cache_key(network.card, preprocessing)

    def list_cached_photo_ids(self) -> set[int]:
        """Return the ids of the photos whose features are cached."""
        with self._workspace.begin_read() as connection:
            return list_cached_photo_ids(connection, self.cache_key)

    def extract_features(
        self, examples: Sequence[Example], progress: ProgressCallback
    ) -> FeatureBatch:
        """Return the features of `examples` in order, computing and caching the missing ones."""
        with self._workspace.begin_read() as connection:
            rows_by_id = get_cached_features(
                connection, self.cache_key, [example.photo_id for example in examples]
            )
        missing = [example for example in examples if example.photo_id not in rows_by_id]
        unsaved: dict[int, FloatArray] = {}
        try:
            computed = preprocess_examples(
                self._workspace, missing, self._preprocessing, self._compute_row
            )
            for index, (photo_id, row) in enumerate(computed):
                rows_by_id[photo_id] = unsaved[photo_id] = row
                if len(unsaved) == CACHE_WRITE_BATCH_SIZE:
                    self._flush_rows(self.cache_key, unsaved)
                progress(index / len(missing))
        finally:
            self._flush_rows(self.cache_key, unsaved)
        rows = np.stack([rows_by_id[example.photo_id] for example in examples]).astype(np.float32)
        return FeatureBatch(*np.hsplit(rows, [-GENERIC_FEATURE_COUNT]))

    def get_cached_features(self, photo_ids: Sequence[int]) -> dict[int, FloatArray]:
        """Return the cached head inputs by photo id, omitting photos that are not cached."""
        with self._workspace.begin_read() as connection:
            return {
                photo_id: row[:-GENERIC_FEATURE_COUNT]
                for photo_id, row in get_cached_features(
                    connection, self.cache_key, photo_ids
                ).items()
            }

    def store_features(
        self, connection: Connection, photo_id: int, inference: InferenceResult
    ) -> None:
        """Cache the features of `inference`, unless it skipped the generic ones."""
        if inference.generic_features.any():
            insert_cached_features(connection, self.cache_key, {photo_id: _pack_row(inference)})

    def classify_ood(
        self, expert: Model, examples: Sequence[Example], batch: FeatureBatch
    ) -> list[OodStatus]:
        """Return each example's OOD status. `batch` is `extract_features` of `examples`."""

        def get_imagenet_embeddings(indices: list[int]) -> list[FloatArray | None]:
            return self._load_imagenet_embeddings([examples[index] for index in indices])

        return classify_ood(expert, batch.features, batch.generic_features, get_imagenet_embeddings)

    def _load_imagenet_embeddings(self, examples: Sequence[Example]) -> list[FloatArray | None]:
        def compute_embedding(
            preprocessed: inference_preprocessing.PreprocessedImage,
        ) -> FloatArray:
            return compute_imagenet_embedding(
                build_model_input(preprocessed.roi, self._preprocessing)
            ).astype(FEATURE_STORAGE_DTYPE)

        key = self.cache_key + IMAGENET_KEY_SUFFIX
        with self._workspace.begin_read() as connection:
            embeddings = get_cached_features(
                connection, key, [example.photo_id for example in examples]
            )
        missing = [example for example in examples if example.photo_id not in embeddings]
        unsaved: dict[int, FloatArray] = {}
        with suppress(UnreadablePhotosError):
            for photo_id, embedding in preprocess_examples(
                self._workspace, missing, self._preprocessing, compute_embedding
            ):
                embeddings[photo_id] = unsaved[photo_id] = embedding
        self._flush_rows(key, unsaved)
        return [embeddings.get(example.photo_id) for example in examples]

    def _compute_row(self, preprocessed: inference_preprocessing.PreprocessedImage) -> FloatArray:
        return _pack_row(self._network.extract_features(preprocessed, self._preprocessing))

    def _flush_rows(self, key: str, rows: dict[int, FloatArray]) -> None:
        if rows:
            with self._workspace.begin_write() as connection:
                insert_cached_features(connection, key, rows)
            rows.clear()


def _pack_row(output: NetworkOutput) -> FloatArray:
    return np.append(output.features, output.generic_features).astype(FEATURE_STORAGE_DTYPE)


def predict_with_ood_check(
    workspace: Workspace, model: Model, examples: Sequence[Example], progress: ProgressCallback
) -> tuple[FloatArray, MaskArray]:
    """Return the probabilities, and a mask of the examples that are in distribution."""
    probabilities, ood_statuses = classify_examples(workspace, model, examples, progress)
    return probabilities, np.array([status is OodStatus.IN_DISTRIBUTION for status in ood_statuses])


def classify_examples(
    workspace: Workspace, model: Model, examples: Sequence[Example], progress: ProgressCallback
) -> tuple[FloatArray, list[OodStatus]]:
    """Return the probabilities, with a column per class of `model`, and the OOD statuses."""
    probabilities = np.zeros((len(examples), len(model.classes)))
    ood_statuses = np.full(len(examples), OodStatus.NEAR_OOD, object)
    for expert, mask, cache, batch in _route_to_experts(workspace, model, examples, progress):
        probabilities[mask] = model.predict_probabilities(expert, batch.features)
        ood_statuses[mask] = cache.classify_ood(expert, list(compress(examples, mask)), batch)
    return probabilities, ood_statuses.tolist()


def predict_probabilities(
    workspace: Workspace, model: Model, examples: Sequence[Example], progress: ProgressCallback
) -> FloatArray:
    """Return the probabilities of `classify_examples`, without the cost of the OOD check."""
    probabilities = np.zeros((len(examples), len(model.classes)))
    for expert, mask, _, batch in _route_to_experts(workspace, model, examples, progress):
        probabilities[mask] = model.predict_probabilities(expert, batch.features)
    return probabilities


def _route_to_experts(
    workspace: Workspace, model: Model, examples: Sequence[Example], progress: ProgressCallback
) -> Iterator[tuple[Model, MaskArray, FeatureCache, FeatureBatch]]:
    """Yield `model` and its fallback, each with its examples' mask, cache and features."""
    batch = FeatureCache(workspace, model.network, model.card.preprocessing).extract_features(
        examples, progress
    )
    routing_mask = model.compute_routing_mask(batch.features, batch.generic_features)
    for expert, mask in ((model, routing_mask), (model.fallback, ~routing_mask)):
        if expert and mask.any():
            cache = FeatureCache(workspace, expert.network, model.card.preprocessing)
            if expert.network is model.network:
                expert_batch = FeatureBatch(batch.features[mask], batch.generic_features[mask])
            else:
                expert_batch = cache.extract_features(list(compress(examples, mask)), progress)
            yield expert, mask, cache, expert_batch
