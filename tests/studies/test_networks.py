import pytest
import torch

from teaapp.inference.artifacts import IMAGENET_FILES
from teaapp.inference.torch_loader import load_module
from teaapp.networks.pretrained_mobilenet import init_from_pretrained
from teaapp.studies import experiments, networks
from teaapp.training.trainer import stack_images
from tests.photos import make_scene

NETWORK_NAMES = sorted(
    {
        experiment.network
        for table in experiments.build_experiment_tables().values()
        for experiment in table.rows.values()
    }
)
IMAGES = stack_images(make_scene(seed, size=(224, 224)).photo for seed in range(2))


@pytest.mark.parametrize("name", NETWORK_NAMES)
def test_one_gradient_step_reduces_the_loss(name):
    network = networks.create_random_network(name, 3).eval()
    side_px = 4 * networks.VIT_CONFIGS[name].patch_size_px if name in networks.VIT_CONFIGS else 64

    def compute_loss():
        logits = network(IMAGES[..., 80 : 80 + side_px, 80 : 80 + side_px])
        return torch.nn.functional.cross_entropy(logits, torch.tensor([1, 1]))

    initial_loss = compute_loss()
    initial_loss.backward()
    trainable = [
        weight for weight in network.parameters() if weight.requires_grad and weight.numel()
    ]
    assert all(weight.grad is not None for weight in trainable)
    torch.nn.utils.clip_grad_norm_(trainable, 1)
    torch.optim.SGD(trainable, 1e-3).step()
    assert compute_loss() < initial_loss


def test_mobilenet_variants_have_distinct_architectures():
    variant_names = [name for name in NETWORK_NAMES if name.startswith(("mobilenetv3", "tgsr"))]
    assert (
        len({repr(networks.create_random_network(name, 3)) for name in variant_names})
        == len(variant_names)
        == 11
    )


@torch.no_grad()
def test_attention_variants_have_correlated_initial_features():
    initial_features = []
    for block in ("ica", "ca", "cbam", "eca"):
        network = networks.create_random_network(f"mobilenetv3+{block}", 3).eval()
        init_from_pretrained(network, load_module(IMAGENET_FILES), IMAGES)
        initial_features.append(network.features(IMAGES).flatten())
    assert torch.corrcoef(torch.stack(initial_features)).min() > 0.95


def test_costs_match_published_values():
    resnet_costs = networks.measure_network_costs(
        "resnet18", 1000, make_scene(size=(224, 224)).photo
    )
    assert resnet_costs["parameters (M)"] == pytest.approx(11.69, abs=0.01)
    assert resnet_costs["FLOPs (G)"] == pytest.approx(1.81, abs=0.01)
    vit_costs = networks.measure_network_costs("vit-tiny", 1000, make_scene(size=(224, 224)).photo)
    assert vit_costs["FLOPs (G)"] == pytest.approx(1.26, abs=0.02)  # with the attention
