"""Exporting a network for serving: its weights, and an ONNX graph that refers to them by name."""

import logging
import warnings

import numpy as np
import torch
from torch import Tensor, nn

from teaapp.array_types import FloatArray
from teaapp.networks.base import Classifier


def export_weights(network: nn.Module) -> dict[str, FloatArray]:
    """Return the floating-point tensors in float16, which halves the file size."""
    return {
        name: np.ascontiguousarray(value.cpu().numpy(), dtype=_get_storage_dtype(name))
        for name, value in network.state_dict().items()
        if value.is_floating_point()
    }


def _get_storage_dtype(name: str) -> type:
    return np.float32 if name.endswith("running_var") else np.float16  # variances overflow float16


def load_weights(
    network: nn.Module, weights: dict[str, FloatArray], *, without_classifier: bool = False
) -> None:
    """Load every floating-point tensor of `network`. `weights` may hold others, such as a head's.

    Raises:
        ValueError: If `weights` lacks one.
    """
    state = network.state_dict()
    names = [name for name, value in state.items() if value.is_floating_point()]
    if without_classifier:
        names = [name for name in names if not name.startswith("classifier.")]
    if missing := [name for name in names if name not in weights]:
        raise ValueError(f"weights lacks {len(missing)} tensors of the network: {missing[:5]}")
    network.load_state_dict(state | {name: torch.tensor(weights[name]) for name in names})


class _ExportWrapper(nn.Module):
    """A classifier up to its pooling. The rest runs in NumPy, so that heads are replaceable."""

    def __init__(self, network: Classifier) -> None:
        super().__init__()
        self.features = network.features  # registers the weights under their stored names
        self.forward_for_export = network.forward_for_export

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.forward_for_export(images)


def export_onnx_graph(module: nn.Module, input_size_px: int) -> bytes:
    """Return the serialized graph for one square image, with its weights as external data."""
    import onnx  # these take seconds to import, and loading weights needs none of them
    import onnxscript.optimizer
    from onnx_ir.passes import common as passes

    module = _ExportWrapper(module) if isinstance(module, Classifier) else module
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # deprecations inside the exporter
        # The full optimizer would merge weights, which loses their names.
        program = torch.onnx.export(
            module.cpu().eval(),
            (torch.zeros(1, 3, input_size_px, input_size_px),),
            input_names=["pictures"],
            opset_version=20,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    # Each convolution's absent bias is exported as a computation. Unless it is folded, ONNX Runtime
    # cannot fuse the batch norms or use its blocked layout.
    weight_names = set(module.state_dict())
    onnxscript.optimizer.fold_constants(
        program.model,
        # Folding a node that reads a weight, such as a transpose, would copy it into the graph.
        should_fold=lambda node: (
            False if any(value and value.name in weight_names for value in node.inputs) else None
        ),
    )
    # Simplifying at export saves time whenever a session is created.
    passes.CommonSubexpressionEliminationPass()(program.model)
    onnxscript.optimizer.remove_unused_nodes(program.model)
    model = program.model_proto
    for tensor in model.graph.initializer:
        if tensor.name in weight_names:
            onnx.external_data_helper.set_external_data(tensor, location="weights")
            tensor.ClearField("raw_data")
    # The exporter's metadata holds stack traces with local file paths.
    del model.graph.value_info[:]
    for proto in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output):
        del proto.metadata_props[:]
    return model.SerializeToString()
