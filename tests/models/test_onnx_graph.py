import numpy as np
import pytest
import torch

from teaapp.inference.session import OnnxSession
from teaapp.inference.torch_loader import load_module
from teaapp.models import onnx_graph
from teaapp.networks.export import export_weights, load_weights
from teaapp.storage.repositories.versions import get_shipped_files
from teaapp.training.trainer import stack_images
from tests.photos import make_scene


@pytest.mark.parametrize("task_name", ["stage", "disease"])
@torch.no_grad()
def test_shipped_graph_matches_the_module_after_every_weight_changes(task_name):
    files = get_shipped_files(task_name)
    network = load_module(files)
    torch.manual_seed(0)
    for weight in network.parameters():
        weight.mul_(1 + 0.02 * torch.randn(weight.shape)).add_(0.002 * torch.randn(weight.shape))
    weights = export_weights(network)
    load_weights(network, weights)
    card = files.load_card()
    graph = onnx_graph.build_onnx_graph(network, card)
    assert graph == files.read_onnx_graph()
    session = OnnxSession(
        graph, [pair for pair in weights.items() if pair[0].startswith("features.")]
    )
    image = make_scene(size=(card.preprocessing.input_size_px,) * 2).photo
    expected_outputs = network.forward_for_export(stack_images([image]))
    for actual, expected in zip(session(image), expected_outputs, strict=True):
        np.testing.assert_allclose(actual, expected[0], atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize(("arch", "input_size_px"), [("mobilenetv3", 224), ("tgsr", 160)])
def test_another_architecture_or_input_size_is_exported(monkeypatch, arch, input_size_px):
    monkeypatch.setattr(onnx_graph, "export_onnx_graph", lambda *arguments: arguments)
    card = get_shipped_files("stage").load_card()
    preprocessing = card.preprocessing.replace_fields(input_size_px=input_size_px)
    card = card.replace_fields(arch=arch, preprocessing=preprocessing)
    assert onnx_graph.build_onnx_graph("network", card) == ("network", input_size_px)
