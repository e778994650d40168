import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch

from teaapp.i18n import codes
from teaapp.i18n.errors import explain_error
from teaapp.jobs import runner
from tests.faults.workload import create_labelled_task
from tests.photos import make_jpeg, write_file

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v")


@pytest.mark.parametrize("command", ["predict", "train"])
def test_memory_limit_prints_a_message_without_a_traceback(workspace, tmp_path, command):
    create_labelled_task(workspace, "edge", tmp_path / "in", 4)
    arguments = {
        "predict": ["--task", "disease", write_file(tmp_path / "a.jpg", make_jpeg())],
        "train": ["--task", "edge", "--wait"],
    }[command]
    limited_shell = ["sh", "-c", 'ulimit -v 200000 && exec "$@"', "sh"]
    result = subprocess.run(
        [*limited_shell, sys.executable, "-m", "teaapp", command, *arguments],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (result.returncode, result.stderr.strip()) == (1, str(codes.OUT_OF_MEMORY))


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: np.empty(2**60, np.uint8),
        lambda: torch.empty(2**60, dtype=torch.uint8),
        lambda: cv2.resize(np.zeros((2, 2)), (2**28, 2**28)),
    ],
    ids=["numpy", "torch", "opencv"],
)
def test_allocation_failure_fails_the_run_as_out_of_memory(
    teaapp, workspace, tmp_path, monkeypatch, allocate
):
    create_labelled_task(workspace, "edge", tmp_path / "in", 4)
    monkeypatch.setattr(runner, "train_head", lambda *_: allocate())
    result = teaapp("train", "--task", "edge", "--wait", status=1)
    assert result.stderr.strip() == str(codes.OUT_OF_MEMORY)


def test_unrelated_runtime_error_is_not_reported_as_out_of_memory():
    assert explain_error(RuntimeError("index 3 is out of range")) is None
