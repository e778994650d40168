"""Model files: a JSON card, a safetensors file and, for a network, an ONNX graph."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import safetensors.numpy
from pydantic import Field

from teaapp import paths
from teaapp.array_types import FloatArray
from teaapp.files.atomic import write_atomic
from teaapp.i18n import codes
from teaapp.i18n.messages import UserError
from teaapp.serialization import StoredModel, stored_as
from teaapp.vision.config import PreprocessingConfig

# The pattern excludes path separators, so a card can refer only to files in its own directory.
VersionName = Annotated[str, Field(pattern=r"^\w[\w-]*$")]

HEAD_TENSOR_PREFIXES = ("classifier.", "taught.", "gate")  # the tensors that head training writes


class CorruptModelError(UserError):
    """A model file is missing, unreadable or incomplete, or fails its checksum."""


class AbstentionThresholds(StoredModel, frozen=True):
    """The limits at which a model abstains.

    Distances are cosine distances (0 to 2) to the nearest training photo, so 2 disables a limit.

    Attributes:
        min_confidence: A lower top probability is `unsure`.
        min_family_confidence: The summed probability at which a family is reported without a class.
        uncertain_distance: A larger distance is `unsure`.
        reject_distance: A larger distance is `rejected`.
        imagenet_distance: The limit of the ImageNet recheck in `classify_ood`.
        requires_single_leaf: Whether several separate leaves are `unsure`.
    """

    min_confidence: float = 0.6
    min_family_confidence: float = 0.9
    uncertain_distance: Annotated[float, stored_as("unsure_distance")] = 2.0
    reject_distance: float = 2.0
    imagenet_distance: float = 2.0
    requires_single_leaf: Annotated[bool, stored_as("one_leaf")] = False


class ModelCard(StoredModel, frozen=True):
    """The metadata of one model version.

    Attributes:
        base_version: For a head-only model, the version whose files hold the network.
        fallback: The version that predicts for the photos that the router does not accept.
        synthetic_only: Whether it was trained on simulated photos only.
        cross_batch_validated: Whether it scored well on a batch that it was not trained on.
        center_crop_thresholds: Replace `thresholds` for center-cropped photos.
        checksums: CRC-32 by file suffix, because corrupt weights would load without an error.
    """

    format: Literal[1] = 1
    version: VersionName
    arch: str
    classes: tuple[str, ...] = ()
    ordered: bool = False
    preprocessing: PreprocessingConfig
    base_version: Annotated[VersionName | None, stored_as("base")] = None
    fallback: VersionName | None = None
    synthetic_only: Annotated[bool, stored_as("starter")] = False
    cross_batch_validated: Annotated[bool, stored_as("checked")] = False
    thresholds: Annotated[AbstentionThresholds, stored_as("limits")] = AbstentionThresholds()
    center_crop_thresholds: Annotated[AbstentionThresholds | None, stored_as("centred_limits")] = (
        None
    )
    training_data: Annotated[str, stored_as("data")]
    credit: str
    licence: str
    metrics: Annotated[dict[str, Any], stored_as("figures")] = Field(default_factory=dict)
    checksums: dict[str, int] = Field(default_factory=dict)

    @property
    def file_suffixes(self) -> tuple[str, ...]:
        """The suffixes of the files that accompany the card."""
        return (".safetensors",) if self.base_version else (".safetensors", ".onnx")


@dataclass(frozen=True)
class ModelFiles:
    """The files `<directory>/<name>.*` of one model. Readers raise `CorruptModelError`."""

    directory: Path
    name: str

    def get_path(self, suffix: str) -> Path:
        """Return the path of the file with `suffix`."""
        return self.directory / f"{self.name}{suffix}"

    def load_card(self) -> ModelCard:
        """Read and validate the card."""
        try:
            return ModelCard.model_validate_json(self.get_path(".json").read_bytes())
        except (OSError, ValueError) as error:
            raise self.build_corruption_error(".json") from error

    def load_tensors(self, *prefixes: str) -> dict[str, FloatArray]:
        """Return the tensors whose names start with one of `prefixes`; by default, all."""
        return dict(self.iter_tensors(*prefixes))

    def iter_tensors(self, *prefixes: str) -> Iterator[tuple[str, FloatArray]]:
        """Yield the items of `load_tensors` one at a time, which uses less memory."""
        try:
            with safetensors.safe_open(self._get_verified_path(".safetensors"), "numpy") as file:
                for name in file.keys():  # noqa: SIM118 (not a dict)
                    if name.startswith(prefixes or ""):
                        yield name, file.get_tensor(name)
        except (OSError, safetensors.SafetensorError) as error:
            raise self.build_corruption_error(".safetensors") from error

    def _check_tensor_file(self) -> None:
        next(self.iter_tensors(), None)

    def read_onnx_graph(self) -> bytes:
        """Return the serialized graph, which refers to its weights by name."""
        return self._get_verified_path(".onnx").read_bytes()

    def _get_verified_path(self, suffix: str) -> Path:
        checksum = 0
        try:
            with self.get_path(suffix).open("rb") as file:
                while chunk := file.read(2**20):
                    checksum = zlib.crc32(chunk, checksum)
        except OSError as error:
            raise self.build_corruption_error(suffix) from error
        if self.load_card().checksums.get(suffix, checksum) != checksum:
            raise self.build_corruption_error(suffix)
        return self.get_path(suffix)

    def has_valid_files(self, *suffixes: str) -> bool:
        """Return whether the file for each of `suffixes` can be read and matches its checksum."""
        readers: dict[str, Callable[[], object]] = {
            ".json": self.load_card,
            ".safetensors": self._check_tensor_file,
            ".onnx": self.read_onnx_graph,
        }
        try:
            for suffix in suffixes:
                readers[suffix]()
        except CorruptModelError:
            return False
        return True

    def get_network_files(self) -> "ModelFiles":
        """Return the files that hold this model's network."""
        base_version = self.load_card().base_version
        return ModelFiles(self.directory, base_version) if base_version else self

    def get_fallback_files(self) -> "ModelFiles | None":
        """Return the files of the fallback model, if the card names one."""
        name = self.load_card().fallback
        return ModelFiles(self.directory, name) if name else None

    def write_model(
        self, card: ModelCard, tensors: dict[str, FloatArray], graph: bytes | None = None
    ) -> None:
        """Write each file atomically, and record the checksums in the card."""
        contents = {".safetensors": safetensors.numpy.save(tensors)}
        if graph:
            contents[".onnx"] = graph
        for suffix, data in contents.items():
            write_atomic(self.get_path(suffix), data)
        checksums = {suffix: zlib.crc32(data) for suffix, data in contents.items()}
        card = card.replace_fields(checksums=checksums)
        # The card is written last, so that it never exists without its weights.
        write_atomic(self.get_path(".json"), card.model_dump_json(indent=2).encode() + b"\n")

    def copy_to(self, directory: Path) -> "ModelFiles":
        """Copy the network to `directory` under its version, so that it survives an upgrade."""
        card = self.load_card()
        copy = ModelFiles(directory, card.version)
        if copy != self and not copy.has_valid_files(".json", *card.file_suffixes):
            copy.write_model(card, self.load_tensors(), self.read_onnx_graph())
        return copy

    def delete_files(self) -> None:
        """Delete the files that exist."""
        for suffix in (".json", ".safetensors", ".onnx"):
            self.get_path(suffix).unlink(missing_ok=True)

    def build_corruption_error(self, suffix: str) -> CorruptModelError:
        """Return an error that names the file with `suffix`."""
        return CorruptModelError(codes.MODEL_FILE_DAMAGED, file=self.get_path(suffix).name)


IMAGENET_FILES = ModelFiles(paths.SHIPPED_MODEL_DIRECTORY, "imagenet")
# The initial weights of every IterationVIT.
PRETRAINED_VIT_FILES = ModelFiles(paths.SHIPPED_MODEL_DIRECTORY, "disease")


@cache
def get_shipped_models() -> dict[str, ModelFiles]:
    """Return the files of every shipped model, keyed by version."""
    shipped_files = (
        ModelFiles(paths.SHIPPED_MODEL_DIRECTORY, path.stem)
        for path in paths.SHIPPED_MODEL_DIRECTORY.glob("*.json")
    )
    return {files.load_card().version: files for files in shipped_files}
