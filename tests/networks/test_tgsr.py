import numpy as np
import onnx
import pytest
import torch
from torch import nn

from teaapp import paths
from teaapp.inference.artifacts import IMAGENET_FILES, ModelFiles
from teaapp.inference.session import OnnxSession
from teaapp.inference.torch_loader import load_module
from teaapp.networks.export import export_onnx_graph, export_weights, load_weights
from teaapp.networks.pretrained_mobilenet import init_from_pretrained
from teaapp.networks.registry import ARCHITECTURES, is_transformer
from teaapp.networks.tgsr import TGSR, TGSRConfig
from teaapp.training.trainer import stack_images
from tests.photos import make_scene

IMAGES = [make_scene(seed, size=(224, 224)).photo for seed in range(4)]


def create_network(arch):
    return TGSR(6, TGSRConfig.from_architecture(arch)).eval()


@pytest.mark.parametrize(
    ("arch", "millions"),
    [
        ("mobilenetv3", 4.210),
        ("mobilenetv3+residual", 4.242),
        ("mobilenetv3+gelu", 4.210),
        ("mobilenetv3+ica", 2.993),
        ("tgsr", 3.025),
    ],
)
def test_parameters_match_table_5(arch, millions):
    assert (
        round(sum(parameter.numel() for parameter in create_network(arch).parameters()) / 1e6, 3)
        == millions
    )


def test_multiply_adds_match_table_5():
    """Counted as thop does, with 4 operations for each value that batch norm outputs."""
    counts = []
    tgsr = create_network("tgsr")

    def count_operations(layer, _inputs, output):
        operations_per_output = 4 if isinstance(layer, nn.BatchNorm2d) else layer.weight[0].numel()
        counts.append(output.numel() * operations_per_output)

    for layer in tgsr.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear | nn.BatchNorm2d):
            layer.register_forward_hook(count_operations)
    tgsr(torch.zeros(1, 3, 224, 224))
    assert sum(counts) / 1e9 == pytest.approx(0.242, rel=0.01)


def test_gelu_replaces_relu_in_the_first_six_blocks():
    activation_types = [
        type(block.activation) for block in create_network("tgsr").features.trunk.blocks
    ]
    assert activation_types == [nn.GELU] * 6 + [nn.Hardswish] * 9


@pytest.mark.parametrize("arch", [arch for arch in ARCHITECTURES if not is_transformer(arch)])
def test_every_parameter_of_every_variant_gets_a_gradient(arch):
    variant = create_network(arch).train()
    variant(stack_images(IMAGES)[..., :64, :64]).square().sum().backward()
    assert all(weight.grad is not None for weight in variant.parameters())


@torch.no_grad()
def test_adaptive_shortcuts_preserve_the_pretrained_output():
    pretrained_model = load_module(IMAGENET_FILES)
    residual_network = create_network("mobilenetv3+residual")
    batch = stack_images(IMAGES)
    init_from_pretrained(residual_network, pretrained_model, batch)
    torch.testing.assert_close(residual_network.features(batch), pretrained_model.features(batch))


@torch.no_grad()
def test_exported_graph_matches_the_module():
    tgsr = create_network("tgsr")
    batch = stack_images(IMAGES)
    init_from_pretrained(tgsr, load_module(IMAGENET_FILES), batch)
    for name, weight in tgsr.named_parameters():
        if "attention" in name or "shortcut" in name:
            weight.add_(0.02 * torch.randn(weight.shape, generator=torch.manual_seed(0)))
    weights = export_weights(tgsr)
    load_weights(tgsr, weights)
    encoder_weights = {
        name: weight for name, weight in weights.items() if name.startswith("features.")
    }
    (feature_maps,) = OnnxSession(export_onnx_graph(tgsr, 224), encoder_weights.items())(IMAGES[0])
    np.testing.assert_allclose(feature_maps, tgsr.features(batch[:1])[0], atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["disease", "finder", "imagenet", "stage"])
def test_shipped_convolutions_have_constant_weights_so_the_runtime_can_fuse_them(name):
    graph = onnx.load_from_string(
        ModelFiles(paths.SHIPPED_MODEL_DIRECTORY, name).read_onnx_graph()
    ).graph
    constant_names = {tensor.name for tensor in graph.initializer}
    constant_names |= {node.output[0] for node in graph.node if node.op_type == "Constant"}
    assert all(
        set(node.input[1:]) <= constant_names for node in graph.node if node.op_type == "Conv"
    )
