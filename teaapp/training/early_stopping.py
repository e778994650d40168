"""Early stopping for fine-tuning, with the loss curve and an estimate of the remaining time."""

import json
import time
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
from torch import nn

from teaapp.files.atomic import write_atomic
from teaapp.training.loss_curve import CurvePoint
from teaapp.training.trainer import serialize_state_dict

MAX_STALE_VALIDATIONS = 4  # validations without a lower loss
MAX_CURVE_POINTS = 100  # training loss points in a complete run
# Receives the curve so far and the estimated remaining seconds.
CurveCallback = Callable[[list[CurvePoint], float], None]


class EarlyStopping:
    """A `StopCallback` that saves the curve and the best weights next to the checkpoint."""

    def __init__(
        self,
        network: nn.Module,
        validate: Callable[[], tuple[float, float]] | None,
        *,
        step_count: int,
        validation_interval_steps: int,
        checkpoint_path: Path,
        report_curve: CurveCallback,
    ) -> None:
        """`validate` returns the validation (loss, accuracy). With None, it never stops early."""
        self._network = network
        self._validate = validate
        self._report_curve = report_curve
        self._step_count = step_count
        self._validation_interval_steps = validation_interval_steps
        self._best_weights_path = checkpoint_path.with_suffix(".best")
        self._curve_path = checkpoint_path.with_suffix(".json")
        stored_points = (
            json.loads(self._curve_path.read_bytes()) if self._curve_path.exists() else []
        )
        self._curve = [CurvePoint(*point) for point in stored_points]
        self._losses: list[float] = []
        self._start: tuple[int, float] | None = None  # first step, and its monotonic time

    def __call__(self, step: int, loss: float) -> bool:
        """Record the training `loss` of `step`, and return whether to stop."""
        if self._start is None:
            self._curve = [point for point in self._curve if point.step < step]
            self._start = step, time.monotonic()
        self._losses.append(loss)
        is_validation_step = self._validate and (
            step % self._validation_interval_steps == 0 or step == self._step_count
        )
        if not is_validation_step and step % max(1, self._step_count // MAX_CURVE_POINTS):
            return False
        validation = self._validate() if is_validation_step and self._validate else ()
        self._curve.append(CurvePoint(step, sum(self._losses) / len(self._losses), *validation))
        self._losses = []
        validation_losses = [
            point.validation_loss for point in self._curve if point.validation_loss is not None
        ]
        if validation and validation[0] == min(validation_losses):
            write_atomic(self._best_weights_path, serialize_state_dict(self._network))
        write_atomic(self._curve_path, json.dumps(self._curve).encode())
        seconds_per_step = (time.monotonic() - self._start[1]) / max(1, step - self._start[0])
        self._report_curve(self._curve, seconds_per_step * (self._step_count - step))
        return (
            bool(validation_losses)
            and len(validation_losses) - validation_losses.index(min(validation_losses))
            > MAX_STALE_VALIDATIONS
        )

    @property
    def completed_step_count(self) -> int:
        """The last step on the curve, or `step_count` if the curve is empty."""
        return self._curve[-1].step if self._curve else self._step_count

    def restore_best_weights(self) -> None:
        """Load the weights with the lowest validation loss, if any were saved."""
        if self._best_weights_path.exists():
            self._network.load_state_dict(safetensors.torch.load_file(self._best_weights_path))
