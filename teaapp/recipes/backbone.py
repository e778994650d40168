"""Builds `models/imagenet`: the initial weights of other networks, shipped for offline use."""

from teaapp.inference.artifacts import ModelCard
from teaapp.networks import pretrained_mobilenet
from teaapp.networks.export import export_onnx_graph, export_weights
from teaapp.recipes.release import BuildContext, compute_version_name
from teaapp.vision.config import PreprocessingConfig


def build_backbone(context: BuildContext) -> ModelCard:
    """Download the ImageNet backbone, and write it without its classifier."""
    network = pretrained_mobilenet.download_backbone()
    weights = export_weights(network)
    del weights["classifier.weight"], weights["classifier.bias"]
    card = ModelCard(
        version=compute_version_name("imagenet", weights),
        arch="mobilenetv3",
        preprocessing=PreprocessingConfig(),
        training_data="ImageNet-1k. The weights are timm's, in half precision and "
        "without the classifier.",
        credit=f"Ross Wightman, huggingface.co/timm/{pretrained_mobilenet.TIMM_MODEL_NAME}",
        licence="Apache-2.0",
    )
    graph = export_onnx_graph(network, card.preprocessing.input_size_px)
    context.get_model_files("imagenet").write_model(card, weights, graph)
    return card
