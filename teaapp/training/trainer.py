"""The training loop of every network: learning rate schedule, device and checkpoints."""

import math
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from teaapp.allocator import retain_freed_memory
from teaapp.array_types import ImageArray
from teaapp.files.atomic import write_atomic
from teaapp.networks.base import Classifier
from teaapp.progress import ProgressCallback

# Returns a random image and its target.
SampleFunction = Callable[[np.random.Generator], tuple[ImageArray, Any]]
LossFunction = Callable[[Tensor, Tensor], Tensor]  # of a batch of images and their targets
StopCallback = Callable[[int, float], bool]  # receives the step number and its loss
LOW_RESOLUTION_SIDE_PX = 160  # halves the computation
# A checkpoint is written at whichever of these comes first.
STEPS_PER_CHECKPOINT = 250
SECONDS_PER_CHECKPOINT = 20


@dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters of `train_network`."""

    step_count: int
    batch_size: int = 16
    learning_rate: float = 1e-3
    weight_decay: float = 0.02
    seed: int = 0
    # The papers' optimizers, "adam" and "sgd", use a constant learning rate.
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    # The initial fraction of the steps in which `Classifier.get_first_blocks` are trained.
    unfrozen_step_fraction: float = 1.0
    # The initial fraction of the steps in which inputs are resized to `LOW_RESOLUTION_SIDE_PX`.
    low_resolution_step_fraction: float = 0.0


def select_device() -> torch.device:
    """Return the CUDA device if there is one, otherwise the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def stack_images(images: Iterable[ImageArray]) -> Tensor:
    """Stack RGB images into a float tensor of shape (N, 3, H, W), in the range 0 to 255."""
    return torch.from_numpy(np.stack(list(images))).permute(0, 3, 1, 2).float()


class _SeededSamples(Dataset[tuple[ImageArray, Any]]):
    """Sample n depends only on the seed and n, so a resumed run gets the same images."""

    def __init__(self, sample: SampleFunction, seed: int) -> None:
        self.sample = sample
        self.seed = seed

    def __getitem__(self, index: int) -> tuple[ImageArray, Any]:
        return self.sample(np.random.default_rng([self.seed, index]))


@retain_freed_memory()
def train_network(
    network: nn.Module,
    sample: SampleFunction,
    compute_loss: LossFunction,
    config: TrainingConfig,
    *,
    checkpoint_path: Path,
    progress: ProgressCallback,
    worker_count: int = 0,
    should_stop: StopCallback | None = None,
) -> None:
    """Train the parameters that require gradients, by default with AdamW, warm-up and cosine decay.

    Modules keep their training mode, so that the caller can freeze batch norm. If `checkpoint_path`
    exists, training resumes from its weights and step, with a new optimizer state. The network ends
    on the CPU, in evaluation mode.
    """
    start_step = _load_checkpoint(network, checkpoint_path)
    device = select_device()
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = _create_optimizer(network, config)
    if worker_count:
        cv2.setNumThreads(0)  # OpenCV's thread pool does not survive a fork
    # `sample` may not be picklable, so the workers are forked.
    loader = DataLoader(
        _SeededSamples(sample, config.seed),
        batch_size=config.batch_size,
        sampler=range(start_step * config.batch_size, config.step_count * config.batch_size),
        num_workers=worker_count,
        multiprocessing_context="fork" if worker_count else None,
    )
    last_save_time = time.monotonic()
    for step, (images, targets) in enumerate(loader, start=start_step + 1):
        is_frozen_step = step > config.unfrozen_step_fraction * config.step_count
        if is_frozen_step and isinstance(network, Classifier):
            for block in network.get_first_blocks():
                block.eval().requires_grad_(False)
        if config.optimizer == "adamw":
            warmup = min(1, (step - start_step) / (0.05 * config.step_count + 1))
            cosine = (1 + math.cos(math.pi * (step - 1) / config.step_count)) / 2
            for group in optimizer.param_groups:
                group["lr"] = config.learning_rate * group["lr_scale"] * warmup * cosine
        batch = images.to(device).permute(0, 3, 1, 2).float()
        if step <= config.low_resolution_step_fraction * config.step_count:
            batch = nn.functional.interpolate(
                batch, LOW_RESOLUTION_SIDE_PX, mode="bilinear", antialias=True
            )
        loss = compute_loss(batch, targets.to(device))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 5.0)
        optimizer.step()
        is_last_step = (
            bool(should_stop and should_stop(step, loss.item())) or step == config.step_count
        )
        is_checkpoint_due = time.monotonic() - last_save_time > SECONDS_PER_CHECKPOINT
        if is_last_step or is_checkpoint_due or step % STEPS_PER_CHECKPOINT == 0:
            saved_step = torch.tensor(config.step_count if is_last_step else step)
            write_atomic(checkpoint_path, serialize_state_dict(network, step=saved_step))
            last_save_time = time.monotonic()
        progress(step / config.step_count)
        if is_last_step:
            break
    network.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]


def serialize_state_dict(network: nn.Module, **extra_tensors: Tensor) -> bytes:
    """Return the network's state and `extra_tensors` in safetensors format."""
    state = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    return safetensors.torch.save(state | extra_tensors)


def _create_optimizer(network: nn.Module, config: TrainingConfig) -> torch.optim.Optimizer:
    trainable = {
        name: weight for name, weight in network.named_parameters() if weight.requires_grad
    }
    if config.optimizer == "sgd":  # the paper gives no momentum; 0.9 is the usual value
        return torch.optim.SGD(trainable.values(), config.learning_rate, momentum=0.9)
    if config.optimizer == "adam":
        return torch.optim.Adam(trainable.values(), config.learning_rate)
    groups = defaultdict(list)
    for name, weight in trainable.items():
        scale = network.get_learning_rate_scale(name) if isinstance(network, Classifier) else 1.0
        weight_decay = config.weight_decay if weight.ndim > 1 else 0.0
        groups[scale, weight_decay].append(weight)
    return torch.optim.AdamW(
        [
            {"params": parameters, "lr_scale": scale, "weight_decay": weight_decay}
            for (scale, weight_decay), parameters in groups.items()
        ],
        fused=True,
    )


def _load_checkpoint(network: nn.Module, checkpoint_path: Path) -> int:
    """Load the checkpoint, if it exists, and return the number of completed steps."""
    if not checkpoint_path.exists():
        return 0
    state = safetensors.torch.load_file(checkpoint_path)
    step = int(state.pop("step"))
    network.load_state_dict(state)
    return step


def get_loader_worker_count() -> int:
    """Return the number of loader processes: 0 on the CPU, where the network needs every core."""
    can_fork = sys.platform == "linux"
    return (os.cpu_count() or 1) - 1 if can_fork and select_device().type != "cpu" else 0
