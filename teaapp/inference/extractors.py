"""Feature extraction with a stored network on ONNX Runtime."""

import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from teaapp.array_types import FloatArray, ImageArray, IndexArray
from teaapp.concurrency import cache_once
from teaapp.inference.artifacts import IMAGENET_FILES, ModelFiles, get_shipped_models
from teaapp.inference.head import TEXTURE_FEATURE_COUNT, LinearHead, pad_embeddings
from teaapp.inference.ood_embedding import (
    GENERIC_FEATURE_COUNT,
    apply_whitening,
    build_ood_embedding,
    l2_normalize,
)
from teaapp.inference.pooling import compute_center_weights
from teaapp.inference.preprocessing import PreprocessedImage
from teaapp.inference.session import MissingWeightsError, OnnxSession
from teaapp.networks.registry import is_transformer
from teaapp.vision.config import PreprocessingConfig
from teaapp.vision.roi import build_model_input


def hardswish(x: FloatArray) -> FloatArray:
    """Apply MobileNetV3's activation function."""
    return x * np.clip(x / 6 + 0.5, 0, 1)


@dataclass(frozen=True)
class ReferenceSet:
    """Embeddings of a shipped model's training photos, which are not distributed themselves."""

    embeddings: FloatArray
    generic_features: FloatArray  # see `NetworkOutput`
    labels: IndexArray
    whitening: FloatArray | None = None  # of IterationVIT's intermediate embedding
    # For the ImageNet recheck: the intermediate layer can confuse a dark fruit with a leaf.
    imagenet_embeddings: FloatArray | None = None

    @property
    def features(self) -> FloatArray:
        """The embeddings in the head's feature layout, with the auxiliary features zero."""
        return pad_embeddings(self.embeddings)

    def build_ood_embeddings(self) -> FloatArray:
        """Return the OOD embedding of each photo."""
        return build_ood_embedding(self.embeddings, self.generic_features)

    def to_tensors(self) -> dict[str, FloatArray]:
        """Return the tensors to store, with the embeddings in float16."""
        tensors: dict[str, FloatArray] = {
            "memory.embeddings": self.embeddings.astype(np.float16),
            "memory.general": self.generic_features.astype(np.float16),
            "memory.labels": self.labels.astype(np.int64),
        }
        if self.whitening is not None:
            tensors["memory.whitening"] = self.whitening
        if self.imagenet_embeddings is not None:
            tensors["memory.imagenet"] = self.imagenet_embeddings.astype(np.float16)
        return tensors

    @classmethod
    def from_tensors(cls, tensors: dict[str, FloatArray]) -> Self:
        """Load stored tensors as float32, because NumPy multiplies float16 slowly."""
        arrays = {
            name.removeprefix("memory."): tensor.astype(np.float32)
            for name, tensor in tensors.items()
            if name.startswith("memory.")
        }
        return cls(
            embeddings=arrays["embeddings"],
            generic_features=arrays["general"],
            labels=tensors["memory.labels"],
            whitening=arrays.get("whitening"),
            imagenet_embeddings=arrays.get("imagenet"),
        )


@dataclass(frozen=True)
class NetworkOutput:
    """The output of one network for one photo."""

    input_image: ImageArray
    feature_maps: FloatArray  # (height, width, channels)
    features: FloatArray  # the head's input: see `teaapp.inference.head`
    generic_features: FloatArray  # the part of the OOD embedding that fine-tuning does not affect
    sampling_path: FloatArray | None  # IterationVIT only: see `ViTIntermediates`


class Network:
    """A stored network without its head: an ONNX session, and T-GSR's hidden layer in NumPy."""

    def __init__(self, files: ModelFiles) -> None:
        self.card = files.load_card()
        tensors = files.load_tensors("hidden.", "memory.")
        has_hidden_layer = not is_transformer(self.card.arch)  # between the pooling and the head
        if has_hidden_layer and not {"hidden.weight", "hidden.bias"} <= tensors.keys():
            raise files.build_corruption_error(".safetensors")
        self._session = get_imagenet_session() if files == IMAGENET_FILES else _open_session(files)
        self.hidden_layer = None
        if has_hidden_layer:
            self.hidden_layer = LinearHead(
                tensors["hidden.weight"].astype(np.float32),
                tensors["hidden.bias"].astype(np.float32),
            )
        self.reference_set = None
        if "memory.labels" in tensors:
            self.reference_set = ReferenceSet.from_tensors(tensors)

    def extract_features(
        self,
        preprocessed: PreprocessedImage,
        preprocessing: PreprocessingConfig,
        *,
        skip_generic_features: bool = False,
    ) -> NetworkOutput:
        """Run the network on one photo.

        `skip_generic_features` sets the generic and texture features to zero, which saves the
        ImageNet pass for a model that uses neither.
        """
        roi = preprocessed.roi
        image = build_model_input(roi, preprocessing)
        outputs = self._session(image)
        feature_maps = outputs[0]
        sampling_path = outputs[1] if is_transformer(self.card.arch) else None
        if skip_generic_features:
            generic_features = np.zeros(GENERIC_FEATURE_COUNT, np.float32)
            textures = np.zeros(TEXTURE_FEATURE_COUNT, np.float32)
        else:
            generic_features, textures = self._extract_generic_features(
                image, outputs, is_center_crop=roi.is_center_crop
            )
        if roi.is_center_crop:
            feature_maps = feature_maps * compute_center_weights(feature_maps)
        embedding = self.compute_embedding(feature_maps.mean((1, 2)))
        features = np.concatenate([embedding, textures, preprocessed.color_features])
        return NetworkOutput(
            image, feature_maps.transpose(1, 2, 0), features, generic_features, sampling_path
        )

    def _extract_generic_features(
        self, image: ImageArray, outputs: list[FloatArray], *, is_center_crop: bool
    ) -> tuple[FloatArray, FloatArray]:
        """Return the generic and texture features, given this network's `outputs` for `image`."""
        whitening = self.reference_set.whitening if self.reference_set else None
        if whitening is None or not is_transformer(self.card.arch):
            session = get_imagenet_session()
            imagenet_maps, textures = outputs if self._session is session else session(image)
            return l2_normalize(imagenet_maps.mean((1, 2))), textures
        if is_center_crop:
            # This network and its whitening were fitted on single leaves only. Center-weighted
            # ImageNet features separate other scenes, and their prefix fills the texture block.
            imagenet_maps = get_imagenet_session()(image)[0]
            weighted_maps = imagenet_maps * compute_center_weights(imagenet_maps)
            generic_features = l2_normalize(weighted_maps.mean((1, 2)))
            return generic_features, generic_features[:TEXTURE_FEATURE_COUNT]
        _, _, intermediate_embedding = outputs
        textures = np.zeros(TEXTURE_FEATURE_COUNT, np.float32)
        return apply_whitening(intermediate_embedding, whitening), textures

    @property
    def feature_map_shape(self) -> tuple[int, ...]:
        """(channels, height, width), measured with one forward pass."""
        size_px = self.card.preprocessing.input_size_px
        return self._session(np.zeros((size_px, size_px, 3)))[0].shape

    def compute_embedding(self, channels: FloatArray) -> FloatArray:
        """Apply the hidden layer, if there is one, to the last axis of `channels`."""
        if not self.hidden_layer:
            return channels
        return hardswish(self.hidden_layer.compute_logits(channels))

    def compute_gradient(self, channels: FloatArray, weight: FloatArray) -> FloatArray:
        """Return the gradient of `weight @ compute_embedding(channels)` by `channels`."""
        if not self.hidden_layer:
            return weight
        hidden = self.hidden_layer.compute_logits(channels)
        hardswish_derivative = np.where(hidden < -3, 0, np.where(hidden > 3, 1, hidden / 3 + 0.5))
        return (weight * hardswish_derivative) @ self.hidden_layer.weight


def _open_session(files: ModelFiles) -> OnnxSession:
    try:
        return OnnxSession(files.read_onnx_graph(), files.iter_tensors("features."))
    except MissingWeightsError as error:
        raise files.build_corruption_error(".safetensors") from error


@cache_once
def get_imagenet_session() -> OnnxSession:
    """Return the shared ImageNet session, whose outputs are feature maps and texture features."""
    return _open_session(IMAGENET_FILES)


def compute_imagenet_embedding(image: ImageArray) -> FloatArray:
    """Return the unit-length ImageNet embedding of a model input, which is task-independent."""
    return l2_normalize(get_imagenet_session()(image)[0].mean((1, 2)))


def load_network(files: ModelFiles) -> Network:
    """Return a cached network. A workspace's copy of a shipped network shares its instance."""
    with _LOAD_LOCK:
        return _load_cached_network(get_shipped_models().get(files.load_card().version, files))


# The files of a version are immutable, so the cache needs no invalidation.
_load_cached_network = lru_cache(maxsize=6)(Network)
_LOAD_LOCK = threading.Lock()
