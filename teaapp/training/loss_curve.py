"""The loss curve of a fine-tuning run."""

from typing import NamedTuple


class CurvePoint(NamedTuple):
    """The mean training loss since the previous point, with validation results once an epoch."""

    step: int
    loss: float
    validation_loss: float | None = None
    validation_accuracy: float | None = None
