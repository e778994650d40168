"""Class activation maps: the image regions that support a class."""

import numpy as np

from teaapp.array_types import FloatArray, ImageArray
from teaapp.inference.head import get_embeddings
from teaapp.inference.pipeline import InferenceResult
from teaapp.inference.predictor import Model
from teaapp.networks.registry import is_transformer
from teaapp.vision.decoding import resize_long_side
from teaapp.vision.overlay import normalize_heatmap, render_heatmap_layer
from teaapp.vision.roi import compute_input_to_photo_transform, project_to_photo
from teaapp.vision.sampling_paths import compute_point_heatmap, render_path_layer

CAM_METHODS = ("Grad-CAM", "CAM", "Grad-CAM++", "LayerCAM", "Score-CAM")
SAMPLING_PATH_METHOD = "Path"


def list_explanation_methods(model: Model) -> tuple[str, ...]:
    """Return the methods that `render_explanation` supports for `model`."""
    return (*CAM_METHODS, SAMPLING_PATH_METHOD) if is_transformer(model.card.arch) else CAM_METHODS


def render_explanation(
    result: InferenceResult, label: str, method: str, long_side_px: int | None = None
) -> ImageArray:
    """Return an RGBA overlay for the photo.

    A heat map is smooth, so it can be reduced to `long_side_px`. A sampling path is never resized.
    """
    if method == SAMPLING_PATH_METHOD:
        return _render_sampling_path(result, label)
    heatmap = compute_photo_heatmap(result, label, method)
    return render_heatmap_layer(
        resize_long_side(heatmap, long_side_px) if long_side_px else heatmap
    )


def compute_photo_heatmap(
    result: InferenceResult, label: str, method: str = "Grad-CAM"
) -> FloatArray:
    """Return the heat map for `label`, from 0 to 1, at the size of the photo."""
    input_size_px = result.model.card.preprocessing.input_size_px
    input_heatmap = compute_input_heatmap(result, label, method)
    heatmap = project_to_photo(input_heatmap, result.preprocessed.roi, input_size_px)
    # The projection fades the background, which may contain the peak.
    return heatmap / (heatmap.max() + 1e-12)


def compute_input_heatmap(
    result: InferenceResult, label: str, method: str = "Grad-CAM"
) -> FloatArray:
    """Return the heat map for `label`, from 0 to 1, on a grid over the network's square input."""
    class_index = result.find_head_index(label)
    if class_index is None:
        grid = np.zeros(result.feature_maps.shape[:2], np.float32)
    elif method == "Grad-CAM":
        grid = compute_grad_cam(result, class_index)
    elif method == "CAM":
        grid = compute_cam(result, class_index)
    else:
        from teaapp.inference.torch_cam import compute_library_cam  # torch takes seconds to import

        grid = compute_library_cam(result, class_index, method)
    return project_token_scores(grid, result.sampling_path)


def project_token_scores(grid: FloatArray, sampling_path: FloatArray | None) -> FloatArray:
    """Move each token's score to its sampling points, weighted by each point's contribution.

    Without a `sampling_path`, as for a convolutional network, only normalize `grid`.
    """
    if sampling_path is None:
        return normalize_heatmap(grid)
    token_paths, token_scores = _select_token_cells(sampling_path, normalize_heatmap(grid))
    points = token_paths[..., :2].reshape(-1, 2)
    point_scores = token_paths[..., 2] * token_scores[:, None]
    return normalize_heatmap(compute_point_heatmap(points, point_scores.ravel(), len(grid)))


def compute_grad_cam(result: InferenceResult, class_index: int) -> FloatArray:
    """Return unnormalized Grad-CAM scores, one for each feature map cell.

    Before an average pool the gradient is equal in every cell, so no backward pass is needed.
    """
    model = result.selected_model
    weight = get_embeddings(model.head.weight[class_index])
    gradient = model.network.compute_gradient(result.feature_maps.mean((0, 1)), weight)
    return result.feature_maps @ gradient


def compute_cam(result: InferenceResult, class_index: int) -> FloatArray:
    """Return unnormalized CAM scores: the head applied to each cell, without the pooling."""
    model = result.selected_model
    weight = get_embeddings(model.head.weight[class_index])
    return model.network.compute_embedding(result.feature_maps) @ weight


def _select_token_cells(
    sampling_path: FloatArray, grid: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the paths (tokens, iterations, 3) and `grid` values of the cells with a token."""
    has_token = sampling_path[0, 0] > 0
    return sampling_path[..., has_token].transpose(2, 0, 1), grid[has_token]


def _render_sampling_path(result: InferenceResult, label: str) -> ImageArray:
    assert result.sampling_path is not None
    class_index = result.find_head_index(label)
    if class_index is None:
        grid = np.zeros(result.feature_maps.shape[:2], np.float32)
    else:
        grid = normalize_heatmap(compute_cam(result, class_index))
    token_paths, token_scores = _select_token_cells(result.sampling_path, grid)
    input_size_px = result.model.card.preprocessing.input_size_px
    transform = compute_input_to_photo_transform(result.preprocessed.roi, input_size_px)
    homogeneous_points = np.insert(token_paths[..., :2] * input_size_px - 0.5, 2, 1, axis=2)
    cell_size_px = transform[0, 0] * input_size_px / len(grid)
    photo_shape = result.preprocessed.photo.pixels.shape
    return render_path_layer(
        homogeneous_points @ transform.T, token_scores, photo_shape, cell_size_px
    )
