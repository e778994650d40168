"""The ONNX graph that is stored with a fine-tuned or downloaded network."""

from teaapp.inference.artifacts import ModelCard, get_shipped_models
from teaapp.networks.base import Classifier
from teaapp.networks.export import export_onnx_graph


def build_onnx_graph(network: Classifier, card: ModelCard) -> bytes:
    """Return the serialized graph of `network`, whose architecture and input size are in `card`.

    A graph holds no weights, so a shipped classifier's serves every network that matches it in
    both. Any other is exported, which takes tens of seconds.
    """
    input_size_px = card.preprocessing.input_size_px
    for files in get_shipped_models().values():
        shipped_card = files.load_card()
        if (
            shipped_card.classes  # the ImageNet backbone's graph has another output
            and shipped_card.arch == card.arch
            and shipped_card.preprocessing.input_size_px == input_size_px
        ):
            return files.read_onnx_graph()
    return export_onnx_graph(network, input_size_px)
