"""Released outputs: predictions, JSON, CSV headers, and the keys of model files.

After an intended change, record them again with `TEAAPP_TEST_RECORD=1 pytest tests/test_golden.py`.
"""

import json
import os
import zipfile
from pathlib import Path

import onnx
import pytest
import safetensors.numpy

from teaapp.inference.artifacts import IMAGENET_FILES
from tests.photos import make_jpeg, make_tinted_photo, write_file

EXPECTED_PATH = Path(__file__).with_suffix(".json")
RELEASE_PATH = Path(__file__).parent / "released" / "format-4.zip"
TOLERANCE = 2e-3  # processors round differently


def flatten(value, path=""):
    if isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path: value}
    leaves = (flatten(item, f"{path}/{key}") for key, item in value.items())
    return {key: item for leaf in leaves for key, item in leaf.items()}


def read_header(path):
    return Path(path).read_text("utf-8-sig").splitlines()[0]


def collect_outputs(teaapp, data_directory):
    def run_json(*arguments):
        return teaapp(*arguments, "--json").json_lines

    for stage in (1, 4, 6):
        write_file(Path(f"shoots/{stage}/shoot.jpg"), make_jpeg(stage, stage))
        write_file(Path(f"leaves/{stage}.jpg"), make_jpeg(stage, stage, "leaf"))
    write_file(Path("edge/red edge/a.jpg"), make_tinted_photo(99, "red"))
    write_file(Path("edge/green/b.jpg"), make_tinted_photo(98, "green"))
    teaapp("export", "--task", "红边", "exported")
    teaapp("batch", "report", "night", "batch.csv")
    teaapp("survey", "report", "slope", "visit.csv")
    teaapp("model", "export", "--task", "红边", "model.onnx")
    exported_model = onnx.load("model.onnx")
    outputs = {
        "stage": run_json("predict", "--task", "stage", "shoots"),
        "disease": run_json("predict", "--task", "disease", "leaves", "edge"),
        "trained": run_json("predict", "--task", "红边", "edge"),
        "evaluate": run_json("evaluate", "--task", "红边", "edge"),
        "batch": run_json("batch", "show", "night", "--at", "2027-01-05T18:30:00+00:00"),
        "survey": run_json("survey", "show", "slope"),
        "headers": list(map(read_header, ["exported/metadata.csv", "batch.csv", "visit.csv"])),
        "onnx": [item.name for item in (*exported_model.graph.input, *exported_model.graph.output)],
        "onnx_metadata": {item.key: item.value for item in exported_model.metadata_props},
    }
    for labeller in ("Mei", "Lin"):
        teaapp("import", "--task", "红边", "edge", "--labeller", labeller)
    outputs["agreement"] = run_json("agreement", "--task", "红边")
    outputs["review"] = sorted(run_json("review", "--task", "红边")[0])
    version = run_json("predict", "--task", "红边", "edge")[0]["model"]
    model_path = data_directory / "models" / version
    outputs["card"] = sorted(flatten(json.loads(model_path.with_suffix(".json").read_bytes())))
    outputs["tensors"] = sorted(safetensors.numpy.load_file(model_path.with_suffix(".safetensors")))
    return outputs


def test_outputs_equal_the_recorded_ones(teaapp, workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile(RELEASE_PATH) as archive:
        archive.extractall(workspace.directory)
    IMAGENET_FILES.copy_to(workspace.model_directory)
    outputs = collect_outputs(teaapp, workspace.directory)
    if os.environ.get("TEAAPP_TEST_RECORD"):
        EXPECTED_PATH.write_text(json.dumps(outputs, indent=1, ensure_ascii=False) + "\n", "utf-8")
    expected = json.loads(EXPECTED_PATH.read_bytes())
    assert flatten(outputs) == pytest.approx(flatten(expected), abs=TOLERANCE)
