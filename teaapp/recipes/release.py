"""What all recipes share: the build context, version names and parallel preparation."""

import hashlib
import multiprocessing
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cv2
import safetensors.numpy

from teaapp.array_types import FloatArray
from teaapp.inference.artifacts import ModelFiles
from teaapp.progress import ProgressCallback


@dataclass(frozen=True)
class BuildContext:
    """The directories and options of one build."""

    output_directory: Path
    checkpoint_directory: Path  # a repeated build resumes from these
    progress: ProgressCallback
    recipe_fraction: float = 1.0  # scales step and sample counts, for a trial build

    def scale_count(self, count: int) -> int:
        """Return `count` scaled by `recipe_fraction`, and at least 1."""
        return max(1, round(count * self.recipe_fraction))

    def get_model_files(self, name: str) -> ModelFiles:
        """Return the output files of the model `name`."""
        return ModelFiles(self.output_directory, name)

    def delete_checkpoints(self) -> None:
        """Delete the checkpoints of a finished build, so that the next one does not resume."""
        shutil.rmtree(self.checkpoint_directory, ignore_errors=True)


def compute_version_name(name: str, tensors: dict[str, FloatArray]) -> str:
    """Return `name` followed by a short hash of `tensors`."""
    return f"{name}-{hashlib.sha256(safetensors.numpy.save(tensors)).hexdigest()[:8]}"


def map_in_processes[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Apply the picklable `function` to `items` in a process pool, preserving their order."""
    context = multiprocessing.get_context("spawn")  # threads do not survive a fork
    with ProcessPoolExecutor(None, context, cv2.setNumThreads, (0,)) as pool:
        return list(pool.map(function, items, chunksize=8))
