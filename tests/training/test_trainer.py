import numpy as np
import pytest
import torch

from teaapp.training.early_stopping import MAX_STALE_VALIDATIONS, EarlyStopping
from teaapp.training.trainer import STEPS_PER_CHECKPOINT, TrainingConfig, train_network


def test_interrupted_training_resumes_from_its_checkpoint_and_converges(tmp_path):
    config = TrainingConfig(
        STEPS_PER_CHECKPOINT + 150, batch_size=4, learning_rate=0.05, weight_decay=0
    )
    progress_values = []

    def sample(rng):
        image = rng.integers(0, 2, (1, 1, 3), dtype=np.uint8)
        return image, np.float32(image[0, 0] @ [1, 2, 3])

    def train_layer(progress):
        layer = torch.nn.Conv2d(3, 1, 1, bias=False)

        def compute_loss(images, targets):
            return (layer(images).flatten() - targets).square().mean()

        train_network(
            layer,
            sample,
            compute_loss,
            config,
            checkpoint_path=tmp_path / "state",
            progress=progress,
        )
        return layer.weight.flatten().tolist()

    def interrupt(fraction):
        if fraction * config.step_count > STEPS_PER_CHECKPOINT + 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_layer(interrupt)
    assert train_layer(progress_values.append) == pytest.approx([1, 2, 3], abs=0.02)
    assert len(progress_values) == 150


def test_samples_do_not_depend_on_the_worker_count(tmp_path):
    def collect_targets(worker_count):
        layer = torch.nn.Conv2d(3, 1, 1)
        targets = []
        train_network(
            layer,
            lambda rng: (np.ones((1, 1, 3), np.uint8), rng.integers(1000)),
            lambda images, batch_targets: (
                targets.extend(batch_targets.tolist()) or layer(images).mean()
            ),
            TrainingConfig(3, batch_size=2),
            checkpoint_path=tmp_path / str(worker_count),
            progress=lambda _: None,
            worker_count=worker_count,
        )
        return targets

    assert collect_targets(1) == collect_targets(0)
    assert len(set(collect_targets(2))) == 6


def test_early_stopping_stops_after_patience_and_restores_the_best_weights(tmp_path):
    layer = torch.nn.Conv2d(3, 1, 1, bias=False)
    weight_history = []
    reports = []

    def validate():
        weight_history.append(layer.weight.flatten().tolist())
        return abs(len(weight_history) - 3), 0.5

    options = {
        "step_count": 100,
        "validation_interval_steps": 5,
        "report_curve": lambda *report: reports.append(report),
    }
    early_stopping = EarlyStopping(layer, validate, checkpoint_path=tmp_path / "state", **options)
    train_network(
        layer,
        lambda _: (np.ones((1, 1, 3), np.uint8), 0),
        lambda images, _: layer(images).mean(),
        TrainingConfig(100, batch_size=2),
        checkpoint_path=tmp_path / "state",
        progress=lambda _: None,
        should_stop=early_stopping,
    )
    early_stopping.restore_best_weights()
    assert early_stopping.completed_step_count == 5 * (3 + MAX_STALE_VALIDATIONS)
    assert layer.weight.flatten().tolist() == weight_history[2]
    curve, remaining_seconds = reports[-1]
    validation_losses = [point.validation_loss for point in curve]
    assert validation_losses[4::5] == [2, 1, 0, 1, 2, 3, 4]
    assert remaining_seconds > 0
