from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from teaapp.tasks.service import ThresholdConflictError, load_task, save_thresholds
from teaapp.vision.config import DEFAULT_MASK_CONFIG, PAPER_MASK_CONFIG, MaskConfig

pytestmark = pytest.mark.all_databases


def test_concurrent_saves_of_different_thresholds_are_all_kept(workspace):
    changes = {"lab_a_threshold": 130, "lab_b_threshold": 110, "max_hue": 20, "min_area": 50}
    mask_configs = [
        DEFAULT_MASK_CONFIG,
        *(MaskConfig(**{name: value}) for name, value in changes.items()),
        DEFAULT_MASK_CONFIG,
    ]
    load_task(workspace, "stage")  # creates the database
    with ThreadPoolExecutor(4) as pool:
        save = partial(save_thresholds, workspace, "stage", base=DEFAULT_MASK_CONFIG)
        list(pool.map(save, mask_configs))
    assert load_task(workspace, "stage").mask_config == MaskConfig(**changes)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (MaskConfig(max_hue=20), MaskConfig(max_hue=22)),
        (MaskConfig(max_hue=30), PAPER_MASK_CONFIG),
        (PAPER_MASK_CONFIG, MaskConfig(max_hue=30)),
    ],
)
def test_a_conflicting_save_is_refused(workspace, first, second):
    save_thresholds(workspace, "stage", first, DEFAULT_MASK_CONFIG)
    with pytest.raises(ThresholdConflictError):
        save_thresholds(workspace, "stage", second, DEFAULT_MASK_CONFIG)
    assert load_task(workspace, "stage").mask_config == first
    assert save_thresholds(workspace, "stage", second, first) == second
