import pytest

from teaapp.inference.artifacts import CorruptModelError, ModelFiles
from teaapp.inference.extractors import Network
from teaapp.inference.torch_loader import load_module
from teaapp.storage.repositories.versions import get_shipped_files


@pytest.mark.parametrize("load", [load_module, Network])
@pytest.mark.parametrize("prefix", ["features.trunk.", "hidden.weight"])
def test_missing_tensor_raises_corrupt_model_error(tmp_path, load, prefix):
    source = get_shipped_files("stage")
    copy = ModelFiles(tmp_path, "incomplete")
    tensors = source.load_tensors()
    del tensors[next(name for name in tensors if name.startswith(prefix))]
    copy.write_model(source.load_card(), tensors, source.read_onnx_graph())
    with pytest.raises(CorruptModelError, match=r"incomplete\.safetensors"):
        load(copy)
