"""The studies' networks by name: their initialization and their computational cost."""

import statistics
import time
from dataclasses import replace

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from teaapp.array_types import ImageArray
from teaapp.inference.artifacts import IMAGENET_FILES
from teaapp.networks.base import Classifier
from teaapp.networks.baselines import BASELINE_MODEL_NAMES, BaselineClassifier
from teaapp.networks.iterationvit import IterationVIT, ViTConfig
from teaapp.networks.pretrained_vit import create_pretrained_iterationvit
from teaapp.networks.tgsr import TGSR, TGSRConfig
from teaapp.training.finetune import AugmentedSampler, initialize_network
from teaapp.training.trainer import stack_images

_INCEPTION_MEAN_AND_STD = (0.5, 0.5, 0.5)
TINY_VIT_CONFIG = ViTConfig(
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    16,
    192,
    None,
    _INCEPTION_MEAN_AND_STD,
    _INCEPTION_MEAN_AND_STD,
    learning_rate_scale=0.3,
)
VIT_CONFIGS = {
    "iterationvit": ViTConfig(),
    "vit": ViTConfig(iterative_sampling=False),
    "iterationvit-tiny": TINY_VIT_CONFIG,
    "iterationvit-tiny-8": replace(TINY_VIT_CONFIG, dense_sampling=True),
    "vit-tiny": replace(TINY_VIT_CONFIG, iterative_sampling=False),
}


def create_random_network(name: str, class_count: int, seed: int = 0) -> Classifier:
    """Create the network `name` with random weights."""
    torch.manual_seed(seed)
    if name in VIT_CONFIGS:
        return IterationVIT(class_count, VIT_CONFIGS[name])
    if name in BASELINE_MODEL_NAMES:
        return BaselineClassifier(name, class_count, pretrained=False)
    return TGSR(class_count, TGSRConfig.from_architecture(name))


def create_pretrained_network(
    name: str, class_count: int, sampler: AugmentedSampler, seed: int
) -> Classifier:
    """Create the network `name` with public weights, which may need a download.

    The shipped classifiers are not used, since they may have been trained on the study's photos.
    """
    torch.manual_seed(seed)
    if name in VIT_CONFIGS:
        return create_pretrained_iterationvit(class_count, VIT_CONFIGS[name])
    if name in BASELINE_MODEL_NAMES:
        return BaselineClassifier(name, class_count, pretrained=True)
    return initialize_network(name, class_count, IMAGENET_FILES, sampler, seed)


@torch.no_grad()
def measure_network_costs(name: str, class_count: int, image: ImageArray) -> dict[str, float]:
    """Return the parameter count, FLOPs and latency for one image, in eager torch on the CPU.

    FLOPs are multiply-adds, as in the papers.
    """
    network = create_random_network(name, class_count).eval().requires_grad_(False)
    batch = stack_images([image])
    # The counter does not count the operations of fused attention kernels.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        # In training mode IterationVIT skips the computation for its heat maps.
        network.train(name in VIT_CONFIGS)(batch)
    network.eval()
    durations = []
    for _ in range(9):
        start = time.perf_counter()
        network(batch)
        durations.append(time.perf_counter() - start)
    return {
        "parameters (M)": sum(weight.numel() for weight in network.parameters()) / 1e6,
        "FLOPs (G)": counter.get_total_flops() / 2e9,
        "latency (ms)": 1000 * statistics.median(durations),
    }
