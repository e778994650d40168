"""Writing masks and heat maps as image files."""

from collections.abc import Sequence
from pathlib import Path

from teaapp.array_types import ImageArray
from teaapp.files.output import write_output_files
from teaapp.i18n.messages import UserError, check_choice, prefix_errors
from teaapp.inference.abstention import check_abstention
from teaapp.inference.cam import list_explanation_methods, render_explanation
from teaapp.inference.pipeline import InferenceResult, run_inference
from teaapp.inference.predictor import Model
from teaapp.inference.preprocessing import decode_and_segment
from teaapp.prediction.service import is_rejected
from teaapp.vision.config import MaskConfig
from teaapp.vision.decoding import read_photo_file
from teaapp.vision.encoding import encode_image
from teaapp.vision.measurements import BrowningMeasurements, measure_browning
from teaapp.vision.overlay import blend_overlay
from teaapp.vision.segmentation import segment_browning

CLOSED_FORM_METHODS = ("grad-cam", "cam", "path")


def write_masks(
    path: Path, mask_config: MaskConfig, output_directory: Path
) -> BrowningMeasurements | None:
    """Write a PNG for each masking step, and return the measurements; None without a leaf."""
    with prefix_errors(str(path)):
        photo, segmentation = decode_and_segment(read_photo_file(path), mask_config)
    masks = segment_browning(
        photo.pixels, segmentation.mask, mask_config, is_white_balanced=photo.is_white_balanced
    )
    _write_png_files(output_directory, masks.render_steps())
    return measure_browning(masks)


def write_heatmaps(
    model: Model, path: Path, output_directory: Path, label: str | None, methods: Sequence[str]
) -> tuple[InferenceResult, list[Path]]:
    """Write a PNG for each of `methods`, and return the inference result and the paths.

    `label` defaults to the top class, and `methods` to those that do not need torch.

    Raises:
        UserError: If `label` or a method is unknown, or the photo is unreadable or rejected.
    """
    methods_by_name = {method.lower(): method for method in list_explanation_methods(model)}
    names = [name.lower() for name in methods] or [
        name for name in CLOSED_FORM_METHODS if name in methods_by_name
    ]
    check_choice(names, methods_by_name)
    check_choice([label] if label else [], model.classes)
    with prefix_errors(str(path)):
        result = run_inference(model, read_photo_file(path))
        status, message = check_abstention(result)
        if status == "rejected" and message:
            raise UserError(message)
    layers = {
        name: render_explanation(result, label or result.top_class, methods_by_name[name])
        for name in names
    }
    pixels = result.preprocessed.photo.pixels
    images = {
        name: blend_overlay(pixels, layer, opaque=name == "path") for name, layer in layers.items()
    }
    return result, _write_png_files(output_directory, images)


def _write_png_files(directory: Path, images: dict[str, ImageArray]) -> list[Path]:
    contents = {
        directory / f"{name}.png": encode_image(image, ".png") for name, image in images.items()
    }
    # A directory that has every one of these names holds an earlier run's output, not the user's.
    write_output_files(contents, replace=all(path.is_file() for path in contents))
    return list(contents)


def write_explanation_images(result: InferenceResult, output_directory: Path) -> list[Path | None]:
    """Write the six masks, then Grad-CAM for the top class, and return their paths.

    The last path is None for a rejected photo. Color images are JPEG, which encodes faster.
    """
    output_directory.mkdir(parents=True, exist_ok=True)

    def write_image(name: str, image: ImageArray) -> Path:
        path = output_directory / f"{name}{'.jpg' if image.ndim == 3 else '.png'}"
        path.write_bytes(encode_image(image, path.suffix))
        return path

    steps = result.preprocessed.masks.render_steps()
    mask_paths = [write_image(name, image) for name, image in steps.items()]
    if is_rejected(result):
        return [*mask_paths, None]
    heatmap = blend_overlay(
        result.preprocessed.photo.pixels, render_explanation(result, result.top_class, "Grad-CAM")
    )
    return [*mask_paths, write_image("heat", heatmap)]
