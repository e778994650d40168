"""Exporting a model as one ONNX file that reproduces the app's probabilities."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper

from teaapp.array_types import FloatArray
from teaapp.files.atomic import write_atomic
from teaapp.files.output import check_path_unused
from teaapp.inference import pooling
from teaapp.inference.artifacts import IMAGENET_FILES, ModelFiles
from teaapp.inference.extractors import load_network
from teaapp.inference.head import TEXTURE_FEATURE_COUNT, build_class_pooling
from teaapp.inference.ood_embedding import apply_whitening
from teaapp.inference.predictor import Model
from teaapp.inference.preprocessing import preprocess_image
from teaapp.models.versions import get_model_version
from teaapp.networks.registry import is_transformer
from teaapp.storage.workspace import Workspace
from teaapp.tasks.model_loading import load_task_model
from teaapp.tasks.service import load_task
from teaapp.vision.config import PreprocessingConfig
from teaapp.vision.measurements import COLOR_FEATURE_COUNT, HISTOGRAM_BIN_COUNT
from teaapp.vision.roi import build_model_input


def inputs_for(photo: bytes, metadata: Mapping[str, str]) -> dict[str, FloatArray]:
    """Return an exported model's inputs for an image file, given that model's `metadata`."""
    preprocessing = PreprocessingConfig.model_validate_json(metadata["preprocessing"])
    preprocessed = preprocess_image(photo, preprocessing)
    image = build_model_input(preprocessed.roi, preprocessing).transpose(2, 0, 1)
    return {
        "pictures": image[None].astype(np.float32),
        "colours": preprocessed.color_features[None],
    }


class _GraphBuilder:
    """Collects ONNX nodes and initializers. Methods return the names of their outputs."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.backbone_outputs: dict[str, list[str]] = {}

    def add_node(
        self, op_type: str, *inputs: str | FloatArray | float, **attributes: object
    ) -> str:
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, names, [output], **attributes))  # type: ignore[arg-type]
        return output

    def _add_constant(self, value: FloatArray | float) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"constant{len(self.weights)}"))
        return self.weights[-1].name

    def add_linear(self, x: str, weight: FloatArray, bias: FloatArray) -> str:
        return self.add_node("Add", self.add_node("MatMul", x, weight.T), bias)

    def add_average_pool(self, feature_maps: str) -> str:
        return self.add_node("Flatten", self.add_node("GlobalAveragePool", feature_maps))

    def add_backbone(self, files: ModelFiles) -> list[str]:
        """Add a stored network's graph, once, with its weights inlined, and return its outputs."""
        version = files.load_card().version
        if version not in self.backbone_outputs:
            files = IMAGENET_FILES if version == IMAGENET_FILES.load_card().version else files
            prefix = f"{version}/"
            graph = onnx.load_from_string(files.read_onnx_graph()).graph
            tensors = files.load_tensors()
            for tensor in graph.initializer:
                if tensor.name in tensors:
                    tensor.CopyFrom(
                        numpy_helper.from_array(tensors[tensor.name].astype("f4"), tensor.name)
                    )
            graph = compose.add_prefix_graph(graph, prefix)
            self.nodes += [
                helper.make_node("Identity", ["pictures"], [f"{prefix}pictures"]),
                *graph.node,
            ]
            self.weights += graph.initializer
            self.backbone_outputs[version] = [output.name for output in graph.output]
        return self.backbone_outputs[version]


def export_model(workspace: Workspace, task_name: str, version: str | None, path: Path) -> str:
    """Write `version`, by default the active one, to the new file `path`, and return its name."""
    check_path_unused(path)
    model = load_task_model(
        get_model_version(workspace, task_name, version).files, load_task(workspace, task_name)
    )
    write_atomic(path, _build_onnx_model(model))
    return model.card.version


def _build_onnx_model(model: Model) -> bytes:
    """Serialize `model`, mirroring its feature extraction, routing and head.

    A test checks that the result matches `run_inference`.
    """
    builder = _GraphBuilder()
    has_clear_leaf = builder.add_node(
        "Cast",
        builder.add_node("Gather", "colours", np.array([-1]), axis=1),
        to=onnx.TensorProto.BOOL,
    )
    probabilities, generic_features = _add_classifier(builder, model, model, has_clear_leaf)
    if model.fallback and model.router is not None:
        score = builder.add_linear(generic_features, model.router[None, :-1], model.router[-1:])
        score = builder.add_node(
            "Where", has_clear_leaf, score, 1.0 if len(model.cluttered_embeddings) else -1.0
        )
        fallback_probabilities, _ = _add_classifier(builder, model, model.fallback, has_clear_leaf)
        probabilities = builder.add_node(
            "Where", builder.add_node("Greater", score, 0.0), probabilities, fallback_probabilities
        )
    builder.nodes.append(helper.make_node("Identity", [probabilities], ["probabilities"]))
    side_px = model.card.preprocessing.input_size_px
    shapes = {
        "pictures": [1, 3, side_px, side_px],
        "colours": [1, HISTOGRAM_BIN_COUNT + COLOR_FEATURE_COUNT],
        "probabilities": [1, len(model.classes)],
    }
    value_infos = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in shapes.items()
    ]
    graph = helper.make_graph(
        builder.nodes, model.card.version, value_infos[:2], value_infos[2:], builder.weights
    )
    onnx_model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    metadata = {
        "classes": json.dumps(model.classes, ensure_ascii=False),
        "preprocessing": model.card.preprocessing.model_dump_json(),
    }
    helper.set_model_props(
        onnx_model, metadata | model.card.model_dump(include={"version", "licence", "credit"})
    )
    return onnx_model.SerializeToString()


def _add_center_weighting(
    builder: _GraphBuilder, feature_maps: str, channel_count: int, side_cells: int
) -> str:
    """Add the ONNX equivalent of the center weighting in `teaapp.inference.pooling`."""

    def add_norm(vectors: str) -> str:
        return builder.add_node("Add", builder.add_node("ReduceL2", vectors, np.array([1])), 1e-9)

    unit_vectors = builder.add_node("Div", feature_maps, add_norm(feature_maps))
    core = builder.add_node(
        "GlobalAveragePool",
        builder.add_node(
            "Mul",
            unit_vectors,
            pooling.build_gaussian_window(side_cells, pooling.CORE_SIGMA_FRACTION),
        ),
    )
    products = builder.add_node("Mul", unit_vectors, builder.add_node("Div", core, add_norm(core)))
    similarity = builder.add_node(
        "Mul", builder.add_node("ReduceSum", products, np.array([1])), pooling.SIMILARITY_SCALE
    )
    weights = builder.add_node(
        "Mul",
        builder.add_node("Exp", similarity),
        pooling.build_gaussian_window(side_cells, pooling.WINDOW_SIGMA_FRACTION),
    )
    weighted = builder.add_node("Mul", feature_maps, weights)
    gain = builder.add_node(
        "Div",
        pooling.POOLED_TARGET_RMS * channel_count**0.5,
        add_norm(builder.add_node("GlobalAveragePool", weighted)),
    )
    return builder.add_node("Mul", weighted, gain)


def _add_classifier(
    builder: _GraphBuilder, model: Model, expert: Model, has_clear_leaf: str
) -> tuple[str, str]:
    """Add `expert`'s network and head, and return its probabilities and generic features."""
    network = expert.network
    feature_maps, *extra_outputs = builder.add_backbone(expert.files.get_network_files())
    if (
        network.reference_set
        and network.reference_set.whitening is not None
        and is_transformer(network.card.arch)
    ):
        whitening = network.reference_set.whitening
        offset = apply_whitening(np.zeros(len(whitening) - 1), whitening)
        projection = np.pad(whitening[:-1], ((0, 0), (0, len(offset) - whitening.shape[1])))
        generic_features = builder.add_linear(extra_outputs[1], projection.T, offset)
        textures = builder.add_node("Identity", np.zeros((1, TEXTURE_FEATURE_COUNT)))
        if model.card.preprocessing.center_crop:
            imagenet_maps = _add_center_weighting(
                builder,
                builder.add_backbone(IMAGENET_FILES)[0],
                *load_network(IMAGENET_FILES).feature_map_shape[:2],
            )
            center_embedding = builder.add_node(
                "LpNormalization", builder.add_average_pool(imagenet_maps)
            )
            center_embedding = builder.add_node(
                "Gather", center_embedding, np.arange(TEXTURE_FEATURE_COUNT), axis=1
            )
            textures = builder.add_node("Where", has_clear_leaf, textures, center_embedding)
    else:
        imagenet_maps, textures = builder.add_backbone(IMAGENET_FILES)
        generic_features = builder.add_node(
            "LpNormalization", builder.add_average_pool(imagenet_maps)
        )
    if model.card.preprocessing.center_crop:
        feature_maps = builder.add_node(
            "Where",
            has_clear_leaf,
            feature_maps,
            _add_center_weighting(builder, feature_maps, *network.feature_map_shape[:2]),
        )
    embedding = builder.add_average_pool(feature_maps)
    if network.hidden_layer:
        embedding = builder.add_node(
            "HardSwish",
            builder.add_linear(embedding, network.hidden_layer.weight, network.hidden_layer.bias),
        )
    features = builder.add_node("Concat", embedding, textures, "colours", axis=1)
    probabilities = builder.add_node(
        "Softmax", builder.add_linear(features, expert.head.weight, expert.head.bias)
    )
    return builder.add_node(
        "MatMul",
        probabilities,
        build_class_pooling(model.head_classes)[1][: len(expert.head_classes)],
    ), generic_features
